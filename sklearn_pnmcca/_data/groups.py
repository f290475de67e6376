"""Rows that are not independent, and so must stay on one side of every split."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .outliers import HANDFUL

CHANCE = 0.05  # a copy is a row that would be expected fewer times than this


def independent_units(columns: Iterable[Any], groups: np.ndarray | None = None) -> np.ndarray:
    """A number from 0 up for each row, shared within a group and among copies of a row.

    The columns are read one at a time, so they may be lazy.
    """
    original = _originals(columns)
    if groups is None:
        return np.unique(original, return_inverse=True)[1]
    nodes = np.unique(groups, return_inverse=True)[1]
    links = coo_array((np.ones(len(nodes)), (nodes, nodes[original])), shape=(nodes.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][nodes]


def _originals(columns: Iterable[Any]) -> np.ndarray:
    """For each row, the first that it copies, or itself.

    Rows of a few coarse values repeat by chance, and those are no copies.
    """
    kind, log_share = np.zeros(1, dtype=int), np.zeros(1)
    for cells in columns:
        _, value, counts = np.unique(np.asarray(cells), return_inverse=True, return_counts=True)
        _, first, kind = np.unique(kind * len(counts) + value, True, True)
        if len(first) == len(kind):
            break
        log_share = log_share + np.log(counts[value] / len(kind))
    is_copy = (log_share < np.log(CHANCE / len(kind))) & (len(first) >= HANDFUL)
    return np.where(is_copy, first[kind], np.arange(len(kind)))
