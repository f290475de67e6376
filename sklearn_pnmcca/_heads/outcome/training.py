"""This module prepares the rows and the folds on which an outcome is learned.

It also fits what each fold needs before its regression: the covariates' effects, the selected
columns (the signature), and the model that fills their missing cells (gaps). A `Reading` holds a
fold's selected columns and its design, which maps them to features.

A column's curve here maps it to roughly its normal scores. A table is long if only a sample of its
rows is held in memory.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from ..._curves.curves import Curves
from ..._curves.spline.prior import prior_curves
from ..._data.splits import Split
from ..._data.training_set import TrainingSet
from ..._math.gaussian import fit_gaussian
from ..._math.linalg import standard_scores
from ..regression.column_model import ColumnModel
from ..regression.design import Design, Layout, shapes_per_column
from .covariates import with_covariate_effects
from .folds import Folds
from .long_tables import LongTable, Reading
from .signature import Candidates, fewest_columns
from .targets import Classes, Numbers, Outcome, undistorted


@dataclass(frozen=True)
class OutcomeSpec:
    """Hold the estimator's parameters, resolved against the table's columns.

    None stands for "auto" in `counts`, `n_shapes` and `n_components`.
    """

    classes: np.ndarray | None  # the class labels; None for a numeric outcome
    counts: list[int] | None  # the number of columns to keep in each view
    interactions: bool
    n_shapes: int | None  # the number of cosine features per column, which fit non-monotone effects
    n_components: int | None
    # If these multipliers of the ridge penalties are given, only the components are fitted.
    factors: np.ndarray | None = None

    @property
    def has_classes(self) -> bool:
        return self.classes is not None


class Training:
    """Hold the rows, targets and splits on which an outcome is learned, and build their folds.

    `splits` has the split of each fold, and last that of the final fit. `kind` describes the
    outcome, and `undistorted` holds its class indicators or normal scores alone.
    """

    def __init__(self, spec: OutcomeSpec, data: TrainingSet) -> None:
        self.spec, self.data, table = spec, data, data.table
        assert table.outcome is not None
        self.outcome = table.outcome
        self.kind: Outcome = (
            Numbers.of(table.outcome, table.weights)
            if spec.classes is None
            else Classes.of(table.outcome, table.weights, spec.classes)
        )
        with_folds = spec.factors is None
        self.long = None if data.summary.is_whole else LongTable(data, self.kind, with_folds)
        self.rows = self.long.sample if self.long else data.summary.paired
        assert self.rows.outcome is not None
        self.targets = self.kind.targets(self.rows.outcome)
        self.undistorted = undistorted(self.kind, self.rows.outcome)
        validation_splits: list[tuple[Split, Any]] = []
        if self.long:
            validation_splits = [(each, True) for each in self.long.splits]
        elif with_folds:
            validation_splits = data.splitter.outcome_splits(self.rows)
        validation_splits.append((Split.of_all(self.rows.positions >= 0), True))
        self._validation_splits, self.splits = (
            validation_splits,
            [split for split, _ in validation_splits],
        )

        self.layout = Layout.of(data.reader.schema, data.summary)
        self._curves = prior_curves(data.summary, self.rows, self.layout.categories >= 0)
        self._curves_by_rows: dict[bytes, Curves] = {}
        self._candidates = cache(self._candidates_for)
        self._widths = list(map(len, data.reader.schema.views))

    def folds(self) -> Folds:
        """Select each fold's columns from all views, and return the folds with their features."""
        counts, reading_of = self.spec.counts, cache(self._reading_of)
        n_kept = self._fewest_columns() if counts is None else sum(counts)
        readings = [reading_of(self.curves_for(a), self._kept(a, n_kept)) for a in self.splits]
        return Folds(
            self.rows, self.targets, readings, self._validation_splits, self.layout, self.long
        )

    def folds_of_view(self, view: int, whole: Folds) -> Folds:
        """Return the folds on one view, over the rows of the sample that have it.

        `whole` holds the folds on all views, whose selected columns are reused. A fold that
        selected none from this view takes those of the final fit.
        """
        final, n_views = whole.readings[-1], len(self._widths)

        @cache
        def reading_of(design: Design, columns: tuple[int, ...]) -> Reading:
            own = np.flatnonzero(self.layout.views[list(columns)] == view)
            if not len(own):  # this fold's signature lacks the view
                return reading_of(final.design, tuple(final.columns))
            return self._reading(design.model.take(own), np.take(columns, own), n_views)

        readings = [reading_of(design, tuple(columns)) for columns, design in whole.readings]
        seen = ~np.isnan(readings[-1].of(self.rows).cells).all(axis=1)
        validation_splits = self.data.splitter.validation_splits(
            self.splits[:-1], self.rows, seen[:, None]
        )
        validation_splits.append((Split.of_all(seen), np.ones(1, dtype=bool)))
        # Each of these folds takes the first reading that has not seen its held-out rows.
        is_unseen = [
            [not np.isin(a.test, b.train).any() for b in self.splits]
            for a, _ in validation_splits[:-1]
        ]
        readings = [readings[[*each[:-1], True].index(True)] for each in is_unseen] + readings[-1:]
        return Folds(self.rows, self.targets, readings, validation_splits, self.layout)

    def curves_for(self, split: Split) -> Curves:
        """Return the curves, with any covariate effects estimated on the split's training rows.

        For a long table, every split gets the effects that all the rows give.
        """
        train, table = (
            (self.splits[-1].train, self.data.table) if self.long else (split.train, None)
        )
        if (key := train.tobytes()) not in self._curves_by_rows:
            rows = self.rows.take(train)
            self._curves_by_rows[key] = with_covariate_effects(self._curves, self.kind, rows, table)
        return self._curves_by_rows[key]

    @cached_property
    def _has_views_apart(self) -> bool:
        """Say whether some two views are seen together in under half of the rarer one's rows."""
        together = self.data.summary.census.n_together
        return bool((2 * together < np.minimum.outer(*[together.diagonal()] * 2)).any())

    def _kept(self, split: Split, count: int) -> frozenset[int]:
        """Return the signature of `count` columns of X that the split's training rows select.

        No view gives more than its entry of `spec.counts`. Each fold selects its own signature, or
        its held-out errors would be far too small.
        """
        if count == sum(self._widths):
            return frozenset(self.data.reader.schema.positions.tolist())
        candidates = self._candidates(self.curves_for(split))
        return frozenset(candidates.select(split.train, self.spec.counts or self._widths, count))

    def _reading_of(self, curves: Curves, kept: frozenset[int]) -> Reading:
        """Fit the joint Gaussian model of the `kept` columns of X, and build their `Reading`."""
        read = np.flatnonzero(np.isin(self.data.reader.schema.positions, list(kept)))
        curves, n_factors = curves.take(read), self.data.plan.n_factors(len(read))
        columns = curves.adjusted(self.rows.with_cells(self.rows.cells[:, read]))
        shares = self.rows.shares
        if n_factors is None and self._has_views_apart:
            # Only the outcome shows how views that are seldom seen together are correlated. In any
            # other case it is left out, because it would leak into the filled gaps.
            targets = self.undistorted[:, : len(read)]
            scaled = np.where(np.isnan(targets), np.nan, standard_scores(targets, shares))
            columns = np.c_[columns, scaled]
        gaussian = fit_gaussian(columns, shares, n_factors)[1].part(slice(len(read)))
        return self._reading(
            ColumnModel(curves, self.data.summary.normal_scores.take(read), gaussian), read
        )

    def _reading(self, model: ColumnModel, read: np.ndarray, n_views: int = 1) -> Reading:
        """Build the design of the columns in `read`, and return it as a `Reading`.

        `n_views` is the number of such readings, among which the kernel's landmarks and the cosine
        features are divided.
        """
        layout, rows = self.layout.take(read), self.rows.with_cells(self.rows.cells[:, read])
        design = Design.linear(model, layout, ["raw", "undistorted"])
        if self.spec.interactions:
            n_shapes = self.spec.n_shapes or shapes_per_column(len(read) * n_views)
            n_landmarks = self.data.plan.n_landmarks(n_views)
            rows = rows.take(~np.isnan(rows.cells).all(axis=1))
            design.terms += design.nonlinear_terms(layout, rows, n_shapes, n_landmarks)
        return Reading(read, design)

    def _candidates_for(self, curves: Curves) -> Candidates:
        """Return the features, under these curves, from which a signature is selected."""
        positions = self.data.reader.schema.positions
        return Candidates.of(
            curves, self.rows, self.undistorted, self.layout, positions, self.spec.interactions
        )

    def _fewest_columns(self) -> int:
        """Choose the signature's size by cross-validation, with the one-standard-error rule."""
        splits = self.splits[:-1]
        errors = [self._candidates(self.curves_for(a)).errors(a, self._widths) for a in splits]
        held_out = self.rows.take(np.concatenate([each.test for each in splits]))
        return fewest_columns(np.concatenate(errors, axis=2), held_out, sum(self._widths))
