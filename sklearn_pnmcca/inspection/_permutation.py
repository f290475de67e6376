"""This module tests the agreement between embeddings by permutation, component by component."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from .._data.covariates import Adjustment
from .._selection.rank import CRITICAL_Z, Embedded, residual_component
from .._utils.runtime import Tick

TIE = 1e-9  # the difference below which two statistics count as equal


class HeldOutAgreement:
    """Measure how well the views agree on one split's held-out rows, as given and when shuffled.

    Each component is capped at 5 standard deviations, and the earlier components and nonlinear
    functions of them are regressed out of it. If that removes nearly all of its agreement, it is
    marked in `is_redundant` and its statistics are 0.

    The embeddings are NaN where their view is absent, and `weights` are those of the rows. The rows
    form consecutive clusters of dependent rows, such as one subject's, which are shuffled whole.
    `adjustment` regresses out any covariates on these very rows. It is applied to each shuffle too,
    so that a shuffle loses as many degrees of freedom (Freedman and Lane). `loadings` are given if
    each embedding is additive in its columns. Without them, functions of a view's own earlier
    components are regressed out as well.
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
        parts = [residual_component([fold], each) for each in range(embeddings[0].shape[1])]
        self.is_redundant = np.array([part.is_redundant for part in parts])
        values = np.stack([part.values for part in parts], axis=2)
        present = ~np.isnan(np.array(embeddings)[..., :1])
        squares = np.einsum("i,vik->vk", weights, values**2) / (weights @ present).clip(min=1e-300)
        values /= np.sqrt(squares + 1e-300)[:, None]
        self._pairs = np.array([(a > 0) & (b > 0) for a, b in combinations(squares, 2)])
        # An extra last column marks where the view is present, to count the rows that two views
        # share.
        self.views = [_adjusted(adjustment, each) for each in np.dstack([values, present])]
        # The shape is (1 + n_pairs, n_components): all views together come first, then each pair.
        self.statistics = self._agreement(self.views)[0] * ~self.is_redundant

    def shuffled(
        self, n_permutations: int, rng: np.random.Generator, tick: Tick
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the statistics and the correlations of `n_permutations` random shuffles.

        The first view stays in place, and each other view is shuffled on its own. `tick` advances
        the progress bar.
        """
        found = []
        for _ in range(n_permutations):
            orders = (_shuffle(self.starts, self.cluster_sizes, rng) for _ in self.views[1:])
            views = zip(self.views[1:], orders, strict=True)
            others = [_adjusted(self.adjustment, view.take(order, axis=0)) for view, order in views]
            found.append(self._agreement([self.views[0], *others]))
            tick()
        return np.array([each[0] for each in found]), np.array([each[1] for each in found])

    def _agreement(self, views: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the studentised sums of products, and the mean correlation of each component.

        Each sum is divided by the root of its clusters' sum of squares. The mean is over the pairs
        of views that both take part in the component. Views can be uncorrelated while their
        variances rise and fall together, as when they have missing cells in the same rows.
        Shuffling destroys that dependence too, and studentising makes the statistic insensitive to
        it.
        """
        pairs = np.array([a * b for a, b in combinations(views, 2)]) * self.weights[:, None]
        if len(self.starts) < len(self.weights):
            pairs = np.add.reduceat(pairs, self.starts, axis=1)
        by_cluster = np.concatenate([pairs.sum(axis=0, keepdims=True), pairs])
        total = np.einsum("pij->pj", by_cluster)
        errors = np.sqrt(np.einsum("pij,pij->pj", by_cluster, by_cluster))
        correlations = total[0, :-1] / (total[1:, -1] @ self._pairs + 1e-300)
        return (total / (errors + 1e-300))[:, :-1], correlations.clip(-1, 1)


def decisive_statistic(null: np.ndarray) -> np.ndarray:
    """Return a value of the statistic that chance almost never reaches, given its null draws.

    It is 1 more than the largest draw, and at least `CRITICAL_Z` + 1.
    """
    return null.max(axis=0).clip(min=CRITICAL_Z) + 1


def pooled_pvalues(
    statistics: np.ndarray, is_redundant: np.ndarray, null: np.ndarray
) -> np.ndarray:
    """Return p-values for the mean statistic of some splits, from one split's null distribution.

    Splits share their rows, so at worst they repeat each other, and their mean varies no more than
    one does. The first axis runs over splits, or over shuffles in `null`. A component gets 1 if
    most splits find it to be a function of the earlier ones. The statistics are capped at
    `decisive_statistic`, so that a few large values cannot outweigh splits that show nothing.
    """
    capped = np.minimum(statistics, decisive_statistic(null))
    n_as_large = (null >= capped.mean(axis=0) - TIE).sum(axis=0)
    return np.where(is_redundant.mean(axis=0) > 1 / 2, 1.0, (1 + n_as_large) / (1 + len(null)))


def _adjusted(adjustment: Adjustment | None, view: np.ndarray) -> np.ndarray:
    """Return a view's residuals on the covariates. The last column, of presence, is unchanged."""
    if adjustment is None:
        return view
    values, present = view[:, :-1], view[:, -1:]
    return np.hstack([adjustment.residuals(values) * present, present])


def _shuffle(starts: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a row order that puts the clusters in a random order and keeps each one together."""
    order = rng.permutation(len(sizes))
    sizes = sizes[order]
    ends = np.cumsum(sizes)
    return np.repeat(starts[order] - (ends - sizes), sizes) + np.arange(ends[-1])
