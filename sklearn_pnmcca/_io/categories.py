"""This module reads columns of text or categories as level numbers.

A level is one of a column's categories, and its number is its index in the column's list of levels.
Levels are matched by their text, so a column's type may differ from one call to the next.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import get_pandas, is_pandas_like_dataframe

from .._utils.runtime import warn
from ..exceptions import ExtrapolationWarning
from .containers import (
    as_columns,
    column_label,
    column_names,
    densified,
    header,
    is_frame,
    is_instance,
    is_lazy,
    is_lazy_frame,
    is_xarray,
)

UNSEEN = -1  # the number of a level that fit did not see
# Dask rewrites a boolean column that has missing values as text, which must be read back.
BOOLEANS = {"False": 0.0, "True": 1.0}


class Levels(NamedTuple):
    """Hold the names of one column's levels, in order, and how the column is used."""

    names: list[str]
    is_unordered: bool = False  # true only in a view, where each level gets an indicator column
    is_covariate: bool = False


class _Survey(NamedTuple):
    """Summarise the values and the type of one column, in a whole table or in one partition."""

    values: set[str]  # the distinct values, as text
    n_seen: int  # the number of cells that are not missing
    is_categorical: bool
    has_text: bool
    orders: list[list[str]]  # the order of levels that each chunk declares; empty if unordered


def find_levels(data: Any, columns: Iterable[int], name: str) -> dict[int, Levels]:
    """Return the levels of each of these view columns that holds text or categories.

    Text that consists only of numbers has no levels. An unordered column is refused as a likely ID
    if its levels number more than half of its observed cells. `name` is what messages call the
    data, such as "X".
    """
    found = {}
    for column, survey in _surveys(data, columns).items():
        label = column_label(column_names(data), column, name)
        if survey.orders:
            found[column] = Levels(_merged_order(survey.orders, label))
        elif survey.values and (survey.is_categorical or _holds_words(survey, label)):
            if 2 * len(survey.values) > survey.n_seen > 1:
                raise TypeError(
                    f"The text or categories in {label} have {len(survey.values)} levels in "
                    f"{survey.n_seen} rows, as an ID would. Leave that column out, or merge its "
                    "levels. An ID of subjects belongs in `groups`."
                )
            found[column] = Levels(in_natural_order(survey.values), True)
    return found


def covariate_levels(data: Any, columns: Iterable[int]) -> dict[int, list[str]]:
    """Return the levels that occur in each of these covariates that holds text or categories."""
    return {
        column: in_natural_order(survey.values)
        for column, survey in _surveys(data, columns).items()
        if survey.is_categorical or survey.has_text
    }


