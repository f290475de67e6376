"""The distribution around a predicted mean: held-out errors, on the scale that evens them out."""

from collections.abc import Sequence
from math import isqrt
from typing import Self

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.special import ndtr, ndtri

from ..._heads.components.projection import EXTRAPOLATION_ERROR
from ..._io.rows import Rows
from ..._math.interpolation import interpolate
from ..._utils.persistence import saved
from .scales import NORMAL_SCORES, STRAIGHT, UNDISTORTED

JUDGED = (0.05, 0.95)  # the quantiles by which a scale is chosen
ROUNDING = 1e-6  # of the range, as a mean is saved in float32


@saved("Spread")
class Spread:
    """Of rows without gaps. Each column's errors are taken on one of the `lines` of `Scales`."""

    scale: np.ndarray  # straight, in normal scores, or undistorted
    scores: np.ndarray  # the normal ones, at which all columns have
    errors: np.ndarray  # these quantiles
    variances: np.ndarray  # of the undistorted errors

    @classmethod
    def fit(
        cls, lines: Sequence[np.ndarray], predicted: np.ndarray, rows: Rows, blur: np.ndarray
    ) -> Self:
        """`blur` is the variance that a row's gaps add to its undistorted errors."""
        knots, observed, weights = lines[STRAIGHT], rows.cells, rows.relative_weights
        errors = [interpolate(observed, knots, a) - interpolate(predicted, knots, a) for a in lines]
        variances, scores = (
            _variances(errors[UNDISTORTED], weights, blur),
            _even_scores(len(predicted)),
        )
        by_unit = coo_array((weights, (rows.unit_numbers, np.arange(len(weights))))).tocsr()
        n_independent, candidates, losses = _effective_rows(errors[UNDISTORTED], by_unit), [], []
        for scale, own in enumerate(errors):
            quantiles = _quantiles(
                own / np.sqrt(1 + blur / variances), weights, n_independent, scores
            )
            spread = cls(np.full(len(knots), scale), scores, quantiles, variances)
            ends = spread.quantiles(lines, predicted, blur, JUDGED)
            candidates.append(quantiles)
            losses.append(by_unit @ sum(map(_pinball, JUDGED, observed - ends)))
        # Another scale must gain a standard error over the normal scores.
        extra = np.array(losses) - losses[NORMAL_SCORES]
        margins = extra.sum(axis=1) + np.linalg.norm(extra, axis=1)
        best = np.where(margins.min(0) < 0, margins.argmin(0), NORMAL_SCORES)
        chosen = np.array(candidates, np.float32)[best, np.arange(len(best))]
        return cls(best, scores, chosen, variances)

    def quantiles(
        self,
        lines: Sequence[np.ndarray],
        mean: np.ndarray,
        blur: np.ndarray,
        levels: Sequence[float],
    ) -> np.ndarray:
        """(n_levels, n_rows, n_columns)"""
        knots, table = lines[STRAIGHT], self.errors
        line = np.array(lines)[self.scale, np.arange(len(knots))]
        wanted = ndtri(levels)[:, None].repeat(len(table), axis=1)
        errors = interpolate(wanted, np.broadcast_to(self.scores, table.shape), table)
        centre = interpolate(mean, knots, line)
        widening = np.sqrt(1 + blur / self.variances)
        ends = np.array([interpolate(centre + widening * e, line, knots) for e in errors])
        # No held-out row has tried the part of a mean that lies past the training range.
        doubt = ROUNDING + EXTRAPOLATION_ERROR * np.abs(mean - mean.clip(0, 1))
        return ends + wanted[:, None] * doubt


def _variances(errors: np.ndarray, weights: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """Those at which the squared errors match their variance plus the blur, on average."""
    squares, total = np.nan_to_num(errors**2), weights @ ~np.isnan(errors) + 1e-300
    variances = weights @ squares / total + 1e-24
    for _ in range(10 if blur.any() else 0):
        variances = weights @ (squares / (1 + blur / variances)) / total + 1e-24
    return variances


def _even_scores(n_rows: int) -> np.ndarray:
    """From the least of so many errors to the greatest, and then twice as far."""
    reach = -ndtri(1 / (max(n_rows, 2) + 1))
    return reach * np.r_[-2, np.linspace(-1, 1, isqrt(n_rows) // 2 * 2 + 3), 2]


def _effective_rows(errors: np.ndarray, by_unit: csr_array) -> np.ndarray:
    """Per column, as many independent rows as would fix its median error equally well."""
    seen = ~np.isnan(errors)
    signs = np.sign(np.nan_to_num(errors - np.ma.median(np.ma.masked_invalid(errors), 0).data))
    alone = (by_unit.power(2) @ seen).sum(axis=0)
    # One design effect serves all columns, as each one's own is noisy.
    effect = ((by_unit @ signs) ** 2).sum() / ((by_unit.power(2) @ signs**2).sum() + 1e-300)
    return (by_unit @ seen).sum(axis=0) ** 2 / (alone * max(effect, 1) + 1e-300)


def _quantiles(
    errors: np.ndarray, weights: np.ndarray, n_independent: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    errors = np.ascontiguousarray(errors.T)
    order = errors.argsort()  # NaN sorts last
    errors = np.take_along_axis(errors, order, 1)
    shares = np.where(np.isnan(errors), 0, weights[order])
    below = (shares.cumsum(axis=1) - shares / 2) / (shares.sum(axis=1, keepdims=True) + 1e-300)
    # The k-th of n errors stands at k / (n + 1), which is the share of new errors below it.
    below = (below * n_independent[:, None] + 1 / 2) / (n_independent[:, None] + 1)
    errors = np.nan_to_num(np.fmax.accumulate(errors, axis=1))
    levels = ndtr(scores[1:-1])
    inner = np.array([np.interp(levels, *each) for each in zip(below, errors, strict=True)])
    median = inner[:, inner.shape[1] // 2]
    return np.column_stack([2 * inner[:, 0] - median, inner, 2 * inner[:, -1] - median])


def _pinball(level: float, errors: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.maximum(level * errors, (level - 1) * errors))
