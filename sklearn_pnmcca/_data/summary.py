"""This module summarises a training table before any model is fitted.

The summary counts the observed cells, and holds each column's marginal distribution, its outlier
bounds, and "the sample": the rows that are kept in memory. The sample is all of a short table, and
a random subset of a long one, which has more than `n_sampled` rows and is read in blocks of rows. A
row is paired if it has at least two views, or one view and an outcome.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._io.rows import Rows
from .._io.table import Table, add_fields
from .._math.linalg import view_slices
from .clusters import by_content, with_clusters
from .constants import Constants
from .marginals import MIN_COUNT, Marginal, NormalScores, marginals_of
from .outliers import find_outlier_bounds, is_outlier, mask_outliers, no_bounds

EXTREMES = 256  # the number of values that are kept exactly at each end of a long table's column


class MarkedCells(NamedTuple):
    """Record the cells that a boolean mask flags, such as outliers, for a warning to name.

    For each column with such cells, this keeps their count, and the table position and the value of
    the first.
    """

    by_column: dict[int, tuple[int, int, float]]  # the count, and the first cell's row and value

    @classmethod
    def of(cls, marked: np.ndarray, rows: Rows) -> "MarkedCells":
        """Record the cells of `rows` at which the boolean array `marked` is true."""
        found = {}
        for column in np.unique(np.flatnonzero(marked) % marked.shape[1]).tolist():
            own = np.flatnonzero(marked[:, column])
            found[column] = len(own), rows.positions[own[0]], rows.cells[own[0], column]
        return cls(found)

    @property
    def n_cells(self) -> int:
        """Return the number of flagged cells in all columns."""
        return sum(each[0] for each in self.by_column.values())

    def plus(self, later: "MarkedCells") -> "MarkedCells":
        """Return this record merged with that of a later block of rows."""
        found = dict(self.by_column)
        for column, (count, row, value) in later.by_column.items():
            before, row, value = found.get(column, (0, row, value))
            found[column] = before + count, row, value
        return MarkedCells(found)


class ObservedCounts(NamedTuple):
    """Count the observed cells of a table, and record the rows that are empty or not paired."""

    n_observed: np.ndarray  # the number of observed cells in each column
    n_together: np.ndarray  # (n_views, n_views): the number of rows that have both views
    empty: list[int]  # the positions of the rows that have no value
    unpaired: list[np.ndarray]  # the positions of the rows that are not `is_paired`

    @classmethod
    def of(cls, widths: Sequence[int], rows: Rows) -> "ObservedCounts":
        """Count the observed cells of some rows, whose views have `widths` columns each."""
        block = rows.cells
        if not np.isnan(block).any():
            n_rows = len(block)
            return cls(np.full(sum(widths), n_rows), np.full((len(widths),) * 2, n_rows), [], [])
        present = views_present(block, widths).astype(float)
        n_views = present.sum(axis=1)
        return cls(
            (~np.isnan(block)).sum(axis=0),
            (present.T @ present).astype(int),
            rows.positions[n_views == 0].tolist(),
            [rows.positions[~is_paired(rows, widths)]],
        )

    def is_mostly_missing(self, n_rows: int) -> np.ndarray:
        """Mark the columns observed in under `MIN_COUNT` rows and in under half the rows used.

        `n_rows` is the table's length. The rows used are those that are not empty.
        """
        return self.n_observed < min(MIN_COUNT, (n_rows - len(self.empty)) / 2)


def count_observed(table: Table) -> ObservedCounts:
    """Return the `ObservedCounts` of a whole table, from one pass over it."""
    return table.reduce(partial(ObservedCounts.of, table.widths), add_fields)


def count_outliers(table: Table, bounds: np.ndarray) -> MarkedCells:
    """Return a record of the table's cells that lie beyond the bounds."""
    if np.isinf(bounds).all():
        return MarkedCells({})
    return table.reduce(partial(_outliers, bounds), MarkedCells.plus)


def _outliers(bounds: np.ndarray, rows: Rows) -> MarkedCells:
    """Return a record of the cells of these rows that lie beyond the bounds."""
    return MarkedCells.of(is_outlier(rows.cells, bounds), rows)


