"""The distribution of some numbers given some features: its mean and its quantiles.

Each target is regressed twice, as it comes and undistorted. Both predictions are recalibrated on
held-out rows, and the mean is a mixture of the two.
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

SHARE_VARIANCE = 0.03  # of the prior for the undistorted regression's share


@saved("Regression")
class Regression:
    """A ridge regression with its recalibration. A mean is the sum of some of these."""

    ridge: Ridge
    is_undistorted: bool  # whether the ridge predicts the targets on that scale, or on the raw one
    knots: np.ndarray  # of the recalibration, on the raw scale
    values: np.ndarray  # which hold its share of the mean

    def link(self, linear: np.ndarray, scales: Scales) -> np.ndarray:
        raw = scales.converted(linear, UNDISTORTED, RAW) if self.is_undistorted else linear
        return interpolate(raw, self.knots, self.values)


def mean_of(regressions: Sequence[Regression], features: np.ndarray, scales: Scales) -> np.ndarray:
    """Return the mean, on the raw scale."""
    return np.sum([each.link(each.ridge(features), scales) for each in regressions], axis=0)


def both_scales(cells: np.ndarray, scales: Scales) -> np.ndarray:
    """Return the targets of the two regressions, side by side."""
    raw = scales.raw(cells)
    return np.hstack([raw, scales.converted(raw, RAW, UNDISTORTED)])


class HeldOutMeans(NamedTuple):
    """Means and observed values of some held-out rows, on the raw scale."""

    rows: np.ndarray  # in the sample
    means: np.ndarray
    observed: np.ndarray  # NaN where a target is missing, or is judged by other folds


class Means:
    """The recalibration and the mixture of two cross-validated regressions."""

    def __init__(
        self, folds: Sequence[Fold], scales: Sequence[Scales], fitted: CrossValidated, rows: Rows
    ) -> None:
        """`scales` are each fold's, and `rows` are the sample."""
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
        """A row's own pull on the recalibration is taken out, or its error would be too small."""
        means, pairs = self._mixed(self._predicted), zip(self.lines, self.shares, strict=True)
        leverage = sum(line.leverage * share for line, share in pairs)
        own = leverage * np.nan_to_num(self._observed - means)
        return HeldOutMeans(self._rows, means - own, self._observed)

    def match_total(self, features: np.ndarray, limits: np.ndarray) -> None:
        """Shift the means so that, within their raw `limits`, they add up as least squares does."""
        rows, means, observed = self.held_out
        weights = self.rows.relative_weights[rows, None] * ~np.isnan(observed)
        wanted = np.hsplit(self.fitted.ridge(features[rows]), 2)[0]
        for _ in range(4):  # Newton's steps
            clipped = (means + self.shift).clip(*limits)
            free = np.maximum(
                (weights * (clipped == means + self.shift)).sum(0), weights.sum(0) / 2
            )
            self.shift += (weights * (wanted - clipped)).sum(axis=0) / (free + 1e-300)
        # What a few rows of a heavy tail ask for is no reason to move all the others.
        noise = ((weights * (wanted - clipped)) ** 2).sum(axis=0) / (free**2 + 1e-300)
        self.shift = garrote(self.shift, 2**2 * noise)

    def of_later_spans(self, spans: Sequence[Split]) -> HeldOutMeans:
        """Predict each span of a series from the rows before it, with the penalties of its fold."""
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
        ridge, found = self.fitted.ridge, []
        for number, (line, share) in enumerate(zip(self.lines, self.shares, strict=True)):
            slopes = [*ridge.slopes[:-1], np.hsplit(ridge.slopes[-1], 2)[number].copy()]
            own = Ridge(ridge.centre, slopes, np.split(ridge.intercept, 2)[number])
            values = (line.values + self.shift[:, None]) * share[:, None]
            # Of a wide model, these lines are the bulk.
            knots, values = np.array([line.knots, values], dtype=np.float32)
            found.append(Regression(own, bool(number), knots, values))
        return found

    def _mixed(self, predicted: np.ndarray) -> np.ndarray:
        parts = zip(self.lines, predicted, self.shares, strict=True)
        return sum((line(each) * share for line, each, share in parts), self.shift)


def _on_raw_scale(predicted: np.ndarray, scales: Scales) -> np.ndarray:
    raw, undistorted = np.hsplit(predicted, 2)
    return np.array([raw, scales.converted(undistorted, UNDISTORTED, RAW)])


def _share_of_second(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the least-squares mixture of two sets of errors, shrunk by its noise.

    In a heavy tail a few rows decide it, so it is shrunk toward what the typical errors suggest.
    """
    step = first - second
    sizes = [(weights @ np.sqrt(np.abs(each))) ** 4 + 1e-100 for each in (first, second)]
    pulls = weights[:, None] * step / (weights @ step**2 + 1e-100)
    share, prior = (pulls * first).sum(axis=0), sizes[0] / np.add(*sizes)
    left_out = (first - share * step) / (1 - pulls * step).clip(min=1e-9)
    variance = ((pulls * left_out) ** 2).sum(axis=0)
    return (prior + (share - prior) * SHARE_VARIANCE / (SHARE_VARIANCE + variance)).clip(0, 1)
