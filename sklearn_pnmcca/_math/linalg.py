"""This module holds small helpers for dense linear algebra, correlations and ranks.

A gap is a missing cell, which is NaN. The arguments `weights` and `shares` weight the rows, and
`shares` add up to 1.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from sklearn.utils.extmath import randomized_svd

LARGEST = 1e100  # a bound on magnitudes, which keeps squares finite
SLAB_CELLS = 2**22  # the most products that `largest_products` computes at once


def view_slices(widths: Sequence[int]) -> list[slice]:
    """Return the slice of each view's columns when the views stand side by side."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(map(int, widths), initial=0))]


def observed_means(columns: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return each column's weighted mean over its observed cells, or 0 if it has none."""
    weights = np.ones(len(columns)) if weights is None else weights
    if not (gaps := np.isnan(columns)).any():
        return weights @ columns / (weights.sum() or 1)
    seen = weights @ ~gaps
    return weights @ np.where(gaps, 0.0, columns) / np.where(seen > 0, seen, 1)


def centred(columns: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the columns less their `observed_means`, with 0 in the gaps."""
    return np.where(np.isnan(columns), 0.0, columns - observed_means(columns, weights))


def unit_columns(columns: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the columns centred and scaled to length 1; constant ones become 0.

    Each row is multiplied by the square root of its weight, so that the columns' inner products are
    weighted correlations.
    """
    centred = columns - np.average(columns, axis=0, weights=weights)
    if weights is not None:
        roots = np.sqrt(weights / weights.max())[:, None]
        columns, centred = columns * roots, centred * roots
    peak = np.abs(centred).max(axis=0)
    # What is left of a constant column after centring is rounding error.
    varies = peak > 64 * np.finfo(float).eps * np.abs(columns).max(axis=0)
    centred = centred / np.where(varies, peak, np.inf)
    return centred / np.where(varies, np.linalg.norm(centred, axis=0), 1.0)


def orthonormal_basis(columns: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return an orthonormal basis, (n_rows, rank), of the centred columns."""
    basis, singular_values, _ = np.linalg.svd(unit_columns(columns, weights), full_matrices=False)
    return basis[:, singular_values > 1e-10]


def paired_correlations(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the correlation of each column of `first` with the same column of `second`."""
    return (unit_columns(first, weights) * unit_columns(second, weights)).sum(axis=0).clip(-1, 1)


def cross_correlations(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted correlation of every column of `first` with every one of `second`.

    Each pair uses the rows in which both are observed, but each column is centred on all its own
    observed cells.
    """
    (a, has_a), (b, has_b) = ((centred(x, weights), ~np.isnan(x) * 1.0) for x in (first, second))
    a, has_a, squares = (each.T * weights for each in (a, has_a, a**2))
    return (a @ b / np.sqrt((squares @ has_b) * (has_a @ b**2) + 1e-300)).clip(-1, 1)


def largest_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the row maxima of |first @ second.T|, without forming that whole matrix."""
    step = max(SLAB_CELLS // len(second), 1)
    slabs = (first[start : start + step] for start in range(0, len(first), step))
    return np.concatenate([np.abs(slab @ second.T).max(axis=1) for slab in slabs])


def sign_of_largest(rows: np.ndarray) -> np.ndarray:
    """Return the sign of each row's entry of largest magnitude, which fixes a component's sign."""
    return np.where(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)] < 0, -1.0, 1.0)


def positive_eigenpairs(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a Gram matrix's eigenvalues above rounding error, falling, and their eigenvectors."""
    values, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(values > max(1e-13 * values[-1], 0))[::-1]
    return values[kept], vectors[:, kept]


def principal_axes(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the SVD of `columns` as orthonormal scores, falling sums of squares, and axes.

    The null space is left out. The SVD is computed from the smaller of the two Gram matrices, which
    is several times faster than a direct one.
    """
    is_wide = columns.shape[1] > len(columns)
    tall = columns.T if is_wide else columns
    squares, right = positive_eigenpairs(tall.T @ tall)
    left = tall @ (right / np.sqrt(squares))
    return (right, squares, left) if is_wide else (left, squares, right)


def leading_axes(columns: np.ndarray, count: int, most_exact: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` leading sums of squares of `columns`, and their principal axes.

    The SVD is randomised if both sides of the table are longer than `most_exact` and `count`.
    """
    if min(columns.shape) <= max(most_exact, count):
        _, squares, axes = principal_axes(columns)
        return squares[:count], axes[:, :count]
    _, sizes, axes = randomized_svd(columns, count, random_state=0)
    return sizes**2, axes.T


def distinct_rows(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the first row with each pattern, and each row's pattern number.

    `flags` is a boolean table, and a pattern is one of its distinct rows.
    """
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))  # far faster than unique(axis=0)
    return np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], True, True)[1:]


def runs_of(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat position and the length of each run of equal values within a row."""
    is_new = np.ones(ordered.shape, dtype=bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(is_new)
    return starts, np.diff(starts, append=ordered.size)


def mid_ranks(columns: np.ndarray) -> np.ndarray:
    """Return each cell's rank within its column, counted from 1, with ties given their mean rank.

    This is SciPy's `rankdata` along axis 0, without the cost of its stable sort.
    """
    values = np.ascontiguousarray(columns.T)
    order = values.argsort(axis=1) + values.shape[1] * np.arange(len(values))[:, None]
    starts, counts = runs_of(values.take(order))
    ranks = np.empty(values.size)
    ranks[order.ravel()] = (starts % len(columns) + (counts + 1) / 2).repeat(counts)
    return ranks.reshape(values.shape).T


def with_products(columns: np.ndarray, count: int | None = None) -> np.ndarray:
    """Return the columns, followed by the squares and products of the first `count`, or of all."""
    first, second = np.triu_indices(count or columns.shape[1])
    return np.hstack([columns, columns[:, first] * columns[:, second]])


def standard_scores(columns: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the columns with weighted mean 0 and variance 1, and with 0 in a gap.

    The variance counts the gaps as 0. A constant column becomes 0.
    """
    return unit_columns(centred(columns, shares), shares) / np.sqrt(shares)[:, None]


def centred_ranks(cells: np.ndarray) -> np.ndarray:
    """Return twice the difference of each cell's rank from its column's mean rank, and 0 in a gap.

    The difference is doubled so that it is a whole number.
    """
    if not (gaps := np.isnan(cells)).any():
        return 2 * mid_ranks(cells) - (1 + len(cells))
    ranks = mid_ranks(np.where(gaps, np.inf, cells))
    return np.where(gaps, 0.0, 2 * ranks - 1 - (~gaps).sum(axis=0))
