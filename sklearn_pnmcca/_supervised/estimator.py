"""This module defines PostNonlinearClassifier and PostNonlinearRegressor."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_scalar, column_or_1d
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from .._data.splits import Splitter
from .._heads.outcome.probabilities import decision_scores
from .._io.categories import factorized
from .._io.containers import column_names
from .._io.frames import labelled
from .._io.reading import read_outcome
from .._io.table import Table
from .._utils.runtime import listed_rows, warn
from ..exceptions import DataWarning
from .base import Supervised, read_for_prediction


class PostNonlinearClassifier(ClassifierMixin, Supervised):
    """Predict a class from one view or several, whose columns are distorted in unknown ways.

    The features are each column's raw values, its undistorted (monotonically transformed) values,
    indicators of missing values, and terms for U-shapes and interactions. Each view and kind of
    feature has its own ridge penalty, and the probabilities are calibrated on held-out rows. Rows
    may have missing values, or lack whole views.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of components that :meth:`transform` returns. It does not change the predictions.
        ``"auto"`` is the number of classes minus one, up to 20.
    views : int, list of int, list of column selectors, dict or None, default=None
        How ``X`` splits into views, as for :class:`PostNonlinearCCA`. ``None`` is one view.
    n_nonzero : int, list, dict, "auto" or None, default=None
        How many columns to select from each view: one number, or one per view. ``"auto"`` keeps the
        fewest that predict about as well as all, and ``None`` keeps all. The selected columns are
        called the signature, and the fitted model ignores the rest.
    interactions : bool, default=True
        Whether to use U-shapes and products of columns, as far as the rows support them.
    covariates : column selector, default=None
        Columns of ``X`` for which the others are adjusted, so that no column is selected for a
        batch effect. Their effects are estimated jointly with the outcome's, so adjusting for a
        site that is correlated with ``y`` does not remove the signal. They are not used as
        predictors of ``y``.
    class_weight : dict, "balanced" or None, default=None
        Each class's weight, which multiplies the sample weights of its rows, also when columns are
        selected. The probabilities are then those of a population in which the class is that much
        more common.
    hidden_size : int or "auto", default="auto"
        The number of cosine basis functions per column that model a U-shape or peaks. A number
        above 32 is reduced to 32. ``"auto"`` is 8, or fewer if there are many columns. It is used
        only with ``interactions=True``.
    cv : int, cross-validation generator or iterable, default=None
        The folds used for all tuning, selection and calibration, as for :class:`PostNonlinearCCA`.
    block_size : int or "auto", default="auto"
        How many neighbouring rows stay together wherever rows are held out.
    outliers : {"auto", "keep"}, default="auto"
        ``"auto"`` checks each extreme value in ``X`` against the rest of its row, as
        :class:`PostNonlinearCCA` does, and against ``y``. A rejected value is treated as missing,
        and the indicators of missing values include it. ``"keep"`` uses every value as given.
    memory_limit : float, default=4
        The working memory allowed, in GiB. If the estimated need is larger, `fit` raises an error
        before it reads any value.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    components_, loadings_ : list of ndarray of shape (n_components, width)
        Each list has one array per view. ``components_`` holds each undistorted column's weight in
        the linear part of each component, which is 0 for a column that was not selected.
        ``loadings_`` holds the column's correlation with the component.
    interaction_share_ : ndarray of shape (n_components,)
        The share of each component's variance that comes from its nonlinear terms.
    n_nonzero_ : list of int
        The number of columns that were selected from each view.
    n_components_, hidden_size_, block_size_ : int
        The values that were used.
    n_samples_used_ : int
        The number of rows that were used in the fit.
    views_, view_names_, feature_names_by_view_ : list
        Each view's column positions, its name, and its column names.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names of ``X``, if they are all strings.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_pnmcca import PostNonlinearClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = PostNonlinearClassifier(views=3, n_nonzero=2).fit(X[::2], y[::2])
    >>> int(model.get_support().sum()), model.score(X[1::2], y[1::2]) > 0.93
    (6, True)
    """

    _parameter_constraints: ClassVar[dict] = {
        **Supervised._parameter_constraints,
        "class_weight": [None, dict, StrOptions({"balanced"})],
    }

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        views: Any = None,
        n_nonzero: Any = None,
        interactions: bool = True,
        covariates: Any = None,
        class_weight: Any = None,
        hidden_size: int | str = "auto",
        cv: Any = None,
        block_size: int | str = "auto",
        outliers: str = "auto",
        memory_limit: float = 4,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.n_nonzero = n_nonzero
        self.interactions = interactions
        self.covariates = covariates
        self.class_weight = class_weight
        self.hidden_size = hidden_size
        self.cv = cv
        self.block_size = block_size
        self.outliers = outliers
        self.memory_limit = memory_limit
        self.verbose = verbose

    def predict_proba(self, X: Any, *, as_frame: bool = False) -> Any:
        """Predict each class's probability, given the observed values of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those that :meth:`get_support` does not select may be NaN,
            and a data frame may omit them.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and a column per class.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of ``classes_``. A row with no observed value gets the
            class proportions, with a warning. Dask input gives a lazy array.
        """
        return labelled(np.exp(self.predict_log_proba(X)), self.classes_.tolist(), X, as_frame)

    def predict_log_proba(self, X: Any) -> Any:
        """Predict log probabilities, which stay finite where :meth:`predict_proba` rounds to 0.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those that :meth:`get_support` does not select may be NaN,
            and a data frame may omit them.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The log probabilities, in the order of ``classes_``.
        """
        return read_for_prediction(self, X).map(self._model.log_probabilities, len(self.classes_))

    def decision_function(self, X: Any) -> Any:
        """Return the scores from which the probabilities are computed, as in logistic regression.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those that :meth:`get_support` does not select may be NaN,
            and a data frame may omit them.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, the log odds of the second. For more, the log probabilities minus their
            mean over the classes.
        """
        return decision_scores(self.predict_log_proba(X))

    def predict(self, X: Any, *, as_frame: bool = False) -> Any:
        """Predict each row's most likely class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those that :meth:`get_support` does not select may be NaN,
            and a data frame may omit them.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and the name of ``y``.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        likeliest = np.asarray(self.predict_log_proba(X).argmax(axis=1))
        labels = self.classes_[likeliest]
        return labelled(labels[:, None], self._target_names, X, True) if as_frame else labels

    def _learn_outcome(self, y: Any) -> None:
        labels = column_or_1d(np.asarray(y), warn=True)
        if len(missing := np.flatnonzero(factorized(labels[:, None], 0)[0] < 0)):
            raise ValueError(
                f"Input y contains NaN: the label of row {missing[0]} is missing. Leave out the "
                f"{len(missing)} row(s) without a label."
            )
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {labels[0]}. A classifier needs two or more.")
        self._n_targets, self._target_names = len(self.classes_), _names_of(y, 1)

    def _weighted(
        self, table: Table, splitter: Splitter, y: Any, weights: np.ndarray | None
    ) -> tuple[Table, Splitter]:
        """Attach the classes and row weights to the table, and stratify the splitter by class.

        A row's weight is its sample weight times the weight of its class.
        """
        outcome = read_outcome(y, self.classes_)
        table, numbers = self._with_outcome(table, outcome), outcome[:, 0].astype(int)
        weights = np.ones(len(numbers)) if weights is None else weights
        totals = np.bincount(numbers, weights)
        if self.class_weight == "balanced":
            by_class = 1 / np.where(totals > 0, totals, np.inf)
        else:
            by_class = compute_class_weight(
                self.class_weight, classes=self.classes_, y=self.classes_[numbers]
            )
        if not (np.isfinite(by_class) & (by_class >= 0)).all():
            raise ValueError(
                f"class_weight={self.class_weight!r}, but weights must be finite and not negative."
            )
        if np.count_nonzero(totals * by_class) < 2:
            raise ValueError(
                "Only one class has rows with a weight. A classifier needs two or more."
            )
        return table.weighted(weights * by_class[numbers]), replace(splitter, strata=numbers)


