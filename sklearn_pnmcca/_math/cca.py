"""This module solves linear multi-view CCA with a ridge.

Its columns have already been transformed by any fitted curves. Weights here are the coefficients of
the components, never weights of rows.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dpotrf, dsyevr, dtrtri

from .._utils.plan import Plan
from .linalg import view_slices

JITTER = 1e-10  # the least ridge; far above the rounding error of a correlation
# A Krylov subspace grows in batches of `OVERSAMPLING` more vectors than there are components.
# The first takes `POWER_STEPS` power iterations, and there are at least `KRYLOV_STEPS` batches.
OVERSAMPLING, POWER_STEPS, KRYLOV_STEPS = 6, 3, 10

# A view's orthonormal axes are the product of a tuple of matrices. An empty tuple means that the
# axes are the view's own columns.
Axes = tuple[np.ndarray, ...]
Ridges = float | tuple[float, ...]  # one ridge for all views, or one for each


@dataclass
class LinearCCA:
    """Hold the covariance of the standardised columns, and solve CCA on it for any ridge.

    The covariance is expressed on orthonormal axes of each view, which are its own columns unless
    it is wide. A view with more columns than rows has at most as many axes as rows, so a wide table
    never needs a matrix as large as its width squared.
    """

    covariance: np.ndarray
    sizes: Sequence[int]  # each view's number of axes
    inverse_scale: np.ndarray  # (n_columns,); 0 for a constant column
    axes: Sequence[Axes] = ()

    def __post_init__(self) -> None:
        self.spans = view_slices(self.sizes)
        self._latest: tuple[tuple, list] = (), []

    @classmethod
    def from_covariance(
        cls, covariance: np.ndarray, ranges: np.ndarray | float, widths: Sequence[int]
    ) -> Self:
        """Set up the problem from the columns' covariance matrix.

        `widths` gives each view's number of columns. `ranges` gives the rough range of each
        column's values, and a column counts as constant if its variance is mere rounding error
        beside that.
        """
        inverse_scale = _inverse_scale(covariance.diagonal(), ranges)
        return cls(covariance * inverse_scale * inverse_scale[:, None], widths, inverse_scale)

    @classmethod
    def from_columns(
        cls,
        columns: np.ndarray,
        ranges: np.ndarray | float,
        widths: Sequence[int],
        n_components: int,
        plan: Plan,
        ridge: Ridges = 1.0,
    ) -> Self:
        """Set up the problem from the data, and reduce any wide view to fewer axes.

        `columns` is (n_columns, n_rows), centred, and divided by the square root of n_rows.
        `ranges` and `widths` are as in `from_covariance`. Without a `ridge`, directions of low
        variance count as much as any, so a subspace is a poor substitute; then nothing is reduced
        unless some view has more columns than rows.
        """
        if max(widths) <= min(columns.shape[1], plan.most_axes if np.any(ridge) else np.inf):
            return cls.from_covariance(columns @ columns.T, ranges, widths)
        inverse_scale = _inverse_scale(np.einsum("ij,ij->i", columns, columns), ranges)
        standardised = columns * inverse_scale[:, None]
        axes, scores = zip(
            *(_axes(standardised, span, n_components, plan) for span in view_slices(widths)),
            strict=True,
        )
        joined = np.vstack(scores)
        return cls(joined @ joined.T, list(map(len, scores)), inverse_scale, axes)

    def solve(
        self, n_components: int, ridge: Ridges, views: tuple[int, ...] | None = None
    ) -> "LinearSolution":
        """Return the leading canonical components of the given `views`, or else of all views.

        The latest solution is cached, because it is often asked for twice.
        """
        views = views or tuple(range(len(self.sizes)))
        if self._latest[0] != (question := (n_components, ridge, views)):
            whiteners = self.whiteners(ridge, views)
            if len(views) == 2:
                first, second = views
                block = whiteners[first] @ self.covariance[self.spans[first], self.spans[second]]
                values, vectors = top_of_two_views(block @ whiteners[second].T, n_components)
            else:
                values, vectors = top_eigenvectors(self.agreement(whiteners), n_components)
            self._latest = question, [whiteners, vectors, (len(views) - 1 - values).clip(1e-14)]
        return LinearSolution(self, *self._latest[1])

    def least_squares_weights(self, n_components: int, ridge: float) -> np.ndarray:
        """Return each view's ridge slopes for the target that the views predict best (MAXVAR)."""
        whiteners = self.whiteners(ridge)
        values, vectors = top_eigenvectors(self._whitened(whiteners), n_components)
        return self.to_columns(self.unwhitened(whiteners, vectors)) * np.sqrt(values.clip(min=0))

    def agreement(self, whiteners: Sequence[np.ndarray]) -> np.ndarray:
        """Return the whitened covariance between views, with 0 between axes of the same view."""
        whitened = self._whitened(whiteners)
        for span in view_slices(list(map(len, whiteners))):
            whitened[span, span] = 0
        return whitened

    def unwhitened(self, whiteners: Sequence[np.ndarray], vectors: np.ndarray) -> np.ndarray:
        """Convert weights on the whitened axes to weights on the axes."""
        views = zip(whiteners, view_slices(list(map(len, whiteners))), strict=True)
        return np.concatenate([whitener.T @ vectors[span] for whitener, span in views])

    def to_columns(self, on_axes: np.ndarray, standardised: bool = False) -> np.ndarray:
        """Convert weights on the axes to weights on the columns, unscaled or `standardised`.

        A constant column gets the weight 0.
        """
        if self.axes:
            views = zip(self.axes, self.spans, strict=True)
            on_axes = np.concatenate([_times(axes, on_axes[span]) for axes, span in views])
        return on_axes * (self.inverse_scale > 0 if standardised else self.inverse_scale)[:, None]

    def to_axes(self, on_columns: np.ndarray, standardised: bool = False) -> np.ndarray:
        """Apply the transpose of `to_columns`, which is its inverse for `standardised` columns."""
        scaled = on_columns if standardised else on_columns * self.inverse_scale[:, None]
        if not self.axes:
            return scaled
        widths = [len(a[0]) if a else size for a, size in zip(self.axes, self.sizes, strict=True)]
        views = zip(self.axes, view_slices(widths), strict=True)
        return np.concatenate([reduce(np.matmul, axes, scaled[span].T).T for axes, span in views])

    def axes_of(self, view: int) -> np.ndarray:
        """Return one view's axes as a matrix, (width, n_axes)."""
        return _times(self.axes[view] if self.axes else (), np.eye(self.sizes[view]))

    def whiteners(self, ridge: Ridges, views: Container[int] | None = None) -> list[np.ndarray]:
        """Return, for each view, the matrix that whitens its covariance plus the ridge.

        The matrix of a view that is not among `views` has no rows.
        """
        ridges = np.broadcast_to(ridge, len(self.spans)) + JITTER
        return [
            inverse_root(self.covariance[span, span], ridges[view])
            if views is None or view in views
            else np.empty((0, self.sizes[view]))
            for view, span in enumerate(self.spans)
        ]

    def _whitened(self, whiteners: Sequence[np.ndarray]) -> np.ndarray:
        """Return the covariance of all views' axes, after each view is whitened on its own."""
        views = list(zip(whiteners, self.spans, strict=True))
        half = np.concatenate([whitener @ self.covariance[span] for whitener, span in views])
        return np.concatenate([whitener @ half.T[span] for whitener, span in views])


