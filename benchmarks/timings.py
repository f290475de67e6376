"""Seconds for a few fits. To compare two commits, run it with PYTHONPATH set to each in turn."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from _common import load_table, show, split_task, split_views, timed, with_gaps
from sklearn.cross_decomposition import CCA

from sklearn_pnmcca import PostNonlinearCCA

FIXED = {"hidden_size": 48, "smoothing": 10, "prior": "normal", "shrinkage": 0}


def seconds(X, repeats, n_components=2, views=2, **params):
    return timed(partial(PostNonlinearCCA(n_components, views=views, **params).fit, X), repeats)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of .npz tables")
    cells = load_table(parser.parse_args().data, "citeseq_pbmc")
    warnings.simplefilter("ignore")
    short, long = (split_task(n_rows, 0)[0].data for n_rows in (2000, 10**6))
    for X in short, np.random.default_rng(0).random((20, 40)):  # loads the kernels
        seconds(X, 1)
    shares = cells.X / cells.X.sum(axis=1, keepdims=True)
    rows = [
        ["2000 rows", seconds(short, 7)],
        ["... fixed settings", seconds(short, 7, **FIXED)],
        ["... 5% gaps", seconds(with_gaps(short, 0.05, 0), 3)],
        ["A million rows", seconds(long, 3)],
        ["... scikit-learn CCA", timed(partial(CCA(2).fit, *split_views(long, [5, 5])), 3)[0]],
        ["citeseq_pbmc", seconds(cells.X, 1, 6, cells.views)],
        ["... over row totals", seconds(shares, 1, 6, cells.views)],
    ]
    show("Seconds", ["Fit", "Median"], rows)
