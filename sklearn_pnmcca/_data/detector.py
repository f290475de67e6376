"""This module detects outliers among the cells of new rows, by the rule in `outliers.py`.

A cell beyond its column's training range is contradicted if it is far from what the rest of its
view predicts. Its step is its distance from the column's median, divided by the distance of that
end of the range.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from .._io.rows import Rows
from .._math.gaussian import Gaussian, fit_gaussian
from .._math.linalg import view_slices
from .._utils.persistence import saved
from .._utils.plan import Plan
from .batches import BatchCheck
from .marginals import MIN_COUNT, TAIL_SCORE, TAIL_SHARE, NormalScores
from .outliers import MARGIN, MIN_R_SQUARED, ODDS, SHORTEST_STEP, critical_z, is_outlier
from .splits import N_FOLDS


@saved("Screen")
class OutlierDetector:
    """Check the cells of new rows that lie beyond their column's training range.

    Each view has a Gaussian model of its normal scores, which predicts a cell from the rest of its
    row. Other views are not used, as that would make the views agree by construction.
    """

    widths: list[int]
    table: NormalScores  # each column's map to normal scores
    reach: np.ndarray  # (2, n_columns): the distance of each end of the range from the median
    # This is the log of the longest step that each tail could make by chance, as (2, n_columns).
    step: np.ndarray
    models: list[Gaussian]  # one per view; without them, every cell is accepted
    # This is the largest standardised residual that each column may have. It is infinite if the
    # rest of the view does not predict the column closely.
    limits: np.ndarray
    batches: BatchCheck | None = None  # None until `learn_batches` has set it

    @classmethod
    def of(cls, widths: Sequence[int], table: NormalScores, n_observed: np.ndarray | int) -> Self:
        """Return a detector that knows each column's range and tails, but has no models yet.

        `table` maps the columns to normal scores, and `n_observed` counts their training values.
        The longest step comes from a Hill estimate of the tail's index, capped at 1, and is
        corrected for the number of columns. It is at least `SHORTEST_STEP`, and is infinite for a
        constant column.
        """
        median, *tails = table.quantiles(0, -TAIL_SCORE, TAIL_SCORE)
        reach, inner = np.abs(table.ends - median), np.abs(tails - median)
        # An end that equals the median, through ties, borrows the reach of the other end. A
        # constant column may take any value later.
        is_constant, reach = reach.max(axis=0) == 0, np.where(reach, reach, reach.max(axis=0))
        reach, n_in_tail = np.where(is_constant, 1.0, reach), TAIL_SHARE * n_observed + 1
        hill = -np.log((inner / reach).clip(min=1e-300)) / np.log(2 * n_in_tail)
        hill = np.where(n_in_tail < 4, 1.0, hill.clip(max=1))
        step = (hill * np.log(ODDS * len(median))).clip(min=np.log(SHORTEST_STEP))
        limits = np.full(len(median), np.inf)
        return cls(list(widths), table, reach, np.where(is_constant, np.inf, step), [], limits)

    def learn_views(self, rows: Rows, plan: Plan) -> None:
        """Fit each view's Gaussian model, and set the limits of the columns' residuals.

        Only a column whose held-out R² is above `MIN_R_SQUARED` gets a finite limit. That is
        `MARGIN` times its worst standardised residual, or times `critical_z(1)` if that is more.
        """
        is_held_out = _is_held_out(rows)
        scores, train = self.table.at(rows.cells), rows.take(~is_held_out)
        for span, width in zip(view_slices(self.widths), self.widths, strict=True):
            own = scores[:, span]
            model = fit_gaussian(own[~is_held_out], train.shares, plan.n_factors(width))[1]
            # With this ridge, a cell must be off by at least one standard deviation of its column
            # to be contradicted.
            self.models.append(model.with_unit_variances((MARGIN * critical_z(1)) ** -2))
            residuals, deviations = self.models[-1].standardised_residuals(own)
            left, whole = (np.nansum(a[is_held_out] ** 2, 0) for a in (residuals * deviations, own))
            worst = np.nan_to_num(np.abs(residuals)).max(axis=0, initial=critical_z(1))
            self.limits[span] = np.where(left < (1 - MIN_R_SQUARED) * whole, MARGIN * worst, np.inf)

    def learn_batches(self, rows: Rows, block_size: int) -> None:
        """Set up the check for stuck or shifted columns in a batch of new rows.

        Pass the rows that `learn_views` was given. `block_size` is above 1 if they are a time
        series. Nothing is learnt without models, or from fewer than `MIN_COUNT` rows.
        """
        if self.models and len(rows.cells) >= MIN_COUNT:
            self.batches = BatchCheck.of(
                rows, self.residuals(rows.cells), _is_held_out(rows), block_size
            )

    def residuals(self, cells: np.ndarray) -> np.ndarray:
        """Return the standardised residual of each cell's normal score, given the rest of its view.

        Cells beyond the training range get NaN. A residual is scaled down where missing cells leave
        less to predict it from.
        """
        ends = self.table.ends
        scores = np.where(is_outlier(cells, ends), np.nan, self.table.at(cells.clip(*ends)))
        for model, span in zip(self.models, view_slices(self.widths), strict=True):
            if not np.isnan(own := scores[:, span]).all():
                residuals, deviations = model.standardised_residuals(own)
                least = model.standardised_residuals(np.zeros((1, own.shape[1])))[1]
                scores[:, span] = residuals * least / deviations
        return scores

    def take(self, is_kept: np.ndarray) -> "OutlierDetector":
        """Return the detector for the columns that `is_kept` marks.

        The batch check is dropped, because the residuals change when columns are removed.
        """
        views = [np.flatnonzero(is_kept[span]) for span in view_slices(self.widths)]
        models = [a.part(b) for a, b in zip(self.models, views, strict=False) if len(b)]
        parts = self.table.take(is_kept), self.reach[:, is_kept], self.step[:, is_kept]
        return OutlierDetector(
            [len(a) for a in views if len(a)], *parts, models, self.limits[is_kept]
        )

    def is_far(self, cells: np.ndarray) -> np.ndarray:
        """Mark the cells whose step beyond the training range is longer than `SHORTEST_STEP`."""
        return is_outlier(cells, self.table.ends + (SHORTEST_STEP - 1) * self.reach * [[-1], [1]])

    def check_cells(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mark the cells that their rows contradict, and the others that lie beyond their tail.

        A cell lies beyond its column's tail if its step is longer than chance would explain. Both
        masks are all False if the detector has no models.
        """
        contradicted, beyond_tail = np.zeros((2, *cells.shape), dtype=bool)
        rows = np.unique(np.flatnonzero(is_outlier(cells, self.table.ends)) // cells.shape[1])
        if not (self.models and len(rows)):
            return contradicted, beyond_tail
        cells = cells[rows]
        nearest = cells.clip(*self.table.ends)
        reach, step = (np.where(cells > nearest, a[1], a[0]) for a in (self.reach, self.step))
        steps = (np.log(reach + np.abs(cells - nearest)) - np.log(reach)) / step
        # Past the range, a cell's score grows with the log of its step. The longest step that the
        # tail could make adds `critical_z(1)`, which about doubles the score.
        inside, beyond = self.table.at(nearest), critical_z(1) * steps * np.sign(cells - nearest)
        for model, span in zip(self.models, view_slices(self.widths), strict=True):
            parts = (each[..., span] for each in (cells, inside, beyond, self.limits))
            contradicted[rows, span] = _contradicted(model, *parts)
        beyond_tail[rows] = steps > 1
        return contradicted, beyond_tail & ~contradicted


def _is_held_out(rows: Rows) -> np.ndarray:
    """Mark the rows that are held out: those of every `N_FOLDS`-th cluster of dependent rows."""
    return rows.cluster_numbers % N_FOLDS == N_FOLDS - 1


def _contradicted(
    model: Gaussian, cells: np.ndarray, inside: np.ndarray, beyond: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Mark the cells beyond the training range that the rest of their view contradicts.

    `inside` is the normal score at the nearest point of the range, and `beyond` is what a cell adds
    to that. The worst cells of a row are removed first, as they make correlated cells look wrong
    too. `limits` holds the largest standardised residual that each column may have.
    """
    is_past, found = np.nan_to_num(beyond) != 0, np.zeros(cells.shape, dtype=bool)
    rows = np.flatnonzero((is_past & np.isfinite(limits)).any(axis=1))
    is_copy = found.copy()
    is_copy[rows] = _copies(np.where(is_past[rows], cells[rows], np.nan))
    while len(rows):
        rest, own = np.where((found | is_copy)[rows], np.nan, inside[rows]), (inside + beyond)[rows]
        # The scores of other cells past their range are unknown, so the prediction is an interval.
        (first, _), (second, deviations) = (
            _given_rest(model, rest + each * beyond[rows], is_copy[rows]) for each in (0, MARGIN)
        )
        distances = np.abs(own - own.clip(np.minimum(first, second), np.maximum(first, second)))
        # A weak relation may not hold outside the training range, so a cell that its tail explains
        # must be predicted more closely before it can be contradicted.
        padded_deviations = deviations * np.where(np.abs(beyond[rows]) > critical_z(1), 1, MARGIN)
        is_open = is_past[rows] & ~found[rows] & (padded_deviations**2 < 1 - MIN_R_SQUARED)
        sizes = np.where(is_open, distances / (deviations * limits), 0)
        is_wrong = sizes > np.maximum(sizes.max(axis=1, keepdims=True) / MARGIN, 1)
        # If all usable cells of a row contradict each other, nothing shows which of them is wrong.
        is_wrong &= ~(is_wrong | np.isnan(rest)).all(axis=1, keepdims=True)
        found[rows] |= is_wrong
        rows = rows[is_wrong.any(axis=1)]
    return found


def _given_rest(model: Gaussian, scores: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """Return each cell's conditional mean and standard deviation, given the rest of its row.

    For a missing cell, they are computed only if `is_wanted` marks it.
    """
    residuals, deviations = model.standardised_residuals(scores)
    found = np.array(np.broadcast_arrays(scores - residuals * deviations, deviations))
    if (rows := is_wanted.any(axis=1)).any():
        in_gaps = model.fill(scores[rows]), np.sqrt(model.variances(np.isnan(scores[rows])))
        found[:, rows] = np.where(is_wanted[rows], in_gaps, found[:, rows])
    return found


def _copies(cells: np.ndarray) -> np.ndarray:
    """Mark the cells that have the same value as another cell in their row."""
    order = cells.argsort(axis=1)
    ordered, copies = np.take_along_axis(cells, order, 1), np.zeros(cells.shape, dtype=bool)
    same = np.pad(ordered[:, 1:] == ordered[:, :-1], ((0, 0), (1, 1)))
    np.put_along_axis(copies, order, same[:, 1:] | same[:, :-1], 1)
    return copies
