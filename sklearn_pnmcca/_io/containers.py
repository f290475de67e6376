"""This module gives uniform access to the columns of arrays, data frames and Dask collections."""

import sys
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import (
    is_into_dataframe,
    is_into_series,
    is_pandas_like_dataframe,
    is_pandas_like_series,
)
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_array


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """Test for an instance of an optional library's classes, without importing the library."""
    library = sys.modules.get(module)
    return library is not None and any(isinstance(data, getattr(library, c)) for c in classes)


def is_lazy_frame(data: Any) -> bool:
    """Return whether the data is a Dask DataFrame or Series."""
    return is_instance(data, "dask.dataframe", "DataFrame", "Series")


def is_lazy(data: Any) -> bool:
    """Return whether the data is a Dask array, DataFrame or Series."""
    return is_instance(data, "dask.array", "Array") or is_lazy_frame(data)


def is_xarray(data: Any) -> bool:
    return is_instance(data, "xarray", "DataArray")


def is_frame(data: Any) -> bool:
    """Return whether the data is a data frame, either in memory or in Dask."""
    return is_into_dataframe(data) or (is_lazy_frame(data) and data.ndim == 2)


def header(data: Any) -> Any:
    """Return an in-memory object with the data's columns, whose names scikit-learn can read.

    That is an empty pandas frame for a Dask frame, and the data itself otherwise.
    """
    return data._meta if is_lazy_frame(data) else data


def column_names(data: Any) -> list[Any] | None:
    """Return the column labels of a frame or an xarray, or None if the data has none."""
    data = header(data)
    if is_xarray(data):
        labels = data.indexes.get(data.dims[1])
        return None if labels is None else list(labels)
    if is_pandas_like_dataframe(data):  # pandas allows repeated names; narwhals does not
        return list(data.columns)
    return nw.from_native(data, eager_only=True).columns if is_frame(data) else None


def column_label(names: Sequence[Any] | None, index: int, owner: str) -> str:
    """Return how a message names a column of the argument `owner`, as in "column 'age' of X"."""
    return f"column {index if names is None else names[index]!r} of {owner}"


def n_columns(data: Any) -> int:
    return header(data).shape[1]


def as_columns(data: Any, name: str, *, allow_1d: bool = False, min_rows: int = 1) -> Any:
    """Check the input's shape, and return it as a data frame or a 2-D array.

    The cells are not yet converted to floats, and a frame or a dense array is not copied unless it
    is masked. `name` is what messages call the input. With `allow_1d`, a 1-D input becomes one
    column. `min_rows` is not checked for Dask or xarray input.
    """
    if issparse(data):
        data = csr_array(data.reshape(-1, 1) if allow_1d and data.ndim == 1 else data)
        return check_array(data, "csr", ensure_all_finite=False, ensure_min_samples=min_rows)
    if isinstance(data, list | tuple) and any(np.ndim(item) == 2 for item in data[:1]):
        raise ValueError(
            f"{name} is a list of tables, which scikit-learn would split along the wrong axis. "
            "Use `X, widths = stack_views(tables)` and pass `views=widths` to the estimator."
        )
    if isinstance(data, list | tuple) and np.asarray(data).dtype.kind == "U":
        data = np.array(data, dtype=object)  # so that its numbers and NaNs do not become text too
    if allow_1d:
        data = _as_one_column(data)
    if is_lazy(data) or is_xarray(data):
        if data.ndim != 2:
            raise ValueError(f"{name} must have 2 dimensions, but has {data.ndim}. Reshape it.")
        return data
    if is_frame(data):
        if data.shape[0] >= min_rows and data.shape[1]:
            return data
    elif isinstance(nw.from_native(data, pass_through=True), nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Call .collect() on it first, or pass it to Dask.")
    return check_array(
        unmasked(data),
        dtype=None,
        ensure_all_finite=False,
        ensure_min_samples=min_rows,
        input_name=name,
    )


def _as_one_column(data: Any) -> Any:
    """Return a series or a 1-D array as a table of one column. Other input keeps its shape."""
    if is_pandas_like_series(header(data)):
        return data.to_frame()
    if is_into_series(data):
        return nw.from_native(data, series_only=True).to_frame().to_native()
    if is_xarray(data):
        return data.expand_dims("column", 1) if data.ndim == 1 else data
    if not is_lazy(data) and nw.from_native(data, pass_through=True) is data:
        data = np.asanyarray(data)
    return data[:, None] if getattr(data, "ndim", 2) == 1 else data


def densified(array: Any) -> Any:
    """Return a sparse array as a dense array. Other input is unchanged."""
    return array.toarray() if issparse(array) else array


def unmasked(array: Any) -> Any:
    """Return a masked array as floats, with NaN in the masked cells. Other input is unchanged."""
    return np.ma.filled(array.astype(float), np.nan) if np.ma.isMaskedArray(array) else array


def to_pandas(table: Any) -> Any:
    """Convert an in-memory frame or array to a pandas DataFrame."""
    import pandas as pd

    if is_frame(table) and not isinstance(table, pd.DataFrame):
        return nw.from_native(table, eager_only=True).to_pandas()
    return pd.DataFrame(table if is_frame(table) else np.asarray(densified(table)))


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """Return the rows at these positions of a frame, a series or an array, in the same type."""
    if is_pandas_like_dataframe(table) or is_pandas_like_series(table):
        return table.iloc[rows]
    if is_into_dataframe(table) or is_into_series(table):
        return nw.from_native(table, eager_only=True, allow_series=True)[rows].to_native()
    return table[rows]
