"""This module reads new rows in the way that a fitted model read its training rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._io.categories import covariate_levels
from .._io.containers import as_columns
from .._io.reading import read_table, read_view
from .._io.rows import Rows
from .._io.schema import Schema
from .._io.table import Table
from .._io.views import view_index
from .._utils.persistence import saved
from .cleaning import Cleaning
from .covariates import check_terms, choose_terms, with_basis


@saved("Reader")
class Reader:
    """Turn X and y into a `Table` of clean rows, using what `fit` learnt about the columns."""

    schema: Schema  # which input columns form each view
    cleaning: Cleaning  # how outliers, constant columns and covariates are treated
    allows_nan: bool

    def take(self, is_kept: np.ndarray) -> "Reader":
        """Return a reader that needs only those columns of the views that `is_kept` marks."""
        return Reader(self.schema.take(is_kept), self.cleaning.take(is_kept), self.allows_nan)

    def as_given(self, X: Any, y: Any = None, skip: int | None = None) -> Table:
        """Return X and y as a table that is not cleaned. The view `skip` is not read."""
        return read_table(self.schema.narrowed_to(X), X, y, allow_nan=self.allows_nan, skip=skip)

    def read(self, X: Any, y: Any = None) -> Table:
        """Return X and y as a cleaned table, in which outliers are missing."""
        return self.cleaning.of(self.as_given(X, y))

    def read_view(self, data: Any, view: int) -> Table:
        """Return a cleaned table of one view and any covariates. The other views are NaN."""
        return self.cleaning.of(read_view(self.schema, data, view, allow_nan=self.allows_nan))

    def read_for_prediction(self, X: Any, view: int | str) -> tuple[int, Table]:
        """Return the index of the view to predict, and a cleaned table with that view as NaN."""
        view = view_index(view, self.schema.view_names)
        if self.schema.y_is_view and view == 0:
            raise ValueError(
                "With views=None, X is view 0, so only view=1 can be predicted from it. To predict "
                "either way, fit on stack_views([X, y]) with `views` set."
            )
        return view, self.cleaning.of(self.as_given(X, skip=view))

    def load_for_testing(self, X: Any, y: Any, clusters: np.ndarray | None = None) -> Rows:
        """Load and clean new rows, and build the covariates' design matrix from those rows alone.

        The knots and levels of the training rows are not used, so that the covariates' effects can
        be estimated afresh. `clusters` labels the rows that depend on each other, such as one
        subject's, and is used only to choose the knots and levels.
        """
        schema = self.schema.narrowed_to(X)
        levels = covariate_levels(as_columns(X, "X"), schema.covariates)
        schema = replace(schema, x_levels=schema.x_levels | levels)
        table = replace(self, schema=schema).as_given(X, y)
        rows, findings = self.cleaning.set_aside(table.load())
        self.cleaning.warn(findings, table)
        terms = choose_terms(rows._replace(clusters=clusters), schema.n_levels)
        check_terms(terms, table, 1)
        return with_basis(terms, rows)

    def by_column(
        self, function: Callable[[Rows], np.ndarray], X: Any, y: Any
    ) -> tuple[Any, list[str]]:
        """Apply a function that gives a value per cell, and return its values and the column names.

        Both cover the views that are given, in the order of the input. Cells beyond the training
        bounds are missing, but the outlier detector is not applied.
        """
        order = self.schema.input_order(with_y=y is not None)
        table = self.cleaning.without_detector.of(self.as_given(X, y))
        values = table.map(lambda block: function(block)[:, order], len(order))
        return values, [self.schema.column_names[column] for column in order]
