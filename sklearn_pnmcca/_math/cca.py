"""Linear multi-view CCA with a ridge: the best B for given curves."""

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
OVERSAMPLING, POWER_STEPS, KRYLOV_STEPS = 6, 3, 10

Axes = tuple[np.ndarray, ...]  # factors of orthonormal columns; none for the view's own columns
Ridges = float | tuple[float, ...]  # for all views, or for each


@dataclass
class LinearCCA:
    """The standardised columns' covariance, in some axes of each view.

    A view with more columns than rows has only as many axes as rows, so wide data never meets
    a problem of its own width. One instance serves any number of ridges.
    """

    covariance: np.ndarray
    sizes: Sequence[int]  # per view, its axes
    inverse_scale: np.ndarray  # (n_columns,); 0 for a constant column
    axes: Sequence[Axes] = ()

    def __post_init__(self) -> None:
        self.spans = view_slices(self.sizes)
        self._latest: tuple[tuple, list] = (), []

    @classmethod
    def from_covariance(
        cls, covariance: np.ndarray, ranges: np.ndarray | float, widths: Sequence[int]
    ) -> Self:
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
        """`columns` is (n_columns, n_rows), centred, and divided by the root of n_rows.

        Without a `ridge` the faintest directions count as much as any, so no subspace will do.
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
        """Among some views, or all. The latest answer is kept, as it is often asked for twice."""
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
        """The ridge regression, on each view, of the target that they predict best (MAXVAR)."""
        whiteners = self.whiteners(ridge)
        values, vectors = top_eigenvectors(self._whitened(whiteners), n_components)
        return self.to_columns(self.unwhitened(whiteners, vectors)) * np.sqrt(values.clip(min=0))

    def agreement(self, whiteners: Sequence[np.ndarray]) -> np.ndarray:
        """The whitened covariance between views, and 0 within each."""
        whitened = self._whitened(whiteners)
        for span in view_slices(list(map(len, whiteners))):
            whitened[span, span] = 0
        return whitened

    def unwhitened(self, whiteners: Sequence[np.ndarray], vectors: np.ndarray) -> np.ndarray:
        views = zip(whiteners, view_slices(list(map(len, whiteners))), strict=True)
        return np.concatenate([whitener.T @ vectors[span] for whitener, span in views])

    def to_columns(self, on_axes: np.ndarray, standardised: bool = False) -> np.ndarray:
        """Weights on the axes as weights on the columns, as they came or with unit variance."""
        if self.axes:
            views = zip(self.axes, self.spans, strict=True)
            on_axes = np.concatenate([_times(axes, on_axes[span]) for axes, span in views])
        return on_axes * (self.inverse_scale > 0 if standardised else self.inverse_scale)[:, None]

    def to_axes(self, on_columns: np.ndarray, standardised: bool = False) -> np.ndarray:
        """The transpose of `to_columns`; and its inverse, if the columns are standardised."""
        scaled = on_columns if standardised else on_columns * self.inverse_scale[:, None]
        if not self.axes:
            return scaled
        widths = [len(a[0]) if a else size for a, size in zip(self.axes, self.sizes, strict=True)]
        views = zip(self.axes, view_slices(widths), strict=True)
        return np.concatenate([reduce(np.matmul, axes, scaled[span].T).T for axes, span in views])

    def axes_of(self, view: int) -> np.ndarray:
        """(width, n_axes)"""
        return _times(self.axes[view] if self.axes else (), np.eye(self.sizes[view]))

    def whiteners(self, ridge: Ridges, views: Container[int] | None = None) -> list[np.ndarray]:
        """One per view. That of a view which is not among `views` has no rows."""
        ridges = np.broadcast_to(ridge, len(self.spans)) + JITTER
        return [
            inverse_root(self.covariance[span, span], ridges[view])
            if views is None or view in views
            else np.empty((0, self.sizes[view]))
            for view, span in enumerate(self.spans)
        ]

    def _whitened(self, whiteners: Sequence[np.ndarray]) -> np.ndarray:
        views = list(zip(whiteners, self.spans, strict=True))
        half = np.concatenate([whitener @ self.covariance[span] for whitener, span in views])
        return np.concatenate([whitener @ half.T[span] for whitener, span in views])


@dataclass
class LinearSolution:
    """With C the covariance, C_d its within-view blocks and L = Q C_d - C: L w = λ C_d w."""

    cca: LinearCCA
    whiteners: Sequence[np.ndarray]
    vectors: np.ndarray  # the solutions w, whitened
    eigenvalues: np.ndarray  # (n_components,), rising; for two views, 1 - correlation

    @property
    def takes_part(self) -> np.ndarray:
        """Per view, whether it is among the Q."""
        return np.array([len(each) > 0 for each in self.whiteners])

    @property
    def on_axes(self) -> np.ndarray:
        return self.cca.unwhitened(self.whiteners, self.vectors)

    @cached_property
    def weights(self) -> np.ndarray:
        """(n_columns, n_components), orthonormal under C_d."""
        return self.cca.to_columns(self.on_axes)

    def other_directions(self) -> np.ndarray:
        """On the axes, a matrix whose columns span the other eigenvectors, orthonormal under L."""
        cca, vectors = self.cca, self.vectors
        laplacian = vectors @ vectors.T - cca.agreement(self.whiteners)
        root = inverse_root(laplacian, self.takes_part.sum() - 1 + JITTER).T
        return cca.unwhitened(self.whiteners, root - vectors @ (vectors.T @ root))


def inverse_root(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """W with W (matrix + ridge I) W' = I. A Cholesky factor costs a tenth of the eigenvectors."""
    ridged = matrix.copy()
    ridged.flat[:: len(ridged) + 1] += ridge
    factor, has_failed = dpotrf(ridged.T, lower=True, clean=True, overwrite_a=True)
    if not has_failed:
        return dtrtri(factor, lower=True, overwrite_c=True)[0]
    values, vectors = np.linalg.eigh(matrix)  # rounding error has made it indefinite
    return (vectors / np.sqrt(np.maximum(values + ridge, JITTER))).T


