"""This module compares the views' embeddings pair by pair, on the rows that have both views.

A view's embedding has a column per component, and is NaN in the rows that lack the view.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from .._math.linalg import paired_correlations
from .._utils.runtime import warn
from ..exceptions import ExtrapolationWarning

EXTREME_DEVIATIONS = 50  # the fewest standard deviations at which an embedded row gives a warning

Pair = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # two embeddings, and the rows' weights


def paired_rows(
    embeddings: Sequence[Any], min_rows: int, weights: np.ndarray | None = None
) -> dict[tuple[int, int], Pair]:
    """Return each pair of views' embeddings and row weights, on the rows that have both views.

    Rows of weight 0 are dropped. Pairs with fewer than `min_rows` rows are left out, and if no pair
    is left, this raises a ValueError.
    """
    if len(embeddings) < 2:
        raise ValueError("With views=None the views are X and y, so this method needs y too.")
    embeddings = list(map(np.asarray, embeddings))
    if weights is not None:
        embeddings = [np.where(weights[:, None] > 0, each, np.nan) for each in embeddings]
    pairs = {}
    for (i, first), (j, second) in combinations(enumerate(embeddings), 2):
        both = ~np.isnan(first[:, 0] + second[:, 0])
        pairs[i, j] = first[both], second[both], None if weights is None else weights[both]
    most = max(len(pair[0]) for pair in pairs.values())
    if most < min_rows:
        raise ValueError(
            f"Comparing the views needs at least {min_rows} rows in which two are present, "
            f"but there are {most}: on so few, any views agree. Pass more rows."
        )
    return {views: pair for views, pair in pairs.items() if len(pair[0]) >= min_rows}


def pair_correlations(
    pairs: dict[tuple[int, int], Pair], takes_part: np.ndarray
) -> dict[tuple[int, int], np.ndarray]:
    """Return each pair's correlation per component, with NaN where either view takes no part.

    `takes_part` has shape (n_views, n_components), and marks the components that use each view.
    """
    return {
        (i, j): np.where(takes_part[i] & takes_part[j], paired_correlations(*pair), np.nan)
        for (i, j), pair in pairs.items()
    }


def mean_over_pairs(values: Iterable[np.ndarray]) -> np.ndarray:
    """Return each component's mean over the pairs that take part in it, or 0 if none does."""
    return np.ma.masked_invalid(list(values)).mean(axis=0).filled(0.0)


def by_pair(values: dict[tuple[int, int], np.ndarray], n_views: int, own: float) -> np.ndarray:
    """Arrange the pairs' values as symmetric matrices, (n_components, n_views, n_views).

    The diagonal is `own`, and a pair that is not given is NaN.
    """
    matrices = np.full((len(next(iter(values.values()))), n_views, n_views), np.nan)
    matrices[:, range(n_views), range(n_views)] = own
    for (first, second), each in values.items():
        matrices[:, first, second] = matrices[:, second, first] = each
    return matrices


def warn_of_extreme_rows(embedding: np.ndarray, weights: np.ndarray | None, label: str) -> None:
    """Warn if a new row lies so far out that it alone would decide a correlation.

    The embedding must have unit variance in training. The limit is `EXTREME_DEVIATIONS`, or three
    times the square root of the number of rows if that is more. Rows of weight 0 are ignored.
    `label` names the view.
    """
    sizes = np.nan_to_num(np.abs(embedding)).max(axis=1, initial=0)
    if weights is not None:
        sizes[weights == 0] = 0
    if sizes.max(initial=0) > max(EXTREME_DEVIATIONS, 3 * len(sizes) ** 0.5):
        warn(
            f"Row {sizes.argmax()} lies {sizes.max():.3g} standard deviations out in {label}, "
            "and dominates the result. If it holds an outlier, correct it or drop it.",
            ExtrapolationWarning,
        )
