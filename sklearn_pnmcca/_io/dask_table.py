"""A table whose rows live in Dask chunks. Imported only when Dask input is seen."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np

from .rows import Rows
from .table import Source, T, Table, as_slice

FAN_IN = 8


class DaskTable(Table):
    """Each chunk is read as a `Table` of its own, so any chunking gives the same answer."""

    is_lazy = True

    def load(self) -> Rows:
        return self._chunk_template(0, self._joined().compute()).load()

    def reduce(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        joined = self._joined()
        starts = np.cumsum([0, *joined.chunks[0]])
        # One task holds the function, so that its arrays are sent once and not per chunk.
        task = dask.delayed([partial(_reduce_chunk, self._chunk_template(), summarise, merge)])
        level = [
            dask.delayed(_call_first)(task, chunk, int(start))
            for chunk, start, size in zip(
                joined.to_delayed().ravel(), starts, joined.chunks[0], strict=False
            )
            if size
        ]
        while len(level) > 1:
            groups = (level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN))
            level = [dask.delayed(reduce)(merge, group) for group in groups]
        return level[0].compute()

    def map(self, function: Callable[[Rows], np.ndarray], width: int) -> Any:
        joined = self._joined()
        return joined.map_blocks(
            partial(_map_chunk, self._chunk_template(), function, width),
            chunks=(joined.chunks[0], (width,)),
            meta=np.empty((0, width)),
        )

    def _joined(self) -> Any:
        """The given columns as one Dask array, chunked by rows only."""
        parts = [da.asarray(source.array)[:, as_slice(source.taken)] for source in self.sources]
        return da.concatenate(parts, axis=1).rechunk({1: -1})

    def _chunk_template(self, first_row: int = 0, chunk: np.ndarray | None = None) -> Table:
        placed = np.concatenate([source.placed for source in self.sources])
        source = Source(chunk, np.arange(len(placed)), placed)
        return replace(Table(**vars(self)), sources=[source], first_row=first_row)


def _fill(template: Table, chunk: np.ndarray, start: int) -> Table:
    return replace(template, sources=[template.sources[0]._replace(array=chunk)], first_row=start)


def _call_first(functions: list[Callable[..., T]], *arguments: Any) -> T:
    return functions[0](*arguments)


def _reduce_chunk(
    template: Table, summarise: Callable, merge: Callable, chunk: np.ndarray, start: int
) -> Any:
    return _fill(template, chunk, start).reduce(summarise, merge)


def _map_chunk(
    template: Table, function: Callable, width: int, chunk: np.ndarray, block_info: Any = None
) -> np.ndarray:
    return _fill(template, chunk, block_info[0]["array-location"][0][0]).map(function, width)
