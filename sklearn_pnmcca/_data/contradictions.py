"""Cells of new rows that the rest of their view flatly contradicts: a code, or a dead sensor.

Each view has a Gaussian model of its normal scores. No other view is asked, as that would make the
views agree by construction.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from .._io.rows import Rows
from .._math.gaussian import Gaussian, fit_gaussian
from .._math.linalg import view_slices
from .._utils.persistence import saved
from .._utils.plan import Plan
from .marginals import TAIL_SCORE, TAIL_SHARE, NormalScores
from .outliers import HANDFUL, OUTLIER_ODDS, SHORTEST_STEP

FLATLY = 6.0  # standard deviations
# Errors can have long tails, so a cell must also be worse than any in training, by either margin.
OWN_MARGIN, VIEW_MARGIN = 2.0, 1.5
PINNED = 1 / 3  # the deviation left in a column of which its view explains nine tenths
LEEWAY = 2.0  # past the training range, a cell may lie this many times as far out as the others


@saved("Screen")
class Screen:
    widths: list[int]
    table: NormalScores
    reach: np.ndarray  # (2, n_columns): the distance of each end of the range from the median
    step: np.ndarray  # the log of the longest step that its tail could make from there
    models: list[Gaussian]  # per view; without them, no cell is contradicted
    limits: np.ndarray  # of each column's residuals

    @classmethod
    def of(cls, widths: Sequence[int], table: NormalScores, n_observed: np.ndarray | int) -> Self:
        """One that knows only which cells are wild."""
        reach, step = _tails(table, n_observed)
        return cls(list(widths), table, reach, step, [], np.full(sum(widths), FLATLY))

    def learn_views(self, rows: Rows, plan: Plan) -> None:
        scores = self._scores_of(rows.cells, slice(None))[0]
        for span, width in zip(self.spans, self.widths, strict=True):
            model = fit_gaussian(scores[:, span], rows.shares, plan.n_factors(width))[1]
            # No cell is contradicted by less than a whole deviation of its column.
            self.models.append(model.with_unit_variances(FLATLY**-2))
            residuals = self.models[-1].given_rest(scores[:, span])[0]
            worst = np.nan_to_num(np.abs(residuals)).max(axis=0)
            limits = np.minimum(OWN_MARGIN * worst, VIEW_MARGIN * worst.max())
            self.limits[span] = limits.clip(min=FLATLY)

    @property
    def spans(self) -> list[slice]:
        return view_slices(self.widths)

    def take(self, is_kept: np.ndarray) -> "Screen":
        views = [np.flatnonzero(is_kept[span]) for span in self.spans]
        models = [a.part(b) for a, b in zip(self.models, views, strict=False) if len(b)]
        parts = self.table.take(is_kept), self.reach[:, is_kept], self.step[:, is_kept]
        return Screen([len(a) for a in views if len(a)], *parts, models, self.limits[is_kept])

    def wild(self, cells: np.ndarray) -> np.ndarray:
        """Which cells lie further past the training range than their column's tail explains."""
        return np.abs(np.add(*self._scores_of(cells, slice(None))[:2])) > FLATLY

    def contradicted(self, cells: np.ndarray) -> np.ndarray:
        found = np.zeros(cells.shape, dtype=bool)
        for view, span in enumerate(self.spans[: len(self.models)]):
            if span.stop - span.start > 1 and not np.isnan(cells[:, span]).all():
                self._mark(view, cells[:, span], found[:, span])
        return found

    def _mark(self, view: int, cells: np.ndarray, found: np.ndarray) -> None:
        """The worst cell of a row first, as it makes those that resemble it look wrong too."""
        inside, beyond, is_alien = self._scores_of(cells, self.spans[view])
        model, limit = self.models[view], self.limits[self.spans[view]]
        scores = inside + beyond
        is_wild = np.abs(scores) > FLATLY
        rows = np.flatnonzero(is_wild.any(axis=1))
        found[rows] = _repeats(np.where(is_wild[rows], cells[rows], np.nan))
        is_suspect = is_wild | (np.abs(model.given_rest(scores)[0]) > limit)
        rows = np.flatnonzero(is_suspect.any(axis=1))
        for _ in range(HANDFUL):
            if not len(rows):
                break
            kept = np.where(found[rows], np.nan, inside[rows])
            sizes = np.nan_to_num(_discord(model, kept, beyond[rows], is_alien[rows]))
            n_left, n_wild = (~np.isnan(kept)).sum(axis=1), (is_wild[rows] & ~found[rows]).sum(1)
            sizes[(n_left < 2) | (2 * n_wild > n_left)] = 0  # there is no rest to trust
            sizes /= np.where(is_wild[rows], FLATLY, limit)
            is_worst = np.arange(sizes.shape[1]) == sizes.argmax(axis=1, keepdims=True)
            wrong = (sizes > 1) & (is_worst | is_wild[rows])
            found[rows] |= wrong
            rows = rows[wrong.any(axis=1)]

    def _scores_of(self, cells: np.ndarray, span: slice) -> tuple[np.ndarray, ...]:
        """Their part within the range, and beyond it, where they reach FLATLY as outliers begin.

        Also which cells are alien to their column: a long step beyond its range, or a whole number
        of another sign, such as 0 or -200.
        """
        table = NormalScores(self.table.values[span], self.table.scores[span])
        clipped = cells.clip(*table.ends)
        inside, beyond = table.at(clipped), np.zeros(cells.shape)
        rows, columns = np.divmod(
            np.flatnonzero((cells < clipped) | (cells > clipped)), cells.shape[1]
        )
        values, nearest = cells[rows, columns], clipped[rows, columns]
        side, excess = (values > nearest).astype(int), np.abs(values - nearest)
        reach, step = (each[:, span][side, columns] for each in (self.reach, self.step))
        steps = (np.log(reach + excess) - np.log(reach)) / step
        beyond[rows, columns] = steps * (np.where(side, FLATLY, -FLATLY) - inside[rows, columns])
        is_alien = np.zeros(cells.shape, dtype=bool)
        is_code = (np.sign(values) != np.sign(nearest)) & (values == np.trunc(values))
        is_alien[rows, columns] = is_code | (excess > (SHORTEST_STEP - 1) * reach)
        return inside, beyond, is_alien


