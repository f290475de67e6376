"""This module models columns without any target: their curves, marginals and covariance.

A column's curve f is its fitted transformation, and f(x) is its undistorted value, which is called
adjusted once the covariates' effects are subtracted. A gap is a missing cell.
"""

from functools import cached_property

import numpy as np

from ..._curves.curves import Curves
from ..._data.marginals import NormalScores
from ..._io.rows import Rows
from ..._math.gaussian import Gaussian
from ..._utils.persistence import saved
from .scales import RAW, UNDISTORTED, Scales

N_DRAWS = 16  # the number of draws of each gap, in antithetic pairs


@saved("ColumnModel")
class ColumnModel:
    """Fill or draw the gaps in some columns, and adjust their cells for covariates."""

    curves: Curves
    table: NormalScores  # the map from each column to its normal scores
    gaussian: Gaussian  # the joint model of the undistorted, adjusted columns

    def take(self, columns: np.ndarray) -> "ColumnModel":
        """Return the model of the given columns alone."""
        parts = self.curves.take(columns), self.table.take(columns), self.gaussian.part(columns)
        return ColumnModel(*parts)

    @cached_property
    def scales(self) -> Scales:
        """Return the conversions between each column's values, normal scores and f(x)."""
        return Scales.of(self.table, self.curves.at(np.array(self.table.values.T)).T)

    def undistorted(self, cells: np.ndarray) -> np.ndarray:
        """Return the curves' values f(x), with each cell first clipped to the training range."""
        return self.curves.at(cells.clip(self.scales.low, self.scales.high))

    def distorted(self, undistorted: np.ndarray) -> np.ndarray:
        """Return the cells that have these values of f(x), clipped to the training range."""
        return self.curves.distort(undistorted).clip(self.scales.low, self.scales.high)

    def completed(self, rows: Rows) -> Rows:
        """Fill each gap with its mean, on the undistorted scale, given the rest of its row.

        The rows are returned in their original units. A filled cell may lie past the training
        range.
        """
        if not (gaps := np.isnan(rows.cells)).any():
            return rows
        # The scales are extrapolated, so that a gap can follow a row that is out of range.
        effect, scales, raw = self.curves.effect(rows), self.scales, self.scales.raw(rows.cells)
        given = self.undistorted(rows.cells) + scales.beyond(raw, RAW, UNDISTORTED)
        filled = np.where(gaps, self.gaussian.fill(given - effect) + effect, np.nan)
        beyond = scales.beyond(filled, UNDISTORTED, RAW) * (scales.high - scales.low)
        filled = self.distorted(filled) + beyond  # Observed cells are NaN, which a spline skips.
        return rows.with_cells(np.where(gaps, filled, rows.cells))

    def adjusted(self, rows: Rows) -> Rows:
        """Return rows in their original units, as they would be at the covariates' average effect.

        A gap stays NaN. The result carries no covariates' design matrix, so it is not adjusted
        twice.
        """
        if rows.basis is None:
            return rows
        undistorted = self.undistorted(rows.cells)
        shift = self.distorted(undistorted - self.curves.effect(rows)) - self.distorted(undistorted)
        return rows._replace(cells=rows.cells + shift, basis=None)

    def gap_errors(self, gaps: np.ndarray) -> np.ndarray:
        """Draw the deviations of undistorted gaps from their means, (N_DRAWS, n_rows, n_columns).

        `gaps` is the mask of the missing cells, and the result is 0 in the others. Every row uses
        the same random numbers, so that its result does not depend on other rows.
        """
        zeros = np.where(gaps, np.nan, 0.0)[:, None].repeat(len(self._noise), axis=1)
        errors = self.gaussian.draw(np.concatenate(zeros), np.tile(self._noise, (len(gaps), 1)))
        errors = errors.reshape(zeros.shape).swapaxes(0, 1) * gaps
        return np.concatenate([errors, -errors])

    @cached_property
    def _noise(self) -> np.ndarray:
        """Return the fixed random numbers behind `gap_errors`, (N_DRAWS // 2, n_columns)."""
        noise = np.random.default_rng(0).standard_normal((N_DRAWS // 2, len(self.table.values)))
        left, _, right = np.linalg.svd(noise, full_matrices=False)
        # If the columns are few, orthogonal noise gives their draws exactly the right covariance.
        noise = left @ right
        return noise / np.sqrt(np.mean(noise**2, axis=0))
