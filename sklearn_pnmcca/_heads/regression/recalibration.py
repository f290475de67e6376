"""This module recalibrates predictions on held-out rows, by a non-decreasing function.

The function maps a prediction to the mean observed value of the rows with that prediction. It turns
the median of a skewed column into its mean, and flattens a linear prediction where the column
levels off. Each correction is shrunk according to its own variance (a non-negative garrote), so a
prediction that needs none is left alone.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri

from ..._data.marginals import MIN_COUNT
from ..._math.interpolation import interpolate
from ..._selection.rank import CRITICAL_Z

STEEP = 2 / 3  # the slope of observed on predicted values above which an end does not level off
END_SHARE = 0.2  # the fraction of the rows, at each end, that set the slope past it


class Recalibration(NamedTuple):
    """Map each column's predictions to calibrated means, by a piecewise linear function."""

    knots: np.ndarray  # (n_columns, n_knots): the predictions at which the pieces join
    values: np.ndarray  # the calibrated means at the knots
    keeps_rising: np.ndarray  # (2, n_columns): the ends where a column clearly does not level off
    leverage: np.ndarray  # per column, the mean weight of a row's value in its own result

    @classmethod
    def fit(cls, predicted: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> Self:
        """Fit the function of each column to held-out predictions.

        `observed` may have missing values, and `weights` are the rows' weights. The rows are binned
        by their prediction, and each bin is corrected by its shrunken mean error. Past the outer
        bins, the slope is kept between 0 and 1.
        """
        order = np.ascontiguousarray(predicted.T).argsort()
        fitted, errors = (
            np.take_along_axis(a.T, order, 1) for a in (predicted, observed - predicted)
        )
        weights, errors = np.where(np.isnan(errors), 1e-12, weights[order]), np.nan_to_num(errors)
        totals, sums, bias, noise = (
            np.add.reduceat(each, _bins(len(predicted)), axis=1)
            for each in (weights, weights * fitted, weights * errors, (weights * errors) ** 2)
        )
        knots = sums / totals
        # Some of so many bins are biased by chance. The corrections therefore apply in full only if
        # a joint test of all the bins is significant.
        z = np.sum(bias**2 / (noise + 1e-300) - 1, axis=1) / np.sqrt(2 * bias.shape[1])
        shrinkage = (z / CRITICAL_Z).clip(0, 1)
        values = _isotonic(knots + shrinkage[:, None] * garrote(bias, noise) / totals, totals)
        # By Stein's lemma, the degrees of freedom are the garrote's slopes.
        freedom = ((bias**2 > noise) * (1 + noise / np.maximum(bias**2, noise + 1e-300))).sum(
            axis=1
        )
        size = max(round(END_SHARE * len(predicted)), MIN_COUNT)
        ends = slice(size), slice(-size, None)
        slope, noise = np.stack(
            [_error_slope(fitted[:, a], errors[:, a], weights[:, a]) for a in ends], 1
        )
        margin = 2 * np.sqrt(noise)
        low, high = (1 + garrote(slope, margin**2)).clip(0, 1)  # A steeper slope would be a guess.
        return cls(
            np.column_stack([knots[:, 0] - 1, knots, knots[:, -1] + 1]),
            np.column_stack([values[:, 0] - low, values, values[:, -1] + high]),
            1 + slope - margin > STEEP,
            shrinkage * freedom / (~np.isnan(observed)).sum(axis=0).clip(min=1),
        )

    def __call__(self, predicted: np.ndarray) -> np.ndarray:
        return interpolate(predicted, self.knots, self.values)


def _bins(n_rows: int) -> np.ndarray:
    """Return the index at which each bin of the sorted rows starts.

    The edges are evenly spaced in normal scores, and leave `MIN_COUNT` rows in each outer bin.
    """
    reach = ndtri(min(MIN_COUNT / n_rows, 0.5))
    inner = n_rows * ndtr(np.linspace(reach, -reach, int(2 * n_rows ** (1 / 3)) - 1))
    return np.unique(np.r_[0, inner].round().astype(int))


def _error_slope(fitted: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each column's slope of the errors on the predictions, and its variance.

    All three arguments have the shape (n_columns, n_rows).
    """
    fitted, errors = (a - np.average(a, 1, weights, keepdims=True) for a in (fitted, errors))
    pulls = weights * fitted / ((weights * fitted**2).sum(axis=1, keepdims=True) + 1e-100)
    slope = (pulls * errors).sum(axis=1)
    return np.array([slope, ((pulls * (errors - slope[:, None] * fitted)) ** 2).sum(axis=1)])


def garrote(estimate: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Shrink an estimate by the non-negative garrote. It becomes 0 within a standard error of 0."""
    return estimate * (1 - variance / np.maximum(estimate**2, variance + 1e-300))


def _isotonic(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Replace each row of `values`, in place, by its weighted isotonic regression."""
    if (falls := (np.diff(values) < 0).any(axis=1)).any():
        # Each row is shifted above the one before, so that one call serves them all.
        least, extent = values[falls].min(axis=1)[:, None], np.ptp(values[falls], axis=1)[:, None]
        lifts = 2 * np.arange(falls.sum())[:, None]
        lifted = (values[falls] - least) / extent + lifts
        pooled = isotonic_regression(lifted.ravel(), weights=weights[falls].ravel()).x
        values[falls] = least + extent * (pooled.reshape(lifted.shape) - lifts)
    return values
