"""This module reads Dask collections as tables, keeping the rows of all views aligned.

It is imported only when Dask input is seen, because Dask is optional.
"""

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

FAN_IN = 8  # the number of chunk summaries that one task merges


class DaskTable(Table):
    """This table reads its rows from Dask arrays.

    Each chunk is read as a `Table` of its own, so any chunking gives the same answer.
    """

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
        """Return the used columns of all sources as one Dask array, chunked by rows only."""
        parts = [da.asarray(source.array)[:, as_slice(source.taken)] for source in self.sources]
        return da.concatenate(parts, axis=1).rechunk({1: -1})

    def _chunk_template(self, first_row: int = 0, chunk: np.ndarray | None = None) -> Table:
        """Return an in-memory `Table` with this one's settings, for a chunk of `_joined()`.

        The chunk starts at row `first_row`. Without a `chunk`, `_fill` must supply the data later.
        """
        placed = np.concatenate([source.placed for source in self.sources])
        source = Source(chunk, np.arange(len(placed)), placed)
        return replace(Table(**vars(self)), sources=[source], first_row=first_row)


def _fill(template: Table, chunk: np.ndarray, start: int) -> Table:
    """Return the template table with this chunk as its data, starting at row `start`."""
    return replace(template, sources=[template.sources[0]._replace(array=chunk)], first_row=start)


def _call_first(functions: list[Callable[..., T]], *arguments: Any) -> T:
    """Call the function in a list of one, which is how `reduce` shares it between tasks."""
    return functions[0](*arguments)


def _reduce_chunk(
    template: Table, summarise: Callable, merge: Callable, chunk: np.ndarray, start: int
) -> Any:
    """Apply `Table.reduce` to one chunk, which starts at row `start` of the whole table."""
    return _fill(template, chunk, start).reduce(summarise, merge)


def _map_chunk(
    template: Table, function: Callable, width: int, chunk: np.ndarray, block_info: Any = None
) -> np.ndarray:
    """Apply `Table.map` to one chunk. Dask supplies `block_info`, which says where it starts."""
    return _fill(template, chunk, block_info[0]["array-location"][0][0]).map(function, width)


def array_of_floats(array: Any) -> Any:
    """Return a Dask array as dense floats, with NaN in masked cells and known chunk lengths."""
    dtype = np.result_type(array.dtype, np.float32)
    return with_known_rows(array).map_blocks(_filled, dtype, meta=np.empty((0, 0), dtype))


def with_known_rows(array: Any) -> Any:
    """Return a Dask array with known chunk lengths, computing them if necessary."""
    # compute_chunk_sizes works in place, and the caller's array is not ours to change.
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def _filled(chunk: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return a chunk as a dense array of this type, with NaN in its masked cells."""
    return unmasked(densified(chunk)).astype(dtype, copy=False)


def frame_as_array(frame: Any, convert: Callable, width: int, paired: bool) -> Any:
    """Return a Dask frame as a Dask array, by applying `convert` to each partition.

    `convert` must return an array of `width` columns. `paired` says that the rows will be matched
    with another table's by position.
    """
    # Dask's optimiser would shuffle each selection of columns apart, and so misalign their rows.
    partitions = frame.to_delayed(optimize_graph=not paired)
    lengths = dask.compute(*map(dask.delayed(len), partitions))
    chunks = [
        da.from_delayed(dask.delayed(convert)(each), (length, width), np.float64)
        for each, length in zip(partitions, lengths, strict=True)
    ]
    return da.concatenate(chunks)


def map_partitions(frame: Any, function: Callable[[Any], T]) -> list[T]:
    """Compute `function` on each partition of a Dask frame, and return the results in order."""
    return list(dask.compute(*map(dask.delayed(function), frame.to_delayed())))


def computed(tables: Sequence[Any]) -> list[Any]:
    """Return the tables, with each Dask frame among them loaded into memory.

    The frames are computed together, so that they share any shuffle and their rows stay aligned.
    """
    from dask.dataframe.dispatch import concat

    lazy = [a.to_delayed(optimize_graph=False) if is_lazy_frame(a) else None for a in tables]
    pairs = zip(tables, dask.compute(*lazy), strict=True)
    return [table if parts is None else concat(parts) for table, parts in pairs]


def side_by_side(frames: Sequence[Any], join: Callable[[Sequence[Any]], Any]) -> Any:
    """Combine Dask frames into one, by applying `join` to their corresponding partitions.

    Return None if the partitions do not correspond, because their lengths differ or a frame is
    shuffled.
    """
    lengths = {tuple(map_partitions(frame, len)) for frame in frames}
    if len(lengths) > 1 or any(map(shuffles, frames)):
        return None
    first, *rest = (frame.clear_divisions() for frame in frames)
    meta = join([frame._meta for frame in frames])
    return first.map_partitions(lambda *parts: join(parts), *rest, meta=meta)


def indexes(frames: Sequence[Any]) -> list[Any]:
    """Return each Dask frame's row labels, or None if every partition just counts rows from 0."""
    partitioned = [[each.index for each in f.to_delayed(optimize_graph=False)] for f in frames]
    return [
        None if all(map(_counts_rows, parts)) else parts[0].append(parts[1:])
        for parts in dask.compute(*partitioned)
    ]


def _counts_rows(index: Any) -> bool:
    """Return whether an index is just 0, 1, 2 and so on."""
    return np.array_equal(index, np.arange(len(index)))


def shuffles(table: Any) -> frozenset[str]:
    """Return the names of the steps in a Dask frame's graph that leave rows in no fixed order."""
    if not is_lazy_frame(table):
        return frozenset()
    steps = {type(step).__name__ + step._name for step in table.expr.lower_completely().walk()}
    return frozenset(step for step in steps if "Shuffle" in step or "P2P" in step)
