"""This module tests the components in sequence, to find how many the views share.

`n_components="auto"` and the significance test both use it. A component counts if the views agree
on it in held-out clusters of dependent rows, and if it is not merely a nonlinear function of the
earlier components.

The curves that are fitted to the columns are never exact, so the powers of a shared latent factor
are shared too. Each view's component is therefore residualised on a smooth function of the earlier
ones; the residual is called its new part. The earlier components are taken from the other views.
Their noise lowers the agreement of the residuals, whereas the noise of a view's own components
would raise it.

The arguments `weights` always weight the rows.
"""

from collections.abc import Callable, Sequence
from operator import call
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from .._math.linalg import cross_correlations, mid_ranks, with_products
from .._math.ridge import LeastSquares, RidgePath

CRITICAL_Z = 3  # the z statistic above which agreement is significant
SPLIT_MARGIN = 1.5  # how far the z statistic of one splitting may lie from the mean of many
# Scores are clipped at this many training standard deviations, so that one extreme row cannot
# decide a test.
EMBEDDING_LIMIT = 5.0
N_LEADING = 5  # the leading components whose nonlinear functions are strong enough to matter
N_PARTS = 3  # the inner folds of clusters, on which the ridge is chosen
N_BUMPS = 10  # the Gaussian basis functions per component, evenly spaced in normal scores
# These ridges are tried when a component is residualised, as multiples of each term's sum of
# squares.
RIDGES = np.array([1e3, 3, 0.3, 0.03, 3e-3, 3e-4, 1e-5])
# A component is tested again only if its ceiling is below this, as only a nearly exact component
# could pass a higher one. `_ceiling` explains the ceiling.
MAX_RETEST_CEILING = 0.95
# A component is redundant if its new part keeps less than this fraction of its covariance between
# views. Nonlinear terms that explain the rest may simply have missed that much.
LEAST_NEW = 1 / 5


class Embedded(NamedTuple):
    """Hold the embeddings that one fit gives to its held-out rows."""

    embeddings: np.ndarray  # (n_views, n_components, n_rows), NaN in an absent view
    weights: np.ndarray  # the rows' weights
    clusters: np.ndarray  # for each row, the number of its cluster of dependent rows
    # Each view has correlations of its components with its columns, (n_components, width).
    # They are None unless the embedding is additive in the columns.
    loadings: Sequence[np.ndarray] | None = None


class ResidualComponent(NamedTuple):
    """Hold one component's held-out scores, before and after it is residualised on earlier ones."""

    values: np.ndarray  # (n_views, n_rows), the standardised scores' residuals; 0 in an absent view
    whole: np.ndarray  # the standardised scores themselves
    is_redundant: bool  # whether the earlier components explain nearly all of the agreement
    ceiling: float  # the highest correlation that a function of the earlier components could have


def residual_component(folds: Sequence[Embedded], component: int) -> ResidualComponent:
    """Return the part of a component that the earlier ones do not explain, over all folds' rows.

    Scores are first clipped at `EMBEDDING_LIMIT`. If the correlation of its best pair of views is
    above the `_ceiling`, the component cannot be a mere nonlinear function of the earlier
    components, so the regression on the other views' components is then linear.
    """
    limits = -EMBEDDING_LIMIT, EMBEDDING_LIMIT
    folds = [a._replace(embeddings=a.embeddings[:, : component + 1].clip(*limits)) for a in folds]
    weights = np.concatenate([fold.weights for fold in folds])
    whole = np.hstack([standardised_views(a.embeddings[:, component], a.weights) for a in folds])
    products = _pair_sums(whole, weights)[0] @ weights
    ceiling = float(np.mean([_ceiling(each, component) for each in folds]))
    left = (
        _residualised(folds, whole, component, _best_pair(whole, weights) <= ceiling)
        if component
        else whole
    )
    is_redundant = 0 < LEAST_NEW * products > _pair_sums(left, weights)[0] @ weights
    return ResidualComponent(left, whole, is_redundant, ceiling)


class Count(NamedTuple):
    """Hold the number of confirmed components, and whether the next deserves another test."""

    n_components: int
    # The next component looks like a nonlinear function of the earlier ones, but curves that were
    # trained for it might raise its correlation above the ceiling for such a function.
    retest_next: bool


def count_components(splittings: Sequence[Callable[[], Sequence[Embedded]]]) -> int:
    """Count the leading components whose new parts agree significantly between the views.

    Each splitting is a function that divides the rows into folds in another way, and returns their
    held-out embeddings. The mean z statistic over all of them decides, but a further one is fitted
    only while the mean so far is close to `CRITICAL_Z`.
    """
    for component in range(most := len(splittings[0]()[0].embeddings[0])):
        total = 0.0
        for count, folds in enumerate(map(call, splittings), 1):
            if component < min(len(each.embeddings[0]) for each in folds):
                total += _z_of_new_part(folds, residual_component(folds, component))
            margin = SPLIT_MARGIN * np.sqrt(1 / count - 1 / len(splittings))
            if abs(total / count - CRITICAL_Z) > margin:
                break
        if total / count <= CRITICAL_Z:
            return component
    return most


