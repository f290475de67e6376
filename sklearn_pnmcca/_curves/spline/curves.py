"""This module stores and evaluates fitted spline curves as NumPy arrays."""

from dataclasses import replace
from typing import Self

import numpy as np

from ..._utils.persistence import saved
from ..curves import Curves
from . import _compiled
from ._compiled import frozen
from .basis import Basis


@saved("SplineCurves")
class SplineCurves(Curves):
    """Hold one monotone spline per column.

    A curve is the sum of its I-splines times ``exp(log_heights)``, less `mean`, and then times
    `inverse_scale`.
    """

    knots: np.ndarray  # (n_columns, n_intervals + 1)
    log_heights: np.ndarray  # (n_columns, size): one per basis function
    mean: np.ndarray  # (n_columns,): the mean of each curve before it is standardised
    inverse_scale: np.ndarray  # (n_columns,); 0 for a constant column
    pieces: np.ndarray  # (n_columns, n_intervals, 4): the resulting cubics

    @classmethod
    def of(cls, basis: Basis, log_heights: np.ndarray) -> Self:
        """Build the curves with these log coefficients on the I-splines, not yet standardised."""
        pieces, zeros = basis.curve_pieces(np.exp(log_heights)), np.zeros(len(log_heights))
        return cls(zeros[None], np.array(basis.knots), log_heights, zeros, zeros + 1, pieces)

    @property
    def ends(self) -> np.ndarray:
        low, high = self.knots[:, [0, -1]].T
        return np.array([low, np.where(self.inverse_scale > 0, high, low)])

    def at(self, cells: np.ndarray) -> np.ndarray:
        return _compiled.evaluate(cells, self.knots, self.pieces)

    def distort(self, undistorted: np.ndarray) -> np.ndarray:
        levels = np.column_stack([self.pieces[:, :, 0], self.pieces[:, -1].sum(axis=1)])
        result = _compiled.invert(*map(frozen, (undistorted, self.knots, self.pieces, levels)))
        largest = np.finfo(float).max
        return np.where(self.inverse_scale > 0, result.clip(-largest, largest), self.knots[:, 0])

    def take(self, columns: np.ndarray) -> Self:
        parts = self.knots, self.log_heights, self.mean, self.inverse_scale, self.pieces
        return type(self)(self.effects[:, columns], *(each[columns] for each in parts))

    def rescaled(self, shift: np.ndarray, gain: np.ndarray) -> Self:
        pieces = (self.pieces - shift[:, None, None] * [1, 0, 0, 0]) * gain[:, None, None]
        mean = self.mean + shift / np.where(self.inverse_scale > 0, self.inverse_scale, np.inf)
        return replace(self, mean=mean, inverse_scale=self.inverse_scale * gain, pieces=pieces)
