"""One pass over a training table: what it holds and lacks, a sample, and each column's spread."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._io.rows import Rows
from .._io.table import Table, add_fields
from .._math.linalg import view_slices
from .constants import Constants
from .marginals import Marginal, NormalScores, marginals_of
from .outliers import HANDFUL, find_bounds, is_outlier, mask_outliers, no_bounds, plainly_regular
from .units import by_content, with_units

CELLS_NAMED = 5
EXTREMES = 256


class Cells(NamedTuple):
    n_cells: int
    first: list[tuple[int, int, float]]  # the row, column and value of a few

    @classmethod
    def of(cls, marked: np.ndarray, rows: Rows) -> "Cells":
        found = np.argwhere(marked)
        first = [(rows.positions[i], j, rows.cells[i, j]) for i, j in found[:CELLS_NAMED]]
        return cls(len(found), first)

    def plus(self, other: "Cells") -> "Cells":
        return Cells(self.n_cells + other.n_cells, (self.first + other.first)[:CELLS_NAMED])


class Census(NamedTuple):
    n_observed: np.ndarray  # per column
    n_together: np.ndarray  # (n_views, n_views): the rows that have both
    empty: list[int]  # the positions of the rows that have no value
    unpaired: list[np.ndarray]  # the positions of the rows that are not `is_paired`

    @classmethod
    def of(cls, widths: Sequence[int], rows: Rows) -> "Census":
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

    def is_scant(self, n_rows: int) -> np.ndarray:
        return self.n_observed < min(HANDFUL, (n_rows - len(self.empty)) / 2)


def take_census(table: Table) -> Census:
    return table.reduce(partial(Census.of, table.widths), add_fields)


def count_outliers(table: Table, bounds: np.ndarray) -> Cells:
    if np.isinf(bounds).all():
        return Cells(0, [])
    return table.reduce(partial(_outliers, bounds), Cells.plus)


def _outliers(bounds: np.ndarray, rows: Rows) -> Cells:
    return Cells.of(is_outlier(rows.cells, bounds), rows)


def views_present(block: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """(n_rows, n_views): whether the row has any value in the view."""
    missing = np.isnan(block)
    return np.column_stack([~missing[:, span].all(axis=1) for span in view_slices(widths)])


def is_paired(rows: Rows, widths: Sequence[int]) -> np.ndarray:
    """Which rows have two views, or else one view and an outcome."""
    return views_present(rows.cells, widths).sum(axis=1) + (rows.outcome is not None) > 1


@dataclass
class DataSummary:
    """What a fit knows of a table before any training."""

    rows: Rows  # every row of a short table; else paired rows drawn evenly from all of it
    described: dict[int, Marginal]  # the marginals known so far; the rest vary and have no bound
    bounds: np.ndarray  # (2, n_columns): cells beyond them are outliers, and count as missing here
    outliers: Cells
    census: Census
    n_rows: int
    widths: Sequence[int]
    block_size: int  # of the units that `rows` have
    has_groups: bool
    constants: Constants

    @property
    def sample(self) -> np.ndarray:
        return self.rows.cells

    @cached_property
    def marginals(self) -> list[Marginal]:
        """Sorting every column is left to the models that need it."""
        columns = range(self.sample.shape[1])
        rest = iter(marginals_of(self.sample[:, [i not in self.described for i in columns]]))
        return [self.described.get(i) or next(rest) for i in columns]

    @cached_property
    def normal_scores(self) -> NormalScores:
        return NormalScores.of(self.marginals)

    @cached_property
    def paired(self) -> Rows:
        """The rows that folds are made of: those that are `is_paired`, ordered by content.

        Single rows are numbered in that order, so the folds do not depend on the table's.
        """
        rows = self.rows.take(is_paired(self.rows, self.widths))
        rows = rows.take(by_content(rows.cells[:, ~self.is_constant], rows.outcome))
        if self.has_groups or self.block_size > 1:
            return rows
        _, first, units = np.unique(rows.unit_numbers, True, True)
        return rows._replace(units=first[units])

    @property
    def n_independent(self) -> int:
        """A rough count of the independent rows among `paired`, for first guesses."""
        rows = self.paired
        return len(rows.cells) if self.block_size > 1 else rows.unit_numbers.max() + 1

    @property
    def is_whole(self) -> bool:
        return len(self.sample) == self.n_rows

    def all_rows(self, table: Table) -> Rows:
        """The summarised table as one block, without reading a short one again."""
        return self.rows if self.is_whole else table.load()

    @property
    def is_constant(self) -> np.ndarray:
        constant = [i for i, marginal in self.described.items() if len(marginal.values) < 2]
        return np.isin(np.arange(self.sample.shape[1]), constant)

    @property
    def n_rows_used(self) -> int:
        return self.n_rows - len(self.census.empty)

    @property
    def n_paired_rows(self) -> int:
        return self.n_rows - sum(map(len, self.census.unpaired))

    @property
    def is_scant(self) -> np.ndarray:
        """The columns with too few values to learn from. They count as constant."""
        return self.census.is_scant(self.n_rows)

    @property
    def has_gaps(self) -> bool:
        return bool((self.census.n_observed < self.n_rows).any())


class _Partial(NamedTuple):
    rows: list[Rows]
    lowest: np.ndarray  # (n_columns, EXTREMES), padded with NaN
    negated_highest: np.ndarray
    census: Census


def summarise_table(
    table: Table, n_sampled: int, keep_outliers: bool = False, block_size: int | str = "auto"
) -> DataSummary:
    size = min(n_sampled, table.n_rows)
    if size == table.n_rows:
        rows = table.load()
        sample, census = rows.cells, Census.of(table.widths, rows)
        doubtful = np.flatnonzero(~plainly_regular(sample)).tolist()
        marginals = dict(zip(doubtful, marginals_of(sample[:, doubtful]), strict=True))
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
    bounds = no_bounds(table.n_columns) if keep_outliers else find_bounds(seen, table, sample)
    outliers = count_outliers(table, bounds)
    if outliers.n_cells:
        census = take_census(table.cleaned(partial(mask_outliers, bounds)))
        marginals = {i: marginal.within(*bounds[:, i]) for i, marginal in marginals.items()}
    if size < table.n_rows and any(map(len, census.unpaired)):
        paired = np.delete(np.arange(table.n_rows), np.concatenate(census.unpaired))
        positions = paired[_draw(len(paired), min(size, len(paired)))]
        rows = Rows.join(table.reduce(partial(_rows_at, positions), operator.add))
    constants = Constants.of(marginals, census.is_scant(table.n_rows), table)
    for column, value in constants.values.items():
        marginals[column] = Marginal(np.array([value]), census.n_observed[[column]].clip(1.0))
    rows, size = with_units(constants.applied(mask_outliers(bounds, rows)), block_size)
    return DataSummary(
        rows,
        marginals,
        bounds,
        outliers,
        census,
        table.n_rows,
        table.widths,
        size,
        table.units is not None,
        constants,
    )


def _draw(n_rows: int, size: int) -> np.ndarray:
    """Fixed positions make the sample the same for any chunking and any row order's trend."""
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def _rows_at(positions: np.ndarray, block: Rows) -> list[Rows]:
    start = block.positions[0]
    first, last = np.searchsorted(positions, [start, start + len(block.cells)])
    return [block.take(positions[first:last] - start)]


