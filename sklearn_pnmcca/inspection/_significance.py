"""This module tests which of a model's components are shared between the views beyond chance.

A "cluster" is a set of dependent rows that is held out and shuffled whole: a group, the copies of a
row, or a block of consecutive rows in a time series. A `Part` is one split into training and
held-out rows.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.utils import Bunch
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions, validate_params

from .._data.covariates import Adjustment, CovariateBasis
from .._data.pairs import by_pair, mean_over_pairs, pair_correlations, paired_rows
from .._io.containers import take_rows
from .._io.rows import Rows, read_weights
from .._math.linalg import unit_columns
from .._selection.rank import EMBEDDING_LIMIT
from .._supervised.base import Supervised
from .._utils.runtime import own_generator, progress_bar, silenced, warn
from .._utils.wrappers import fitted_model, is_frozen, unwrap
from ..exceptions import DataWarning, WeakFitWarning
from ._permutation import HeldOutAgreement, decisive_statistic, pooled_pvalues
from ._resampling import (
    Clusters,
    Part,
    are_training_rows,
    check_rows,
    chosen_settings,
    find_clusters,
    fit_clone,
    hold_out,
)

# By default, at most `FEW_SPLITS` splits are pooled, or `MANY_SPLITS` if the later fits are quick.
FEW_SPLITS, MANY_SPLITS = 3, 8
# The polynomial trend that is removed from a series gets one degree per `BLOCKS_PER_DEGREE`
# held-out blocks, up to `MOST_DEGREE`.
BLOCKS_PER_DEGREE, MOST_DEGREE = 4, 2
# The number of rows times the automatic number of splits stays within this limit. It also caps the
# rows on which components are matched.
ROWS_SPLIT = 8000


class _Inputs(NamedTuple):
    """Hold the user's arguments that describe the rows, and their clusters of dependent rows."""

    X: Any
    y: Any
    groups: Any
    weights: np.ndarray | None
    block_size: int | str  # as the user gave it
    clusters: Clusters

    def take(self, rows: np.ndarray) -> list[Any]:
        """Return some rows of X, y, the groups and the weights."""
        given = self.X, self.y, self.groups, self.weights
        return [None if each is None else take_rows(each, rows) for each in given]


class _Tested(NamedTuple):
    """Hold one split's fitted estimator, and its results on the held-out rows."""

    estimator: Any
    part: Part
    agreement: HeldOutAgreement
    correlations: np.ndarray
    pairs: list[tuple[int, int]]  # the pairs of views that have enough rows in common


