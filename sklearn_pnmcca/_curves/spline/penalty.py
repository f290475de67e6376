"""This module defines the penalty that regularises the spline curves.

A curve's heights are its coefficients on the I-spline basis functions, and the prior is the curve
toward which it is pulled. The gradients and curvatures here are half those of the penalty's value.
"""

from dataclasses import dataclass

import numpy as np

# The roughness is scaled by the number of basis functions per column over this number, so that a
# smoothing gives the same curve in a basis of any size.
REFERENCE_SIZE = 48
# The weight of the entropy penalty is interpolated between these values at these smoothings.
# Without that penalty, curves jump at one row and components collapse. But it also mistakes a heavy
# tail for such a jump, so it is weaker at the lowest smoothings, and held-out rows choose.
ENTROPY_WEIGHTS, AT_SMOOTHINGS = (2.5, 20.0), (1.0, 3.0)


class Penalty:
    """Penalise a rough departure from the prior, and a curve with less entropy than the prior.

    The loss is a Gaussian estimate of mutual information, which overrates a curve that flattens
    most rows and stretches a few. Such a curve has a high negentropy: the log of its standard
    deviation less the mean log of its slope, which is the Jacobian term of the likelihood.
    """

    def __init__(
        self, prior: np.ndarray, smoothing: float, basis_means: np.ndarray, n_rows: float
    ) -> None:
        """Set up the penalty around the log heights `prior`, (n_columns, size).

        `basis_means` holds the basis functions' means over the rows, and `n_rows` is the effective
        sample size. A `smoothing` of 0 turns off both terms.
        """
        self.prior = prior
        self.roughness = smoothing / n_rows * prior.shape[1] / REFERENCE_SIZE
        weight = float(np.interp(smoothing, AT_SMOOTHINGS, ENTROPY_WEIGHTS))
        self._root_weight = weight**0.5 if smoothing else 0.0
        # A basis function is nearly a step, so its mean p is the fraction of rows above it, and
        # its variance is about p (1 - p).
        self._deviations = np.sqrt(np.maximum(basis_means * (1 - basis_means), 1e-12))
        ones = np.ones((len(prior), 1))
        above = np.concatenate([ones, basis_means, 0 * ones], axis=1)
        under = np.maximum(above[:, :-2] - above[:, 2:], 1e-12)
        self._shares = under / under.sum(axis=1, keepdims=True)
        self._allowed = self._negentropy(prior)[0]

    def at(self, log_heights: np.ndarray) -> "LocalPenalty":
        """Return the terms of the penalty at these log heights."""
        negentropy, slope = self._negentropy(log_heights)
        excess = np.maximum(negentropy - self._allowed, 0) * self._root_weight
        slope *= (excess > 0) * self._root_weight
        deviation = log_heights - self.prior
        return LocalPenalty(self.roughness, deviation[:, 1:] - deviation[:, :-1], excess, slope)

    def _negentropy(self, log_heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each curve's approximate negentropy, up to a constant, and its gradient."""
        parts = np.exp(log_heights) * self._deviations
        scale = parts.sum(axis=1, keepdims=True)
        mean_log_slope = (self._shares * log_heights).sum(axis=1, keepdims=True)
        return np.log(scale) - mean_log_slope, parts / scale - self._shares


@dataclass
class LocalPenalty:
    """Hold the penalty at one point, which is ``roughness * |differences|² + |excess|²``."""

    roughness: float
    differences: np.ndarray  # (n_columns, size - 1): first differences of log heights less prior
    excess: np.ndarray  # (n_columns, 1): negentropy beyond the prior's, times its weight's root
    slope: np.ndarray  # (n_columns, size): the gradient of the excess

    @property
    def value(self) -> float:
        rough = np.vdot(self.differences, self.differences)
        return float(self.roughness * rough + np.vdot(self.excess, self.excess))

    def gradient(self) -> np.ndarray:
        """Return half the gradient of the penalty in the log heights, (n_columns, size)."""
        total, pulls = self.slope * self.excess, self.roughness * self.differences
        total[:, 1:] += pulls
        total[:, :-1] -= pulls
        return total

    def curvature(self) -> np.ndarray:
        """Return each column's Gauss-Newton matrix, (n_columns, size, size)."""
        steps = np.diff(np.eye(self.slope.shape[1]))
        return self.slope[:, None] * self.slope[..., None] + self.roughness * steps @ steps.T
