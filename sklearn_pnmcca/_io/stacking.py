"""Several tables into the one table that scikit-learn expects."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from .containers import (
    as_columns,
    check_indexes_match,
    check_lengths_match,
    column_names,
    is_frame,
    is_lazy,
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
        A pandas or Polars DataFrame if any view is one, with its names and index. Columns with
        no name, or with a name that several views use, get the prefix ``view0_``, ``view1_``
        and so on. Dask input gives a Dask array.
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
    if any(map(is_lazy, tables)):
        tables = [
            numeric_columns(table, np.arange(width), name)[0]
            for table, width, name in zip(tables, widths, names, strict=True)
        ]
    check_lengths_match(tables, names)
    if not any(map(is_frame, tables)):
        return np.concatenate(tables, axis=1), widths
    indexes = [table.index for table in list_of_tables if hasattr(table, "iloc")]
    return _stack_frames(tables, indexes[0] if indexes else None), widths


def _stack_frames(tables: list[Any], index: Any) -> Any:
    names = _unique_names(tables)
    if index is None and any(hasattr(table, "hstack") for table in tables):
        import polars as pl

        frames = [pl.DataFrame(table) for table in tables]
        return pl.DataFrame(
            dict(zip(names, (column for frame in frames for column in frame), strict=True))
        )
    import pandas as pd

    parts = [table if hasattr(table, "iloc") else np.asarray(table) for table in tables]
    stacked = pd.concat([pd.DataFrame(part).reset_index(drop=True) for part in parts], axis=1)
    stacked = stacked.set_axis(names, axis=1)
    return stacked if index is None else stacked.set_axis(index, axis=0)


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
