"""This module joins several views into the one table that scikit-learn expects."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from .alignment import check_indexes_match, check_lengths_match, row_labels
from .categories import find_levels
from .containers import (
    as_columns,
    column_label,
    column_names,
    is_frame,
    is_instance,
    is_lazy,
    is_lazy_frame,
    is_xarray,
    n_columns,
    to_pandas,
)
from .numeric import numeric_columns
from .views import capitalised, view_labels, view_names


def stack_views(list_of_tables: Sequence[Any] | Mapping[str, Any]) -> tuple[Any, Any]:
    """Put views side by side, after checking that their rows line up.

    Parameters
    ----------
    list_of_tables : list or dict of array-like of shape (n_samples, width) or (n_samples,)
        Two or more views of the same samples. A dict gives them names.

    Returns
    -------
    X : array or DataFrame of shape (n_samples, sum(widths))
        A frame if any view is one, or has labels, with its names and index. Columns with no
        name, or with a name that several views use, get their view's name as a prefix, or
        ``view0_``, ``view1_`` and so on. Categories keep their type. Dask input gives a Dask
        array, or a Dask frame if it has categories, and a sparse view gives a sparse array.
    widths : list or dict of int
        The value for an estimator's ``views``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import stack_views
    >>> X, widths = stack_views([np.zeros((4, 3)), np.ones((4, 2))])
    >>> X.shape, widths
    ((4, 5), [3, 2])
    """
    if not isinstance(list_of_tables, list | tuple | Mapping) or len(list_of_tables) < 2:
        raise ValueError("stack_views takes a list of at least two views, or a dict of them.")
    keys = view_names(list_of_tables)
    given = list(list_of_tables.values() if isinstance(list_of_tables, Mapping) else list_of_tables)
    names = view_labels(keys, len(given))
    check_indexes_match(given, names)
    tables = [as_columns(*each, allow_1d=True) for each in zip(given, names, strict=True)]
    widths = [n_columns(table) for table in tables]
    prefixes = keys or [f"view{view}" for view in range(len(tables))]
    stacked = _stack(tables, prefixes, names)
    return stacked, widths if keys is None else dict(zip(keys, widths, strict=True))


def _stack(tables: list[Any], prefixes: list[str], labels: list[str]) -> Any:
    """Join the tables side by side, as a frame if any is one or has row labels, else as an array.

    The frame is in Polars if all the frames are and no view has an index, and otherwise in pandas.
    Dask and sparse views are left to `_stack_large`.
    """
    if any(issparse(each) or is_lazy(each.data if is_xarray(each) else each) for each in tables):
        return _stack_large(tables, prefixes, labels)
    check_lengths_match(tables, labels)
    indexes = [index for index in map(row_labels, tables) if index is not None]
    frames = list(filter(is_frame, tables))
    if not indexes and not frames:
        return np.concatenate(tables, axis=1)
    names = _unique_names(tables, prefixes, labels)
    if indexes or not all(is_instance(each, "polars", "DataFrame") for each in frames):
        return _stack_in_pandas(names, tables)
    columns = chain(
        *(each.iter_columns() if is_frame(each) else np.asarray(each).T for each in tables)
    )
    return type(frames[0])(dict(zip(names, columns, strict=True)))


def _stack_large(tables: list[Any], prefixes: list[str], labels: list[str]) -> Any:
    """Join tables of which some are sparse or in Dask, into a sparse or a Dask array.

    An array cannot hold unordered categories. Dask frames with categories are joined into a Dask
    frame if their partitions correspond row for row; otherwise unordered categories are refused.
    """
    named = list(zip(tables, labels, strict=True))
    levels = [find_levels(table, range(n_columns(table)), label) for table, label in named]
    if any(levels) and all(map(is_lazy_frame, tables)):
        from .lazy import side_by_side

        join = partial(_stack_in_pandas, _unique_names(tables, prefixes, labels))
        if (stacked := side_by_side(tables, join)) is not None:
            return stacked
    for (table, label), found in zip(named, levels, strict=True):
        if unordered := [column for column, each in found.items() if each.is_unordered]:
            raise TypeError(
                f"An array cannot hold the categories in "
                f"{column_label(column_names(table), unordered[0], label)}. Pass a sparse view as "
                "pandas.DataFrame.sparse.from_spmatrix(view), and Dask views as frames that are "
                "partitioned alike and persisted."
            )
    parts = [
        numeric_columns(table, np.arange(n_columns(table)), label, found, paired=True)[0]
        for (table, label), found in zip(named, levels, strict=True)
    ]
    check_lengths_match(parts, labels)
    if any(map(issparse, parts)):
        return hstack(list(map(csr_array, parts)), format="csr")
    return np.concatenate(parts, axis=1)


def _stack_in_pandas(names: list[str], tables: Sequence[Any]) -> Any:
    """Join the tables by row position into a pandas frame, with the first row labels found."""
    import pandas as pd

    index = next((index for index in map(row_labels, tables) if index is not None), None)
    stacked = pd.concat([to_pandas(each).reset_index(drop=True) for each in tables], axis=1)
    return (stacked if index is None else stacked.set_axis(index, axis=0)).set_axis(names, axis=1)


def _unique_names(tables: list[Any], prefixes: list[str], labels: list[str]) -> list[str]:
    """Name the stacked columns, adding the view's prefix to names that are shared or not text.

    A name is shared if several views use it. A name that repeats within one view is refused, in a
    message that takes the view's name from `labels`.
    """
    given = [column_names(table) or range(n_columns(table)) for table in tables]
    uses = Counter(name for names in given for name in names)
    for label, names in zip(labels, given, strict=True):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"{capitalised(label)} has several columns named {repeated[0]!r}. Rename them."
            )
    return [
        name if isinstance(name, str) and name and uses[name] == 1 else f"{prefix}_{name or 0}"
        for prefix, names in zip(prefixes, given, strict=True)
        for name in names
    ]