def count_further(folds: Sequence[Embedded], known: int, least: float = CRITICAL_Z) -> Count:
    """Count on from the `known` components, to the last whose new part has a z above `least`.

    The curves were trained for the known components, so a nonlinear function of them among the next
    ones is no reason to stop. The search stops at a component on which the views do not agree
    significantly even before it is residualised.
    """
    count = Count(known, False)
    for component in range(known, min(len(each.embeddings[0]) for each in folds)):
        if _z_of_new_part(folds, part := residual_component(folds, component)) > least:
            count = Count(component + 1, False)
        elif agreement_on(folds, part.whole).z <= least:
            break
        elif component == count.n_components:
            count = Count(component, part.ceiling < MAX_RETEST_CEILING)
    return count


def _z_of_new_part(folds: Sequence[Embedded], part: ResidualComponent) -> float:
    """Return the z statistic of the views' agreement on a new part, or 0 if it is redundant."""
    return 0.0 if part.is_redundant else agreement_on(folds, part.values).z


class Agreement(NamedTuple):
    """Hold the views' mean correlation on one component, and its test statistic."""

    correlation: float
    z: float  # the t statistic, rescaled so that its critical value is `CRITICAL_Z`


def agreement(
    values: np.ndarray, weights: np.ndarray, clusters: np.ndarray, n_folds: int
) -> Agreement:
    """Return the views' mean correlation, tested by Fisher's z with a jackknife over clusters.

    `values` is (n_views, n_rows), centred, and 0 in an absent view. Folds that train on each
    other's rows meet the same chance agreement from both sides, which up to doubles the variance,
    so the variance is multiplied by 2 - 1 / n_folds. With fewer than three clusters, both results
    are 0.
    """
    products, squares = (np.bincount(clusters, weights * a) for a in _pair_sums(values, weights))
    products, squares = products[squares > 0], squares[squares > 0]
    if (n_clusters := len(squares)) < 3:
        return Agreement(0.0, 0.0)
    without = (products.sum() - np.r_[0, products]) / (squares.sum() - np.r_[0, squares] + 1e-300)
    correlation = float(without[0].clip(-1 + 1e-12, 1 - 1e-12))
    # A jackknife of z itself would explode in an exact fit, where one row has most of the error.
    error = np.sqrt((n_clusters - 1) * without[1:].var() * (2 - 1 / n_folds)) / (1 - correlation**2)
    z = np.arctanh(correlation) / (error + 1e-100)
    return Agreement(correlation, z * CRITICAL_Z / critical_t(n_clusters))


def agreement_on(folds: Sequence[Embedded], values: np.ndarray) -> Agreement:
    """Return the `agreement` of `values` that run over the rows of all these folds."""
    weights, clusters = (
        np.concatenate([getattr(a, b) for a in folds]) for b in ("weights", "clusters")
    )
    return agreement(values, weights, clusters, len(folds))


def clearly_agree(
    values: np.ndarray, weights: np.ndarray, clusters: np.ndarray, n_folds: int
) -> bool:
    """Return whether the z statistic of the views' `agreement` is above `CRITICAL_Z`."""
    return bool(agreement(values, weights, clusters, n_folds).z > CRITICAL_Z)


def critical_t(n_clusters: int) -> float:
    """Return the quantile of Student's t that has the same tail probability as `CRITICAL_Z`.

    It is larger with few clusters, because they estimate a standard error poorly.
    """
    return float(stdtrit(max(n_clusters - 1, 1), ndtr(CRITICAL_Z)))


