"""This module holds what stays fixed during a spline fit, and builds solvers from it.

A curve's heights are its coefficients on the `size` spline basis functions of its column. The prior
is the curve toward which the roughness penalty pulls.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import Any, Self

import numpy as np
import torch

from ..._io.rows import Rows
from ..._io.table import add_fields
from ..._math.linalg import distinct_rows
from ..._math.sharing import Sharing
from ..._utils.plan import Plan
from .basis import Basis
from .curves import SplineCurves
from .dense import DenseCovariance
from .design import Design, TorchDesign
from .knots import PRIORS, KnotGrid
from .loss import BasisCovariance, Objective
from .matrix_free import MatrixFreeCovariance
from .moments import Moments, measure
from .solver import LevenbergMarquardt


@dataclass(frozen=True)
class Settings:
    """Hold one value of each hyperparameter of the spline network."""

    size: int  # basis functions per column
    prior: str
    smoothing: float  # the weight of the roughness penalty; infinite to stay at the prior
    shrinkage: float  # the ridge penalty on the views' linear maps

    def but(self, **changes: Any) -> Self:
        """Return a copy with some settings changed."""
        return replace(self, **changes)

    def as_parameters(self) -> dict[str, Any]:
        """Return the settings under the names of the estimator's parameters."""
        penalties = {"smoothing": float(self.smoothing), "shrinkage": float(self.shrinkage)}
        return {"hidden_size": self.size, "prior": self.prior, **penalties}


@dataclass
class SplineProblem:
    """Build the covariances, objectives and solvers for any settings of one spline fit."""

    grid: KnotGrid
    widths: Sequence[int]
    sharing: Sharing
    device: torch.device
    plan: Plan
    is_fixed: np.ndarray  # the columns whose curves stay at the prior
    n_nonzero: Sequence[int] | None = None  # per view, the columns that a component may use

    def prior(self, settings: Settings) -> np.ndarray:
        """Return the log heights of the prior that these settings name, at their size."""
        return self.grid.prior(settings.size, settings.prior)

    def objective(self, basis_covariance: BasisCovariance, settings: Settings) -> Objective:
        """Return the penalised loss for these settings, on the rows behind `basis_covariance`."""
        prior, is_fixed = self.prior(settings), self.is_fixed[:, None]
        penalties = settings.smoothing, settings.shrinkage
        return Objective(basis_covariance, self.sharing, prior, *penalties, is_fixed)

    def solver(
        self,
        basis_covariance: BasisCovariance,
        settings: Settings,
        start: np.ndarray,
        tol: float,
        n_restarts: int = 0,
    ) -> LevenbergMarquardt:
        """Return a solver that starts near the log heights `start`, which may have another size.

        If a descent is cheap, a solver that gets stuck may restart from the first `n_restarts` of
        `PRIORS`.
        """
        is_cheap = settings.size <= self.plan.largest_cheap_size
        restarts = (
            self.prior(settings.but(prior=name)) for name in PRIORS[: n_restarts * is_cheap]
        )
        start = self._refit(start, self.grid.basis(settings.size))
        return LevenbergMarquardt(self.objective(basis_covariance, settings), start, tol, restarts)

    def with_grid(self, grid: KnotGrid, log_heights: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the problem on other knots, and log heights for about the same curves there."""
        moved = self._refit(log_heights, grid.basis(log_heights.shape[1]))
        return replace(self, grid=grid), moved

    def _refit(self, log_heights: np.ndarray, basis: Basis) -> np.ndarray:
        """Return the log heights that give about the same curves in another basis."""
        return basis.refit(self.grid.basis(log_heights.shape[1]), log_heights)

    def basis_covariance(
        self, rows: Rows, size: int, stays_at_prior: bool = False
    ) -> BasisCovariance:
        """Return the covariance of the basis functions over these rows, dense or matrix-free.

        It is dense if that is affordable, unless `stays_at_prior` says that the curves will take no
        steps to repay its cost.
        """
        basis = self.grid.basis(size)
        if self.plan.is_dense(len(rows.cells), size) and not stays_at_prior:
            return self.dense_covariance(measure(basis, rows, self.device), size)
        on_device = partial(TorchDesign, device=self.device)
        design = (Design if self.device.type == "cpu" else on_device)(basis, rows.cells)
        return MatrixFreeCovariance(design, rows, self.widths, self.plan)

    def covariances_of(
        self, rows: Rows, size: int, parts: Sequence[np.ndarray]
    ) -> Callable[[int], BasisCovariance]:
        """Return a function that maps i to the basis covariance over the rows `parts[i]`.

        Each of `parts` is an array of row indices, such as a fold's training rows. Each covariance
        is computed when it is first asked for, and is then cached.
        """
        membership = np.zeros((len(rows.cells), len(parts)), dtype=bool)
        for number, part in enumerate(parts):
            membership[part, number] = True
        first, kind = distinct_rows(membership)
        if not self.plan.is_dense(len(rows.cells), size) or len(first) > 3 * len(parts):
            return cache(lambda part: self.basis_covariance(rows.take(parts[part]), size))

        @cache  # rows that are in the same sets are measured once for all of those
        def moments(number: int) -> Moments:
            return measure(self.grid.basis(size), rows.take(kind == number), self.device)

        @cache
        def covariance(part: int) -> BasisCovariance:
            own = map(moments, np.flatnonzero(membership[first, part]).tolist())
            return self.dense_covariance(reduce(add_fields, own), size)

        return covariance

    def dense_covariance(self, moments: Moments, size: int) -> BasisCovariance:
        """Return the covariance of the basis functions as one matrix, from their moments."""
        return DenseCovariance(moments, size, self.widths)

    def curves(self, log_heights: np.ndarray) -> SplineCurves:
        """Return the curves with these log heights, unstandardised. A constant column's is 0."""
        curves = SplineCurves.of(self.grid.basis(log_heights.shape[1]), log_heights)
        return curves.rescaled(curves.mean, 1.0 * ~self.grid.is_constant)
