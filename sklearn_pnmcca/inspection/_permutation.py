"""A permutation test of the agreement between embeddings, component by component."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from .._data.covariates import Adjustment
from .._selection.rank import Embedded, new_part
from .._utils.runtime import Tick

TIE = 1e-9


def permutation_test(
    embeddings: Sequence[np.ndarray],
    weights: np.ndarray,
    unit_sizes: np.ndarray,
    n_permutations: int,
    rng: np.random.Generator,
    tick: Tick,
    adjustment: Adjustment | None = None,
    loadings: Sequence[np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """One-sided p-values, and the correlations (n_permutations, n_components) of shuffled views.

    The p-values are (1 + n_pairs, n_components): for all views together, then for each pair.
    Each component is tested on its new part, and a bend of the earlier ones gets 1.
    The embeddings are NaN where their view is absent. Their rows are consecutive units of the
    given sizes, which are shuffled whole. If they have had an `adjustment` on these very rows,
    so does each shuffle, which then loses as much freedom (Freedman and Lane).
    """
    present = [~np.isnan(embedding[:, :1]) for embedding in embeddings]
    units = np.arange(len(unit_sizes)).repeat(unit_sizes)
    parts = [
        new_part([Embedded(np.array(embeddings).mT, weights, units, loadings)], k)
        for k in range(embeddings[0].shape[1])
    ]
    values = np.stack([part.values for part in parts], axis=2)
    values /= np.sqrt(
        np.einsum("i,vik->vk", weights, values**2) / (weights @ np.array(present)).clip(min=1e-300)
        + 1e-300
    )[:, None]
    # The last column rides along to count the rows that two views have in common.
    views = [np.hstack(each) for each in zip(values, present, strict=True)]
    starts = np.cumsum(unit_sizes) - unit_sizes
    adjusted = partial(_adjusted, adjustment)
    views = list(map(adjusted, views))
    observed, _ = _agreement(views, weights, starts)
    as_large, null = np.zeros(observed.shape), np.empty((n_permutations, observed.shape[1]))
    for permutation in range(n_permutations):
        shuffled = [view.take(_shuffle(starts, unit_sizes, rng), axis=0) for view in views[1:]]
        statistic, null[permutation] = _agreement(
            [views[0], *map(adjusted, shuffled)], weights, starts
        )
        as_large += statistic >= observed - TIE
        tick()
    as_large[:, [part.is_bend for part in parts]] = n_permutations
    return (1 + as_large) / (1 + n_permutations), null


def _adjusted(adjustment: Adjustment | None, view: np.ndarray) -> np.ndarray:
    if adjustment is None:
        return view
    values, present = view[:, :-1], view[:, -1:]
    return np.hstack([adjustment.residuals(values) * present, present])


def _agreement(
    views: Sequence[np.ndarray], weights: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The studentised sums of products, over all pairs of views and for each; and their mean.

    Views can be uncorrelated and still vary in spread together, as when they have gaps in the
    same rows. Shuffling destroys that too, and studentising makes the statistic blind to it.
    """
    pairs = (
        np.array([first * second for first, second in combinations(views, 2)]) * weights[:, None]
    )
    if len(starts) < len(weights):
        pairs = np.add.reduceat(pairs, starts, axis=1)
    by_unit = np.concatenate([pairs.sum(axis=0, keepdims=True), pairs])
    total = np.einsum("pij->pj", by_unit)
    spread = np.sqrt(np.einsum("pij,pij->pj", by_unit, by_unit))
    return (total / (spread + 1e-300))[:, :-1], (total[0, :-1] / (total[0, -1] or 1)).clip(-1, 1)


def _shuffle(starts: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The row order that puts the units in a random order."""
    order = rng.permutation(len(sizes))
    sizes = sizes[order]
    ends = np.cumsum(sizes)
    return np.repeat(starts[order] - (ends - sizes), sizes) + np.arange(ends[-1])