def declared_levels(labels: Any) -> list[str] | None:
    """Return the levels of a categorical series, in order, or None for any other labels.

    Levels that the series' type lists are included even if no row has them.
    """
    if (categories := getattr(getattr(labels, "dtype", None), "categories", None)) is not None:
        return list(map(text_of, categories))
    if not is_frame(frame := as_columns(labels, "labels", allow_1d=True)):
        return None
    if (survey := _surveys(frame, [0]).get(0)) is None or not survey.is_categorical:
        return None
    return (
        _merged_order(survey.orders, "labels") if survey.orders else in_natural_order(survey.values)
    )


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort level names: numbers first, by their size, and then words."""
    return sorted(names, key=_by_number)


def level_numbers(data: Any, column: int, levels: Levels, label: str) -> np.ndarray:
    """Return the level number of each cell of a column, with NaN where the cell is missing.

    A level that `fit` did not see is an error in an ordered column of a view. Elsewhere it gets the
    number `UNSEEN`, with a warning. `label` names the column in those messages.
    """
    codes, values = factorized(data, column)
    places = {level: place for place, level in enumerate(levels.names)}
    numbers = np.array([*(places.get(text_of(each), UNSEEN) for each in values), np.nan])[codes]
    if len(rows := np.flatnonzero(numbers == UNSEEN)):
        found = (
            f"Row {rows[0]} has the level {text_of(values[codes[rows[0]]])!r} in {label}, which "
            f"fit did not see; it saw {levels.names[:10]}."
        )
        if not (levels.is_unordered or levels.is_covariate):
            raise ValueError(f"{found} Refit with such rows, or leave them out.")
        fate = "adjusted as the average level" if levels.is_covariate else "read as gaps"
        warn(
            f"{found} The {len(rows)} cell(s) with a new level there are {fate}.",
            ExtrapolationWarning,
        )
    return numbers


def factorized(data: Any, column: int) -> tuple[np.ndarray, list[Any]]:
    """Return an integer code for each cell of a column, and the distinct values that they index.

    A missing cell has the code -1.
    """
    data, column = _as_pandas_wrote_it(data, column)
    if is_pandas_like_dataframe(data):
        codes, uniques = data.iloc[:, column].factorize()
        values = uniques.tolist()
    else:
        cells = _series(data, column).to_list() if is_frame(data) else _cells(data, column)
        places: dict[Any, int] = {}
        codes = np.array([places.setdefault(each, len(places)) for each in cells], dtype=int)
        values = list(places)
    is_seen = np.array([not _is_missing(each) for each in values], dtype=bool)
    renumbered = np.r_[np.where(is_seen, is_seen.cumsum() - 1, -1), -1]
    return renumbered[codes], [each for each, seen in zip(values, is_seen, strict=True) if seen]


def text_of(value: Any) -> str:
    """Return the text by which a value is matched to a level.

    1 and 1.0 are one level, since a missing value turns a column of integers into floats.
    """
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _surveys(data: Any, columns: Iterable[int]) -> dict[int, _Survey]:
    """Summarise each of these columns whose type is not numeric, keyed by its position."""
    data = data.data if is_xarray(data) else data
    is_numeric = _has_numeric_type(data)
    asked = [column for column in columns if not is_numeric[column]]
    if not (asked and is_lazy_frame(data)):
        return {column: _survey(data, column) for column in asked}
    from .lazy import map_partitions

    parts = map_partitions(data.iloc[:, asked], lambda part: _surveys(part, range(len(asked))))
    return {
        column: _merged([part[place] for part in parts if place in part])
        for place, column in enumerate(asked)
    }


def _survey(data: Any, column: int) -> _Survey:
    """Summarise the values and the type of one column of an in-memory table."""
    try:
        codes, values = factorized(data, column)
    except TypeError:  # cells such as lists, which are refused when they are read as numbers
        return _Survey(set(), 0, False, False, [])
    orders = _declared_orders(data, column) if is_frame(data) else None
    return _Survey(
        set(map(text_of, values)),
        int((codes >= 0).sum()),
        orders is not None,
        any(isinstance(each, str) for each in values),
        [[text_of(each) for each in order if not _is_missing(each)] for order in orders or ()],
    )


def _merged(parts: Sequence[_Survey]) -> _Survey:
    """Combine the summaries of one column's partitions."""
    return _Survey(
        set().union(*(each.values for each in parts)),
        sum(each.n_seen for each in parts),
        any(each.is_categorical for each in parts),
        any(each.has_text for each in parts),
        [order for each in parts for order in each.orders],
    )


def _declared_orders(frame: Any, column: int) -> list[list[Any]] | None:
    """Return the orders of levels that a column's type declares, one per chunk in Arrow.

    The list is empty for an unordered categorical column, and None is returned for a column that is
    not categorical.
    """
    series = _series(*_as_pandas_wrote_it(frame, column))
    if series.dtype not in (nw.Categorical, nw.Enum):
        return None
    if is_instance(series.to_native(), "polars", "Series"):
        return [list(series.dtype.categories)] if isinstance(series.dtype, nw.Enum) else []
    if hasattr(dtype := getattr(series.to_native(), "dtype", None), "categories"):
        return [dtype.categories.tolist()] * dtype.ordered  # type: ignore[union-attr]
    import pyarrow as pa

    cells = series.to_native() if dtype is None else pa.table({"": series.to_native()})[0]
    return [each.dictionary.to_pylist() for each in cells.chunks] * cells.type.ordered


