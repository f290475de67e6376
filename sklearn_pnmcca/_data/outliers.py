"""This module states the rule for outliers, and applies it to a training table.

A far value is kept if the rest of its row supports it, and is treated as missing if the rest of its
row contradicts it. Where the row does neither, a value beyond its column's tail is treated as
missing in training, as it could spoil the fit, but is used as it is in a new row. Copies of a value
do not support each other, and no number, such as -999, is special in itself.

A value's step is its distance from the middle of its column, divided by that of the next value
inward. It lies beyond the tail if that step is longer than the tail could make by chance. A pile is
a set of far values that repeats a few numbers, as a missing-value code or a ceiling does.

`find_outlier_bounds` applies the rule to a training table, and `detector.py` to new rows.
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from .._io.rows import Rows
from .._io.table import BLOCK_CELLS, Table
from .marginals import MIN_COUNT, TAIL_SHARE, Marginal, NormalScores, marginals_of

SHORTEST_STEP = 4.0  # a far value lies at least this many times as far out as the next one
ODDS = 1000.0  # the odds against chance that a step, a support or a contradiction must reach
LEAST_SHIFT = 0.5  # the least shift in another column that supports far values, in its deviations
MIN_R_SQUARED = 0.5  # the R² above which other columns count as predicting a column closely
MARGIN = 2.0  # a safety factor: a contradiction must hold even if an estimate is off by this much


class FarValues(NamedTuple):
    """Describe some values at one end of a column, which a wide gap separates from the rest."""

    column: int
    side: int  # 0 for the low end, and 1 for the high one
    bound: float  # the middle of that gap
    values: Marginal  # the far values, up to any further gap
    step: float  # how many times as far out as the next value they lie
    longest_step: float  # the longest step that the tail inside them could make by chance

    @property
    def is_beyond_tail(self) -> bool:
        """Say whether the gap before these values is wider than the tail could make by chance."""
        return self.step > self.longest_step

    @property
    def is_pile(self) -> bool:
        """Say whether the values repeat a few numbers, like a missing-value code or a ceiling."""
        return 2 * len(self.values.values) <= min(self.values.counts.sum(), MIN_COUNT)


def find_far_values(column: int, marginal: Marginal, n_columns: int = 1) -> Iterator[FarValues]:
    """Yield the sets of far values at each end of a column, innermost first.

    The tails and the middle are measured in distinct values, and not in rows. `column` is the index
    to record, and `n_columns` is the number of columns that are searched, for which the chance of a
    long step is corrected.
    """
    size = len(marginal.values)
    most = min(max(int(TAIL_SHARE * size), 2), size - 2)
    for side in range(2 if most > 0 else 0):
        values, counts = marginal.from_end(side)
        distances = np.abs(values / 2 - values[max(size // 2, most + 1)] / 2)
        if counts[0] == 1 and distances[0] <= SHORTEST_STEP * distances[most]:
            continue
        steps = distances[:most] / distances[1 : most + 1]
        is_far, gaps = steps > SHORTEST_STEP, np.abs(np.diff(values[: MIN_COUNT + 1] / 2))
        shares = counts[:most].cumsum() / counts.sum()
        # A pile that holds nearly all rows is not far, unless the other rows have many values.
        is_far &= (shares < 1 - TAIL_SHARE) | (size > 2 * MIN_COUNT)
        # A small pile need only stand apart from the values next to it, as -999 does from incomes.
        if counts[0] > 1 and shares[0] < 1 / 2:
            is_far[0] |= gaps[0] > SHORTEST_STEP * np.median(gaps[1:])
        ends = np.flatnonzero(is_far) + 1
        for start, end in zip(np.r_[0, ends][-2::-1], ends[::-1], strict=True):
            tail = distances[end : size // 2][: max(most, MIN_COUNT)]
            longest = _longest_step(tail, counts[:end].sum(), size - end, n_columns)
            bound, own = values[end - 1 : end + 1] @ [0.5, 0.5], slice(start, end)
            far = Marginal(values[own], counts[own])
            yield FarValues(column, side, bound, far, steps[end - 1], longest)


def _longest_step(
    tail: np.ndarray, n_rows_beyond: float, n_values_inside: int, n_columns: int
) -> float:
    """Return the longest step that a tail could make by chance, at odds of `ODDS` over all columns.

    `tail` holds the distances from the column's middle of the values just inside the gap, largest
    first. In a tail with Hill index g, the log of the step past m rows is exponential with mean g /
    m. The estimate of g is capped at 1. A column of few values, such as a list of prices, may make
    longer steps than that, and the result is never below `SHORTEST_STEP`.
    """
    hill = min(np.log(tail[:-1] / tail[-1]).mean(), 1) if len(tail) > 3 else 1
    by_chance = (ODDS * n_columns) ** (hill / n_rows_beyond)
    return max(by_chance, ODDS ** (n_values_inside**-0.5), SHORTEST_STEP)


def find_outlier_bounds(
    marginals: Mapping[int, Marginal], table: Table, sample: Rows
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds beyond which cells are outliers, and the columns that have a rare group.

    The bounds have shape (2, n_columns). A rare group is a set of far values that is not a pile,
    and that its rows support. `marginals` holds the distributions of the columns to search, and
    `sample` holds the table's rows that are in memory. A pile that its rows contradict is excluded
    even if it lies within the tail, unless they also support it.
    """
    found = [each for item in marginals.items() for each in find_far_values(*item, len(marginals))]
    bounds, has_rare_group = no_bounds(table.n_columns), np.zeros(table.n_columns, dtype=bool)
    supported = contradicted = np.zeros(0)
    if found:
        rest = _RestOfRow.of(found, marginals, table)
        supported, contradicted = _test_far_values(found, rest, table, sample)
    for far, is_supported, is_contradicted in list(
        zip(found, supported, contradicted, strict=True)
    )[::-1]:
        # Rows with a code often differ from the rest in other ways, which does not support the
        # code.
        is_code = is_contradicted and far.is_pile
        is_accepted = is_supported and not (is_code and far.is_beyond_tail)
        if not is_accepted and (far.is_beyond_tail or is_code):
            bounds[far.side, far.column] = far.bound
        has_rare_group[far.column] |= is_accepted and not far.is_pile
    return bounds, has_rare_group


