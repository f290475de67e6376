"""The used columns of the user's data, in view order, read in row blocks."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from joblib import Parallel, delayed

from .._runtime import single_threaded, thread_budget

T = TypeVar("T")

BLOCK_CELLS = 2**19
MIN_BLOCK_ROWS = 1024


class Source(NamedTuple):
    """Columns `taken` of a numeric array go to columns `placed` of the table."""

    array: Any
    taken: np.ndarray
    placed: np.ndarray


def as_slice(columns: np.ndarray) -> slice | np.ndarray:
    """Adjacent columns as a slice, which copies several times faster."""
    return slice(columns[0], columns[-1] + 1) if (np.diff(columns) == 1).all() else columns


@dataclass
class Table:
    """Views side by side. Columns that no source fills are NaN.

    Blocks are read-only, C-ordered float64, and free of infinity. Only a block at a time is
    converted, so a memory map or a float32 array is never copied whole.
    """

    sources: Sequence[Source]
    widths: Sequence[int]
    labels: Sequence[str]  # how a message names each column
    allow_nan: bool = True
    first_row: int = 0  # where this table starts, if it is a chunk of a longer one
    clean: Callable[[np.ndarray], np.ndarray] | None = None  # applied to each block that is read
    is_lazy: ClassVar[bool] = False

    @property
    def n_rows(self) -> int:
        return self.sources[0].array.shape[0]

    @property
    def n_columns(self) -> int:
        return len(self.labels)

    def cleaned(self, clean: Callable[[np.ndarray], np.ndarray]) -> Self:
        """The same table, whose readers see `clean(block)` in place of each block."""
        return replace(self, clean=clean)

    def load(self) -> np.ndarray:
        """All rows as one block."""
        return self._read(0, self.n_rows)

    def reduce(self, summarise: Callable[[np.ndarray, int], T], merge: Callable[[T, T], T]) -> T:
        """Merge `summarise(block, index of its first row)` over the blocks, in row order."""
        return reduce(merge, self._visit(summarise))

    def map(self, function: Callable[[np.ndarray], np.ndarray], width: int) -> Any:
        """Stack `function(block)`, which has `width` columns, over the blocks."""
        result = np.empty((self.n_rows, width))

        def write(block: np.ndarray, start: int) -> None:
            start -= self.first_row
            result[start : start + len(block)] = function(block)

        deque(self._visit(write), maxlen=0)
        return result

    def _visit(self, function: Callable[[np.ndarray, int], T]) -> Iterator[T]:
        step = max(BLOCK_CELLS // self.n_columns, MIN_BLOCK_ROWS)

        def run(start: int) -> T:
            return function(self._read(start, start + step), self.first_row + start)

        starts = range(0, self.n_rows, step)
        n_threads = min(thread_budget(), len(starts))
        if n_threads <= 1:
            yield from map(run, starts)
            return
        with single_threaded():
            parallel = Parallel(n_threads, backend="threading", return_as="generator")
            yield from parallel(map(delayed(run), starts))

    def _read(self, start: int, stop: int) -> np.ndarray:
        array, taken, placed = self.sources[0]
        if array.shape[1] == len(taken) == self.n_columns and np.array_equal(taken, placed):
            block = np.ascontiguousarray(array[start:stop], dtype=np.float64).view()
        else:
            block = np.full((min(stop, self.n_rows) - start, self.n_columns), np.nan)
            for array, taken, placed in self.sources:
                block[:, as_slice(placed)] = array[start:stop, as_slice(taken)]
        if not np.isfinite(block).all():
            self._check_cells(block, start)
        if self.clean is not None:
            block = self.clean(block)
        block.flags.writeable = False
        return block

    def _check_cells(self, block: np.ndarray, start: int) -> None:
        given = np.zeros(self.n_columns, dtype=bool)
        for source in self.sources:
            given[source.placed] = True
        refused = np.isinf(block) if self.allow_nan else ~np.isfinite(block) & given
        if not refused.any():
            return
        row, column = np.argwhere(refused)[0]
        where = f"{self.labels[column]}, row {self.first_row + start + row}"
        if np.isinf(block[row, column]):
            remedy = "Replace it with NaN" if self.allow_nan else "Drop that row"
            raise ValueError(f"Input contains infinity in {where}. {remedy}, or correct it.")
        raise ValueError(
            f"Input contains NaN in {where}, and this estimator does not take missing values. "
            "Drop or impute those rows, or use PostNonlinearCCA, which takes them."
        )
