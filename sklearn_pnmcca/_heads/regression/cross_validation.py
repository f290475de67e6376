"""This module cross-validates a ridge regression, for every model that is built on one.

It estimates the penalties on each fold, and predicts that fold's held-out rows. Each penalty is the
inverse of a prior variance, and a factor here is a multiplier of all the penalties. A table is long
if only a sample of its rows is held in memory; for a short table, the sample is all the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..._data.splits import Split
from ..._io.rows import Rows
from ..._math.linalg import centred
from ..._math.ridge import Blocks, LeastSquares, Ridge, RidgePath
from ..._selection.comparison import Validation, clearly_best
from ..._utils.runtime import Tick, in_threads

N_PROBED = 8  # the most targets from which a design effect is estimated
# A factor on all penalties makes up for what the marginal likelihood misses, such as a selection of
# columns. The search changes it by this ratio, for at most this many steps in each direction.
FACTOR_STEP, MOST_FACTOR_STEPS = 4.0, 5


@dataclass(eq=False)
class Fold:
    """Hold one fold's regression problem. The final fit is a fold that holds no rows out."""

    split: Split
    features: np.ndarray  # for all the sample's rows, as are the targets
    blocks: Blocks  # the groups of features that share a penalty
    targets: np.ndarray  # NaN where a value is missing
    is_validated: np.ndarray | bool = True  # the targets that its held-out rows are scored on
    sums: LeastSquares | None = None  # for a long table, the sums over all its training rows

    def problem(self, rows: np.ndarray, weights: np.ndarray) -> LeastSquares:
        """Return the least-squares problem of some rows, given by their indices in the sample.

        `weights` has a weight for every row of the sample.
        """
        return LeastSquares.of(self.features[rows], self.targets[rows], weights[rows])

    def fit(
        self, rows: Rows, design_effect: float, variances: np.ndarray | None = None
    ) -> RidgePath:
        """Fit the training rows, and estimate the prior variances unless they are given.

        `rows` is the whole sample. `design_effect` is the number of rows that are worth one
        independent row. It matters only to the estimated variances, and is raised to at least the
        number of training rows per distinct row.
        """
        train = self.split.train
        problem = self.sums or self.problem(train, rows.relative_weights)
        if variances is not None:
            return RidgePath(problem, variances)
        # If duplicate rows counted as independent, a fit through them would seem free of noise.
        n_distinct = len(
            np.unique(rows.first_copies[train] + 1j * self.targets[train, 0], equal_nan=False)
        )
        design_effect = max(design_effect, len(train) / n_distinct)
        return RidgePath.fit(replace(problem, design_effect=design_effect), self.blocks)

    def design_effect(self, rows: Rows) -> float:
        """Estimate the ratio by which clusters of dependent rows inflate sampling variance.

        The variance is that of the covariances between features and targets. The marginal
        likelihood assumes independent rows. Without this ratio, it would explain duplicate rows,
        repeated visits and drift by the most flexible features. The result is at least 1.
        """
        train, weights = self.split.train, rows.relative_weights[self.split.train]
        if len(np.unique(clusters := rows.cluster_numbers[train])) == len(train):
            return 1.0
        features, scale = self.features[train], self.blocks.scale
        features -= weights @ features / weights.sum()
        features *= np.where(np.isnan(scale), 1 / (features.std(axis=0) + 1e-12), scale)
        targets = centred(self.targets[train, :: -(-self.targets.shape[1] // N_PROBED)], weights)
        shares, together, apart = np.bincount(clusters, weights) / weights.sum(), 0.0, 1e-300
        for pulls in (targets / (targets.std(axis=0) + 1e-12)).T * weights:
            by_cluster = csr_array((pulls, (clusters, np.arange(len(train))))) @ features
            total = by_cluster.sum(axis=0)
            together += np.sum((by_cluster - np.outer(shares, total)) ** 2)
            apart += pulls**2 @ np.vecdot(features, features)
        return max(together / apart, 1)


# A `Refine` takes each fold's regression on the sample, and the factors on the penalties. It
# returns those regressions refitted on all the rows of a long table.
Refine = Callable[[Sequence[RidgePath], np.ndarray], list[Ridge]]


class CrossValidated(NamedTuple):
    """Hold the result of `cross_validate`: the final regression and the folds' predictions."""

    ridge: Ridge  # the regression of the final fit
    held_out: list[np.ndarray]  # each fold's predictions for its held-out rows
    paths: list[RidgePath]  # each fold's ridge path, and then the final fit's
    factors: np.ndarray  # per target, the factor on all penalties


def cross_validate(
    folds: Sequence[Fold],
    final: Fold,
    rows: Rows,
    per_target: bool,
    refine: Refine | None = None,
    factors: np.ndarray | None = None,
    tick: Tick = lambda: None,
    shares_penalties: bool = False,
) -> CrossValidated:
    """Fit every fold from its own training rows, and choose the factor on the penalties.

    With `per_target`, each target gets a factor of its own. If `factors` are given, none is chosen.
    `refine` refits the regressions on all the rows of a long table, and `tick` is called once per
    fold, to show progress.

    With `shares_penalties`, the folds that have the final fit's features take its penalties too.
    That is several times faster, but the held-out errors of a table with few rows come out too
    small.
    """
    design_effect = final.design_effect(rows)
    last = final.fit(rows, design_effect)

    def fit(fold: Fold) -> RidgePath:
        tick()
        is_shared = shares_penalties and fold.features is final.features
        return fold.fit(rows, design_effect, last.variances if is_shared else None)

    paths = [*in_threads(fit, folds, final.features.size), last]
    if factors is None:
        factors = np.resize(_best_factors(folds, paths, rows, per_target), final.targets.shape[1])
    ridges = refine(paths, factors) if refine else [path.ridge(factors) for path in paths]
    held_out = [ridge(a.features[a.split.test]) for a, ridge in zip(folds, ridges, strict=False)]
    return CrossValidated(ridges[-1], held_out, paths, factors)


def held_out_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Return the indices of all the folds' held-out rows, fold after fold."""
    return np.concatenate([fold.split.test for fold in folds])


def held_out_targets(folds: Sequence[Fold]) -> np.ndarray:
    """Return the targets of the `held_out_rows`, with NaN where a fold does not score them."""
    return np.vstack([np.where(a.is_validated, a.targets[a.split.test], np.nan) for a in folds])


def _best_factors(
    folds: Sequence[Fold], paths: Sequence[RidgePath], rows: Rows, per_target: bool
) -> np.ndarray:
    """Choose the factor on the penalties by held-out squared error, per target or for all.

    The search lowers the factor from 1, and then raises it, for as long as some target improves,
    but for at most `MOST_FACTOR_STEPS` steps each way. The factor stays 1 unless another is clearly
    better.
    """
    pairs = [(a.project(b.features[b.split.test]), a) for a, b in zip(paths, folds, strict=False)]
    held_out, targets = rows.take(held_out_rows(folds)), held_out_targets(folds)
    weights, clusters = held_out.relative_weights, held_out.cluster_numbers

    def validation(factor: float) -> Validation:
        predicted = np.vstack([a @ path.solve(factor) + path.problem.mean for a, path in pairs])
        losses = (predicted - targets) ** 2
        return Validation.of(losses if per_target else losses.sum(1)[:, None], weights, clusters)

    tried = {1.0: validation(1.0)}
    for step in 1 / FACTOR_STEP, FACTOR_STEP:
        for before, factor in pairwise(step ** np.arange(MOST_FACTOR_STEPS + 1)):
            tried[factor] = validation(factor)
            if not tried[factor].is_better_than(tried[before], 0).any():
                break
    return np.array(list(tried))[clearly_best(tried.values(), 0)]
