"""This module applies the covariance of the spline basis functions without forming the matrix.

Each product passes through the rows, and steps are found by conjugate gradients. A curve's heights
are its coefficients on the basis functions, and `weights` are the views' linear maps B.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import repeat

import numpy as np

from ..._data.covariates import Adjustment
from ..._io.rows import Rows
from ..._math.cca import LinearCCA
from ..._math.linalg import view_slices
from ..._utils.plan import Plan
from .design import Design
from .loss import BasisCovariance, Iterate

# A step takes at most this many iterations of conjugate gradients, and a rough step a fifth.
MAX_CONJUGATE_STEPS, ROUGH_DIVISOR = 60, 5
RESIDUAL_REDUCTION = 0.15  # the fraction of the first residual's norm at which the iterations stop


class MatrixFreeCovariance(BasisCovariance):
    """Compute gradients and Gauss-Newton steps by passes over the rows.

    Its `columns`, (n_columns, n_rows), are the centred curves at the rows, with any covariates
    regressed out. Each row is multiplied by the root of its fraction of the total row weight.
    """

    def __init__(self, design: Design, rows: Rows, widths: Sequence[int], plan: Plan) -> None:
        self.widths, self._design, self._plan = widths, design, plan
        self._spans = view_slices(widths)
        self._views = np.arange(len(widths)).repeat(widths)
        self._shares = shares = np.array(rows.shares)
        self._roots, self.n_rows = np.sqrt(shares), 1 / (shares @ shares)
        self.means = design.basis_sums(shares[None])
        self._adjustment = rows.basis and Adjustment(rows)

    def columns(self, heights: np.ndarray) -> np.ndarray:
        return self._as_columns(self._design.curves(heights, self.means))

    def linear_cca(
        self, columns: np.ndarray, heights: np.ndarray, n_components: int, ridge: float
    ) -> LinearCCA:
        ranges = heights.sum(axis=1)
        return LinearCCA.from_columns(columns, ranges, self.widths, n_components, self._plan, ridge)

    def gradient(self, iterate: Iterate, ridge: float) -> np.ndarray:
        (weights, takes_part), eigenvalues = _side_by_side(iterate), iterate.eigenvalues
        scaled_weights, n_views = weights / eigenvalues, takes_part.sum(axis=0)
        embeddings = self._embed(iterate.columns, weights)
        residuals = (n_views - eigenvalues)[:, None] * embeddings - embeddings.sum(axis=0)
        own = ridge * (scaled_weights * weights) @ (n_views - 1 - eigenvalues)
        total = self._design.pull_back(residuals * self._roots, scaled_weights, self._views)
        return iterate.heights * (total + own[:, None] * self._with_own_curves(iterate))

    def step_solver(
        self, iterate: Iterate, ridge: float, is_rough: bool
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray | None]:
        cca, heights, views = iterate.cca, iterate.heights, self._views
        weights, takes_part = _side_by_side(iterate)
        scaled_weights, n_views = weights / iterate.eigenvalues, takes_part.sum(axis=0)
        others = [each.other_directions() for each in iterate.solutions]
        places = view_slices([len(each.eigenvalues) for each in iterate.solutions])
        own = ridge * heights * self._with_own_curves(iterate)
        scaled = heights * np.sqrt((scaled_weights * weights) @ (n_views - 1))[:, None]
        within = self._own_covariances * scaled[:, None] * scaled[..., None]
        local = iterate.penalty.curvature() + ridge * within

        def disagreement(embeddings: np.ndarray) -> np.ndarray:
            return n_views[:, None] * embeddings - embeddings.sum(axis=0)

        def curvature_times(direction: np.ndarray) -> np.ndarray:
            change = self._design.embed(heights * direction, self.means, weights, views)
            residuals = disagreement(self._as_columns(change))
            # The weights B are solved for, so what a change in them can absorb is taken out.
            coupled = np.vstack(
                [iterate.columns[a] @ b.T for a, b in zip(self._spans, residuals, strict=True)]
            )
            coupled += np.einsum("mj,mj->m", own, direction)[:, None] * weights * (n_views - 1)
            sets = zip(others, places, repeat(cca.to_axes(coupled)))
            offset = cca.to_columns(np.hstack([a @ (a.T @ pulls[:, at]) for a, at, pulls in sets]))
            residuals -= disagreement(self._embed(iterate.columns, offset))
            total = heights * self._design.pull_back(residuals * self._roots, scaled_weights, views)
            total -= (scaled_weights * offset @ (n_views - 1))[:, None] * own
            return total + np.einsum("mij,mj->mi", local, direction)

        def solve(gradient: np.ndarray, damping: np.ndarray) -> np.ndarray | None:
            # Each column's own block of the matrix serves as the preconditioner.
            blocks = local + within
            np.einsum("mii->mi", blocks)[...] += damping
            inverses = np.linalg.inv(blocks)
            return _conjugate_gradients(
                lambda direction: curvature_times(direction) + damping * direction,
                lambda residual: (inverses @ residual[..., None])[..., 0],
                gradient,
                MAX_CONJUGATE_STEPS // (ROUGH_DIVISOR if is_rough else 1),
            )

        return solve

    def _embed(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each view's embedding of the columns, (n_views, n_components, n_rows)."""
        return np.array([weights[span].T @ columns[span] for span in self._spans])

    def _as_columns(self, values: np.ndarray) -> np.ndarray:
        """Regress any covariates out of centred values, and scale each row as in `columns`.

        The last axis of `values` runs over the rows. The array is changed in place.
        """
        if self._adjustment is not None:
            flat = values.reshape(-1, values.shape[-1])
            values -= self._adjustment.fitted(flat.T).T.reshape(values.shape)
        values *= self._roots
        return values

    def _with_own_curves(self, iterate: Iterate) -> np.ndarray:
        """Return the covariance of each basis function with its own column's curve."""
        if self._adjustment is None:
            return np.einsum("mij,mj->mi", self._own_covariances, iterate.heights)
        return self._design.basis_sums(iterate.columns * self._roots)

    @cached_property
    def _own_covariances(self) -> np.ndarray:
        """Return the covariance of each column's own basis functions, (n_columns, size, size).

        It ignores any covariates, which only overstates the curvature of the ridge.
        """
        return self._design.own_products(self._shares) - self.means[:, None] * self.means[..., None]


