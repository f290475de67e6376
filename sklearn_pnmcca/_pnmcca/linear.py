"""Linear multi-view CCA with a ridge: the best B for given curves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg
import torch
from scipy.linalg import block_diag, orth
from scipy.linalg.lapack import dpotrf, dpstrf, dtrtri
from torch import Tensor

from .._data.gaussian import FactorGaussian
from .._linalg import range_of, view_slices
from .._plan import Plan

JITTER = 1e-10  # the least ridge; far above the rounding error of a correlation
SMALL = 24  # up to this order, all eigenvectors cost no more than a few
OVERSAMPLING, POWER_STEPS, KRYLOV_STEPS = 6, 3, 10
MAX_PASSES, LEAST_GAIN = 20, 1e-3

Times = Callable[[Sequence[np.ndarray]], np.ndarray]  # the covariance times a basis per view


class LinearCCA:
    """The undistorted columns' covariance, in each view's principal axes.

    A view with more columns than rows has only as many axes as rows, so wide data never meets
    an eigenproblem of its own width. One instance serves any number of ridges.
    """

    def __init__(
        self, inverse_scale: Tensor, axes: Sequence[Tensor], variances: Tensor, cross: Tensor
    ) -> None:
        self.inverse_scale = inverse_scale  # (n_columns,); 0 for a constant column
        self.axes = axes  # per view, (width, n_axes)
        self.sizes = [each.shape[1] for each in axes]
        self.variances, self.cross = variances.clamp(min=0), cross
        start = 0
        for size in self.sizes:
            cross[start : start + size, start : start + size] = 0
            start += size

    @classmethod
    def from_covariance(cls, covariance: Tensor, ranges: Tensor, widths: Sequence[int]) -> Self:
        inverse_scale = _inverse_scale(covariance.diagonal(), ranges)
        correlation = covariance * torch.outer(inverse_scale, inverse_scale)
        return cls.from_correlation(correlation, inverse_scale, widths)

    @classmethod
    def from_correlation(
        cls, correlation: Tensor, inverse_scale: Tensor, widths: Sequence[int]
    ) -> Self:
        strips = correlation.split(list(widths))
        blocks = (strip.split(list(widths), 1)[view] for view, strip in enumerate(strips))
        variances, axes = zip(*map(torch.linalg.eigh, blocks), strict=True)
        if len(axes) > 2:
            rotation = torch.block_diag(*axes)
            return cls(
                inverse_scale, axes, torch.cat(variances), rotation.T @ correlation @ rotation
            )
        cross, first = torch.empty_like(correlation), widths[0]
        cross[:first, first:] = axes[0].T @ correlation[:first, first:] @ axes[1]
        cross[first:, :first] = cross[:first, first:].T
        return cls(inverse_scale, axes, torch.cat(variances), cross)

    @classmethod
    def from_columns(
        cls, columns: Tensor, ranges: Tensor, widths: Sequence[int], n_components: int, plan: Plan
    ) -> Self:
        """`columns` is (n_columns, n_rows), centred, and divided by the root of n_rows."""
        if len(columns) <= min(columns.shape[1], plan.most_axes):
            return cls.from_covariance(_gram(columns), ranges, widths)
        inverse_scale = _inverse_scale(torch.linalg.vecdot(columns, columns), ranges)
        standardised = columns * inverse_scale[:, None]
        variances, axes, scores = zip(
            *(_axes(standardised, span, n_components, plan) for span in view_slices(widths)),
            strict=True,
        )
        joined = torch.cat(scores)
        return cls(inverse_scale, axes, torch.cat(variances), _gram(joined))

    def solve(self, n_components: int, shrinkage: float) -> "LinearSolution":
        whitener = (self.variances + (shrinkage + JITTER)).rsqrt()
        agreement = self.cross * torch.outer(whitener, whitener)
        if len(self.sizes) == 2 and len(agreement) > SMALL:
            values, vectors = _top_of_two_views(agreement, self.sizes[0], n_components)
        else:
            values, vectors = top_eigenvectors(agreement, n_components)
        eigenvalues = (len(self.sizes) - 1 - values).clamp(min=1e-14)
        weights = self.to_columns(vectors * whitener[:, None])
        return LinearSolution(self, shrinkage, whitener, agreement, vectors, eigenvalues, weights)

    def least_squares_weights(self, n_components: int, ridge: float) -> Tensor:
        """The ridge regression, on each view, of the target that they predict best (MAXVAR)."""
        whitener = (self.variances + ridge).rsqrt()
        explained = (self.cross + self.variances.diag()) * torch.outer(whitener, whitener)
        values, vectors = top_eigenvectors(explained, n_components)
        return self.to_columns(vectors * whitener[:, None]) * values.clamp(min=0).sqrt()

    def to_columns(self, on_axes: Tensor) -> Tensor:
        parts = zip(self.axes, on_axes.split(self.sizes), strict=True)
        return torch.cat([axes @ part for axes, part in parts]) * self.inverse_scale[:, None]


@dataclass
class LinearSolution:
    """With C the covariance, C_d its within-view blocks and L = Q C_d - C: L w = λ C_d w."""

    cca: LinearCCA
    shrinkage: float
    whitener: Tensor
    agreement: Tensor
    vectors: Tensor
    eigenvalues: Tensor  # (n_components,), rising; for two views, 1 - correlation
    weights: Tensor  # (n_columns, n_components), orthonormal under C_d

    def whitened_weights(self, standardised: bool = False) -> np.ndarray:
        """The weights that make each view's embedding white, on the curves or on standard ones."""
        cca, parts = self.cca, []
        on_axes = (self.vectors * self.whitener[:, None]).cpu().numpy()
        weighted = on_axes * cca.variances.cpu().numpy()[:, None]
        for axes, span in zip(cca.axes, view_slices(cca.sizes), strict=True):
            weights, gram = axes.cpu().numpy() @ on_axes[span], on_axes[span].T @ weighted[span]
            held = components_held(gram, len(cca.sizes))
            parts.append(whiten(weights, gram, held)[0])
        scale = cca.inverse_scale.cpu().numpy()[:, None]
        return np.vstack(parts) * (scale > 0 if standardised else scale)

    def other_directions(self) -> Tensor:
        """A matrix whose columns span the remaining eigenvectors, orthonormal under L."""
        found = self.vectors @ self.vectors.T
        laplacian = found - self.agreement
        laplacian.diagonal().add_(len(self.cca.sizes) - 1 + JITTER)
        rest = -found
        rest.diagonal().add_(1)
        rest = torch.linalg.solve_triangular(torch.linalg.cholesky(laplacian), rest, upper=False)
        return self.cca.to_columns(rest.T * self.whitener[:, None])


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


