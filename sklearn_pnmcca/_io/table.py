"""This module defines `Table`, which reads the used columns of the user's data in row blocks.

A block is a run of consecutive rows, held as `Rows`. A row's position counts the rows of the table,
and its number counts those of the user's data; they differ if rows were left out.
"""

import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from .._utils.runtime import in_threads
from .containers import densified
from .rows import Rows

T = TypeVar("T")

BLOCK_CELLS = 2**19  # the number of cells in a block of rows: 4 MiB of float64
MIN_BLOCK_ROWS = 1024  # the least number of rows in a full block, however wide the table is


class Source(NamedTuple):
    """Map the columns `taken` of a numeric array to the columns `placed` of a table."""

    array: Any
    taken: np.ndarray
    placed: np.ndarray


def as_slice(columns: np.ndarray) -> slice | np.ndarray:
    """Return column indices as a slice if they are consecutive.

    A slice copies several times faster than an array of indices.
    """
    return slice(columns[0], columns[-1] + 1) if (np.diff(columns) == 1).all() else columns


def add_fields(first: Any, second: Any) -> Any:
    """Merge two tuples of sums, named or not, field by field."""
    return getattr(first, "_make", tuple)(map(operator.add, first, second))


@dataclass
class _TakenRows:
    """Select some rows of an array, and copy them only a block at a time."""

    array: Any
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        """Return the shape that the selected rows would have as an array."""
        return len(self.rows), self.array.shape[1]

    def __getitem__(self, block: slice) -> Any:
        return self.array[self.rows[block]]


