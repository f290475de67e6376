"""This module fits the outcome's regressions, in each fold and in the final fit.

A `Reading` holds the columns that one fold has selected and its design, which maps them to
features. A table is long if only a sample of its rows is held in memory.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._data.splits import Split
from ..._io.rows import Rows
from ..._math.ridge import Blocks, Ridge, RidgePath
from ..._utils.plan import Plan
from ..regression.cross_validation import CrossValidated, Fold, cross_validate
from ..regression.design import Layout
from ..regression.refinement import Objective, logistic_loss, loss_sums, refined, squared_loss
from .long_tables import LongTable, Reading


class Folds:
    """Hold the features and targets of each fold and of the final fit, and run their regressions.

    `readings` and `validation_splits` have an entry for each fold, and a last one for the final
    fit. Each of the `validation_splits` is a split of `rows`, with a mask of the targets that it
    scores. `long` is None unless the table is long.
    """

    def __init__(
        self,
        rows: Rows,
        targets: np.ndarray,
        readings: Sequence[Reading],
        validation_splits: Sequence[tuple[Split, Any]],
        layout: Layout,
        long: LongTable | None = None,
    ) -> None:
        self.readings, self.long, self.design = readings, long, readings[-1].design
        self.rows = readings[-1].of(rows)
        # Unless there are covariates or columns are selected, all folds have the same features.
        distinct = {each.design: each for each in readings}
        features = {design: design.features(each.of(rows)) for design, each in distinct.items()}
        *self.folds, self.final = (
            Fold(
                split,
                features[design],
                design.blocks(layout.take(read)),
                targets,
                np.resize(is_validated, targets.shape[1]),
            )
            for (split, is_validated), (read, design) in zip(
                validation_splits, readings, strict=True
            )
        )

    def least_squares(self, plan: Plan, per_target: bool, **options: Any) -> CrossValidated:
        """Cross-validate the ridge regression of the targets on all the features.

        With `per_target`, each target gets its own multiplier of the penalties. `options` are
        passed to `cross_validate`.

        A long table is fitted on all its rows. That takes one pass to sum products if `plan` can
        afford so many features and the outcome has no missing values. Otherwise the fit descends
        from the sample's solution.
        """
        final, refine = self.final, None
        is_narrow = plan.affords_sums(final.features.shape[1] + final.targets.shape[1])
        if self.long and is_narrow and not self.long.outcome_has_gaps:
            for fold, sums in zip([*self.folds, final], self.long.sums(self.readings), strict=True):
                fold.sums = sums
        elif self.long:
            refine = partial(self.long.refine, self.readings, squared_loss)
        return cross_validate(self.folds, final, self.rows, per_target, refine, **options)

    def logistic(self, fitted: CrossValidated) -> list[Ridge]:
        """Return the logistic regression of each fold, and then that of the final fit.

        They read only the linear features, which come first in the design. `fitted` is the result
        of `least_squares`, and gives their penalties. Those are estimated again, by least squares
        on the linear features, if there are nonlinear features too.
        """
        readings = [Reading(read, design.linear_part) for read, design in self.readings]
        paths, parts = [], []
        for path, fold, (_, design) in zip(
            fitted.paths, [*self.folds, self.final], readings, strict=True
        ):
            count, train = len(design.sources), fold.split.train
            if count < len(path.variances):
                blocks = Blocks._make(each[:count] for each in fold.blocks)
                path = RidgePath.fit(path.problem.on_first(count), blocks)
            paths.append(path)
            weights = self.rows.relative_weights[train]
            parts.append((fold.features[train, :count], fold.targets[train], weights))
        if self.long:
            return self.long.refine(readings, logistic_loss, paths, fitted.factors)

        def sums_of(ridges: Sequence[Ridge]) -> list[np.ndarray]:
            return [loss_sums(logistic_loss, a, *b) for a, b in zip(ridges, parts, strict=True)]

        pairs = zip(paths, parts, strict=True)
        objectives = [Objective.of(logistic_loss, a, fitted.factors, b[-1]) for a, b in pairs]
        return refined(objectives, sums_of)
