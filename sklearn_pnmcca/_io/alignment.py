"""This module checks that the rows of several tables describe the same samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_like_dataframe, is_pandas_like_series

from .containers import is_lazy_frame, is_xarray


def row_labels(data: Any) -> Any:
    """Return the pandas index of a pandas or xarray table, or None if it has none."""
    if is_xarray(data):
        return data.indexes.get(data.dims[0])
    return data.index if is_pandas_like_dataframe(data) or is_pandas_like_series(data) else None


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


def check_indexes_match(
    tables: Sequence[Any], names: Sequence[str], *, together: bool = True
) -> None:
    """Refuse tables of equal length whose rows carry different labels, or have no fixed order.

    A shuffled Dask frame has no fixed order. Frames that come from the same shuffle are accepted
    only if they will be computed `together`, since they then get the same order.
    """
    given = {name: table for name, table in zip(names, tables, strict=True) if table is not None}
    labels = {name: row_labels(table) for name, table in given.items()}
    if len(given) > 1 and any(map(is_lazy_frame, given.values())):
        labels = _with_lazy_labels(given, labels, together)
    indexed = [(index, name) for name, index in labels.items() if index is not None]
    for index, name in indexed[1:]:
        reference, reference_name = indexed[0]
        if len(index) == len(reference) and not _are_equal(index, reference):
            how = "is ordered differently from" if np.all(index.isin(reference)) else "differs from"
            raise ValueError(
                f"The index of {name} {how} that of {reference_name}, so their rows may not "
                "describe the same samples. Give one the other's index with `.reindex`, or drop "
                "the index with `.reset_index(drop=True)` if the rows already match."
            )


def _are_equal(first: Any, second: Any) -> bool:
    """Return whether two indexes hold the same labels, whatever their types or time zones.

    The units in which dates are stored do not matter either.
    """
    return first.equals(second) or first.astype(object).equals(second.astype(object))


def is_renumbered(X: Any, other: Any) -> bool:
    """Return whether X has pandas' default index, and some of its labels are not in the other's.

    A step of a Pipeline can renumber the rows of X, so the two are then paired by position.
    """
    own, labels = row_labels(X), row_labels(other)
    if own is None or labels is None:
        return False
    return np.array_equal(own, np.arange(len(own))) and not np.all(own.isin(labels))


def _with_lazy_labels(
    tables: dict[str, Any], labels: dict[str, Any], together: bool
) -> dict[str, Any]:
    """Add the Dask frames' row labels to `labels`. Refuse frames whose rows have no fixed order.

    Such frames are accepted if they come from one shuffle and will be computed `together`.
    """
    from .lazy import indexes, shuffles

    steps = {name: shuffles(table) for name, table in tables.items()}
    lazy = {name: table for name, table in tables.items() if is_lazy_frame(table)}
    labels = labels | dict(zip(lazy, indexes(list(lazy.values())), strict=True))
    if together and len(set(steps.values())) == 1:
        return labels
    for name, table in lazy.items():
        # Sorting by the index fixes the order, but not among ties.
        is_sorted = table.known_divisions and (labels[name] is None or labels[name].is_unique)
        if steps[name] and not is_sorted:
            raise ValueError(
                f"{name} is a Dask frame whose rows were merged, shuffled or sorted by a key with "
                f"ties, so they have no fixed order by which to pair {' and '.join(tables)}. Put "
                "all in one frame and call `frame = frame.persist()` before you select from it, or "
                "sort each table with .set_index on a key that is unique."
            )
    return labels
