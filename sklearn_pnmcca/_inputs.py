"""How an estimator reads its arguments: what `fit` learns of the columns, and later calls obey."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ._data.checks import check_summary, warn_of_summary
from ._data.cleaning import Cleaning
from ._data.contradictions import Screen
from ._data.covariates import Terms, check_something_is_left, check_terms, choose_terms, with_basis
from ._data.outliers import mask_outliers
from ._data.summary import DataSummary, summarise_table
from ._io.categories import covariate_levels
from ._io.containers import as_columns, header
from ._io.reading import read_table
from ._io.rows import Rows
from ._io.schema import Schema, describe_mismatch
from ._io.table import Table

BOTH_FORMS = (
    "Give the second view as y, as in fit(X, y), or put the views side by side in X and set "
    "`views`, as in views=[3, 2]."
)


class TableEstimator(BaseEstimator):
    """Turns X and y into a `Table` of clean blocks."""

    _outlier_consequence: ClassVar[str]  # ends the warning about extreme cells

    n_components: Any
    views: Any
    outliers: str
    block_size: int | str
    covariates: Any = None
    views_: list[list[int]]

    @property
    def view_names_(self) -> list[str]:
        check_is_fitted(self)
        return list(self._schema.view_names)

    @property
    def feature_names_by_view_(self) -> list[list[str]]:
        check_is_fitted(self)
        return [self._schema.names(view) for view in range(len(self.views_))]

    @property
    def outlier_bounds_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._outlier_bounds[:, np.argsort(np.concatenate(self.views_))]

    @property
    def _fewest_components(self) -> int:
        return 1 if self.n_components == "auto" else self.n_components

    @property
    def _schema(self) -> Schema:
        return Schema(**self._schema_state)

    @property
    def _screen(self) -> Screen:
        return Screen(self._schema.widths, self._screen_state)

    @property
    def _y_is_view(self) -> bool:
        return self._schema.y_is_view

    @property
    def _allows_nan(self) -> bool:
        return get_tags(self).input_tags.allow_nan

    def _summarise(self, table: Table) -> tuple[Table, DataSummary]:
        """Check the training table, and learn how to clean it and later ones."""
        summary = summarise_table(table, self.outliers == "keep", self.block_size)
        check_summary(table, summary, self._fewest_components)
        warn_of_summary(table, summary, self._outlier_consequence)
        self._outlier_bounds, self.n_samples_used_ = summary.bounds, summary.n_rows_used
        screen = Screen.of(table.widths, summary.normal_scores, summary.census.n_observed)
        if self.outliers == "auto":
            screen.learn_views(summary.rows)
        self._screen_state = screen.state
        self._covariate_terms = choose_terms(summary.rows, self._schema.n_levels)
        check_terms(self._covariate_terms, table, self._fewest_components)
        summary.rows = with_basis(self._covariate_terms, summary.rows)
        check_something_is_left(summary.rows, ~summary.is_constant, table)
        return table.cleaned(partial(_clean, summary.bounds, self._covariate_terms)), summary

    def _cleaning(self, screened: bool = True) -> Cleaning:
        screen = self._screen if screened and self._screen.knows_views else None
        return Cleaning(
            self._outlier_bounds, screen, self._covariate_terms, self._outlier_consequence
        )

    def _read_training_table(self, X: Any, y: Any) -> Table:
        """Also record the columns that later calls must have."""
        X = as_columns(X, "X", min_rows=2)
        try:
            validate_data(self, header(X), y, skip_check_array=True)
        except ValueError as error:
            if y is None and self.views is None:
                raise ValueError(f"{error} {BOTH_FORMS}") from error
            raise
        second = as_columns(y, "y", allow_1d=True) if self.views is None else None
        schema = Schema.of(self.views, X, second, self.covariates)
        self._schema_state, self.views_ = vars(schema), schema.views
        return read_table(schema, X, y, allow_nan=self._allows_nan)

    def _read(
        self, X: Any, y: Any = None, *, skip: int | None = None, screened: bool = True
    ) -> Table:
        """New rows, without the outliers or, if `screened`, the cells that are contradicted."""
        X = as_columns(X, "X")
        try:
            validate_data(self, header(X), reset=False, skip_check_array=True)
        except ValueError as error:
            advice = describe_mismatch(self._schema.x_labels, X, "X")
            raise ValueError(f"{error}\n{advice}".strip()) from error
        table = read_table(self._schema, X, y, allow_nan=self._allows_nan, skip=skip)
        return self._cleaning(screened).of(table)

    def _read_with_own_basis(self, X: Any, y: Any) -> Rows:
        """New rows, whose covariates have knots and levels of their own."""
        fitted, cleaning = self._schema, self._cleaning()
        levels = covariate_levels(as_columns(X, "X"), fitted.covariates)
        schema = replace(fitted, x_levels=fitted.x_levels | levels)
        table = read_table(schema, X, y)
        rows, findings = cleaning.set_aside(table.load())
        cleaning.warn(findings, table)
        terms = choose_terms(rows, schema.n_levels)
        check_terms(terms, table, self._fewest_components)
        return with_basis(terms, rows)


def _clean(bounds: np.ndarray, terms: Terms, block: Rows) -> Rows:
    return with_basis(terms, mask_outliers(bounds, block))
