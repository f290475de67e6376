"""This module compares a batch of new rows with the training rows, for faults that no row shows.

A batch is the set of rows passed to one call. A column is stuck if it repeats one value for far
longer than it did in training. It has shifted if its residuals, given the rest of its view, have a
mean that neither chance nor the differences between groups or time spans would explain.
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

# A batch is checked if it has at least `FEWEST_ROWS` rows, and at most `MOST_ROWS` of them are
# read.
FEWEST_ROWS, MOST_ROWS = 3, 500
FALSE_ALARMS = 1e-3  # the false alarm rate per batch, over all its columns
LEAST_SHIFT = 0.25  # the smallest shift that is reported, in standard deviations of the residuals
# A stuck column's run is over this many times as long as training, or sorting the batch, explains.
RUN_FACTOR = 2


@saved("BatchCheck")
class BatchCheck:
    """Hold the training statistics with which a new batch is checked for stuck or shifted columns.

    The last axis of every array but `sizes` runs over the columns. A grouping divides the rows by
    their clusters of dependent rows, by time spans, or by the values of a covariate.
    """

    centre: np.ndarray  # the mean of the training residuals
    scale: np.ndarray  # their standard deviation, on all rows or held-out rows, whichever is larger
    between: np.ndarray  # per grouping, the between-group variance of the scaled residuals
    sizes: np.ndarray  # per grouping, the most rows that one group can have
    n_rows: int  # the number of training rows
    n_held_out: int  # the number of held-out clusters, or of held-out rows in a series
    longest_run: np.ndarray  # the longest run of equal values in training
    commonest: np.ndarray  # the fraction of training values that equal the commonest value

    @classmethod
    def of(cls, rows: Rows, residuals: np.ndarray, held_out: np.ndarray, block_size: int) -> Self:
        """Estimate the statistics from the training rows and their residuals.

        The residuals come from a model that was fitted without the rows that `held_out` marks.
        `block_size` is above 1 if the rows are a time series, whose clusters are then blocks of
        that many rows.
        """
        centre = observed_means(residuals)
        squares = (
            observed_means((each - centre) ** 2) for each in (residuals, residuals[held_out])
        )
        scale, clusters = np.sqrt(np.maximum(*squares)) + 1e-6, rows.cluster_numbers
        spacing = (np.ptp(rows.positions) + 1) / len(clusters)  # above 1 if the rows are a subset
        groupings = [(clusters, spacing * np.bincount(clusters).max())]
        if block_size > 1:
            groupings.append(
                (clusters * N_SPANS // (clusters.max() + 1), spacing * len(clusters) / N_SPANS)
            )
        for values in () if rows.covariates is None else rows.covariates.T:
            levels = np.unique(values, return_inverse=True)[1]
            is_level = (values % 1 == 0).all() and 2 * levels.max() < len(values)
            groupings.append(
                (levels if is_level else levels * MIN_COUNT // (levels.max() + 1), np.inf)
            )
        between = [
            _variance_between((residuals - centre) / scale, groups) for groups, _ in groupings
        ]
        is_grouped = block_size > 1 or clusters.max() + 1 < len(clusters)
        order = np.lexsort([rows.positions, clusters]) if is_grouped else np.argsort(rows.positions)
        return cls(
            centre,
            scale,
            np.array(between),
            np.array([size for _, size in groupings]),
            len(clusters),
            len(np.unique(clusters[held_out])) if block_size == 1 else int(held_out.sum()),
            _longest_runs(_with_gaps_last(rows.cells[order])) * (spacing if is_grouped else 1),
            _longest_runs(np.sort(rows.cells, axis=0)) / (~np.isnan(rows.cells)).sum(0).clip(min=1),
        )

    def is_stuck(self, cells: np.ndarray) -> np.ndarray:
        """Mark the columns that repeat one value for far longer than in training.

        Copies of one row make every column constant and are no fault, so a run must also be far
        longer than that of the column with the shortest runs.
        """
        counts = (~np.isnan(cells)).sum(axis=0)
        runs = _longest_runs(_with_gaps_last(cells))
        by_chance = self.commonest ** (runs - 1) * cells.size > FALSE_ALARMS
        is_long = runs > RUN_FACTOR * np.maximum(self.longest_run, self.commonest * counts)
        is_alone = np.count_nonzero(counts) == 1
        return (
            is_long
            & ~by_chance
            & (is_alone | (runs > RUN_FACTOR * runs[counts > 0].min(initial=len(cells))))
        )

    def shifts(self, residuals: np.ndarray, n_rows: int) -> np.ndarray:
        """Return each column's mean scaled residual where it is significant, and else 0.

        The residuals may be a sample of the batch's `n_rows` rows. Each column's worst residual is
        left out. The result is also 0 for a mean within `LEAST_SHIFT` of 0, and for a column with
        fewer than `FEWEST_ROWS` residuals.
        """
        scores = np.nan_to_num((residuals - self.centre) / self.scale)
        counts = (~np.isnan(residuals)).sum(axis=0)
        worst = np.take_along_axis(scores, np.abs(scores).argmax(axis=0)[None], axis=0)[0]
        means = (scores.sum(axis=0) - worst) / (counts - 1).clip(min=1)
        alpha = FALSE_ALARMS / len(counts)
        of_rows = stdtrit(max(self.n_held_out - 1, 1), alpha) ** 2 * (
            1 / counts.clip(min=1) + 1 / self.n_rows
        )
        of_groups = (
            self.between * (self.sizes / n_rows + self.sizes / self.n_rows).clip(max=1)[:, None]
        )
        least = np.sqrt(of_rows + ndtri(alpha) ** 2 * of_groups.max(axis=0)).clip(min=LEAST_SHIFT)
        return means * ((np.abs(means) > least) & (counts >= FEWEST_ROWS))


def _variance_between(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Estimate each column's between-group variance, from products of scores within a group.

    A negative estimate is set to 0.
    """
    members = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    filled, counts = np.nan_to_num(scores), members @ (1.0 * ~np.isnan(scores))
    products = ((members @ filled) ** 2).sum(axis=0) - (filled**2).sum(axis=0)
    return (products / (counts * (counts - 1)).sum(axis=0).clip(min=1)).clip(min=0)


def _with_gaps_last(cells: np.ndarray) -> np.ndarray:
    """Move each column's missing cells to its end, so that they interrupt no run."""
    gaps = np.isnan(cells)
    return np.take_along_axis(cells, gaps.argsort(axis=0, stable=True), 0) if gaps.any() else cells


def _longest_runs(cells: np.ndarray) -> np.ndarray:
    """Return the length of each column's longest run of equal values. NaN equals nothing."""
    starts, lengths = runs_of(np.ascontiguousarray(cells.T))
    return np.maximum.reduceat(lengths, np.flatnonzero(starts % len(cells) == 0))