@dataclass
class LinearSolution:
    """Hold the solutions w of L w = λ C_d w that have the smallest eigenvalues λ.

    C is the covariance with the ridge added, C_d is its block-diagonal part within views, Q is the
    number of views that take part, and L = Q C_d - C.
    """

    cca: LinearCCA
    whiteners: Sequence[np.ndarray]
    vectors: np.ndarray  # the solutions w, whitened
    eigenvalues: np.ndarray  # (n_components,), rising; for two views, 1 - correlation

    @property
    def takes_part(self) -> np.ndarray:
        """Return, for each view, whether it takes part in this solution."""
        return np.array([len(each) > 0 for each in self.whiteners])

    @property
    def on_axes(self) -> np.ndarray:
        """Return the weights on the views' axes, (n_axes, n_components)."""
        return self.cca.unwhitened(self.whiteners, self.vectors)

    @cached_property
    def weights(self) -> np.ndarray:
        """Return the weights on the columns, (n_columns, n_components), orthonormal under C_d."""
        return self.cca.to_columns(self.on_axes)

    def other_directions(self) -> np.ndarray:
        """Return weights on the axes that span the other eigenvectors, orthonormal under L."""
        cca, vectors = self.cca, self.vectors
        laplacian = vectors @ vectors.T - cca.agreement(self.whiteners)
        root = inverse_root(laplacian, self.takes_part.sum() - 1 + JITTER).T
        return cca.unwhitened(self.whiteners, root - vectors @ (vectors.T @ root))


