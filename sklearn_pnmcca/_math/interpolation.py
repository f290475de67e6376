"""This module evaluates a piecewise linear function of each column.

It is compiled, so that it suits millions of rows or of columns.
"""

import numpy as np

from .._utils.runtime import compiled
from .linalg import LARGEST

TILE_ROWS = 512  # the rows that are processed at a time, so that they stay in the cache


def interpolate(cells: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Apply each column's piecewise linear function to `cells`, and return the results.

    `knots` and `values` are (n_columns, n_knots), and each column's knots are non-decreasing. The
    outer segments are extrapolated, and NaN stays NaN.
    """
    # The arrays are copied to one dtype and layout, because numba compiles anew for each.
    return _interpolate(*(np.array(each, np.float64, order="C") for each in (cells, knots, values)))


@compiled
def _interpolate(cells: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Overwrite `cells` with their interpolated values."""
    for start in range(0, len(cells), TILE_ROWS):
        for column in range(cells.shape[1]):
            edges, heights = knots[column], values[column]
            for row in range(start, min(start + TILE_ROWS, len(cells))):
                cell, passed = cells[row, column], 0
                for inner in range(1, len(edges) - 1):  # counting has no branch to mispredict
                    passed += edges[inner] <= cell
                width = edges[passed + 1] - edges[passed]
                t = (cell - edges[passed]) / width if width > 0 else cell * 0
                t = LARGEST if t > LARGEST else -LARGEST if t < -LARGEST else t
                cells[row, column] = heights[passed] + t * (heights[passed + 1] - heights[passed])
    return cells