def _merged_order(orders: list[list[str]], label: str) -> list[str]:
    """Return the one order of all levels that the chunks' orders imply, or raise an error.

    The orders must be merged because each file or chunk may list only the levels that it has.
    """
    steps, sorter = set(chain(*map(pairwise, orders))), TopologicalSorter[str]()
    for level in chain(*orders):
        sorter.add(level)
    for low, high in steps:
        sorter.add(high, low)
    with suppress(CycleError):
        if steps.issuperset(pairwise(merged := list(sorter.static_order()))):
            return merged
    raise ValueError(
        f"The chunks of {label} do not agree on one order of its levels. Give it that order, as "
        "with .astype(pandas.CategoricalDtype(levels, ordered=True))."
    )


def _holds_words(survey: _Survey, label: str) -> bool:
    """Return whether a column holds text that cannot be read as numbers.

    A column with some words, and at least as many distinct numbers, is refused: it is probably a
    numeric column with stray text.
    """
    words = sorted(each for each in survey.values if _by_number(each)[0])
    numbers = survey.values - {*words, "nan"}
    if survey.has_text and 0 < len(words) <= len(numbers):
        raise ValueError(
            f"The values in {label} are numbers mixed with text, such as {words[0]!r}. Replace "
            "that text with a number or NaN; or, if they are all levels, make it a category."
        )
    return survey.has_text and bool(words)


def _by_number(text: str) -> tuple[bool, float, str]:
    """Return a key that sorts numbers by their size, and words after them.

    The key's first item is true if the text is not a number.
    """
    try:
        return False, np.nan_to_num(float(BOOLEANS.get(text, text))), text
    except ValueError:
        return True, 0.0, text


def _as_pandas_wrote_it(data: Any, column: int) -> tuple[Any, int]:
    """Convert an Arrow column of pandas' intervals or periods back to a pandas categorical.

    Return a table and the column's position in it. For any other column, those are the arguments.
    """
    is_table = is_instance(data, "pyarrow", "Table")
    if not (is_table or is_pandas_like_dataframe(data)):
        return data, column
    cells = data[column] if is_table else data.iloc[:, column]
    if "values=extension<pandas." not in str(cells.type if is_table else cells.dtype):
        return data, column
    import pandas as pd
    import pyarrow as pa

    parts = [
        pd.Categorical.from_codes(
            each.indices.fill_null(-1), each.dictionary.to_pandas(), each.type.ordered
        )
        for each in pa.table({"": cells})[0].chunks
    ]
    return pd.DataFrame({"": pd.api.types.union_categoricals(parts)}), 0


def _series(frame: Any, column: int) -> nw.Series:
    """Return one column of an in-memory frame as a narwhals series."""
    if is_pandas_like_dataframe(frame):  # whose names may repeat, which narwhals refuses
        return nw.from_native(frame.iloc[:, column], series_only=True)
    return nw.from_native(frame, eager_only=True)[:, column]


def _cells(array: Any, column: int) -> list[Any]:
    """Return one column of a dense or sparse array as a list of Python values."""
    return densified(array[:, [column]])[:, 0].tolist()


def _has_numeric_type(data: Any) -> list[bool]:
    """Return, per column, whether its type rules out text and categories.

    Booleans, dates and every Dask array count as numeric here.
    """
    if not is_frame(data):
        return [data.dtype.kind not in "OUST" or is_lazy(data)] * data.shape[1]
    if is_pandas_like_dataframe(frame := header(data)):
        return [dtype.kind in "biufcmM" for dtype in frame.dtypes]
    dtypes = nw.from_native(frame, eager_only=True).schema.dtypes()
    return [each.is_numeric() or each.is_temporal() or each == nw.Boolean for each in dtypes]


def _is_missing(value: Any) -> bool:
    """Return whether a value is missing.

    Empty text counts as missing, since some CSV readers keep it where others give NaN.
    """
    if isinstance(value, str):
        return not value
    pandas = get_pandas()
    return pandas.isna(value) is True if pandas else value is None or value != value
