"""This module holds the base class of all estimators, which prepares a table for their fits."""

from abc import ABCMeta, abstractmethod
from dataclasses import replace
from itertools import chain
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.checks import check_shape, check_summary, warn_of_summary
from .._data.cleaning import Cleaning
from .._data.covariates import (
    check_something_is_left,
    check_terms,
    choose_terms,
    count_effects,
    with_basis,
)
from .._data.detector import OutlierDetector
from .._data.reader import Reader
from .._data.splits import Splitter
from .._data.summary import DataSummary, summarise_table
from .._data.training_set import TrainingSet
from .._heads.model import FittedModel
from .._io.alignment import check_indexes_match, is_renumbered
from .._io.containers import as_columns, header, is_lazy_frame, is_xarray
from .._io.frames import labelled
from .._io.reading import read_table
from .._io.rows import read_groups, read_weights
from .._io.schema import Schema, describe_mismatch
from .._io.table import Table
from .._migrations import migrate
from .._utils.persistence import with_format_version
from .._utils.plan import Plan

BOTH_FORMS = (
    "Give the second view as y, as in fit(X, y), or put the views side by side in X and set "
    "`views`, as in views=[3, 2]."
)


class TableEstimator(BaseEstimator, metaclass=ABCMeta):
    """Read, check and clean the training table, and then hand it to a subclass to fit.

    The table is the views side by side, and its `Schema` records which input columns form each
    view. A subclass supplies `_specify` and `_fit`.
    """

    _parameter_constraints: ClassVar[dict] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "views": [None, Integral, dict, "array-like"],
        "cv": ["cv_object"],
        "block_size": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "outliers": [StrOptions({"auto", "keep"})],
        "memory_limit": [Interval(Real, 0, np.inf, closed="right")],
        "verbose": ["verbose"],
    }
    __metadata_request__fit: ClassVar[dict] = {"groups": True, "sample_weight": True}

    n_components: Any
    views: Any
    cv: Any
    outliers: str
    block_size: int | str
    covariates: Any = None
    views_: list[list[int]]
    _model: FittedModel

    @abstractmethod
    def _specify(self, schema: Schema, X: Any, plan: Plan) -> Any:
        """Resolve the parameters into the record of settings that `_fit` takes as `spec`.

        Whatever the parameters or the size of the table rule out is refused here. `plan` holds that
        size, and estimates the memory needed.
        """

    @abstractmethod
    def _fit(self, spec: Any, data: TrainingSet) -> None:
        """Fit the model, and set `_model` and the fitted attributes."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn what the views share.

        A fit that fails or is interrupted leaves the estimator as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The views side by side, or the first view if ``views=None``.
        y : array-like of shape (n_samples, n_targets) or (n_samples,), default=None
            The second view if ``views=None``; otherwise ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's relative weight, as in a survey. A row of weight 0 is absent.
        groups : array-like of shape (n_samples,), default=None
            For repeated measures, each row's subject. Wherever the fit holds rows out, a group
            stays on one side.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._validate_params()
        draft = self._draft()
        draft._fit(*draft._prepare(X, y, sample_weight, groups))
        self.__dict__ = draft.__dict__
        return self

    def _prepare(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Any, TrainingSet]:
        """Return the arguments of `_fit`: the settings from `_specify`, and the training set.

        The settings come first, so that bad parameters are refused before the table is summarised.
        This also sets `views_`, `n_samples_used_` and `block_size_`.
        """
        schema, table, splitter = self._read_training_table(X, y, sample_weight, groups)
        plan = Plan(table.n_rows, table.n_columns, tuple(filter(None, schema.n_levels)))
        spec = self._specify(schema, as_columns(X, "X"), plan)
        summary = summarise_table(table, plan.n_sampled, self.outliers == "keep", self.block_size)
        cleaning = self._learn_cleaning(schema, table, summary, plan, self._fewest_components)
        self.views_, self.n_samples_used_ = schema.views, summary.n_rows_used
        self.block_size_ = 1 if splitter.is_user_defined else summary.block_size
        return spec, TrainingSet(
            Reader(schema, cleaning, table.allow_nan),
            table.cleaned(cleaning.in_training),
            summary,
            replace(splitter, block_size=summary.block_size),
            replace(plan, n_effects=count_effects(cleaning.terms)),
        )

    def _schema_of(self, X: Any, y: Any) -> Schema:
        """Record the columns of X with scikit-learn, and return the schema of the views.

        X must be in the form that `as_columns` returns.
        """
        try:
            validate_data(self, header(X), y, skip_check_array=True)
        except ValueError as error:
            if y is None and self.views is None:
                raise ValueError(f"{error} {BOTH_FORMS}") from error
            raise
        second = as_columns(y, "y", allow_1d=True) if self.views is None else None
        return Schema.of(self.views, X, second, self.covariates)

    def _read_training_table(
        self, X: Any, y: Any, sample_weight: Any, groups: Any
    ) -> tuple[Schema, Table, Splitter]:
        """Return the schema, the table and the fold splitter for the arguments of `fit`.

        The table carries the row weights and groups, and lacks the rows of weight 0.
        """
        columns = as_columns(X, "X", min_rows=2)
        schema = self._schema_of(columns, y)
        table = read_table(schema, columns, y, allow_nan=get_tags(self).input_tags.allow_nan)
        groups = read_groups(self._paired(X, groups, "groups"), table.n_rows)
        weights = read_weights(self._paired(X, sample_weight, "sample_weight"), table.n_rows)
        labels, given = None if schema.y_is_view else y, None if table.is_lazy else X
        splitter = Splitter(self.cv, table.n_rows, groups, labels, X=given)
        table, splitter = self._weighted(replace(table, clusters=groups), splitter, y, weights)
        check_shape(table, self._fewest_components)
        return schema, table, replace(splitter, row_numbers=table.row_numbers)

    def _paired(self, X: Any, other: Any, name: str) -> Any:
        """Return `other`, such as groups or weights, after checking that its index matches X's.

        The check is skipped if X looks renumbered, as by a step of a Pipeline. The rows are then
        matched by position.
        """
        if not is_renumbered(X, other):
            check_indexes_match([X, other], ["X", name], together=False)
        return other

    def _weighted(
        self, table: Table, splitter: Splitter, y: Any, weights: np.ndarray | None
    ) -> tuple[Table, Splitter]:
        """Return the table with its row weights, and the splitter.

        A classifier or a regressor overrides this to add its outcome.
        """
        return table.weighted(weights), splitter

    def _learn_cleaning(
        self, schema: Schema, table: Table, summary: DataSummary, plan: Plan, n_components: int
    ) -> Cleaning:
        """Learn how rows are to be cleaned of outliers, and how the covariates are to be modelled.

        The outlier detector's models are fitted only if `outliers` is "auto". This also checks the
        summary, gives its warnings, and attaches the covariates' design matrix to its rows.
        """
        check_summary(table, summary, n_components)
        warn_of_summary(table, summary)
        detector = OutlierDetector.of(
            table.widths, summary.normal_scores, summary.census.n_observed
        )
        if self.outliers == "auto":
            detector.learn_views(rows := summary.by_content, plan)
            # With an outcome, the check for stuck or shifted columns is learnt later, once the
            # columns are selected.
            if table.outcome is None:
                detector.learn_batches(rows, summary.block_size)
        terms = choose_terms(summary.rows, schema.n_levels)
        check_terms(terms, table, n_components)
        summary.rows = with_basis(terms, summary.rows)
        check_something_is_left(summary.rows, ~summary.is_constant, table)
        return Cleaning(summary.bounds, detector, terms, summary.constants)

    # The public estimators describe these fitted attributes in their own docstrings.
    @property
    def view_names_(self) -> list[str]:
        check_is_fitted(self)
        return list(self._schema.view_names)

    @property
    def feature_names_by_view_(self) -> list[list[str]]:
        check_is_fitted(self)
        return [self._schema.names(view) for view in range(len(self.views_))]

    @property
    def categories_(self) -> dict[str, list[str]]:
        check_is_fitted(self)
        views = enumerate(self._schema.views)
        named = (zip(self._schema.own_names(view), own, strict=True) for view, own in views)
        return {name: list(a) for name, at in chain(*named) if (a := self._schema.levels_at(at))}

    @property
    def outlier_bounds_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._model.reader.cleaning.bounds[:, self._schema.input_order()]

    @property
    def _fewest_components(self) -> int:
        """Return the number of components that the table must support, which is 1 for "auto"."""
        return 1 if self.n_components == "auto" else self.n_components

    @property
    def _schema(self) -> Schema:
        """Return the fitted model's record of which input columns form each view."""
        return self._model.reader.schema

    def _draft(self) -> Self:
        """Return a shallow copy to fit, so that a failed fit leaves this estimator unchanged."""
        draft = object.__new__(type(self))  # copy.copy would go through the saved form
        draft.__dict__.update(self.__dict__)
        draft.__dict__.pop("cv_results_", None)  # not every fit would overwrite it
        return draft

    def _reader_of(self, X: Any) -> Reader:
        """Return the model's reader, after checking the columns of X against those `fit` saw."""
        check_is_fitted(self)
        X = as_columns(X, "X")
        try:
            validate_data(self, header(X), reset=False, skip_check_array=True)
        except ValueError as error:
            advice = describe_mismatch(self._schema.x_labels, X, "X")
            raise ValueError(f"{error}\n{advice}".strip()) from error
        return self._model.reader

    def _for_output(self, embedding: Any, X: Any) -> Any:
        """Return the embedding in a form that `set_output` can wrap.

        `set_output` can neither compute a lazy array nor read the index of Dask or xarray input.
        """
        kind = _get_output_config("transform", self)["dense"]
        if kind == "default":
            return embedding
        needs_index = kind == "pandas" and (is_lazy_frame(X) or is_xarray(X))
        return labelled(
            np.asarray(embedding), list(map(str, range(embedding.shape[1]))), X, needs_index
        )

    def __getstate__(self) -> dict[str, Any]:
        return with_format_version(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate(state))
