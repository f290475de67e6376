"""The `views` parameter, resolved to column indices."""

from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np

from .._linalg import view_slices
from .containers import column_label, column_names, header, n_columns


def resolve_views(views: Any, X: Any) -> list[list[int]]:
    """Each view's column indices, from a number of views, their widths, or column selectors."""
    total, names = n_columns(X), column_names(X)
    n_views = views if isinstance(views, Integral) else len(views)
    if n_views < 2:
        raise ValueError(
            f"views={views!r} gives {n_views} view(s), but at least two views are needed. "
            "Give one entry per view, or leave views=None and pass the second view as y."
        )
    if isinstance(views, Integral):
        if total % int(views):
            raise ValueError(
                f"X has {total} columns (n_features = {total}), which do not split into {views} "
                "views of equal width. Give each view's width, as in views=[3, 2]."
            )
        views = [total // int(views)] * int(views)
    if all(isinstance(width, Integral) for width in views):
        return _from_widths([int(width) for width in views], total)
    resolved = [_select(selector, X, view) for view, selector in enumerate(views)]
    for column, uses in Counter(column for view in resolved for column in view).items():
        if uses > 1:
            owners = [view for view, columns in enumerate(resolved) if column in columns]
            raise ValueError(
                f"The views overlap: {column_label(names, column, 'X')} is selected {uses} times, "
                f"by views {owners}. A shared column agrees with itself; keep it in one view."
            )
    return resolved


def _from_widths(widths: list[int], total: int) -> list[list[int]]:
    if min(widths) < 1:
        raise ValueError(
            f"View {int(np.argmin(widths))} is empty: the widths are {widths}. "
            "Give each view at least one column."
        )
    if sum(widths) != total:
        raise ValueError(
            f"The view widths {widths} add up to {sum(widths)}, but X has {total} columns. "
            "Give one width per view, covering every column, or give column selectors."
        )
    return [list(range(span.start, span.stop)) for span in view_slices(widths)]


def _select(selector: Any, X: Any, view: int) -> list[int]:
    total, names = n_columns(X), column_names(X)

    def position(key: Any) -> Any:
        if not isinstance(key, str | tuple):
            return key
        if names is None or key not in names:
            known = "X has no column names" if names is None else f"X has {names[:20]}"
            raise ValueError(
                f"View {view} selects the unknown column {str(key)!r}; {known}. "
                "Correct the name, or select by position."
            )
        return names.index(key)

    selector = selector(header(X)) if callable(selector) else selector
    if isinstance(selector, slice):
        # As in ColumnTransformer, a slice of names includes its end.
        stop = position(selector.stop) + 1 if isinstance(selector.stop, str) else selector.stop
        keys: Any = slice(position(selector.start), stop, selector.step)
    else:
        keys = [position(key) for key in ([selector] if np.isscalar(selector) else selector)]
    try:
        columns = np.arange(total)[keys].tolist()
    except IndexError as error:
        raise ValueError(
            f"View {view} selects {selector!r}, which does not fit the {total} columns of X "
            f"({error}). Use positions, names, a slice or a mask with one entry per column."
        ) from error
    if not columns:
        raise ValueError(f"View {view} is empty: {selector!r} selects no column of X. Correct it.")
    return columns


def check_view_index(view: Any, n_views: int) -> None:
    if not isinstance(view, int | np.integer) or not 0 <= view < n_views:
        raise ValueError(
            f"view must be the index of a view, from 0 to {n_views - 1}; got {view!r}."
        )