@dataclass
class Table:
    """This table reads the views side by side, and then the covariates, in blocks of rows.

    Columns that no source fills are NaN. A block's cells are read-only, C-ordered float64, and free
    of infinity. Only a block at a time is converted, so a memory map or a sparse array is never
    copied whole.
    """

    sources: Sequence[Source]
    widths: Sequence[int]  # each view's number of columns
    labels: Sequence[str]  # how a message names each column
    view_labels: Sequence[str] = ()  # how a message names each view
    allow_nan: bool = True
    indicated: np.ndarray | None = None  # per column, the category that it indicates, or NaN
    names: Sequence[str] = ()  # the names of the views' columns, as results show them
    weights: np.ndarray | None = None  # the rows' weights
    clusters: np.ndarray | None = None  # per row, its set of dependent rows, such as its group
    outcome: np.ndarray | None = None
    row_numbers: np.ndarray | None = None  # each row's number in the input, if some were left out
    first_row: int = 0  # where this table starts, if it is a chunk of a longer one
    clean: Callable[[Rows], Rows] | None = None  # applied to each block that is read
    is_lazy: ClassVar[bool] = False  # whether the sources are Dask arrays

    @property
    def n_rows(self) -> int:
        return self.sources[0].array.shape[0]

    @property
    def n_columns(self) -> int:
        """Return the number of columns in the views, not counting the covariates."""
        return sum(self.widths)

    def row_number(self, position: Any) -> Any:
        """Return the row number in the user's data of the row at this position in the table."""
        return position if self.row_numbers is None else self.row_numbers[position]

    def cleaned(self, clean: Callable[[Rows], Rows] | None) -> Self:
        """Return a copy of the table whose readers see `clean(block)` in place of each block.

        This replaces any earlier `clean`.
        """
        return replace(self, clean=clean)

    def weighted(self, weights: np.ndarray | None) -> Self:
        """Return a copy of the table with these row weights, and without the rows of weight 0.

        The weights are scaled to a maximum of 1, and equal weights are stored as None.
        """
        if weights is None:
            return self
        table = replace(self, weights=weights / weights.max())
        table = table if weights.all() else table.take(np.flatnonzero(weights))
        return replace(table, weights=None) if np.all(table.weights == 1) else table

    def take(self, rows: np.ndarray) -> Self:
        """Return a table of these rows, without copying their cells yet."""
        sources = [
            each._replace(array=each.array[rows] if self.is_lazy else _TakenRows(each.array, rows))
            for each in self.sources
        ]
        return replace(
            self, sources=sources, row_numbers=self.row_number(rows), **self._row_fields(rows)
        )

    def load(self) -> Rows:
        """Read all the rows as one block."""
        return self._read(0, self.n_rows)

    def reduce(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Apply `summarise` to each block, and combine the results in row order with `merge`."""
        return reduce(merge, self._visit(summarise))

    def map(self, function: Callable[[Rows], np.ndarray], width: int) -> Any:
        """Stack `function(block)`, which has `width` columns, over the blocks."""
        result = np.empty((self.n_rows, width))

        def write(block: Rows) -> None:
            start = block.positions[0] - self.first_row
            result[start : start + len(block.cells)] = function(block)

        deque(self._visit(write), maxlen=0)
        return result

    def _row_fields(self, rows: np.ndarray) -> dict[str, Any]:
        """Return the weights, clusters and outcome of these rows, as keyword arguments."""
        given = {"weights": self.weights, "clusters": self.clusters, "outcome": self.outcome}
        return {name: None if each is None else each[rows] for name, each in given.items()}

    def _visit(self, function: Callable[[Rows], T]) -> Iterator[T]:
        """Yield `function(block)` for each block in row order, using threads to compute them."""
        step = max(BLOCK_CELLS // self.n_columns, MIN_BLOCK_ROWS)

        def run(start: int) -> T:
            return function(self._read(start, start + step))

        return in_threads(run, range(0, self.n_rows, step), BLOCK_CELLS)

    def _read(self, start: int, stop: int) -> Rows:
        """Read the rows from `start` to `stop` as one block, checked and cleaned."""
        array, taken, placed = self.sources[0]
        positions = self.first_row + np.arange(start, min(stop, self.n_rows))
        if array.shape[1] == len(taken) == len(self.labels) and np.array_equal(taken, placed):
            cells = np.ascontiguousarray(densified(array[start:stop]), dtype=np.float64).view()
        else:
            cells = np.full((len(positions), len(self.labels)), np.nan)
            for array, taken, placed in self.sources:
                cells[:, as_slice(placed)] = densified(array[start:stop][:, as_slice(taken)])
        if not np.isfinite(cells).all():
            self._check_cells(cells, positions)
        block = Rows(cells, positions, **self._row_fields(positions))
        if len(self.labels) > self.n_columns:
            cells, covariates = map(np.ascontiguousarray, np.hsplit(cells, [self.n_columns]))
            block = block._replace(cells=cells, covariates=covariates)
        if self.indicated is not None:
            block = block.with_cells(_with_indicators(block.cells, self.indicated))
        if self.clean is not None:
            block = self.clean(block)
        block.cells.flags.writeable = False
        return block

    def _check_cells(self, cells: np.ndarray, positions: np.ndarray) -> None:
        """Refuse infinity, missing covariates, and NaN in a given view unless `allow_nan`."""
        needed = np.arange(len(self.labels)) >= self.n_columns
        for source in () if self.allow_nan else self.sources:
            needed[source.placed] = True
        refused = np.isinf(cells) | np.isnan(cells) & needed
        if not refused.any():
            return
        row, column = np.argwhere(refused)[0]
        where = f"{self.labels[column]}, row {self.row_number(positions[row])}"
        if column >= self.n_columns:
            raise ValueError(
                f"A covariate is missing or infinite in {where}, so that row cannot be adjusted. "
                "Fill it in, give missing values a level of their own, or drop the row."
            )
        if np.isinf(cells[row, column]):
            remedy = "Replace it with NaN" if self.allow_nan else "Drop that row"
            raise ValueError(f"Input contains infinity in {where}. {remedy}, or correct it.")
        raise ValueError(
            f"Input contains NaN in {where}, and this estimator does not take missing values. "
            "Drop or impute those rows, or use PostNonlinearCCA, which takes them."
        )


def _with_indicators(cells: np.ndarray, indicated: np.ndarray) -> np.ndarray:
    """Replace the level numbers in each indicator's column with 1 for its level and 0 for others.

    `indicated` gives the level of a categorical variable that each column stands for, and is NaN
    for a column that is left as it is. A missing level, or one that `fit` did not see (a number
    below 0), gives NaN.
    """
    return np.where(np.isnan(indicated), cells, np.where(cells >= 0, cells == indicated, np.nan))