class PostNonlinearRegressor(RegressorMixin, Supervised):
    """Predict numbers from one view or several, whose columns are distorted in unknown ways.

    The features are each column's raw values, its undistorted (monotonically transformed) values,
    indicators of missing values, and terms for U-shapes and interactions. Each view and kind of
    feature has its own ridge penalty. Rows may have missing values, or lack whole views. The
    outcome is never checked for outliers. It may be skewed, pile up at 0 or at a cap, or have
    missing values.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of components that :meth:`transform` returns. It does not change the predictions.
        ``"auto"`` keeps the combinations of the targets that are clearly predicted on held-out
        rows.
    views : int, list of int, list of column selectors, dict or None, default=None
        How ``X`` splits into views, as for :class:`PostNonlinearCCA`. ``None`` is one view.
    n_nonzero : int, list, dict, "auto" or None, default=None
        How many columns to select from each view: one number, or one per view. ``"auto"`` keeps the
        fewest that predict about as well as all, and ``None`` keeps all. The selected columns are
        called the signature, and the fitted model ignores the rest.
    interactions : bool, default=True
        Whether to use U-shapes and products of columns, as far as the rows support them.
    covariates : column selector, default=None
        Columns of ``X`` for which the others are adjusted, so that no column is selected for a
        batch effect. Their effects are estimated jointly with the outcome's, so adjusting for a
        site that is correlated with ``y`` does not remove the signal. They are not used as
        predictors of ``y``.
    hidden_size : int or "auto", default="auto"
        The number of cosine basis functions per column that model a U-shape or peaks. A number
        above 32 is reduced to 32. ``"auto"`` is 8, or fewer if there are many columns. It is used
        only with ``interactions=True``.
    cv : int, cross-validation generator or iterable, default=None
        The folds used for all tuning, selection and calibration, as for :class:`PostNonlinearCCA`.
    block_size : int or "auto", default="auto"
        How many neighbouring rows stay together wherever rows are held out.
    outliers : {"auto", "keep"}, default="auto"
        ``"auto"`` checks each extreme value in ``X`` against the rest of its row, as
        :class:`PostNonlinearCCA` does, and against ``y``. A rejected value is treated as missing,
        and the indicators of missing values include it. ``"keep"`` uses every value as given.
    memory_limit : float, default=4
        The working memory allowed, in GiB. If the estimated need is larger, `fit` raises an error
        before it reads any value.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    components_, loadings_ : list of ndarray of shape (n_components, width)
        Each list has one array per view. ``components_`` holds each undistorted column's weight in
        the linear part of each component, which is 0 for a column that was not selected.
        ``loadings_`` holds the column's correlation with the component.
    interaction_share_ : ndarray of shape (n_components,)
        The share of each component's variance that comes from its nonlinear terms.
    n_nonzero_ : list of int
        The number of columns that were selected from each view.
    n_components_, hidden_size_, block_size_ : int
        The values that were used.
    n_samples_used_ : int
        The number of rows that were used in the fit.
    views_, view_names_, feature_names_by_view_ : list
        Each view's column positions, its name, and its column names.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names of ``X``, if they are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import PostNonlinearRegressor
    >>> Z = np.random.default_rng(0).normal(size=(600, 5))
    >>> X, y = np.exp(Z), Z[:, 0] + Z[:, 1] + 0.1 * Z[:, 4]
    >>> model = PostNonlinearRegressor(n_nonzero=2).fit(X[:400], y[:400])
    >>> model.get_support(indices=True), round(model.score(X[400:], y[400:]), 1)
    (array([0, 1]), 1.0)
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        views: Any = None,
        n_nonzero: Any = None,
        interactions: bool = True,
        covariates: Any = None,
        hidden_size: int | str = "auto",
        cv: Any = None,
        block_size: int | str = "auto",
        outliers: str = "auto",
        memory_limit: float = 4,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.n_nonzero = n_nonzero
        self.interactions = interactions
        self.covariates = covariates
        self.hidden_size = hidden_size
        self.cv = cv
        self.block_size = block_size
        self.outliers = outliers
        self.memory_limit = memory_limit
        self.verbose = verbose

    def predict(self, X: Any, *, as_frame: bool = False) -> Any:
        """Predict the expected value of the outcome.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those that :meth:`get_support` does not select may be NaN,
            and a data frame may omit them.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and the names of ``y``.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, with as many dimensions as ``y`` had in `fit`. A row with no observed
            value gets the mean, with a warning. Dask input gives a lazy array.
        """
        return self._as_y(
            read_for_prediction(self, X).map(self._model.mean, self._n_targets), X, as_frame
        )

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, as_frame: bool = False
    ) -> tuple[Any, Any]:
        """Return prediction intervals for the outcome.

        The intervals come from the errors on held-out rows or groups or, in a time series, on later
        spans of rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those that :meth:`get_support` does not select may be NaN,
            and a data frame may omit them.
        coverage : float, default=0.9
            The share of outcomes that should lie inside.
        as_frame : bool, default=False
            Whether to return data frames, with the index of the input and the names of ``y``.

        Returns
        -------
        low, high : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The ends of the intervals. An interval is wider in a row that resembles those with
            larger held-out errors, and in a row with missing values.
        """
        check_scalar(coverage, "coverage", Real, min_val=0, max_val=1, include_boundaries="neither")
        table, width = read_for_prediction(self, X), self._n_targets
        ends = table.map(partial(self._model.interval, coverage), 2 * width)
        return self._as_y(ends[:, :width], X, as_frame), self._as_y(ends[:, width:], X, as_frame)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _as_y(self, values: Any, X: Any, as_frame: bool) -> Any:
        """Return predictions in the shape that y had in `fit`, or as a data frame."""
        if self._is_flat and not as_frame:
            return values[:, 0]
        return labelled(values, self._target_names, X, as_frame)

    def _learn_outcome(self, y: Any) -> None:
        self._n_targets, self._is_flat = read_outcome(y, None).shape[1], np.asarray(y).ndim == 1
        self._target_names = _names_of(y, self._n_targets)

    def _weighted(
        self, table: Table, splitter: Splitter, y: Any, weights: np.ndarray | None
    ) -> tuple[Table, Splitter]:
        """Attach the targets and row weights to the table, and leave out rows with no outcome."""
        outcome = read_outcome(y, None)
        table, seen = self._with_outcome(table, outcome), ~np.isnan(outcome)
        weights = np.ones(len(seen)) if weights is None else weights
        counts = seen[weights > 0].sum(axis=0)
        if counts.min() < 3 <= np.count_nonzero(weights):
            raise ValueError(
                f"Input y contains NaN in all but {counts.min()} row(s) of the target "
                f"{self._target_names[counts.argmin()]!r}, and a fit needs 3. Drop that target."
            )
        if len(rows := np.flatnonzero(~seen.any(axis=1) & (weights > 0))):
            warn(
                f"{len(rows)} row(s) have no outcome and are left out of the fit: "
                f"{listed_rows(rows)}.",
                DataWarning,
            )
        return table.weighted(weights * seen.any(axis=1)), splitter


def _names_of(y: Any, n_targets: int) -> list[Any]:
    """Return the names of the targets in y.

    A 1-D y gives its own name, or "y". A 2-D y gives its column names, or y0, y1 and so on.
    """
    names = column_names(y) if np.asarray(y).ndim == 2 else [getattr(y, "name", None) or "y"]
    return list(names or (f"y{each}" for each in range(n_targets)))
