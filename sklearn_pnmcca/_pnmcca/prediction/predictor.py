"""Each view's distribution given the others, and the columns' means given an embedding."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np

from ..._data.marginals import NormalScores
from ..._heads.components.projection import Projection
from ..._io.rows import Rows
from ..._math.interpolation import interpolate
from ..._math.kernel import Kernel
from ..._math.linalg import LARGEST, with_products
from ..._utils.persistence import saved
from ..._utils.runtime import in_threads
from .conditioning import Conditioning, Learning
from .evidence import Evidence
from .regression import Features, HeldOut, Regression, Sample, Tuning, cross_fitted, mean_of
from .scales import Scales, crowded_ends, limits_of, short_tails, steps_of
from .spread import Spread

EVERY = slice(None)


@saved("Conditional")
class Conditional:
    """One view's distribution given the others."""

    means: list[Regression]
    spread: Spread
    kernel: Kernel | None = None  # of the others' columns

    @classmethod
    def fit(cls, evidence: Evidence, given: Conditioning) -> tuple[Self, np.ndarray]:
        """Also `Tuning.keeps_up`."""
        learning = Learning(evidence, given)
        folds = learning.on(evidence.for_means(learning.seen))
        checks = learning.on(evidence.for_errors(learning.seen))
        checked, observed, predicted = cross_fitted(folds, checks or folds)
        unseen, tuning = evidence.rows.take(checked), Tuning.of(folds)
        lines, blur = given.scales.lines(given.span), given.blur(unseen)
        spread = Spread.fit(lines, predicted, unseen.with_cells(observed), blur)
        means = tuning.solve(learning.sample(), learning.usable)
        kernel = learning.kernel if any("kernel" in each.reads for each in means) else None
        return cls(means, spread, kernel), tuning.keeps_up


@saved("Regressions")
class Regressions:
    table: NormalScores  # for the `Scales`, as is the next
    extended: bool
    known: np.ndarray  # covariates are read by their effects, so that many levels cost little
    limits: np.ndarray  # (2, n_columns)
    steps: np.ndarray  # between a column's possible values; 0 if it is continuous
    views: list[Conditional]  # of the last views; of all, unless the last is an outcome
    inverse: list[Regression]  # from the embedding to all columns
    only_adjusts: bool = False

    @classmethod
    def fit(
        cls, projection: Projection, evidence: Evidence, embed: Callable[[Rows], np.ndarray] | None
    ) -> Self:
        """Without `embed`, only the last view is predicted."""
        scales, spans = Scales(projection.curves, evidence.table), projection.spans
        givens = [
            Conditioning.on_the_rest(projection, scales, span, evidence.only_adjusts)
            for span in (spans if embed else spans[-1:])
        ]
        jobs: list[Callable] = [partial(Conditional.fit, evidence, each) for each in givens]
        jobs.append(partial(_fit_inverse, evidence, projection, scales, embed) if embed else list)
        *views, inverse = in_threads(operator.call, jobs, evidence.rows.cells.size)
        # Evenly spread values, as of a calibration, have short tails and yet no bound.
        is_bound = short_tails(evidence.table)
        for given, (_, keeps_up) in zip(givens, views, strict=True):
            is_bound[:, given.span] &= ~keeps_up
        is_binary = np.array([len(each.values) == 2 for each in evidence.marginals])
        limits = limits_of(
            evidence.table.ends, is_bound | crowded_ends(evidence.marginals) | is_binary
        )
        parts = projection.curves.effects, limits, steps_of(evidence.marginals)
        return cls(
            evidence.table, True, *parts, [a for a, _ in views], inverse, evidence.only_adjusts
        )


def _fit_inverse(
    evidence: Evidence, projection: Projection, scales: Scales, embed: Callable[[Rows], np.ndarray]
) -> list[Regression]:
    rows, cells = evidence.rows, evidence.rows.cells
    undistorted = scales.undistorted(cells)
    if rows.basis is not None:  # an embedding stands for the covariates' average effect
        undistorted = undistorted - projection.curves.effect(rows)
        cells = np.where(np.isnan(cells), np.nan, scales.distorted(undistorted))
    features = _with_products(projection, np.nan_to_num(embed(rows)))
    targets = scales.straight(cells), undistorted, scales.bend(EVERY)
    sample = Sample(features, *targets, rows.relative_weights, rows.unit_numbers)
    tuning = Tuning.of([HeldOut.of(each, sample) for each in evidence.for_means(~np.isnan(cells))])
    return tuning.solve(sample, np.arange(len(cells)))


def _with_products(projection: Projection, embedding: np.ndarray) -> Features:
    """Views with no private part agree under any common bend, which these terms take up."""
    embedding = embedding.clip(-(LARGEST**0.25), LARGEST**0.25)
    return {"straight": embedding, "curved": with_products(embedding, projection.weights.shape[1])}


