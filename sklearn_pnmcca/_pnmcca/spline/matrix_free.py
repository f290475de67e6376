"""Ramps known through the rows: no P by P matrix, and steps by conjugate gradients."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from .design import Design
from .linear import LinearProblem
from .objective import Point, Ramps

MAX_CONJUGATE_STEPS = 60
RESIDUAL_REDUCTION = 0.15


class RowRamps(Ramps):
    """Its `columns` are the centred curves at the rows, over the root of their number."""

    def __init__(self, design: Design, widths: Sequence[int]) -> None:
        self.widths, self.n_rows, self._design = list(widths), design.shape[1], design
        ones = torch.ones(design.shape, dtype=torch.float64, device=design.device)
        self.means = design.ramp_sums(ones) / self.n_rows

    def columns(self, heights: Tensor) -> Tensor:
        scaled = heights / self.n_rows**0.5
        return self._design.curves(scaled, (self.means * scaled).sum(1, keepdim=True))

    def covariance(self, columns: Tensor, heights: Tensor) -> Tensor:
        return columns @ columns.T

    def linear_problem(self, columns: Tensor, heights: Tensor) -> LinearProblem:
        return LinearProblem.from_columns(columns, heights.sum(1), self.widths)

    def gradient(self, point: Point, ridge: float) -> Tensor:
        weights, errors = point.solution.weights, point.solution.errors
        stressed, n_views = point.stressed_weights, len(self.widths)
        embeddings = self._embed(weights, point.columns)
        residuals = (n_views - errors[:, None]) * embeddings - embeddings.sum(0)
        own = ridge * (stressed * weights) @ (n_views - 1 - errors)
        return self._pull_back(point, stressed, residuals, own[:, None] * point.columns)

    def step_solver(self, point: Point, ridge: float) -> Callable[[Tensor, float], Tensor | None]:
        weights, heights, n_views = point.solution.weights, point.heights, len(self.widths)
        stressed, others = point.stressed_weights, point.solution.other_directions()
        own_ridge = (n_views - 1) * ridge
        importance = (stressed * weights).sum(1, keepdim=True)
        column_views = point.columns.split(self.widths)

        def disagreement(embeddings: Tensor) -> Tensor:
            return n_views * embeddings - embeddings.sum(0)

        def curvature(direction: Tensor) -> Tensor:
            change = self.columns(heights * direction)
            residuals = disagreement(self._embed(weights, change))
            # Take out what a change of B can make up for.
            coupled = torch.cat([a @ b.T for a, b in zip(column_views, residuals, strict=True)])
            coupled += own_ridge * torch.linalg.vecdot(change, point.columns)[:, None] * weights
            offset = others @ (others.T @ coupled)
            residuals -= disagreement(self._embed(offset, point.columns))
            own = change.mul_(own_ridge * importance)
            own.addcmul_(point.columns, (stressed * offset).sum(1, keepdim=True), value=-own_ridge)
            product = self._pull_back(point, stressed, residuals, own)
            return point.penalty.add_curvature_times(product, direction)

        def solve(gradient: Tensor, damping: float) -> Tensor | None:
            # Each column's own block of the matrix serves as the preconditioner.
            scaled = heights * ((n_views - 1) * (1 + ridge) * importance).sqrt()
            blocks = (self._own_covariances * scaled[:, None]).mul_(scaled[..., None])
            point.penalty.add_curvature(blocks).diagonal(0, 1, 2).add_(damping)
            factors, failed = torch.linalg.cholesky_ex(blocks)
            if failed.any():
                return None
            return _conjugate_gradients(
                lambda direction: curvature(direction).add_(direction, alpha=damping),
                lambda residual: _solve_blocks(factors, residual),
                gradient,
            )

        return solve

    @cached_property
    def _own_covariances(self) -> Tensor:
        return (
            self._design.own_products() / self.n_rows - self.means[:, None] * self.means[..., None]
        )

    def _embed(self, weights: Tensor, columns: Tensor) -> Tensor:
        """(n_views, n_components, n_rows)"""
        views = zip(weights.split(self.widths), columns.split(self.widths), strict=True)
        return torch.stack([part.T @ view for part, view in views])

    def _pull_back(self, point: Point, weights: Tensor, residuals: Tensor, cells: Tensor) -> Tensor:
        """The covariance of each scaled ramp with `cells` plus its view's weighted residuals."""
        views = zip(cells.split(self.widths), weights.split(self.widths), residuals, strict=True)
        for part, view_weights, residual in views:
            part.addmm_(view_weights, residual)
        return point.heights * self._design.ramp_sums(cells) / self.n_rows**0.5


def _solve_blocks(factors: Tensor, targets: Tensor) -> Tensor:
    halfway = torch.linalg.solve_triangular(factors, targets[..., None], upper=False)
    return torch.linalg.solve_triangular(factors.mT, halfway, upper=True)[..., 0]


def _conjugate_gradients(
    multiply: Callable[[Tensor], Tensor], precondition: Callable[[Tensor], Tensor], target: Tensor
) -> Tensor:
    solution, residual = torch.zeros_like(target), target.clone()
    direction = precondition(residual)
    size = initial = (residual * direction).sum().item()
    for _ in range(MAX_CONJUGATE_STEPS):
        product = multiply(direction)
        curvature = (direction * product).sum().item()
        if curvature <= 0:
            break
        solution.add_(direction, alpha=size / curvature)
        residual.sub_(product, alpha=size / curvature)
        preconditioned = precondition(residual)
        previous, size = size, (residual * preconditioned).sum().item()
        if size <= RESIDUAL_REDUCTION**2 * initial:
            break
        direction = preconditioned.add_(direction, alpha=size / previous)
    return solution
