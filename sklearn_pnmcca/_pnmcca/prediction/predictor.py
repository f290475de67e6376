"""Each view's distribution given the others, and the columns' means given an embedding."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Self

import numpy as np

from ..._data.contradictions import LEEWAY
from ..._data.normal_scores import NormalScores
from ..._io.rows import Rows
from ..._linalg import LARGEST, with_products
from ..._runtime import in_threads
from ..consensus import FAR_OUTSIDE
from ..network import Curves
from ..projection import Projection
from .evidence import Evidence
from .limits import crowded_ends, limits_of, short_tails
from .regression import Features, HeldOut, Line, Regression, Sample, Tuning, cross_fitted
from .scales import Scales
from .spread import Spread

EVERY = slice(None)


class Predictor:
    """State: the `table` and `extended` of its `Scales`; each column's `limits`; per view, that of
    its regression in `means` and of its errors in `spreads`; and the `inverse` regression.
    """

    def __init__(self, projection: Projection, state: dict[str, Any]) -> None:
        self.projection, self.state = projection, state
        self.scales = Scales(projection.curves, NormalScores(**state["table"]), state["extended"])
        self._columns = np.arange(len(self.scales.low))

    @classmethod
    def fit(
        cls, projection: Projection, evidence: Evidence, embed: Callable[[Rows], np.ndarray]
    ) -> Self:
        fitted = cls(projection, {"table": evidence.table._asdict(), "extended": True})
        jobs = [partial(fitted._fit_view, evidence, span) for span in projection.spans]
        jobs.append(partial(fitted._fit_inverse, evidence, embed))
        *views, inverse = in_threads(operator.call, jobs, evidence.rows.cells.size)
        means, spreads, keeps_up = zip(*views, strict=True)
        # Evenly spread values, as of a calibration, have short tails and yet no bound.
        is_bound = short_tails(evidence.table) & ~np.hstack(keeps_up)
        limits = limits_of(evidence.table.ends, is_bound | crowded_ends(evidence.marginals))
        fitted.state.update(
            means=list(means), spreads=list(spreads), inverse=inverse, limits=limits
        )
        return fitted

    def from_embedding(self, embedding: np.ndarray) -> np.ndarray:
        regression = Regression(self.state["inverse"])
        predicted = regression.predict(self._with_products(embedding), self._bend(EVERY))
        return self._in_original_units(predicted, EVERY)

    def mean(self, view: int, block: Rows) -> np.ndarray:
        return self._in_original_units(self._mean(view, block), self.projection.spans[view])

    def interval(self, view: int, coverage: float, block: Rows) -> np.ndarray:
        """The low ends, then the high ones. They hold the mean, also where it lies in a tail."""
        mean, low, high = self._summary(view, block, [(1 - coverage) / 2, (1 + coverage) / 2])
        return np.hstack([np.minimum(low, mean), np.maximum(high, mean)])

    def filled(self, block: Rows) -> np.ndarray:
        """Each gap's median given the other views, updated by what its own view adds.

        The columns' joint Gaussian model makes the update, and has the more say the more of the
        gap's variance that view's own cells take away.
        """
        missing, effect = np.isnan(block.cells), self.projection.curves.effect(block)
        adjusted, imputer = (
            self.scales.undistorted(block.cells) - effect,
            self.projection.imputer(EVERY),
        )
        from_all, variances = imputer.fill(adjusted) + effect, imputer.variances(missing)
        result = self.scales.distorted(from_all)
        for view, span in enumerate(self.projection.spans):
            has_others = ~np.delete(missing, span, axis=1).all(axis=1)
            if len(rows := np.flatnonzero(missing[:, span].any(axis=1) & has_others)):
                others = adjusted[rows]
                others[:, span] = np.nan
                from_others = imputer.fill(others) + self.projection.curves.effect(block.take(rows))
                median = self._summary(view, block.take(rows), [0.5])[1]
                left = variances[rows, span] / imputer.variances_given_others(missing[rows], span)
                shift = median - self.scales.distorted(from_others)[:, span]
                result[rows, span] += left * shift
        return result.clip(*self.state["limits"])

    def _summary(self, view: int, block: Rows, levels: Sequence[float]) -> np.ndarray:
        """The mean, and then the quantiles."""
        span = self.projection.spans[view]
        mean = self._mean(view, block).clip(*self.scales.straight(self.state["limits"])[:, span])
        spread = Spread(self.scales.lines(span), self.state["spreads"][view])
        quantiles = spread.quantiles(mean, self._blur(block, span), levels)
        return self._in_original_units(np.array([mean, *quantiles]), span)

    def _mean(self, view: int, block: Rows) -> np.ndarray:
        span = self.projection.spans[view]
        features = self._features(
            self.scales, self._reined_in(self._completed(block, span), span), span
        )
        return Regression(self.state["means"][view]).predict(features, self._bend(span))

    def _fit_view(self, evidence: Evidence, span: slice) -> tuple[Any, ...]:
        gaps, rows = np.isnan(evidence.rows.cells), self._completed(evidence.rows, span)
        seen = ~gaps[:, span] & ~np.delete(gaps, span, axis=1).all(axis=1, keepdims=True)
        final = self._sample(self.scales, rows, span)

        @cache
        def sample(curves: Curves | None) -> Sample:
            return self._sample(Scales(curves, evidence.table), rows, span) if curves else final

        folds, checks = (
            [HeldOut.of(check, sample(check.curves)) for check in each]
            for each in (evidence.for_means(seen), evidence.for_errors(seen))
        )
        checked, observed, predicted = cross_fitted(folds, checks or folds)
        unseen, tuning = evidence.rows.take(checked), Tuning.of(folds)
        blur = self._blur(unseen, span)
        spread = Spread.fit(self.scales.lines(span), predicted, unseen.with_cells(observed), blur)
        regression = Regression.fit(final, np.flatnonzero(seen.any(axis=1)), tuning)
        return regression.state, spread.state, tuning.keeps_up

    def _fit_inverse(self, evidence: Evidence, embed: Callable[[Rows], np.ndarray]) -> Any:
        rows, cells = evidence.rows, evidence.rows.cells
        undistorted = self.scales.undistorted(cells)
        if rows.covariates is not None:  # an embedding stands for their average effect
            undistorted = undistorted - self.projection.curves.effect(rows)
            cells = np.where(np.isnan(cells), np.nan, self.scales.distorted(undistorted))
        embedding = np.nan_to_num(embed(rows))
        targets = self.scales.straight(cells), undistorted, self._bend(EVERY)
        sample = Sample(self._with_products(embedding), *targets, rows.relative_weights)
        tuning = Tuning.of(
            [HeldOut.of(each, sample) for each in evidence.for_means(~np.isnan(cells))]
        )
        return Regression.fit(sample, np.arange(len(cells)), tuning).state

    def _sample(self, scales: Scales, rows: Rows, span: slice) -> Sample:
        targets = scales.straight(rows.cells)[:, span], scales.undistorted(rows.cells)[:, span]
        knots, _, levels = scales.lines(span)
        features = self._features(scales, rows, span)
        return Sample(features, *targets, (levels, knots), rows.relative_weights)

    def _features(self, scales: Scales, rows: Rows, span: slice) -> Features:
        by_kind = scales.features(rows.cells).items()
        features = {kind: np.delete(each, span, axis=1) for kind, each in by_kind}
        return features if rows.covariates is None else features | {"known": rows.covariates}

    def _completed(self, block: Rows, predicted: slice) -> Rows:
        """With the other views' gaps filled from one another, in the rows that have any of them."""
        read = np.delete(self._columns, predicted)
        gaps = np.zeros(block.cells.shape, dtype=bool)
        gaps[:, read] = np.isnan(block.cells[:, read])
        gaps[gaps.sum(axis=1) == len(read)] = False
        if not gaps.any():
            return block
        effect = self.projection.curves.effect(block)
        adjusted = self.scales.undistorted(block.cells) - effect
        adjusted[:, read] = self.projection.imputer(read).fill(adjusted[:, read])
        return block.with_cells(
            np.where(gaps, self.scales.distorted(adjusted + effect), block.cells)
        )

    def _reined_in(self, block: Rows, predicted: slice) -> Rows:
        """A cell counts as far out of range only if the cells that resemble it are, too."""
        read = np.delete(self._columns, predicted)
        beyond = self.scales.scores_beyond(block.cells)[:, read]
        rows = np.flatnonzero((np.abs(beyond) > FAR_OUTSIDE).any(axis=1))
        if not len(rows) or len(read) == 1:
            return block
        beyond = beyond[rows]
        residuals, deviations = self.projection.imputer(read).given_rest(beyond)
        support = (np.sign(beyond) * (beyond - residuals * deviations)).clip(min=0)
        allowed, cells = FAR_OUTSIDE + LEEWAY * support, block.cells.copy()
        share, far = allowed / np.maximum(np.abs(beyond), allowed), np.ix_(rows, read)
        inside = cells[far].clip(self.scales.low[read], self.scales.high[read])
        cells[far] = inside + share * (cells[far] - inside)
        return block.with_cells(cells)

    def _blur(self, block: Rows, predicted: slice) -> np.ndarray:
        """The variance that each row's gaps add to the undistorted errors."""
        gaps = np.vstack([np.isnan(block.cells), np.zeros(len(self._columns), dtype=bool)])
        gaps[:, predicted] = False
        if not gaps.any():
            return np.zeros((1, 1))
        variances = self.projection.imputer(EVERY).variances_given_others(gaps, predicted)
        return (variances[:-1] - variances[-1]).clip(min=0)

    def _with_products(self, embedding: np.ndarray) -> Features:
        """Views with no private part agree under any common bend, which these terms take up."""
        embedding = embedding.clip(-(LARGEST**0.25), LARGEST**0.25)
        count = self.projection.state["weights"].shape[1]
        return {"straight": embedding, "curved": with_products(embedding, count)}

    def _bend(self, span: slice) -> Line:
        knots, _, levels = self.scales.lines(span)
        return levels, knots

    def _in_original_units(self, predicted: np.ndarray, span: slice) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.scales.original(predicted, span).clip(*self.state["limits"][:, span])