def _side_by_side(iterate: Iterate) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of all the iterate's components side by side, and the views of each.

    The weights are (n_columns, n_components), and the mask of views is (n_views, n_components).
    """
    takes_part = [each.takes_part for each in iterate.solutions for _ in each.eigenvalues]
    return np.hstack([each.weights for each in iterate.solutions]), np.transpose(takes_part)


def _conjugate_gradients(
    multiply: Callable[[np.ndarray], np.ndarray],
    precondition: Callable[[np.ndarray], np.ndarray],
    target: np.ndarray,
    n_steps: int,
) -> np.ndarray:
    """Solve ``multiply(x) = target`` approximately, by preconditioned conjugate gradients.

    SciPy's solver is not used, because it would stop by the residual without preconditioning, and
    would go on where the curvature is negative.
    """
    solution, residual = np.zeros_like(target), np.array(target, order="C")
    direction = precondition(residual)
    size = initial = np.vdot(residual, direction)
    for _ in range(n_steps):
        product = multiply(direction)
        if not (curvature := np.vdot(direction, product)) > 0:
            break
        solution += size / curvature * direction
        residual -= size / curvature * product
        preconditioned = precondition(residual)
        previous, size = size, np.vdot(residual, preconditioned)
        if size <= RESIDUAL_REDUCTION**2 * initial:
            break
        direction = preconditioned + size / previous * direction
    return solution
