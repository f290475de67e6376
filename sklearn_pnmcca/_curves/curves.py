"""This module defines the interface of fitted curves, and standardises curves of any kind.

A column's curve f maps its values x to the undistorted values f(x). To adjust those is to subtract
their regression on the covariates' design matrix, which the code calls the covariates' basis.
"""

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
    """This base class represents one fitted function f per column, which undoes its distortion."""

    effects: np.ndarray  # (n_basis, n_columns): the coefficients of f(x) on the covariates' basis

    @property
    @abstractmethod
    def ends(self) -> np.ndarray:
        """Return the range of x on which each curve was fitted, with shape (2, n_columns)."""

    @abstractmethod
    def at(self, cells: np.ndarray) -> np.ndarray:
        """Return f(x) for every cell. A missing cell stays NaN."""

    @abstractmethod
    def distort(self, undistorted: np.ndarray) -> np.ndarray:
        """Map values of f(x) back to x, in the columns' original units."""

    @abstractmethod
    def rescaled(self, shift: np.ndarray, gain: np.ndarray) -> Self:
        """Return the curves ``(f - shift) * gain``, given a shift and a gain per column."""

    @abstractmethod
    def take(self, columns: np.ndarray) -> Self:
        """Return the curves of the given columns only."""

    def effect(self, rows: Rows) -> np.ndarray | float:
        """Return the part of f(x) that the rows' covariates predict, or 0 without covariates."""
        return 0.0 if rows.basis is None else rows.basis @ self.effects

    def adjusted(self, rows: Rows) -> np.ndarray:
        """Return f(x) for these rows, less the effect of any covariates."""
        undistorted = self.at(rows.cells)
        return undistorted if rows.basis is None else undistorted - self.effect(rows)

    def weighted(self, rows: Rows) -> np.ndarray:
        """Return `adjusted` for rows without missing values, each times the root of its weight.

        The row weights are scaled to add up to 1. For centred curves, the cross-products of the
        result are thus the weighted covariance.
        """
        return self.adjusted(rows) * np.sqrt(rows.shares)[:, None]

    def beyond(self, cells: np.ndarray, undistorted: np.ndarray) -> np.ndarray:
        """Return how far f(x) lies past f at the nearer end of the range that was fitted.

        `undistorted` is f(x) for these cells. The result is 0 within the range, and in a missing
        cell.
        """
        ends, beyond = self.ends, np.zeros_like(undistorted)
        if (outside := (cells < ends[0]) | (cells > ends[1])).any():
            rows, columns = np.divmod(np.flatnonzero(outside), cells.shape[1])
            side = (cells[rows, columns] > ends[1, columns]).astype(int)
            beyond[rows, columns] = undistorted[rows, columns] - self.at(ends)[side, columns]
        return beyond

    def readjusted(self, rows: Rows) -> Self:
        """Return these curves with the effects of the covariates estimated anew on these rows.

        The new effects refer to the covariate basis that the rows carry. If they carry none, the
        curves are returned as they are.
        """
        if rows.basis is None:
            return self
        return replace(self, effects=Adjustment(rows).effects(self.at(rows.cells)))


class Fold(NamedTuple):
    """Hold a split into training and test rows, and the curves fitted on its training rows.

    The split indexes `DataSummary.paired`, the rows in memory that have at least two views.
    """

    split: Split
    curves: Curves


C = TypeVar("C", bound=Curves)


class CurveSums(NamedTuple):
    """Hold the weighted sums over rows that are needed to standardise curves.

    The sums over several chunks of rows add up to those over the whole table.
    """

    gram: Any  # the Gram matrix of the covariates' basis, which is a constant if there are none
    with_basis: np.ndarray  # the products of that basis with each curve
    products: np.ndarray  # the products of every pair of curves, or only each curve's squares
    seen: np.ndarray  # the total weight of each column's observed cells
    squared_weight: float  # the sum of the squared row weights

    @classmethod
    def of(cls, curves: Curves, rows: Rows, in_pairs: bool = False) -> Self:
        """Sum the curves over these rows, with the products of all pairs if `in_pairs` is set."""
        columns, weights = curves.at(rows.cells), rows.relative_weights
        seen = np.full(columns.shape[1], weights.sum())
        if (gaps := np.isnan(columns)).any():
            # A missing cell that is filled with its fitted value changes no estimated effect.
            columns = np.where(gaps, Adjustment(rows).fitted(columns), columns)
            seen = weights @ ~gaps
        basis = rows.basis or CovariateBasis.constant(len(weights))
        weighted = columns if rows.weights is None else columns * weights[:, None]
        products = weighted.T @ columns if in_pairs else np.einsum("ij,ij->j", weighted, columns)
        return cls(basis.gram(weights), basis.sums(weighted), products, seen, weights @ weights)

    @property
    def n_rows(self) -> float:
        """Return Kish's effective sample size, which rescaling the row weights does not change."""
        return self.seen.max() ** 2 / self.squared_weight

    def standardise(self, curves: C) -> tuple[C, np.ndarray | None]:
        """Return the standardised curves, and their covariance if all pairs were summed.

        The curves are centred, and have unit variance once they are adjusted for any covariates. A
        curve with no variance left becomes 0. If only squares were summed, the covariance is None.
        """
        effects, in_pairs = least_squares(self.gram)(self.with_basis), self.products.ndim == 2
        squares = self.products.diagonal() if in_pairs else self.products
        left = squares - (effects * self.with_basis).sum(axis=0)
        # The residual variance of a constant column is rounding error, so its gain is set to 0.
        gain = np.sqrt(self.seen / np.where(left > 1e-13 * squares, left, np.inf))
        covariance, mean = None, self.with_basis[0] / self.gram.diagonal()[0]
        if in_pairs:
            covariance = (self.products - self.with_basis.T @ effects) * np.outer(gain, gain)
            covariance = (covariance + covariance.T) / (2 * self.seen.max())
        effects[0] -= mean
        return replace(curves.rescaled(mean, gain), effects=effects * gain), covariance


def standardised(curves: C, rows: Rows) -> C:
    """Return the curves centred on these rows, and scaled to unit variance once adjusted."""
    return CurveSums.of(curves, rows).standardise(curves)[0]
