"""What the estimators share: input rules, embeddings, scores and saved state."""

import copy
from abc import ABCMeta, abstractmethod
from functools import partial
from itertools import combinations
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from ._input.containers import check_indexes_match, is_lazy
from ._input.diagnosis import check_shape, check_survey, warn_of_survey, warn_of_wild_rows
from ._input.reading import read_table, read_training_table, read_view
from ._input.survey import Survey, survey_table
from ._input.table import Table
from ._input.truth import read_truth
from ._linalg import paired_correlations
from ._runtime import warn
from .metrics import subspace_distance

FORMAT_VERSION = 1


class BaseMultiviewCCA(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, metaclass=ABCMeta
):
    """A model supplies `_check_problem`, `_fit`, `_embed_view` and `_consensus`.

    The hooks see blocks of a `Table`: the used columns in view order, as float64.
    """

    _parameter_constraints: ClassVar[dict] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "views": [None, Integral, "array-like"],
        "random_state": ["random_state"],
    }
    _fault_consequence: ClassVar[str]  # ends the warning about extreme cells

    n_components: int
    views: Any
    views_: list[list[int]]
    correlations_: np.ndarray
    _y_is_view: bool

    @abstractmethod
    def _check_problem(self, table: Table) -> None:
        """Refuse what the table's shape and the parameters rule out, before any cell is read."""

    @abstractmethod
    def _fit(self, table: Table, survey: Survey) -> None:
        """Set the fitted attributes, `correlations_` among them."""

    @abstractmethod
    def _embed_view(self, view: int, block: np.ndarray) -> np.ndarray:
        """One view's embedding, from its own columns of the block; NaN where it is absent."""

    @abstractmethod
    def _consensus(self, block: np.ndarray) -> np.ndarray:
        """The embedding from all views; NaN where all are absent."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what the views share.

        A fit that fails or is interrupted leaves the estimator as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The views side by side, or the first view if ``views=None``.
        y : array-like of shape (n_samples, n_targets) or (n_samples,), default=None
            The second view if ``views=None``; otherwise ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._validate_params()
        draft = copy.copy(self)
        table = read_training_table(draft, X, y)
        check_shape(table, self.n_components)
        draft._check_problem(table)
        survey = survey_table(table)
        check_survey(table, survey, self.n_components)
        warn_of_survey(table, survey, self._fault_consequence)
        draft._fit(table, survey)
        self.__dict__ = draft.__dict__
        return self

    def transform(self, X: Any) -> Any:
        """Embed rows in the shared space.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The views' consensus, or the first view's embedding if ``views=None``. It has zero
            mean and unit variance on the training rows. Dask input gives a lazy array.
        """
        check_is_fitted(self)
        return _zero_absent_rows(self._embed(read_table(self, X)), count_them=True)

    def transform_views(self, X: Any, y: Any = None) -> list[Any]:
        """Embed each view from its own columns alone.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``; otherwise ignored.

        Returns
        -------
        list of ndarray of shape (n_samples, n_components)
            One per view given. A row that lacks a whole view is 0 in that view's embedding.
        """
        return [_zero_absent_rows(embedding) for embedding in self._embed_views(X, y)]

    def transform_view(self, X_view: Any, view: int) -> Any:
        """Embed rows of which only one view is at hand.

        Parameters
        ----------
        X_view : array-like of shape (n_samples, width)
            That view's columns, in the order of ``views_[view]``.
        view : int
            The view's index.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The view's embedding.
        """
        self._check_view_index(view)
        table = read_view(self, X_view, view)
        embedding = table.map(partial(self._embed_view, view), self._n_features_out)
        return _zero_absent_rows(embedding, count_them=True)

    def correlations(self, X: Any, y: Any = None) -> np.ndarray:
        """Each component's correlation between the views, on any rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``; otherwise ignored.

        Returns
        -------
        ndarray of shape (n_components,)
            The mean over pairs of views, each on the rows where both are present.
        """
        pairs = self._embedding_pairs(X, y, min_rows=3)
        return np.mean([paired_correlations(*pair) for pair in pairs], axis=0)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the subspace distance: from -1 to 0, and 0 is best.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``. Otherwise the true shared part, if it is known.
            Labels are refused: search with ``scoring=metrics.view_agreement`` instead.

        Returns
        -------
        float
            Minus the distance from ``transform(X)`` to the true shared part if that is given;
            else between the views' embeddings, as a mean over pairs.
        """
        check_is_fitted(self)
        if y is not None and not self._y_is_view:
            check_indexes_match([X, y], ["X", "y"])
            truth = read_truth(y, self._n_features_out)
            return -subspace_distance(truth, np.asarray(self.transform(X)))
        pairs = self._embedding_pairs(X, y, min_rows=self._n_features_out + 2)
        return -float(np.mean([subspace_distance(*pair) for pair in pairs]))

    @property
    def _n_features_out(self) -> int:
        return len(self.correlations_)

    @property
    def _widths(self) -> list[int]:
        return [len(columns) for columns in self.views_]

    def _embed(self, table: Table) -> Any:
        function = partial(self._embed_view, 0) if self._y_is_view else self._consensus
        return table.map(function, self._n_features_out)

    def _embed_views(self, X: Any, y: Any) -> list[Any]:
        """As `transform_views`, but NaN in the rows where a view is absent."""
        check_is_fitted(self)
        table = read_table(self, X, y)
        n_views = 1 if self._y_is_view and y is None else len(self.views_)
        return [
            table.map(partial(self._embed_view, view), self._n_features_out)
            for view in range(n_views)
        ]

    def _embedding_pairs(self, X: Any, y: Any, min_rows: int) -> list[tuple[np.ndarray, ...]]:
        check_is_fitted(self)
        if self._y_is_view and y is None:
            raise ValueError("With views=None the views are X and y, so this method needs y too.")
        pairs, embeddings = [], list(map(np.asarray, self._embed_views(X, y)))
        warn_of_wild_rows(embeddings)
        for first, second in combinations(embeddings, 2):
            both = ~np.isnan(first[:, 0] + second[:, 0])
            pairs.append((first[both], second[both]))
        most = max(len(first) for first, _ in pairs)
        if most < min_rows:
            raise ValueError(
                f"Comparing the views needs at least {min_rows} rows in which two are present, "
                f"but there are {most}: on so few, any views agree. Pass more rows."
            )
        return [pair for pair in pairs if len(pair[0]) >= min_rows]

    def _check_view_index(self, view: int) -> None:
        check_is_fitted(self)
        if not isinstance(view, int | np.integer) or not 0 <= view < len(self.views_):
            raise ValueError(
                f"view must be the index of a view, from 0 to {len(self.views_) - 1}; got {view!r}."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.views is None
        tags.target_tags.multi_output = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This model was saved in format {version}, but this release of sklearn-pnmcca "
                f"reads formats up to {FORMAT_VERSION}. Upgrade the package."
            )
        super().__setstate__(state)


def _zero_absent_rows(embedding: Any, count_them: bool = False) -> Any:
    if is_lazy(embedding):
        return embedding.map_blocks(_zero_absent_rows, count_them, meta=embedding._meta)
    absent = np.isnan(embedding[:, 0])
    if not absent.any():
        return embedding
    if count_them:
        warn(f"{absent.sum()} row(s) have no usable value in any view and are embedded at 0.")
    return np.where(absent[:, None], 0.0, embedding)
