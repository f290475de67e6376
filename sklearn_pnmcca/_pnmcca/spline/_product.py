"""The curvature of `MatrixFreeCovariance` times a direction, as one loop for the CPU.

In torch it is some fifty calls, most of which pass over all cells. The names are those used there.
"""

import numpy as np

from ..._runtime import vectorised


@vectorised
def curvature_times(
    change_of_heights: np.ndarray,
    design: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    views: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    scaled_weights: np.ndarray,
    others: np.ndarray,
    own_ridge: float,
    change: np.ndarray,
) -> np.ndarray:
    """Per column and unit, not yet times the heights. `change` is only room to work in."""
    intervals, positions, pieces, means, roots = design
    (n_columns, n_rows), size, n_views = columns.shape, means.shape[1], views[-1] + 1
    n_intervals, n_components = pieces.shape[1], weights.shape[1]
    embeddings, coupled = np.zeros((n_views, n_components, n_rows)), np.empty(weights.shape)
    splines, cubics = np.zeros(n_intervals + 3), np.empty((n_intervals, 4))
    for m in range(n_columns):
        splines[0] = -(means[m] * change_of_heights[m]).sum()
        for j in range(size):
            splines[j + 1] = splines[j] + change_of_heights[m, j]
        cubics[:] = 0
        for i in range(n_intervals):
            for j in range(4):
                for power in range(4):
                    cubics[i, power] += splines[i + j] * pieces[m, i, j, power]
        own, ks, ts = change[m], intervals[m], positions[m]
        for row in range(n_rows):
            at, t = np.uint32(ks[row]), ts[row]
            own[row] = roots[row] * (
                cubics[at, 0] + t * (cubics[at, 1] + t * (cubics[at, 2] + t * cubics[at, 3]))
            )
        coupled[m] = own_ridge * _dot(own, columns[m]) * weights[m]
        for k in range(n_components):
            _add(embeddings[views[m], k], weights[m, k], own)
    residuals = n_views * embeddings - embeddings.sum(axis=0)
    for m in range(n_columns):
        for k in range(n_components):
            coupled[m, k] += _dot(columns[m], residuals[views[m], k])
    offset, embeddings[:] = others @ (others.T @ coupled), 0
    for m in range(n_columns):
        for k in range(n_components):
            _add(embeddings[views[m], k], offset[m, k], columns[m])
    residuals -= n_views * embeddings - embeddings.sum(axis=0)
    result, sums = np.empty((n_columns, size)), cubics
    for m in range(n_columns):
        own, ks, ts = change[m], intervals[m], positions[m]
        own *= own_ridge * _dot(scaled_weights[m], weights[m])
        _add(own, -own_ridge * _dot(scaled_weights[m], offset[m]), columns[m])
        for k in range(n_components):
            _add(own, scaled_weights[m, k], residuals[views[m], k])
        sums[:], splines[:] = 0, 0
        for row in range(n_rows):
            at, t, term = np.uint32(ks[row]), ts[row], own[row] * roots[row]
            for power in range(4):
                sums[at, power] += term
                term *= t
        for i in range(n_intervals):
            for j in range(4):
                splines[i + j] += _dot(pieces[m, i, j], sums[i])
        total = 0.0
        for j in range(size - 1, -1, -1):
            total += splines[j + 1]
            result[m, j] = total
    return result


@vectorised
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@vectorised
def _add(total: np.ndarray, factor: float, values: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] += factor * values[i]
