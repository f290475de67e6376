"""Dask collections as arrays whose rows stay paired. Imported only when Dask input is seen."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from .categories import Levels
from .containers import densified, is_lazy_frame, unmasked
from .numeric import not_numeric, to_float


def lazy_numeric_columns(
    data: Any, columns: np.ndarray, name: str, levels: Levels, paired: bool
) -> tuple[Any, np.ndarray]:
    dtypes = list(data.dtypes) if is_lazy_frame(data) else [data.dtype] * data.shape[1]
    for column in columns:
        if dtypes[column].kind not in "biuf" and column not in levels:
            raise TypeError(not_numeric(data, column, name))
    if is_lazy_frame(data):
        return _frame_as_array(data, columns, name, levels, paired), np.arange(len(columns))
    if levels:
        raise TypeError(f"fit saw categories, so {name} must be a frame and not a Dask array.")
    dtype = np.result_type(data.dtype, np.float32)
    meta = np.empty((0, 0), dtype)
    return with_known_rows(data).map_blocks(_filled, dtype, meta=meta), columns


def with_known_rows(array: Any) -> Any:
    # compute_chunk_sizes works in place, and the caller's array is not ours to change.
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def _filled(chunk: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return unmasked(densified(chunk)).astype(dtype, copy=False)


def _frame_as_array(
    frame: Any, columns: np.ndarray, name: str, levels: Levels, paired: bool
) -> Any:
    if frame.columns.is_unique:
        levels = {new: levels[old] for new, old in enumerate(columns) if old in levels}
        frame, columns = frame[list(frame.columns[columns])], np.arange(len(columns))
    # The optimiser gives each selection a shuffle of its own, and so its own order of rows.
    partitions = frame.to_delayed(optimize_graph=not paired)
    lengths = dask.compute(*map(dask.delayed(len), partitions))
    convert = dask.delayed(partial(to_float, columns=columns, name=name, levels=levels))
    chunks = [
        da.from_delayed(convert(each), (length, len(columns)), np.float64)
        for each, length in zip(partitions, lengths, strict=True)
    ]
    return da.concatenate(chunks)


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
    """The steps of a Dask frame's making that leave its rows in no fixed order."""
    if not is_lazy_frame(table) or table.known_divisions:
        return frozenset()
    steps = {type(step).__name__ + step._name for step in table.expr.lower_completely().walk()}
    return frozenset(step for step in steps if "Shuffle" in step or "P2P" in step)
