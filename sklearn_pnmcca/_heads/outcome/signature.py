"""This module selects the signature, which is a few columns that predict the outcome.

The method is forward selection under a ridge penalty.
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
FACTORS = np.logspace(-1, 2, 4)  # the factors on the penalty that are tried for each signature
SIZES = np.unique(np.geomspace(1, 200, 20).round().astype(int))  # the sizes that "auto" tries


@dataclass
class Candidates:
    """Hold the features of all the columns from which a signature is selected.

    The features are the undistorted columns, the indicators of their gaps, and their shapes.
    """

    features: np.ndarray  # 0 in a gap
    scales: np.ndarray  # each feature's prior standard deviation
    sources: np.ndarray  # each feature's column of X, which all its indicators share
    views: np.ndarray
    targets: np.ndarray  # centred and scaled, and 0 in a gap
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
        """Build the features. `positions` gives the column of X behind each column of the table."""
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
        """Select columns of X by forward selection on the given rows, and return them best first.

        Each view gives at most its entry of `counts`. If `most` is not 0, the selection stops after
        that many columns.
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
        """Return held-out squared errors, (n_sizes, n_factors, n_rows), for the `sizes_below`."""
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
    """Return the numbers of columns that "auto" tries. The last is all of them."""
    return [*SIZES[n_columns > SIZES].tolist(), n_columns]


def fewest_columns(errors: np.ndarray, held_out: Rows, n_columns: int) -> int:
    """Return the fewest columns whose held-out error is within a standard error of the best."""
    weights = held_out.relative_weights
    by_size = errors[range(len(errors)), (errors @ weights).argmin(axis=1)]
    validation = Validation.of(by_size.T, weights, held_out.cluster_numbers)
    best = validation.loss.argmin()
    # The other losses are given no error, so the margin is the best one's standard error alone.
    is_worse = Validation(validation.loss[best], validation.influence[:, [best]]).is_better_than(
        Validation(validation.loss, np.zeros(1)), least=0
    )
    return sizes_below(n_columns)[np.argmin(is_worse)]