def _pair_sums(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each row's terms in the numerator and denominator of the views' mean correlation.

    The first sums the products over pairs of views, and the second is a bound on that sum. In the
    ratio of their totals, each view is weighted by its standard deviation.
    """
    squares, present = values**2, values != 0
    deviations = np.sqrt(squares @ weights / (present @ weights + 1e-300))[:, None] + 1e-100
    others = (present * deviations).sum(axis=0) - deviations
    return np.array(
        [values.sum(0) ** 2 - squares.sum(0), (squares / deviations * others).sum(axis=0)]
    )


def _best_pair(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the highest correlation of two views, but at least 0.

    A pair counts only if it is observed together in more than half as many rows as the most often
    observed pair.
    """
    columns, present = np.where(values != 0, values, np.nan).T, 1.0 * (values != 0)
    together = np.triu(present @ present.T, 1)
    return cross_correlations(columns, columns, weights)[together > together.max() / 2].max(
        initial=0
    )


def _ceiling(fold: Embedded, component: int) -> float:
    """Return the highest correlation that a nonlinear function of earlier components could have.

    Such a function arises from imperfect curves. A sum of columns that are each distorted in that
    way can at best average their noise, whereas a linear mixture can cancel it. So if the views are
    linear mixtures of a latent t and of t², then t², though a function of t, passes the ceiling and
    counts as a factor of its own. Without loadings there is no such bound, and the ceiling is 1.
    """
    if fold.loadings is None:
        return 1.0
    explained = [(each[: component + 1] ** 2).sum(axis=0).clip(max=0.999) for each in fold.loadings]
    signal_to_noise = 2 * np.array([(a / (1 - a)).sum() for a in explained])  # with a margin
    return float(np.sort(signal_to_noise / (1 + signal_to_noise))[-2:].prod() ** 0.5)


def _residualised(
    folds: Sequence[Embedded], whole: np.ndarray, component: int, is_nonlinear: bool
) -> np.ndarray:
    """Return each view's scores, `whole`, less their regression on the earlier components.

    The predictors are the other views' mean scores on those components and, if `is_nonlinear`,
    nonlinear terms in the first `N_LEADING` of them. Without loadings, nonlinear terms in the
    view's own components are added. A row that has no other view is left as it is. The regressions
    have one ridge, chosen by cross-validation, so that terms which explain nothing cost almost no
    degrees of freedom.
    """
    left, errors, start, regressions = whole.copy(), np.zeros(len(RIDGES)), 0, []
    for fold in folds:
        present = ~np.isnan(fold.embeddings[:, 0])
        earlier = np.nan_to_num(fold.embeddings[:, :component])
        for view, n_others in enumerate(present.sum(axis=0) - present):
            rows = np.flatnonzero(present[view] & (n_others > 0))
            if len(rows) < N_PARTS or not whole[view, start + rows].any():
                continue
            others = ((earlier.sum(axis=0) - earlier[view])[:, rows] / n_others[rows]).T
            terms = (
                np.hstack([others, _nonlinear_terms(others[:, :N_LEADING])])
                if is_nonlinear
                else others
            )
            # A kernel can form any function of a view's own components, so those are terms too.
            if fold.loadings is None:
                terms = np.hstack([terms, _nonlinear_terms(earlier[view][:N_LEADING, rows].T)])
            problem = terms, whole[view, start + rows], fold.weights[rows]
            clusters = np.unique(fold.clusters[rows], return_inverse=True)[1]
            part = (clusters if clusters.any() else np.arange(len(rows))) % N_PARTS
            for test in part == np.unique(part)[: -(-N_PARTS // len(folds)), None]:
                errors += problem[2][test] @ _residuals(*problem, ~test, RIDGES)[test] ** 2
            regressions.append(((view, start + rows), problem))
        start += len(fold.weights)
    for place, problem in regressions:
        left[place] = _residuals(*problem, slice(None), RIDGES[[errors.argmin()]])[:, 0]
    return left


def _nonlinear_terms(columns: np.ndarray) -> np.ndarray:
    """Return polynomial terms up to cubics in the columns, and Gaussian bumps along each.

    Each column has `N_BUMPS` bumps, which are evenly spaced in its normal scores.
    """
    scores = ndtri(mid_ranks(columns) / (len(columns) + 1))
    reach = -float(ndtri(1 / (len(columns) + 1)))
    centres, step = np.linspace(-reach, reach, N_BUMPS, retstep=True)
    bumps = np.exp(-(((scores[..., None] - centres) / step) ** 2) / 2)
    cubes = columns[:, None] * columns[..., None] ** 2
    return np.hstack([with_products(columns), *(a.reshape(len(a), -1) for a in (cubes, bumps))])


def _residuals(
    terms: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    train: np.ndarray | slice,
    ridges: np.ndarray,
) -> np.ndarray:
    """Return all rows' residuals, (n_rows, n_ridges), from ridge fits to the `train` rows.

    `terms` are the predictors, and each of the `ridges` is a multiple of a term's sum of squares.
    """
    problem = LeastSquares.of(terms[train], target[train, None], weights[train])
    variances = 1 / (ridges[0] * np.maximum(problem.feature_squares, 1e-16 * len(terms)))
    path = RidgePath(problem, variances)
    slopes = np.hstack([path.solve(each) for each in ridges / ridges[0]])
    return target[:, None] - problem.mean - path.project(terms) @ slopes


def standardised_views(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the scores, (n_views, n_rows), clipped at `EMBEDDING_LIMIT`, centred, and 0 for NaN.

    All views are divided by the largest of their standard deviations, so they keep their relative
    sizes. A constant view becomes 0.
    """
    shares, values = ~np.isnan(values) * weights, values.clip(-EMBEDDING_LIMIT, EMBEDDING_LIMIT)
    shares /= shares.sum(axis=1, keepdims=True).clip(min=1e-300)
    centred = np.nan_to_num(values - np.nansum(shares * values, axis=1, keepdims=True))
    deviations = np.sqrt((shares * centred**2).sum(axis=1, keepdims=True))
    return centred / np.where(deviations > 1e-8, deviations.max(), np.inf)  # less is rounding error