def components_held(gram: np.ndarray, n_views: int) -> np.ndarray:
    """Those of a view whose embedding has covariance `gram`: the strongest that its rank allows."""
    if n_views == 2:  # both have been checked for their rank
        return np.ones(len(gram), dtype=bool)
    _, pivots, rank, _ = dpstrf(gram, tol=1e-12 * gram.diagonal().max())
    return np.argsort(pivots) < max(rank, 1)


def _gram(rows: Tensor) -> Tensor:
    """NumPy computes only half of it."""
    return torch.from_numpy((values := rows.numpy()) @ values.T) if rows.is_cpu else rows @ rows.T


def _inverse_scale(variances: Tensor, ranges: Tensor) -> Tensor:
    # What is left of a constant column's variance is rounding error.
    return torch.where(variances > 1e-13 * ranges.square(), variances.rsqrt(), 0.0)


def _axes(
    columns: Tensor, span: slice, n_components: int, plan: Plan
) -> tuple[Tensor, Tensor, Tensor]:
    """A view's principal axes; or, if it is large both ways, those within a Krylov subspace.

    That starts from the directions that covary most with the other views. It holds the steps of
    conjugate gradients toward the regression on those, whatever the ridge.
    """
    view, size = columns[span], n_components + OVERSAMPLING
    if min(view.shape) <= max(plan.most_axes, KRYLOV_STEPS * size):
        return _principal_axes(view)
    others = torch.cat([columns[: span.start], columns[span.stop :]])
    scores = view.new_tensor(np.random.default_rng(0).standard_normal((size, view.shape[1])))
    for _ in range(POWER_STEPS):
        block = torch.linalg.qr(view @ (scores @ others.T @ others).T).Q
        scores = block.T @ view
    basis, all_scores = block, [scores]
    for _ in range(KRYLOV_STEPS - 1):
        block = view @ all_scores[-1].T
        for _ in range(2):  # once leaves rounding error where the subspace is exhausted
            block = torch.linalg.qr(block - basis @ (basis.T @ block)).Q
        basis = torch.cat([basis, block], dim=1)
        all_scores.append(block.T @ view)
    variances, axes, scores = _principal_axes(torch.cat(all_scores))
    return variances, basis @ axes, scores


