"""Arrays, data frames and Dask collections, seen as numeric columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing, check_array


def is_lazy(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and getattr(data, "ndim", 2) == 2  # a Dask Series has them too


def header(data: Any) -> Any:
    """Something with the same columns, from which scikit-learn can read their names."""
    return data._meta if is_lazy(data) and is_frame(data) else data


def column_names(data: Any) -> list[Any] | None:
    if not is_frame(data):
        return None
    return list(getattr(data, "column_names", None) or data.columns)  # Arrow has the former


def column_label(names: Sequence[Any] | None, index: int, owner: str) -> str:
    return f"column {index if names is None else names[index]!r} of {owner}"


def as_columns(data: Any, name: str, *, allow_1d: bool = False, min_rows: int = 1) -> Any:
    """A data frame or a 2-D array, whose cells are neither copied nor converted yet."""
    if issparse(data):
        raise TypeError(
            f"Sparse data was passed for {name}, but dense data is required: centring and "
            f"undistorting fill in the zeros. Select the columns you need, then use .toarray()."
        )
    if isinstance(data, list | tuple) and any(np.ndim(item) == 2 for item in data[:1]):
        raise ValueError(
            f"{name} is a list of tables, which scikit-learn would split along the wrong axis. "
            "Use `X, widths = stack_views(tables)` and pass `views=widths` to the estimator."
        )
    if allow_1d and hasattr(data, "to_frame") and not is_frame(data):
        data = data.to_frame()
    if hasattr(data, "collect"):
        raise TypeError(f"{name} is a lazy Polars frame. Call .collect() on it first.")
    if is_lazy(data):
        if is_frame(data):
            return data
        data = data[:, None] if allow_1d and data.ndim == 1 else data
        if data.ndim != 2:
            raise ValueError(f"{name} must have 2 dimensions, but has {data.ndim}. Reshape it.")
        return data
    if is_frame(data) and data.shape[0] >= min_rows and data.shape[1]:
        return data
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    if allow_1d and not is_frame(data) and (data := np.asarray(data)).ndim == 1:
        data = data[:, None]
    return check_array(
        data, dtype=None, ensure_all_finite=False, ensure_min_samples=min_rows, input_name=name
    )


def n_columns(data: Any) -> int:
    return len(data.columns) if is_frame(data) else data.shape[1]


def numeric_columns(data: Any, columns: np.ndarray, name: str) -> tuple[Any, np.ndarray]:
    """A numeric array that holds the given columns, and where they are in it."""
    if is_lazy(data):
        return _lazy_numeric_columns(data, columns, name)
    if not is_frame(data) and data.dtype.kind in "biuf":
        return data, columns
    try:
        return _to_float(data, columns), np.arange(len(columns))
    except (TypeError, ValueError):
        for column in columns:
            try:
                _to_float(data, np.array([column]))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{error}\n{_not_numeric(data, column, name)}") from error
        raise


def _to_float(data: Any, columns: np.ndarray) -> np.ndarray:
    whole = np.array_equal(columns, range(n_columns(data)))
    selected = data if whole else _safe_indexing(data, columns.tolist(), axis=1)
    for dtype in getattr(selected, "dtypes", [getattr(selected, "dtype", None)]):
        if getattr(dtype, "kind", "") in ("M", "m", "c") or getattr(dtype, "is_temporal", bool)():
            raise TypeError("Dates, durations and complex numbers are not supported.")
    if hasattr(selected, "iloc"):
        if any(
            dtype.kind == "O" for dtype in selected.dtypes
        ):  # may hold pandas.NA, which float() refuses
            selected = selected.astype(object).where(selected.notna(), np.nan)
        return selected.to_numpy(dtype=np.float64, na_value=np.nan)
    return check_array(selected, dtype=np.float64, ensure_all_finite=False)


def _lazy_numeric_columns(data: Any, columns: np.ndarray, name: str) -> tuple[Any, np.ndarray]:
    dtypes = list(data.dtypes) if is_frame(data) else [data.dtype] * data.shape[1]
    for column in columns:
        if dtypes[column].kind not in "biuf":
            raise TypeError(_not_numeric(data, column, name))
    if is_frame(data):
        selected = data.iloc[:, columns.tolist()].astype(np.float64)
        return selected.to_dask_array(lengths=True), np.arange(len(columns))
    return (data[:].compute_chunk_sizes() if np.isnan(data.shape[0]) else data), columns


def _not_numeric(data: Any, column: int, name: str) -> str:
    return (
        f"The values in {column_label(column_names(data), int(column), name)} are text or "
        "otherwise not numbers. Convert that column, or leave it out of the views."
    )


def check_lengths_match(tables: Sequence[Any], names: Sequence[str]) -> None:
    """Refuse tables of different lengths."""
    for table, name in zip(tables[1:], names[1:], strict=True):
        if table.shape[0] != tables[0].shape[0]:
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: {name} has "
                f"{table.shape[0]} rows, but {names[0]} has {tables[0].shape[0]}. Align their "
                "lengths so that each row describes the same sample, as with "
                "`a, b = a.align(b, join='inner', axis=0)` in pandas."
            )


def check_indexes_match(tables: Sequence[Any], names: Sequence[str]) -> None:
    """Refuse pandas tables of one length whose rows carry different labels."""
    indexed = [
        (table.index, name)
        for table, name in zip(tables, names, strict=True)
        if hasattr(table, "iloc") and not is_lazy(table)
    ]
    for index, name in indexed[1:]:
        reference, reference_name = indexed[0]
        if len(index) == len(reference) and not index.equals(reference):
            how = "is ordered differently from" if index.isin(reference).all() else "differs from"
            raise ValueError(
                f"The index of {name} {how} that of {reference_name}, so their rows may not "
                "describe the same samples. Align them with `b.reindex(a.index)`, or drop the "
                "index with `.reset_index(drop=True)` if the rows already match."
            )
