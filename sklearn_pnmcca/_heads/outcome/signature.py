"""This module selects the signature, which is a few columns that predict the outcome.

The method is forward selection under a ridge penalty. A categorical column of X is several
indicator columns in the encoded table, and they are selected together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._curves.curves import Curves
from ..._data.splits import Split
from ..._io.rows import Rows
from ..._math.linalg import centred, standard_scores, unit_columns
from ..._math.ridge import LeastSquares, RidgePath
from ..._selection.comparison import Validation
from ..regression.design import Layout, shapes_of

RIDGE = 0.3  # the penalty in forward selection, which lets a column count beside a similar one
# A U-shape is less likely than a trend, so its feature is scaled by this and must show more
# clearly.
SHAPE_SCALE = 0.5
FACTORS = np.logspace(-1, 2, 4)  # the multipliers of the ridge penalty that are tried at each size
SIZES = np.unique(np.geomspace(1, 200, 20).round().astype(int))  # the sizes that "auto" tries


@dataclass
class Candidates:
    """Hold the features of all the columns from which a signature is selected, and the targets.

    The features are the columns after their fitted curves and less the covariates' effects, the
    indicators of their missing cells, and optionally two cosines of each numeric column, which fit
    U-shaped effects.
    """

    features: np.ndarray  # (n_rows, n_features); a missing cell gives 0, except in its indicator
    scales: np.ndarray  # each feature's prior standard deviation
    sources: np.ndarray  # the column of X from which each feature comes
    views: np.ndarray  # the view from which each feature comes
    targets: np.ndarray  # centred and scaled, and 0 where missing
    rows: Rows

    @classmethod
    def of(
        cls,
        curves: Curves,
        rows: Rows,
        targets: np.ndarray,
        layout: Layout,
        positions: np.ndarray,
        with_shapes: bool,
    ) -> Self:
        """Compute the features of these rows, and standardise their targets.

        `positions` gives, for each column of the encoded table, the column of X that it comes from,
        so it repeats for the indicators of a categorical column. `with_shapes` adds the cosines.
        """
        columns, every = curves.adjusted(rows), np.arange(len(positions))
        gappy, shaped = every[layout.has_gaps], every[(layout.categories < 0) & with_shapes]
        shapes = shapes_of(columns[:, shaped], 2).reshape(len(columns), -1)
        features = [np.nan_to_num(columns), np.isnan(columns[:, gappy]), centred(shapes)]
        owners = np.r_[every, gappy, shaped.repeat(2)]
        scales = np.r_[
            np.ones(len(every) + len(gappy)), np.tile([SHAPE_SCALE, SHAPE_SCALE**2], len(shaped))
        ]
        filled = standard_scores(targets, rows.shares)
        return cls(
            np.hstack(features), scales, positions[owners], layout.views[owners], filled, rows
        )

    def select(self, rows: np.ndarray, counts: Sequence[int], most: int = 0) -> list[int]:
        """Select columns of X by forward selection, and return them in the order chosen.

        `rows` are the indices of the rows to select on. Each view gives at most its entry of
        `counts`. If `most` is not 0, the selection stops after that many columns.
        """
        weights = self.rows.relative_weights[rows]
        features = unit_columns(self.features[rows], weights) * self.scales
        left = features.T @ unit_columns(self.targets[rows], weights)
        variances, factor = self.scales**2 + RIDGE, np.empty((0, len(left)))
        room, is_open = np.array(counts), np.array(counts)[self.views] > 0
        is_flat = ~features.any(axis=0)
        chosen: list[int] = []
        while is_open.any() and len(chosen) < (most or sum(counts)):
            best = np.where(is_open, (left**2).sum(axis=1) / variances - is_flat, -2).argmax()
            chosen.append(int(self.sources[best]))
            room[self.views[best]] -= 1
            is_open &= (self.sources != chosen[-1]) & (room[self.views] > 0)
            for each in np.flatnonzero(self.sources == chosen[-1]):  # one Cholesky step each
                root = np.sqrt(variances[each])
                step = (features[:, each] @ features - factor[:, each] @ factor) / root
                left = left - np.outer(step, left[each] / root)
                variances, factor = (variances - step**2).clip(min=RIDGE), np.vstack([factor, step])
        return chosen

    def errors(self, split: Split, widths: Sequence[int]) -> np.ndarray:
        """Return the held-out squared errors of one split's signatures of every size.

        The columns are selected, and a ridge regression is fitted, on the split's training rows.
        `widths` holds each view's number of columns of X. The errors are summed over the targets.
        The result's axes are the sizes from `sizes_below`, the penalty multipliers in `FACTORS`,
        and the held-out rows.
        """
        (train, test), order = split, self.select(split.train, widths, SIZES[-1])
        weights, errors = self.rows.relative_weights[train], []
        for size in sizes_below(sum(widths)):
            kept = np.isin(self.sources, order[:size]) | (size == sum(widths))
            problem = LeastSquares.of(self.features[train][:, kept], self.targets[train], weights)
            feature_variances = problem.feature_squares / problem.n_rows.max()
            variances = self.scales[kept] ** 2 / np.where(
                feature_variances > 1e-12, size * feature_variances, np.inf
            )
            path, features = RidgePath(problem, variances), self.features[test][:, kept]
            errors.append(
                [((path.predict(features, a) - self.targets[test]) ** 2).sum(1) for a in FACTORS]
            )
        return np.array(errors)


def sizes_below(n_columns: int) -> list[int]:
    """Return the signature sizes that "auto" tries: `SIZES` below `n_columns`, then `n_columns`."""
    return [*SIZES[n_columns > SIZES].tolist(), n_columns]


def fewest_columns(errors: np.ndarray, held_out: Rows, n_columns: int) -> int:
    """Return the fewest columns whose held-out error is within a standard error of the best.

    `errors` are those of `Candidates.errors`, for the rows `held_out`. Each size is scored at its
    best multiplier of the penalty.
    """
    weights = held_out.relative_weights
    by_size = errors[range(len(errors)), (errors @ weights).argmin(axis=1)]
    validation = Validation.of(by_size.T, weights, held_out.cluster_numbers)
    best = validation.loss.argmin()
    # The other losses are given no error, so the margin is the best one's standard error alone.
    is_worse = Validation(validation.loss[best], validation.influence[:, [best]]).is_better_than(
        Validation(validation.loss, np.zeros(1)), least=0
    )
    return sizes_below(n_columns)[np.argmin(is_worse)]
