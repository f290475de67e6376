"""A permutation test of the agreement between embeddings, component by component."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .._runtime import Tick

# In training deviations. One wild row would otherwise be the whole statistic.
EMBEDDING_LIMIT = 5.0
TIE = 1e-9


def permutation_test(
    embeddings: Sequence[np.ndarray],
    unit_sizes: np.ndarray,
    n_permutations: int,
    rng: np.random.Generator,
    tick: Tick,
) -> tuple[np.ndarray, np.ndarray]:
    """One-sided p-values, and the correlations (n_permutations, n_components) of shuffled views.

    The embeddings are NaN where their view is absent. Their rows are consecutive units of the
    given sizes, which are shuffled whole.
    """
    present = [~np.isnan(embedding[:, :1]) for embedding in embeddings]
    clipped = [each.clip(-EMBEDDING_LIMIT, EMBEDDING_LIMIT) for each in embeddings]
    # The last column rides along to count the rows that two views have in common.
    views = [np.hstack(each) for each in zip(_innovations(clipped, present), present, strict=True)]
    starts = np.cumsum(unit_sizes) - unit_sizes
    observed, _ = _agreement(views, starts)
    as_large, null = np.zeros(len(observed)), np.empty((n_permutations, len(observed)))
    for permutation in range(n_permutations):
        shuffled = [view.take(_shuffle(starts, unit_sizes, rng), axis=0) for view in views[1:]]
        statistic, null[permutation] = _agreement([views[0], *shuffled], starts)
        as_large += statistic >= observed - TIE
        tick()
    return (1 + as_large) / (1 + n_permutations), null


def _innovations(
    embeddings: Sequence[np.ndarray], present: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Each component less what it repeats of the earlier ones; standardised, and 0 where absent.

    A fitted component keeps a trace of the earlier shared ones, which would pass for agreement.
    The earlier components hold those with noise, so a regression on them leaves part of the
    trace. With the other views' as instruments, none is left.
    """
    centred = [_standardise(*each) for each in zip(embeddings, present, strict=True)]
    total, result = np.sum(centred, axis=0), []
    for own, seen in zip(centred, present, strict=True):
        cross, residual = (total - own).T @ own, own.copy()
        for k in range(1, own.shape[1]):
            residual[:, k] -= own[:, :k] @ np.linalg.lstsq(cross[:k, :k], cross[:k, k])[0]
        result.append(_standardise(residual, seen))
    return result


def _standardise(columns: np.ndarray, present: np.ndarray) -> np.ndarray:
    count = max(present.sum(), 1)
    centred = np.where(present, columns - columns.sum(axis=0, where=present) / count, 0.0)
    deviation = np.sqrt((centred**2).sum(axis=0) / count)
    return centred / np.where(deviation > 1e-8, deviation, np.inf)  # less is rounding error


def _agreement(views: Sequence[np.ndarray], starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The studentised sum of products over pairs of views, and their mean.

    Views can be uncorrelated and still vary in spread together, as when they have gaps in the
    same rows. Shuffling destroys that too, and studentising makes the statistic blind to it.
    """
    products, earlier = views[0] * views[1], views[0]
    for previous, view in pairwise(views[1:]):
        earlier = earlier + previous
        products += earlier * view
    by_unit = products if len(starts) == len(products) else np.add.reduceat(products, starts)
    total = np.einsum("ij->j", by_unit)
    spread = np.sqrt(np.einsum("ij,ij->j", by_unit, by_unit))
    return total[:-1] / (spread[:-1] + 1e-300), (total[:-1] / max(total[-1], 1)).clip(-1, 1)


def _shuffle(starts: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The row order that puts the units in a random order."""
    order = rng.permutation(len(sizes))
    sizes = sizes[order]
    ends = np.cumsum(sizes)
    return np.repeat(starts[order] - (ends - sizes), sizes) + np.arange(ends[-1])
