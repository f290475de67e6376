"""What makes a component real and new, for `n_components="auto"` and for the test alike.

It agrees between the views on held-out units, and it is no bend of the earlier components. Curves
are never exact, so the powers of a factor are shared too; each view's component is therefore
cleared of any smooth function of the earlier ones. Those are read in the other views, whose noise
works against the agreement that is left, where a view's own would work for it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit
from scipy.stats import rankdata

from .._math.linalg import with_products
from .._math.ridge import LeastSquares, RidgePath

CLEAR_EVIDENCE = 3  # standard errors
EMBEDDING_LIMIT = 5.0  # in training deviations. One wild row would otherwise decide alone.
N_BENT = 5  # the leading components whose bends are strong enough to matter
N_PARTS = 3  # of the units, to choose the ridge on
N_BUMPS = 10  # per component, evenly spaced in normal scores
RIDGES = np.array([1e3, 3, 0.3, 0.03, 3e-3, 3e-4, 1e-5])
WITHIN_REACH = 0.95  # a ceiling that only an all but exact component passes
LEAST_NEW = 1 / 5  # of a component's agreement; a basis that explains the rest may have missed this


class Embedded(NamedTuple):
    """Held-out rows, as one fit embeds them."""

    embeddings: np.ndarray  # (n_views, n_components, n_rows), NaN in an absent view
    weights: np.ndarray
    units: np.ndarray
    loadings: Sequence[np.ndarray] | None = None  # if an embedding is a sum over columns


class NewPart(NamedTuple):
    values: np.ndarray  # (n_views, n_rows): centred and scaled, and 0 where a view has no part
    whole: np.ndarray  # the same, before it was cleared
    is_bend: bool
    ceiling: float  # the highest correlation that it could have, if it were one


def new_parts(folds: Sequence[Embedded], first: int = 0) -> Iterator[NewPart]:
    """Of each component from the `first`, over the rows of all folds."""
    folds = [
        a._replace(embeddings=a.embeddings.clip(-EMBEDDING_LIMIT, EMBEDDING_LIMIT)) for a in folds
    ]
    weights = np.concatenate([fold.weights for fold in folds])
    for component in range(first, folds[0].embeddings.shape[1]):
        whole = np.hstack([_standardised(a.embeddings[:, component], a.weights) for a in folds])
        products, squares = _agreement(whole) @ weights
        ceiling = float(np.mean([_ceiling(each, component) for each in folds]))
        left = (
            _cleared(folds, whole, component, products <= ceiling * squares) if component else whole
        )
        yield NewPart(
            left, whole, 0 < LEAST_NEW * products > _agreement(left)[0] @ weights, ceiling
        )


class Count(NamedTuple):
    n_components: int
    may_hide_one: (
        bool  # the next is a bend, but curves trained for it might lift it past its ceiling
    )


def count_new(folds: Sequence[Embedded], known: int = 0) -> Count:
    """The components up to the last that is real and new. The first `known` are not tested.

    They were trained for, so a bend that is left among the next ones is no reason to stop.
    """
    weights, units = (np.concatenate([getattr(a, b) for a in folds]) for b in ("weights", "units"))
    agree = partial(clearly_agree, weights=weights, units=units, n_folds=len(folds))
    count = Count(known, False)
    for number, part in enumerate(new_parts(folds, known), known + 1):
        if not part.is_bend and agree(part.values):
            count = Count(number, False)
        elif not (known and agree(part.whole)):
            break
        elif number == count.n_components + 1:
            count = Count(number - 1, part.ceiling < WITHIN_REACH)
    return count


def clearly_agree(values: np.ndarray, weights: np.ndarray, units: np.ndarray, n_folds: int) -> bool:
    """By a t-test of the views' correlation, as Fisher's z, with a jackknife over the units.

    `values` are (n_views, n_rows), and centred. Folds that train on each other's rows meet the same
    chance agreement from both sides, which up to doubles the variance.
    """
    products, squares = (np.bincount(units, weights * each) for each in _agreement(values))
    products, squares = products[squares > 0], squares[squares > 0]
    if (n_units := len(squares)) < 3:
        return False
    without = (products.sum() - np.r_[0, products]) / (squares.sum() - np.r_[0, squares] + 1e-300)
    z = np.arctanh(without.clip(-1 + 1e-12, 1 - 1e-12))
    error = np.sqrt((n_units - 1) * z[1:].var() * (2 - 1 / n_folds))
    return bool(z[0] > clear_evidence(n_units) * error)


def clear_evidence(n_units: int) -> float:
    """In standard errors, which few units estimate poorly."""
    return float(stdtrit(max(n_units - 1, 1), ndtr(CLEAR_EVIDENCE)))


def _agreement(values: np.ndarray) -> np.ndarray:
    """Per row, the sums over pairs of views of their products, and of their mean squares."""
    squares, n_present = (values**2).sum(axis=0), (values != 0).sum(axis=0)
    return np.array([values.sum(axis=0) ** 2 - squares, (n_present - 1) * squares])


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
    folds: Sequence[Embedded], whole: np.ndarray, component: int, of_bends: bool
) -> np.ndarray:
    """By ridge regressions, so that terms which explain nothing cost next to no freedom."""
    left, errors, start = np.repeat(whole[..., None], len(RIDGES), 2), np.zeros(len(RIDGES)), 0
    for fold in folds:
        present = ~np.isnan(fold.embeddings[:, 0])
        earlier = np.nan_to_num(fold.embeddings[:, :component])
        for view, n_others in enumerate(present.sum(axis=0) - present):
            if len(rows := np.flatnonzero(present[view] & (n_others > 0))) < N_PARTS:
                continue
            others = ((earlier.sum(axis=0) - earlier[view])[:, rows] / n_others[rows]).T
            terms = np.hstack([others, _bends(others[:, :N_BENT])]) if of_bends else others
            if fold.loadings is None:  # a kernel can bend a view's own components at will
                terms = np.hstack([terms, _bends(earlier[view][:N_BENT, rows].T)])
            target, weights = whole[view, start + rows], fold.weights[rows]
            units = np.unique(fold.units[rows], return_inverse=True)[1]
            part = (units if units.any() else np.arange(len(rows))) % N_PARTS
            for test in (part == each for each in np.unique(part)):
                errors += weights[test] @ _residuals(terms, target, weights, ~test)[test] ** 2
            left[view, start + rows] = _residuals(terms, target, weights, part >= 0)
        start += len(fold.weights)
    return left[..., errors.argmin()]


def _bends(columns: np.ndarray) -> np.ndarray:
    """A cubic in all of them, and bumps along each."""
    scores = ndtri(rankdata(columns, axis=0) / (len(columns) + 1))
    reach = -float(ndtri(1 / (len(columns) + 1)))
    centres, step = np.linspace(-reach, reach, N_BUMPS, retstep=True)
    bumps = np.exp(-(((scores[..., None] - centres) / step) ** 2) / 2)
    cubes = columns[:, None] * columns[..., None] ** 2
    return np.hstack([with_products(columns), *(a.reshape(len(a), -1) for a in (cubes, bumps))])


def _residuals(
    terms: np.ndarray, target: np.ndarray, weights: np.ndarray, train: np.ndarray
) -> np.ndarray:
    """(n_rows, n_ridges): of all rows, from the regressions on the training ones."""
    targets = np.tile(target[:, None], len(RIDGES))
    problem = LeastSquares.of(terms[train], targets[train], weights[train])
    variances = 1 / (problem.n_rows[0] * np.maximum(terms.var(axis=0), 1e-16))
    return targets - RidgePath(problem, variances).predict(terms, RIDGES)


def _standardised(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shares = ~np.isnan(values) * weights
    shares /= shares.sum(axis=1, keepdims=True).clip(min=1e-300)
    centred = np.nan_to_num(values - np.nansum(shares * values, axis=1, keepdims=True))
    deviations = np.sqrt((shares * centred**2).sum(axis=1, keepdims=True))
    return centred / np.where(deviations > 1e-8, deviations, np.inf)  # less is rounding error