def inverse_root(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """Return a matrix W such that W (matrix + ridge I) W' = I.

    W is the inverse Cholesky factor where that exists, since it costs a tenth of the eigenvectors.
    """
    ridged = matrix.copy()
    ridged.flat[:: len(ridged) + 1] += ridge
    factor, has_failed = dpotrf(ridged.T, lower=True, clean=True, overwrite_a=True)
    if not has_failed:
        return dtrtri(factor, lower=True, overwrite_c=True)[0]
    values, vectors = np.linalg.eigh(matrix)  # rounding error has made it indefinite
    return (vectors / np.sqrt(np.maximum(values + ridge, JITTER))).T


def whiten(weights: np.ndarray, gram: np.ndarray, takes_part: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return weights that whiten an embedding, and its components' residual standard deviations.

    `gram` is the covariance of one view's embedding under `weights`, and `takes_part` marks the
    components in which that view takes part. The whitening is triangular, so each component is
    residualised on the earlier ones only. Both results are 0 for a component in which the view does
    not take part, and for all components if the view is constant.
    """
    gram = gram * np.outer(takes_part, takes_part)
    gram.flat[:: len(gram) + 1] += 1e-13 * gram.trace() + 1e-200
    factor, has_failed = dpotrf(gram, lower=True, clean=True)
    if has_failed:  # the view is constant on these rows, but for rounding error
        return 0 * weights, np.zeros(len(takes_part))
    return weights @ (dtrtri(factor, lower=True)[0].T * takes_part), factor.diagonal() * takes_part


def top_eigenvectors(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a symmetric matrix's `count` largest eigenvalues, falling, and their eigenvectors."""
    order = len(matrix)
    values, vectors, n_found = dsyevr(matrix, range="I", il=max(order - count, 0) + 1, iu=order)[:3]
    if n_found == count:
        return values[:count][::-1], vectors[:, :count][:, ::-1].copy()
    # `dsyevr` can find too few eigenvalues when several are equal.
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count].copy()


def top_of_two_views(block: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `top_eigenvectors` of the symmetric matrix [[0, block], [block', 0]].

    They are computed from the singular vectors of `block`, at an eighth of the cost.

    `block` is the whitened covariance of the first view with the second.
    """
    swapped = block.shape[0] > block.shape[1]
    block = block.T if swapped else block
    left = top_eigenvectors(block @ block.T, count)[1]
    right = block.T @ left
    values = np.sqrt((right * right).sum(axis=0))
    halves = [left, right / np.maximum(values, 1e-100)]
    return values, np.concatenate(halves[::-1] if swapped else halves) * 0.5**0.5


def _times(factors: Axes, matrix: np.ndarray) -> np.ndarray:
    """Multiply `matrix` from the left by the product of the matrices in `factors`."""
    return reduce(lambda product, factor: factor @ product, reversed(factors), matrix)


def _inverse_scale(variances: np.ndarray, ranges: np.ndarray | float) -> np.ndarray:
    """Return 1 over each column's standard deviation, or 0 for a constant column."""
    # What is left of a constant column's variance is rounding error.
    return np.where(variances > 1e-13 * ranges**2, variances, np.inf) ** -0.5


def _axes(
    columns: np.ndarray, span: slice, n_components: int, plan: Plan
) -> tuple[Axes, np.ndarray]:
    """Return axes for the view in `span`, and its scores on them, (n_axes, n_rows).

    `columns` is (n_columns, n_rows), standardised. The axes span the whole view, unless it has both
    many rows and many columns. Then they span a Krylov subspace, started from the directions that
    covary most with the other views. Whatever the ridge, that subspace contains the conjugate
    gradient iterates of the regression on those views.
    """
    view, size = columns[span], n_components + OVERSAMPLING
    if min(view.shape) <= max(plan.most_axes, KRYLOV_STEPS * size):
        if len(view) <= view.shape[1]:
            return (), view
        root = inverse_root(gram := view.T @ view, JITTER)
        return (view, root.T), root @ gram
    others = np.concatenate([columns[: span.start], columns[span.stop :]])
    scores = np.random.default_rng(0).standard_normal((size, view.shape[1]))
    for _ in range(POWER_STEPS):
        block = _orthonormal_rows(scores @ others.T @ others @ view.T)
        scores = block @ view
    basis, all_scores = block, [scores]
    for _ in range(max(plan.n_krylov_axes(min(view.shape)) // size, KRYLOV_STEPS) - 1):
        block = all_scores[-1] @ view.T
        # One orthogonalisation leaves rounding error once the subspace is exhausted.
        for _ in range(2):
            block = _orthonormal_rows(block - block @ basis.T @ basis)
        basis = np.concatenate([basis, block])
        all_scores.append(block @ view)
    return (basis.T,), np.concatenate(all_scores)


def _orthonormal_rows(rows: np.ndarray) -> np.ndarray:
    """Return orthonormal rows that span the given rows, by a QR decomposition."""
    return qr(rows.T, overwrite_a=True, mode="economic", check_finite=False)[0].T
