"""This module resolves the parameters that refer to views and columns into indices and counts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from .._math.linalg import view_slices
from .containers import column_label, column_names, header, n_columns


def view_names(views: Any) -> list[str] | None:
    """Return the views' names if `views` is a mapping, and otherwise None."""
    if not isinstance(views, Mapping):
        return None
    if not all(isinstance(name, str) for name in views):
        raise TypeError(f"The names of the views must be text; got {list(views)}.")
    return list(views)


def view_labels(names: Sequence[str] | None, n_views: int) -> list[str]:
    """Return how a message names each view, as in "view 0" or "view 'genes'"."""
    return [f"view {each!r}" for each in names or range(n_views)]


def capitalised(text: str) -> str:
    """Return the text with its first letter in upper case, and the rest unchanged."""
    return text[0].upper() + text[1:]


def resolve_covariates(covariates: Any, X: Any) -> list[int]:
    """Return the positions in X of the columns that the `covariates` parameter selects."""
    if covariates is None or (isinstance(covariates, list | tuple) and not covariates):
        return []
    return list(dict.fromkeys(select(covariates, X, "covariates")))


def resolve_views(
    views: Any, X: Any, covariates: Sequence[int] = (), least: int = 2
) -> list[list[int]]:
    """Return each view's column positions in X, from the `views` parameter.

    That may be a number of views of equal width, their widths, or a column selector for each. There
    must be at least `least` views, and they may not overlap each other or the covariates.
    """
    free = np.delete(np.arange(n_columns(X)), list(covariates))
    n_views = views if isinstance(views, Integral) else len(views)
    if n_views < least:
        needed = "two views are" if least > 1 else "one is"
        raise ValueError(
            f"views={views!r} gives {n_views} view(s), but at least {needed} needed. "
            "Give one entry per view, or leave views=None and pass the second view as y."
        )
    names = view_names(views)
    labels = view_labels(names, int(n_views))
    has = f"X has {len(free)} columns" + " besides the covariates" * bool(covariates)
    if isinstance(views, Integral):
        if len(free) % int(views):
            raise ValueError(
                f"{has} (n_features = {len(free)}), which do not split into {views} "
                "views of equal width. Give each view's width, as in views=[3, 2]."
            )
        views = [len(free) // int(views)] * int(views)
    views = list(views.values() if isinstance(views, Mapping) else views)
    if all(isinstance(width, Integral) for width in views):
        _check_widths(list(map(int, views)), labels, len(free), has)
        return [free[span].tolist() for span in view_slices(views)]
    resolved = [
        select(each, X, capitalised(label)) for each, label in zip(views, labels, strict=True)
    ]
    for column, uses in Counter(chain(*resolved, covariates)).items():
        if uses == 1:
            continue
        label = column_label(column_names(X), column, "X")
        if column in covariates:
            raise ValueError(f"The covariate in {label} is in a view too. Take it out of one.")
        owners = [
            view
            for view, own in zip(names or range(len(views)), resolved, strict=True)
            if column in own
        ]
        raise ValueError(
            f"The views overlap: {label} is selected {uses} times, by views {owners}. "
            "A shared column agrees with itself; keep it in one view."
        )
    return resolved


def _check_widths(widths: list[int], labels: Sequence[str], total: int, has: str) -> None:
    """Raise a ValueError unless the views' widths are positive and add up to `total`.

    `has` is the clause of the message that says how many columns X has.
    """
    if min(widths) < 1:
        raise ValueError(
            f"{capitalised(labels[widths.index(min(widths))])} is empty: the widths are {widths}. "
            "Give each view at least one column."
        )
    if sum(widths) != total:
        raise ValueError(
            f"The view widths {widths} add up to {sum(widths)}, but {has}. "
            "Widths, as from stack_views, must cover every column: drop those that are in no view, "
            "or list each view's columns instead."
        )


def select(selector: Any, X: Any, subject: str) -> list[int]:
    """Return the positions of the columns of X that a ColumnTransformer-style selector picks.

    `subject` names the parameter or the view in error messages.
    """
    total, names = n_columns(X), column_names(X)

    def position(key: Any) -> Any:
        if not isinstance(key, str | tuple):
            return key
        if names is None or key not in names:
            known = "X has no column names" if names is None else f"X has {names[:20]}"
            raise ValueError(
                f"{subject} selects the unknown column {str(key)!r}; {known}. "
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
            f"{subject} selects {selector!r}, which does not fit the {total} columns of X "
            f"({error}). Use positions, names, a slice or a mask with one entry per column."
        ) from error
    if not columns:
        raise ValueError(f"{subject} is empty: {selector!r} selects no column of X. Correct it.")
    return columns


def view_index(view: Any, names: Sequence[str]) -> int:
    """Return the index of a view that is given by its name or its index."""
    if isinstance(view, str) and view in names:
        return list(names).index(view)
    if not isinstance(view, int | np.integer) or not 0 <= view < len(names):
        raise ValueError(
            f"view must be one of the names {list(names)}, or an index from 0 to "
            f"{len(names) - 1}; got {view!r}."
        )
    return int(view)


def resolve_n_nonzero(n_nonzero: Any, widths: Sequence[int], names: Sequence[str]) -> list[int]:
    """Return, per view, how many columns a component may use under the `n_nonzero` parameter.

    A count is capped at the view's width. A view that is given None, or that a dict omits, may use
    all its columns.
    """
    if isinstance(n_nonzero, dict):
        by_index = {view_index(view, names): count for view, count in n_nonzero.items()}
        n_nonzero = [by_index.get(view) for view in range(len(widths))]
    given = list(n_nonzero) if np.iterable(n_nonzero) else [n_nonzero] * len(widths)
    is_valid = [each is None or (isinstance(each, int | np.integer) and each > 0) for each in given]
    if len(given) != len(widths) or not all(is_valid):
        raise ValueError(
            f"n_nonzero={n_nonzero!r} must be a number above 0, or a list with such a number or "
            f"None for each of the {len(widths)} views."
        )
    return [min(each or width, width) for each, width in zip(given, widths, strict=True)]
