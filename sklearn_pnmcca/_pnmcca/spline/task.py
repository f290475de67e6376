"""What stays fixed during one spline fit, and the choice between its two solver paths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..._input.survey import sample_size
from .curves import SplineCurves
from .dense import DenseRamps
from .design import Design
from .matrix_free import RowRamps
from .moments import Moments, measure
from .objective import Objective, Point, Ramps
from .placement import PRIORS, Placement
from .solver import Descent

MAX_ITER, TOL, N_RESTARTS = 100, 1e-3, len(PRIORS)
ALWAYS_DENSE, MAX_DENSE = 1300, 10_240  # ramps
# A dense step costs P³, and a matrix-free one about this much per cell in the same units.
COST_PER_CELL = 1000
MAX_CELLS_HELD = 10_000_000


@dataclass(frozen=True)
class Settings:
    size: int
    prior: str
    smoothing: float
    shrinkage: float

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)


def prefers_dense(n_rows: int, n_columns: int, size: int) -> bool:
    n_ramps, n_cells = n_columns * size, n_rows * n_columns
    if n_cells > MAX_CELLS_HELD:
        return n_ramps <= MAX_DENSE
    return n_columns <= n_rows and (
        n_ramps <= ALWAYS_DENSE or n_ramps**3 <= COST_PER_CELL * n_cells
    )


def working_memory(n_rows: int, n_columns: int, size: int, is_lazy: bool) -> float:
    """An estimate, in bytes, from the largest arrays that each path holds at once."""
    columns_squared = 5 * n_columns**2
    is_streamed = is_lazy and n_rows > sample_size(n_rows, n_columns)
    if is_streamed or prefers_dense(n_rows, n_columns, size):
        return 8.0 * (5 * (n_columns * size) ** 2 + columns_squared)
    return 8.0 * (25 * n_rows * n_columns + 8 * n_columns * size**2 + columns_squared)


@dataclass
class Task:
    placement: Placement
    widths: Sequence[int]
    n_components: int
    device: torch.device

    def prior(self, settings: Settings) -> Tensor:
        return torch.tensor(self.placement.prior(settings.size, settings.prior), device=self.device)

    def objective(self, ramps: Ramps, settings: Settings) -> Objective:
        prior = self.prior(settings)
        return Objective(ramps, self.n_components, prior, settings.smoothing, settings.shrinkage)

    def descent(
        self, ramps: Ramps, settings: Settings, start: Tensor, tol: float, n_restarts: int = 0
    ) -> Descent:
        """A descent from about the curves of `start`, which may have another size."""
        is_cheap = len(start) * settings.size <= ALWAYS_DENSE
        restarts = (
            self.prior(settings.but(prior=name)) for name in PRIORS[: n_restarts * is_cheap]
        )
        start = self._resize(start, settings.size)
        return Descent(self.objective(ramps, settings), start, tol, restarts)

    def fit(
        self, rows: np.ndarray, settings: Settings, start: Tensor, n_steps: int | None = None
    ) -> tuple[Ramps, Point]:
        """A preliminary fit, at the size of `start`: a few steps, or by default to the end."""
        ramps, settings = self.ramps(rows, start.shape[1]), settings.but(size=start.shape[1])
        descent = self.descent(ramps, settings, start, TOL, 0 if n_steps else N_RESTARTS)
        return ramps, descent.run(n_steps or MAX_ITER)

    def _resize(self, log_heights: Tensor, size: int) -> Tensor:
        """About the same curves, with another number of ramps."""
        old, new = self.placement.basis(log_heights.shape[1]), self.placement.basis(size)
        return torch.tensor(new.refit(old, log_heights.cpu().numpy()), device=self.device)

    def ramps(self, rows: np.ndarray, size: int) -> Ramps:
        basis = self.placement.basis(size)
        if prefers_dense(len(rows), rows.shape[1], size):
            return self.dense_ramps(measure(basis, rows, self.device), size)
        return RowRamps(Design(basis, rows, self.device), self.widths)

    def ramps_without(self, rows: np.ndarray, size: int, folds: list[np.ndarray]) -> list[Ramps]:
        """For each fold, given as a mask, the ramps over the other rows."""
        basis = self.placement.basis(size)
        if not prefers_dense(len(rows), rows.shape[1], size):
            return [
                RowRamps(Design(basis, rows[~fold], self.device), self.widths) for fold in folds
            ]
        rest = measure(basis, rows[~np.any(folds, axis=0)], self.device)
        parts = [measure(basis, rows[fold], self.device) for fold in folds]
        return [
            self.dense_ramps(reduce(Moments.plus, parts[:i] + parts[i + 1 :], rest), size)
            for i in range(len(parts))
        ]

    def dense_ramps(self, moments: Moments, size: int) -> Ramps:
        return DenseRamps(moments, size, self.widths, self.device)

    def standardised_curves(self, ramps: Ramps, point: Point) -> SplineCurves:
        mean = (ramps.means * point.heights).sum(1)
        parts = (point.log_heights, mean, point.solution.problem.inverse_scale)
        basis = self.placement.basis(point.heights.shape[1])
        return SplineCurves.of(basis, *(part.cpu().numpy() for part in parts))

    def standardised_covariance(self, ramps: Ramps, point: Point) -> np.ndarray:
        inverse_scale = point.solution.problem.inverse_scale
        covariance = ramps.covariance(point.columns, point.heights)
        covariance = covariance * torch.outer(inverse_scale, inverse_scale)
        return ((covariance + covariance.T) / 2).cpu().numpy()
