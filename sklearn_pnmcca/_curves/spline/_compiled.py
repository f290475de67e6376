"""This module holds the compiled loops that evaluate and invert splines.

Each releases the GIL, so that chunks of rows can run in threads. A `block` is such a chunk, with
shape (n_rows, n_columns).

`knots` is (n_columns, n_intervals + 1). A piece is a cubic in t, the position within its interval
from 0 to 1, stored as coefficients of 1, t, t², t³. Outside the knots it continues as a line.
"""

import numpy as np
from numba import njit

from ..._utils.runtime import compiled

TILE_ROWS = 1024  # the rows that are processed together, so that they stay in the cache
FARTHEST = 1e150  # the bound on t outside the knots, which keeps the extrapolation finite

inlined = njit(inline="always", error_model="numpy")


@compiled
def locate(block: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's interval and its position t in it, both (n_columns, n_rows).

    A cell beyond the knots gets the outermost interval, and a t below 0 or above 1.
    """
    n_rows, n_columns = block.shape
    intervals, positions = np.zeros((n_columns, n_rows), np.int32), np.empty((n_columns, n_rows))
    for start in range(0, n_rows, TILE_ROWS):
        for column in range(n_columns):
            edges, cells = knots[column], block[start : start + TILE_ROWS, column]
            first = intervals[column, start : start + TILE_ROWS]
            t = positions[column, start : start + TILE_ROWS]
            for row in range(len(t)):
                t[row] = cells[row]
            size = len(edges) - 1
            # All rows bisect in step, so that no comparison has to wait for the one before it.
            while size > 1:
                half = np.int32(size >> 1)
                for row in range(len(t)):
                    first[row] += half & -np.int32(edges[np.uint32(first[row] + half)] <= t[row])
                size -= size >> 1
            for row in range(len(t)):
                left = edges[np.uint32(first[row])]
                t[row] = (t[row] - left) / (edges[np.uint32(first[row] + 1)] - left)
    return intervals, positions


@inlined
def _powers(t: float) -> tuple[float, float, float]:
    """Return t, t² and t³ inside the interval, and their tangent lines outside it.

    The position t is first clipped to within `FARTHEST` of 0.
    """
    if t < 0:
        return max(t, -FARTHEST), 0.0, 0.0
    if t > 1:
        t = min(t, FARTHEST)
        return t, 2 * t - 1, 3 * t - 2
    return t, t * t, t * t * t


@compiled
def basis_values(intervals: np.ndarray, positions: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Return the four B-splines that are not 0 at each cell, (n_columns, n_rows, 4).

    `intervals` and `positions` come from `locate`, and `pieces` holds the B-splines' cubics,
    (n_columns, n_intervals, 4, 4).
    """
    values = np.empty((*positions.shape, 4))
    for column in range(positions.shape[0]):
        own = pieces[column]
        for row in range(positions.shape[1]):
            k, (t1, t2, t3) = np.uint32(intervals[column, row]), _powers(positions[column, row])
            for j in range(4):
                values[column, row, j] = (
                    own[k, j, 0] + own[k, j, 1] * t1 + own[k, j, 2] * t2 + own[k, j, 3] * t3
                )
    return values


@compiled
def add_products(first: np.ndarray, values: np.ndarray, products: np.ndarray) -> None:
    """Add some rows to the Gram matrix of the B-splines, from which their covariance follows.

    Only four consecutive B-splines are not 0 at a cell. `first`, (n_columns, n_rows), holds the
    index of the first of them, and `values`, (n_columns, n_rows, 4), holds their values. For each
    pair of columns a <= b, every row's outer product is added in place to `products[a, b]`, which
    is (n_splines, n_splines).
    """
    n_columns, n_rows = first.shape
    for start in range(0, n_rows, TILE_ROWS):
        stop = min(start + TILE_ROWS, n_rows)
        for a in range(n_columns):
            for b in range(a, n_columns):
                # One pair's sums and one tile's values stay in the cache together.
                sums, size = products[a, b].reshape(-1), np.uint64(products.shape[3])
                for row in range(np.uint64(start), np.uint64(stop)):
                    cell = np.uint64(first[a, row]) * size + np.uint64(first[b, row])
                    v0, v1 = values[b, row, 0], values[b, row, 1]
                    v2, v3 = values[b, row, 2], values[b, row, 3]
                    for i in range(4):
                        u = values[a, row, i]
                        sums[cell] += u * v0
                        sums[cell + np.uint64(1)] += u * v1
                        sums[cell + np.uint64(2)] += u * v2
                        sums[cell + np.uint64(3)] += u * v3
                        cell += size


@compiled
def cubics(intervals: np.ndarray, positions: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Evaluate each column's curve at the cells that `locate` has placed, (n_columns, n_rows).

    `pieces` holds the curves' cubics, (n_columns, n_intervals, 4).
    """
    result = np.empty(positions.shape)
    for column in range(positions.shape[0]):
        own = pieces[column]
        for row in range(positions.shape[1]):
            k, (t1, t2, t3) = np.uint32(intervals[column, row]), _powers(positions[column, row])
            result[column, row] = own[k, 0] + (own[k, 1] * t1 + own[k, 2] * t2 + own[k, 3] * t3)
    return result


def evaluate(block: np.ndarray, knots: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Evaluate each column's curve at the cells of a block, with the shape of the block."""
    return cubics(*locate(frozen(block), frozen(knots)), np.array(pieces)).T


@compiled
def invert(
    targets: np.ndarray, knots: np.ndarray, pieces: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Return the x at which each rising curve meets its target, (n_rows, n_columns).

    `levels` holds the values of the curves at their knots. A target beyond those is found on the
    curve's linear continuation, and a NaN stays NaN.
    """
    result, (intervals, positions) = np.empty(targets.shape), locate(targets, levels)
    for row in range(targets.shape[0]):
        for column in range(targets.shape[1]):
            k, t = intervals[column, row], positions[column, row]
            rise = targets[row, column] - pieces[column, k, 0]
            c1, c2, c3 = pieces[column, k, 1], pieces[column, k, 2], pieces[column, k, 3]
            if t < 0:
                t = max(rise / c1, -FARTHEST)
            elif t > 1:
                t = 1 + min((rise - c1 - c2 - c3) / abs(c1 + 2 * c2 + 3 * c3), FARTHEST)
            elif not np.isnan(t):
                low, high = 0.0, 1.0
                for _ in range(60):  # Newton's method, kept inside a shrinking bracket
                    error = ((c3 * t + c2) * t + c1) * t - rise
                    low, high = (low, t) if error > 0 else (t, high)
                    step = error / ((3 * c3 * t + 2 * c2) * t + c1)
                    if not abs(step) > 1e-14:
                        break
                    t = t - step if low < t - step < high else (low + high) / 2
            result[row, column] = knots[column, k] + t * (knots[column, k + 1] - knots[column, k])
    return result


def frozen(array: np.ndarray) -> np.ndarray:
    """Return a read-only, C-ordered view of the array, or of a copy if it has another order.

    Numba would compile a kernel anew for any other kind of array.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
