"""This module conditions a Gaussian on the observed cells of each row, in compiled loops.

Given the rest of their row, the missing cells (gaps) have covariance inv(precision[gaps, gaps]).
That makes many small positive definite systems, for which a call of LAPACK would cost more than the
arithmetic.
"""

import numpy as np

from .._utils.runtime import vectorised


@vectorised
def condition(
    precision: np.ndarray,
    missing: np.ndarray,
    kinds: np.ndarray,
    pulls: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Overwrite `pulls` at each row's gaps with their conditional means, and return variances.

    On entry, `pulls` is the rows, with 0 in their gaps, times `precision`. `missing` marks the
    gaps, and `kinds` gives the number of each row's pattern of gaps. `weights`, (n_columns,
    n_outputs), holds linear combinations of the columns. `shares` has the total weight of the rows
    with each pattern, or is empty.

    The first result is the conditional variance of `row @ weights`, for each row. The second is the
    upper triangle of the sum of the patterns' conditional covariances, weighted by `shares`; it is
    empty if `shares` is.
    """
    width, most = len(precision), missing.sum(axis=1).max()
    variances, own = np.zeros((len(missing), weights.shape[1])), np.empty(weights.shape[1])
    total = np.zeros((width, width) if len(shares) else (0, 0))
    upper, inverse, mean = np.empty((most, most)), np.empty((most, most)), np.empty(most)
    solved, gaps, current = np.empty((most, weights.shape[1])), np.empty(0, np.intp), -1
    for row in np.argsort(kinds):
        if kinds[row] != current:
            current, gaps = kinds[row], np.flatnonzero(missing[row])
            _factor(precision, gaps, upper)
            own[:] = 0
            for i in range(len(gaps) if len(own) else 0):
                solved[i] = weights[gaps[i]]
                _subtract_rows(solved[i], upper[:i, i], solved, 0, len(own))
                for k in range(len(own)):
                    solved[i, k] /= upper[i, i]
                    own[k] += solved[i, k] ** 2
            if len(shares):
                _add_inverse(upper, gaps, shares[current], inverse, total)
        variances[row] = own
        for i in range(len(gaps)):
            mean[i] = -pulls[row, gaps[i]]
        _solve(upper, mean[: len(gaps)])
        for i in range(len(gaps)):
            pulls[row, gaps[i]] = mean[i]
    return variances, total


@vectorised
def _factor(matrix: np.ndarray, gaps: np.ndarray, upper: np.ndarray) -> None:
    """Write the upper Cholesky factor of `matrix[gaps, gaps]` into `upper`."""
    size = len(gaps)
    for i in range(size):
        line, whole = upper[i], matrix[gaps[i]]
        for j in range(i, size):
            line[j] = whole[np.uint64(gaps[j])]
        _subtract_rows(line, upper[:i, i], upper, i, size)
        line[i] = max(line[i], 1e-300)
        scale = 1 / np.sqrt(line[i])
        for j in range(np.uint64(i), np.uint64(size)):
            line[j] *= scale


@vectorised
def _solve(upper: np.ndarray, x: np.ndarray) -> None:
    """Overwrite the right-hand side `x` with the solution, given the Cholesky factor `upper`."""
    for i in range(len(x)):
        x[i] = known = x[i] / upper[i, i]
        for j in range(np.uint64(i + 1), np.uint64(len(x))):
            x[j] -= known * upper[i, j]
    for i in range(len(x) - 1, -1, -1):
        total = 0.0
        for j in range(np.uint64(i + 1), np.uint64(len(x))):
            total += upper[i, j] * x[j]
        x[i] = (x[i] - total) / upper[i, i]


@vectorised
def _add_inverse(
    upper: np.ndarray, gaps: np.ndarray, share: float, inverse: np.ndarray, total: np.ndarray
) -> None:
    """Add `share` times the factored matrix's inverse to the upper triangle of `total` at `gaps`.

    `upper` is that matrix's Cholesky factor, and `inverse` is scratch space. The inverse is
    computed from the last row up, which works because `upper @ inverse` is lower triangular
    (Takahashi's equations).
    """
    size = len(gaps)
    for i in range(size - 1, -1, -1):
        line, scale, diagonal = inverse[i], 1 / upper[i, i], 0.0
        line[i:size] = 0
        _subtract_rows(line, upper[i, i + 1 : size], inverse[i + 1 :], i + 1, size)
        for j in range(i + 1, size):
            inverse[j, i] = line[j] = line[j] * scale
            diagonal += upper[i, j] * line[j]
        line[i] = (scale - diagonal) * scale
        for j in range(i, size):
            total[gaps[i], np.uint64(gaps[j])] += share * line[j]


@vectorised
def _subtract_rows(
    line: np.ndarray, factors: np.ndarray, rows: np.ndarray, start: int, stop: int
) -> None:
    """Subtract `factors @ rows` from `line`, in the columns from `start` to `stop`.

    `factors` has one multiplier for each row. Four rows are taken at a time, to save loads and
    stores.
    """
    span, n_rest = range(np.uint64(start), np.uint64(stop)), len(factors) % 4
    for k in range(n_rest):
        a = factors[k]
        for j in span:
            line[j] -= a * rows[k, j]
    for k in range(n_rest, len(factors), 4):
        a, b, c, d = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for j in span:
            line[j] -= a * rows[k, j] + b * rows[k + 1, j] + c * rows[k + 2, j] + d * rows[k + 3, j]
