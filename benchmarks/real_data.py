"""Held-out matching on public tables, and the time to a first answer, beside other methods."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import _peers
import numpy as np
from _common import load_table, mismatch, show, split_views, timed, with_medians
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import PostNonlinearCCA, PostNonlinearClassifier

TABLES = [
    *["air_quality", "cancer", "cite_seq", "citeseq_pbmc", "digits", "halves", "infant_gut"],
    *["landuse21", "nhanes", "patchseq_morph", "pollen_climate", "river_quality", "sarcos"],
    *["snareseq", "tcga", "tecator", "turbine"],
]
METHODS = ["Ours", "Interactions", "Nyström", "GAMCCA"]
FOLDS = range(5)
MAX_GAM_COLUMNS = 120  # past which one fit takes most of a minute


def held_out_mismatch(fit, table, X):
    """Return the mean over the table's folds."""
    return np.mean([mismatch(fit(X[a], table.views, 3)(X[b])) for a, b in table.splits])


def with_geometric_means(names, figures, is_ratio):
    means = np.where(is_ratio, np.exp(np.nanmean(np.log(figures), axis=0)), np.nan)
    return [
        [name, *row]
        for name, row in zip([*names, "Geometric mean"], [*figures, means], strict=True)
    ]


def matching(arguments):
    transforms, figures = ("standardised", "ranks", "normal scores"), []
    for name in arguments.tables:
        table = load_table(arguments.data, name)
        peer = partial(held_out_mismatch, table=table, X=with_medians(table.X))
        ridge = min(peer(partial(_peers.tuned_ridge, transform=each)) for each in transforms)
        ours = [
            held_out_mismatch(partial(_peers.ours, interactions=flag), table, table.X)
            for flag in (False, True)
        ]
        gam = peer(_peers.gam) if table.X.shape[1] <= MAX_GAM_COLUMNS else np.nan
        figures.append([ridge, *np.divide([*ours, peer(_peers.nystroem), gam], ridge)])
    rows = with_geometric_means(arguments.tables, figures, [0, 1, 1, 1, 1])
    show("Mismatch over ridge CCA's", ["Table", "Ridge, %", *METHODS], rows)


def seconds_to_answers(table):
    """Time a fit and its first answer for new rows: the peer's, and then ours, for three jobs."""
    (train, test), views, filled = table.splits[0], table.views, with_medians(table.X)
    X, new, (first, second, *_) = filled[train], filled[test], split_views(filled, views)
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13)))
    jobs = [
        lambda: _peers.lean_ridge(X, views, 3)(new),
        lambda: _peers.ours(X, views, 3)(new),
        lambda: ridge.fit(first[train], second[train]).predict(first[test]),
        lambda: PostNonlinearCCA().fit(first[train], second[train]).predict_view(first[test], 1),
    ]
    if "labels" in table:
        y = np.unique(table.labels, return_inverse=True)[1][train]
        common = np.bincount(y)[y] >= 3  # as the peer's folds need
        logistic = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=4, cv=3))
        models = logistic, PostNonlinearClassifier(views=views)
        jobs += [lambda model=each: model.fit(X[common], y[common]).predict(new) for each in models]
    seconds = [timed(job, repeats=3)[0] for job in jobs]
    return np.pad(seconds, (0, 6 - len(seconds)), constant_values=np.nan).reshape(3, 2)


def times(arguments):
    found = [seconds_to_answers(load_table(arguments.data, name)) for name in arguments.tables]
    figures = [[x for peer, ours in each for x in (peer, ours / peer)] for each in found]
    headers = ["Table", "Lean ridge CCA, s", "Ours", "RidgeCV, s", "Ours", "Logistic, s", "Ours"]
    show(
        "Time over the peer's", headers, with_geometric_means(arguments.tables, figures, [0, 1] * 3)
    )


def sparse(arguments):
    table = load_table(arguments.data, "tcga")
    fits = [_peers.ours, partial(_peers.ours, n_nonzero=20), partial(_peers.sparse, count=20)]
    row = [held_out_mismatch(fit, table, table.X) for fit in fits]
    show("tcga: mismatch, %", ["Dense", "n_nonzero=20", "cca-zoo SpanCCA, 20"], [row])


def gaps(arguments):
    table, figures = load_table(arguments.data, "air_quality_gaps"), []
    complete = ~np.isnan(table.X).any(axis=1)
    for fold in FOLDS:
        train, test = table.fold != fold, table.X[(table.fold == fold) & complete]
        embeds = (_peers.ours(table.X[rows], table.views, 3) for rows in (train, train & complete))
        figures.append([mismatch(embed(test)) for embed in embeds])
    headers = ["Fitted as it is", "Fitted on complete rows"]
    show("air_quality_gaps: mismatch on complete test rows", headers, [np.mean(figures, 0)])


if __name__ == "__main__":
    sections = {each.__name__: each for each in (matching, times, sparse, gaps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of .npz tables")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="to match")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    PostNonlinearCCA().fit(*np.random.default_rng(0).random((2, 50, 2)))  # loads the kernels
    for section in arguments.only:
        sections[section](arguments)
