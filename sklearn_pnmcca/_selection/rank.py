"""What makes a component real and new, for `n_components="auto"` and for the test alike.

It agrees between the views on held-out units, and it is no bend of the earlier components. Curves
are never exact, so the powers of a factor are shared too; each view's component is therefore
cleared of any smooth function of the earlier ones. Those are read in the other views, whose noise
works against the agreement that is left, where a view's own would work for it.
"""

from collections.abc import Callable, Sequence
from operator import call
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from .._math.linalg import cross_correlations, mid_ranks, with_products
from .._math.ridge import LeastSquares, RidgePath

CRITICAL_Z = 3  # standard errors
SPLIT_DOUBT = 1.5  # standard errors by which one splitting may differ from the mean of many
EMBEDDING_LIMIT = 5.0  # in training deviations. One extreme row would otherwise decide alone.
N_LEADING = 5  # the leading components whose bends are strong enough to matter
N_PARTS = 3  # of the units, to choose the ridge on
N_BUMPS = 10  # per component, evenly spaced in normal scores
RIDGES = np.array([1e3, 3, 0.3, 0.03, 3e-3, 3e-4, 1e-5])
WITHIN_REACH = 0.95  # a ceiling that only an all but exact component passes
LEAST_NEW = 1 / 5  # of a component's agreement; a basis that explains the rest may have missed this


class Embedded(NamedTuple):
    """Held-out rows, as one fit embeds them."""

    embeddings: np.ndarray  # (n_views, n_components, n_rows), NaN in an absent view
    weights: np.ndarray
    clusters: np.ndarray
    loadings: Sequence[np.ndarray] | None = None  # if an embedding is a sum over columns


class NewPart(NamedTuple):
    values: np.ndarray  # (n_views, n_rows): centred and scaled, and 0 where a view has no part
    whole: np.ndarray  # the same, before it was cleared
    is_redundant: bool
    ceiling: float  # the highest correlation that it could have, if it were one


def new_part(folds: Sequence[Embedded], component: int) -> NewPart:
    """Over the rows of all folds."""
    limits = -EMBEDDING_LIMIT, EMBEDDING_LIMIT
    folds = [a._replace(embeddings=a.embeddings[:, : component + 1].clip(*limits)) for a in folds]
    weights = np.concatenate([fold.weights for fold in folds])
    whole = np.hstack([standardised_views(a.embeddings[:, component], a.weights) for a in folds])
    products = _pair_sums(whole, weights)[0] @ weights
    ceiling = float(np.mean([_ceiling(each, component) for each in folds]))
    left = (
        _cleared(folds, whole, component, _best_pair(whole, weights) <= ceiling)
        if component
        else whole
    )
    is_redundant = 0 < LEAST_NEW * products > _pair_sums(left, weights)[0] @ weights
    return NewPart(left, whole, is_redundant, ceiling)


class Count(NamedTuple):
    n_components: int
    # The next is a bend, but curves that were trained for it might lift it past its ceiling.
    retest_next: bool


def count_new(splittings: Sequence[Callable[[], Sequence[Embedded]]]) -> int:
    """Count the leading components that are real and new.

    Each splitting deals the rows into other folds. The mean evidence over all of them decides, but
    a further one is fitted only while the earlier ones leave doubt.
    """
    for component in range(most := len(splittings[0]()[0].embeddings[0])):
        total = 0.0
        for count, folds in enumerate(map(call, splittings), 1):
            if component < min(len(each.embeddings[0]) for each in folds):
                total += _z_of_new_part(folds, new_part(folds, component))
            doubt = SPLIT_DOUBT * np.sqrt(1 / count - 1 / len(splittings))
            if abs(total / count - CRITICAL_Z) > doubt:
                break
        if total / count <= CRITICAL_Z:
            return component
    return most


def count_further(folds: Sequence[Embedded], known: int, least: float = CRITICAL_Z) -> Count:
    """Count on from the `known` components, up to the last whose evidence passes `least`.

    They were trained for, so a bend that is left among the next ones is no reason to stop.
    """
    count = Count(known, False)
    for component in range(known, min(len(each.embeddings[0]) for each in folds)):
        if _z_of_new_part(folds, part := new_part(folds, component)) > least:
            count = Count(component + 1, False)
        elif agreement_on(folds, part.whole).z <= least:
            break
        elif component == count.n_components:
            count = Count(component, part.ceiling < WITHIN_REACH)
    return count


