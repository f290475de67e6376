"""Several tables into the one table that scikit-learn expects."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from .alignment import check_indexes_match, check_lengths_match, row_labels
from .containers import (
    as_columns,
    column_names,
    is_frame,
    is_instance,
    is_lazy,
    is_xarray,
    n_columns,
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
        ``view0_``, ``view1_`` and so on. Dask input gives a Dask array, and a sparse view a
        sparse array.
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
    if any(is_lazy(table.data if is_xarray(table) else table) for table in tables):
        tables = [
            numeric_columns(table, np.arange(width), name, paired=True)[0]
            for table, width, name in zip(tables, widths, names, strict=True)
        ]
    check_lengths_match(tables, names)
    stacked = _stack(tables, keys or [f"view{view}" for view in range(len(tables))], names)
    return stacked, widths if keys is None else dict(zip(keys, widths, strict=True))


def _stack(tables: list[Any], prefixes: list[str], labels: list[str]) -> Any:
    """Sparse if any view is; else in pandas if any has an index; else in Polars if any is."""
    if any(map(issparse, tables)):
        named = zip(tables, labels, strict=True)
        parts = [
            numeric_columns(each, np.arange(n_columns(each)), label)[0] for each, label in named
        ]
        return hstack(list(map(csr_array, parts)), format="csr")
    indexes = [index for index in map(row_labels, tables) if index is not None]
    if not indexes and not any(map(is_frame, tables)):
        return np.concatenate(tables, axis=1)
    names = _unique_names(tables, prefixes, labels)
    if indexes:
        return _stack_in_pandas(tables, names).set_axis(indexes[0], axis=0)
    is_polars = [is_instance(table, "polars", "DataFrame") for table in tables]
    if not any(is_polars):
        return _stack_in_pandas(tables, names)
    columns = [
        column if is_kept else np.asarray(column)
        for table, is_kept in zip(tables, is_polars, strict=True)
        for column in _columns(table)
    ]
    return nw.from_dict(dict(zip(names, columns, strict=True)), backend="polars").to_native()


def _stack_in_pandas(tables: list[Any], names: list[str]) -> Any:
    import pandas as pd

    parts = [table if isinstance(table, pd.DataFrame) else _to_pandas(table) for table in tables]
    stacked = pd.concat([pd.DataFrame(part).reset_index(drop=True) for part in parts], axis=1)
    return stacked.set_axis(names, axis=1)


def _to_pandas(table: Any) -> Any:
    return dict(enumerate(map(np.asarray, _columns(table))))


def _columns(table: Any) -> Any:
    if is_frame(table):
        return nw.from_native(table, eager_only=True).iter_columns()
    return np.asarray(table).T


def _unique_names(tables: list[Any], prefixes: list[str], labels: list[str]) -> list[str]:
    given = [column_names(table) or range(table.shape[1]) for table in tables]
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
