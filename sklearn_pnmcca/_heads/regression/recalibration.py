"""A rising map from a prediction to the mean of what held-out rows with that prediction had.

It is what turns the median of a skewed column into its mean, and what bends a straight line where
the column levels off. Each correction is shrunk by its own noise (a non-negative garrote), so a
prediction that needs none is left alone.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri

from ..._data.marginals import MIN_COUNT
from ..._math.interpolation import interpolate
from ..._selection.rank import CRITICAL_Z

STEEP = 2 / 3
END_SHARE = 0.2  # of the rows, which set the slope past each end


class Recalibration(NamedTuple):
    knots: np.ndarray  # (n_columns, n_knots)
    values: np.ndarray
    keeps_up: np.ndarray  # (2, n_columns): the ends at which a column clearly does not level off
    leverage: np.ndarray  # per column, the mean share of a row's value that its result takes up

    @classmethod
    def fit(cls, predicted: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> Self:
        """`observed` may have gaps."""
        order = np.ascontiguousarray(predicted.T).argsort()
        levels, errors = (
            np.take_along_axis(a.T, order, 1) for a in (predicted, observed - predicted)
        )
        weights, errors = np.where(np.isnan(errors), 1e-12, weights[order]), np.nan_to_num(errors)
        totals, sums, bias, noise = (
            np.add.reduceat(each, _bins(len(predicted)), axis=1)
            for each in (weights, weights * levels, weights * errors, (weights * errors) ** 2)
        )
        knots = sums / totals
        # Among so many bins, some are off by chance. So all must be off clearly, taken together.
        excess = np.sum(bias**2 / (noise + 1e-300) - 1, axis=1) / np.sqrt(2 * bias.shape[1])
        trust = (excess / CRITICAL_Z).clip(0, 1)
        values = _rising(knots + trust[:, None] * garrote(bias, noise) / totals, totals)
        # By Stein's lemma, the degrees of freedom are the garrote's slopes.
        freedom = ((bias**2 > noise) * (1 + noise / np.maximum(bias**2, noise + 1e-300))).sum(
            axis=1
        )
        size = max(round(END_SHARE * len(predicted)), MIN_COUNT)
        ends = slice(size), slice(-size, None)
        tilt, noise = np.stack([_tilt(levels[:, a], errors[:, a], weights[:, a]) for a in ends], 1)
        doubt = 2 * np.sqrt(noise)
        low, high = (1 + garrote(tilt, doubt**2)).clip(0, 1)  # a steeper slope would be a guess
        return cls(
            np.column_stack([knots[:, 0] - 1, knots, knots[:, -1] + 1]),
            np.column_stack([values[:, 0] - low, values, values[:, -1] + high]),
            1 + tilt - doubt > STEEP,
            trust * freedom / (~np.isnan(observed)).sum(axis=0).clip(min=1),
        )

    def __call__(self, predicted: np.ndarray) -> np.ndarray:
        return interpolate(predicted, self.knots, self.values)


def _bins(n_rows: int) -> np.ndarray:
    """Their first rows: evenly spaced in normal scores, with a handful of rows at each end."""
    reach = ndtri(min(MIN_COUNT / n_rows, 0.5))
    inner = n_rows * ndtr(np.linspace(reach, -reach, int(2 * n_rows ** (1 / 3)) - 1))
    return np.unique(np.r_[0, inner].round().astype(int))


def _tilt(levels: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The slope of the errors on the predictions, and its variance."""
    levels, errors = (a - np.average(a, 1, weights, keepdims=True) for a in (levels, errors))
    pulls = weights * levels / ((weights * levels**2).sum(axis=1, keepdims=True) + 1e-100)
    tilt = (pulls * errors).sum(axis=1)
    return np.array([tilt, ((pulls * (errors - tilt[:, None] * levels)) ** 2).sum(axis=1)])


def garrote(estimate: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return estimate * (1 - variance / np.maximum(estimate**2, variance + 1e-300))


def _rising(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if (falls := (np.diff(values) < 0).any(axis=1)).any():
        # Each line is lifted clear of the one before, so that one call serves them all.
        least, extent = values[falls].min(axis=1)[:, None], np.ptp(values[falls], axis=1)[:, None]
        lifts = 2 * np.arange(falls.sum())[:, None]
        lifted = (values[falls] - least) / extent + lifts
        pooled = isotonic_regression(lifted.ravel(), weights=weights[falls].ravel()).x
        values[falls] = least + extent * (pooled.reshape(lifted.shape) - lifts)
    return values
