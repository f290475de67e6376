"""This module defines the sets, or domains, in which the point u of a kernel k(x, u) may lie.

Each set also has the coordinates in which the ascent moves u. Arrays hold one point per row.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .kernels import Kernel, RadialBasis

TINY = 1e-150  # a guard against division by 0, whose square does not underflow
# This limits the slope ‖u‖ / coef0 of a polynomial kernel. To six digits, the kernel is a pure
# power above it, and linear below its inverse.
MAX_SLOPE = 1e6
MAX_WHITENED_WIDTH = 1000  # the most columns to whiten, as the time is cubic in them


def keep_largest(points: np.ndarray, count: int | None) -> np.ndarray:
    """Return the nearest points that have at most `count` non-zero entries."""
    if count is None or count >= points.shape[1]:
        return points
    kept = np.arange(len(points))[:, None], np.argpartition(-np.abs(points), count - 1)[:, :count]
    sparse = np.zeros_like(points)
    sparse[kept] = points[kept]
    return sparse


def project_l1(points: np.ndarray, radius: float) -> np.ndarray:
    """Return the nearest points in the l1 ball of this radius."""
    sizes = np.abs(points)
    # Sizes are measured from the largest one, so that the radius is not lost in rounding error
    # after a huge step.
    gaps = sizes - sizes.max(axis=1, keepdims=True)
    excess = np.cumsum(np.sort(gaps)[:, ::-1], axis=1) - radius
    threshold = (excess / np.arange(1, points.shape[1] + 1)).max(axis=1, keepdims=True)
    return np.copysign((gaps - threshold).clip(0, sizes), points)


def project_l2(points: np.ndarray, radius: float) -> np.ndarray:
    """Return the nearest points in the l2 ball of this radius."""
    return points * (radius / np.maximum(lengths(points), radius))


PROJECTIONS = {"l1": project_l1, "l2": project_l2}


def lengths(points: np.ndarray) -> np.ndarray:
    """Return the rows' Euclidean lengths as a column. They are never 0, so division is safe."""
    return np.sqrt(np.vecdot(points, points) + TINY**2)[:, None]