@validate_params(
    {
        "estimator": [HasMethods("fit")],
        "n_permutations": [Interval(Integral, 1, None, closed="left")],
        "n_splits": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "test_size": [Interval(Real, 0, 1, closed="neither")],
        "groups": [None, "array-like"],
        "sample_weight": [None, "array-like"],
        "block_size": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=False,
)
def component_significance(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    n_permutations: int = 999,
    n_splits: int | str = "auto",
    test_size: float = 0.5,
    groups: Any = None,
    block_size: int | str = "auto",
    sample_weight: Any = None,
    random_state: int | np.random.RandomState | None = None,
    verbose: int = 0,
) -> Bunch:
    """Test each component for a correlation between the views, on rows that did not fit it.

    A clone of `estimator` is fitted on part of the rows. On the rest, the earlier components and
    nonlinear functions of them are regressed out of each component, and the views' agreement is
    compared with that of shuffled views. The effects of any covariates are estimated afresh there.
    Several such splits are pooled, so that the result depends little on the seed.

    A model in a :class:`~sklearn.frozen.FrozenEstimator` is not refitted. Its own components are
    tested on all the rows given, which must be new ones: does the finding replicate?

    Parameters
    ----------
    estimator : estimator
        An estimator of this package, a search over one, or a Pipeline that ends in one; it need not
        be fitted. A classifier's or a regressor's views are tested against `y`. No step of a
        Pipeline may carry values from one view to another, as an imputer of all columns does.
    X : array-like of shape (n_samples, n_features)
        The views side by side, or the first view if ``views=None``.
    y : array-like of shape (n_samples, n_targets) or (n_samples,), default=None
        The second view if ``views=None``; otherwise only passed on to ``fit``.
    n_permutations : int, default=999
        The number of shuffles. The smallest p-value is ``1 / (n_permutations + 1)``.
    n_splits : int or "auto", default="auto"
        The splits to pool. Each has a fit of its own, with the settings that the first one chose.
        ``"auto"`` is at most 8 where that makes the later fits quick, and else at most 3. It is
        also at most 8000 divided by the number of rows, and so 1 past 4000 rows. It is 1 if the
        first split leaves no doubt about any component. A later split that cannot be fitted is
        skipped. A series has two at most, one from each end.
    test_size : float, default=0.5
        The share of the rows, or of the groups, that is held out.
    groups : array-like of shape (n_samples,), default=None
        For repeated measures, each row's subject. A group is held out, and shuffled, whole, as
        are exact copies of a row. The groups are also handed to the estimator, or to its search.
    block_size : int or "auto", default="auto"
        The number of consecutive rows in a block of a time series. Above 1, the last rows are held
        out, after a gap of one block, and are shuffled in whole blocks; the first quarter of each
        is skipped, to keep them apart. ``"auto"`` takes the estimator's, which by default is 1
        unless neighbouring rows resemble each other.
    sample_weight : array-like of shape (n_samples,), default=None
        Each row's relative weight, in the fit and in the test. A row of weight 0 is absent.
    random_state : int, RandomState instance or None, default=None
        The seed of the split and the shuffles, and of the clone if it has none.
    verbose : int, default=0
        1 shows progress bars for the fit and the shuffles.

    Returns
    -------
    Bunch
        correlations : ndarray of shape (n_components,)
            The held-out correlations, as a mean over splits and over the pairs of views that take
            part. Embeddings are capped at 5 standard deviations, so that one row cannot decide.
        pvalues : ndarray of shape (n_components,)
            One-sided p-values. A component counts only if all earlier ones do, so
            ``(pvalues <= 0.05).sum()`` counts the real components with no further correction, and
            overcounts in at most about 5% of tables. A p-value is NaN for a component whose views
            the held-out rows lack.
        uncorrected_pvalues : ndarray of shape (n_components,)
            The p-values before each is raised to the largest so far. They are 1 for a component
            that is mostly a function of the earlier ones.
        pairwise_pvalues : ndarray of shape (n_components, n_views, n_views)
            The uncorrected p-values of each pair of views alone. With three or more views, they
            come from the first split. They are 1 for a pair that takes no part, and NaN on the
            diagonal and for a pair that has under three rows.
        null_correlations : ndarray of shape (n_permutations, n_components)
            The correlations of the shuffled views.
        matched_components, match_correlations : ndarray of shape (n_components,) or None
            If `estimator` was fitted, the one of its components that each tested one resembles, and
            their absolute correlation. A low one means that the p-value is about another direction.
            With no component left to match, they are -1 and 0.
        block_size, n_splits : int
            The block size and the number of splits that were used.
        estimator : estimator
            The first split's fit, whose components these are.
        train_rows, test_rows : ndarray of int
            The positions of the rows that fitted it, and of those that tested it.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import GradKCCA
    >>> from sklearn_pnmcca.inspection import component_significance
    >>> X, Y = np.random.default_rng(0).standard_normal((2, 400, 4))
    >>> Y[:, 0] += X[:, 0] ** 2
    >>> component_significance(GradKCCA(3), X, Y, random_state=0).pvalues <= 0.05
    array([ True, False, False])
    """
    X, y, groups, sample_weight = check_rows(estimator, X, y, groups, sample_weight, block_size)
    weights, rng = read_weights(sample_weight, X.shape[0]), own_generator(random_state)
    clusters = find_clusters(estimator, X, y, groups, weights, block_size)
    inputs = _Inputs(X, y, groups, weights, block_size, clusters)
    if is_frozen(estimator):
        parts, n_splits = hold_out(clusters, 1.0, rng), 1
        first = _test_frozen(estimator, inputs, parts)
    else:
        parts = hold_out(clusters, test_size, rng)
        first = _fit_and_test(estimator, inputs, next(parts), {}, rng, verbose)
    with progress_bar(verbose, "Permutations", n_permutations) as tick:
        null, null_correlations = first.agreement.shuffled(n_permutations, rng, tick)
    if isinstance(n_splits, str):
        n_splits = _automatic_splits(first, null, len(clusters.rows))
    splits, chosen = [first], chosen_settings(unwrap(first.estimator, None)[0])
    with silenced():  # the first split has given the warnings
        for part in islice(parts, n_splits - 1):
            with suppress(ValueError):  # it may lack most rows of a rare view
                splits.append(_fit_and_test(estimator, inputs, part, chosen, rng, verbose))
        matched, likeness = _match(estimator, first, X, clusters.rows)
    return Bunch(
        **_pooled(splits, null),
        null_correlations=null_correlations,
        matched_components=matched,
        match_correlations=likeness,
        block_size=clusters.block_size,
        n_splits=len(splits),
        estimator=first.estimator,
        train_rows=first.part.train,
        test_rows=first.part.test,
    )


def _test_frozen(estimator: Any, inputs: _Inputs, parts: Iterator[Part]) -> _Tested:
    """Test a frozen model on all the rows, which must not be those that fitted it."""
    if are_training_rows(*unwrap(estimator, inputs.X), inputs.y, inputs.weights):
        raise ValueError(
            "These are the rows that fitted the frozen model, and on those any model agrees. "
            "Pass a new cohort, or the model without FrozenEstimator, which is then refitted."
        )
    return _test(estimator, inputs, next(parts))


def _fit_and_test(
    estimator: Any,
    inputs: _Inputs,
    part: Part,
    chosen: dict[str, Any],
    rng: np.random.Generator,
    verbose: int,
) -> _Tested:
    """Fit a clone on a split's training rows, with any `chosen` settings, and test on the rest."""
    try:
        with silenced(WeakFitWarning):  # the test itself says how weak the fit is
            X, y, groups, weights = inputs.take(part.train)
            fitted = fit_clone(
                estimator, X, y, groups, weights, inputs.block_size, rng, verbose, chosen
            )
        return _test(fitted, inputs, part)
    except ValueError as error:
        error.add_note(
            f"component_significance fits on {len(part.train)} rows and tests on {len(part.test)}. "
            "Row counts and row numbers in the message above refer to those parts."
        )
        raise


def _automatic_splits(first: _Tested, null: np.ndarray, n_rows: int) -> int:
    """Return the number of splits that is affordable, or 1 if the first split is decisive.

    That number is `ROWS_SPLIT // n_rows`, but at least 1, and at most `FEW_SPLITS` or, if refits
    are quick, `MANY_SPLITS`.
    """
    if (first.agreement.statistics[0] > decisive_statistic(null[:, 0])).all():
        return 1
    most = MANY_SPLITS if _refits_quickly(unwrap(first.estimator, None)[0]) else FEW_SPLITS
    return int(np.clip(ROWS_SPLIT // n_rows, 1, most))


def _pooled(splits: Sequence[_Tested], null: np.ndarray) -> dict[str, np.ndarray]:
    """Return the correlations and the p-values of all splits together, by their public names.

    `null` holds the first split's statistics under shuffling. With three or more views, the
    pairwise p-values come from the first split alone.
    """
    first, n_views = splits[0], len(splits[0].agreement.views)
    statistics = _as_many_as_the_first([each.agreement.statistics[0] for each in splits])
    is_redundant = _as_many_as_the_first([each.agreement.is_redundant for each in splits])
    correlations = _as_many_as_the_first([each.correlations for each in splits]).mean(axis=0)
    pvalues = pooled_pvalues(statistics, is_redundant, null[:, 0])
    # Another split's components may have other views, so pairs cannot be pooled.
    of_pairs = pooled_pvalues(first.agreement.statistics[None, 1:], is_redundant[:1], null[:, 1:])
    of_pair = dict(
        zip(combinations(range(n_views), 2), of_pairs if n_views > 2 else [pvalues], strict=True)
    )
    untested = _untested(unwrap(first.estimator, None)[0], first.pairs)
    return {
        "correlations": correlations + untested,
        "pvalues": np.fmax.accumulate(pvalues + untested) + untested,
        "uncorrected_pvalues": pvalues + untested,
        "pairwise_pvalues": by_pair({each: of_pair[each] for each in first.pairs}, n_views, np.nan),
    }


def _test(fitted: Any, inputs: _Inputs, part: Part) -> _Tested:
    """Embed a split's held-out rows, and measure how well the views agree on them.

    The effects of any covariates are estimated on those rows, and the permutation test of a time
    series also removes a trend. The correlations are of embeddings capped at `EMBEDDING_LIMIT`.
    """
    X, y, _, weights = inputs.take(part.test)
    estimator, X = unwrap(fitted, X)
    weights = np.ones(len(part.test)) if weights is None else weights
    model, basis = fitted_model(estimator), None
    if not model.reader.schema.covariates and hasattr(estimator, "transform_views"):
        embeddings = list(map(np.asarray, estimator.transform_views(X, y, fill_value=np.nan)))
    else:
        clusters = np.arange(len(part.cluster_sizes)).repeat(part.cluster_sizes)
        rows = model.load_for_testing(X, y, clusters).with_weights(weights)
        embeddings, basis = model.embed_readjusted(rows), rows.basis
    if inputs.clusters.block_size > 1:
        basis = _with_trend(basis or CovariateBasis.constant(len(weights)), part)
    adjustment = basis and Adjustment(Rows(embeddings[0], part.test, weights, basis=basis))
    pairs = paired_rows(
        [each.clip(-EMBEDDING_LIMIT, EMBEDDING_LIMIT) for each in embeddings], 3, weights
    )
    is_sum_of_curves = hasattr(estimator, "undistort") and not estimator.interaction_share_.any()
    loadings = estimator.loadings_ if is_sum_of_curves else None
    if hasattr(estimator, "classes_"):
        # Every contrast of classes is a function of the first. Loadings of 0 keep the later
        # contrasts from being discarded as nonlinear functions of it.
        loadings = [np.zeros((each.shape[1], 1)) for each in embeddings]
    agreement = HeldOutAgreement(embeddings, weights, part.cluster_sizes, adjustment, loadings)
    correlations = mean_over_pairs(pair_correlations(pairs, model.takes_part).values())
    return _Tested(fitted, part, agreement, correlations, list(pairs))


def _untested(model: Any, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    """Return NaN for each component that cannot be tested, with a warning, and 0 for the rest.

    A component can be tested if two of its views are among `pairs`, the pairs of views that have
    enough held-out rows in common.
    """
    takes_part = fitted_model(model).takes_part
    is_tested = np.any([takes_part[first] & takes_part[second] for first, second in pairs], axis=0)
    if len(untested := np.flatnonzero(~np.asarray(is_tested))):
        warn(
            f"The held-out rows lack the views that share component(s) {untested.tolist()}, so "
            "those cannot be tested. Their p-values are NaN.",
            DataWarning,
        )
    return np.where(is_tested, 0, np.nan)


def _with_trend(basis: CovariateBasis, part: Part) -> CovariateBasis:
    """Add a polynomial in time to `basis`, the design matrix of the covariates.

    Shuffled blocks cannot reproduce a drift that lasts longer than a block, so it is regressed out.
    The polynomial has one degree per `BLOCKS_PER_DEGREE` held-out blocks, up to `MOST_DEGREE`.
    """
    times = (part.test - part.test.mean()) / np.ptp(part.test)
    degree = min(len(part.cluster_sizes) // BLOCKS_PER_DEGREE, MOST_DEGREE)
    return replace(basis, smooth=np.c_[basis.smooth, np.vander(times, degree + 1)[:, :-1]])


def _refits_quickly(model: Any) -> bool:
    """Say whether most of the model's fit was a search for settings, which a refit skips."""
    needs_folds = len(model.views_) > 2 or getattr(model, "interactions", False)
    return hasattr(model, "cv_results_") and not needs_folds and not isinstance(model, Supervised)


def _as_many_as_the_first(values: Sequence[np.ndarray]) -> np.ndarray:
    """Stack the splits' values, cut or padded with 0 to the first split's number of components.

    A search may choose a different number of components in each split.
    """
    return np.array([np.pad(each, (0, len(values[0])))[: len(values[0])] for each in values])


def _match(estimator: Any, tested: _Tested, X: Any, rows: np.ndarray) -> tuple[Any, Any]:
    """Return the estimator's best match for each tested component, and their absolute correlation.

    Both are None if the estimator is not fitted, or cannot transform X. The matching is one to one,
    on at most `ROWS_SPLIT` evenly spaced rows. A component left without a match gets -1 and 0.
    """
    embeddings = []
    try:
        for each in estimator, tested.estimator:
            unwrap(each, None)
            model, reached = unwrap(each, take_rows(X, rows[:: 1 + len(rows) // ROWS_SPLIT]))
            embeddings.append(
                unit_columns(np.asarray(model.transform(reached))[:, : model.n_components_])
            )
    except ValueError:  # of which NotFittedError is one
        return None, None
    likeness = np.abs(embeddings[1].T @ embeddings[0])
    own, theirs = linear_sum_assignment(likeness, maximize=True)
    matched, found = np.full(len(likeness), -1), np.zeros(len(likeness))
    matched[own], found[own] = theirs, likeness[own, theirs]
    return matched, found
