"""Gaps are filled in, so that the solver sees complete rows.

Each is drawn from its Gaussian conditional on the undistorted scale and bent back: stochastic EM.
Conditional means would understate the spread and overstate the agreement.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ..._data.covariance import Covariance, estimate_covariance
from ..._io.rows import Rows
from ..._linalg import view_slices
from .curves import SplineCurves


class Completion:
    """A Gaussian model of the undistorted columns."""

    def __init__(
        self,
        curves: SplineCurves,
        widths: Sequence[int],
        mean: np.ndarray,
        covariance: Covariance,
        n_rows: int,
    ) -> None:
        self.curves, self.spans, self.mean = curves, view_slices(widths), mean
        self.whole = covariance.imputer()
        self.by_view = [covariance.part(span).imputer() for span in self.spans]
        self.noise = np.random.default_rng(0).standard_normal((n_rows, len(mean)))

    @classmethod
    def fit(
        cls, curves: SplineCurves, widths: Sequence[int], rows: Rows, guess: np.ndarray | None
    ) -> Self:
        """`guess` is a first covariance of the undistorted columns."""
        mean, covariance = estimate_covariance(cls._undistort(curves, rows), rows.shares, guess)
        return cls(curves, widths, mean, covariance, len(rows.cells))

    @staticmethod
    def _undistort(curves: SplineCurves, rows: Rows) -> np.ndarray:
        return np.where(curves.state["inverse_scale"] > 0, curves.adjusted(rows)[0], 0.0)

    def centred(self, rows: Rows) -> np.ndarray:
        return self._undistort(self.curves, rows) - self.mean

    def drawn(self, rows: Rows) -> Rows:
        """The rows with their gaps drawn. A draw is tied to its row's position, in any block."""
        centred, noise = self.centred(rows), self.noise[rows.positions % len(self.noise)]
        return self._bent_back(rows, self.whole.draw(centred, noise))

    def expected(self, rows: Rows) -> Rows:
        """The rows with each gap at its mean given its own view. An absent view stays NaN."""
        centred = self.centred(rows)
        for imputer, span in zip(self.by_view, self.spans, strict=True):
            centred[:, span] = imputer.fill(centred[:, span])
        filled = self._bent_back(rows, centred)
        for span in self.spans:
            filled.cells[np.isnan(rows.cells[:, span]).all(axis=1), span] = np.nan
        return filled

    def embed(self, rows: Rows, components: np.ndarray) -> np.ndarray:
        """Each view's embedding from its own cells, and the variance that its gaps leave in it."""
        centred, views = self.centred(rows), zip(self.by_view, self.spans, strict=True)
        parts = [imputer.project(centred[:, span], components[span]) for imputer, span in views]
        return np.swapaxes(parts, 0, 1)

    def _bent_back(self, rows: Rows, centred: np.ndarray) -> Rows:
        gappy, filled = np.isnan(rows.cells).any(axis=1), rows.cells.copy()
        undistorted = centred[gappy] + self.mean + self.curves.effect(rows.take(gappy))
        filled[gappy] = np.where(
            np.isnan(filled[gappy]), self.curves.distort(undistorted), filled[gappy]
        )
        return rows.with_cells(filled.clip(*self.curves.ends))
