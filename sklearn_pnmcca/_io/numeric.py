"""This module converts the columns of arrays and data frames to floats."""

from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import get_pandas, is_pandas_like_dataframe
from scipy.sparse import csc_array, hstack
from sklearn.utils import check_array

from .categories import BOOLEANS, Levels, level_numbers
from .containers import column_label, column_names, is_frame, is_lazy, is_lazy_frame, is_xarray

STRIP_WIDTH = 32  # the number of columns of a sparse frame that are made dense at one time


def numeric_columns(
    data: Any,
    columns: np.ndarray,
    name: str,
    levels: dict[int, Levels] | None = None,
    *,
    paired: bool = False,
) -> tuple[Any, np.ndarray]:
    """Return a numeric array that holds the given columns, and their positions in it.

    `levels` gives the categories of each categorical column, which is read as the index of each
    cell's category. `name` is what messages call the data. `paired` says that the rows will be
    matched with another table's by position.
    """
    cells, levels = data.data if is_xarray(data) else data, levels or {}
    if is_lazy(cells):
        return _lazy_columns(cells, columns, name, levels, paired)
    if not levels and not is_frame(cells) and cells.dtype.kind in "biuf":
        return cells, columns
    convert = _to_sparse if _has_sparse_columns(cells) else to_float
    return convert(cells, columns, name, levels), np.arange(len(columns))


def _lazy_columns(
    data: Any, columns: np.ndarray, name: str, levels: dict[int, Levels], paired: bool
) -> tuple[Any, np.ndarray]:
    """Return a Dask array of floats that holds the given columns, and their positions in it."""
    from .lazy import array_of_floats, frame_as_array

    dtypes = list(data.dtypes) if is_lazy_frame(data) else [data.dtype] * data.shape[1]
    for column in columns:
        if dtypes[column].kind in "cmM" and column not in levels:
            raise TypeError(not_numeric(data, column, name))
    if not is_lazy_frame(data):
        if levels:
            raise TypeError(f"fit saw categories, so {name} must be a frame and not a Dask array.")
        return array_of_floats(data), columns
    if data.columns.is_unique:  # the other columns need not be read
        levels = {new: levels[old] for new, old in enumerate(columns) if old in levels}
        data, columns = data[list(data.columns[columns])], np.arange(len(columns))
    convert = partial(to_float, columns=columns, name=name, levels=levels)
    return frame_as_array(data, convert, len(columns), paired), np.arange(len(columns))


def _has_sparse_columns(data: Any) -> bool:
    """Return whether the data is a pandas frame with at least one sparse column."""
    pandas = get_pandas()
    is_pandas = pandas is not None and isinstance(data, pandas.DataFrame)
    return is_pandas and any(isinstance(dtype, pandas.SparseDtype) for dtype in data.dtypes)


def _to_sparse(frame: Any, columns: np.ndarray, name: str, levels: dict[int, Levels]) -> Any:
    """Convert columns of a sparse pandas frame to a CSR array, a few columns at a time."""
    strips = np.array_split(columns, -(-len(columns) // STRIP_WIDTH))
    return hstack([csc_array(to_float(frame, each, name, levels)) for each in strips]).tocsr()


def to_float(data: Any, columns: np.ndarray, name: str, levels: dict[int, Levels]) -> np.ndarray:
    """Return columns of an in-memory table as floats, with level numbers for those in `levels`."""
    has_levels = np.isin(columns, list(levels))
    if not has_levels.any():
        return _numbers_or_named_error(data, columns, name)
    result, names = np.empty((data.shape[0], len(columns))), column_names(data)
    if not has_levels.all():
        result[:, ~has_levels] = _numbers_or_named_error(data, columns[~has_levels], name)
    for place, column in zip(np.flatnonzero(has_levels), columns[has_levels].tolist(), strict=True):
        label = column_label(names, column, name)
        result[:, place] = level_numbers(data, column, levels[column], label)
    return result


def _numbers_or_named_error(data: Any, columns: np.ndarray, name: str) -> np.ndarray:
    """Convert columns to floats, or raise an error that names the first column that fails."""
    try:
        return _numbers(data, columns)
    except (TypeError, ValueError):
        for column in columns:
            try:
                _numbers(data, np.array([column]))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{error}\n{not_numeric(data, column, name)}") from error
        raise


def _numbers(data: Any, columns: np.ndarray) -> np.ndarray:
    """Convert columns to floats, with NaN for missing values. Refuse dates and complex numbers."""
    chosen = slice(None) if np.array_equal(columns, range(data.shape[1])) else columns.tolist()
    if is_pandas_like_dataframe(data):  # narwhals would convert its blocks column by column
        frame = data.iloc[:, chosen]
        kinds = {dtype.kind for dtype in frame.dtypes}
        _refuse_dates(not kinds.isdisjoint("Mmc"))
        if "O" not in kinds:
            return frame.to_numpy(dtype=np.float64, na_value=np.nan)
        cells = frame.to_numpy(dtype=object)
    elif is_frame(data):
        frame = nw.from_native(data, eager_only=True)[:, chosen]
        _refuse_dates(any(dtype.is_temporal() for dtype in frame.schema.values()))
        numbers = nw.selectors.numeric() | nw.selectors.boolean()
        is_arrow = frame.implementation.is_pyarrow()  # Arrow's cast refuses to round an integer
        cells = (frame if is_arrow else frame.with_columns(numbers.cast(nw.Float64))).to_numpy()
    else:
        cells = data[:, chosen]
        _refuse_dates(cells.dtype.kind in "Mmc")
    if cells.dtype == object and (pandas := get_pandas()):
        cells = np.where(pandas.isna(cells), np.nan, cells)  # float() refuses pandas.NA
    for text, number in BOOLEANS.items() if cells.dtype == object else ():
        cells = np.where(cells == text, number, cells)
    return check_array(cells, dtype=np.float64, ensure_all_finite=False, ensure_min_samples=0)


def _refuse_dates(found: bool) -> None:
    """Raise a TypeError if dates, durations or complex numbers were `found`."""
    if found:
        raise TypeError("Dates, durations and complex numbers are not supported.")


def not_numeric(data: Any, column: int, name: str) -> str:
    """Return the error message for a column that is not numeric."""
    return (
        f"The values in {column_label(column_names(data), int(column), name)} are text or "
        "otherwise not numbers, where numbers are needed. Convert that column (a date to days, "
        "say), or leave it out."
    )
