"""How a fitted model reads new rows."""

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
    """What `fit` learnt of the columns. It turns X and y into a `Table` of clean blocks."""

    schema: Schema
    cleaning: Cleaning
    allows_nan: bool

    def take(self, is_kept: np.ndarray) -> "Reader":
        """Return a reader that needs only the marked ones of the views' columns."""
        return Reader(self.schema.take(is_kept), self.cleaning.take(is_kept), self.allows_nan)

    def as_given(self, X: Any, y: Any = None, skip: int | None = None) -> Table:
        return read_table(self.schema.narrowed_to(X), X, y, allow_nan=self.allows_nan, skip=skip)

    def read(self, X: Any, y: Any = None) -> Table:
        """Without the far cells that are not believed."""
        return self.cleaning.of(self.as_given(X, y))

    def read_view(self, data: Any, view: int) -> Table:
        return self.cleaning.of(read_view(self.schema, data, view, allow_nan=self.allows_nan))

    def read_for_prediction(self, X: Any, view: int | str) -> tuple[int, Table]:
        """The view's index, and the other views."""
        view = view_index(view, self.schema.view_names)
        if self.schema.y_is_view and view == 0:
            raise ValueError(
                "With views=None, X is view 0, so only view=1 can be predicted from it. To predict "
                "either way, fit on stack_views([X, y]) with `views` set."
            )
        return view, self.cleaning.of(self.as_given(X, skip=view))

    def load_apart(self, X: Any, y: Any, clusters: np.ndarray | None = None) -> Rows:
        """New rows as one block, whose covariates have knots and levels of their own."""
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
        """A value per cell of the views that are given, in input order; and the columns' names."""
        order = self.schema.input_order(with_y=y is not None)
        table = self.cleaning.without_detector.of(self.as_given(X, y))
        values = table.map(lambda block: function(block)[:, order], len(order))
        return values, [self.schema.column_names[column] for column in order]
