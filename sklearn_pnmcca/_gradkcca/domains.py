"""Where a view's point u may lie, and the coordinates in which the ascent moves it.

Arrays hold one candidate per row.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .kernels import Kernel, RadialBasis

TINY = 1e-150
# Past this slope, or its inverse, a polynomial is a pure power, or a line, to six digits.
MAX_SLOPE = 1e6
MAX_WHITENED_WIDTH = 1000


def keep_largest(points: np.ndarray, count: int | None) -> np.ndarray:
    """The nearest points with at most `count` non-zero entries."""
    if count is None or count >= points.shape[1]:
        return points
    kept = np.arange(len(points))[:, None], np.argpartition(-np.abs(points), count - 1)[:, :count]
    sparse = np.zeros_like(points)
    sparse[kept] = points[kept]
    return sparse


def project_l1(points: np.ndarray, radius: float) -> np.ndarray:
    sizes = np.abs(points)
    # Measured from the largest entry, so that a huge step does not round the radius away.
    gaps = sizes - sizes.max(axis=1, keepdims=True)
    excess = np.cumsum(np.sort(gaps)[:, ::-1], axis=1) - radius
    threshold = (excess / np.arange(1, points.shape[1] + 1)).max(axis=1, keepdims=True)
    return np.copysign((gaps - threshold).clip(0, sizes), points)


def project_l2(points: np.ndarray, radius: float) -> np.ndarray:
    return points * (radius / np.maximum(lengths(points), radius))


PROJECTIONS = {"l1": project_l1, "l2": project_l2}


def lengths(points: np.ndarray) -> np.ndarray:
    """A column of Euclidean lengths, safe to divide by."""
    return np.sqrt(np.vecdot(points, points) + TINY**2)[:, None]


@dataclass(frozen=True)
class Domain(ABC):
    """A set of points u. The coordinates are u itself unless a subclass says otherwise."""

    n_nonzero: int | None

    @property
    def has_edges(self) -> bool:
        """Whether a gradient can point out of the set."""
        return bool(self.n_nonzero) or ball_radius(self) < np.inf

    @abstractmethod
    def project(self, coordinates: np.ndarray) -> np.ndarray:
        """The nearest coordinates that lie in the set."""

    def to_points(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates

    def from_points(self, points: np.ndarray) -> np.ndarray:
        return points

    def pull_back(self, coordinates: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """A gradient in u, as a gradient in the coordinates."""
        return gradient


class Sphere(Domain):
    """Unit vectors, for a kernel to which the length of u means nothing."""

    def project(self, coordinates: np.ndarray) -> np.ndarray:
        sparse = keep_largest(coordinates, self.n_nonzero)
        return sparse / lengths(sparse)


@dataclass(frozen=True)
class Ball(Domain):
    """An l1 or l2 ball."""

    norm: str
    radius: float

    def project(self, coordinates: np.ndarray) -> np.ndarray:
        return PROJECTIONS[self.norm](keep_largest(coordinates, self.n_nonzero), self.radius)


@dataclass(frozen=True)
class Polar(Domain):
    """u = coef0 tan(angle) w, for a polynomial with a constant. The angle comes last.

    (x·u + coef0) ** degree tends to a line as u shrinks and to a pure power as it grows. Both
    limits are common optima, which an ascent in u only creeps toward. In the angle they are
    ordinary points. Without a ball, w is a unit vector; with one, it lies in the unit ball.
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
        slopes, steepest = np.tan(coordinates[:, -1:]), min(MAX_SLOPE, self.radius / self.coef0)
        return np.copysign(np.minimum(np.maximum(np.abs(slopes), 1 / MAX_SLOPE), steepest), slopes)


@dataclass(frozen=True)
class Whitened(Domain):
    """Another domain, laid out in coordinates in which the view's columns are uncorrelated.

    That changes the path of the ascent and not the optimum: correlated columns no longer slow it.
    """

    inner: Domain
    factor: np.ndarray  # the covariance is factor @ factor.T
    inverse: np.ndarray

    def project(self, coordinates: np.ndarray) -> np.ndarray:
        return self.inner.project(coordinates)

    def to_points(self, coordinates: np.ndarray) -> np.ndarray:
        return self.inner.to_points(coordinates) @ self.inverse

    def from_points(self, points: np.ndarray) -> np.ndarray:
        return self.inner.from_points(points @ self.factor)

    def pull_back(self, coordinates: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return self.inner.pull_back(coordinates, gradient @ self.inverse.T)


def ball_radius(domain: Domain) -> float:
    return domain.radius if isinstance(domain, Ball | Polar) else np.inf


def whiten(domain: Domain, rows: np.ndarray, shrinkage: float = 0.0) -> Domain:
    """The domain whitened for these centred rows, unless its constraints are Euclidean."""
    n_rows, width = rows.shape
    if domain.has_edges or width > min(n_rows, MAX_WHITENED_WIDTH):
        return domain
    # The fewer rows per column, the more of the small eigenvalues is noise.
    ridge = max((width / n_rows) ** 3, shrinkage, 1e-8)
    factor = np.linalg.cholesky((rows.T @ rows / n_rows + ridge * np.eye(width)) / (1 + ridge))
    return Whitened(None, domain, factor, np.linalg.inv(factor))


def make_domain(
    kernel: Kernel, width: int, norm: str, radius: float | None, n_nonzero: int | None
) -> Domain:
    n_nonzero = None if n_nonzero is None or n_nonzero >= width else n_nonzero
    if kernel.is_scale_free:
        return Sphere(n_nonzero)
    if isinstance(kernel, RadialBasis):
        # Without a ball, a far-off u lets a few extreme rows carry the score.
        return Ball(n_nonzero, norm, radius or max(0.5 / kernel.gamma, width**0.5))
    return Polar(n_nonzero, kernel.coef0, norm, radius or np.inf)
