"""This module estimates the distribution around a predicted mean from held-out errors.

Each target's errors are taken on the scale that evens out their sizes, which is chosen by the
pinball loss. The three scales are raw (0 to 1 over the training range), normal scores, and
undistorted (after the target's fitted curve). A gap is a missing cell.
"""

from collections.abc import Sequence
from math import isqrt
from typing import Self

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.special import ndtr, ndtri

from ..._io.rows import Rows
from ..._math.interpolation import interpolate
from ..._selection.comparison import Validation, clearly_best
from ..._utils.persistence import saved
from .scales import NORMAL_SCORES, RAW, UNDISTORTED, Scales

SCORED_LEVELS = (0.05, 0.95)  # the quantiles whose pinball loss chooses a scale
ROUNDING = 1e-6  # the error of a mean that is saved in float32, as a fraction of the range
# A mean that lies past the training range is taken to be wrong by this fraction of the excess.
EXTRAPOLATION_ERROR = 0.3


@saved("Spread")
class ResidualQuantiles:
    """Hold the quantiles of each target's errors, for a row with no gap and a width of 1.

    A row's width is a multiplier of its errors. In the methods, means and observed values are on
    the raw scale, and `gap_variances` are what the gaps among each row's predictors add to the
    variance of its undistorted errors.
    """

    scale: np.ndarray  # per target, the number of the scale on which its errors are taken
    scores: np.ndarray  # the quantiles' probabilities, as normal scores; the same for all targets
    errors: np.ndarray  # (n_targets, n_scores): the quantiles at those probabilities
    variances: np.ndarray  # per target, the variance of the undistorted errors

    @classmethod
    def fit(
        cls,
        scales: Scales,
        predicted: np.ndarray,
        rows: Rows,
        gap_variances: np.ndarray,
        is_bound: np.ndarray,
        scale: np.ndarray | None = None,
        width: np.ndarray | float = 1.0,
    ) -> Self:
        """Estimate the quantiles from held-out predictions, and choose each target's scale.

        The cells of `rows` are the observed targets. `is_bound`, (2, n_targets), marks the ends of
        the range at which the targets are censored. If `scale` is given, it is used. Otherwise each
        target gets normal scores, unless another scale is clearly better.
        """
        observed, weights, clusters = rows.cells, rows.relative_weights, rows.cluster_numbers
        undistorted = np.subtract(
            *(scales.converted(a, RAW, UNDISTORTED) for a in (observed, predicted))
        )
        variances = _variances(undistorted, weights, gap_variances)
        scores = _even_scores(len(weights))
        by_cluster = coo_array((weights, (clusters, np.arange(len(weights))))).tocsr()
        n_independent, candidates, validations = _effective_rows(undistorted, by_cluster), [], []
        censoring = np.sign(1 * (observed >= 1) * is_bound[1] - (observed <= 0) * is_bound[0])
        for each in np.indices(scales.lines.shape[:2])[0] if scale is None else [scale]:
            residuals = cls(each, scores, np.empty(0), variances)
            errors = residuals.errors_of(scales, predicted, observed, gap_variances) / width
            extents = np.ptp(residuals._lines(scales)[:, 1:-1], axis=1)
            residuals.errors = _quantiles(
                errors, censoring, extents, weights, n_independent, scores
            )
            ends = residuals.quantiles(scales, predicted, gap_variances, width, SCORED_LEVELS)
            ends = ends.clip(*np.where(is_bound, [[0], [1]], [[-np.inf], [np.inf]]))
            candidates.append(residuals.errors)
            losses = np.add(*map(_pinball, SCORED_LEVELS, observed - ends))
            validations.append(Validation.of(losses, weights, clusters))
        best = clearly_best(validations, NORMAL_SCORES if scale is None else 0)
        chosen = np.array(candidates, np.float32)[best, np.arange(len(best))]
        return cls(best if scale is None else scale, scores, chosen, variances)

    def errors_of(
        self, scales: Scales, predicted: np.ndarray, observed: np.ndarray, gap_variances: np.ndarray
    ) -> np.ndarray:
        """Return the errors on each target's own scale, as large as they would be without gaps."""
        lines = scales.lines[RAW], self._lines(scales)
        errors = interpolate(observed, *lines) - interpolate(predicted, *lines)
        return errors / np.sqrt(1 + gap_variances / self.variances)

    def quantiles(
        self,
        scales: Scales,
        mean: np.ndarray,
        gap_variances: np.ndarray,
        width: np.ndarray | float,
        levels: Sequence[float],
    ) -> np.ndarray:
        """Return the raw quantiles at the probabilities `levels`, (n_levels, n_rows, n_targets).

        They are spread further apart where the mean lies past the training range.
        """
        knots, line, table = scales.lines[RAW], self._lines(scales), self.errors
        wanted = ndtri(levels)[:, None].repeat(len(table), axis=1)
        errors = interpolate(wanted, np.broadcast_to(self.scores, table.shape), table)
        centre = interpolate(mean, knots, line)
        widening = width * np.sqrt(1 + gap_variances / self.variances)
        ends = np.array([interpolate(centre + widening * e, line, knots) for e in errors])
        # No held-out row has tested the part of a mean that lies past the training range.
        uncertainty = ROUNDING + EXTRAPOLATION_ERROR * np.abs(mean - mean.clip(0, 1))
        return ends + wanted[:, None] * uncertainty

    def _lines(self, scales: Scales) -> np.ndarray:
        """Return the values, at the knots, of the scale that each target's errors are taken on."""
        return scales.lines[self.scale, np.arange(len(self.scale))]


