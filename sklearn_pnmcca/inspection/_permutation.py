"""A permutation test of the agreement between embeddings, component by component."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from .._linalg import principal_axes
from .._runtime import Tick

# In training deviations. One wild row would otherwise be the whole statistic.
EMBEDDING_LIMIT = 5.0
TIE = 1e-9


def permutation_test(
    embeddings: Sequence[np.ndarray],
    weights: np.ndarray,
    unit_sizes: np.ndarray,
    n_permutations: int,
    rng: np.random.Generator,
    tick: Tick,
    covariates: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """One-sided p-values, and the correlations (n_permutations, n_components) of shuffled views.

    The p-values are (1 + n_pairs, n_components): for all views together, then for each pair.
    The embeddings are NaN where their view is absent. Their rows are consecutive units of the
    given sizes, which are shuffled whole. If they were adjusted for a basis of `covariates` on
    these very rows, so is each shuffle, which then loses as much freedom (Freedman and Lane).
    """
    present = [~np.isnan(embedding[:, :1]) for embedding in embeddings]
    clipped = [each.clip(-EMBEDDING_LIMIT, EMBEDDING_LIMIT) for each in embeddings]
    innovations = _innovations(clipped, present, weights[:, None])
    # The last column rides along to count the rows that two views have in common.
    views = [np.hstack(each) for each in zip(innovations, present, strict=True)]
    starts = np.cumsum(unit_sizes) - unit_sizes
    adjusted = _adjuster(covariates, weights)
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
    return (1 + as_large) / (1 + n_permutations), null


def _adjuster(basis: np.ndarray | None, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    if basis is None:
        return lambda view: view
    roots = np.sqrt(weights)[:, None]
    scores = principal_axes(roots * basis)[0]
    to_effects, from_effects = (roots * scores).T, scores / roots

    def adjusted(view: np.ndarray) -> np.ndarray:
        values, present = view[:, :-1], view[:, -1:]
        return np.hstack([(values - from_effects @ (to_effects @ values)) * present, present])

    return adjusted


def _innovations(
    embeddings: Sequence[np.ndarray], present: Sequence[np.ndarray], weights: np.ndarray
) -> list[np.ndarray]:
    """Each component less what it repeats of the earlier ones; standardised, and 0 where absent.

    A fitted component keeps a trace of the earlier shared ones, which would pass for agreement.
    The earlier components hold those with noise, so a regression on them leaves part of the
    trace. With the other views' as instruments, none is left.
    """
    centred = [_standardise(*each, weights) for each in zip(embeddings, present, strict=True)]
    total, result = np.sum(centred, axis=0), []
    for own, seen in zip(centred, present, strict=True):
        cross, residual = (total - own).T @ (weights * own), own.copy()
        for k in range(1, own.shape[1]):
            residual[:, k] -= own[:, :k] @ np.linalg.lstsq(cross[:k, :k], cross[:k, k])[0]
        result.append(_standardise(residual, seen, weights))
    return result


def _standardise(columns: np.ndarray, present: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shares = weights / (weights.sum(where=present) or 1)
    centred = np.where(present, columns - (shares * columns).sum(axis=0, where=present), 0.0)
    deviation = np.sqrt((shares * centred**2).sum(axis=0))
    return centred / np.where(deviation > 1e-8, deviation, np.inf)  # less is rounding error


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
