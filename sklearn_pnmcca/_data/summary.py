"""One pass over a training table: a sample of its rows and each column's distribution."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._io.rows import Rows
from .._io.table import Table, add_fields
from .census import Cells, Census, count_outliers, take_census, views_present
from .marginals import Marginal, NormalScores
from .outliers import HANDFUL, find_bounds, mask_outliers, no_bounds, plainly_regular
from .units import by_content, with_units

EXTREMES = 256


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

    @property
    def sample(self) -> np.ndarray:
        return self.rows.cells

    @cached_property
    def marginals(self) -> list[Marginal]:
        """Sorting every column is left to the models that need it."""
        columns = enumerate(self.sample.T)
        return [self.described.get(i) or Marginal.of(cells) for i, cells in columns]

    @cached_property
    def normal_scores(self) -> NormalScores:
        return NormalScores.of(self.marginals)

    @cached_property
    def paired(self) -> Rows:
        """The rows that folds are made of: those with two views or more, ordered by content.

        Single rows are numbered in that order, so the folds do not depend on the table's.
        """
        rows = self.rows.take(views_present(self.sample, self.widths).sum(axis=1) > 1)
        rows = rows.take(by_content(rows.cells[:, ~self.is_constant]))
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
        return self.census.n_observed < min(HANDFUL, self.n_rows_used / 2)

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
        marginals = {i: Marginal.of(sample[:, i]) for i in doubtful}
    else:
        positions = _draw(table.n_rows, size)
        whole = table.reduce(partial(_summarise_block, table.widths, positions), _merge)
        rows = Rows.join(whole.rows)
        sample, census = rows.cells, whole.census
        columns = zip(
            sample.T, whole.lowest, -whole.negated_highest, census.n_observed, strict=True
        )
        marginals = {i: _join_tails(*column) for i, column in enumerate(columns)}
    seen = {i: marginal for i, marginal in marginals.items() if len(marginal.values)}
    bounds = no_bounds(table.n_columns) if keep_outliers else find_bounds(seen, table, sample)
    outliers = count_outliers(table, bounds)
    if outliers.n_cells:
        census = take_census(table.cleaned(partial(mask_outliers, bounds)))
        marginals = {i: marginal.within(*bounds[:, i]) for i, marginal in marginals.items()}
    if size < table.n_rows and any(map(len, census.unpaired)):
        paired = np.delete(np.arange(table.n_rows), np.concatenate(census.unpaired))
        positions = paired[_draw(len(paired), min(size, len(paired)))]
        rows = Rows.join(table.reduce(partial(_rows_at, positions), operator.add))
    rows, size = with_units(mask_outliers(bounds, rows), block_size)
    summary = DataSummary(
        rows,
        marginals,
        bounds,
        outliers,
        census,
        table.n_rows,
        table.widths,
        size,
        table.units is not None,
    )
    for column in np.flatnonzero(summary.is_scant).tolist():
        marginals[column] = Marginal.of(np.r_[marginals[column].values, 0.0][:1])
    return summary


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
