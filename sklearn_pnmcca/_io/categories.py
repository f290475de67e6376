"""Columns of text or categories, read as the numbers of their levels."""

from collections.abc import Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import get_pandas, is_pandas_like_dataframe

from .containers import header, is_frame, is_lazy, is_lazy_frame, is_xarray

Levels = dict[int, list[str]]  # by the column's position


def categorical_columns(data: Any, columns: Iterable[int]) -> dict[int, list[str] | None]:
    """Those of a categorical type, each with its levels in order, or None if it has no order."""
    found: dict[int, list[str] | None] = {}
    frame = header(data)
    if not is_frame(frame):
        return {}
    if is_pandas_like_dataframe(frame):
        kinds = [dtype.name.startswith(("category", "dictionary")) for dtype in frame.dtypes]
    else:
        dtypes = nw.from_native(frame, eager_only=True).schema.dtypes()
        kinds = [dtype in (nw.Categorical, nw.Enum) for dtype in dtypes]
    for column in (each for each in columns if kinds[each]):
        series = _series(frame, column)
        if not nw.is_ordered_categorical(series):
            found[column] = None
            continue
        if is_lazy_frame(data):
            series = nw.from_native(data.iloc[:, column].cat.as_known()._meta, series_only=True)
        found[column] = list(map(_text, series.cat.get_categories().to_list()))
    return found


def covariate_levels(data: Any, columns: Sequence[int]) -> Levels:
    """The levels that occur in those of the columns that hold text or categories."""
    categorical, found = categorical_columns(data, columns), {}
    for column in columns:
        if column not in categorical and _has_numeric_type(data, column):
            continue
        if is_lazy_frame(data):
            values = set(data.iloc[:, column].drop_duplicates().compute())
        else:
            values = set(_values(data, column))
        if column in categorical or any(isinstance(value, str) for value in values):
            found[column] = sorted({_text(value) for value in values if not _is_missing(value)})
    return found


def level_numbers(data: Any, column: int, levels: Sequence[str], label: str) -> np.ndarray:
    """Each cell's place among the levels; NaN where it is missing."""
    values, places = _values(data, column), {level: place for place, level in enumerate(levels)}
    numbers = {}
    for value in dict.fromkeys(values):
        if not _is_missing(value) and _text(value) not in places:
            row = next(row for row, each in enumerate(values) if each is value)
            raise ValueError(
                f"Row {row} has the level {_text(value)!r} in {label}, which fit "
                f"did not see; it saw {list(levels[:10])}. Refit with such rows, or leave them out."
            )
        numbers[value] = places.get(_text(value), np.nan)
    return np.fromiter(map(numbers.__getitem__, values), float, len(values))


def _series(frame: Any, column: int) -> nw.Series:
    if is_pandas_like_dataframe(frame):  # whose names may repeat, which narwhals refuses
        return nw.from_native(frame.iloc[:, column], series_only=True)
    return nw.from_native(frame, eager_only=True)[:, column]


def _values(data: Any, column: int) -> list[Any]:
    return _series(data, column).to_list() if is_frame(data) else data[:, column].tolist()


def _has_numeric_type(data: Any, column: int) -> bool:
    if not is_frame(data):
        return data.dtype.kind in "biuf" or is_lazy(data) or is_xarray(data)
    dtype = _series(header(data), column).dtype
    return dtype.is_numeric() or dtype == nw.Boolean


def _is_missing(value: Any) -> bool:
    pandas = get_pandas()
    return bool(pandas.isna(value)) if pandas else value is None or value != value


def _text(value: Any) -> str:
    """1 and 1.0 are one level, since a gap turns a column of whole numbers into floats."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