def _variances(errors: np.ndarray, weights: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return each target's maximum-likelihood error variance for a row without gaps.

    A row's errors are taken to have this variance plus its entry in `gaps`. `weights` are the rows'
    weights.
    """
    squares, total = np.nan_to_num(errors**2), weights @ ~np.isnan(errors) + 1e-300
    variances = weights @ squares / total + 1e-24
    for _ in range(10 if gaps.any() else 0):
        own = ~np.isnan(errors) / (1 + gaps / variances)
        variances = weights @ (squares * own**2) / (weights @ own + 1e-300) + 1e-24
    return variances


def _even_scores(n_rows: int) -> np.ndarray:
    """Return the normal scores at which the quantiles of `n_rows` errors are stored.

    They are evenly spaced from the least error's score to the greatest's. One more lies twice as
    far out at each end.
    """
    reach = -ndtri(1 / (max(n_rows, 2) + 1))
    return reach * np.r_[-2, np.linspace(-1, 1, isqrt(n_rows) // 2 * 2 + 3), 2]


def _effective_rows(errors: np.ndarray, by_cluster: csr_array) -> np.ndarray:
    """Return, per target, how many independent rows would estimate its median error as well.

    `by_cluster`, (n_clusters, n_rows), holds each row's weight in its cluster of dependent rows.
    Dependence can only lower the result.
    """
    seen = ~np.isnan(errors)
    signs = np.sign(np.nan_to_num(errors - np.ma.median(np.ma.masked_invalid(errors), 0).data))
    alone = (by_cluster.power(2) @ seen).sum(axis=0)
    # One design effect serves all columns, as each one's own is noisy.
    effect = ((by_cluster @ signs) ** 2).sum() / ((by_cluster.power(2) @ signs**2).sum() + 1e-300)
    return (by_cluster @ seen).sum(axis=0) ** 2 / (alone * max(effect, 1) + 1e-300)


def _quantiles(
    errors: np.ndarray,
    censoring: np.ndarray,
    extents: np.ndarray,
    weights: np.ndarray,
    n_independent: np.ndarray,
    scores: np.ndarray,
) -> np.ndarray:
    """Return the quantiles of each target's errors at the normal `scores`, (n_targets, n_scores).

    A value at a floor or a cap censors its error, so each tail is estimated by the method of Kaplan
    and Meier. A quantile that censoring hides is moved out by the target's whole range, so that the
    interval reaches that floor or cap.

    `censoring` is 1 at a cap, -1 at a floor and else 0, and `extents` are the targets' ranges. The
    two outermost quantiles are extrapolated, to twice their neighbours' distance from the median.
    """
    order = np.ascontiguousarray(errors.T).argsort()  # NaN sorts last.
    errors, censoring = (np.take_along_axis(each.T, order, 1) for each in (errors, censoring))
    shares = np.where(np.isnan(errors), 0, weights[order])
    shares /= shares.sum(axis=1, keepdims=True) + 1e-300
    above = _survival(shares, censoring > 0)
    below = _survival(shares[:, ::-1], censoring[:, ::-1] < 0)[:, ::-1]
    below = np.maximum.accumulate(below + 1 - above - shares.cumsum(axis=1) + shares / 2, axis=1)
    hidden = np.array([below[:, 0] - shares[:, 0] / 2, above[:, -1] - shares[:, -1] / 2]).T - 1e-9
    # The k-th of n errors stands at k / (n + 1), which is the share of new errors below it.
    below = (below * n_independent[:, None] + 1 / 2) / (n_independent[:, None] + 1)
    errors, levels = np.nan_to_num(np.fmax.accumulate(errors, axis=1)), ndtr(scores[1:-1])
    inner = np.array([np.interp(levels, *each) for each in zip(below, errors, strict=True)])
    inner -= extents[:, None] * (1 * (levels < hidden[:, :1]) - (1 - levels < hidden[:, 1:]))
    median = inner[:, inner.shape[1] // 2]
    return np.column_stack([2 * inner[:, 0] - median, inner, 2 * inner[:, -1] - median])


def _survival(shares: np.ndarray, is_censored: np.ndarray) -> np.ndarray:
    """Return the Kaplan-Meier survival at each sorted error, halfway down the step that it makes.

    `shares` are the rows' weights, which add up to 1 for each target. Both arguments have the shape
    (n_targets, n_rows).
    """
    at_risk = shares[:, ::-1].cumsum(axis=1)[:, ::-1] + 1e-300
    hazards = shares * ~is_censored / at_risk
    after = np.cumprod(1 - hazards, axis=1)
    return (after + np.c_[np.ones(len(after)), after[:, :-1]]) / 2


def _pinball(level: float, errors: np.ndarray) -> np.ndarray:
    """Return the pinball loss of the errors, for the quantile at `level`."""
    return np.maximum(level * errors, (level - 1) * errors)
