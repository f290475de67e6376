"""This module gives the mean and the quantiles of numeric targets, in their original units.

A design maps rows to a regression's features, and a gap is a missing cell among the predictors. A
target's raw scale runs from 0 to 1 over its training range, and its undistorted scale is its fitted
curve or, for an outcome, its normal scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ..._data.marginals import MIN_COUNT, TAIL_SHARE, Marginal, NormalScores
from ..._data.splits import ENOUGH_VALIDATED, Splitter
from ..._io.rows import Rows
from ..._math.linalg import observed_means
from ..._math.ridge import Ridge
from ..._selection.comparison import Validation
from ..._utils.persistence import saved
from .cross_validation import Fold, cross_validate, held_out_rows
from .design import Design, Term
from .numbers import HeldOutMeans, Means, Regression, mean_of
from .residuals import ResidualQuantiles
from .scales import Scales, crowded_ends, limits_of, short_tails

# This fraction of the mean absolute error is added to each error before its logarithm is taken.
ERROR_FLOOR = 0.01
WIDEST = 5.0  # the bound on the logarithm of a width, which matters far past the training range


@saved("Conditional")
class Conditional:
    """Hold the fitted distribution of some numeric targets, given some columns.

    A row's residual quantiles are widened for its gaps, and by a predicted multiplier: its width.
    """

    terms: list[Term]  # the families of features that the regressions read
    means: list[Regression]  # the raw and the undistorted regression, which add up to the mean
    residuals: ResidualQuantiles
    limits: np.ndarray  # (2, n_targets): the least and the greatest value that each can take
    # Gaps add at least this variance to all but `MIN_COUNT` of the training rows, so the residual
    # quantiles include it already.
    least_gap_variance: np.ndarray | float = 0.0
    log_width: Ridge | None = None  # the regression of the log width, if it clearly helps

    @classmethod
    def fit(
        cls,
        means: Means,
        design: Design,
        final: Fold,
        scales: Scales,
        marginals: Sequence[Marginal],
        splitter: Splitter,
        fits_width: bool,
    ) -> Self:
        """Fit the targets' limits and residual quantiles around the cross-validated `means`.

        `marginals` and `scales` describe the targets, and `design` gave the features of `final`.
        With `fits_width`, the size of the errors may depend on the features too.

        An end of a target's training range becomes a limit if the target is binary, if its values
        pile up there, or if its tail is short, has at least `MIN_COUNT` rows, and is not seen to
        keep rising with the predictions. `means` is shifted in place by `match_total`.
        """
        rows, table = means.rows, NormalScores.of(marginals)
        # A short tail alone does not show a bound. Uniform values, as in a calibration experiment,
        # have short tails and no bound, and a tail of a few rows is often short by chance.
        is_short = short_tails(table) & ~means.lines[0].keeps_rising
        has_tails = np.array([TAIL_SHARE * each.counts.sum() >= MIN_COUNT for each in marginals])
        is_bound = is_short & has_tails | crowded_ends(marginals)
        is_binary = np.array([len(each.values) == 2 for each in marginals])
        limits = limits_of(table.ends, is_bound | is_binary)
        means.match_total(final.features, scales.raw(limits))
        regressions, checked = means.regressions(), means.held_out
        if splitter.goes_forward:
            checked = _where_enough(means.of_later_spans(splitter.later_spans(rows)), checked)
        gap_variances = _gap_variances(design, regressions, rows)
        least = np.sort(gap_variances, axis=0)[min(MIN_COUNT, len(gap_variances) // 2)]
        gap_variances = (gap_variances - least).clip(min=0)
        scored = rows.take(checked.rows).with_cells(checked.observed)
        predicted = checked.means.clip(*scales.raw(limits))
        fit_quantiles = partial(
            ResidualQuantiles.fit,
            scales,
            predicted,
            scored,
            gap_variances[checked.rows],
            is_bound & ~is_binary,
        )
        residuals, log_width = fit_quantiles(), None
        if fits_width and (found := _fit_width(means, final, scales, residuals, gap_variances)):
            residuals, log_width = (
                fit_quantiles(residuals.scale, np.exp(found[1][checked.rows])),
                found[0],
            )
        return cls(design.terms, regressions, residuals, limits, least, log_width)


@dataclass
class Predictor:
    """Predict from a `Conditional`, given the design of its features and its targets' scales."""

    fitted: Conditional
    design: Design
    scales: Scales

    def mean(self, rows: Rows) -> np.ndarray:
        """Return the predicted means, (n_rows, n_targets), clipped to the targets' limits."""
        return self.summary([], rows)[0]

    def interval(self, coverage: float, rows: Rows) -> np.ndarray:
        """Return the low ends of the prediction intervals, and beside them the high ends.

        An interval is widened where needed to contain the mean.
        """
        return around_mean(*self.summary(central_levels(coverage), rows))

    def summary(self, levels: Sequence[float], rows: Rows) -> np.ndarray:
        """Return the mean and then the quantiles: (1 + n_levels, n_rows, n_targets).

        `levels` are the quantiles' probabilities. All results are clipped to the targets' limits.
        """
        parts = map(partial(self._raw_summary, levels), self.design.batches(rows))
        return self.scales.original(np.concatenate(list(parts), axis=1)).clip(*self.fitted.limits)

    def _raw_summary(self, levels: Sequence[float], rows: Rows) -> np.ndarray:
        """Return the mean and then the quantiles of one batch of rows, on the raw scale.

        The logarithm of each row's width is clipped to within `WIDEST` of 0.
        """
        fitted, features = self.fitted, self.design.features(rows)
        mean = mean_of(fitted.means, features, self.scales).clip(*self.scales.raw(fitted.limits))
        if not levels:
            return mean[None]
        extra = _gap_variances(self.design, fitted.means, rows) - fitted.least_gap_variance
        logs = 0.0 if fitted.log_width is None else fitted.log_width(features)
        width = np.exp(np.clip(logs, -WIDEST, WIDEST))
        quantiles = fitted.residuals.quantiles(self.scales, mean, extra.clip(min=0), width, levels)
        return np.array([mean, *quantiles])


