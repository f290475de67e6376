"""The correlation between two views' kernel scores, its ridge, and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .domains import TINY, Domain
from .kernels import Kernel

# A shorter score is rounding error, such as deflation leaves of an earlier component.
MIN_SCORE_LENGTH = 1e-10


@dataclass
class View:
    """A view's standardised rows, its kernel, and where its point may lie."""

    rows: np.ndarray
    kernel: Kernel
    domain: Domain
    weights: np.ndarray | None = None  # of the rows; about 1 on average
    shrinkage: float = 0.0

    @cached_property
    def row_terms(self) -> Any:
        return self.kernel.row_terms(self.rows)

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The levelled kernel (n_points, n_rows), its derivative in x·u, and the levels."""
        argument = self.kernel.argument(points @ self.rows.T, self.row_terms)
        level = self.kernel.level(argument, points)
        return (*self.kernel.evaluate(argument, level), level)


def centre(scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Centre each row in place, and return one over its length; 0 if it is constant.

    Entries are also scaled by the root of their weight, so that products are weighted.
    """
    if weights is None:
        scores -= scores.sum(axis=1, keepdims=True) / scores.shape[1]
    else:
        scores -= (scores @ weights / weights.sum())[:, None]
        scores *= np.sqrt(weights)
    length = np.sqrt(np.vecdot(scores, scores))
    return (length >= MIN_SCORE_LENGTH) / (length + 1e-300)


def correlation(
    views: Sequence[View], points: Sequence[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """|corr(k(X, u), k(Y, v))| times the ridges' factors, for each pair of points, and its
    gradients in u and v."""
    scores, slopes, _ = zip(*map(View.evaluate, views, points), strict=True)
    weights = views[0].weights
    shrink = [centre(each, weights) for each in scores]
    rho = np.vecdot(*scores) * shrink[0] * shrink[1]
    gradients = []
    for own, other in ((0, 1), (1, 0)):
        # The part of the other score that this one does not explain. It is orthogonal to this
        # score and to a constant, so the level and the mean add nothing to the gradient.
        ratio = rho * shrink[own] / (shrink[other] + (rho == 0))
        residual = scores[other] - ratio[:, None] * scores[own]
        residual *= slopes[own] if weights is None else slopes[own] * np.sqrt(weights)
        factor = np.copysign(shrink[0] * shrink[1], rho)
        gradients.append((residual @ views[own].rows) * factor[:, None])
    values = np.abs(rho)
    for own, view in enumerate(views):
        if view.shrinkage:
            factor, log_gradient = _ridge(view, points[own])
            gradients[own] += values[:, None] * log_gradient
            values, gradients = values * factor[:, 0], [each * factor for each in gradients]
    return values, gradients


def _ridge(view: View, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """√((1 + s) var(Xu) / (var(Xu) + s ‖u‖²)) for a shrinkage s, and its logarithm's gradient.

    For the linear kernel that gives ridge CCA. Every kernel reads u through Xu alone, so s means
    the same for all, and leaves the length of u, which sets the kernel's shape, free.
    """
    projections, total = points @ view.rows.T, len(view.rows)
    if view.weights is not None:
        projections, total = projections * view.weights, view.weights.sum()
    covariances = projections @ view.rows / total
    variance = np.vecdot(covariances, points)[:, None].clip(0) + TINY
    squares = np.vecdot(points, points)[:, None] + TINY
    padded = variance + view.shrinkage * squares
    log_gradient = view.shrinkage / padded * (squares / variance * covariances - points)
    return np.sqrt((1 + view.shrinkage) * variance / padded), log_gradient


def regression_slopes(view: View, point: np.ndarray) -> np.ndarray:
    """The slope of every column on the projection view.rows @ point."""
    projection = view.rows @ point
    weighted = projection if view.weights is None else projection * view.weights
    size = weighted @ projection
    return weighted @ view.rows / size if size > 1e-20 * (point @ point) else np.zeros_like(point)


def deflate(rows: np.ndarray, projection: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The rows less what the projection explains of them."""
    explained = np.outer(projection, slopes)
    return np.subtract(rows, explained, out=explained)
