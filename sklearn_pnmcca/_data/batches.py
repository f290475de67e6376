"""Whether a batch of new rows is like the training rows, where no single row can tell.

A column is stuck if it repeats one value for far longer than it did in training. It has shifted if
its residuals, given the rest of its view, have a mean that no group, span or chance would explain.
"""

from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

from .._io.rows import Rows
from .._math.linalg import observed_means, runs_of
from .._utils.persistence import saved
from .marginals import MIN_COUNT
from .splits import N_SPANS

FEWEST_ROWS, MOST_ROWS = 3, 500  # of a batch: the fewest that are checked, and the most read
FALSE_ALARMS = 1e-3  # per batch, over all its columns
LEAST_SHIFT = 0.25  # deviations of the residuals
LONGER = 2  # times the run that training, or sorting the batch, would explain


@saved("BatchCheck")
class BatchCheck:
    """The last axis of every array but `sizes` runs over the columns."""

    centre: np.ndarray  # of the residuals in training
    scale: np.ndarray  # and their deviation on held-out rows
    between: np.ndarray  # per way to group the rows, the variance of the groups' mean residuals
    sizes: np.ndarray  # per way, the most rows that one group can have
    n_rows: int
    n_held_out: int  # independent units
    longest_run: np.ndarray  # of equal values in training
    commonest: np.ndarray  # the share of the commonest value

    @classmethod
    def of(cls, rows: Rows, residuals: np.ndarray, is_held: np.ndarray, block_size: int) -> Self:
        """`residuals` are those of the training rows, from a model that has not seen some."""
        centre = observed_means(residuals)
        squares = (observed_means((each - centre) ** 2) for each in (residuals, residuals[is_held]))
        scale, clusters = np.sqrt(np.maximum(*squares)) + 1e-6, rows.cluster_numbers
        spacing = (np.ptp(rows.positions) + 1) / len(clusters)  # above 1 in a long table's sample
        ways = [(clusters, spacing * np.bincount(clusters).max())]
        if block_size > 1:
            ways.append(
                (clusters * N_SPANS // (clusters.max() + 1), spacing * len(clusters) / N_SPANS)
            )
        for values in () if rows.covariates is None else rows.covariates.T:
            levels = np.unique(values, return_inverse=True)[1]
            is_level = (values % 1 == 0).all() and 2 * levels.max() < len(values)
            ways.append((levels if is_level else levels * MIN_COUNT // (levels.max() + 1), np.inf))
        between = [_variance_between((residuals - centre) / scale, groups) for groups, _ in ways]
        is_grouped = block_size > 1 or clusters.max() + 1 < len(clusters)
        order = np.lexsort([rows.positions, clusters]) if is_grouped else np.argsort(rows.positions)
        return cls(
            centre,
            scale,
            np.array(between),
            np.array([size for _, size in ways]),
            len(clusters),
            len(np.unique(clusters[is_held])) if block_size == 1 else int(is_held.sum()),
            _longest_runs(_closed_up(rows.cells[order])) * (spacing if is_grouped else 1),
            _longest_runs(np.sort(rows.cells, axis=0)) / (~np.isnan(rows.cells)).sum(0).clip(min=1),
        )

    def is_stuck(self, cells: np.ndarray) -> np.ndarray:
        """Copies of one row leave every column constant, and are no fault."""
        counts = (~np.isnan(cells)).sum(axis=0)
        runs = _longest_runs(_closed_up(cells))
        by_chance = self.commonest ** (runs - 1) * cells.size > FALSE_ALARMS
        is_long = runs > LONGER * np.maximum(self.longest_run, self.commonest * counts)
        is_alone = np.count_nonzero(counts) == 1
        return (
            is_long
            & ~by_chance
            & (is_alone | (runs > LONGER * runs[counts > 0].min(initial=len(cells))))
        )

    def shifts(self, residuals: np.ndarray, n_rows: int) -> np.ndarray:
        """Return each column's mean residual where that is clear, and else 0.

        The residuals may be a sample of the batch's `n_rows`. Each column's worst one is left out.
        """
        scores = np.nan_to_num((residuals - self.centre) / self.scale)
        counts = (~np.isnan(residuals)).sum(axis=0)
        worst = np.take_along_axis(scores, np.abs(scores).argmax(axis=0)[None], axis=0)[0]
        means = (scores.sum(axis=0) - worst) / (counts - 1).clip(min=1)
        level = FALSE_ALARMS / len(counts)
        of_rows = stdtrit(max(self.n_held_out - 1, 1), level) ** 2 * (
            1 / counts.clip(min=1) + 1 / self.n_rows
        )
        of_groups = (
            self.between * (self.sizes / n_rows + self.sizes / self.n_rows).clip(max=1)[:, None]
        )
        least = np.sqrt(of_rows + ndtri(level) ** 2 * of_groups.max(axis=0)).clip(min=LEAST_SHIFT)
        return means * ((np.abs(means) > least) & (counts >= FEWEST_ROWS))


def _variance_between(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Estimate it by the mean product of two scores from one group."""
    members = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    filled, counts = np.nan_to_num(scores), members @ (1.0 * ~np.isnan(scores))
    products = ((members @ filled) ** 2).sum(axis=0) - (filled**2).sum(axis=0)
    return (products / (counts * (counts - 1)).sum(axis=0).clip(min=1)).clip(min=0)


def _closed_up(cells: np.ndarray) -> np.ndarray:
    """Move each column's gaps to its end, so that they break no run."""
    gaps = np.isnan(cells)
    return np.take_along_axis(cells, gaps.argsort(axis=0, stable=True), 0) if gaps.any() else cells


def _longest_runs(cells: np.ndarray) -> np.ndarray:
    """Count the most neighbouring rows that have one value, in each column. Gaps have none."""
    starts, lengths = runs_of(np.ascontiguousarray(cells.T))
    return np.maximum.reduceat(lengths, np.flatnonzero(starts % len(cells) == 0))
