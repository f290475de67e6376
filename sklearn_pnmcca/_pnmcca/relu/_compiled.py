"""The sorted look-up compiled for the CPU, where a torch call costs more than its arithmetic.

The two functions have the contracts of their namesakes in `modules`, on NumPy arrays.
"""

import numpy as np

from ..._runtime import compiled


@compiled
def evaluate(
    x: np.ndarray,
    w: np.ndarray,
    b: np.ndarray,
    v: np.ndarray,
    breakpoints: np.ndarray,
    order: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = w.shape[1]
    values, slope, piece = np.empty(x.shape), np.empty(x.shape), np.zeros(x.shape, np.uint32)
    rising, slopes, intercepts = np.empty(size), np.empty(size + 1), np.empty(size + 1)
    for m in range(len(x)):
        slopes[0] = intercepts[0] = 0.0
        for j in range(size):
            if np.signbit(w[m, j]):
                slopes[0] += v[m, j] * w[m, j]
                intercepts[0] += v[m, j] * b[m, j]
        for k in range(size):
            j = order[m, k]
            change = -v[m, j] if np.signbit(w[m, j]) else v[m, j]
            rising[k] = breakpoints[m, j]
            slopes[k + 1] = slopes[k] + change * w[m, j]
            intercepts[k + 1] = intercepts[k] + change * b[m, j]
        _count_below(rising, x[m], piece[m])
        for i in range(x.shape[1]):
            slope[m, i] = slopes[piece[m, i]]
            values[m, i] = intercepts[piece[m, i]] + slope[m, i] * x[m, i]
    return values, slope, piece


@compiled
def _count_below(rising: np.ndarray, x: np.ndarray, counts: np.ndarray) -> None:
    """Bisect for all rows in step: with no branch to mispredict, it is several times faster."""
    remaining = len(rising)
    while remaining:
        half = max(remaining // 2, 1)
        ahead = rising[half - 1 :]
        for i in range(len(x)):
            counts[i] += np.uint32(half) * np.uint32(ahead[counts[i]] < x[i])
        remaining -= half


@compiled
def sum_where_on(
    gradient: np.ndarray, x: np.ndarray, w: np.ndarray, order: np.ndarray, piece: np.ndarray
) -> np.ndarray:
    size = w.shape[1]
    sums, running = np.empty((2, len(w), size)), np.empty((size + 1, 2))
    for m in range(len(x)):
        running[:] = 0.0
        for i in range(x.shape[1]):
            running[piece[m, i], 0] += gradient[m, i] * x[m, i]
            running[piece[m, i], 1] += gradient[m, i]
        for k in range(size):
            running[k + 1, 0] += running[k, 0]
            running[k + 1, 1] += running[k, 1]
        for k in range(size):
            j = order[m, k]
            for term in range(2):
                left = running[k, term]
                sums[term, m, j] = left if np.signbit(w[m, j]) else running[size, term] - left
    return sums
