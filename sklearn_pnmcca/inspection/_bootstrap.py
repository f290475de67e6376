"""This module bootstraps a fit, to show how much of it would recur in another sample.

A "cluster" is a set of dependent rows that is drawn whole: a group, or the copies of a row. A
"curve" is the transformation that PostNonlinearCCA fits to one column.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions, validate_params
from sklearn.utils.parallel import Parallel, delayed

from .._base.refits import Refits
from .._data.pairs import mean_over_pairs, pair_correlations, paired_rows
from .._io.rows import Rows, read_weights
from .._math.linalg import cross_correlations, unit_columns, view_slices
from .._math.sharing import Sharing
from .._supervised.base import Supervised
from .._utils.runtime import own_generator, progress_bar, silenced, warn
from .._utils.wrappers import fitted_model, layers, unwrap
from ..exceptions import WeakFitWarning
from ._access import is_used
from ._resampling import (
    ROUNDING_ERROR,
    are_training_rows,
    check_rows,
    chosen_settings,
    find_clusters,
    fit_clone,
)
from ._tables import loadings_table

N_POINTS = 41  # the number of quantiles at which each curve is evaluated
# A warning is given if a view's selected columns are, on average, selected again in less than this
# share of the refits.
MOSTLY_CHANCE = 0.5
# Training rows are recognised within this looser tolerance after a Pipeline, because a step's
# `transform` need not repeat its `fit_transform`.
PIPELINE_ERROR = 0.05
# Two components are reported as too close if the mean squared correlation between one in the refits
# and the other in the full fit exceeds this.
MIXED = 0.1


class _Refit(NamedTuple):
    """Hold one refit's results, with its components matched to the full fit's in order and sign."""

    loadings: np.ndarray  # (n_components, n_columns)
    is_selected: np.ndarray  # (n_components, n_columns): whether the component uses the column
    left_out_correlations: np.ndarray  # per component, the views' correlation on left-out rows
    likeness: np.ndarray  # (n_components, n_components): correlations with the full fit's
    stability: np.ndarray  # each component's correlation with the full fit's, on left-out rows
    curves: np.ndarray | None  # (n_columns, N_POINTS)


@validate_params(
    {
        "estimator": [HasMethods("fit")],
        "n_resamples": [Interval(Integral, 2, None, closed="left")],
        "confidence_level": [Interval(Real, 0, 1, closed="neither")],
        "groups": [None, "array-like"],
        "block_size": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "sample_weight": [None, "array-like"],
        "n_jobs": [None, Integral],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=False,
)
def bootstrap_components(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    n_resamples: int = 200,
    confidence_level: float = 0.95,
    groups: Any = None,
    block_size: int | str = "auto",
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: int | np.random.RandomState | None = None,
    verbose: int = 0,
) -> Bunch:
    """Compute bootstrap percentile intervals for the loadings, the correlations and the curves.

    Each resample is fitted with the settings that the full fit chose, so the intervals leave out
    the uncertainty about those settings. Its components are matched to the full fit's in order and
    sign. Its loadings are then signed by how its views agree on the rows that it left out, so that
    an interval contains 0 unless the views really share the component. A resample that cannot be
    fitted is left out with a warning, and an error is raised if most cannot. Warnings name
    components that are too close to be told apart, and selections of columns that are mostly due to
    chance.

    Parameters
    ----------
    estimator : estimator
        An estimator of this package, a search over one, or a Pipeline that ends in one. If it is
        fitted, it must have been fitted on these rows and weights, or it is refused. If it is not
        fitted, a clone is fitted first. Earlier steps of a Pipeline are not refitted.
    X : array-like of shape (n_samples, n_features)
        The views side by side, or the first view if ``views=None``.
    y : array-like of shape (n_samples, n_targets) or (n_samples,), default=None
        The second view if ``views=None``; otherwise only passed on to ``fit``.
    n_resamples : int, default=200
        The number of refits.
    confidence_level : float, default=0.95
        The share of the refits that an interval contains.
    groups : array-like of shape (n_samples,), default=None
        For repeated measures, each row's subject. Groups, and copies of a row, are drawn whole.
    block_size : int or "auto", default="auto"
        The length of the blocks of neighbouring rows that are drawn. ``"auto"`` takes the
        estimator's, which by default is 1 unless neighbours resemble each other.
    sample_weight : array-like of shape (n_samples,), default=None
        Each row's relative weight. A row of weight 0 is absent.
    n_jobs : int, default=None
        The refits to run at once; -1 is one per core.
    random_state : int, RandomState instance or None, default=None
        The seed of the resamples, and of the fits if the estimator has none.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    Bunch
        table : dict of ndarray
            The table of :func:`loadings_table`, with ``low`` and ``high`` for the loading, and
            ``selection_frequency``, the share of refits in which the weight is not 0. The columns
            that ``n_nonzero`` keeps are selected anew in each refit.
        correlation_intervals : ndarray of shape (n_components, 2)
            The intervals of the correlations, on the rows that each resample left out.
        curve_bands : Bunch or None
            ``values``, ``curves``, ``low`` and ``high``, each (n_columns, n_points) in view
            order: quantiles of each column, its fitted curve at those quantiles, and the ends of
            the curve's interval. Only for ``PostNonlinearCCA``.
        stability : ndarray of shape (n_components,)
            The mean correlation of a refit's component with the full fit's, on the rows that its
            resample left out; 1 is best.
        estimator : estimator
            The full fit.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import GradKCCA
    >>> from sklearn_pnmcca.inspection import bootstrap_components
    >>> X, y = np.random.default_rng(0).standard_normal((2, 300, 2))
    >>> y[:, 0] += 2 * X[:, 0]
    >>> result = bootstrap_components(GradKCCA(kernel="linear"), X, y, random_state=0)
    >>> result.table["low"] > 0.5
    array([ True, False,  True, False])
    """
    X, y, groups, sample_weight = check_rows(estimator, X, y, groups, sample_weight, block_size)
    weights, rng = read_weights(sample_weight, X.shape[0]), own_generator(random_state)
    rows, clusters, size = find_clusters(estimator, X, y, groups, weights, block_size)
    if clusters.max() + 1 < 4 * size:
        raise ValueError("A bootstrap needs 4 rows, groups or blocks at least. Pass more of them.")
    try:
        is_given_fitted = bool(layers(estimator, is_fitted=True))
    except NotFittedError:
        is_given_fitted = False
        estimator = fit_clone(estimator, X, y, groups, weights, block_size, rng, verbose=0)
    model, X = unwrap(estimator, given := X)
    is_supervised = isinstance(model, Supervised)
    y = y if is_supervised or model.views is None else None
    weights = np.ones(X.shape[0]) if weights is None else weights
    tolerance = PIPELINE_ERROR if X is not given else ROUNDING_ERROR
    if is_given_fitted and not are_training_rows(model, X, y, weights, tolerance):
        raise ValueError(
            "bootstrap_components needs the training rows of a fitted model, with their weights, "
            "but these are others. Pass those, or an estimator that is not fitted. To test a "
            "model on new rows, use component_significance(FrozenEstimator(model), X)."
        )
    numbers = np.zeros(len(weights), dtype=int)
    numbers[rows] = clusters // size
    refitter = (_SupervisedRefitter if is_supervised else _Refitter)(
        model, X, y, weights, groups, numbers
    )

    def job(seed: int) -> Any:
        counts = np.zeros(len(weights))
        counts[rows] = _draw(clusters.max() + 1, size, np.random.default_rng(seed))[clusters]
        return delayed(refitter.refit)(counts, seed)

    jobs = map(job, rng.integers(2**31 - 1, size=n_resamples).tolist())
    refits = []
    with progress_bar(verbose, "Resamples", n_resamples) as tick:
        for refit in Parallel(n_jobs, return_as="generator")(jobs):
            refits.append(refit)
            tick()
    return _summarise(
        _successful_refits(refits),
        refitter,
        estimator,
        (1 + confidence_level * np.array([-1, 1])) / 2,
    )


def _successful_refits(refits: list[_Refit | ValueError]) -> list[_Refit]:
    """Return the refits that succeeded. Warn if any failed, and raise a ValueError if most did.

    A resample may lack most rows of a rare view, or the few rows on which a column varies.
    """
    errors = [each for each in refits if isinstance(each, ValueError)]
    subject = f"{len(errors)} of the {len(refits)} resamples could not be fitted"
    if 2 * len(errors) > len(refits):
        raise ValueError(f"{subject}, as they lack a third of the rows. In one: {errors[0]}")
    if errors:
        warn(
            f"{subject} and are left out, which narrows the intervals. In one: {errors[0]}",
            WeakFitWarning,
        )
    return [each for each in refits if isinstance(each, _Refit)]


def _draw(n_clusters: int, block_size: int, rng: np.random.Generator) -> np.ndarray:
    """Return how often each cluster of dependent rows is drawn, in a circular block bootstrap.

    Blocks of `block_size` consecutive clusters are drawn, and a size of 1 is the ordinary
    bootstrap.
    """
    starts = rng.integers(n_clusters, size=-(-n_clusters // block_size))
    drawn = (starts[:, None] + np.arange(block_size)).ravel()[:n_clusters] % n_clusters
    return np.bincount(drawn, minlength=n_clusters)


class _Refitter:
    """Refit a CCA to resamples with the full fit's settings, and compare each with the full fit.

    `weights` are those of the rows. `clusters` numbers each row's cluster or, in a time series, its
    block of consecutive rows.
    """

    points: np.ndarray | None = None  # (N_POINTS, n_columns): each column's quantiles

    def __init__(
        self, model: Any, X: Any, y: Any, weights: np.ndarray, groups: Any, clusters: np.ndarray
    ) -> None:
        template, settled = clone(model).set_params(**chosen_settings(model)), {}
        if hasattr(model, "undistort") and not template.interactions:
            settled["sharing"] = Sharing.given(fitted_model(model).takes_part)
        self.weights = weights
        with silenced():  # the full fit has already given the warnings
            self.rows = fitted_model(model).load_for_testing(X, y, clusters).with_weights(weights)
            if hasattr(model, "undistort"):
                cells, undistorted = fitted_model(model).curves_at(X, y)
                cells = np.where(np.isnan(undistorted), np.nan, cells)[weights > 0]
                ranks = np.outer(np.linspace(0, 1, N_POINTS), (~np.isnan(cells)).sum(axis=0) - 1)
                self.points = np.take_along_axis(np.sort(cells, 0), ranks.round().astype(int), 0)
                if model.network == "spline" and np.isnan(cells).any():
                    template.set_params(cv=None)  # so that gaps weigh rows as in the full fit
            self.refits = Refits(template.set_params(verbose=0), X, y, weights, groups, **settled)
        self.embedding, self.curves = self._embedding(model, self.rows), self._curves(model)

    def refit(self, counts: np.ndarray, seed: int) -> _Refit | ValueError:
        """Fit the resample that has these row counts, and match its components to the full fit's.

        If the fit refuses the resample, its error is returned and not raised. A component's
        loadings change sign if its views correlate negatively on the left-out rows. A component
        that the refit lacks gets zeros. With under three left-out rows, the results on them are
        NaN.
        """
        with silenced():
            try:
                model, left_out = self._fit(counts, seed)
            except ValueError as error:
                return error
            rows = self._rows_for(model)
        own, curves = self._embedding(model, rows), self._curves(model)
        likeness = unit_columns(own, self.weights).T @ unit_columns(self.embedding, self.weights)
        correlations, left_out_likeness = np.full(len(likeness), np.nan), np.nan * likeness
        if len(kept := np.flatnonzero(left_out * self.weights)) > 2:
            views, weights = (
                fitted_model(model).embed_readjusted(rows.take(kept)),
                self.weights[kept],
            )
            with suppress(ValueError):  # no pair of views has enough rows
                pairs = pair_correlations(
                    paired_rows(views, 3, weights), fitted_model(model).takes_part
                )
                correlations = mean_over_pairs(pairs.values())
            left_out_likeness = cross_correlations(own[kept], self.embedding[kept], weights)
        loadings = np.hstack(model.loadings_) * np.where(correlations < 0, -1, 1)[:, None]
        lacking = 0, len(likeness.T) - len(likeness)  # a refit may have fewer components
        likeness, left_out_likeness, loadings, used = (
            np.pad(a, (lacking, (0, 0)))
            for a in (likeness, left_out_likeness, loadings, is_used(model))
        )
        order = linear_sum_assignment(np.abs(likeness).T, maximize=True)[1]
        signs = np.copysign(1, likeness[order].diagonal())[:, None]
        return _Refit(
            signs * loadings[order],
            used[order],
            np.pad(correlations, lacking)[order],
            signs * likeness[order],
            (signs * left_out_likeness[order]).diagonal(),
            curves,
        )

    def _fit(self, counts: np.ndarray, seed: int) -> tuple[Any, np.ndarray]:
        """Return the model fitted to a resample, and a mask of the rows that it left out."""
        return self.refits.fit(counts, random_state=seed), counts == 0

    def _rows_for(self, model: Any) -> Rows:
        """Return all the rows, as this model reads them."""
        return self.rows

    def _embedding(self, model: Any, rows: Rows) -> np.ndarray:
        """Return the sum of the views' embeddings, by which components are matched."""
        views = fitted_model(model).embed_readjusted(rows)
        return np.nansum(views, axis=0)

    def _curves(self, model: Any) -> np.ndarray | None:
        """Return the model's curves at `points`, with shape (n_columns, N_POINTS), or None."""
        if self.points is None:
            return None
        return fitted_model(model).projection.curves.at(self.points).T