def _tails(table: NormalScores, n_observed: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """As for outliers in training, but at odds that allow for the number of columns."""
    median, *tails = table.quantiles(0, -TAIL_SCORE, TAIL_SCORE)
    reach, inner = np.abs(table.ends - median), np.abs(tails - median)
    is_constant = reach == 0  # such a column has weight 0, and may hold anything
    reach = np.where(is_constant, 1.0, reach)
    n_in_tail = np.maximum(TAIL_SHARE * n_observed, 1)
    hill = -np.log((inner / reach).clip(min=1e-300)) / np.log(2 * n_in_tail)
    hill = np.where(n_in_tail < 3, 1.0, hill.clip(max=1))  # of fewer, it is chance
    step = (hill * np.log(OUTLIER_ODDS * len(median))).clip(min=np.log(SHORTEST_STEP))
    return reach, np.where(is_constant, np.inf, step)


def _discord(
    model: Gaussian, inside: np.ndarray, beyond: np.ndarray, is_alien: np.ndarray
) -> np.ndarray:
    """Each cell's distance, in deviations, from all that the others' extrapolation could mean.

    Unless it is alien, the others must pin it down: a loose relation may end with its regime.
    """
    ends = []
    for leeway in 0, LEEWAY:
        residuals, deviations = model.given_rest(inside + leeway * beyond)
        ends.append(residuals + (1 - leeway) * beyond / deviations)
    distances = np.maximum(np.minimum(*ends), -np.maximum(*ends)).clip(min=0)
    return distances * (is_alien | (deviations < PINNED))


def _repeats(cells: np.ndarray) -> np.ndarray:
    """One wild value in several cells of a row is a code, and no agreement."""
    order = cells.argsort(axis=1)
    ordered, repeats = np.take_along_axis(cells, order, 1), np.zeros(cells.shape, dtype=bool)
    same = np.pad(ordered[:, 1:] == ordered[:, :-1], ((0, 0), (1, 1)))
    np.put_along_axis(repeats, order, same[:, 1:] | same[:, :-1], 1)
    return repeats
