"""Held-out matching and prediction on public tables, beside other methods."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import _peers
import numpy as np
from _common import load_table, mismatch, show, split_views, timed
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import r2_score
from sklearn.multioutput import MultiOutputRegressor

from sklearn_pnmcca import PostNonlinearCCA

TABLES = [
    *["air_quality", "cancer", "cite_seq", "citeseq_pbmc", "digits", "halves", "infant_gut"],
    *["landuse21", "nhanes", "patchseq_morph", "pollen_climate", "river_quality", "sarcos"],
    *["snareseq", "tcga", "tecator", "turbine"],
]
FOLDS = range(5)
MAX_GAM_COLUMNS = 120  # past which one fit takes most of a minute


def held_out_mismatch(fit, table, X):
    """The mean over three folds, or over one of a very wide table; and the seconds per fit."""
    figures = []
    for fold in range(1 if X.shape[1] > 600 else 3):
        seconds, embed = timed(partial(fit, X[table.fold != fold], table.views, 3))
        figures.append([mismatch(embed(X[table.fold == fold])), seconds])
    return np.mean(figures, axis=0)


def matching(arguments):
    transforms, rows = ("standardised", "ranks", "normal scores"), []
    for name in arguments.tables:
        table = load_table(arguments.data, name)
        filled = np.where(np.isnan(table.X), np.nanmedian(table.X, axis=0), table.X)
        peer = partial(held_out_mismatch, table=table, X=filled)
        ridge = min(peer(partial(_peers.tuned_ridge, transform=each))[0] for each in transforms)
        ours, seconds = held_out_mismatch(_peers.ours, table, table.X)
        gam = peer(_peers.gam)[0] if filled.shape[1] <= MAX_GAM_COLUMNS else np.nan
        ratios = np.array([ours, peer(_peers.nystroem)[0], gam]) / ridge
        rows.append([name, round(ridge, 2), *ratios.round(3), round(seconds, 1)])
    means = np.exp(np.nanmean(np.log([row[2:5] for row in rows]), axis=0)).round(3)
    headers = ["Table", "Ridge, %", "Ours", "Nyström", "GAMCCA", "Our seconds"]
    show("Mismatch over ridge CCA's", headers, [*rows, ["Geometric mean", None, *means, None]])


def gaps(arguments):
    table, figures = load_table(arguments.data, "air_quality_gaps"), []
    complete = ~np.isnan(table.X).any(axis=1)
    for fold in FOLDS:
        train, test = table.fold != fold, table.X[(table.fold == fold) & complete]
        embeds = (_peers.ours(table.X[rows], table.views, 3) for rows in (train, train & complete))
        figures.append([mismatch(embed(test)) for embed in embeds])
    headers = ["Fitted as it is", "Fitted on complete rows"]
    show("air_quality_gaps: mismatch on complete test rows", headers, [np.mean(figures, 0)])


def prediction(arguments):
    rows = []
    for name in ("air_quality", "turbine"):
        table = load_table(arguments.data, name)
        X, y = split_views(table.X, table.views)
        predictions = {}
        for fold in FOLDS:
            train, test = table.fold != fold, table.fold == fold
            boosting = MultiOutputRegressor(HistGradientBoostingRegressor(random_state=0))
            for method, predict in {
                "predict_view": partial(
                    PostNonlinearCCA(3).fit(X[train], y[train]).predict_view, view=1
                ),
                "PLSRegression(3)": PLSRegression(3).fit(X[train], y[train]).predict,
                "PLSRegression(8)": PLSRegression(8).fit(X[train], y[train]).predict,
                "Gradient boosting": boosting.fit(X[train], y[train]).predict,
            }.items():
                predictions.setdefault(method, np.empty_like(y))[test] = predict(X[test])
        for method, predicted in predictions.items():
            error = np.median(np.abs(predicted - y) / y.std(axis=0), axis=0).mean()
            rows.append([name, method, round(r2_score(y, predicted), 3), round(error, 3)])
    show("The second view from the first", ["Table", "Method", "R²", "Median error / sd"], rows)


if __name__ == "__main__":
    sections = {each.__name__: each for each in (matching, gaps, prediction)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of .npz tables")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="to match")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    PostNonlinearCCA().fit(*np.random.default_rng(0).random((2, 50, 2)))  # loads the kernels
    for section in arguments.only:
        sections[section](arguments)