def central_levels(coverage: float) -> list[float]:
    """Return the probabilities of the quantiles that bound a central interval of this coverage."""
    return [(1 - coverage) / 2, (1 + coverage) / 2]


def around_mean(mean: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the intervals' low ends and then their high ends, widened to contain the mean."""
    return np.hstack([np.minimum(low, mean), np.maximum(high, mean)])


def _gap_variances(design: Design, means: Sequence[Regression], rows: Rows) -> np.ndarray:
    """Return the variance that each row's gaps add to the undistorted errors."""
    ridge = means[-1].ridge  # the regression of the undistorted targets
    variances = np.zeros((len(rows.cells), len(ridge.intercept)))
    if len(gappy := np.flatnonzero(np.isnan(rows.cells).any(axis=1))):
        variances[gappy] = design.map(
            lambda batch: design.gap_errors(ridge, batch).var(axis=0),
            rows.take(gappy),
            len(ridge.intercept),
        )
    return variances


def _where_enough(preferred: HeldOutMeans, fallback: HeldOutMeans) -> HeldOutMeans:
    """Return the held-out means to score each target on: `preferred`, or else `fallback`.

    A target falls back if the preferred rows have fewer than `ENOUGH_VALIDATED` of its values, and
    also fewer than half as many as the fallback rows.
    """
    counts = [(~np.isnan(each.observed)).sum(axis=0) for each in (preferred, fallback)]
    if (is_enough := counts[0] >= np.minimum(counts[1] / 2, ENOUGH_VALIDATED)).all():
        return preferred
    preferred = preferred._replace(observed=np.where(is_enough, preferred.observed, np.nan))
    fallback = fallback._replace(observed=np.where(is_enough, np.nan, fallback.observed))
    return HeldOutMeans._make(map(np.concatenate, zip(preferred, fallback, strict=True)))


def _fit_width(
    means: Means,
    final: Fold,
    scales: Scales,
    residuals: ResidualQuantiles,
    gap_variances: np.ndarray,
) -> tuple[Ridge, np.ndarray] | None:
    """Regress the logarithm of the absolute errors on the features.

    The result is that regression and each row's held-out prediction from it, which is clipped to
    within `WIDEST` of 0. Both give 0 for a target on which the regression does not clearly beat a
    constant. The result is None if that is so for every target, or if no fold has enough rows.
    """
    rows, (held, predicted, observed) = means.rows, means.held_out
    sizes = np.full((len(rows.cells), observed.shape[1]), np.nan)
    found = np.abs(residuals.errors_of(scales, predicted, observed, gap_variances[held]))
    np.fmax.at(sizes, held, found)
    logs = np.log(sizes / (observed_means(sizes, rows.weights) + 1e-300) + ERROR_FLOOR)
    logs -= observed_means(logs, rows.weights)
    # A splitter may leave rows that are never held out, and those have no error to learn from.
    has_error, held_out = ~np.isnan(logs).all(axis=1), np.zeros(logs.shape)
    *folds, final = (
        replace(a, split=a.split.among(has_error), targets=logs, is_validated=True, sums=None)
        for a in [*means.folds, final]
    )
    if not (folds := [each for each in folds if len(each.split.train) >= MIN_COUNT]):
        return None
    fitted = cross_validate(folds, final, rows, per_target=True)
    held_out[held_out_rows(folds)] = np.vstack(fitted.held_out)
    regressed, constant = (
        Validation.of(each**2, rows.relative_weights, rows.cluster_numbers)
        for each in (logs - held_out, logs)
    )
    if not (gains := regressed.is_better_than(constant)).any():
        return None
    return fitted.ridge.then(np.diag(1.0 * gains)), (held_out * gains).clip(-WIDEST, WIDEST)