def _principal_axes(view: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if len(view) <= view.shape[1]:
        variances, axes = torch.linalg.eigh(_gram(view))
        return variances, axes, axes.T @ view
    variances, patterns = torch.linalg.eigh(_gram(view.T))
    inverse = torch.where(variances > JITTER, variances.rsqrt(), 0.0)
    return variances, view @ (patterns * inverse), (patterns * (variances * inverse)).T


def top_eigenvectors(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    order = len(matrix)
    if order > SMALL and matrix.is_cpu:  # torch has no partial eigensolver
        top = scipy.linalg.eigh(
            matrix.numpy(), subset_by_index=(order - count, order - 1), check_finite=False
        )
        if len(top[0]) == count:  # LAPACK can come up short inside a cluster of equal values
            return torch.from_numpy(top[0]).flip(0), torch.from_numpy(top[1]).flip(1)
    values, vectors = torch.linalg.eigh(matrix)
    return values[-count:].flip(0), vectors[:, -count:].flip(1)


def _top_of_two_views(agreement: Tensor, n_first: int, count: int) -> tuple[Tensor, Tensor]:
    """The same from the singular vectors of the off-diagonal block, at an eighth of the cost."""
    block = agreement[:n_first, n_first:]
    swapped = block.shape[0] > block.shape[1]
    block = block.T if swapped else block
    left = top_eigenvectors(block @ block.T, count)[1]
    right = block.T @ left
    values = right.norm(dim=0)
    halves = [left, right / values.clamp(min=1e-100)]
    return values, torch.cat(halves[::-1] if swapped else halves) * 0.5**0.5


class Subspace:
    """An orthonormal basis per view, and the columns' covariance times each, which is never formed.

    It starts from the sample's solution and leading principal axes, and grows by the residuals
    (Davidson's method).
    """

    def __init__(self, times: Times, axes: Sequence[np.ndarray], weights: np.ndarray) -> None:
        self.times, self.spans = times, view_slices([len(each) for each in axes])
        self.axes = axes
        self.bases = self._with(weights)
        self.images = self._split(times(self.bases), self.bases)

    def best_weights(self, n_components: int, shrinkage: float) -> np.ndarray:
        loss = np.inf
        for _ in range(MAX_PASSES):
            bases, images = block_diag(*self.bases), np.hstack(self.images)
            sizes = [basis.shape[1] for basis in self.bases]
            ones = torch.ones(bases.shape[1], dtype=torch.float64)
            cca = LinearCCA.from_correlation(torch.from_numpy(bases.T @ images), ones, sizes)
            solution = cca.solve(n_components, shrinkage)
            weights, eigenvalues = bases @ solution.weights.numpy(), solution.eigenvalues.numpy()
            previous, loss = loss, np.log(eigenvalues).sum()
            if previous - loss < LEAST_GAIN:
                break
            self._extend(self._residuals(weights, eigenvalues, shrinkage))
        return weights

    def gaussian(self, weights: np.ndarray, n_rows: float) -> FactorGaussian:
        """Nyström's approximation, which is exact on the principal axes and on the weights."""
        kept = self._with(weights)
        images = np.hstack(self._images_of(kept))
        variances, axes = range_of(block_diag(*kept).T @ images)
        return FactorGaussian.of(images @ (axes / np.sqrt(variances)), n_rows)

    def _with(self, weights: np.ndarray) -> list[np.ndarray]:
        views = zip(self.axes, self.spans, strict=True)
        return [orth(np.hstack([axes, weights[span]])) for axes, span in views]

    def _images_of(self, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
        views = zip(self.images, self.bases, parts, strict=True)
        return [image @ (basis.T @ part) for image, basis, part in views]

    def _residuals(
        self, weights: np.ndarray, eigenvalues: np.ndarray, shrinkage: float
    ) -> list[np.ndarray]:
        images = self._images_of([weights[span] for span in self.spans])
        total, agreement = np.sum(images, axis=0), len(images) - 1 - eigenvalues
        return [
            total[span] - own[span] - agreement * (own[span] + shrinkage * weights[span])
            for span, own in zip(self.spans, images, strict=True)
        ]

    def _extend(self, directions: Sequence[np.ndarray]) -> None:
        pairs = zip(self.bases, directions, strict=True)
        new = [np.linalg.qr(np.hstack(pair)).Q[:, pair[0].shape[1] :] for pair in pairs]
        self.bases = list(map(np.hstack, zip(self.bases, new, strict=True)))
        images = self._split(self.times(new), new)
        self.images = list(map(np.hstack, zip(self.images, images, strict=True)))

    @staticmethod
    def _split(images: np.ndarray, bases: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [images[:, span] for span in view_slices([basis.shape[1] for basis in bases])]
