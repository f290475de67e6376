"""A permutation test of the agreement between embeddings, component by component."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from .._data.covariates import Adjustment
from .._selection.rank import CRITICAL_Z, Embedded, new_part
from .._utils.runtime import Tick

TIE = 1e-9


class HeldOutAgreement:
    """The agreement of each component's new part on one split's held-out rows.

    The embeddings are NaN where their view is absent. Their rows are consecutive units of the given
    sizes, which are shuffled whole. If they have had an `adjustment` on these very rows, so does
    each shuffle, which then loses as much freedom (Freedman and Lane).
    """

    def __init__(
        self,
        embeddings: Sequence[np.ndarray],
        weights: np.ndarray,
        cluster_sizes: np.ndarray,
        adjustment: Adjustment | None = None,
        loadings: Sequence[np.ndarray] | None = None,
    ) -> None:
        self.weights, self.cluster_sizes, self.adjustment = weights, cluster_sizes, adjustment
        self.starts, clusters = (
            np.cumsum(cluster_sizes) - cluster_sizes,
            np.arange(len(cluster_sizes)),
        )
        fold = Embedded(np.array(embeddings).mT, weights, clusters.repeat(cluster_sizes), loadings)
        parts = [new_part([fold], each) for each in range(embeddings[0].shape[1])]
        self.is_redundant = np.array([part.is_redundant for part in parts])
        values = np.stack([part.values for part in parts], axis=2)
        present = ~np.isnan(np.array(embeddings)[..., :1])
        squares = np.einsum("i,vik->vk", weights, values**2) / (weights @ present).clip(min=1e-300)
        values /= np.sqrt(squares + 1e-300)[:, None]
        self._pairs = np.array([(a > 0) & (b > 0) for a, b in combinations(squares, 2)])
        # The last column rides along to count the rows that two views have in common.
        self.views = [_adjusted(adjustment, each) for each in np.dstack([values, present])]
        # (1 + n_pairs, n_components): for all views together, and then for each pair.
        self.statistics = self._agreement(self.views)[0] * ~self.is_redundant

    def shuffled(
        self, n_permutations: int, rng: np.random.Generator, tick: Tick
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the statistics of so many shuffles, and their correlations."""
        found = []
        for _ in range(n_permutations):
            orders = (_shuffle(self.starts, self.cluster_sizes, rng) for _ in self.views[1:])
            views = zip(self.views[1:], orders, strict=True)
            others = [_adjusted(self.adjustment, view.take(order, axis=0)) for view, order in views]
            found.append(self._agreement([self.views[0], *others]))
            tick()
        return np.array([each[0] for each in found]), np.array([each[1] for each in found])

    def _agreement(self, views: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the studentised sums of products; and their mean over the pairs that take part.

        Views can be uncorrelated and still vary in spread together, as when they have gaps in the
        same rows. Shuffling destroys that too, and studentising makes the statistic blind to it.
        """
        pairs = np.array([a * b for a, b in combinations(views, 2)]) * self.weights[:, None]
        if len(self.starts) < len(self.weights):
            pairs = np.add.reduceat(pairs, self.starts, axis=1)
        by_cluster = np.concatenate([pairs.sum(axis=0, keepdims=True), pairs])
        total = np.einsum("pij->pj", by_cluster)
        spread = np.sqrt(np.einsum("pij,pij->pj", by_cluster, by_cluster))
        correlations = total[0, :-1] / (total[1:, -1] @ self._pairs + 1e-300)
        return (total / (spread + 1e-300))[:, :-1], correlations.clip(-1, 1)


def beyond_doubt(null: np.ndarray) -> np.ndarray:
    """Return a statistic that chance all but never reaches."""
    return null.max(axis=0).clip(min=CRITICAL_Z) + 1


def pooled_pvalues(
    statistics: np.ndarray, is_redundant: np.ndarray, null: np.ndarray
) -> np.ndarray:
    """Compare the mean statistic of some splits with the null distribution of a single one.

    Splits share their rows, so at worst they repeat each other, and their mean varies no more than
    one does. The first axis runs over splits, or shuffles. A component that most splits take for a
    bend gets 1, and a cap keeps the others from outvoting splits that show nothing.
    """
    capped = np.minimum(statistics, beyond_doubt(null))
    n_as_large = (null >= capped.mean(axis=0) - TIE).sum(axis=0)
    return np.where(is_redundant.mean(axis=0) > 1 / 2, 1.0, (1 + n_as_large) / (1 + len(null)))


def _adjusted(adjustment: Adjustment | None, view: np.ndarray) -> np.ndarray:
    if adjustment is None:
        return view
    values, present = view[:, :-1], view[:, -1:]
    return np.hstack([adjustment.residuals(values) * present, present])


def _shuffle(starts: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The row order that puts the units in a random order."""
    order = rng.permutation(len(sizes))
    sizes = sizes[order]
    ends = np.cumsum(sizes)
    return np.repeat(starts[order] - (ends - sizes), sizes) + np.arange(ends[-1])
