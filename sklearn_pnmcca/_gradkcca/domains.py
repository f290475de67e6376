"""Where a view's point u may lie, and the coordinates in which the ascent moves it.

Arrays hold one candidate per row.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .kernels import Kernel, RadialBasis

TINY = 1e-150
# Past these slopes a polynomial is a line, or a pure power, to six digits.
SLOPE_RANGE = (1e-6, 1e6)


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


def lengths(points: np.ndarray) -> np.ndarray:
    """A column of Euclidean lengths, safe to divide by."""
    return np.sqrt(np.vecdot(points, points) + TINY**2)[:, None]


@dataclass(frozen=True)
class Domain(ABC):
    """A set of points u. The coordinates are u itself unless a subclass says otherwise."""

    n_nonzero: int | None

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
        project = project_l1 if self.norm == "l1" else project_l2
        return project(keep_largest(coordinates, self.n_nonzero), self.radius)


@dataclass(frozen=True)
class Unbounded(Sphere):
    """All of space, as u = coef0 tan(angle) w with a unit vector w; the angle comes last.

    (x·u + coef0) ** degree tends to a line as u shrinks and to a pure power as it grows. Both
    limits are common optima, which an ascent in u only creeps toward. In the angle they are
    ordinary points.
    """

    coef0: float

    def project(self, coordinates: np.ndarray) -> np.ndarray:
        return np.concatenate([super().project(coordinates[:, :-1]), coordinates[:, -1:]], axis=1)

    def to_points(self, coordinates: np.ndarray) -> np.ndarray:
        return self.coef0 * self._slopes(coordinates) * coordinates[:, :-1]

    def from_points(self, points: np.ndarray) -> np.ndarray:
        length = lengths(points)
        return np.hstack([points / length, np.arctan(length / self.coef0)])

    def pull_back(self, coordinates: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        slopes, direction = self._slopes(coordinates), coordinates[:, :-1]
        outward = np.vecdot(gradient, direction)[:, None]
        sideways = slopes * (gradient - outward * direction)
        return self.coef0 * np.concatenate([sideways, (1 + slopes**2) * outward], axis=1)

    def _slopes(self, coordinates: np.ndarray) -> np.ndarray:
        slopes = np.tan(coordinates[:, -1:])
        return np.copysign(np.abs(slopes).clip(*SLOPE_RANGE), slopes)


def make_domain(
    kernel: Kernel, width: int, norm: str, radius: float | None, n_nonzero: int | None
) -> Domain:
    n_nonzero = None if n_nonzero is None or n_nonzero >= width else n_nonzero
    if kernel.is_scale_free:
        return Sphere(n_nonzero)
    if radius is not None:
        return Ball(n_nonzero, norm, radius)
    if isinstance(kernel, RadialBasis):
        # Without a ball, a far-off u lets a few extreme rows carry the score.
        return Ball(n_nonzero, norm, max(0.5 / kernel.gamma, width**0.5))
    return Unbounded(n_nonzero, kernel.coef0)
