"""This module returns results as data frames, with the row labels and the types of the input."""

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
    """Return the values as an in-memory frame if `as_frame` is set, and otherwise unchanged.

    `names` are the column names, and `like` is the user's input. The frame is in Polars if `like`
    is. Otherwise it is in pandas, with any row labels of `like`, unless that is a Dask frame whose
    rows have no fixed order.
    """
    if not as_frame:
        return values
    if _is_polars(like):
        unique: dict[str, None] = {}
        # Polars refuses repeated names, so one that X and y share gets the suffix of Polars' joins.
        for name in map(str, names):
            unique[name + "_right" * (name in unique)] = None
        return nw.from_numpy(np.asarray(values), list(unique), backend="polars").to_native()
    import pandas as pd

    index = row_labels(like)
    if is_lazy_frame(like):
        from .lazy import indexes, shuffles

        index = indexes([like])[0] if like.known_divisions or not shuffles(like) else None
    return pd.DataFrame(np.asarray(values), index=index, columns=pd.Index(list(names)))


def in_memory(**tables: Any) -> list[Any]:
    """Check that the tables' row labels match, and return them with any Dask frames computed.

    The keywords name the tables in error messages.
    """
    check_indexes_match(list(tables.values()), list(tables))
    if not any(map(is_lazy_frame, tables.values())):
        return list(tables.values())
    from .lazy import computed

    return computed(list(tables.values()))


def with_level_names(frame: Any, schema: Schema) -> Any:
    """Replace level numbers with level names, in place, in X's unordered categorical columns."""
    for position in (each for each in schema.unordered if each < schema.n_inputs):
        names = np.array(schema.x_levels[position], dtype=object)
        _replace(frame, position, names[np.asarray(_column(frame, position), int)].tolist())
    return frame


def filled_input(values: np.ndarray, schema: Schema, tables: Sequence[Any], as_frame: bool) -> Any:
    """Return the user's X, followed by any y, with the imputed values filled in.

    `values` is the imputed table as `Schema.as_input` returns it, and `tables` holds the original X
    and any y. Columns in no view are copied from those; in an array, they are NaN unless numeric.
    """
    X, used = tables[0], set(schema.positions.tolist())
    if not as_frame:
        for column in set(range(schema.n_inputs)) - used:
            values[:, column] = next(read_numbers(X, [column]), np.nan)
        return values
    names = schema.input_names + schema.own_names(1) * (len(tables) > 1)
    result, position = labelled(values, names, X, True), 0
    for table in (_frame_like(as_columns(each, "X", allow_1d=True), X) for each in tables):
        for column in range(table.shape[1]):
            own = _column(table, column)
            if position in used:
                own = _filled(table, column, values[:, position], schema.levels_at(position))
            _replace(result, position, own)
            position += 1
    if is_pandas_like_dataframe(X):  # pandas' column labels need not be text, so restore them
        result.columns = X.columns.append(result.columns[X.shape[1] :]) if tables[1:] else X.columns
    return result


def _filled(frame: Any, column: int, numbers: np.ndarray, levels: list[str] | None) -> Any:
    """Return a column with its missing cells filled from `numbers`, in its own type if possible.

    If the column has `levels`, the numbers are level numbers. A numeric column is returned as
    floats, unless it has an integer or boolean type that allows missing values and all the numbers
    are whole.
    """
    own = _column(frame, column)
    if levels is None:
        is_kept = _is_polars(frame) or not isinstance(own.dtype, np.dtype)
        dtype = nw.from_native(own, series_only=True).dtype
        is_whole = (dtype.is_integer() or dtype == nw.Boolean) and (numbers % 1 == 0).all()
        return _series_like(own, numbers.astype(int), dtype) if is_kept and is_whole else numbers
    codes, values = factorized(frame, column)
    declared = list(getattr(own.dtype, "categories", []))
    by_text = {text_of(each): each for each in [*declared, *values]}
    choices = [by_text.get(level, level) for level in levels]
    cells = [values[a] if a >= 0 else choices[int(b)] for a, b in zip(codes, numbers, strict=True)]
    lacks_some = len(declared) and not set(cells).issubset(declared)
    if _is_polars(frame):
        dtype = nw.from_native(own, series_only=True).dtype
        return _series_like(
            own,
            list(map(text_of, cells)),
            nw.String() if lacks_some or dtype.is_numeric() else dtype,
        )
    import pandas as pd

    if isinstance(own.dtype, pd.ArrowDtype):  # Arrow keeps levels in the values, not in the type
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


def _series_like(own: Any, cells: Any, dtype: Any) -> Any:
    """Return the cells as a series of the same library as `own`.

    Its type is `dtype` in Polars, and that of `own` in pandas.
    """
    if _is_polars(own):
        return nw.new_series("", cells, backend="polars").cast(dtype).to_native()
    return type(own)(cells).astype(own.dtype)


def _frame_like(table: Any, like: Any) -> Any:
    """Convert a table to a Polars frame if `like` is in Polars, and otherwise to a pandas frame."""
    if _is_polars(like):
        import polars as pl

        return pl.DataFrame(table if is_frame(table) else np.asarray(densified(table)))
    return to_pandas(table)


def _is_polars(data: Any) -> bool:
    return is_instance(data, "polars", "DataFrame", "Series")


def _column(frame: Any, column: int) -> Any:
    """Return the column at this position of a pandas or Polars frame, as a series."""
    return frame.to_series(column) if _is_polars(frame) else frame.iloc[:, column]


def _replace(frame: Any, column: int, cells: Any) -> None:
    """Overwrite one column of a pandas or Polars frame, in place."""
    if _is_polars(frame):
        frame.replace_column(column, type(frame[:, column])(frame.columns[column], cells))
    else:
        frame.isetitem(column, copy(getattr(cells, "array", cells)))