@dataclass
class _RestOfRow:
    """Compute the normal scores against which far values are tested.

    They are those of the table's columns, followed by those of the outcome.
    """

    columns: np.ndarray  # the indices of the columns that are used
    table: NormalScores  # their maps to normal scores
    bounds: np.ndarray  # (2, 2, n_columns): bounds that exclude all far values, and only the piles
    outcome: np.ndarray  # the outcome's scores, for every row of the table

    @classmethod
    def of(
        cls, found: Sequence[FarValues], marginals: Mapping[int, Marginal], table: Table
    ) -> Self:
        """Build the maps to normal scores, and the bounds that mask the far values in `found`."""
        bounds = np.array([no_bounds(table.n_columns)] * 2)
        for each in found[::-1]:
            bounds[: 1 + each.is_pile, each.side, each.column] = each.bound
        # If nearly every column of a wide table has a code, only some are used, to limit the cost.
        columns = np.array(list(marginals))[:: len(found) * len(marginals) // (8 * BLOCK_CELLS) + 1]
        scores = NormalScores.of([marginals[each] for each in columns.tolist()])
        outcome = (
            np.empty((table.n_rows, 0)) if table.outcome is None else _outcome_scores(table.outcome)
        )
        return cls(columns, scores, bounds[..., columns], outcome)

    def of_rows(self, rows: Rows) -> np.ndarray:
        """Return the rows' scores twice: with all far values masked, and with only piles masked."""
        cells = rows.cells[:, self.columns]
        scores, outcome = self.table.at(cells), self.outcome[rows.positions]
        masked = (np.where(is_outlier(cells, each), np.nan, scores) for each in self.bounds)
        return np.array([np.hstack([each, outcome]) for each in masked])


def _outcome_scores(outcome: np.ndarray) -> np.ndarray:
    """Return the normal scores of an outcome, and of its class indicators if it has few values.

    An outcome's own far values are always accepted, so their scores are multiplied by
    `SHORTEST_STEP` to show that they are far, unless they are a pile.
    """
    if len(levels := np.unique(outcome[:, 0])) ** 2 <= len(outcome):
        outcome = np.c_[outcome, outcome[:, :1] == levels]
    marginals = marginals_of(outcome)
    scores = NormalScores.of(marginals).at(outcome)
    for far in (each for item in enumerate(marginals) for each in find_far_values(*item)):
        is_far = np.isin(outcome[:, far.column], far.values.values) & (not far.is_pile)
        scores[is_far, far.column] *= SHORTEST_STEP
    return scores


def _test_far_values(
    found: Sequence[FarValues], rest: _RestOfRow, table: Table, sample: Rows
) -> tuple[np.ndarray, np.ndarray]:
    """Say which sets of far values their rows support, and which their rows contradict.

    A set is supported if some other column is clearly shifted in its rows. It is contradicted if
    the columns that correlate with its column in the other rows clearly fail to shift as predicted.
    """
    own, views = [a.column for a in found], np.arange(len(table.widths)).repeat(table.widths)
    asked = np.r_[rest.columns, np.full(rest.outcome.shape[1], -1)]
    # One instrument may fail in several columns at once, so its other far values do not count.
    is_own_view = (views[own, None] == views[asked]) & (asked >= 0)
    by_mask = table.reduce(partial(_sums_in_far_rows, found, rest), operator.add)
    sums, n_far = np.where(is_own_view, by_mask[:, 0], by_mask[:, 1])
    n_far[np.equal.outer(own, asked)] = 0

    scores = rest.of_rows(sample)[0]
    is_seen, scores = 1.0 * ~np.isnan(scores), np.nan_to_num(scores)
    ordinary, distances = _ordinary_scores(found, sample)
    is_ordinary, ordinary = 1.0 * ~np.isnan(ordinary), np.nan_to_num(ordinary)
    n_ordinary = (is_ordinary.T @ is_seen).clip(min=1)
    shifts = sums / n_far.clip(min=1) - is_ordinary.T @ scores / n_ordinary
    # Choosing the column to test costs one row, so a single far value can only be tested against y.
    errors = np.sqrt(1 / (n_far - (asked >= 0)).clip(min=1e-12) + 1 / n_ordinary)
    clear = critical_z(len(asked))
    supported = (np.abs(shifts) > np.maximum(clear * errors, LEAST_SHIFT)).any(axis=1)

    correlations = ordinary.T @ scores / n_ordinary
    weights = correlations * (np.abs(correlations) > clear / np.sqrt(n_ordinary)) * (n_far > 1)
    scale = np.ma.array(scores @ weights.T, mask=is_ordinary == 0).std(axis=0).filled(0) + 1e-12
    observed = (weights * shifts).sum(axis=1) / scale * np.sign(distances)
    # This is each column's correlation with the weighted sum of the others that predicts it.
    closeness = (weights * correlations).sum(axis=1) / scale
    least = critical_z(1) * np.where(weights, errors, np.inf).min(axis=1)
    supported |= observed > np.maximum(least, LEAST_SHIFT)
    # A pile with a short step can only be contradicted by columns that predict its column closely.
    can_contradict = (closeness**2 > MIN_R_SQUARED) | [each.step > SHORTEST_STEP for each in found]
    expected = closeness * np.abs(distances)
    return supported, can_contradict & (observed < expected - np.maximum(least, expected / MARGIN))


def _sums_in_far_rows(found: Sequence[FarValues], rest: _RestOfRow, rows: Rows) -> np.ndarray:
    """Return the sums and the counts of the scores, over the rows of each set of far values.

    The shape is (2, 2, n_found, n_scores). The first axis has the sums and then the counts, and the
    second has the two maskings of `_RestOfRow.of_rows`.
    """
    low, high = np.sort([each.values.values[[0, -1]] for each in found]).T
    cells = rows.cells[:, [each.column for each in found]]
    is_far = (low <= cells) & (cells <= high)
    asked = np.flatnonzero(is_far.any(axis=1))
    is_far, scores = 1.0 * is_far[asked], rest.of_rows(rows.take(asked))
    return is_far.T @ np.array([np.nan_to_num(scores), ~np.isnan(scores)])


def _ordinary_scores(found: Sequence[FarValues], sample: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return each far set's column as normal scores, and the mean score beyond the set's bound.

    The scores are standardised on the cells inside the bound, and are NaN in the other cells.
    """
    cells, outward = sample.cells[:, [a.column for a in found]], [2 * a.side - 1 for a in found]
    is_beyond = (cells - [each.bound for each in found]) * outward > 0
    ranks = rankdata(cells, axis=0, nan_policy="omit") / (1 + (~np.isnan(cells)).sum(axis=0))
    scores = np.ma.masked_invalid(ndtri(ranks))
    inside = np.ma.masked_where(is_beyond, scores)
    scores = (scores - inside.mean(axis=0)) / (inside.std(axis=0) + 1e-12)
    distances = np.ma.masked_where(~is_beyond, scores).mean(axis=0).filled(0)
    return np.ma.masked_where(is_beyond, scores).filled(np.nan), distances


def critical_z(n_tries: int) -> float:
    """Return the z value that the largest of `n_tries` z statistics exceeds once in `ODDS`.

    This is the one-sided Bonferroni critical value.
    """
    return -float(ndtri(1 / (ODDS * n_tries)))


def no_bounds(n_columns: int) -> np.ndarray:
    """Return infinite lower and upper bounds, (2, n_columns), which exclude no value."""
    return np.tile([[-np.inf], [np.inf]], n_columns)


def is_outlier(block: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Mark the cells below `bounds[0]` or above `bounds[1]`. Missing cells are never marked."""
    return (block < bounds[0]) | (block > bounds[1])


def mask_outliers(bounds: np.ndarray, rows: Rows) -> Rows:
    """Return the rows with NaN in the cells beyond `bounds`, which has shape (2, n_columns)."""
    if np.isinf(bounds).all():
        return rows
    return rows.with_cells(np.where(is_outlier(rows.cells, bounds), np.nan, rows.cells))
