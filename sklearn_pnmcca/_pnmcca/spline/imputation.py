"""Gaps are filled in, so that the solver sees complete rows.

Each is drawn from its Gaussian conditional on the undistorted scale and bent back: stochastic EM.
Conditional means would understate the spread and overstate the agreement.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ..._data.missing import GaussianImputer, choose_ridge, estimate_gaussian
from ..._linalg import view_slices
from .curves import SplineCurves

EM_STEPS = 5


class Completion:
    """A Gaussian model of the undistorted columns."""

    def __init__(
        self,
        curves: SplineCurves,
        widths: Sequence[int],
        mean: np.ndarray,
        covariance: np.ndarray,
        n_rows: int,
    ) -> None:
        self.curves, self.spans, self.mean = curves, view_slices(widths), mean
        ridge = choose_ridge(covariance, n_rows)
        self.whole = GaussianImputer(covariance, ridge)
        self.by_view = [GaussianImputer(covariance[span, span], ridge) for span in self.spans]
        self.noise = np.random.default_rng(0).standard_normal((n_rows, len(mean)))

    @classmethod
    def fit(
        cls, curves: SplineCurves, widths: Sequence[int], rows: np.ndarray, guess: np.ndarray
    ) -> Self:
        """`guess` is a first covariance of the undistorted columns."""
        undistorted, ridge = cls._undistort(curves, rows), choose_ridge(guess, len(rows))
        mean, covariance = estimate_gaussian(undistorted, ridge, guess, EM_STEPS)
        return cls(curves, widths, mean, covariance, len(rows))

    @staticmethod
    def _undistort(curves: SplineCurves, rows: np.ndarray) -> np.ndarray:
        return np.where(curves.state["inverse_scale"] > 0, curves.undistort(rows)[0], 0.0)

    def centred(self, rows: np.ndarray) -> np.ndarray:
        return self._undistort(self.curves, rows) - self.mean

    def drawn(self, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The rows with their gaps drawn. `positions` ties the draws to rows, in any blocks."""
        centred, noise = self.centred(rows), self.noise[positions % len(self.noise)]
        return self._bent_back(rows, self.whole.draw(centred, noise))

    def expected(self, rows: np.ndarray) -> np.ndarray:
        """The rows with each gap at its mean given its own view. An absent view stays NaN."""
        centred = self.centred(rows)
        for imputer, span in zip(self.by_view, self.spans, strict=True):
            centred[:, span] = imputer.fill(centred[:, span])
        filled = self._bent_back(rows, centred)
        for span in self.spans:
            filled[np.isnan(rows[:, span]).all(axis=1), span] = np.nan
        return filled

    def embed(self, rows: np.ndarray, components: np.ndarray) -> np.ndarray:
        """Each view's embedding from its own cells, and the variance that its gaps leave in it."""
        centred, views = self.centred(rows), zip(self.by_view, self.spans, strict=True)
        parts = [imputer.project(centred[:, span], components[span]) for imputer, span in views]
        return np.swapaxes(parts, 0, 1)

    def _bent_back(self, rows: np.ndarray, centred: np.ndarray) -> np.ndarray:
        gappy, filled = np.isnan(rows).any(axis=1), rows.copy()
        cells = self.curves.distort(centred[gappy] + self.mean)
        filled[gappy] = np.where(np.isnan(rows[gappy]), cells, rows[gappy])
        low, high = self.curves.state["knots"][:, [0, -1]].T
        return filled.clip(low, np.where(self.curves.state["inverse_scale"] > 0, high, low))
