"""The one fold loop of the regressions: penalties on each fold, and its held-out predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..._data.splits import Split
from ..._io.rows import Rows
from ..._math.linalg import centred
from ..._math.ridge import Blocks, LeastSquares, Ridge, RidgePath
from ..._selection.comparison import Validation, clearly_best
from ..._utils.runtime import Tick, in_threads

N_PROBED = 8  # of the targets, from which a design effect is estimated
# On all penalties, for what the marginal likelihood misses, such as a selection of columns.
FACTORS = np.array([1, 0.03, 0.1, 0.3, 3, 10, 30, 100, 1e3, 1e5])


@dataclass(eq=False)
class Fold:
    """A regression on some rows of a sample. The final fit is a fold that holds none out."""

    split: Split
    features: np.ndarray  # of all the sample's rows, as are the targets
    blocks: Blocks
    targets: np.ndarray  # NaN in a gap
    judges: np.ndarray | bool = True  # which targets its held-out rows count for
    sums: LeastSquares | None = None  # over its training rows in all of a long table

    def problem(self, rows: np.ndarray, weights: np.ndarray) -> LeastSquares:
        return LeastSquares.of(self.features[rows], self.targets[rows], weights[rows])

    def fit(self, weights: np.ndarray, design_effect: float) -> RidgePath:
        problem = self.sums or self.problem(self.split.train, weights)
        return RidgePath.fit(replace(problem, design_effect=design_effect), self.blocks)

    def design_effect(self, rows: Rows) -> float:
        """Estimate by how much rows of one unit inflate the noise of the features' covariances.

        The marginal likelihood takes the rows for independent. Unless it is told, it explains
        copies, visits and drift by the most flexible features.
        """
        train, weights = self.split.train, rows.relative_weights[self.split.train]
        if len(np.unique(units := rows.unit_numbers[train])) == len(train):
            return 1.0
        features, scale = centred(self.features[train], weights), self.blocks.scale
        features *= np.where(np.isnan(scale), 1 / (features.std(axis=0) + 1e-12), scale)
        targets = centred(self.targets[train, :: -(-self.targets.shape[1] // N_PROBED)], weights)
        by_unit, together, apart = csr_array((weights, (units, np.arange(len(train))))), 0.0, 1e-300
        for target in targets.T:
            products = centred(features * target[:, None] / (target.std() + 1e-12), weights)
            together += np.sum((by_unit @ products) ** 2)
            apart += weights**2 @ np.sum(products**2, axis=1)
        return max(together / apart, 1)


# From each fold's regression on the sample and the factors, the same on all of a long table.
Refine = Callable[[Sequence[RidgePath], np.ndarray], list[Ridge]]


class CrossValidated(NamedTuple):
    ridge: Ridge  # of the final fit
    held_out: list[np.ndarray]  # each fold's predictions for its held-out rows
    paths: list[RidgePath]  # each fold's, and then the final fit's
    factors: np.ndarray  # per target


def cross_validate(
    folds: Sequence[Fold],
    final: Fold,
    rows: Rows,
    per_target: bool,
    refine: Refine | None = None,
    factors: np.ndarray | None = None,
    tick: Tick = lambda: None,
) -> CrossValidated:
    """Fit every fold from its own training rows, and choose the factor on the penalties."""
    weights, design_effect = rows.relative_weights, final.design_effect(rows)

    def fit(fold: Fold) -> RidgePath:
        tick()
        return fold.fit(weights, design_effect)

    paths = list(in_threads(fit, [*folds, final], final.features.size))
    if factors is None:
        best = clearly_best(_validations(folds, paths, rows, per_target), 0)
        factors = np.resize(FACTORS[best], final.targets.shape[1])
    ridges = refine(paths, factors) if refine else [path.ridge(factors) for path in paths]
    held_out = [ridge(a.features[a.split.test]) for a, ridge in zip(folds, ridges, strict=False)]
    return CrossValidated(ridges[-1], held_out, paths, factors)


def held_out_rows(folds: Sequence[Fold]) -> np.ndarray:
    return np.concatenate([fold.split.test for fold in folds])


def held_out_targets(folds: Sequence[Fold]) -> np.ndarray:
    """Return the targets of `held_out_rows`; NaN where a fold does not judge them."""
    return np.vstack([np.where(a.judges, a.targets[a.split.test], np.nan) for a in folds])


def _validations(
    folds: Sequence[Fold], paths: Sequence[RidgePath], rows: Rows, per_target: bool
) -> list[Validation]:
    pairs = [(a.project(b.features[b.split.test]), a) for a, b in zip(paths, folds, strict=False)]
    held_out, targets, validations = rows.take(held_out_rows(folds)), held_out_targets(folds), []
    weights, units = held_out.relative_weights, held_out.unit_numbers
    for factor in FACTORS:
        predicted = np.vstack([a @ path.solve(factor) + path.problem.mean for a, path in pairs])
        losses = (predicted - targets) ** 2
        validations.append(
            Validation.of(losses if per_target else losses.sum(1)[:, None], weights, units)
        )
    return validations