def _lowest(columns: np.ndarray) -> np.ndarray:
    if columns.shape[1] <= EXTREMES:
        return columns
    return np.partition(columns, EXTREMES - 1, axis=1)[:, :EXTREMES].copy()  # NaN sorts last


def _summarise_block(widths: Sequence[int], positions: np.ndarray, block: Rows) -> _Partial:
    columns, rows = np.ascontiguousarray(block.cells.T), _rows_at(positions, block)
    return _Partial(rows, _lowest(columns), _lowest(-columns), Census.of(widths, block))


def _merge(first: _Partial, second: _Partial) -> _Partial:
    return _Partial(
        first.rows + second.rows,
        _lowest(np.hstack([first.lowest, second.lowest])),
        _lowest(np.hstack([first.negated_highest, second.negated_highest])),
        add_fields(first.census, second.census),
    )


def _join_tails(
    sampled: np.ndarray, lowest: np.ndarray, highest: np.ndarray, n_observed: int
) -> Marginal:
    """The exact extremes, which a sample would miss, with the sample standing for the rest."""
    if n_observed <= 2 * EXTREMES:
        cells = np.r_[np.sort(lowest), np.sort(-highest)[: max(n_observed - EXTREMES, 0)] * -1]
        return Marginal.of(cells)
    middle = sampled[(sampled >= lowest.max()) & (sampled <= highest.min())]
    weights = np.full(len(middle), (n_observed - 2 * EXTREMES) / max(len(middle), 1))
    return Marginal.of(np.r_[lowest, highest, middle], np.r_[np.ones(2 * EXTREMES), weights])
