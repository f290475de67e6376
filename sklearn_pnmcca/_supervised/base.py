"""This module holds what the classifier and the regressor have in common.

That is the fit, the selection of columns, and the components, which are the directions along which
the predictions vary.
"""

from abc import abstractmethod
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from .._base.cca import fill_absent_rows
from .._base.estimator import TableEstimator
from .._data.reader import Reader
from .._data.training_set import TrainingSet
from .._heads.outcome.fit import fit_outcome
from .._heads.outcome.model import OutcomeModel
from .._heads.outcome.training import OutcomeSpec
from .._heads.regression.design import shapes_per_column
from .._io.alignment import check_lengths_match
from .._io.containers import header
from .._io.schema import Schema
from .._io.table import Table
from .._io.views import resolve_n_nonzero
from .._math.linalg import view_slices
from .._utils.plan import Plan
from .._utils.runtime import check_memory, progress_bar

AUTO_OR_COUNT = [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")]
# A column has at most this many cosine basis functions, as the penalty would shrink any more to 0.
MAX_HIDDEN_SIZE = 32


class Supervised(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    """This is the base class of the estimators that predict an outcome from the views.

    A subclass reads the outcome, in `_learn_outcome` and `_weighted`, and adds the prediction
    methods.
    """

    _parameter_constraints: ClassVar[dict] = {
        **TableEstimator._parameter_constraints,
        "n_components": AUTO_OR_COUNT,
        "hidden_size": AUTO_OR_COUNT,
        "interactions": ["boolean"],
        "covariates": "no_validation",
        "n_nonzero": [None, *AUTO_OR_COUNT, dict, "array-like"],
    }
    __metadata_request__score: ClassVar[dict] = {"sample_weight": True}

    n_nonzero: Any
    interactions: bool
    hidden_size: int | str
    memory_limit: float
    verbose: int
    _model: OutcomeModel
    _n_targets: int  # the number of targets, or of classes
    _target_names: list[Any]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn to predict the outcome from the views.

        A fit that fails or is interrupted leaves the estimator as it was. It gives a
        :class:`~sklearn_pnmcca.exceptions.WeakFitWarning` if the model shows no predictive skill on
        held-out rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The views side by side, and any covariates.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The outcome, which is never checked for outliers. A regressor's targets may have missing
            values, and a row with no outcome at all is left out, with a warning. A missing class
            label raises an error.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's relative weight, as in a survey. A row of weight 0 is left out.
        groups : array-like of shape (n_samples,), default=None
            For repeated measures, each row's subject. Wherever the fit holds rows out, it holds out
            whole groups.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return super().fit(X, y, sample_weight, groups)

    def transform(self, X: Any) -> Any:
        """Project the rows onto the components, the directions along which the predictions vary.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those that :meth:`get_support` does not select may be NaN,
            and a data frame may omit them.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The components, which have zero mean and unit variance on the training rows. The first
            increases with the first target, or with the last class.
        """
        embedding = read_for_prediction(self, X).map(self._model.embedding, self.n_components_)
        return self._for_output(fill_absent_rows(embedding, count_them=True), X)

    def get_support(self, indices: bool = False) -> np.ndarray:
        """Return the columns of ``X`` that the model uses: the selected ones and any covariates.

        Parameters
        ----------
        indices : bool, default=False
            Whether to give their positions in place of a mask.

        Returns
        -------
        ndarray of shape (n_features,) or (n_read,)
            The mask, or the positions.
        """
        check_is_fitted(self)
        read = np.sort([*chain(*self._schema.views), *self._schema.covariates])
        return read if indices else np.isin(np.arange(self.n_features_in_), read)

    @property
    def view_names_(self) -> list[str]:
        check_is_fitted(self)
        return list(self._view_names)

    @property
    def feature_names_by_view_(self) -> list[list[str]]:
        check_is_fitted(self)
        return list(map(list, self._column_names))

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _learn_outcome(self, y: Any) -> None:
        """Check y, and remember its targets or classes."""

    def _reader_of(self, X: Any) -> Reader:
        """Return the reader for X, which as a data frame may omit the columns that are not used."""
        check_is_fitted(self)
        is_narrowed = self._schema.narrowed_to(X) is not self._schema
        return self._model.reader if is_narrowed else super()._reader_of(X)

    def _schema_of(self, X: Any, y: Any) -> Schema:
        """Check X and y, and return which columns form each view. By default, X is one view."""
        validate_data(self, header(X), y, skip_check_array=True)
        self._learn_outcome(y)
        return Schema.of(1 if self.views is None else self.views, X, None, self.covariates, 1)

    def _read_training_table(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Any:
        """Read the training table as the base class does, after checking y's index against X's."""
        return super()._read_training_table(X, self._paired(X, y, "y"), sample_weight, groups)

    def _with_outcome(self, table: Table, outcome: np.ndarray) -> Table:
        """Return the table with the outcome attached, after checking that their lengths match."""
        check_lengths_match([table.sources[0].array, outcome], ["X", "y"])
        return replace(table, outcome=outcome)

    def _specify(self, schema: Schema, X: Any, plan: Plan) -> OutcomeSpec:
        """Resolve the parameters, after checking `n_components` and the memory needed.

        None stands for "auto" in the result. `hidden_size`, the number of cosine basis functions
        per column, is capped at `MAX_HIDDEN_SIZE`.
        """
        classes, widths = getattr(self, "classes_", None), list(map(len, schema.views))
        if self._fewest_components > (most := self._n_targets - (classes is not None)):
            raise ValueError(
                f"n_components={self.n_components}, but y has only {self._n_targets} "
                f"{'target(s)' if classes is None else 'classes'}. The largest n_components that "
                f"works is {most}."
            )
        n_components = None if isinstance(self.n_components, str) else self.n_components
        n_cosines = (
            None if isinstance(self.hidden_size, str) else min(self.hidden_size, MAX_HIDDEN_SIZE)
        )
        per_column = 2 + self.interactions * (n_cosines or shapes_per_column(plan.n_columns))
        check_memory(
            plan.outcome_bytes(per_column * plan.n_columns + plan.n_landmarks(), self._n_targets),
            self.memory_limit,
            f"A fit of {plan.n_rows:,} rows and {plan.n_columns:,} columns",
            f"Select fewer columns{', or lower hidden_size' * bool(n_cosines)}.",
        )
        counts = (
            None
            if isinstance(self.n_nonzero, str)
            else resolve_n_nonzero(self.n_nonzero, widths, schema.view_names)
        )
        return OutcomeSpec(classes, counts, self.interactions, n_cosines, n_components)

    def _fit(self, spec: OutcomeSpec, data: TrainingSet) -> None:
        """Fit the model of the outcome, and set the fitted attributes from it."""
        with progress_bar(self.verbose, "Folds") as tick:
            fitted = fit_outcome(spec, data, tick)
        schema, self._model = data.reader.schema, fitted.model
        spans = view_slices(schema.widths)
        self.components_ = [fitted.weights[:, span] for span in spans]
        self.loadings_ = [fitted.loadings[:, span] for span in spans]
        self.interaction_share_, self.n_components_ = fitted.interaction_share, len(fitted.weights)
        self.n_nonzero_, self.hidden_size_ = fitted.counts, fitted.n_shapes
        self._view_names = schema.view_names
        self._column_names = [schema.column_names[span] for span in spans]


def read_for_prediction(estimator: Supervised, X: Any) -> Table:
    """Check new rows against what the estimator was fitted on, and return them as a table."""
    return estimator._reader_of(X).read(X)


def output_names(estimator: Supervised) -> list[Any]:
    """Return the target names of `predict`, or the classes that `decision_function` scores.

    Of two classes, only the second is scored.
    """
    classes = getattr(estimator, "classes_", np.empty(0)).tolist()
    return classes[len(classes) == 2 :] or estimator._target_names
