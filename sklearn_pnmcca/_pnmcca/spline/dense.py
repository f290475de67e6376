"""The basis's covariance as one matrix: a step costs nothing per row, but the units cubed."""

from collections.abc import Callable, Sequence

import torch
from scipy.linalg.lapack import dposv
from torch import Tensor

from ..linear import LinearCCA
from .loss import BasisCovariance, Iterate
from .moments import Moments


class DenseCovariance(BasisCovariance):
    """Its `columns` are the covariances of the curves with the units, (curve, column, unit)."""

    def __init__(
        self, moments: Moments, size: int, widths: Sequence[int], device: torch.device
    ) -> None:
        means, gram = moments.mean_and_covariance(size)
        self.widths, self.n_rows = widths, moments.n_rows
        self.means = torch.tensor(means.copy(), device=device)
        self._gram = torch.from_numpy(gram).to(device)
        self._effects = self.means.new_zeros(*means.shape, 0)
        if moments.with_covariates.size:
            explained, to_basis = map(self.means.new_tensor, moments.covariate_regression(size))
            self._gram.addmm_(explained.flatten(0, 1), explained.flatten(0, 1).T, alpha=-1)
            self._effects = explained @ to_basis
        self._same_view = torch.block_diag(*(self._gram.new_ones(w, w) for w in widths))
        self._same_column = torch.eye(sum(widths), dtype=torch.float64, device=device)

    def columns(self, heights: Tensor) -> Tensor:
        n_columns, size = heights.shape
        products = torch.bmm(heights[:, None], self._gram.view(n_columns, size, -1))
        return products.view(n_columns, n_columns, size)

    def covariance(self, columns: Tensor, heights: Tensor) -> Tensor:
        return (columns * heights).sum(2)

    def effects(self, heights: Tensor) -> Tensor:
        return (self._effects * heights[..., None]).sum(1).T

    def linear_cca(self, columns: Tensor, heights: Tensor, n_components: int) -> LinearCCA:
        covariance = self.covariance(columns, heights)
        return LinearCCA.from_covariance(covariance, heights.sum(1), self.widths)

    def gradient(self, iterate: Iterate, ridge: float) -> Tensor:
        within, laplacian = self._patterns(ridge)
        weights, eigenvalues = iterate.solution.weights, iterate.solution.eigenvalues
        scaled_weights = iterate.weights_over_eigenvalues
        pairs = laplacian * (scaled_weights @ weights.T) - within * (
            (scaled_weights * eigenvalues) @ weights.T
        )
        return iterate.heights * (iterate.columns * pairs[..., None]).sum(0)

    def step_solver(
        self, iterate: Iterate, ridge: float
    ) -> Callable[[Tensor, Tensor], Tensor | None]:
        n_columns, size = iterate.heights.shape
        laplacian, weights = self._patterns(ridge)[1], iterate.solution.weights
        # What a change of B can make up for is no part of the curvature.
        coupled = (iterate.columns * laplacian[..., None]).view(n_columns, -1)
        absorbed = coupled.T @ iterate.solution.other_directions()
        strips = self._gram.view(n_columns, size, -1) * _per_unit(laplacian, size)
        matrix = strips.view(len(absorbed), -1).addmm_(absorbed, absorbed.T, alpha=-1)
        strips.mul_(_per_unit(iterate.weights_over_eigenvalues @ weights.T, size))
        # The matrix is in the heights, not their logarithms, which spares two passes over it.
        heights = iterate.heights
        blocks = strips.view(n_columns, size, n_columns, size).diagonal(0, 0, 2).permute(2, 0, 1)
        penalty = iterate.penalty.add_curvature(torch.zeros_like(blocks))
        blocks.add_(penalty / (heights[:, :, None] * heights[:, None]))
        undamped = matrix.diagonal().clone()

        def solve(gradient: Tensor, damping: Tensor) -> Tensor | None:
            matrix.diagonal().copy_(undamped + (damping / heights.square()).flatten())
            solution = _solve_definite(matrix, (gradient / heights).view(-1, 1))
            return None if solution is None else solution.view_as(heights) / heights

        return solve

    def _patterns(self, ridge: float) -> tuple[Tensor, Tensor]:
        """What each pair of columns' covariance is multiplied by in C_d, and in L."""
        own = ridge * self._same_column
        within = self._same_view + own
        return within, len(self.widths) * within - own - 1


def _per_unit(pairs: Tensor, size: int) -> Tensor:
    return pairs[:, :, None].expand(-1, -1, size).reshape(len(pairs), 1, -1)


def _solve_definite(matrix: Tensor, target: Tensor) -> Tensor | None:
    if matrix.is_cpu:  # twice as fast as torch, which transposes and copies around LAPACK
        _, solution, failed = dposv(matrix.numpy().T, target.numpy(), lower=True)
        return None if failed else torch.from_numpy(solution)
    factor, failed = torch.linalg.cholesky_ex(matrix)
    return None if failed else torch.cholesky_solve(target, factor)
