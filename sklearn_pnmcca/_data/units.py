"""Independent units: the rows that must stay on one side of every split.

A unit is a group that the user names, a block of neighbouring rows in a series, or a single row.
Copies of a row join its unit.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .._io.rows import Rows
from .._math.linalg import mid_ranks
from .marginals import HANDFUL

CHANCE = 0.05  # a copy is a row that would be expected fewer times than this
ENOUGH_COLUMNS = 500  # to see a series in
MIN_WINDOWS = 32  # several per class, so that few of them straddle two in a sorted table
SHORT_WINDOW = 16  # rows, which a class seldom has fewer of
MOST_WINDOWS = 2 / 3
FADED = 0.05  # of the neighbours' autocorrelation; at 0.1 the test is a little liberal
MIN_BLOCKS = 16


def with_units(rows: Rows, block_size: int | str) -> tuple[Rows, int]:
    """The rows, in table order, with each one's unit; and the size of their blocks.

    Units that the rows already have are the user's groups, and come first.
    """
    if not len(rows.cells):
        return rows, 1
    original = originals(rows.cells.T)
    if rows.units is not None:
        block_size = 1
    elif block_size == "auto":
        first = rows.take(np.unique(original))
        spacing = (np.ptp(first.positions) + 1) / len(first.cells)  # in a sample, or between copies
        block_size = int(size * spacing) if (size := block_size_of(first.cells)) > 1 else 1
    return with_known_copies(rows, original, int(block_size)), int(block_size)


def with_known_copies(rows: Rows, original: np.ndarray, block_size: int) -> Rows:
    """Give each row its unit. `original` holds the first of these rows that each one copies."""
    first = rows.positions[original]
    units = first // block_size if rows.units is None else linked(rows.units, original)
    return rows._replace(units=units, original=first)


def row_hashes(cells: np.ndarray) -> np.ndarray:
    """Return a whole number per row, as a float, which only its copies are likely to share."""
    bits = np.where(np.isnan(cells), np.inf, cells + 0.0).view(np.uint64)
    factors = np.random.default_rng(0).integers(2**63, size=cells.shape[1], dtype=np.uint64)
    return (((bits ^ bits >> 32) @ (2 * factors + 1)) >> 11).astype(float)


def originals(columns: Iterable[Any]) -> np.ndarray:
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


def by_content(cells: np.ndarray, outcome: np.ndarray | None = None) -> np.ndarray:
    """An order that, like the folds drawn in it, ignores the rows' order and the columns' units."""
    sizes = np.abs(_centred_ranks(cells))
    ties = () if outcome is None else (*outcome.T, *cells.T[:1])
    return np.lexsort([*ties, np.einsum("ij,ij,ij->i", sizes, sizes, sizes)])


def linked(groups: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Groups that share a copy become one."""
    nodes = np.unique(groups, return_inverse=True)[1]
    links = coo_array((np.ones(len(nodes)), (nodes, nodes[original])), shape=(nodes.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][nodes]


def block_size_of(cells: np.ndarray) -> int:
    """In a series, the lag by which its autocorrelation has faded; else 1."""
    ranks = _centred_ranks(cells[:, :: 1 + (cells.shape[1] - 1) // ENOUGH_COLUMNS]).copy()
    if not _is_series(ranks):
        return 1
    longest = len(ranks) / MIN_BLOCKS
    lags = 2 ** np.arange(int(np.log2(longest)) + 1)
    sums = np.abs([np.vdot(ranks[lag:], ranks[:-lag]) for lag in lags])
    lag = 2 * lags[sums >= FADED * sums.max()][-1]  # the last, as it may swing back
    return int(max(min(lag, longest), 2))


def _is_series(ranks: np.ndarray) -> bool:
    """Whether, in most windows of some length, the halves differ more than odd and even rows do.

    Among exchangeable rows each is as likely. An autocorrelation would also take a sorted table
    for a series; but that changes in few windows if sorted by class, and alike in all if by a
    number.
    """
    length = 4
    while (n_windows := len(ranks) // length) >= (MIN_WINDOWS if length > SHORT_WINDOW else 1):
        windows = ranks[: n_windows * length].reshape(n_windows, length, -1)
        contrasts = np.repeat([1, -1], length // 2), np.tile([1, -1], length // 2)
        slow, fast = (each @ windows for each in contrasts)
        slow, fast = (((each - each.mean(axis=0)) ** 2).sum(axis=1) for each in (slow, fast))
        # Less two standard errors.
        if np.mean(slow > fast) - n_windows**-0.5 > MOST_WINDOWS:
            return True
        length *= 2
    return False


def _centred_ranks(cells: np.ndarray) -> np.ndarray:
    """Twice each cell's distance in rank from its column's middle, which is whole; 0 in a gap."""
    if not (gaps := np.isnan(cells)).any():
        return 2 * mid_ranks(cells) - (1 + len(cells))
    ranks = mid_ranks(np.where(gaps, np.inf, cells))
    return np.where(gaps, 0.0, 2 * ranks - 1 - (~gaps).sum(axis=0))
