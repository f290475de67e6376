"""This module computes the objective of GradKCCA, and deflates a view between components.

A row x has the kernel score k(x, u), where u is its view's point. The objective is the absolute
correlation between the two views' kernel scores, times a ridge factor for each view, which is the
multiplier by which shrinkage changes the correlation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .domains import TINY, Domain
from .kernels import Kernel

# A centred score vector shorter than this counts as constant. It is rounding error, such as what
# remains of an earlier component after deflation.
MIN_SCORE_LENGTH = 1e-10


@dataclass
class View:
    """Hold a view's standardised rows, its kernel, and the domain of its point."""

    rows: np.ndarray
    kernel: Kernel
    domain: Domain
    weights: np.ndarray | None = None  # the rows' weights, about 1 on average
    shrinkage: float = 0.0

    @cached_property
    def row_terms(self) -> Any:
        """Return the terms of the kernel's argument that do not depend on the point."""
        return self.kernel.row_terms(self.rows)

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rescaled kernel, its derivative with respect to x·u, and the levels.

        The kernel has the shape (n_points, n_rows). A point's level sets how it was rescaled.
        """
        argument = self.kernel.argument(points @ self.rows.T, self.row_terms)
        level = self.kernel.level(argument, points)
        return (*self.kernel.evaluate(argument, level), level)


def centre(scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Centre each row of `scores` in place, and return one over its length, or 0 if it is constant.

    `scores` is (n_points, n_rows). Each entry is also multiplied by the square root of its data
    row's weight, so that inner products are weighted.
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
    """Return the objective for each pair of points (u, v), and its gradients in u and in v.

    The objective is |corr(k(X, u), k(Y, v))| times each view's ridge factor.
    """
    scores, slopes, _ = zip(*map(View.evaluate, views, points), strict=True)
    weights = views[0].weights
    inverse_norms = [centre(each, weights) for each in scores]
    rho = np.vecdot(*scores) * inverse_norms[0] * inverse_norms[1]
    gradients = []
    for own, other in ((0, 1), (1, 0)):
        # The residual is the part of the other score that this one does not explain. It is
        # orthogonal to this score and to a constant, so the rescaling and the centring add nothing
        # to the gradient.
        ratio = rho * inverse_norms[own] / (inverse_norms[other] + (rho == 0))
        residual = scores[other] - ratio[:, None] * scores[own]
        residual *= slopes[own] if weights is None else slopes[own] * np.sqrt(weights)
        factor = np.copysign(inverse_norms[0] * inverse_norms[1], rho)
        gradients.append((residual @ views[own].rows) * factor[:, None])
    values = np.abs(rho)
    for own, view in enumerate(views):
        if view.shrinkage:
            factor, log_gradient = _ridge(view, points[own])
            gradients[own] += values[:, None] * log_gradient
            values, gradients = values * factor[:, 0], [each * factor for each in gradients]
    return values, gradients


def _ridge(view: View, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the factor by which shrinkage scales the correlation, and the gradient of its log.

    For a shrinkage s, the factor is √((1 + s) var(Xu) / (var(Xu) + s ‖u‖²)). With the linear kernel
    that gives ridge CCA. Every kernel depends on u through Xu alone, so s means the same for all.
    The factor ignores the length of u, which stays free to set the kernel's shape.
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
    """Return the slope of every column's regression on the projection `view.rows @ point`.

    The slopes are 0 if the projection vanishes.
    """
    projection = view.rows @ point
    weighted = projection if view.weights is None else projection * view.weights
    size = weighted @ projection
    return weighted @ view.rows / size if size > 1e-20 * (point @ point) else np.zeros_like(point)


def deflate(rows: np.ndarray, projection: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return the residuals of the rows after their regression on the projection."""
    explained = np.outer(projection, slopes)
    return np.subtract(rows, explained, out=explained)
