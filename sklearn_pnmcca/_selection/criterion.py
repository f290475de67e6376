"""This module scores how well held-out rows match across views, for every automatic choice.

For each pair of views, over the components in which both take part, the loss is

    log(mean rank of a row's true match among other rows) + SHARPNESS * Σ_k log(error_k).

A row's true match is the same row in the other view. error_k is the squared mean distance between
true matches on component k, divided by a variance that both views support: the mean, over rows, of
the smaller of the two squared scores. A curve (the function fitted to one column) that flattens
most rows, or a component that repeats another, does not lower the ranks. The second term detects
what the ranks cannot: a rare group, and the better of two fits in which every true match is already
the nearest row.

With covariates, `heteroscedasticity` is added. Where covariates do not act additively on the
curves, they still affect the variance of the adjusted columns, which are the curves' values less
the covariates' fitted effects. That would make the views match too, and so reward the worst
adjustment.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from .._data.covariates import Adjustment
from .._io.rows import Rows
from .comparison import Validation
from .matching import N_COMPARED, match_ranks

SHARPNESS = 0.1  # the weight of the second term; at 0.3, real tables match worse
MOST_PAIRS = 15  # the most pairs of views that are scored, or the number of views if larger


def validate(
    folds: Sequence[np.ndarray], takes_part: np.ndarray, weights: np.ndarray, clusters: np.ndarray
) -> Validation:
    """Return the matching loss of the folds' held-out embeddings, with each cluster's influence.

    The loss is a mean over the pairs of views that `_pairs` lists, each weighted by the rows that
    have both. The influence covers only its rank term. Each fold is (n_views, n_components,
    n_rows), with its rows in random order and NaN in an absent view. The row `weights`, and the
    numbers of the `clusters` of dependent rows, run over the rows of all folds.
    """
    loss, influence, total = 0.0, np.zeros(len(weights)), 0.0
    for first, second in _pairs(takes_part):
        both = takes_part[first] & takes_part[second]
        masks = [_comparable(fold[first], fold[second]) for fold in folds]
        pairs = [
            (fold[first, both].compress(mask, 1), fold[second, both].compress(mask, 1))
            for fold, mask in zip(folds, masks, strict=True)
            if mask.any()
        ]
        if pairs:
            rows = np.concatenate(masks)
            weight = weights[rows].sum()
            pair_loss, pair_influence = _pair_loss(pairs, weights[rows] / weight)
            loss, total = loss + weight * pair_loss, total + weight
            influence[rows] += weights[rows] * pair_influence
    total = total or 1.0
    return Validation(loss / total, np.bincount(clusters, influence) / total)


def heteroscedasticity(columns: np.ndarray, rows: Rows) -> float:
    """Return how well the covariates predict the absolute values of the adjusted columns.

    `rows` supplies the covariates and the row weights. The measure is the mean over the columns of
    -log(1 - R²), so 0 means not at all.
    """
    centred = np.nan_to_num(Adjustment(rows._replace(basis=None)).residuals(np.abs(columns)))
    explained = Adjustment(rows).fitted(centred)
    shares = rows.shares @ explained**2 / (rows.shares @ centred**2 + 1e-12)
    return -float(np.log(1 - shares + 1e-6).mean())


def _pairs(takes_part: np.ndarray) -> list[tuple[int, int]]:
    """List the pairs of views that share a component.

    At most `MOST_PAIRS` are kept, or as many as there are views if that is more. The pairs that are
    closest in the cyclic order of the views come first.
    """
    n_views, are_linked = len(takes_part), takes_part @ takes_part.T
    pairs = [each for each in combinations(range(n_views), 2) if are_linked[each]]
    by_step = sorted(pairs, key=lambda pair: min(pair[1] - pair[0], n_views + pair[0] - pair[1]))
    return by_step[: max(n_views, MOST_PAIRS)]


def _comparable(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mask of the rows that have both views, or of none if fewer than two do."""
    both = ~np.isnan(first[0] + second[0])
    return both & (both.sum() > 1)


def _non_matching_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each row's mean distance from two non-matching rows, on each component.

    They are the rows on either side of its true match, which are random as the order is.
    """
    ring = np.concatenate([second[:, -1:], second, second[:, :1]], axis=1)
    return (np.abs(first - ring[:, :-2]) + np.abs(first - ring[:, 2:])) / 2


def _pair_loss(
    folds: Sequence[tuple[np.ndarray, np.ndarray]], shares: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the loss of one pair of views, and each row's influence on its rank term.

    Each fold holds the two views' embeddings, (n_components, n_rows). `shares` are the weights of
    all folds' rows, and add up to 1.
    """
    tiny = 1e-12
    matching = np.hstack([np.abs(a - b) for a, b in folds]) + tiny
    non_matching = np.hstack([_non_matching_distances(a, b) for a, b in folds]) + tiny
    # Each component is weighted by r / (1 - r²). Its correlation r is estimated from mean absolute
    # distances, so that it reflects most rows and not a few extreme ones.
    typical = (matching @ shares / (non_matching @ shares)).clip(max=1 - tiny)[:, None] ** 2
    scale = np.sqrt((1 - typical) / typical / (2 - typical))
    ranks = np.concatenate([match_ranks(a * scale, b * scale) for a, b in folds])
    ranks += 0.5 / N_COMPARED  # a continuity correction for so few comparisons
    confirmed = np.hstack([np.minimum(a**2, b**2) for a, b in folds]) @ shares + tiny
    rank, errors = ranks @ shares, (matching @ shares) ** 2 / confirmed
    return np.log(rank) + SHARPNESS * np.log(errors).sum(), ranks / rank - 1