@dataclass(frozen=True)
class Domain(ABC):
    """Describe a set of allowed points u, and the coordinates in which the ascent moves them.

    The coordinates are u itself unless a subclass converts them.
    """

    n_nonzero: int | None

    @property
    def is_constrained(self) -> bool:
        """Return whether sparsity or a ball constrains u, so that a gradient can leave the set."""
        return bool(self.n_nonzero) or ball_radius(self) < np.inf

    @abstractmethod
    def project(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the nearest coordinates that lie in the set."""

    def to_points(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert coordinates to points u."""
        return coordinates

    def from_points(self, points: np.ndarray) -> np.ndarray:
        """Convert points u to coordinates."""
        return points

    def pull_back(self, coordinates: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Convert a gradient in u to a gradient in the coordinates."""
        return gradient


class Sphere(Domain):
    """Restrict u to unit vectors, for a kernel whose correlations ignore the length of u."""

    def project(self, coordinates: np.ndarray) -> np.ndarray:
        sparse = keep_largest(coordinates, self.n_nonzero)
        return sparse / lengths(sparse)


@dataclass(frozen=True)
class Ball(Domain):
    """Restrict u to an l1 or l2 ball."""

    norm: str
    radius: float

    def project(self, coordinates: np.ndarray) -> np.ndarray:
        return PROJECTIONS[self.norm](keep_largest(coordinates, self.n_nonzero), self.radius)


@dataclass(frozen=True)
class Polar(Domain):
    """Write u as coef0 tan(angle) w, for a polynomial kernel with a constant.

    The coordinates are the direction w and then the angle. Without a ball, w is a unit vector; with
    one, it lies in the unit ball.

    (x·u + coef0) ** degree tends to a line as u shrinks, and to a pure power as it grows. Both
    limits are common optima, which an ascent in u approaches only slowly. In terms of the angle
    they are ordinary points.
    """

    coef0: float
    norm: str = "l2"
    radius: float = np.inf

    def project(self, coordinates: np.ndarray) -> np.ndarray:
        direction, angle = keep_largest(coordinates[:, :-1], self.n_nonzero), coordinates[:, -1:]
        if self.radius == np.inf:
            return np.concatenate([direction / lengths(direction), angle], axis=1)
        limit = np.arctan(self.radius / self.coef0)
        return np.hstack([PROJECTIONS[self.norm](direction, 1.0), angle.clip(-limit, limit)])

    def to_points(self, coordinates: np.ndarray) -> np.ndarray:
        return self.coef0 * self._slopes(coordinates) * coordinates[:, :-1]

    def from_points(self, points: np.ndarray) -> np.ndarray:
        length = lengths(points)
        if self.radius < np.inf and self.norm == "l1":
            length = np.abs(points).sum(axis=1, keepdims=True) + TINY
        return np.hstack([points / length, np.arctan(length / self.coef0)])

    def pull_back(self, coordinates: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        slopes, direction = self._slopes(coordinates), coordinates[:, :-1]
        outward = np.vecdot(gradient, direction)[:, None]
        if self.radius == np.inf:
            gradient = gradient - outward * direction  # w keeps its length
        return self.coef0 * np.concatenate([slopes * gradient, (1 + slopes**2) * outward], axis=1)

    def _slopes(self, coordinates: np.ndarray) -> np.ndarray:
        """Return tan(angle), with its size limited by `MAX_SLOPE`, its inverse and the ball."""
        slopes, steepest = np.tan(coordinates[:, -1:]), min(MAX_SLOPE, self.radius / self.coef0)
        return np.copysign(np.minimum(np.maximum(np.abs(slopes), 1 / MAX_SLOPE), steepest), slopes)


@dataclass(frozen=True)
class Whitened(Domain):
    """Express another domain in coordinates in which the view's columns are uncorrelated.

    That changes the path of the ascent and not the optimum. It keeps correlated columns from
    slowing the ascent.
    """

    inner: Domain
    factor: np.ndarray  # the covariance is factor @ factor.T
    inverse: np.ndarray  # the inverse of `factor`

    def project(self, coordinates: np.ndarray) -> np.ndarray:
        return self.inner.project(coordinates)

    def to_points(self, coordinates: np.ndarray) -> np.ndarray:
        return self.inner.to_points(coordinates) @ self.inverse

    def from_points(self, points: np.ndarray) -> np.ndarray:
        return self.inner.from_points(points @ self.factor)

    def pull_back(self, coordinates: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return self.inner.pull_back(coordinates, gradient @ self.inverse.T)


def ball_radius(domain: Domain) -> float:
    """Return the radius of the domain's ball, or infinity if it has none."""
    return domain.radius if isinstance(domain, Ball | Polar) else np.inf


def whiten(domain: Domain, rows: np.ndarray, shrinkage: float = 0.0) -> Domain:
    """Return the domain in coordinates that whiten these centred rows.

    The covariance gets a ridge of at least `shrinkage`. A domain with sparsity or a ball is
    returned unchanged, because those constraints apply to the original coordinates. So is one with
    more columns than rows, or than `MAX_WHITENED_WIDTH`.
    """
    n_rows, width = rows.shape
    if domain.is_constrained or width > min(n_rows, MAX_WHITENED_WIDTH):
        return domain
    # With fewer rows per column the small eigenvalues are noisier, so the ridge is larger.
    ridge = max((width / n_rows) ** 3, shrinkage, 1e-8)
    factor = np.linalg.cholesky((rows.T @ rows / n_rows + ridge * np.eye(width)) / (1 + ridge))
    return Whitened(None, domain, factor, np.linalg.inv(factor))


def make_domain(
    kernel: Kernel, width: int, norm: str, radius: float | None, n_nonzero: int | None
) -> Domain:
    """Build the domain that suits this kernel and the user's constraints on the point.

    A scale-free kernel ignores `norm` and `radius`. An RBF kernel is given a ball even if `radius`
    is None.
    """
    n_nonzero = None if n_nonzero is None or n_nonzero >= width else n_nonzero
    if kernel.is_scale_free:
        return Sphere(n_nonzero)
    if isinstance(kernel, RadialBasis):
        # Without a ball, a far-off u lets a few extreme rows dominate the score.
        return Ball(n_nonzero, norm, radius or max(0.5 / kernel.gamma, width**0.5))
    return Polar(n_nonzero, kernel.coef0, norm, radius or np.inf)
