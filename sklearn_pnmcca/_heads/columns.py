"""This module predicts columns: from the other views, in gaps, and from an embedding.

A gap is a missing cell, a block is a chunk of rows, and an embedding is the rows' scores on the
components. A column's curve is its fitted transformation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from .._curves.curves import Curves, standardised
from .._curves.curves import Fold as CurvesFold
from .._data.marginals import MIN_COUNT, Marginal, NormalScores
from .._data.splits import Split, Splitter
from .._io.rows import Rows
from .._math.linalg import LARGEST, with_products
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
    """Hold the fitted regression of each view on the others, and of all columns on an embedding."""

    table: NormalScores  # the map from each column to its normal scores
    steps: np.ndarray  # the spacing of each column's possible values; 0 if it is continuous
    views: list[Conditional]
    inverse: list[Regression]  # the regressions of all columns on `embedding_features`

    def of_view(self, view: int) -> Conditional:
        """Return the regression of one view on the others."""
        return self.views[view]


@dataclass
class ColumnsSample:
    """Hold the rows and the folds from which the regressions of the columns are fitted."""

    rows: Rows  # the training rows that have at least two views; a sample if they are many
    marginals: Sequence[Marginal]
    model: ColumnModel
    layout: Layout
    splitter: Splitter
    splits: Sequence[Split]
    trained: Sequence[CurvesFold]  # any curves that were trained with some rows held out
    n_landmarks: int  # the number of kernel landmarks; 0 without interactions
    _fitted: dict[int, Conditional] = field(default_factory=dict)

    @property
    def table(self) -> NormalScores:
        """Return the map from each column to its normal scores."""
        return self.model.table

    def of_view(self, view: int) -> Conditional:
        """Return the regression of one view on the others, which is fitted on first use."""
        if view not in self._fitted:
            with one_blas_thread():
                self._fitted[view] = self._fit_view(view)
        return self._fitted[view]

    @one_blas_thread()
    def fit(self, embed: Embed, n_components: int) -> ViewRegressions:
        """Fit all the regressions, so that the rows are no longer needed.

        `embed` maps rows to their embedding, whose first `n_components` components also enter the
        inverse regression through their squares and products.
        """
        views = list(
            in_threads(self.of_view, range(self.layout.views.max() + 1), self.rows.cells.size)
        )
        inverse = self._fit_inverse(embed, n_components)
        return ViewRegressions(self.model.table, steps_of(self.marginals), views, inverse)

    def _fit_view(self, view: int) -> Conditional:
        """Fit the mean and the quantiles of one view's columns, given all the other views.

        Only rows with a value both in this view and in another are used. A column that is observed
        in fewer than `MIN_COUNT` of them is not a predictor, unless no column is observed in more.
        """
        own = np.flatnonzero(self.layout.views == view)
        read = np.flatnonzero(self.layout.views != view)
        layout, gaps = self.layout.take(read), np.isnan(self.rows.cells)
        usable = ~gaps[:, own].all(axis=1) & ~gaps[:, read].all(axis=1)
        # A column that is nearly always missing in these rows is not used as a predictor. Slopes
        # fitted to its imputed values would not suit its real ones.
        n_seen = (~gaps[usable][:, read]).sum(axis=0)
        layout = layout._replace(is_read=n_seen >= min(MIN_COUNT, n_seen.max()))
        rows = self.rows.with_cells(self.rows.cells[:, read])
        design = Design.linear(self.model.take(read), layout, list(SCALES))

        def design_for(model: ColumnModel) -> Design:
            # Covariates enter through their effects on the columns, so many categories cost little.
            covariates = [Term("covariates", read[:0], model.curves.effects)] * (
                rows.basis is not None
            )
            return Design(model.take(read), design.terms + covariates)

        if self.n_landmarks:
            n_shapes = shapes_per_column(len(read))
            design.terms += design_for(self.model).nonlinear_terms(
                layout, rows.take(usable), n_shapes, self.n_landmarks
            )

        @cache
        def read_with(model: ColumnModel) -> tuple[Design, np.ndarray, np.ndarray]:
            own_design = design_for(model)
            targets = both_scales(self.rows.cells[:, own], model.scales.take(own))
            return own_design, own_design.features(rows), np.where(usable[:, None], targets, np.nan)

        def fold(split: Split, model: ColumnModel, is_validated: np.ndarray | bool) -> Fold:
            own_design, features, targets = read_with(model)
            return Fold(split, features, own_design.blocks(layout), targets, is_validated)

        folds, scales = [], []
        for split, is_validated in self.splitter.validation_splits(
            self.splits, self.rows, ~gaps[:, own] & usable[:, None]
        ):
            model = self._model_for(split)
            folds.append(fold(split, model, np.tile(is_validated, 2)))
            scales.append(model.scales.take(own))
        final = fold(Split.of_all(usable), self.model, True)
        means = Means(folds, scales, cross_validate(folds, final, rows, per_target=True), rows)
        targets = self.model.scales.take(own), [self.marginals[each] for each in own.tolist()]
        return Conditional.fit(
            means, read_with(self.model)[0], final, *targets, self.splitter, False
        )

    def _model_for(self, split: Split) -> ColumnModel:
        """Return the columns' curves, normal scores and joint Gaussian model for one fold.

        Its covariate effects are estimated without the held-out rows. So are its curves, if any of
        the `trained` ones left those rows out.
        """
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
        """Regress all the columns on the `embedding_features` of their rows.

        An embedding stands for a row at the covariates' average effect, so their effects are
        removed from the columns first.
        """
        rows, model, seen = self.rows, self.model, ~np.isnan(self.rows.cells)
        features = embedding_features(np.nan_to_num(embed(rows)), n_components)
        targets = both_scales(model.adjusted(rows).cells, model.scales)
        fold = partial(
            Fold, features=features, blocks=Blocks.single(features.shape[1]), targets=targets
        )
        validation_splits = self.splitter.validation_splits(self.splits, rows, seen)
        folds = [
            fold(split, is_validated=np.tile(is_validated, 2))
            for split, is_validated in validation_splits
        ]
        fitted = cross_validate(folds, fold(Split.of_all(seen.any(axis=1))), rows, per_target=True)
        return Means(folds, [model.scales] * len(folds), fitted, rows).regressions()


def embedding_features(embedding: np.ndarray, n_components: int) -> np.ndarray:
    """Return the embedding, followed by the squares and products of its first `n_components`.

    Views that have no variation of their own agree under any distortion that they have in common.
    The products let a regression undo such a distortion. Huge values are clipped to stay finite.
    """
    return with_products(embedding.clip(-(LARGEST**0.25), LARGEST**0.25), n_components)


class ViewPredictor:
    """Predict the columns of one view from all the other views."""

    def __init__(
        self, fitted: Conditional, model: ColumnModel, span: slice, categories: list[slice]
    ) -> None:
        """Set up the predictor of the view whose columns lie in `span`.

        `categories` has a slice for the indicators of each categorical column of the table.
        """
        self.read = np.delete(np.arange(len(model.table.values)), span)
        design = Design(model.take(self.read), fitted.terms)
        self.predictor = Predictor(fitted, design, model.scales.take(span))
        own = (each for each in categories if span.start <= each.start < span.stop)
        self.categories = [slice(a.start - span.start, a.stop - span.start) for a in own]

    def mean(self, block: Rows) -> np.ndarray:
        """Return the predicted means, which are probabilities for a categorical column."""
        return self._as_probabilities(self.summary(block, [])[0])

    def interval(self, coverage: float, block: Rows) -> np.ndarray:
        """Return the low ends of the prediction intervals, and beside them the high ends.

        An interval is widened where needed to contain the mean.
        """
        mean, low, high = self.summary(block, central_levels(coverage))
        return around_mean(self._as_probabilities(mean), low, high)

    def summary(self, block: Rows, levels: Sequence[float]) -> np.ndarray:
        """Return the mean and then the quantiles, (1 + n_levels, n_rows, n_view_columns).

        `levels` are the quantiles' probabilities. All results are NaN in a row that has no other
        view.
        """
        cells = block.cells[:, self.read]
        summary = self.predictor.summary(levels, block.with_cells(cells))
        return np.where(np.isnan(cells).all(axis=1)[:, None], np.nan, summary)

    def _as_probabilities(self, means: np.ndarray) -> np.ndarray:
        """Rescale the indicators of each categorical column, in place, so that they add up to 1.

        An indicator that was constant in training keeps its value, and the others divide the rest.
        """
        scales = self.predictor.scales
        for span in self.categories:
            chances, varies = means[:, span], scales.low[span] < scales.high[span]
            free, left = chances[:, varies].clip(1e-9, 1), 1 - chances[:, ~varies].sum(axis=1)
            chances[:, varies] = free * (left / free.sum(axis=1).clip(min=1e-9))[:, None]
        return means


@dataclass
class ColumnsHead:
    """Reconstruct all the columns, from an embedding or from the rest of their row."""

    fitted: ViewRegressions
    model: ColumnModel
    spans: list[slice]  # each view's slice of the columns
    predictors: list[ViewPredictor]  # one for each view
    categories: list[slice]  # a slice for the indicators of each unordered categorical column

    @property
    def limits(self) -> np.ndarray:
        """Return the least and the greatest value that each column can take, (2, n_columns)."""
        return np.hstack([each.limits for each in self.fitted.views])

    def from_embedding(self, embedding: np.ndarray, n_components: int) -> np.ndarray:
        """Return the columns that an embedding predicts, in their original units.

        They are clipped to `limits`.
        """
        features, scales = embedding_features(embedding, n_components), self.model.scales
        return scales.original(mean_of(self.fitted.inverse, features, scales)).clip(*self.limits)

    def filled(self, block: Rows) -> np.ndarray:
        """Return the block's cells with their gaps filled.

        A gap starts at its median given the other views, or at its mean if the column is binary.
        The columns' joint Gaussian model then updates it from the observed cells of its own view.
        The more of the gap's variance those cells explain, the more weight the Gaussian model has.
        In a row that has no other view, it fills the gap alone. The result is clipped to `limits`,
        and whole-numbered and binary columns are rounded to values that they can take. The
        indicators of an unordered categorical column are not rounded.
        """
        model, missing = self.model, np.isnan(block.cells)
        result, variances = model.completed(block).cells.copy(), model.gaussian.variances(missing)
        low, high = model.scales.low, model.scales.high
        is_binary = self.fitted.steps == high - low  # the columns whose mean is a probability
        for predictor, span in zip(self.predictors, self.spans, strict=True):
            has_others = ~np.delete(missing, span, axis=1).all(axis=1)
            if len(rows := np.flatnonzero(missing[:, span].any(axis=1) & has_others)):
                others = block.take(rows)
                others.cells[:, span] = np.nan
                mean, median = predictor.summary(others, [0.5])
                median = np.where(is_binary[span], mean, median)
                given_others = model.gaussian.variances_given_others(missing[rows], span)
                unexplained = variances[rows, span] / given_others
                result[rows, span] += unexplained * (
                    median - model.completed(others).cells[:, span]
                )
        result, steps = result.clip(*self.limits), self.fitted.steps.copy()
        # Indicators are not rounded, because the highest of them decides the category.
        for span in self.categories:
            steps[span] = 0
        rounded = low + np.round((result - low) / np.where(steps, steps, 1)) * steps
        rounded = np.where(is_binary & (rounded > low), high, rounded)
        return np.where(steps, rounded, result)