def views_present(block: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """Say whether each row has any value in each view, with shape (n_rows, n_views)."""
    missing = np.isnan(block)
    return np.column_stack([~missing[:, span].all(axis=1) for span in view_slices(widths)])


def is_paired(rows: Rows, widths: Sequence[int]) -> np.ndarray:
    """Mark the rows that have at least two views, or one view and an outcome."""
    return views_present(rows.cells, widths).sum(axis=1) + (rows.outcome is not None) > 1


@dataclass
class DataSummary:
    """Hold what a fit knows about a table before any training."""

    rows: Rows  # the sample: all of a short table, or a random subset of a long one's paired rows
    marginals: list[Marginal]
    bounds: np.ndarray  # (2, n_columns): cells beyond them are outliers, and count as missing here
    outliers: MarkedCells
    # This marks the columns with a rare group: a set of varied values, far from the rest of the
    # column, that are kept because other columns are shifted in the same rows.
    has_rare_group: np.ndarray
    census: ObservedCounts  # counted over the whole table
    n_rows: int  # the number of rows in the whole table
    widths: Sequence[int]  # each view's number of columns
    block_size: int  # the number of rows in a time block, or 1 if the rows are not a series
    has_groups: bool  # whether the user gave groups
    constants: Constants

    @property
    def sample(self) -> np.ndarray:
        """Return the cells of `rows`, the rows that are kept in memory, as (n_rows, n_columns)."""
        return self.rows.cells

    @cached_property
    def normal_scores(self) -> NormalScores:
        """Return each column's map from its values to their normal scores."""
        return NormalScores.of(self.marginals)

    @cached_property
    def paired(self) -> Rows:
        """Return the sampled rows that have two views, or one view and an outcome.

        Folds are drawn from them, so they are sorted as `_sorted_by_values` describes.
        """
        return self._sorted_by_values(self.rows.take(is_paired(self.rows, self.widths)))

    @property
    def by_content(self) -> Rows:
        """Return all the sampled rows, sorted by their values and not by their table positions."""
        return self._sorted_by_values(self.rows)

    def _sorted_by_values(self, rows: Rows) -> Rows:
        """Sort the rows by their values' ranks, so that no fold depends on the table's order.

        A cluster is a set of rows that a fold keeps together. Clusters that are just the copies of
        one row are renumbered in the new order. The user's groups and the time blocks of a series
        keep their numbers.
        """
        rows = rows.take(by_content(rows.cells[:, ~self.is_constant], rows.outcome))
        if self.has_groups or self.block_size > 1:
            return rows
        _, first, clusters = np.unique(rows.cluster_numbers, True, True)
        return rows._replace(clusters=first[clusters])

    @property
    def n_independent(self) -> int:
        """Return a rough count of the independent rows among `paired`, for first guesses.

        A group, or a row with its copies, counts once. In a time series, every row counts.
        """
        rows = self.paired
        return len(rows.cells) if self.block_size > 1 else rows.cluster_numbers.max() + 1

    @property
    def is_whole(self) -> bool:
        """Say whether the sample is the whole table."""
        return len(self.sample) == self.n_rows

    def all_rows(self, table: Table) -> Rows:
        """Return every row of the summarised table, without reading a short table again."""
        return self.rows if self.is_whole else table.load()

    @cached_property
    def is_constant(self) -> np.ndarray:
        """Mark the columns that have fewer than two distinct values, once outliers are removed.

        They include the columns that `constants` makes constant, such as nearly empty columns.
        """
        return np.array([len(each.values) < 2 for each in self.marginals])

    @property
    def n_rows_used(self) -> int:
        """Return the number of rows of the whole table that have a value in some view."""
        return self.n_rows - len(self.census.empty)

    @property
    def n_paired_rows(self) -> int:
        """Return the number of paired rows in the whole table, and not only in the sample."""
        return self.n_rows - sum(map(len, self.census.unpaired))

    @property
    def is_mostly_missing(self) -> np.ndarray:
        """Mark the columns with too few observed values to learn from. They count as constant."""
        return self.census.is_mostly_missing(self.n_rows)

    @property
    def has_gaps(self) -> bool:
        """Say whether any cell of the whole table is missing, or is masked as an outlier."""
        return bool((self.census.n_observed < self.n_rows).any())


class _PartialSummary(NamedTuple):
    """Hold the summary of some blocks of a long table's rows, in a form that can be merged."""

    rows: list[Rows]
    lowest: np.ndarray  # (n_columns, EXTREMES), padded with NaN
    negated_highest: np.ndarray
    census: ObservedCounts


def summarise_table(
    table: Table, n_sampled: int, keep_outliers: bool = False, block_size: int | str = "auto"
) -> DataSummary:
    """Summarise a training table, from a sample of about `n_sampled` rows if it is longer.

    Unless `keep_outliers` is set, outliers are found first, and count as missing in the summary.
    `block_size` is the length of a series' time blocks, and "auto" estimates it from the sample.
    """
    size = min(n_sampled, table.n_rows)
    if size == table.n_rows:
        rows = table.load()
        sample, census = rows.cells, ObservedCounts.of(table.widths, rows)
        marginals = dict(enumerate(marginals_of(sample)))
    else:
        positions = _draw(table.n_rows, size)
        whole = table.reduce(partial(_summarise_block, table.widths, positions), _merge)
        rows = Rows.join(whole.rows)
        sample, census = rows.cells, whole.census
        columns = zip(
            sample.T, whole.lowest, -whole.negated_highest, census.n_observed, strict=True
        )
        marginals = {i: _join_tails(*column) for i, column in enumerate(columns)}
    seen = {i: a for i, a in marginals.items() if len(a.values) and not a.is_rounding_error}
    bounds, has_rare_group = no_bounds(table.n_columns), np.zeros(table.n_columns, dtype=bool)
    if not keep_outliers:
        bounds, has_rare_group = find_outlier_bounds(seen, table, rows)
    outliers = count_outliers(table, bounds)
    if outliers.n_cells:
        census = count_observed(table.cleaned(partial(mask_outliers, bounds)))
        marginals = {i: marginal.within(*bounds[:, i]) for i, marginal in marginals.items()}
    if size < table.n_rows and any(map(len, census.unpaired)):
        paired = np.delete(np.arange(table.n_rows), np.concatenate(census.unpaired))
        positions = paired[_draw(len(paired), min(size, len(paired)))]
        rows = Rows.join(table.reduce(partial(_rows_at, positions), operator.add))
    if size < table.n_rows and table.outcome is None:
        rows = _with_rare_views(rows, table, census)
    constants = Constants.of(marginals, census.is_mostly_missing(table.n_rows), table)
    for column, value in constants.values.items():
        marginals[column] = Marginal(np.array([value]), census.n_observed[[column]].clip(1.0))
    rows, size = with_clusters(
        constants.applied(mask_outliers(bounds, rows)), block_size, table.widths
    )
    return DataSummary(
        rows,
        list(marginals.values()),
        bounds,
        outliers,
        has_rare_group,
        census,
        table.n_rows,
        table.widths,
        size,
        table.clusters is not None,
        constants,
    )


def _with_rare_views(sample: Rows, table: Table, census: ObservedCounts) -> Rows:
    """Return the sample with more rows for each view of which it has too few to learn from.

    A view's quota is the sample's size divided by twice the number of views. If the sample has
    fewer rows with that view, and the table has more, up to a quota of them are drawn and added.
    """
    quota = len(sample.cells) // (2 * len(table.widths))
    counts = views_present(sample.cells, table.widths).sum(axis=0)
    if not (is_rare := counts < census.n_together.diagonal().clip(max=quota)).any():
        return sample
    positions = sample.positions
    for own in table.reduce(partial(_paired_with, is_rare, table.widths), add_fields):
        own = np.concatenate(own)
        positions = np.union1d(positions, own[_draw(len(own), min(quota, len(own)))])
    return Rows.join(table.reduce(partial(_rows_at, positions), operator.add))


def _paired_with(views: np.ndarray, widths: Sequence[int], block: Rows) -> tuple[list, ...]:
    """Return, for each view that the mask `views` marks, the positions of its paired rows."""
    present = views_present(block.cells, widths).T[views] & is_paired(block, widths)
    return tuple([block.positions[each]] for each in present)


def _draw(n_rows: int, size: int) -> np.ndarray:
    """Return the sorted positions of a random sample of rows, drawn with a fixed seed.

    The sample is then the same for any chunking, and is not biased by a trend in the rows' order.
    """
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def _rows_at(positions: np.ndarray, block: Rows) -> list[Rows]:
    """Return the block's rows that lie at these sorted table positions, in a list of one."""
    start = block.positions[0]
    first, last = np.searchsorted(positions, [start, start + len(block.cells)])
    return [block.take(positions[first:last] - start)]


def _lowest(columns: np.ndarray) -> np.ndarray:
    """Return the `EXTREMES` lowest values in each row of `columns`, in no particular order."""
    if columns.shape[1] <= EXTREMES:
        return columns
    return np.partition(columns, EXTREMES - 1, axis=1)[:, :EXTREMES].copy()  # NaN sorts last


def _summarise_block(widths: Sequence[int], positions: np.ndarray, block: Rows) -> _PartialSummary:
    """Return a block's sampled rows, its columns' extreme values, and its observed counts.

    `positions` lists the table positions of all the rows that are to be sampled.
    """
    columns, rows = np.ascontiguousarray(block.cells.T), _rows_at(positions, block)
    return _PartialSummary(
        rows, _lowest(columns), _lowest(-columns), ObservedCounts.of(widths, block)
    )


def _merge(first: _PartialSummary, second: _PartialSummary) -> _PartialSummary:
    """Combine the summaries of two consecutive stretches of a table's rows."""
    return _PartialSummary(
        first.rows + second.rows,
        _lowest(np.hstack([first.lowest, second.lowest])),
        _lowest(np.hstack([first.negated_highest, second.negated_highest])),
        add_fields(first.census, second.census),
    )


def _join_tails(
    sampled: np.ndarray, lowest: np.ndarray, highest: np.ndarray, n_observed: int
) -> Marginal:
    """Return a column's marginal distribution, from its exact extremes and a sample of the rest.

    A sample alone would miss the extremes. The `sampled` values that lie between `lowest` and
    `highest` are weighted to stand for all the other cells, of `n_observed` in all.
    """
    if n_observed <= 2 * EXTREMES:
        cells = np.r_[np.sort(lowest), np.sort(-highest)[: max(n_observed - EXTREMES, 0)] * -1]
        return Marginal.of(cells)
    middle = sampled[(sampled >= lowest.max()) & (sampled <= highest.min())]
    weights = np.full(len(middle), (n_observed - 2 * EXTREMES) / max(len(middle), 1))
    return Marginal.of(np.r_[lowest, highest, middle], np.r_[np.ones(2 * EXTREMES), weights])
