"""This module evaluates the kernels k(x, u) of a data row x and a point u, and their derivatives.

The kernel's values are the rows' scores. A correlation does not change if all the scores of a point
are multiplied by a positive constant. So each kernel is rescaled, to prevent overflow and
underflow. The number that sets a point's constant is called its `level`. Arrays have one row per
point and one column per data row.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from .._math.linalg import LARGEST


@dataclass(frozen=True)
class Polynomial:
    """Evaluate the kernel (x·u + coef0) ** degree. The linear kernel has degree 1."""

    degree: int
    coef0: float

    @property
    def is_scale_free(self) -> bool:
        """Return whether the length of u has no effect on a correlation."""
        return self.coef0 == 0 or self.degree == 1

    @property
    def start_length(self) -> float:
        """Return the length that a starting point is given."""
        return 1.0 if self.is_scale_free else self.coef0

    def row_terms(self, rows: np.ndarray) -> Any:
        """Return the part of the kernel's argument that does not depend on u."""
        return self.coef0

    def argument(self, products: np.ndarray, row_terms: Any) -> np.ndarray:
        """Return the argument of the power, from the products x·u."""
        return products + row_terms if self.coef0 else products

    def level(self, argument: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return, for each point, the number by which the argument is divided."""
        return np.sqrt(np.vecdot(points, points) + (self.coef0 or 1e-200))[:, None]

    def evaluate(self, argument: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rescaled kernel, and its derivative with respect to x·u."""
        base, slopes = argument * (1 / level), self.degree / level
        values = base
        for _ in range(self.degree - 1):  # several times faster than a power
            values, slopes = values * base, slopes * base
        return values, slopes

    def cap(self, argument: np.ndarray, level: np.ndarray) -> np.ndarray:
        """Return the argument, clipped so that the rescaled kernel stays under `LARGEST`."""
        limit = level * LARGEST ** (1 / self.degree)
        return argument.clip(-limit, limit)

    def to_unit_feature(self, points: np.ndarray, level: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the two terms that convert the rescaled kernel to k(x, u) / √k(u, u).

        The first is the logarithm of the conversion factor. The second is the part of the gradient
        in u of log(k(x, u) / √k(u, u)) that the derivative from `evaluate` leaves out.
        """
        return 0.0, -self.degree * points / level**2

    def gram(self, rows: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
        """Return the unscaled kernel matrix of `rows` with `others`, or with themselves."""
        return polynomial_kernel(rows, others, degree=self.degree, gamma=1, coef0=self.coef0)


@dataclass(frozen=True)
class RadialBasis:
    """Evaluate the kernel exp(-gamma ‖x - u‖²).

    The methods have the same roles as those of `Polynomial`. Here the argument is the exponent
    without its term in ‖u‖². The level is the largest argument of a point, and is subtracted.
    """

    gamma: float
    is_scale_free = False

    @property
    def start_length(self) -> float:
        """Return the length that a starting point is given."""
        return 0.25 / self.gamma

    def row_terms(self, rows: np.ndarray) -> Any:
        """Return -gamma ‖x‖² for each row, the term of the argument that does not depend on u."""
        return -self.gamma * np.vecdot(rows, rows)

    def argument(self, products: np.ndarray, row_terms: Any) -> np.ndarray:
        """Return 2 gamma x·u - gamma ‖x‖², from the products x·u."""
        return 2 * self.gamma * products + row_terms

    def level(self, argument: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return each point's largest argument over the rows."""
        return argument.max(axis=1, keepdims=True)

    def evaluate(self, argument: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rescaled kernel, and its derivative with respect to x·u."""
        values = np.exp(argument - level)
        return values, 2 * self.gamma * values

    def cap(self, argument: np.ndarray, level: np.ndarray) -> np.ndarray:
        """Return the argument, clipped so that the rescaled kernel stays under `LARGEST`."""
        return np.minimum(argument, level + np.log(LARGEST))

    def to_unit_feature(self, points: np.ndarray, level: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the two terms that `Polynomial.to_unit_feature` describes, for this kernel."""
        return level[:, 0] - self.gamma * np.vecdot(points, points), -2 * self.gamma * points

    def gram(self, rows: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
        """Return the unscaled kernel matrix of `rows` with `others`, or with themselves."""
        return rbf_kernel(rows, others, gamma=self.gamma)


Kernel = Polynomial | RadialBasis


def make_kernel(kernel: str, degree: int, coef0: float, gamma: float) -> Kernel:
    """Build the named kernel. A polynomial of degree 1 becomes the linear kernel."""
    if kernel == "rbf":
        return RadialBasis(gamma)
    if kernel == "linear" or degree == 1:
        return Polynomial(1, 0.0)
    return Polynomial(degree, coef0)
