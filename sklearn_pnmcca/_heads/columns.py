"""The columns head: each view given the others, the filling of gaps, and the way back."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from .._curves.curves import Curves, standardised
from .._curves.curves import Fold as CurvesFold
from .._data.marginals import HANDFUL, Marginal, NormalScores
from .._data.splits import Split, Splitter
from .._io.rows import Rows
from .._math.linalg import LARGEST, view_slices, with_products
from .._math.ridge import Blocks
from .._utils.persistence import saved
from .._utils.runtime import in_threads, one_blas_thread
from .regression.column_model import ColumnModel
from .regression.conditional import Conditional, Predictor, around_mean, central_levels
from .regression.cross_validation import Fold, cross_validate
from .regression.design import SCALES, Design, Layout, Term, shapes_per_column
from .regression.numbers import Means, Regression, both_scales, mean_of
from .regression.scales import steps_of

Embed = Callable[[Rows], np.ndarray]


@saved("Regressions")
class ViewRegressions:
    table: NormalScores
    steps: np.ndarray  # between a column's possible values; 0 if it is continuous
    views: list[Conditional]
    inverse: list[Regression]  # from `embedding_features` to all columns


@dataclass
class ColumnsSample:
    """The rows and the folds from which the regressions are fitted."""

    rows: Rows
    marginals: Sequence[Marginal]
    model: ColumnModel
    layout: Layout
    splitter: Splitter
    splits: Sequence[Split]
    trained: Sequence[CurvesFold]  # for these splits, if curves were trained on them
    n_landmarks: int  # 0 without interactions

    @one_blas_thread()
    def fit(self, embed: Embed, n_components: int) -> ViewRegressions:
        jobs: list[Callable] = [
            partial(self._fit_view, view) for view in range(self.layout.views.max() + 1)
        ]
        jobs.append(partial(self._fit_inverse, embed, n_components))
        *views, inverse = in_threads(operator.call, jobs, self.rows.cells.size)
        return ViewRegressions(self.model.table, steps_of(self.marginals), views, inverse)

    def _fit_view(self, view: int) -> Conditional:
        own = np.flatnonzero(self.layout.views == view)
        read = np.flatnonzero(self.layout.views != view)
        layout, gaps = self.layout.take(read), np.isnan(self.rows.cells)
        usable = ~gaps[:, own].all(axis=1) & ~gaps[:, read].all(axis=1)
        # Slopes on a column that is all but always filled in here would not suit its real values.
        n_seen = (~gaps[usable][:, read]).sum(axis=0)
        layout = layout._replace(is_read=n_seen >= min(HANDFUL, n_seen.max()))
        rows = self.rows.with_cells(self.rows.cells[:, read])
        design = Design.linear(self.model.take(read), layout, list(SCALES), adjusts=False)
        if self.n_landmarks:
            n_shapes = shapes_per_column(len(read))
            design.terms += design.nonlinear_terms(
                layout, rows.take(usable), n_shapes, self.n_landmarks
            )

        @cache
        def read_with(model: ColumnModel) -> tuple[Design, np.ndarray, np.ndarray]:
            # Covariates are read by their effects, so that many levels cost little.
            known = [Term("covariates", read[:0], model.curves.effects)] * (rows.basis is not None)
            own_design = Design(model.take(read), design.terms + known, adjusts=False)
            targets = both_scales(self.rows.cells[:, own], model.scales.take(own))
            return own_design, own_design.features(rows), np.where(usable[:, None], targets, np.nan)

        def fold(split: Split, model: ColumnModel, judges: np.ndarray | bool) -> Fold:
            own_design, features, targets = read_with(model)
            return Fold(split, features, own_design.blocks(layout), targets, judges)

        folds, scales = [], []
        for split, judges in self.splitter.judging(
            self.splits, self.rows, ~gaps[:, own] & usable[:, None]
        ):
            model = self._model_for(split)
            folds.append(fold(split, model, np.tile(judges, 2)))
            scales.append(model.scales.take(own))
        final = fold(Split.of_all(usable), self.model, True)
        means = Means(folds, scales, cross_validate(folds, final, rows, per_target=True), rows)
        targets = self.model.scales.take(own), [self.marginals[each] for each in own.tolist()]
        return Conditional.fit(
            means, read_with(self.model)[0], final, *targets, self.splitter, False
        )

    def _model_for(self, split: Split) -> ColumnModel:
        """Return curves and covariates' effects that have not seen the held-out rows."""
        curves: Curves = self.model.curves
        for trained in self.trained:
            if np.isin(split.test, trained.split.test).all():
                curves = standardised(trained.curves, self.rows)
                break
        curves = curves.readjusted(self.rows.take(split.train))
        if curves is self.model.curves:
            return self.model
        return ColumnModel(curves, self.model.table, self.model.gaussian)

    def _fit_inverse(self, embed: Embed, n_components: int) -> list[Regression]:
        """An embedding stands for the covariates' average effect, so the targets are adjusted."""
        rows, model, seen = self.rows, self.model, ~np.isnan(self.rows.cells)
        features = embedding_features(np.nan_to_num(embed(rows)), n_components)
        targets = both_scales(model.adjusted(rows).cells, model.scales)
        fold = partial(
            Fold, features=features, blocks=Blocks.single(features.shape[1]), targets=targets
        )
        judging = self.splitter.judging(self.splits, rows, seen)
        folds = [fold(split, judges=np.tile(judges, 2)) for split, judges in judging]
        fitted = cross_validate(folds, fold(Split.of_all(seen.any(axis=1))), rows, per_target=True)
        return Means(folds, [model.scales] * len(folds), fitted, rows).regressions()


