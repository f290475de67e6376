"""This module predicts the mean of numeric targets from some features.

Each target is regressed twice: on its raw scale, which runs from 0 to 1 over the training range,
and on its undistorted scale, which is its fitted curve or, for an outcome, its normal scores. Both
predictions are recalibrated on held-out rows, and the mean is a mixture (a weighted average) of the
two.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._data.splits import Split, has_enough_training
from ..._io.rows import Rows
from ..._math.interpolation import interpolate
from ..._math.ridge import Ridge, RidgePath
from ..._utils.persistence import saved
from .cross_validation import CrossValidated, Fold, held_out_rows, held_out_targets
from .recalibration import Recalibration, garrote
from .scales import RAW, UNDISTORTED, Scales

SHARE_VARIANCE = 0.03  # the prior variance of the undistorted regression's weight in the mixture


@saved("Regression")
class Regression:
    """Hold a ridge regression and its recalibration, which give one summand of a predicted mean."""

    ridge: Ridge
    is_undistorted: bool  # whether the ridge predicts the undistorted targets, or the raw targets
    knots: np.ndarray  # the recalibration's knots, on the raw scale
    values: np.ndarray  # its values at the knots, times this regression's weight in the mixture

    def link(self, linear: np.ndarray, scales: Scales) -> np.ndarray:
        """Recalibrate the ridge's predictions, `linear`, into one summand of the mean.

        The result is on the raw scale.
        """
        raw = scales.converted(linear, UNDISTORTED, RAW) if self.is_undistorted else linear
        return interpolate(raw, self.knots, self.values)


def mean_of(regressions: Sequence[Regression], features: np.ndarray, scales: Scales) -> np.ndarray:
    """Return the mean that the regressions predict together, on the raw scale."""
    return np.sum([each.link(each.ridge(features), scales) for each in regressions], axis=0)


def both_scales(cells: np.ndarray, scales: Scales) -> np.ndarray:
    """Return the cells on the raw scale and then on the undistorted one, side by side."""
    raw = scales.raw(cells)
    return np.hstack([raw, scales.converted(raw, RAW, UNDISTORTED)])


class HeldOutMeans(NamedTuple):
    """Hold the predicted means and the observed values of held-out rows, on the raw scale."""

    rows: np.ndarray  # indices into the rows that were split into folds
    means: np.ndarray
    observed: np.ndarray  # NaN where a target is missing, or is scored by other folds


class Means:
    """Recalibrate the cross-validated raw and undistorted regressions, and mix the two."""

    def __init__(
        self, folds: Sequence[Fold], scales: Sequence[Scales], fitted: CrossValidated, rows: Rows
    ) -> None:
        """Fit the recalibrations and the mixture. `scales` has an entry for each fold.

        `rows` holds all the rows that the folds index.
        """
        self.folds, self.scales, self.fitted, self.rows = folds, scales, fitted, rows
        self._rows, self._observed = held_out_rows(folds), np.hsplit(held_out_targets(folds), 2)[0]
        weights = rows.relative_weights[self._rows]
        self._predicted = np.concatenate(list(map(_on_raw_scale, fitted.held_out, scales)), axis=1)
        self.lines = [Recalibration.fit(a, self._observed, weights) for a in self._predicted]
        pairs = zip(self.lines, self._predicted, strict=True)
        first, second = (np.nan_to_num(line(a) - self._observed) for line, a in pairs)
        share = _share_of_second(first, second, weights)
        self.shares, self.shift = [1 - share, share], np.zeros(len(share))

    @property
    def held_out(self) -> HeldOutMeans:
        """Return the mixture's means for the held-out rows, with their observed values.

        Each row's own influence on the recalibration is removed, or its error would be too small.
        """
        means, pairs = self._mixed(self._predicted), zip(self.lines, self.shares, strict=True)
        leverage = sum(line.leverage * share for line, share in pairs)
        own = leverage * np.nan_to_num(self._observed - means)
        return HeldOutMeans(self._rows, means - own, self._observed)

    def match_total(self, features: np.ndarray, limits: np.ndarray) -> None:
        """Shift the means so that their total nears that of the raw least-squares predictions.

        The total is taken over the held-out rows, after the means are clipped to their raw
        `limits`. `features` are those of the final fit. The shift is shrunk, and is 0 if it lies
        within two standard errors of 0.
        """
        rows, means, observed = self.held_out
        weights = self.rows.relative_weights[rows, None] * ~np.isnan(observed)
        wanted = np.hsplit(self.fitted.ridge(features[rows]), 2)[0]
        for _ in range(4):  # steps of Newton's method
            clipped = (means + self.shift).clip(*limits)
            free = np.maximum(
                (weights * (clipped == means + self.shift)).sum(0), weights.sum(0) / 2
            )
            self.shift += (weights * (wanted - clipped)).sum(axis=0) / (free + 1e-300)
        # The shift is shrunk, so that a few rows in a heavy tail do not move all the others.
        noise = ((weights * (wanted - clipped)) ** 2).sum(axis=0) / (free**2 + 1e-300)
        self.shift = garrote(self.shift, 2**2 * noise)

    def of_later_spans(self, spans: Sequence[Split]) -> HeldOutMeans:
        """Predict each span of a series from the rows before it, with the penalties of its fold.

        A span is a run of consecutive rows, and `spans` has a split that holds out each one. If no
        fold holds out any of them, the result is `held_out`.
        """
        found, weights = [], self.rows.relative_weights
        for fold, scales, whole in zip(self.folds, self.scales, self.fitted.paths, strict=False):
            for train, test in (each for each in spans if each.test[0] in fold.split.test):
                path = RidgePath(fold.problem(train, weights), whole.variances)
                predicted = path.predict(fold.features[test], self.fitted.factors)
                is_validated = fold.is_validated & has_enough_training(
                    ~np.isnan(fold.targets), train
                )
                observed = np.hsplit(np.where(is_validated, fold.targets[test], np.nan), 2)[0]
                found.append((test, self._mixed(_on_raw_scale(predicted, scales)), observed))
        return (
            HeldOutMeans._make(map(np.concatenate, zip(*found, strict=True)))
            if found
            else self.held_out
        )

    def regressions(self) -> list[Regression]:
        """Return the final raw and undistorted regressions, whose sum is the mean."""
        ridge, found = self.fitted.ridge, []
        for number, (line, share) in enumerate(zip(self.lines, self.shares, strict=True)):
            slopes = [*ridge.slopes[:-1], np.hsplit(ridge.slopes[-1], 2)[number].copy()]
            own = Ridge(ridge.centre, slopes, np.split(ridge.intercept, 2)[number])
            values = (line.values + self.shift[:, None]) * share[:, None]
            # These arrays are the bulk of a wide model, so they are stored in single precision.
            knots, values = np.array([line.knots, values], dtype=np.float32)
            found.append(Regression(own, bool(number), knots, values))
        return found

    def _mixed(self, predicted: np.ndarray) -> np.ndarray:
        """Recalibrate both sets of raw-scale predictions, mix them, and add the shift."""
        parts = zip(self.lines, predicted, self.shares, strict=True)
        return sum((line(each) * share for line, each, share in parts), self.shift)


def _on_raw_scale(predicted: np.ndarray, scales: Scales) -> np.ndarray:
    """Return both regressions' predictions on the raw scale, (2, n_rows, n_targets)."""
    raw, undistorted = np.hsplit(predicted, 2)
    return np.array([raw, scales.converted(undistorted, UNDISTORTED, RAW)])


def _share_of_second(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weight of the second prediction in the least-squares mixture of two.

    `first` and `second` are their errors, and `weights` are the rows' weights. In a heavy tail a
    few rows decide the result, so it is shrunk, according to its variance, toward the value that
    the typical errors suggest. It is clipped to lie between 0 and 1.
    """
    step = first - second
    sizes = [(weights @ np.sqrt(np.abs(each))) ** 4 + 1e-100 for each in (first, second)]
    pulls = weights[:, None] * step / (weights @ step**2 + 1e-100)
    share, prior = (pulls * first).sum(axis=0), sizes[0] / np.add(*sizes)
    left_out = (first - share * step) / (1 - pulls * step).clip(min=1e-9)
    variance = ((pulls * left_out) ** 2).sum(axis=0)
    return (prior + (share - prior) * SHARE_VARIANCE / (SHARE_VARIANCE + variance)).clip(0, 1)