def whiten(weights: np.ndarray, gram: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, ...]:
    """Weights whose embedding has covariance `gram`, made white; and each component's own spread.

    A triangular factor leaves each component free of the earlier ones only. Those that are not
    `held` become 0.
    """
    gram = gram * np.outer(held, held)
    gram.flat[:: len(gram) + 1] += 1e-13 * gram.trace() + 1e-200
    factor, has_failed = dpotrf(gram, lower=True, clean=True)
    if has_failed:  # the view is constant on these rows, but for rounding error
        return 0 * weights, np.zeros(len(held))
    return weights @ (dtrtri(factor, lower=True)[0].T * held), factor.diagonal() * held


def top_eigenvectors(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """With falling eigenvalues."""
    order = len(matrix)
    values, vectors, n_found = dsyevr(matrix, range="I", il=max(order - count, 0) + 1, iu=order)[:3]
    if n_found == count:
        return values[:count][::-1], vectors[:, :count][:, ::-1].copy()
    values, vectors = np.linalg.eigh(matrix)  # the former can come up short among equal values
    return values[::-1][:count], vectors[:, ::-1][:, :count].copy()


def top_of_two_views(block: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The same from the singular vectors of the off-diagonal block, at an eighth of the cost."""
    swapped = block.shape[0] > block.shape[1]
    block = block.T if swapped else block
    left = top_eigenvectors(block @ block.T, count)[1]
    right = block.T @ left
    values = np.sqrt((right * right).sum(axis=0))
    halves = [left, right / np.maximum(values, 1e-100)]
    return values, np.concatenate(halves[::-1] if swapped else halves) * 0.5**0.5


def _times(factors: Axes, matrix: np.ndarray) -> np.ndarray:
    return reduce(lambda product, factor: factor @ product, reversed(factors), matrix)


def _inverse_scale(variances: np.ndarray, ranges: np.ndarray | float) -> np.ndarray:
    # What is left of a constant column's variance is rounding error.
    return np.where(variances > 1e-13 * ranges**2, variances, np.inf) ** -0.5


def _axes(
    columns: np.ndarray, span: slice, n_components: int, plan: Plan
) -> tuple[Axes, np.ndarray]:
    """Axes that span a view, and its scores; or, if it is large both ways, a Krylov subspace.

    That starts from the directions that covary most with the other views. It holds the steps of
    conjugate gradients toward the regression on those, whatever the ridge.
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
        for _ in range(2):  # once leaves rounding error where the subspace is exhausted
            block = _orthonormal_rows(block - block @ basis.T @ basis)
        basis = np.concatenate([basis, block])
        all_scores.append(block @ view)
    return (basis.T,), np.concatenate(all_scores)


def _orthonormal_rows(rows: np.ndarray) -> np.ndarray:
    return qr(rows.T, overwrite_a=True, mode="economic", check_finite=False)[0].T
