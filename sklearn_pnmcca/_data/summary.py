"""One pass over a training table: a sample of its rows and each column's distribution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from .._io.table import Table
from .marginals import Marginal
from .outliers import bound_related_extremes, find_bounds, plainly_regular

SAMPLE_ROWS = 20_000
SAMPLE_CELLS = 4_000_000
MIN_SAMPLE_ROWS = 2000
EXTREMES = 256


@dataclass
class DataSummary:
    """What a fit knows of a table before any training."""

    sample: np.ndarray  # every row of a short table; else rows drawn evenly from all of it
    described: dict[int, Marginal]  # the marginals known so far; the rest vary and have no bound
    bounds: np.ndarray  # (2, n_columns): cells beyond them are outliers
    n_rows: int
    n_empty_rows: int
    n_observed: np.ndarray  # per column

    @cached_property
    def marginals(self) -> list[Marginal]:
        """Without the outliers. Sorting every column is left to the models that need it."""
        columns = enumerate(self.sample.T)
        return [self.described.get(i) or Marginal.of(cells) for i, cells in columns]

    def cleaned(self, clean: Callable[[np.ndarray], np.ndarray]) -> Self:
        """The summary of `table.cleaned(clean)`, where that sets the outliers aside."""
        return replace(self, sample=clean(self.sample))

    @property
    def is_whole(self) -> bool:
        return len(self.sample) == self.n_rows

    def all_rows(self, table: Table) -> np.ndarray:
        """The summarised table as one block, without reading a short one again."""
        return self.sample if self.is_whole else table.load()

    @property
    def is_constant(self) -> np.ndarray:
        constant = [i for i, marginal in self.described.items() if len(marginal.values) < 2]
        return np.isin(np.arange(self.sample.shape[1]), constant)

    @property
    def has_outliers(self) -> bool:
        return bool(np.isfinite(self.bounds).any())

    @property
    def has_gaps(self) -> bool:
        """Once the outliers are set aside."""
        return self.has_outliers or bool((self.n_observed < self.n_rows).any())


class _Partial(NamedTuple):
    rows: list[np.ndarray]
    lowest: np.ndarray  # (n_columns, EXTREMES), padded with NaN
    negated_highest: np.ndarray
    n_observed: np.ndarray
    n_empty_rows: int


def sample_size(n_rows: int, n_columns: int) -> int:
    return min(n_rows, SAMPLE_ROWS, max(SAMPLE_CELLS // n_columns, MIN_SAMPLE_ROWS))


def summarise_table(table: Table) -> DataSummary:
    size = sample_size(table.n_rows, table.n_columns)
    if size == table.n_rows:
        sample = table.load()
        n_observed, n_empty_rows = _count_cells(sample)
        doubtful = np.flatnonzero(~plainly_regular(sample)).tolist()
        marginals = {i: Marginal.of(sample[:, i]) for i in doubtful}
    else:
        # Fixed positions make the sample the same for any chunking and any row order's trend.
        positions = np.sort(np.random.default_rng(0).choice(table.n_rows, size, replace=False))
        whole = table.reduce(partial(_summarise_block, positions), _merge)
        sample, n_observed, n_empty_rows = np.vstack(whole.rows), *whole[-2:]
        columns = zip(sample.T, whole.lowest, -whole.negated_highest, n_observed, strict=True)
        marginals = {i: _join_tails(*column) for i, column in enumerate(columns)}
    if not n_observed.all():
        raise ValueError(
            f"Every value in {table.labels[int(n_observed.argmin())]} is missing (all NaN). "
            "Drop that column, or leave it out of the views."
        )
    bounds = np.tile([-np.inf, np.inf], (table.n_columns, 1))
    for column, marginal in marginals.items():
        bounds[column] = find_bounds(marginal)
    if np.isfinite(bounds).any():
        described = [marginals.get(i) or Marginal.of(cells) for i, cells in enumerate(sample.T)]
        bound_related_extremes(bounds.T, described, sample)
        marginals = {i: marginal.within(*bounds[i]) for i, marginal in enumerate(described)}
    return DataSummary(sample, marginals, bounds.T, table.n_rows, n_empty_rows, n_observed)


def _count_cells(block: np.ndarray) -> tuple[np.ndarray, int]:
    missing = np.isnan(block)
    if not missing.any():
        return np.full(block.shape[1], len(block)), 0
    return len(block) - missing.sum(axis=0), int(missing.all(axis=1).sum())


def _lowest(columns: np.ndarray) -> np.ndarray:
    if columns.shape[1] <= EXTREMES:
        return columns
    return np.partition(columns, EXTREMES - 1, axis=1)[:, :EXTREMES].copy()  # NaN sorts last


def _summarise_block(positions: np.ndarray, block: np.ndarray, start: int) -> _Partial:
    first, last = np.searchsorted(positions, [start, start + len(block)])
    columns = np.ascontiguousarray(block.T)
    rows = block[positions[first:last] - start]
    return _Partial([rows], _lowest(columns), _lowest(-columns), *_count_cells(block))


def _merge(first: _Partial, second: _Partial) -> _Partial:
    return _Partial(
        first.rows + second.rows,
        _lowest(np.hstack([first.lowest, second.lowest])),
        _lowest(np.hstack([first.negated_highest, second.negated_highest])),
        first.n_observed + second.n_observed,
        first.n_empty_rows + second.n_empty_rows,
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
