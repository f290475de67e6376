"""What stays fixed during one spline fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .basis import PRIORS, KnotGrid
from .cost import ALWAYS_DENSE, prefers_dense
from .curves import SplineCurves
from .dense import DenseCovariance
from .loss import BasisCovariance, Iterate, Objective
from .matrix_free import Design, MatrixFreeCovariance
from .moments import Moments, measure
from .solver import LevenbergMarquardt

MAX_ITER, TOL, N_RESTARTS = 100, 1e-3, len(PRIORS)


@dataclass(frozen=True)
class Settings:
    size: int
    prior: str
    smoothing: float
    shrinkage: float

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)


@dataclass
class SplineProblem:
    grid: KnotGrid
    widths: Sequence[int]
    n_components: int
    device: torch.device

    def prior(self, settings: Settings) -> Tensor:
        return torch.tensor(self.grid.prior(settings.size, settings.prior), device=self.device)

    def objective(self, units: BasisCovariance, settings: Settings) -> Objective:
        prior = self.prior(settings)
        return Objective(units, self.n_components, prior, settings.smoothing, settings.shrinkage)

    def solver(
        self,
        units: BasisCovariance,
        settings: Settings,
        start: Tensor,
        tol: float,
        n_restarts: int = 0,
    ) -> LevenbergMarquardt:
        """A solver that starts from about the curves of `start`, which may have another size."""
        is_cheap = len(start) * settings.size <= ALWAYS_DENSE
        restarts = (
            self.prior(settings.but(prior=name)) for name in PRIORS[: n_restarts * is_cheap]
        )
        start = self._resize(start, settings.size)
        return LevenbergMarquardt(self.objective(units, settings), start, tol, restarts)

    def fit(
        self, rows: np.ndarray, settings: Settings, start: Tensor, n_steps: int | None = None
    ) -> tuple[BasisCovariance, Iterate]:
        """A preliminary fit, at the size of `start`: a few steps, or by default to the end."""
        units, settings = (
            self.basis_covariance(rows, start.shape[1]),
            settings.but(size=start.shape[1]),
        )
        solver = self.solver(units, settings, start, TOL, 0 if n_steps else N_RESTARTS)
        return units, solver.run(n_steps or MAX_ITER)

    def _resize(self, log_heights: Tensor, size: int) -> Tensor:
        """About the same curves, with another number of units."""
        old, new = self.grid.basis(log_heights.shape[1]), self.grid.basis(size)
        return torch.tensor(new.refit(old, log_heights.cpu().numpy()), device=self.device)

    def basis_covariance(self, rows: np.ndarray, size: int) -> BasisCovariance:
        basis = self.grid.basis(size)
        if prefers_dense(len(rows), rows.shape[1], size):
            return self.dense_covariance(measure(basis, rows, self.device), size)
        return MatrixFreeCovariance(Design(basis, rows, self.device), self.widths)

    def covariances_without(
        self, rows: np.ndarray, size: int, folds: list[np.ndarray]
    ) -> list[BasisCovariance]:
        """For each fold, given as a mask, the basis's covariance over the other rows."""
        basis = self.grid.basis(size)
        if not prefers_dense(len(rows), rows.shape[1], size):
            return [
                MatrixFreeCovariance(Design(basis, rows[~fold], self.device), self.widths)
                for fold in folds
            ]
        rest = measure(basis, rows[~np.any(folds, axis=0)], self.device)
        parts = [measure(basis, rows[fold], self.device) for fold in folds]
        return [
            self.dense_covariance(reduce(Moments.plus, parts[:i] + parts[i + 1 :], rest), size)
            for i in range(len(parts))
        ]

    def dense_covariance(self, moments: Moments, size: int) -> BasisCovariance:
        return DenseCovariance(moments, size, self.widths, self.device)

    def standardised_curves(self, units: BasisCovariance, iterate: Iterate) -> SplineCurves:
        mean = (units.means * iterate.heights).sum(1)
        parts = (iterate.log_heights, mean, iterate.solution.cca.inverse_scale)
        basis = self.grid.basis(iterate.heights.shape[1])
        return SplineCurves.of(basis, *(part.cpu().numpy() for part in parts))

    def standardised_covariance(self, units: BasisCovariance, iterate: Iterate) -> np.ndarray:
        inverse_scale = iterate.solution.cca.inverse_scale
        covariance = units.covariance(iterate.columns, iterate.heights)
        covariance = covariance * torch.outer(inverse_scale, inverse_scale)
        return ((covariance + covariance.T) / 2).cpu().numpy()
