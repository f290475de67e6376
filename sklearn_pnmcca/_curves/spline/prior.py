"""This module builds untrained curves, which are each column's smoothed normal scores.

Building and evaluating them needs no torch.
"""

import numpy as np

from ..._data.summary import DataSummary
from ..._io.rows import Rows
from ..curves import Curves, standardised
from .curves import SplineCurves
from .knots import KnotGrid

SIZE = 16  # basis functions per column


def prior_curves(summary: DataSummary, rows: Rows, is_linear: np.ndarray) -> Curves:
    """Return curves that map each column to its normal scores, standardised on these rows.

    The columns that are marked `is_linear` keep a straight line.
    """
    grid = KnotGrid(summary.marginals, is_linear)
    size = min(SIZE, grid.largest_size)
    return standardised(SplineCurves.of(grid.basis(size), grid.prior(size, "normal")), rows)