def _z_of_new_part(folds: Sequence[Embedded], part: NewPart) -> float:
    return 0.0 if part.is_redundant else agreement_on(folds, part.values).z


class Agreement(NamedTuple):
    correlation: float
    z: float  # in standard errors, on the scale of a normal at `CRITICAL_Z`


def agreement(
    values: np.ndarray, weights: np.ndarray, clusters: np.ndarray, n_folds: int
) -> Agreement:
    """Test the views' correlation, as Fisher's z, with a jackknife over the units.

    `values` are (n_views, n_rows), and centred. Folds that train on each other's rows meet the same
    chance agreement from both sides, which up to doubles the variance.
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
    """Test values that run over the rows of all these folds."""
    weights, clusters = (
        np.concatenate([getattr(a, b) for a in folds]) for b in ("weights", "clusters")
    )
    return agreement(values, weights, clusters, len(folds))


def clearly_agree(
    values: np.ndarray, weights: np.ndarray, clusters: np.ndarray, n_folds: int
) -> bool:
    return bool(agreement(values, weights, clusters, n_folds).z > CRITICAL_Z)


def critical_t(n_clusters: int) -> float:
    """In standard errors, which few units estimate poorly."""
    return float(stdtrit(max(n_clusters - 1, 1), ndtr(CRITICAL_Z)))


def _pair_sums(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each row's sums over pairs of views: of their products, and of the most these can be.

    The ratio of their totals is a mean correlation, in which each view counts by its spread.
    """
    squares, present = values**2, values != 0
    spreads = np.sqrt(squares @ weights / (present @ weights + 1e-300))[:, None] + 1e-100
    others = (present * spreads).sum(axis=0) - spreads
    return np.array([values.sum(0) ** 2 - squares.sum(0), (squares / spreads * others).sum(axis=0)])


def _best_pair(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the highest correlation of two views, among the pairs that are often seen together."""
    columns, present = np.where(values != 0, values, np.nan).T, 1.0 * (values != 0)
    together = np.triu(present @ present.T, 1)
    return cross_correlations(columns, columns, weights)[together > together.max() / 2].max(
        initial=0
    )


def _ceiling(fold: Embedded, component: int) -> float:
    """The highest correlation that a bend of the earlier components could have.

    A sum of bent columns averages their noise at best, whereas a linear mixture can cancel it. So
    the t² of the paper's task, though a function of t, is a factor of its own.
    """
    if fold.loadings is None:
        return 1.0
    explained = [(each[: component + 1] ** 2).sum(axis=0).clip(max=0.999) for each in fold.loadings]
    signal_to_noise = 2 * np.array([(a / (1 - a)).sum() for a in explained])  # with a margin
    return float(np.sort(signal_to_noise / (1 + signal_to_noise))[-2:].prod() ** 0.5)


def _cleared(
    folds: Sequence[Embedded], whole: np.ndarray, component: int, is_nonlinear: bool
) -> np.ndarray:
    """By ridge regressions, so that terms which explain nothing cost next to no freedom."""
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
            if fold.loadings is None:  # a kernel can bend a view's own components at will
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
    """A cubic in all of them, and bumps along each."""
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
    """(n_rows, n_ridges): of all rows, from the regressions on the training ones."""
    problem = LeastSquares.of(terms[train], target[train, None], weights[train])
    variances = 1 / (ridges[0] * np.maximum(problem.feature_squares, 1e-16 * len(terms)))
    path = RidgePath(problem, variances)
    slopes = np.hstack([path.solve(each) for each in ridges / ridges[0]])
    return target[:, None] - problem.mean - path.project(terms) @ slopes


def standardised_views(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Centre each view's row of values, with 0 in a gap, and give all one common scale."""
    shares, values = ~np.isnan(values) * weights, values.clip(-EMBEDDING_LIMIT, EMBEDDING_LIMIT)
    shares /= shares.sum(axis=1, keepdims=True).clip(min=1e-300)
    centred = np.nan_to_num(values - np.nansum(shares * values, axis=1, keepdims=True))
    deviations = np.sqrt((shares * centred**2).sum(axis=1, keepdims=True))
    return centred / np.where(deviations > 1e-8, deviations.max(), np.inf)  # less is rounding error
