"""Predictions, intervals, failing sensors and the bootstrap."""

import argparse
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from _common import load_table, show, skewed, split_views, timed, with_medians
from scipy.linalg import eigh
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import TimeSeriesSplit
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.inspection import bootstrap_components, column_residuals

# A name that ends in + is split forward in time.
TABLES = [
    *["air_quality+", "air_quality", "cite_seq", "nhanes", "patchseq_morph", "river_quality"],
    *["sarcos", "snareseq", "tecator", "turbine+", "turbine"],
]
N_SENSORS = 5  # the first columns of air_quality


def prediction(arguments):
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 4, 17), alpha_per_target=True))
    boosting, rows = MultiOutputRegressor(HistGradientBoostingRegressor(random_state=0)), []
    for name in TABLES:
        table = load_table(arguments.data, name.rstrip("+"))
        (X, y), errors = split_views(with_medians(table.X), table.views), []
        for train, test in TimeSeriesSplit(5).split(X) if name.endswith("+") else table.splits:
            ours = PostNonlinearCCA(3).fit(X[train], y[train]).predict_view(X[test], 1)
            peers = [each.fit(X[train], y[train]).predict(X[test]) for each in (ridge, boosting)]
            errors.append(np.mean((np.array([ours, *peers]) - y[test]) ** 2 / y.var(0), (1, 2)))
        rows.append([name, *(1 - np.mean(errors, axis=0)).round(3)])
    means = np.mean([row[1:] for row in rows], axis=0).round(3)
    show("R²", ["Table", "predict_view", "RidgeCV", "Boosting"], [*rows, ["Mean", *means]])


def intervals(arguments):
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 4, 17), alpha_per_target=True))
    rows = []
    for name in "air_quality", "turbine", "sarcos":
        table, found = load_table(arguments.data, name), []
        X, y = split_views(table.X, table.views)
        edges = np.linspace(len(X) // 4, len(X), 13).astype(int)
        for start, stop in pairwise(edges):
            model, later = PostNonlinearCCA(3).fit(X[:start], y[:start]), X[start:stop]
            peer = ridge.fit(X[:start], y[:start]).predict(later)
            found.append([model.predict_view(later, 1), peer, *model.predict_interval(later, 1)])
        (ours, peer, low, high), truth = np.concatenate(found, axis=1), y[edges[0] :]
        coverage = np.mean((low <= truth) & (truth <= high))
        rows.append([name, r2_score(truth, ours), r2_score(truth, peer), coverage])
    show("Later spans", ["Table", "R²", "RidgeCV", "Coverage of 90% intervals"], rows)
    table = load_table(arguments.data, "citeseq_pbmc")
    (genes, proteins), test = split_views(table.X, table.views), table.fold == 0
    low, high = (
        PostNonlinearCCA().fit(genes[~test], proteins[~test]).predict_interval(genes[test], 1)
    )
    coverage = np.mean((low <= proteins[test]) & (proteins[test] <= high))
    show("citeseq_pbmc", ["Coverage of held-out cells' proteins"], [[coverage]])


def drift(arguments):
    table, rows = load_table(arguments.data, "air_quality"), []
    X, y = split_views(np.random.default_rng(0).permutation(table.X), table.views)
    model, new = PostNonlinearCCA(3).fit(X[1500:], y[1500:]), X[:1500]
    for sensor in range(N_SENSORS):
        drifted = new + np.eye(X.shape[1])[sensor] * X.std(axis=0)
        shifts = np.abs(np.nanmean(column_residuals(model, drifted), axis=0))
        rows.append([table.columns[sensor], shifts[sensor], np.delete(shifts, sensor).max()])
    show("Mean residual after a drift", ["Sensor", "Its own", "Largest of the others"], rows)


def bootstrap(arguments):
    covered = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        n_rows, mixing = rng.integers(200, 800), rng.uniform(-1, 1, (2, 8)) * [[1.5], [0.8]]
        X = skewed(0.6 * (rng.normal(size=(n_rows, 2)) @ mixing + rng.normal(size=(n_rows, 8))))
        model = PostNonlinearCCA(1, views=2).fit(X)
        table = bootstrap_components(model, X, n_resamples=100, random_state=seed).table
        truth = true_loadings(mixing.T @ mixing + np.eye(8))
        truth *= np.sign(truth @ table["loading"])
        covered.append((table["low"] <= truth) & (truth <= table["high"]))
    show("95% intervals for loadings, 100 tables", ["Covered"], [[np.mean(covered)]])


def true_loadings(covariance):
    within = covariance * np.kron(np.eye(2), np.ones((4, 4)))
    weights = eigh(covariance - within, within)[1][:, -1]
    return 2**0.5 * within @ weights / np.sqrt(np.diag(within))


def bootstrap_time(arguments):
    table = load_table(arguments.data, "tcga")
    seconds, model = timed(partial(PostNonlinearCCA(3, views=table.views).fit, table.X))
    resample = partial(bootstrap_components, model, table.X, random_state=0)
    totals = [timed(partial(resample, n_jobs=n_jobs))[0] for n_jobs in (1, 2)]
    show("tcga, seconds", ["One default fit", "200 resamples", "In two jobs"], [[seconds, *totals]])


if __name__ == "__main__":
    sections = {f.__name__: f for f in (prediction, intervals, drift, bootstrap, bootstrap_time)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of .npz tables")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for section in arguments.only:
        sections[section](arguments)
