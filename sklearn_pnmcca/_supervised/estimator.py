"""PostNonlinearClassifier and PostNonlinearRegressor: their parameters and their predictions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_scalar, column_or_1d
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from .._heads.components.projection import Projection
from .._io.categories import factorized
from .._io.containers import densified
from .._io.rows import Rows
from .._io.table import Table
from .._model import FittedModel
from .._pnmcca.model import Model
from .._pnmcca.prediction.predictor import Regressions
from .._utils.persistence import saved
from .._utils.plan import Plan
from .._utils.runtime import listed_rows, warn
from ..exceptions import DataWarning
from .base import Supervised
from .probabilities import EvidenceOf, Probabilities

RARE_CLASS = 100  # rows in the sample


@saved("ClassifyingModel")
class ClassifyingModel(FittedModel[Projection]):
    probabilities: Probabilities


class PostNonlinearClassifier(ClassifierMixin, Supervised):
    """Predict a class from one view or several, whose columns are bent in unknown ways.

    Ridge regressions on the undistorted columns, of each view and of all, are mixed into
    probabilities that are calibrated on held-out rows. Rows may have gaps, or lack whole views.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The components of :meth:`transform`, for which the curves are trained. ``"auto"`` is one
        fewer than the classes, up to 20.
    views : int, list of int, list of column selectors, dict or None, default=None
        How ``X`` splits into views, as for :class:`PostNonlinearCCA`. ``None`` is one view.
    n_nonzero : int, list, dict, "auto" or None, default=None
        The columns to keep from each view: one number, or one per view. ``"auto"`` keeps the fewest
        that predict about as well as all, and ``None`` keeps all. No method reads the others.
    interactions : bool, default=True
        Whether to use U-shapes and products of columns, where held-out rows gain.
    covariates : column selector, default=None
        Columns of ``X`` for which the others are adjusted, so that a signature is no batch effect.
        They do not predict ``y`` themselves.
    class_weight : dict, "balanced" or None, default=None
        Each class's weight, as in scikit-learn. The probabilities are then those of a population
        in which the classes are that much more common.
    hidden_size : int or "auto", default="auto"
        The hidden units of each column's curve.
    cv : int, cross-validation generator or iterable, default=None
        The folds behind all that is chosen or calibrated, as for :class:`PostNonlinearCCA`.
    block_size : int or "auto", default="auto"
        How many neighbouring rows stay together wherever rows are held out.
    outliers : {"auto", "keep"}, default="auto"
        Whether wild cells and codes are read as missing, as for :class:`PostNonlinearCCA`.
    memory_limit : float, default=4
        GiB of working memory. A fit whose estimate passes it is refused before any cell is read.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    components_, loadings_ : list of ndarray of shape (n_components, width)
        Per view, each undistorted column's weight in the linear part of each component, and its
        correlation with that component. The weight is 0 outside the signature.
    interaction_share_ : ndarray of shape (n_components,)
        The share of each component that is not that linear part.
    n_nonzero_ : list of int
        The columns that were kept from each view.
    n_components_, hidden_size_, block_size_, n_samples_used_ : int
        As for :class:`PostNonlinearCCA`.
    views_, view_names_, feature_names_by_view_ : list
        Each view's columns, its name, and its columns' names.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had names that are all strings.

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
    _model: ClassifyingModel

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

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability, given the views that a row has.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those outside the signature may be NaN.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``. A row with no value gets the classes' shares. Dask input
            gives a lazy array.
        """
        table, model = self._reader_of(X).read_for_prediction(X, 1)[1], self._model
        return table.map(partial(model.probabilities.of, model.projection), len(self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those outside the signature may be NaN.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        likeliest = np.asarray(self.predict_proba(X).argmax(axis=1))
        return self.classes_[likeliest]

    def _read_training_table(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Any:
        schema, table, splitter = super()._read_training_table(X, y, sample_weight, groups)
        numbers = splitter.labels[table.row_number(slice(None)), 0]
        totals = np.bincount(numbers, table.weights, len(self.classes_))
        if np.count_nonzero(totals) < 2:
            raise ValueError(
                "Only one class has rows with a weight. A classifier needs two or more."
            )
        if self.class_weight == "balanced":
            self._class_weights = 1 / np.where(totals > 0, totals, np.inf)
        table = _with_rare_classes_whole(table, numbers)
        return schema, table, replace(splitter, row_numbers=table.row_numbers)

    def _outcome(self, y: Any) -> tuple[np.ndarray, int]:
        labels = column_or_1d(np.asarray(y), warn=True)
        if len(missing := np.flatnonzero(factorized(labels[:, None], 0)[0] < 0)):
            raise ValueError(
                f"Input y contains NaN: the label of row {missing[0]} is missing. Leave out the "
                f"{len(missing)} row(s) without a label."
            )
        check_classification_targets(labels)
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {labels[0]}. A classifier needs two or more.")
        self._class_weights = compute_class_weight(
            self.class_weight, classes=self.classes_, y=labels
        )
        return numbers[:, None], len(self.classes_)

    def _with_predictor(self, model: FittedModel, evidence_of: EvidenceOf) -> ClassifyingModel:
        parts = model.projection, evidence_of, self._kept_widths, self._class_weights
        return ClassifyingModel(model.reader, model.projection, Probabilities.fit(*parts))


def _with_rare_classes_whole(table: Table, classes: np.ndarray) -> Table:
    """A long table's sample could miss them. Common classes are then thinned, and weigh more."""
    counts, n_sampled = np.bincount(classes), Plan(table.n_rows, table.n_columns).n_sampled
    if (
        n_sampled == table.n_rows
        or counts[counts > 0].min() * n_sampled / table.n_rows > RARE_CLASS
    ):
        return table
    shares = (n_sampled // len(counts) / counts.clip(min=1)).clip(max=1)[classes]
    is_kept = np.random.default_rng(0).random(len(classes)) < shares
    return table.weighted(is_kept / shares * (1 if table.weights is None else table.weights))


class PostNonlinearRegressor(RegressorMixin, Supervised):
    """Predict numbers from one view or several, whose columns are bent in unknown ways.

    It is :meth:`PostNonlinearCCA.predict_view` with the outcome as the view to predict. Rows may
    have gaps, or lack whole views.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The components of :meth:`transform`, for which the curves are trained. ``"auto"`` takes
        those that agree on held-out rows.
    views : int, list of int, list of column selectors, dict or None, default=None
        How ``X`` splits into views, as for :class:`PostNonlinearCCA`. ``None`` is one view.
    n_nonzero : int, list, dict, "auto" or None, default=None
        The columns to keep from each view: one number, or one per view. ``"auto"`` keeps the fewest
        that predict about as well as all, and ``None`` keeps all. No method reads the others.
    interactions : bool, default=True
        Whether to use U-shapes and products of columns, where held-out rows gain.
    covariates : column selector, default=None
        Columns of ``X`` for which the others are adjusted, so that a signature is no batch effect.
        They do not predict ``y`` themselves.
    hidden_size : int or "auto", default="auto"
        The hidden units of each column's curve.
    cv : int, cross-validation generator or iterable, default=None
        The folds behind all that is chosen or calibrated, as for :class:`PostNonlinearCCA`.
    block_size : int or "auto", default="auto"
        How many neighbouring rows stay together wherever rows are held out.
    outliers : {"auto", "keep"}, default="auto"
        Whether wild cells and codes are read as missing, as for :class:`PostNonlinearCCA`.
    memory_limit : float, default=4
        GiB of working memory. A fit whose estimate passes it is refused before any cell is read.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    components_, loadings_ : list of ndarray of shape (n_components, width)
        Per view, each undistorted column's weight in the linear part of each component, and its
        correlation with that component. The weight is 0 outside the signature.
    interaction_share_ : ndarray of shape (n_components,)
        The share of each component that is not that linear part.
    n_nonzero_ : list of int
        The columns that were kept from each view.
    n_components_, hidden_size_, block_size_, n_samples_used_ : int
        As for :class:`PostNonlinearCCA`.
    views_, view_names_, feature_names_by_view_ : list
        Each view's columns, its name, and its columns' names.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had names that are all strings.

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

    _model: Model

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

    def predict(self, X: Any) -> Any:
        """The expected outcome.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those outside the signature may be NaN.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            As ``y`` was in `fit`. A row with no value gets the mean, with a warning. Dask input
            gives a lazy array.
        """
        table = self._reader_of(X).read_for_prediction(X, 1)[1]
        predict = partial(_or_else, self._mean, partial(self._model.predictor.mean, 1))
        return self._as_y(table.map(predict, len(self._mean)))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """Intervals for the outcome, from the errors on held-out rows, groups or later spans.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw. Those outside the signature may be NaN.
        coverage : float, default=0.9
            The share of outcomes that should lie inside.

        Returns
        -------
        low, high : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Gaps widen them.
        """
        check_scalar(coverage, "coverage", Real, min_val=0, max_val=1, include_boundaries="neither")
        table, width = self._reader_of(X).read_for_prediction(X, 1)[1], self._schema.widths[1]
        predictor, score = self._model.predictor, float(ndtri((1 + coverage) / 2))
        marginal = predictor.fitted.table.quantiles(-score, score)[:, -width:].ravel()
        ends = table.map(
            partial(_or_else, marginal, partial(predictor.interval, 1, coverage)), 2 * width
        )
        return self._as_y(ends[:, :width]), self._as_y(ends[:, width:])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _as_y(self, values: Any) -> Any:
        return values[:, 0] if self._is_flat else values

    def _outcome(self, y: Any) -> tuple[np.ndarray, int]:
        values = check_array(np.asarray(densified(y)), dtype=float, ensure_2d=False, input_name="y")
        self._is_flat = values.ndim == 1
        return values.reshape(len(values), -1), 0

    def _with_predictor(self, model: FittedModel, evidence_of: EvidenceOf) -> Model:
        evidence = evidence_of(list(range(len(self.views_))))
        outcome = np.ma.masked_invalid(evidence.rows.cells[:, model.projection.spans[1]])
        self._mean = np.ma.filled(np.ma.average(outcome, 0, evidence.rows.weights), 0.0)
        regressions = Regressions.fit(model.projection, evidence, None)
        return Model(model.reader, model.projection, None, regressions)


def _or_else(
    marginal: np.ndarray, predict: Callable[[Rows], np.ndarray], block: Rows
) -> np.ndarray:
    predicted = predict(block)
    if len(empty := np.flatnonzero(np.isnan(block.cells).all(axis=1))):
        warn(
            f"{len(empty)} row(s) have no value in any column that is read, and get what the "
            f"outcome alone tells: {listed_rows(block.positions[empty])}.",
            DataWarning,
        )
        predicted[empty] = marginal
    return predicted
