"""Several tables into the one table that scikit-learn expects."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .alignment import check_indexes_match, check_lengths_match, row_labels
from .containers import (
    as_columns,
    column_names,
    is_frame,
    is_lazy,
    is_xarray,
    n_columns,
    numeric_columns,
)


def stack_views(list_of_tables: Sequence[Any]) -> tuple[Any, list[int]]:
    """Put views side by side, after checking that their rows line up.

    Parameters
    ----------
    list_of_tables : list of array-like of shape (n_samples, width) or (n_samples,)
        Two or more views of the same samples.

    Returns
    -------
    X : array or DataFrame of shape (n_samples, sum(widths))
        A frame if any view is one, or has labels, with its names and index. Columns with no
        name, or with a name that several views use, get the prefix ``view0_``, ``view1_`` and
        so on. Dask input gives a Dask array.
    widths : list of int
        The value for an estimator's ``views``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import stack_views
    >>> X, widths = stack_views([np.zeros((4, 3)), np.ones((4, 2))])
    >>> X.shape, widths
    ((4, 5), [3, 2])
    """
    if not isinstance(list_of_tables, list | tuple) or len(list_of_tables) < 2:
        raise ValueError("stack_views takes a list of at least two views, as in [first, second].")
    names = [f"view {view}" for view in range(len(list_of_tables))]
    check_indexes_match(list_of_tables, names)
    tables = [
        as_columns(table, name, allow_1d=True)
        for table, name in zip(list_of_tables, names, strict=True)
    ]
    widths = [n_columns(table) for table in tables]
    if any(is_lazy(table.data if is_xarray(table) else table) for table in tables):
        tables = [
            numeric_columns(table, np.arange(width), name, paired=True)[0]
            for table, width, name in zip(tables, widths, names, strict=True)
        ]
    check_lengths_match(tables, names)
    indexes = [index for index in map(row_labels, tables) if index is not None]
    if indexes:
        return _stack_in_pandas(tables).set_axis(indexes[0], axis=0), widths
    if any(map(is_frame, tables)):
        return _stack_frames(tables), widths
    return np.concatenate(tables, axis=1), widths


def _stack_in_pandas(tables: list[Any]) -> Any:
    import pandas as pd

    parts = [table if isinstance(table, pd.DataFrame) else _to_pandas(table) for table in tables]
    stacked = pd.concat([pd.DataFrame(part).reset_index(drop=True) for part in parts], axis=1)
    return stacked.set_axis(_unique_names(tables), axis=1)


def _to_pandas(table: Any) -> Any:
    return dict(enumerate(map(np.asarray, _columns(table))))


def _stack_frames(tables: list[Any]) -> Any:
    """In Polars if any view is, or else in pandas."""
    kinds = [nw.from_native(table).implementation if is_frame(table) else None for table in tables]
    polars = nw.Implementation.POLARS
    if polars not in kinds:
        return _stack_in_pandas(tables)
    columns = [
        column if kind is polars else np.asarray(column)
        for table, kind in zip(tables, kinds, strict=True)
        for column in _columns(table)
    ]
    named = dict(zip(_unique_names(tables), columns, strict=True))
    return nw.from_dict(named, backend="polars").to_native()


def _columns(table: Any) -> Any:
    if is_frame(table):
        return nw.from_native(table, eager_only=True).iter_columns()
    return np.asarray(table).T


def _unique_names(tables: list[Any]) -> list[str]:
    given = [column_names(table) or range(table.shape[1]) for table in tables]
    uses = Counter(name for names in given for name in names)
    for view, names in enumerate(given):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"View {view} has several columns named {repeated[0]!r}. Rename them.")
    return [
        name if isinstance(name, str) and name and uses[name] == 1 else f"view{view}_{name or 0}"
        for view, names in enumerate(given)
        for name in names
    ]