def embedding_features(embedding: np.ndarray, n_components: int) -> np.ndarray:
    """Views with no private part agree under any common distortion, which the products take up."""
    return with_products(embedding.clip(-(LARGEST**0.25), LARGEST**0.25), n_components)


class ColumnsHead:
    def __init__(
        self,
        fitted: ViewRegressions,
        model: ColumnModel,
        widths: Sequence[int],
        categories: list[slice],
    ) -> None:
        """`categories` are where the indicators of each unordered column lie."""
        self.fitted, self.model, self.categories = fitted, model, categories
        self.spans, self._predictors = view_slices(widths), dict[int, Predictor]()
        self.limits = np.hstack([each.limits for each in fitted.views])

    def from_embedding(self, embedding: np.ndarray, n_components: int) -> np.ndarray:
        features, scales = embedding_features(embedding, n_components), self.model.scales
        return scales.original(mean_of(self.fitted.inverse, features, scales)).clip(*self.limits)

    def mean(self, view: int, block: Rows) -> np.ndarray:
        return self._as_chances(self._summary(view, block, [])[0], self.spans[view])

    def interval(self, view: int, coverage: float, block: Rows) -> np.ndarray:
        mean, low, high = self._summary(view, block, central_levels(coverage))
        return around_mean(self._as_chances(mean, self.spans[view]), low, high)

    def filled(self, block: Rows) -> np.ndarray:
        """Each gap's median given the other views, updated by what its own view adds.

        The columns' joint Gaussian model makes the update, and has the more say the more of the
        gap's variance that view's own cells take away.
        """
        model, missing = self.model, np.isnan(block.cells)
        result, variances = model.completed(block).cells.copy(), model.gaussian.variances(missing)
        low, high = model.scales.low, model.scales.high
        is_binary = self.fitted.steps == high - low  # their mean is a probability
        for view, span in enumerate(self.spans):
            has_others = ~np.delete(missing, span, axis=1).all(axis=1)
            if len(rows := np.flatnonzero(missing[:, span].any(axis=1) & has_others)):
                others = block.take(rows)
                others.cells[:, span] = np.nan
                mean, median = self._summary(view, others, [0.5])
                median = np.where(is_binary[span], mean, median)
                left = variances[rows, span] / model.gaussian.variances_given_others(
                    missing[rows], span
                )
                result[rows, span] += left * (median - model.completed(others).cells[:, span])
        result, steps = result.clip(*self.limits), self.fitted.steps.copy()
        for span in self.categories:  # whose highest indicator decides
            steps[span] = 0
        rounded = low + np.round((result - low) / np.where(steps, steps, 1)) * steps
        rounded = np.where(is_binary & (rounded > low), high, rounded)
        return np.where(steps, rounded, result)

    def _as_chances(self, means: np.ndarray, view: slice) -> np.ndarray:
        for span in (each for each in self.categories if view.start <= each.start < view.stop):
            chances = means[:, span.start - view.start : span.stop - view.start]
            varies = self.model.scales.low[span] < self.model.scales.high[span]
            free, left = chances[:, varies].clip(1e-9, 1), 1 - chances[:, ~varies].sum(axis=1)
            chances[:, varies] = free * (left / free.sum(axis=1).clip(min=1e-9))[:, None]
        return means

    def _summary(self, view: int, block: Rows, levels: Sequence[float]) -> np.ndarray:
        """The mean, and then the quantiles; NaN in a row that has no other view."""
        span, fitted = self.spans[view], self.fitted.views[view]
        read = np.delete(np.arange(self.spans[-1].stop), span)
        if view not in self._predictors:
            design = Design(self.model.take(read), fitted.terms, adjusts=False)
            self._predictors[view] = Predictor(fitted, design, self.model.scales.take(span))
        cells = block.cells[:, read]
        summary = self._predictors[view].summary(levels, block.with_cells(cells))
        return np.where(np.isnan(cells).all(axis=1)[:, None], np.nan, summary)
