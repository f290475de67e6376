"""The arguments X and y of an estimator's methods, turned into a Table."""

from contextlib import suppress
from typing import Any

import numpy as np

from .._linalg import view_slices
from .alignment import check_indexes_match, check_lengths_match
from .containers import as_columns, is_lazy, n_columns, numeric_columns
from .schema import Schema, describe_mismatch
from .table import Source, Table
from .views import resolve_views


def read_table(
    schema: Schema, X: Any, y: Any = None, *, allow_nan: bool = True, skip: int | None = None
) -> Table:
    """Read the views that are given, but for view `skip`. The others are NaN."""
    views, spans = schema.views, view_slices(schema.widths)
    if schema.y_is_view:
        check_indexes_match([X, y], ["X", "y (view 1)"])
    X = as_columns(X, "X")
    if mismatch := describe_mismatch(schema.x_labels, X, "X"):
        raise ValueError(mismatch)
    in_x = [0] if schema.y_is_view else [view for view in range(len(views)) if view != skip]
    taken = np.concatenate([views[view] for view in in_x])
    placed = np.r_[tuple(spans[view] for view in in_x)]
    paired = schema.y_is_view and y is not None
    sources = [Source(*numeric_columns(X, taken, "X", paired=paired), placed)]
    if paired:
        sources.append(_view_source(schema, y, 1, "y", paired))
        check_lengths_match([source.array for source in sources], ["X", "y (view 1)"])
    return _make_table(schema, sources, allow_nan)


def read_numbers(data: Any, views: Any = None) -> list[np.ndarray]:
    """The columns that hold numbers; with `views`, only those that are in one."""
    data, found = as_columns(data, "X", allow_1d=True), []
    used = range(n_columns(data)) if views is None else np.concatenate(resolve_views(views, data))
    for column in used:
        with suppress(TypeError, ValueError):
            array, taken = numeric_columns(data, np.array([column]), "X")
            found.append(array[:, taken[0]])
    return found


def read_view(schema: Schema, data: Any, view: int, *, allow_nan: bool = True) -> Table:
    """Read one view's own columns. The other views are NaN."""
    return _make_table(schema, [_view_source(schema, data, view, "X_view")], allow_nan)


def _view_source(schema: Schema, data: Any, view: int, name: str, paired: bool = False) -> Source:
    data, widths = as_columns(data, name, allow_1d=True), schema.widths
    if mismatch := describe_mismatch(schema.view_labels(view), data, name, unstacked=True):
        raise ValueError(mismatch)
    if n_columns(data) != widths[view]:
        raise ValueError(
            f"{name} has {n_columns(data)} columns, but view {view} had {widths[view]} in fit. "
            "Pass that view's columns, and only those."
        )
    placed = np.r_[view_slices(widths)[view]]
    return Source(*numeric_columns(data, np.arange(widths[view]), name, paired=paired), placed)


def _make_table(schema: Schema, sources: list[Source], allow_nan: bool) -> Table:
    kind = Table
    if any(is_lazy(source.array) for source in sources):
        from .dask_table import DaskTable

        kind = DaskTable
    return kind(sources, schema.widths, schema.describe_columns(), allow_nan)