class _SupervisedRefitter(_Refitter):
    """Refit a classifier or a regressor to resamples.

    Each refit selects its own columns, and so reads the rows in its own way.
    """

    def __init__(
        self, model: Any, X: Any, y: Any, weights: np.ndarray, groups: Any, clusters: np.ndarray
    ) -> None:
        self.X, self.y, self.weights, self.clusters = X, y, weights, clusters
        self.classes = [np.ravel(y) == each for each in getattr(model, "classes_", ())]
        with silenced():
            template = clone(model).set_params(**chosen_settings(model), verbose=0)
            settled = {"n_components": model.n_components_, "counts": model.n_nonzero_}
            settled["factors"] = fitted_model(model).factors
            self.refits = Refits(template, X, y, weights, groups, **settled)
            self.embedding = self._embedding(model, self._rows_for(model))

    def _fit(self, counts: np.ndarray, seed: int) -> tuple[Any, np.ndarray]:
        """Return the model fitted to a resample, and a mask of the rows that it left out.

        If a class was not drawn at all, each of its rows is added once to `counts`, in place.
        """
        for rows in self.classes:  # a component may need the one class that was not drawn
            counts[rows] += not (self.weights * counts)[rows].any()
        return self.refits.fit(counts), counts == 0

    def _embedding(self, model: Any, rows: Rows) -> np.ndarray:
        """Return the embedding of the columns alone, by which components are matched.

        The outcome's embedding is left out, because it would agree with itself in every refit.
        """
        return np.nan_to_num(fitted_model(model).embed_readjusted(rows)[0])

    def _rows_for(self, model: Any) -> Rows:
        return (
            fitted_model(model)
            .load_for_testing(self.X, self.y, self.clusters)
            .with_weights(self.weights)
        )


