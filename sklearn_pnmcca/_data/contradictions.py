"""Cells of new rows that the rest of their view flatly contradicts: a code, or a dead sensor.

Each view has a Gaussian model of its normal scores. No other view is asked, as that would make the
views agree by construction.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._io.rows import Rows
from .._linalg import view_slices
from .covariance import estimate_covariance, saved_covariance
from .missing import Imputer
from .normal_scores import TAIL_SCORE, NormalScores
from .outliers import HANDFUL, OUTLIER_ODDS, SHORTEST_STEP, TAIL_SHARE

FLATLY = 6.0  # standard deviations
# Errors can have long tails, so a cell must also be worse than any in training, by either margin.
OWN_MARGIN, VIEW_MARGIN = 2.0, 1.5
PINNED = 1 / 3  # the deviation left in a column of which its view explains nine tenths
LEEWAY = 2.0  # past the training range, a cell may lie this many times as far out as the others


class Screen:
    """State: the fields of `NormalScores`; per side and column, the distance of the range's end
    from the median (`reach`) and the log of the longest `step` that its tail could make from there;
    each view's covariance; and the `limits` of each column's residuals.
    """

    def __init__(self, widths: Sequence[int], state: dict[str, Any]) -> None:
        self.spans, self.state = view_slices(widths), state

    @classmethod
    def of(cls, widths: Sequence[int], table: NormalScores, n_observed: np.ndarray | int) -> Self:
        """One that knows which cells are wild, but has no covariances and contradicts none."""
        return cls(widths, table._asdict() | _tails(table, n_observed) | {"covariances": []})

    def learn_views(self, rows: Rows) -> None:
        scores = self._scores_of(rows.cells, slice(None))[0]
        self.state["covariances"] = [_covariance(scores[:, span], rows) for span in self.spans]
        self.state["limits"] = np.full(scores.shape[1], FLATLY)
        for imputer, span in zip(self._imputers, self.spans, strict=True):
            worst = np.nan_to_num(np.abs(imputer.given_rest(scores[:, span])[0])).max(axis=0)
            limits = np.minimum(OWN_MARGIN * worst, VIEW_MARGIN * worst.max())
            self.state["limits"][span] = limits.clip(min=FLATLY)

    @property
    def knows_views(self) -> bool:
        return bool(self.state["covariances"])

    def wild(self, cells: np.ndarray) -> np.ndarray:
        """Which cells lie further past the training range than their column's tail explains."""
        return np.abs(np.add(*self._scores_of(cells, slice(None))[:2])) > FLATLY

    def contradicted(self, cells: np.ndarray) -> np.ndarray:
        found = np.zeros(cells.shape, dtype=bool)
        for view, span in enumerate(self.spans):
            if span.stop - span.start > 1 and not np.isnan(cells[:, span]).all():
                self._mark(view, cells[:, span], found[:, span])
        return found

    def _mark(self, view: int, cells: np.ndarray, found: np.ndarray) -> None:
        """The worst cell of a row first, as it makes those that resemble it look wrong too."""
        inside, beyond, is_alien = self._scores_of(cells, self.spans[view])
        imputer, limit = self._imputers[view], self.state["limits"][self.spans[view]]
        scores = inside + beyond
        is_wild = np.abs(scores) > FLATLY
        rows = np.flatnonzero(is_wild.any(axis=1))
        found[rows] = _repeats(np.where(is_wild[rows], cells[rows], np.nan))
        is_suspect = is_wild | (np.abs(imputer.given_rest(scores)[0]) > limit)
        rows = np.flatnonzero(is_suspect.any(axis=1))
        for _ in range(HANDFUL):
            if not len(rows):
                break
            kept = np.where(found[rows], np.nan, inside[rows])
            sizes = np.nan_to_num(_discord(imputer, kept, beyond[rows], is_alien[rows]))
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
        table = NormalScores(self.state["values"][span], self.state["scores"][span])
        clipped = cells.clip(*table.ends)
        inside, beyond = table.at(clipped), np.zeros(cells.shape)
        rows, columns = np.divmod(
            np.flatnonzero((cells < clipped) | (cells > clipped)), cells.shape[1]
        )
        values, nearest = cells[rows, columns], clipped[rows, columns]
        side, excess = (values > nearest).astype(int), np.abs(values - nearest)
        reach, step = (self.state[name][:, span][side, columns] for name in ("reach", "step"))
        steps = (np.log(reach + excess) - np.log(reach)) / step
        beyond[rows, columns] = steps * (np.where(side, FLATLY, -FLATLY) - inside[rows, columns])
        is_alien = np.zeros(cells.shape, dtype=bool)
        is_code = (np.sign(values) != np.sign(nearest)) & (values == np.trunc(values))
        is_alien[rows, columns] = is_code | (excess > (SHORTEST_STEP - 1) * reach)
        return inside, beyond, is_alien

    @cached_property
    def _imputers(self) -> list[Imputer]:
        return [saved_covariance(each).imputer() for each in self.state["covariances"]]


def _tails(table: NormalScores, n_observed: np.ndarray | int) -> dict[str, np.ndarray]:
    """As for outliers in training, but at odds that allow for the number of columns."""
    median, *tails = table.quantiles(0, -TAIL_SCORE, TAIL_SCORE)
    reach, inner = np.abs(table.ends - median), np.abs(tails - median)
    is_constant = reach == 0  # such a column has weight 0, and may hold anything
    reach = np.where(is_constant, 1.0, reach)
    n_in_tail = np.maximum(TAIL_SHARE * n_observed, 1)
    hill = -np.log((inner / reach).clip(min=1e-300)) / np.log(2 * n_in_tail)
    hill = np.where(n_in_tail < 3, 1.0, hill.clip(max=1))  # of fewer, it is chance
    step = (hill * np.log(OUTLIER_ODDS * len(median))).clip(min=np.log(SHORTEST_STEP))
    return {"reach": reach, "step": np.where(is_constant, np.inf, step)}


def _covariance(scores: np.ndarray, rows: Rows) -> dict[str, np.ndarray]:
    """No cell is contradicted by less than a whole deviation of its column."""
    covariance = estimate_covariance(scores, rows.shares, None)[1].with_unit_variances()
    return vars(covariance) | {"ridge": np.maximum(covariance.ridge, FLATLY**-2)}


def _discord(
    imputer: Imputer, inside: np.ndarray, beyond: np.ndarray, is_alien: np.ndarray
) -> np.ndarray:
    """Each cell's distance, in deviations, from all that the others' extrapolation could mean.

    Unless it is alien, the others must pin it down: a loose relation may end with its regime.
    """
    ends = []
    for leeway in 0, LEEWAY:
        residuals, deviations = imputer.given_rest(inside + leeway * beyond)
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