class Predictor:
    def __init__(
        self, projection: Projection, fitted: Regressions, categories: list[slice]
    ) -> None:
        """`categories` are where the indicators of each unordered column lie."""
        self.projection, self.fitted, self.categories = projection, fitted, categories
        self.scales = Scales(projection.curves, fitted.table, fitted.extended)

    def from_embedding(self, embedding: np.ndarray) -> np.ndarray:
        features = _with_products(self.projection, embedding)
        predicted = mean_of(self.fitted.inverse, features, self.scales.bend(EVERY))
        return self._in_original_units(predicted, EVERY)

    def mean(self, view: int, block: Rows) -> np.ndarray:
        span = self.projection.spans[view]
        return self._as_chances(
            self._in_original_units(self._mean_and_blur(view, block)[0], span), span
        )

    def interval(self, view: int, coverage: float, block: Rows) -> np.ndarray:
        """The low ends, then the high ones. They hold the mean, also where it lies in a tail."""
        mean, low, high = self._summary(view, block, [(1 - coverage) / 2, (1 + coverage) / 2])
        mean = self._as_chances(mean, self.projection.spans[view])
        return np.hstack([np.minimum(low, mean), np.maximum(high, mean)])

    def filled(self, block: Rows) -> np.ndarray:
        """Each gap's median given the other views, updated by what its own view adds.

        The columns' joint Gaussian model makes the update, and has the more say the more of the
        gap's variance that view's own cells take away.
        """
        missing, effect = np.isnan(block.cells), self.projection.curves.effect(block)
        adjusted, gaussian = self.scales.undistorted(block.cells) - effect, self.projection.gaussian
        from_all, variances = gaussian.fill(adjusted) + effect, gaussian.variances(missing)
        result, low = self.scales.distorted(from_all), self.scales.low
        is_binary = self.fitted.steps == self.scales.high - low  # their mean is a probability
        for view, span in enumerate(self.projection.spans):
            has_others = ~np.delete(missing, span, axis=1).all(axis=1)
            if len(rows := np.flatnonzero(missing[:, span].any(axis=1) & has_others)):
                others = adjusted[rows]
                others[:, span] = np.nan
                from_others = gaussian.fill(others) + self.projection.curves.effect(
                    block.take(rows)
                )
                mean, median = self._summary(view, block.take(rows), [0.5])
                median = np.where(is_binary[span], mean, median)
                left = variances[rows, span] / gaussian.variances_given_others(missing[rows], span)
                shift = median - self.scales.distorted(from_others)[:, span]
                result[rows, span] += left * shift
        result, steps = result.clip(*self.fitted.limits), self.fitted.steps.copy()
        for span in self.categories:  # whose highest indicator decides
            steps[span] = 0
        rounded = low + np.round((result - low) / np.where(steps, steps, 1)) * steps
        rounded = np.where(is_binary & (rounded > low), self.scales.high, rounded)
        return np.where(steps, rounded, result)

    def _as_chances(self, means: np.ndarray, view: slice) -> np.ndarray:
        for span in (each for each in self.categories if view.start <= each.start < view.stop):
            chances = means[:, span.start - view.start : span.stop - view.start]
            chances[:] = chances.clip(1e-9, 1)
            chances /= chances.sum(axis=1, keepdims=True)
        return means

    def _summary(self, view: int, block: Rows, levels: Sequence[float]) -> np.ndarray:
        """The mean, and then the quantiles."""
        (given, conditional), (mean, blur) = self._given(view), self._mean_and_blur(view, block)
        mean = mean.clip(*self.scales.straight(self.fitted.limits)[:, given.span])
        lines, blur = self.scales.lines(given.span), np.maximum(blur, given.blur(block))
        quantiles = conditional.spread.quantiles(lines, mean, blur, levels)
        return self._in_original_units(np.array([mean, *quantiles]), given.span)

    def _mean_and_blur(self, view: int, block: Rows) -> tuple[np.ndarray, np.ndarray]:
        """A kernel at a gap's mean is not its mean over the gap, so it is taken over draws."""
        given, conditional = self._given(view)
        bend = self.scales.bend(given.span)

        def mean_at(rows: Rows) -> np.ndarray:
            return mean_of(
                conditional.means,
                given.of_new_rows(rows, self.fitted.known, conditional.kernel),
                bend,
            )

        mean = mean_at(block)
        blur = np.zeros(mean.shape)
        if conditional.kernel is not None and len(rows := given.with_gaps(block)):
            draws = list(map(mean_at, given.drawn(block.take(rows))))
            mean[rows] = np.mean(draws, axis=0)
            blur[rows] = np.var([interpolate(each, *bend[::-1]) for each in draws], axis=0)
        return mean, blur

    def _given(self, view: int) -> tuple[Conditioning, Conditional]:
        spans, fitted = self.projection.spans, self.fitted
        given = Conditioning.on_the_rest(
            self.projection, self.scales, spans[view], fitted.only_adjusts
        )
        return given, fitted.views[view - len(spans)]

    def _in_original_units(self, predicted: np.ndarray, span: slice) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.scales.original(predicted, span).clip(*self.fitted.limits[:, span])
