"""The rule for odd values, applied to the cells of new rows. `outliers.py` states the rule."""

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
from .outliers import CLOSE, MARGIN, ODDS, SHORTEST_STEP, critical_z, is_outlier
from .splits import N_FOLDS


@saved("Screen")
class OutlierDetector:
    """The rule for the cells of new rows that lie past their column's training range.

    Each view has a Gaussian model of its normal scores. No other view is asked, as that would make
    the views agree by construction.
    """

    widths: list[int]
    table: NormalScores
    reach: np.ndarray  # (2, n_columns): the distance of each end of the range from the median
    step: np.ndarray  # the log of the longest step that its tail could make from there
    models: list[Gaussian]  # per view; without them, every cell is believed
    limits: np.ndarray  # of each column's residuals; infinite if it is not told closely
    batches: BatchCheck | None = None  # a model of an earlier format has none

    @classmethod
    def of(cls, widths: Sequence[int], table: NormalScores, n_observed: np.ndarray | int) -> Self:
        """Return one that has no models yet. The odds of a step allow for the number of columns."""
        median, *tails = table.quantiles(0, -TAIL_SCORE, TAIL_SCORE)
        reach, inner = np.abs(table.ends - median), np.abs(tails - median)
        # A column's pile at one end has no reach of its own, and a constant one may hold anything.
        is_constant, reach = reach.max(axis=0) == 0, np.where(reach, reach, reach.max(axis=0))
        reach, n_in_tail = np.where(is_constant, 1.0, reach), TAIL_SHARE * n_observed + 1
        hill = -np.log((inner / reach).clip(min=1e-300)) / np.log(2 * n_in_tail)
        hill = np.where(n_in_tail < 4, 1.0, hill.clip(max=1))
        step = (hill * np.log(ODDS * len(median))).clip(min=np.log(SHORTEST_STEP))
        limits = np.full(len(median), np.inf)
        return cls(list(widths), table, reach, np.where(is_constant, np.inf, step), [], limits)

    def learn_views(self, rows: Rows, plan: Plan) -> None:
        """Find the columns that are told closely on held-out rows, and their worst residuals."""
        is_held = _is_held(rows)
        scores, train = self.table.at(rows.cells), rows.take(~is_held)
        for span, width in zip(view_slices(self.widths), self.widths, strict=True):
            own = scores[:, span]
            model = fit_gaussian(own[~is_held], train.shares, plan.n_factors(width))[1]
            # With this ridge, no cell is contradicted by less than a whole deviation of its column.
            self.models.append(model.with_unit_variances((MARGIN * critical_z(1)) ** -2))
            residuals, deviations = self.models[-1].given_rest(own)
            left, whole = (np.nansum(a[is_held] ** 2, 0) for a in (residuals * deviations, own))
            worst = np.nan_to_num(np.abs(residuals)).max(axis=0, initial=critical_z(1))
            self.limits[span] = np.where(left < (1 - CLOSE) * whole, MARGIN * worst, np.inf)

    def learn_batches(self, rows: Rows, block_size: int) -> None:
        """Find what is usual for a batch, from the rows that `learn_views` was given."""
        if self.models and len(rows.cells) >= MIN_COUNT:
            self.batches = BatchCheck.of(
                rows, self.residuals(rows.cells), _is_held(rows), block_size
            )

    def residuals(self, cells: np.ndarray) -> np.ndarray:
        """Return those of the normal scores within the range, given the rest of their view.

        They are scaled down where gaps leave less to compare a cell with.
        """
        ends = self.table.ends
        scores = np.where(is_outlier(cells, ends), np.nan, self.table.at(cells.clip(*ends)))
        for model, span in zip(self.models, view_slices(self.widths), strict=True):
            if not np.isnan(own := scores[:, span]).all():
                residuals, deviations = model.given_rest(own)
                least = model.given_rest(np.zeros((1, own.shape[1])))[1]
                scores[:, span] = residuals * least / deviations
        return scores

    def take(self, is_kept: np.ndarray) -> "OutlierDetector":
        """Keep some columns. Their residuals change, so what is usual for a batch is dropped."""
        views = [np.flatnonzero(is_kept[span]) for span in view_slices(self.widths)]
        models = [a.part(b) for a, b in zip(self.models, views, strict=False) if len(b)]
        parts = self.table.take(is_kept), self.reach[:, is_kept], self.step[:, is_kept]
        return OutlierDetector(
            [len(a) for a in views if len(a)], *parts, models, self.limits[is_kept]
        )

    def is_far(self, cells: np.ndarray) -> np.ndarray:
        return is_outlier(cells, self.table.ends + (SHORTEST_STEP - 1) * self.reach * [[-1], [1]])

    def check_cells(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which cells are contradicted, and which others lie beyond their column's tail."""
        contradicted, beyond_tail = np.zeros((2, *cells.shape), dtype=bool)
        rows = np.unique(np.flatnonzero(is_outlier(cells, self.table.ends)) // cells.shape[1])
        if not (self.models and len(rows)):
            return contradicted, beyond_tail
        cells = cells[rows]
        nearest = cells.clip(*self.table.ends)
        reach, step = (np.where(cells > nearest, a[1], a[0]) for a in (self.reach, self.step))
        steps = (np.log(reach + np.abs(cells - nearest)) - np.log(reach)) / step
        # The score of a cell doubles over the longest step that its tail could make.
        inside, beyond = self.table.at(nearest), critical_z(1) * steps * np.sign(cells - nearest)
        for model, span in zip(self.models, view_slices(self.widths), strict=True):
            parts = (each[..., span] for each in (cells, inside, beyond, self.limits))
            contradicted[rows, span] = _contradicted(model, *parts)
        beyond_tail[rows] = steps > 1
        return contradicted, beyond_tail & ~contradicted


def _is_held(rows: Rows) -> np.ndarray:
    return rows.cluster_numbers % N_FOLDS == N_FOLDS - 1


def _contradicted(
    model: Gaussian, cells: np.ndarray, inside: np.ndarray, beyond: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Set the worst cells of a row aside first, as they make their neighbours look wrong too."""
    is_past, found = np.nan_to_num(beyond) != 0, np.zeros(cells.shape, dtype=bool)
    rows = np.flatnonzero((is_past & np.isfinite(limits)).any(axis=1))
    is_copy = found.copy()
    is_copy[rows] = _copies(np.where(is_past[rows], cells[rows], np.nan))
    while len(rows):
        rest, own = np.where((found | is_copy)[rows], np.nan, inside[rows]), (inside + beyond)[rows]
        # Nothing says how far the others' scores go on past their range, so a span is allowed.
        (first, _), (second, deviations) = (
            _given_rest(model, rest + each * beyond[rows], is_copy[rows]) for each in (0, MARGIN)
        )
        distances = np.abs(own - own.clip(np.minimum(first, second), np.maximum(first, second)))
        # A loose relation may end with its regime, so a cell that its tail explains needs more.
        doubt = deviations * np.where(np.abs(beyond[rows]) > critical_z(1), 1, MARGIN)
        is_open = is_past[rows] & ~found[rows] & (doubt**2 < 1 - CLOSE)
        sizes = np.where(is_open, distances / (deviations * limits), 0)
        is_wrong = sizes > np.maximum(sizes.max(axis=1, keepdims=True) / MARGIN, 1)
        # Cells that only contradict each other leave no rest of the row to believe.
        is_wrong &= ~(is_wrong | np.isnan(rest)).all(axis=1, keepdims=True)
        found[rows] |= is_wrong
        rows = rows[is_wrong.any(axis=1)]
    return found


def _given_rest(model: Gaussian, scores: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """Return each cell's mean and deviation given the others; in a gap, only if it is wanted."""
    residuals, deviations = model.given_rest(scores)
    found = np.array(np.broadcast_arrays(scores - residuals * deviations, deviations))
    if (rows := is_wanted.any(axis=1)).any():
        in_gaps = model.fill(scores[rows]), np.sqrt(model.variances(np.isnan(scores[rows])))
        found[:, rows] = np.where(is_wanted[rows], in_gaps, found[:, rows])
    return found


def _copies(cells: np.ndarray) -> np.ndarray:
    """Say which cells have the same value as another in their row."""
    order = cells.argsort(axis=1)
    ordered, copies = np.take_along_axis(cells, order, 1), np.zeros(cells.shape, dtype=bool)
    same = np.pad(ordered[:, 1:] == ordered[:, :-1], ((0, 0), (1, 1)))
    np.put_along_axis(copies, order, same[:, 1:] | same[:, :-1], 1)
    return copies
