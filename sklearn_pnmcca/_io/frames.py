"""Results as data frames, with the row labels and the types of the input."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_like_dataframe

from .alignment import check_indexes_match, row_labels
from .categories import factorized, text_of
from .containers import as_columns, densified, is_frame, is_instance, is_lazy_frame, to_pandas
from .reading import read_numbers
from .schema import Schema


def labelled(values: Any, names: Sequence[str], like: Any, as_frame: bool) -> Any:
    """The values as they are; or a frame in memory, in Polars if `like` is and else in pandas."""
    if not as_frame:
        return values
    if _is_polars(like):
        unique: dict[str, None] = {}
        for name in map(str, names):  # one that X and y both have is marked as in Polars' joins
            unique[name + "_right" * (name in unique)] = None
        return nw.from_numpy(np.asarray(values), list(unique), backend="polars").to_native()
    import pandas as pd

    index = row_labels(like)
    if is_lazy_frame(like):
        from .lazy import indexes, shuffles

        index = indexes([like])[0] if like.known_divisions or not shuffles(like) else None
    return pd.DataFrame(np.asarray(values), index=index, columns=pd.Index(list(names)))


def in_memory(**tables: Any) -> list[Any]:
    """With any Dask frames computed, if their rows can be paired."""
    check_indexes_match(list(tables.values()), list(tables))
    if not any(map(is_lazy_frame, tables.values())):
        return list(tables.values())
    from .lazy import computed

    return computed(list(tables.values()))


def with_level_names(frame: Any, schema: Schema) -> Any:
    """A frame of X's columns, with unordered levels in place of their numbers."""
    for position in (each for each in schema.unordered if each < schema.n_inputs):
        names = np.array(schema.x_levels[position], dtype=object)
        _replace(frame, position, names[np.asarray(_column(frame, position), int)].tolist())
    return frame


def filled_input(values: np.ndarray, schema: Schema, tables: Sequence[Any], as_frame: bool) -> Any:
    """From `Schema.as_input` of the filled X and any y. Their other columns are as they were."""
    X, used = tables[0], set(schema.positions.tolist())
    if not as_frame:
        for column in set(range(schema.n_inputs)) - used:
            values[:, column] = next(read_numbers(X, [column]), np.nan)
        return values
    names = schema.input_names + schema.own_names(1) * (len(tables) > 1)
    result, position = labelled(values, names, X, True), 0
    for table in (_converted(as_columns(each, "X", allow_1d=True), X) for each in tables):
        for column in range(table.shape[1]):
            own = _column(table, column)
            if position in used:
                own = _filled(table, column, values[:, position], schema.levels_at(position))
            _replace(result, position, own)
            position += 1
    if is_pandas_like_dataframe(X):  # whose labels need not be text
        result.columns = X.columns.append(result.columns[X.shape[1] :]) if tables[1:] else X.columns
    return result


def _filled(frame: Any, column: int, numbers: np.ndarray, levels: list[str] | None) -> Any:
    """The column with its gaps filled, in its own type unless that is a plain number's."""
    own = _column(frame, column)
    if levels is None:
        is_kept = _is_polars(frame) or not isinstance(own.dtype, np.dtype)
        dtype = nw.from_native(own, series_only=True).dtype
        is_whole = (dtype.is_integer() or dtype == nw.Boolean) and (numbers % 1 == 0).all()
        return _like(own, numbers.astype(int), dtype) if is_kept and is_whole else numbers
    codes, values = factorized(frame, column)
    declared = list(getattr(own.dtype, "categories", []))
    by_text = {text_of(each): each for each in [*declared, *values]}
    choices = [by_text.get(level, level) for level in levels]
    cells = [values[a] if a >= 0 else choices[int(b)] for a, b in zip(codes, numbers, strict=True)]
    lacks_some = len(declared) and not set(cells).issubset(declared)
    if _is_polars(frame):
        dtype = nw.from_native(own, series_only=True).dtype
        return _like(
            own,
            list(map(text_of, cells)),
            nw.String() if lacks_some or dtype.is_numeric() else dtype,
        )
    import pandas as pd

    if isinstance(own.dtype, pd.ArrowDtype):  # whose levels lie in its values, and not in its type
        import pyarrow as pa

        plain = pa.table({"": own}).to_pandas(ignore_metadata=True)
        filled = pa.array(pd.Series(_filled(plain, 0, numbers, levels)))
        is_null = pa.types.is_null(own.dtype.pyarrow_dtype)
        return pd.arrays.ArrowExtensionArray(
            filled if is_null else filled.cast(own.dtype.pyarrow_dtype)
        )
    if lacks_some:
        return pd.Categorical(cells, list(dict.fromkeys(choices + declared)), own.dtype.ordered)
    is_empty = own.dtype.kind == "f" and not values
    return pd.Series(cells, dtype=object if is_empty else own.dtype)


def _like(own: Any, cells: Any, dtype: Any) -> Any:
    if _is_polars(own):
        return nw.new_series("", cells, backend="polars").cast(dtype).to_native()
    return type(own)(cells).astype(own.dtype)


def _converted(table: Any, like: Any) -> Any:
    """A frame of the kind that `labelled` gives."""
    if _is_polars(like):
        import polars as pl

        return pl.DataFrame(table if is_frame(table) else np.asarray(densified(table)))
    return to_pandas(table)


def _is_polars(data: Any) -> bool:
    return is_instance(data, "polars", "DataFrame", "Series")


def _column(frame: Any, column: int) -> Any:
    return frame.to_series(column) if _is_polars(frame) else frame.iloc[:, column]


def _replace(frame: Any, column: int, cells: Any) -> None:
    if _is_polars(frame):
        frame.replace_column(column, type(frame[:, column])(frame.columns[column], cells))
    else:
        frame.isetitem(column, copy(getattr(cells, "array", cells)))
