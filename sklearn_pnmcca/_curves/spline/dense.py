"""The basis's covariance as one matrix: a step costs nothing per row, but the units cubed."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dposv

from ..._math.cca import LinearCCA
from .loss import BasisCovariance, Iterate
from .moments import Moments


class DenseCovariance(BasisCovariance):
    """Its `columns` are the covariances of the curves with the units, (curve, column, unit)."""

    def __init__(self, moments: Moments, size: int, widths: Sequence[int]) -> None:
        self.widths, self.n_rows = widths, moments.n_rows
        self.means, gram = moments.mean_and_covariance(size)
        if moments.with_covariates.size:
            gram -= moments.explained(size)
        self._strips = gram.reshape(len(self.means), size, -1)
        views = np.arange(len(widths)).repeat(widths)
        self._same_view = views == views[:, None]

    def columns(self, heights: np.ndarray) -> np.ndarray:
        return (heights[:, None] @ self._strips).reshape(len(heights), *heights.shape)

    def linear_cca(self, columns: np.ndarray, heights: np.ndarray, n_components: int) -> LinearCCA:
        covariance = np.einsum("mnj,nj->mn", columns, heights)
        return LinearCCA.from_covariance(covariance, heights.sum(axis=1), self.widths)

    def gradient(self, iterate: Iterate, ridge: float) -> np.ndarray:
        within, laplacian = self._patterns(ridge)
        weights, scaled_weights = iterate.solution.weights, iterate.weights_over_eigenvalues
        pairs = laplacian * (scaled_weights @ weights.T) - within * (weights @ weights.T)
        return iterate.heights * np.einsum("mnj,mn->nj", iterate.columns, pairs)

    def step_solver(
        self, iterate: Iterate, ridge: float, is_rough: bool
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray | None]:
        heights, solution = iterate.heights, iterate.solution
        (n_columns, size), laplacian = heights.shape, self._patterns(ridge)[1]
        per_unit = laplacian.repeat(size, axis=1)
        # What a change of B can make up for is no part of the curvature.
        coupled = solution.cca.to_axes(iterate.columns.reshape(n_columns, -1) * per_unit)
        absorbed = solution.other_directions().T @ coupled
        matrix = (self._strips * per_unit[:, None]).reshape(heights.size, -1)
        # Only one triangle is kept up from here on.
        matrix = dsyrk(-1.0, absorbed.T, 1.0, matrix.T, lower=True, overwrite_c=True).T
        strips = matrix.reshape(self._strips.shape)
        strips *= (iterate.weights_over_eigenvalues @ solution.weights.T).repeat(size, 1)[:, None]
        # The matrix is in the heights, not their logarithms, which spares two passes over it.
        blocks = np.einsum("mimj->mij", strips.reshape(*heights.shape, *heights.shape))
        blocks += iterate.penalty.curvature() / (heights[:, :, None] * heights[:, None])
        undamped = matrix.diagonal().copy()

        def solve(gradient: np.ndarray, damping: np.ndarray) -> np.ndarray | None:
            np.fill_diagonal(matrix, undamped + (damping / heights**2).ravel())
            _, step, has_failed = dposv(matrix.T, (gradient / heights).ravel(), lower=True)
            return None if has_failed else step.reshape(heights.shape) / heights

        return solve

    def _patterns(self, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        """What each pair of columns' covariance is multiplied by in C_d, and in L."""
        own = ridge * np.eye(len(self._same_view))
        within = self._same_view + own
        return within, len(self.widths) * within - own - 1
