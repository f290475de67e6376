"""The criterion for kernels and ridges: how much nearer held-out partners lie than strangers.

Per component it is minus the mean of log √(1 + (distance between strangers / error)²), where the
error is the mean distance between partners. That estimates minus their mutual information.

A correlation will not do: it also rises when both kernels stretch the same few rows, and prefers
z⁴ against y² to z² against y. Nor will ranks, which miss a kernel that is wrong only in the tails.
"""

from collections.abc import Sequence

import numpy as np

from .._selection import Verdict

STRANGERS = (-4, -3, -2, -1, 1, 2, 3, 4)  # as offsets among the rows
EXACT = 1e-2  # in deviations: rough fits cannot tell smaller errors apart


def judge(folds: Sequence[np.ndarray], weights: np.ndarray, units: np.ndarray) -> Verdict:
    """Each fold is (2, n_components, n_rows), with its rows in random order.

    `weights` and `units` run over the rows of all folds.
    """
    shares = weights / weights.sum()
    partners = np.hstack([np.abs(a - b) for a, b in folds]) + EXACT
    strangers = [np.hstack([a - np.roll(b, by, axis=1) for a, b in folds]) for by in STRANGERS]
    error = (partners @ shares)[:, None]
    ratios = (np.array(strangers) / error) ** 2
    terms = -np.log1p(ratios).mean(axis=0) / 2
    losses, slopes = terms @ shares, (ratios / (1 + ratios)).mean(axis=0) @ shares
    influence = (terms - losses[:, None]).sum(axis=0) + slopes @ (partners / error - 1)
    return Verdict(float(losses.sum()), np.bincount(units, influence * shares))
