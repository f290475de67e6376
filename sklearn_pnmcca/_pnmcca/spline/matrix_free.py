"""The basis's covariance, applied through the rows, with steps by conjugate gradients."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..._io.rows import Rows
from ..._linalg import principal_axes
from ..linear import LinearCCA
from .basis import Basis
from .design import Design
from .loss import BasisCovariance, Iterate

MAX_CONJUGATE_STEPS = 60
RESIDUAL_REDUCTION = 0.15


class MatrixFreeCovariance(BasisCovariance):
    """Its `columns` are the centred curves at the rows, times the root of each row's share."""

    def __init__(
        self, basis: Basis, rows: Rows, widths: Sequence[int], device: torch.device
    ) -> None:
        self.widths, self._design = list(widths), Design(basis, rows.cells, device)
        self._shares = torch.tensor(rows.shares, device=device)
        self._roots, self.n_rows = self._shares.sqrt(), 1 / self._shares.square().sum().item()
        self.means = self._design.unit_sums(self._shares.expand(self._design.shape))
        self._covariates = self._shares.new_zeros(len(rows.cells), 0)  # orthonormal
        self._to_basis = self._shares.new_zeros(0, 0)
        if rows.covariates is not None:
            scores, squares, axes = principal_axes(np.sqrt(rows.shares)[:, None] * rows.covariates)
            self._covariates, self._to_basis = map(
                self._shares.new_tensor, (scores, axes / squares**0.5)
            )

    def columns(self, heights: Tensor) -> Tensor:
        columns, covariates = self._centred(heights), self._covariates
        if covariates.numel():
            columns.addmm_(columns @ covariates, covariates.T, alpha=-1)
        return columns

    def effects(self, heights: Tensor) -> Tensor:
        if not self._covariates.numel():
            return heights.new_zeros(0, len(heights))
        return self._to_basis @ (self._centred(heights) @ self._covariates).T

    def _centred(self, heights: Tensor) -> Tensor:
        means = (self.means * heights).sum(1, keepdim=True)
        return self._design.curves(heights, means).mul_(self._roots)

    def covariance(self, columns: Tensor, heights: Tensor) -> Tensor:
        return columns @ columns.T

    def linear_cca(self, columns: Tensor, heights: Tensor, n_components: int) -> LinearCCA:
        return LinearCCA.from_columns(columns, heights.sum(1), self.widths, n_components)

    def gradient(self, iterate: Iterate, ridge: float) -> Tensor:
        weights, eigenvalues = iterate.solution.weights, iterate.solution.eigenvalues
        scaled_weights, n_views = iterate.weights_over_eigenvalues, len(self.widths)
        embeddings = self._embed(weights, iterate.columns)
        residuals = (n_views - eigenvalues[:, None]) * embeddings - embeddings.sum(0)
        own = ridge * (scaled_weights * weights) @ (n_views - 1 - eigenvalues)
        return self._pull_back(iterate, scaled_weights, residuals, own[:, None] * iterate.columns)

    def step_solver(
        self, iterate: Iterate, ridge: float
    ) -> Callable[[Tensor, Tensor], Tensor | None]:
        weights, heights, n_views = iterate.solution.weights, iterate.heights, len(self.widths)
        scaled_weights = iterate.weights_over_eigenvalues
        others = iterate.solution.other_directions()
        own_ridge = (n_views - 1) * ridge
        importance = (scaled_weights * weights).sum(1, keepdim=True)
        column_views = iterate.columns.split(self.widths)

        def disagreement(embeddings: Tensor) -> Tensor:
            return n_views * embeddings - embeddings.sum(0)

        def curvature(direction: Tensor) -> Tensor:
            change = self.columns(heights * direction)
            residuals = disagreement(self._embed(weights, change))
            # Take out what a change of B can make up for.
            coupled = torch.cat([a @ b.T for a, b in zip(column_views, residuals, strict=True)])
            coupled += own_ridge * torch.linalg.vecdot(change, iterate.columns)[:, None] * weights
            offset = others @ (others.T @ coupled)
            residuals -= disagreement(self._embed(offset, iterate.columns))
            own = change.mul_(own_ridge * importance)
            own.addcmul_(
                iterate.columns, (scaled_weights * offset).sum(1, keepdim=True), value=-own_ridge
            )
            product = self._pull_back(iterate, scaled_weights, residuals, own)
            return iterate.penalty.add_curvature_times(product, direction)

        def solve(gradient: Tensor, damping: Tensor) -> Tensor | None:
            # Each column's own block of the matrix serves as the preconditioner.
            scaled = heights * ((n_views - 1) * (1 + ridge) * importance).sqrt()
            blocks = (self._own_covariances * scaled[:, None]).mul_(scaled[..., None])
            iterate.penalty.add_curvature(blocks).diagonal(0, 1, 2).add_(damping)
            factors, failed = torch.linalg.cholesky_ex(blocks)
            if failed.any():
                return None
            return _conjugate_gradients(
                lambda direction: curvature(direction).addcmul_(direction, damping),
                lambda residual: _solve_blocks(factors, residual),
                gradient,
            )

        return solve

    @cached_property
    def _own_covariances(self) -> Tensor:
        return self._design.own_products(self._shares) - self.means[:, None] * self.means[..., None]

    def _embed(self, weights: Tensor, columns: Tensor) -> Tensor:
        """(n_views, n_components, n_rows)"""
        views = zip(weights.split(self.widths), columns.split(self.widths), strict=True)
        return torch.stack([part.T @ view for part, view in views])

    def _pull_back(
        self, iterate: Iterate, weights: Tensor, residuals: Tensor, cells: Tensor
    ) -> Tensor:
        """The covariance of each scaled unit with `cells` plus its view's weighted residuals."""
        views = zip(cells.split(self.widths), weights.split(self.widths), residuals, strict=True)
        for part, view_weights, residual in views:
            part.addmm_(view_weights, residual)
        return iterate.heights * self._design.unit_sums(cells.mul_(self._roots))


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
