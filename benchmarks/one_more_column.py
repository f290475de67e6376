"""Time on both sides of each width at which a fit changes its method."""

import warnings
from functools import partial

import numpy as np
from _common import show, timed

from sklearn_pnmcca import PostNonlinearCCA

# Rows, the views' widths, mostly just before a switch of `plan.py`, and the share of gaps.
CASES = [
    (1000, [12, 13], 0),
    (1000, [20, 20], 0),
    (1000, [31, 31], 0),
    (100_000, [25, 25], 0),
    (300, [150, 150], 0),
    (1000, [250, 250], 0),
    (1000, [250, 250], 0.1),
    (1000, [400, 400], 0),
    (1000, [500, 500], 0.1),
]
SEEDS = range(3)


def seconds(n_rows, widths, share_missing, seed):
    """With and without the first of one column more."""
    rng, n_columns = np.random.default_rng(seed), sum(widths) + 1
    Z = rng.normal(size=(n_rows, 3)) @ rng.normal(size=(3, n_columns))
    X = np.exp((Z + 2 * rng.normal(size=Z.shape)) / 4)
    X[rng.random(X.shape) < share_missing] = np.nan
    models = (PostNonlinearCCA(3, views=[widths[0] + more, widths[1]]) for more in (0, 1))
    return [timed(partial(a.fit, b))[0] for a, b in zip(models, (X[:, 1:], X), strict=True)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seconds(40, [30, 30], 0.1, 0), seconds(200, [3, 3], 0, 0)  # loads the kernels
    rows = []
    for case in CASES:
        fewer, more = np.array([seconds(*case, seed) for seed in SEEDS]).T
        rows.append([*map(str, case), fewer.mean(), np.median(fewer / more), max(fewer / more)])
    headers = ["Rows", "Widths", "Gaps", "Seconds", "Median ratio", "Largest ratio"]
    show("Time over that of the same table with a column more", headers, rows)
