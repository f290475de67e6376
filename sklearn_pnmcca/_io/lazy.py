"""Dask collections as tables whose rows stay paired. Imported only when Dask input is seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np

from .containers import densified, is_lazy_frame, unmasked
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


def array_of_floats(array: Any) -> Any:
    dtype = np.result_type(array.dtype, np.float32)
    return with_known_rows(array).map_blocks(_filled, dtype, meta=np.empty((0, 0), dtype))


def with_known_rows(array: Any) -> Any:
    # compute_chunk_sizes works in place, and the caller's array is not ours to change.
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def _filled(chunk: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return unmasked(densified(chunk)).astype(dtype, copy=False)


def frame_as_array(frame: Any, convert: Callable, width: int, paired: bool) -> Any:
    """`convert` turns a partition into an array of that width."""
    # The optimiser gives each selection a shuffle of its own, and so its own order of rows.
    partitions = frame.to_delayed(optimize_graph=not paired)
    lengths = dask.compute(*map(dask.delayed(len), partitions))
    chunks = [
        da.from_delayed(dask.delayed(convert)(each), (length, width), np.float64)
        for each, length in zip(partitions, lengths, strict=True)
    ]
    return da.concatenate(chunks)


def map_partitions(frame: Any, function: Callable[[Any], T]) -> list[T]:
    return list(dask.compute(*map(dask.delayed(function), frame.to_delayed())))


def computed(tables: Sequence[Any]) -> list[Any]:
    """With the Dask frames in memory. They are computed together, to share any shuffle."""
    from dask.dataframe.dispatch import concat

    lazy = [a.to_delayed(optimize_graph=False) if is_lazy_frame(a) else None for a in tables]
    pairs = zip(tables, dask.compute(*lazy), strict=True)
    return [table if parts is None else concat(parts) for table, parts in pairs]


def side_by_side(frames: Sequence[Any], join: Callable[[Sequence[Any]], Any]) -> Any:
    """One Dask frame, of each `join` of their partitions; None unless those can be paired."""
    lengths = {tuple(map_partitions(frame, len)) for frame in frames}
    if len(lengths) > 1 or any(map(shuffles, frames)):
        return None
    first, *rest = (frame.clear_divisions() for frame in frames)
    meta = join([frame._meta for frame in frames])
    return first.map_partitions(lambda *parts: join(parts), *rest, meta=meta)


def indexes(frames: Sequence[Any]) -> list[Any]:
    """Each frame's row labels; None where every partition only counts its own rows from 0."""
    partitioned = [[each.index for each in f.to_delayed(optimize_graph=False)] for f in frames]
    return [
        None if all(map(_counts_rows, parts)) else parts[0].append(parts[1:])
        for parts in dask.compute(*partitioned)
    ]


def _counts_rows(index: Any) -> bool:
    return np.array_equal(index, np.arange(len(index)))


def shuffles(table: Any) -> frozenset[str]:
    """The steps of a Dask frame's making whose rows come in no fixed order."""
    if not is_lazy_frame(table):
        return frozenset()
    steps = {type(step).__name__ + step._name for step in table.expr.lower_completely().walk()}
    return frozenset(step for step in steps if "Shuffle" in step or "P2P" in step)
