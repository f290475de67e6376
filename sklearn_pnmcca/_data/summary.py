"""This module summarises a training table before any model is fitted.

The summary counts the observed cells, and holds a sample of the rows, each column's marginal
distribution and its outlier bounds. A long table is read block by block.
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
    """Record some marked cells of a table, so that a warning can name them."""

    by_column: dict[int, tuple[int, int, float]]  # the count, and the first cell's row and value

    @classmethod
    def of(cls, marked: np.ndarray, rows: Rows) -> "MarkedCells":
        found = {}
        for column in np.unique(np.flatnonzero(marked) % marked.shape[1]).tolist():
            own = np.flatnonzero(marked[:, column])
            found[column] = len(own), rows.positions[own[0]], rows.cells[own[0], column]
        return cls(found)

    @property
    def n_cells(self) -> int:
        return sum(each[0] for each in self.by_column.values())

    def plus(self, later: "MarkedCells") -> "MarkedCells":
        """Return these cells together with those of a later block."""
        found = dict(self.by_column)
        for column, (count, row, value) in later.by_column.items():
            before, row, value = found.get(column, (0, row, value))
            found[column] = before + count, row, value
        return MarkedCells(found)


class ObservedCounts(NamedTuple):
    """Count the observed cells of a table, and record the rows that lack views."""

    n_observed: np.ndarray  # the number of observed cells in each column
    n_together: np.ndarray  # (n_views, n_views): the number of rows that have both views
    empty: list[int]  # the positions of the rows that have no value
    unpaired: list[np.ndarray]  # the positions of the rows that are not `is_paired`

    @classmethod
    def of(cls, widths: Sequence[int], rows: Rows) -> "ObservedCounts":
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
        """Mark the columns observed in under `MIN_COUNT` rows and in under half the rows used."""
        return self.n_observed < min(MIN_COUNT, (n_rows - len(self.empty)) / 2)


def count_observed(table: Table) -> ObservedCounts:
    return table.reduce(partial(ObservedCounts.of, table.widths), add_fields)


def count_outliers(table: Table, bounds: np.ndarray) -> MarkedCells:
    """Return a record of the table's cells that lie beyond the bounds."""
    if np.isinf(bounds).all():
        return MarkedCells({})
    return table.reduce(partial(_outliers, bounds), MarkedCells.plus)


def _outliers(bounds: np.ndarray, rows: Rows) -> MarkedCells:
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

    rows: Rows  # every row of a short table; else paired rows drawn evenly from all of it
    marginals: list[Marginal]
    bounds: np.ndarray  # (2, n_columns): cells beyond them are outliers, and count as missing here
    outliers: MarkedCells
    # This marks the columns with a rare group: varied far values that their rows support.
    has_rare_group: np.ndarray
    census: ObservedCounts
    n_rows: int
    widths: Sequence[int]
    block_size: int  # the length of the blocks in a series, and else 1
    has_groups: bool  # whether the user gave groups
    constants: Constants

    @property
    def sample(self) -> np.ndarray:
        return self.rows.cells

    @cached_property
    def normal_scores(self) -> NormalScores:
        return NormalScores.of(self.marginals)

    @cached_property
    def paired(self) -> Rows:
        """Return the rows that are `is_paired`, ordered by content. Folds are drawn from them."""
        return self._in_own_order(self.rows.take(is_paired(self.rows, self.widths)))

    @property
    def by_content(self) -> Rows:
        """Return all of `rows`, in an order that does not depend on the table's order."""
        return self._in_own_order(self.rows)

    def _in_own_order(self, rows: Rows) -> Rows:
        """Order the rows by content, so that no fold depends on the table's order.

        The clusters of dependent rows are renumbered in that order too, unless they are groups or
        blocks.
        """
        rows = rows.take(by_content(rows.cells[:, ~self.is_constant], rows.outcome))
        if self.has_groups or self.block_size > 1:
            return rows
        _, first, clusters = np.unique(rows.cluster_numbers, True, True)
        return rows._replace(clusters=first[clusters])

    @property
    def n_independent(self) -> int:
        """Return a rough count of the independent rows among `paired`, for first guesses."""
        rows = self.paired
        return len(rows.cells) if self.block_size > 1 else rows.cluster_numbers.max() + 1

    @property
    def is_whole(self) -> bool:
        """Say whether the sample is the whole table."""
        return len(self.sample) == self.n_rows

    def all_rows(self, table: Table) -> Rows:
        """Return the summarised table as one block, without reading a short table again."""
        return self.rows if self.is_whole else table.load()

    @cached_property
    def is_constant(self) -> np.ndarray:
        return np.array([len(each.values) < 2 for each in self.marginals])

    @property
    def n_rows_used(self) -> int:
        return self.n_rows - len(self.census.empty)

    @property
    def n_paired_rows(self) -> int:
        return self.n_rows - sum(map(len, self.census.unpaired))

    @property
    def is_mostly_missing(self) -> np.ndarray:
        """Mark the columns with too few observed values to learn from. They count as constant."""
        return self.census.is_mostly_missing(self.n_rows)

    @property
    def has_gaps(self) -> bool:
        return bool((self.census.n_observed < self.n_rows).any())


class _PartialSummary(NamedTuple):
    """Hold the summary of some blocks of a long table, in a form that can be merged."""

    rows: list[Rows]
    lowest: np.ndarray  # (n_columns, EXTREMES), padded with NaN
    negated_highest: np.ndarray
    census: ObservedCounts


def summarise_table(
    table: Table, n_sampled: int, keep_outliers: bool = False, block_size: int | str = "auto"
) -> DataSummary:
    """Summarise a training table, from a sample of about `n_sampled` rows if it is longer.

    Unless `keep_outliers` is set, outliers are found first, and count as missing in the summary.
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
    """Return the sample with more rows for each view of which it has too few to learn from."""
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
    """Return, for each marked view, the positions of the paired rows that have it."""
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
    columns, rows = np.ascontiguousarray(block.cells.T), _rows_at(positions, block)
    return _PartialSummary(
        rows, _lowest(columns), _lowest(-columns), ObservedCounts.of(widths, block)
    )


def _merge(first: _PartialSummary, second: _PartialSummary) -> _PartialSummary:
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

    A sample alone would miss the extremes. Its values are weighted to stand for all the other rows.
    """
    if n_observed <= 2 * EXTREMES:
        cells = np.r_[np.sort(lowest), np.sort(-highest)[: max(n_observed - EXTREMES, 0)] * -1]
        return Marginal.of(cells)
    middle = sampled[(sampled >= lowest.max()) & (sampled <= highest.min())]
    weights = np.full(len(middle), (n_observed - 2 * EXTREMES) / max(len(middle), 1))
    return Marginal.of(np.r_[lowest, highest, middle], np.r_[np.ones(2 * EXTREMES), weights])
