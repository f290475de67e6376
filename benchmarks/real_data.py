"""Held-out matching on public tables, and the time of a fit, beside other methods."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import _peers
import numpy as np
from _common import load_table, mismatch, show, timed, with_medians

from sklearn_pnmcca import PostNonlinearCCA

TABLES = [
    *["air_quality", "cancer", "cite_seq", "citeseq_pbmc", "digits", "halves", "infant_gut"],
    *["landuse21", "nhanes", "patchseq_morph", "pollen_climate", "river_quality", "sarcos"],
    *["snareseq", "tcga", "tecator", "turbine"],
]
METHODS = ["Ours", "Interactions", "Lean ridge", "Nyström", "GAMCCA"]
FOLDS = range(5)
MAX_GAM_COLUMNS = 120  # past which one fit takes most of a minute


def held_out_mismatch(fit, table, X):
    """The mean over the table's folds, and the seconds per fit."""
    figures = []
    for train, test in table.splits:
        seconds, embed = timed(partial(fit, X[train], table.views, 3))
        figures.append([mismatch(embed(X[test])), seconds])
    return np.mean(figures, axis=0)


def matching(arguments):
    transforms, figures = ("standardised", "ranks", "normal scores"), []
    for name in arguments.tables:
        table = load_table(arguments.data, name)
        peer = partial(held_out_mismatch, table=table, X=with_medians(table.X))
        ridges = [peer(partial(_peers.tuned_ridge, transform=each)) for each in transforms]
        ours = [
            held_out_mismatch(partial(_peers.ours, interactions=flag), table, table.X)
            for flag in (False, True)
        ]
        gam = peer(_peers.gam) if table.X.shape[1] <= MAX_GAM_COLUMNS else [np.nan] * 2
        ridge = min(each[0] for each in ridges), np.mean([each[1] for each in ridges])
        figures.append([ridge, *ours, peer(_peers.lean_ridge), peer(_peers.nystroem), gam])
    for unit, found in zip(("%", "s"), np.moveaxis(figures, 2, 0), strict=True):
        ratios = found[:, 1:] / found[:, :1]
        rows = zip(arguments.tables, found[:, 0].round(2), *ratios.round(2).T, strict=True)
        means = ["Geometric mean", None, *np.exp(np.nanmean(np.log(ratios), axis=0)).round(3)]
        headers = ["Table", f"Ridge, {unit}", *METHODS]
        show(f"{'Mismatch' if unit == '%' else 'Time'} over ridge CCA's", headers, [*rows, means])


def sparse(arguments):
    table = load_table(arguments.data, "tcga")
    fits = [_peers.ours, partial(_peers.ours, n_nonzero=20), partial(_peers.sparse, count=20)]
    row = [held_out_mismatch(fit, table, table.X)[0] for fit in fits]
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
    sections = {each.__name__: each for each in (matching, sparse, gaps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of .npz tables")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="to match")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    PostNonlinearCCA().fit(*np.random.default_rng(0).random((2, 50, 2)))  # loads the kernels
    for section in arguments.only:
        sections[section](arguments)
