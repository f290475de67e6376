"""This module stores the covariance of the spline basis functions as one matrix.

The cost of a step then does not depend on the rows, but is cubic in the number of basis functions.
A curve's heights are its coefficients on the `size` basis functions of its column.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import iadd

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dposv

from ..._math.cca import LinearCCA, LinearSolution
from .loss import BasisCovariance, Iterate
from .moments import Moments


class DenseCovariance(BasisCovariance):
    """Compute gradients and Gauss-Newton steps from the full covariance matrix.

    Its `columns` are the covariances of each curve with each basis function of each column, with
    shape (n_columns, n_columns, size).
    """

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

    def linear_cca(
        self, columns: np.ndarray, heights: np.ndarray, n_components: int, ridge: float
    ) -> LinearCCA:
        covariance = np.einsum("mnj,nj->mn", columns, heights)
        return LinearCCA.from_covariance(covariance, heights.sum(axis=1), self.widths)

    def gradient(self, iterate: Iterate, ridge: float) -> np.ndarray:
        pairs = np.zeros(self._same_view.shape)
        for solution in iterate.solutions:
            (within, laplacian), weights = self._patterns(solution, ridge), solution.weights
            pairs += laplacian * (weights / solution.eigenvalues @ weights.T)
            pairs -= within * (weights @ weights.T)
        return iterate.heights * np.einsum("mnj,mn->nj", iterate.columns, pairs)

    def step_solver(
        self, iterate: Iterate, ridge: float, is_rough: bool
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray | None]:
        heights = iterate.heights
        matrix = reduce(iadd, (self._curvature(iterate, each, ridge) for each in iterate.solutions))
        # The matrix is in the heights, not their logarithms, which spares two passes over it.
        blocks = np.einsum("mimj->mij", matrix.reshape(*heights.shape, *heights.shape))
        blocks += iterate.penalty.curvature() / (heights[:, :, None] * heights[:, None])
        undamped = matrix.diagonal().copy()

        def solve(gradient: np.ndarray, damping: np.ndarray) -> np.ndarray | None:
            np.fill_diagonal(matrix, undamped + (damping / heights**2).ravel())
            _, step, has_failed = dposv(matrix.T, (gradient / heights).ravel(), lower=True)
            return None if has_failed else step.reshape(heights.shape) / heights

        return solve

    def _curvature(self, iterate: Iterate, solution: LinearSolution, ridge: float) -> np.ndarray:
        """Return the Gauss-Newton matrix, in the heights, of one set of views' components.

        Only one triangle of the result is valid.
        """
        (n_columns, size), weights = iterate.heights.shape, solution.weights
        per_function = self._patterns(solution, ridge)[1].repeat(size, axis=1)
        # The weights B are solved for, so what a change in them can absorb adds no curvature.
        coupled = solution.cca.to_axes(iterate.columns.reshape(n_columns, -1) * per_function)
        absorbed = solution.other_directions().T @ coupled
        matrix = (self._strips * per_function[:, None]).reshape(n_columns * size, -1)
        matrix = dsyrk(-1.0, absorbed.T, 1.0, matrix.T, lower=True, overwrite_c=True).T
        strips = matrix.reshape(self._strips.shape)
        strips *= (weights / solution.eigenvalues @ weights.T).repeat(size, 1)[:, None]
        return matrix

    def _patterns(self, solution: LinearSolution, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the multipliers of each pair of columns' covariance in the matrices C_d and L.

        C_d is the within-view covariance, and L is Q C_d - C for Q views with joint covariance C.
        `loss.py` calls the multipliers E and F.
        """
        own = ridge * np.eye(len(self._same_view))
        within = self._same_view + own
        return within, solution.takes_part.sum() * within - own - 1
