"""Columns of text or categories, read as the numbers of their levels. They match by their text."""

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
BOOLEANS = {"False": 0.0, "True": 1.0}  # as Dask rewrites a column of them that has gaps


class Levels(NamedTuple):
    names: list[str]
    is_unordered: bool = False  # and in a view, where it becomes an indicator per level
    is_covariate: bool = False


class _Survey(NamedTuple):
    """What one column of some rows holds."""

    values: set[str]
    n_seen: int
    is_categorical: bool
    has_text: bool
    orders: list[list[str]]  # that its chunks declare; none if it is unordered


def find_levels(data: Any, columns: Iterable[int], name: str) -> dict[int, Levels]:
    """Of those columns of a view that hold text or categories."""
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
    """The levels that occur in those of the columns that hold text or categories."""
    return {
        column: in_natural_order(survey.values)
        for column, survey in _surveys(data, columns).items()
        if survey.is_categorical or survey.has_text
    }


def declared_levels(labels: Any) -> list[str] | None:
    """Return all the levels of a categorical series, in its order; None for any other labels."""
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
    return sorted(names, key=_by_number)


def level_numbers(data: Any, column: int, levels: Levels, label: str) -> np.ndarray:
    """Each cell's place among the levels; NaN where it is missing."""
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
    """Each cell's place among the values that occur, or -1 if it is missing; and those values."""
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
    """1 and 1.0 are one level, since a gap turns a column of whole numbers into floats."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _surveys(data: Any, columns: Iterable[int]) -> dict[int, _Survey]:
    """Of the columns whose type is not a number's."""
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
    return _Survey(
        set().union(*(each.values for each in parts)),
        sum(each.n_seen for each in parts),
        any(each.is_categorical for each in parts),
        any(each.has_text for each in parts),
        [order for each in parts for order in each.orders],
    )


def _declared_orders(frame: Any, column: int) -> list[list[Any]] | None:
    """None unless the column's type is categorical."""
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
    """Each file or chunk may list only the levels that it has."""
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
    """Text that is all numbers is read as those."""
    words = sorted(each for each in survey.values if _by_number(each)[0])
    numbers = survey.values - {*words, "nan"}
    if survey.has_text and 0 < len(words) <= len(numbers):
        raise ValueError(
            f"The values in {label} are numbers mixed with text, such as {words[0]!r}. Replace "
            "that text with a number or NaN; or, if they are all levels, make it a category."
        )
    return survey.has_text and bool(words)


def _by_number(text: str) -> tuple[bool, float, str]:
    """A key that sorts numbers by their size, and then words."""
    try:
        return False, np.nan_to_num(float(BOOLEANS.get(text, text))), text
    except ValueError:
        return True, 0.0, text


def _as_pandas_wrote_it(data: Any, column: int) -> tuple[Any, int]:
    """Turn an Arrow column of pandas' bins or periods back into those, and leave any other."""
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
    if is_pandas_like_dataframe(frame):  # whose names may repeat, which narwhals refuses
        return nw.from_native(frame.iloc[:, column], series_only=True)
    return nw.from_native(frame, eager_only=True)[:, column]


def _cells(array: Any, column: int) -> list[Any]:
    return densified(array[:, [column]])[:, 0].tolist()


def _has_numeric_type(data: Any) -> list[bool]:
    """Per column."""
    if not is_frame(data):
        return [data.dtype.kind not in "OUST" or is_lazy(data)] * data.shape[1]
    if is_pandas_like_dataframe(frame := header(data)):
        return [dtype.kind in "biufcmM" for dtype in frame.dtypes]
    dtypes = nw.from_native(frame, eager_only=True).schema.dtypes()
    return [each.is_numeric() or each.is_temporal() or each == nw.Boolean for each in dtypes]


def _is_missing(value: Any) -> bool:
    """Also a blank, which some readers of CSV keep where others give NaN."""
    if isinstance(value, str):
        return not value
    pandas = get_pandas()
    return pandas.isna(value) is True if pandas else value is None or value != value