def _summarise(
    refits: list[_Refit], full: _Refitter, estimator: Any, quantiles: np.ndarray
) -> Bunch:
    """Build the result of `bootstrap_components`, and warn of unstable components or selections.

    `quantiles` are the probabilities at the two ends of an interval, such as 0.025 and 0.975.
    """
    loadings, is_selected, correlations, likeness, stability, curves = zip(*refits, strict=True)
    low, high = np.quantile(loadings, quantiles, axis=0).mT.reshape(2, -1)
    frequency, bands = np.mean(is_selected, axis=0).T.ravel(), None
    if full.points is not None:
        lowest, highest = np.quantile(curves, quantiles, axis=0)
        bands = Bunch(values=full.points.T, curves=full.curves, low=lowest, high=highest)
    overlap = np.mean(np.square(likeness), axis=0)
    pairs = combinations(range(len(overlap)), 2)
    if close := [f"{i} and {j}" for i, j in pairs if overlap[i, j] + overlap[j, i] > 2 * MIXED]:
        warn(
            f"Components {'; '.join(close)} are too close to be told apart: they rotate into each "
            "other from one resample to the next. Interpret them together.",
            WeakFitWarning,
        )
    _warn_of_unstable_selection(unwrap(estimator, None)[0], np.mean(is_selected, axis=0))
    return Bunch(
        table=loadings_table(estimator)
        | {"low": low, "high": high, "selection_frequency": frequency},
        correlation_intervals=_over_refits(partial(np.quantile, q=quantiles), correlations),
        curve_bands=bands,
        stability=_over_refits(np.mean, stability),
        estimator=estimator,
    )


def _over_refits(summary: Callable, values: Sequence[np.ndarray]) -> np.ndarray:
    """Summarise each component over the refits that have left enough rows out; NaN if none has."""
    known = (each[~np.isnan(each)] for each in np.transpose(values))
    return np.array([summary(each if len(each) else [np.nan]) for each in known])


def _warn_of_unstable_selection(model: Any, frequencies: np.ndarray) -> None:
    """Warn of views whose selected columns are seldom selected again in the refits.

    `frequencies`, (n_components, n_columns), holds the share of refits that used each column.
    """
    used, spans = is_used(model), view_slices([each.shape[1] for each in model.loadings_])
    found = {
        name: frequencies[:, span][used[:, span]].mean()
        for name, span in zip(model.view_names_, spans, strict=True)
        if model.n_nonzero is not None and used[:, span].any()
    }
    if listed := [
        f"{name!r} ({share:.0%})" for name, share in found.items() if share < MOSTLY_CHANCE
    ]:
        warn(
            f"The columns selected in {', '.join(listed)} are selected again in only that share of "
            "the resamples, so other columns would do as well. Report selection_frequency with the "
            "list, or keep more columns.",
            WeakFitWarning,
        )
