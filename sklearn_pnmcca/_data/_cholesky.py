"""Many small definite systems, for which a call of LAPACK costs more than their arithmetic."""

import numpy as np

from .._runtime import vectorised


@vectorised
def solve_blocks(
    matrix: np.ndarray,
    patterns: np.ndarray,
    pattern_of_row: np.ndarray,
    order: np.ndarray,
    targets: np.ndarray,
    shares: np.ndarray,
    total: np.ndarray,
) -> np.ndarray:
    """See `gaussian._solve_gaps`. `order` brings the rows of each pattern together."""
    size, solved, current = patterns.shape[1], targets.copy(), -1
    lower, inverse = np.zeros((size, size)), np.zeros((size, size))
    for row in order:
        if pattern_of_row[row] != current:
            current = pattern_of_row[row]
            gaps = patterns[current]
            for i in range(size):
                for j in range(i + 1):
                    left = matrix[gaps[i], gaps[j]] - _dot(lower[i], lower[j], 0, j)
                    lower[i, j] = left / lower[j, j] if j < i else np.sqrt(max(left, 1e-300))
            if len(shares):
                for j in range(size):  # the transposed inverse of the factor
                    for i in range(j, size):
                        inverse[j, i] = ((i == j) - _dot(lower[i], inverse[j], j, i)) / lower[i, i]
                for i in range(size):
                    for j in range(i + 1):
                        part = shares[current] * _dot(inverse[i], inverse[j], i, size)
                        total[gaps[i], gaps[j]] += part
                        total[gaps[j], gaps[i]] += part * (j < i)
        for x in solved[row]:
            for i in range(size):
                x[i] = (x[i] - _dot(lower[i], x, 0, i)) / lower[i, i]
            for i in range(size - 1, -1, -1):
                x[i] /= lower[i, i]
                for j in range(i):
                    x[j] -= x[i] * lower[i, j]
    return solved


@vectorised
def _dot(first: np.ndarray, second: np.ndarray, start: int, stop: int) -> float:
    total = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        total += first[i] * second[i]
    return total
