"""This module holds the compiled loops of a solver step that never forms the design matrix.

A cell's position in its interval between two knots is called t, and runs from 0 to 1. `pieces`
holds the B-splines' cubics in t (see `Basis.pieces`), and `heights` are the curves' coefficients on
the `size` I-splines of each column.

`weights`, (n_columns, n_components), are the views' linear maps, and `views` gives each column's
view. Embeddings and residuals are (n_views, n_components, n_rows).
"""

import numpy as np

from ..._utils.runtime import vectorised


@vectorised
def to_cubics(pieces: np.ndarray, heights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the cubics, (n_columns, n_intervals, 4), of the centred curves with these heights.

    `means` holds the means of the I-splines, by which the curves are centred.
    """
    n_columns, n_intervals = pieces.shape[:2]
    cubics, splines = np.empty((n_columns, n_intervals, 4)), np.zeros(n_intervals + 3)
    for m in range(n_columns):
        splines[0] = -_dot(means[m], heights[m])
        for j in range(heights.shape[1]):
            splines[j + 1] = splines[j] + heights[m, j]
        for i in range(n_intervals):
            for power in range(4):
                total = 0.0
                for j in range(4):
                    total += splines[i + j] * pieces[m, i, j, power]
                cubics[m, i, power] = total
    return cubics


@vectorised
def to_ispline_sums(pieces: np.ndarray, sums: np.ndarray, size: int) -> np.ndarray:
    """Convert the result of `power_sums` into the sums with each I-spline, (n_columns, size)."""
    n_columns, n_intervals = pieces.shape[:2]
    ispline_sums, splines = np.empty((n_columns, size)), np.empty(n_intervals + 3)
    for m in range(n_columns):
        splines[:] = 0
        for i in range(n_intervals):
            for j in range(4):
                total = 0.0
                for power in range(4):
                    total += pieces[m, i, j, power] * sums[m, i, power]
                splines[i + j] += total
        total = 0.0
        for j in range(size - 1, -1, -1):
            total += splines[j + 1]
            ispline_sums[m, j] = total
    return ispline_sums


@vectorised
def embed_cubics(
    intervals: np.ndarray,
    positions: np.ndarray,
    cubics: np.ndarray,
    weights: np.ndarray,
    views: np.ndarray,
) -> np.ndarray:
    """Evaluate each column's cubics at its cells, and sum them into the views' embeddings."""
    n_columns, n_rows = positions.shape
    embeddings, column = np.zeros((views[-1] + 1, weights.shape[1], n_rows)), np.empty(n_rows)
    for m in range(n_columns):
        own, ks, ts = cubics[m], intervals[m], positions[m]
        for row in range(n_rows):
            at, t = np.uint32(ks[row]), ts[row]
            column[row] = own[at, 0] + t * (own[at, 1] + t * (own[at, 2] + t * own[at, 3]))
        for k in range(weights.shape[1]):
            _add(embeddings[views[m], k], weights[m, k], column)
    return embeddings


@vectorised
def by_interval(intervals: np.ndarray, n_intervals: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, per column, the rows in the order of their intervals, and each interval's start.

    A sum that gathers its rows is several times faster than one that scatters them.
    """
    order = np.empty(intervals.shape, np.uint32)
    starts = np.zeros((len(intervals), n_intervals + 2), np.uint32)
    for m in range(len(intervals)):
        own, places = intervals[m], starts[m]
        for row in range(len(own)):
            places[np.uint32(own[row] + 2)] += 1
        for i in range(2, n_intervals + 1):
            places[i + 1] += places[i]
        for row in range(len(own)):
            at = np.uint32(own[row] + 1)
            order[m, places[at]] = row
            places[at] += 1
    return order, starts


@vectorised
def power_sums(
    order: np.ndarray,
    starts: np.ndarray,
    positions: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    views: np.ndarray,
) -> np.ndarray:
    """Sum each column's residual times 1, t, t² and t³ within each of its intervals.

    A column's residual is its view's residuals times its `weights`, summed over the components.
    `order` and `starts` come from `by_interval`, and `positions` holds each cell's t.
    """
    (n_columns, n_rows), n_intervals = positions.shape, starts.shape[1] - 2
    sums, column = np.empty((n_columns, n_intervals, 4)), np.empty(n_rows)
    for m in range(n_columns):
        column[:] = 0
        for k in range(weights.shape[1]):
            _add(column, weights[m, k], residuals[views[m], k])
        for i in range(n_intervals):
            s0 = s1 = s2 = s3 = 0.0
            for place in range(np.uint64(starts[m, i]), np.uint64(starts[m, i + 1])):
                term, t = column[order[m, place]], positions[m, order[m, place]]
                s0, s1, s2, s3 = s0 + term, s1 + term * t, s2 + term * t**2, s3 + term * t**3
            sums[m, i, 0], sums[m, i, 1], sums[m, i, 2], sums[m, i, 3] = s0, s1, s2, s3
    return sums


@vectorised
def own_products(pieces: np.ndarray, sums: np.ndarray, size: int) -> np.ndarray:
    """Return the Gram matrix of each column's I-splines, (n_columns, size, size).

    `sums` holds each interval's weighted sums of the powers of t, up to t⁶ at least.
    """
    n_columns, n_intervals = pieces.shape[:2]
    splines, half = np.empty((n_intervals + 3, n_intervals + 3)), np.empty(4)
    products = np.empty((n_columns, size, size))
    for m in range(n_columns):
        splines[:] = 0
        for i in range(n_intervals):
            for a in range(4):
                half[:] = 0
                for p in range(4):
                    for q in range(4):
                        half[q] += pieces[m, i, a, p] * sums[m, i, p + q]
                for b in range(4):
                    for q in range(4):
                        splines[i + a, i + b] += half[q] * pieces[m, i, b, q]
        for a in range(size, 0, -1):
            total = 0.0
            for b in range(size, 0, -1):
                total += splines[a, b]
                products[m, a - 1, b - 1] = total + (products[m, a, b - 1] if a < size else 0.0)
    return products


@vectorised
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@vectorised
def _add(total: np.ndarray, factor: float, values: np.ndarray) -> None:
    """Add ``factor * values`` to `total`, in place."""
    for i in range(len(total)):
        total[i] += factor * values[i]
