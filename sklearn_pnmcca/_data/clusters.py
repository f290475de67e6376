"""This module finds the clusters of dependent rows, which must stay on one side of every split.

A cluster is a group that the user names, a block of neighbouring rows in a series, or a single row.
Copies of a row join its cluster.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .._io.rows import Rows
from .._math.linalg import centred_ranks, view_slices
from .marginals import MIN_COUNT
from .series import block_size_of

# A repeated row counts as a copy if independent columns would be expected to produce it fewer times
# than this in the whole table.
CHANCE = 0.05


def with_clusters(
    rows: Rows, block_size: int | str, widths: Sequence[int] = ()
) -> tuple[Rows, int]:
    """Return the rows with each one's cluster, and the block size, which is 1 outside a series.

    The rows must be in table order. Clusters that they already have are the user's groups, which
    take precedence over time blocks. `block_size` is the number of consecutive rows in a time
    block, or "auto" to estimate it. `widths` gives each view's number of columns; without it, the
    columns are taken as one view.
    """
    if not len(rows.cells):
        return rows, 1
    original = first_copies_of(rows.cells.T)
    if rows.clusters is not None:
        block_size = 1
    elif block_size == "auto":
        first = rows.take(np.unique(original))
        # The spacing is above 1 if the rows are a sample, or if copies lie between them.
        spacing = (np.ptp(first.positions) + 1) / len(first.cells)
        views = [first.cells[:, span] for span in view_slices(widths)] or [first.cells]
        size = block_size_of(views, first.outcome)
        block_size = int(size * spacing) if size > 1 else 1
    return with_known_copies(rows, original, int(block_size)), int(block_size)


def with_known_copies(rows: Rows, original: np.ndarray, block_size: int) -> Rows:
    """Return the rows with each one's cluster, when the copies are already known.

    `original` gives, for each row, the index among these rows of the first that it copies. A copy
    joins the time block of that first row. If the rows have groups, `block_size` is ignored, and
    groups that have copies of the same row are merged.
    """
    first = rows.positions[original]
    clusters = (
        first // block_size if rows.clusters is None else merged_by_copies(rows.clusters, original)
    )
    return rows._replace(clusters=clusters, original=first)


def row_hashes(cells: np.ndarray) -> np.ndarray:
    """Return a whole-number hash of each row, as a float, that only copies are likely to share."""
    bits = np.where(np.isnan(cells), np.inf, cells + 0.0).view(np.uint64)
    multipliers = np.random.default_rng(0).integers(2**63, size=cells.shape[1], dtype=np.uint64)
    return (((bits ^ bits >> 32) @ (2 * multipliers + 1)) >> 11).astype(float)


def first_copies_of(columns: Iterable[Any]) -> np.ndarray:
    """Return, for each row, the index of the first row that it copies, or else its own index.

    `columns` yields the table's columns one by one. Rows made of a few coarse values repeat by
    chance, so they do not count as copies. Nor does any row of a table that has fewer than
    `MIN_COUNT` distinct rows.
    """
    kind, log_share = np.zeros(1, dtype=int), np.zeros(1)
    for cells in columns:
        _, value, counts = np.unique(np.asarray(cells), return_inverse=True, return_counts=True)
        _, first, kind = np.unique(kind * len(counts) + value, True, True)
        if len(first) == len(kind):
            break
        log_share = log_share + np.log(counts[value] / len(kind))
    is_copy = (log_share < np.log(CHANCE / len(kind))) & (len(first) >= MIN_COUNT)
    return np.where(is_copy, first[kind], np.arange(len(kind)))


def by_content(cells: np.ndarray, outcome: np.ndarray | None = None) -> np.ndarray:
    """Return an order of the rows that depends on their values' ranks, and not their positions.

    The sort key is the sum of a row's cubed absolute centred ranks. With an outcome, the first
    column and then the outcome break ties; rows that are still tied keep their order. Folds that
    are drawn in this order otherwise depend neither on the order of the table nor on the columns'
    units of measurement.
    """
    sizes = np.abs(centred_ranks(cells))
    ties = () if outcome is None else (*outcome.T, *cells.T[:1])
    return np.lexsort([*ties, np.einsum("ij,ij,ij->i", sizes, sizes, sizes)])


def merged_by_copies(groups: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Return each row's group number, after merging the groups that have copies of the same row.

    `original` gives, for each row, the index of the first row that it copies.
    """
    nodes = np.unique(groups, return_inverse=True)[1]
    links = coo_array((np.ones(len(nodes)), (nodes, nodes[original])), shape=(nodes.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][nodes]
