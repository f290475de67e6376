"""Time, memory and saved size on wide and sparse tables. Each case runs in a new process."""

import argparse
import pickle
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from _common import in_new_process, load_table, memory_mib, show, timed
from scipy import sparse

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca._utils.plan import Plan

PLANTED = [
    ("dense", 300, [2000, 10]),
    ("dense", 300, [20_000, 10]),
    ("counts", 2000, [2000, 200]),
    ("counts", 20_000, [2000, 200]),
]


def warm_up():
    warnings.simplefilter("ignore")
    for shape in (50, 4), (20, 40):
        PostNonlinearCCA(views=2).fit(np.random.default_rng(0).random(shape))


def planted(kind, n_rows, widths):
    """One factor in a twentieth of the first view's columns, and in all of the second's."""
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(n_rows, 1))
    loadings = 0.5 * np.r_[rng.random(widths[0]) < 0.05, np.ones(widths[1])]
    if kind == "dense":
        X = np.exp((factor * loadings + rng.normal(size=(n_rows, len(loadings)))) / 2)
    else:
        rates = (0.1 * np.exp(part * loadings) for part in np.array_split(factor, 40))
        X = sparse.vstack([sparse.csr_array(rng.poisson(each)) for each in rates])
    warm_up()
    before = memory_mib("VmHWM")
    seconds, model = timed(partial(PostNonlinearCCA(1, views=widths).fit, X))
    peak, estimate = memory_mib("VmHWM"), Plan(*X.shape).spline_bytes(8) / 2**20
    found = abs(np.corrcoef(factor.T, model.transform(X).T)[0, 1])
    sizes = np.round([peak, peak - before, estimate, len(pickle.dumps(model)) / 2**20])
    return [f"{n_rows:,} by {sum(widths):,}, {kind}", round(seconds, 1), *sizes, round(found, 2)]


def single_cells(folder):
    import _peers

    table, rows = load_table(folder, "citeseq_pbmc"), []
    warm_up()
    methods = [_peers.ours, partial(_peers.tuned_ridge, transform="standardised"), _peers.ridge]
    for name, X in ("Raw", table.X), ("Over row totals", table.X / table.X.sum(1, keepdims=True)):
        rows.append([name, *(timed(partial(fit, X, table.views, 6))[0] for fit in methods)])
    show(
        "citeseq_pbmc, six components: seconds",
        ["Counts", "Ours", "Tuned ridge CCA", "One RidgeCCA"],
        rows,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of .npz tables, for citeseq_pbmc")
    if folder := parser.parse_args().data:
        single_cells(folder)
    headers = ["Table", "Seconds", "Peak MiB", "Of the fit", "Estimate", "Saved MiB", "Recovery"]
    show("A planted factor", headers, [in_new_process(planted, *case) for case in PLANTED])
