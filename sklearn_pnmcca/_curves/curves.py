"""A fitted function per column, and the one way in which any of them is standardised."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from .._data.covariates import Adjustment, CovariateBasis, least_squares
from .._data.splits import Split
from .._io.rows import Rows
from .._utils.persistence import saved


@saved("Curves")
class Curves(ABC):
    effects: np.ndarray  # (n_basis, n_columns): of any covariates on the curves

    @property
    @abstractmethod
    def ends(self) -> np.ndarray:
        """(2, n_columns): the range on which each curve was fitted."""

    @abstractmethod
    def at(self, cells: np.ndarray) -> np.ndarray:
        """f(x). A missing cell stays NaN."""

    @abstractmethod
    def distort(self, undistorted: np.ndarray) -> np.ndarray:
        """The way back from f(x) to the original units."""

    @abstractmethod
    def rescaled(self, shift: np.ndarray, gain: np.ndarray) -> Self:
        """(f - shift) * gain"""

    @abstractmethod
    def take(self, columns: np.ndarray) -> Self:
        """Return the curves of some columns."""

    def effect(self, rows: Rows) -> np.ndarray | float:
        return 0.0 if rows.basis is None else rows.basis @ self.effects

    def adjusted(self, rows: Rows) -> np.ndarray:
        undistorted = self.at(rows.cells)
        return undistorted if rows.basis is None else undistorted - self.effect(rows)

    def weighted(self, rows: Rows) -> np.ndarray:
        """Of complete rows, the adjusted columns whose products are their covariance."""
        return self.adjusted(rows) * np.sqrt(rows.shares)[:, None]

    def beyond(self, cells: np.ndarray, undistorted: np.ndarray) -> np.ndarray:
        """The part of f(x) that comes from extrapolation; 0 in a gap."""
        ends, beyond = self.ends, np.zeros_like(undistorted)
        if (outside := (cells < ends[0]) | (cells > ends[1])).any():
            rows, columns = np.divmod(np.flatnonzero(outside), cells.shape[1])
            side = (cells[rows, columns] > ends[1, columns]).astype(int)
            beyond[rows, columns] = undistorted[rows, columns] - self.at(ends)[side, columns]
        return beyond

    def readjusted(self, rows: Rows) -> Self:
        """With the effects of any covariates estimated on these rows, and on their basis."""
        if rows.basis is None:
            return self
        return replace(self, effects=Adjustment(rows).effects(self.at(rows.cells)))


class Fold(NamedTuple):
    """A split of the summary's paired rows, and the curves that its training rows gave."""

    split: Split
    curves: Curves


C = TypeVar("C", bound=Curves)


class CurveSums(NamedTuple):
    """Weighted sums over rows, which add over blocks."""

    gram: Any  # of the covariates' basis, or of a constant
    with_basis: np.ndarray
    products: np.ndarray  # of every pair of curves; or only their squares
    seen: np.ndarray  # the weight of each column's cells
    squared_weight: float

    @classmethod
    def of(cls, curves: Curves, rows: Rows, in_pairs: bool = False) -> Self:
        columns, weights = curves.at(rows.cells), rows.relative_weights
        seen = np.full(columns.shape[1], weights.sum())
        if (gaps := np.isnan(columns)).any():  # filled so, they change no effect
            columns = np.where(gaps, Adjustment(rows).fitted(columns), columns)
            seen = weights @ ~gaps
        basis = rows.basis or CovariateBasis.constant(len(weights))
        weighted = columns if rows.weights is None else columns * weights[:, None]
        products = weighted.T @ columns if in_pairs else np.einsum("ij,ij->j", weighted, columns)
        return cls(basis.gram(weights), basis.sums(weighted), products, seen, weights @ weights)

    @property
    def n_rows(self) -> float:
        """Kish's effective number, which the scale of the weights does not change."""
        return self.seen.max() ** 2 / self.squared_weight

    def standardise(self, curves: C) -> tuple[C, np.ndarray | None]:
        """Centred, and with unit variance once adjusted; and their covariance, if it was summed."""
        effects, in_pairs = least_squares(self.gram)(self.with_basis), self.products.ndim == 2
        squares = self.products.diagonal() if in_pairs else self.products
        left = squares - (effects * self.with_basis).sum(axis=0)
        # What is left of a constant column is rounding error.
        gain = np.sqrt(self.seen / np.where(left > 1e-13 * squares, left, np.inf))
        covariance, mean = None, self.with_basis[0] / self.gram.diagonal()[0]
        if in_pairs:
            covariance = (self.products - self.with_basis.T @ effects) * np.outer(gain, gain)
            covariance = (covariance + covariance.T) / (2 * self.seen.max())
        effects[0] -= mean
        return replace(curves.rescaled(mean, gain), effects=effects * gain), covariance


def standardised(curves: C, rows: Rows) -> C:
    return CurveSums.of(curves, rows).standardise(curves)[0]
