"""The arguments X and y of an estimator's methods, checked and turned into a Table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from .._linalg import view_slices
from .containers import (
    as_columns,
    check_indexes_match,
    check_lengths_match,
    column_label,
    column_names,
    header,
    is_lazy,
    n_columns,
    numeric_columns,
)
from .table import Source, Table
from .views import resolve_views

BOTH_FORMS = (
    "Give the second view as y, as in fit(X, y), or put the views side by side in X and set "
    "`views`, as in views=[3, 2]."
)


def read_training_table(estimator: Any, X: Any, y: Any) -> Table:
    """Read the views, and record on the estimator the columns that later calls must have."""
    estimator._y_is_view = estimator.views is None
    columns = as_columns(X, "X", min_rows=2)
    try:
        validate_data(estimator, header(columns), y, skip_check_array=True)
    except ValueError as error:
        if y is None and estimator._y_is_view:
            raise ValueError(f"{error} {BOTH_FORMS}") from error
        raise
    estimator._x_labels = _labels(columns)
    if estimator._y_is_view:
        second = as_columns(y, "y", allow_1d=True)
        estimator._y_names, estimator._y_labels = _text_names(second), _labels(second)
        spans = view_slices([n_columns(columns), n_columns(second)])
        estimator.views_ = [list(range(span.start, span.stop)) for span in spans]
    else:
        estimator.views_ = resolve_views(estimator.views, columns)
    return read_table(estimator, columns, y)


def read_table(estimator: Any, X: Any, y: Any = None, *, skip: int | None = None) -> Table:
    """Read the views that are given, but for view `skip`. The others are NaN."""
    views = estimator.views_
    spans = view_slices(estimator._widths)
    if estimator._y_is_view:
        check_indexes_match([X, y], ["X", "y (view 1)"])
    X = as_columns(X, "X")
    _check_columns_of_x(estimator, X)
    in_x = [0] if estimator._y_is_view else [view for view in range(len(views)) if view != skip]
    taken = np.concatenate([views[view] for view in in_x])
    placed = np.r_[tuple(spans[view] for view in in_x)]
    sources = [Source(*numeric_columns(X, taken, "X"), placed)]
    if estimator._y_is_view and y is not None:
        sources.append(_view_source(estimator, y, 1, "y"))
        check_lengths_match([source.array for source in sources], ["X", "y (view 1)"])
    return _make_table(estimator, sources)


def read_view(estimator: Any, data: Any, view: int) -> Table:
    """Read one view's own columns. The other views are NaN."""
    return _make_table(estimator, [_view_source(estimator, data, view, "X_view")])


def view_names(estimator: Any, view: int) -> list[str] | None:
    """The names that a view's columns had in `fit`, if they had any."""
    if estimator._y_is_view and view == 1:
        return estimator._y_names
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else names[estimator.views_[view]].tolist()


def _text_names(data: Any) -> list[str] | None:
    names = column_names(data)
    return names if names and all(isinstance(name, str) for name in names) else None


def _labels(data: Any) -> list[str] | None:
    """Column labels of any type; scikit-learn checks only those that are all text."""
    names = column_names(data)
    return None if names is None or _text_names(data) else list(map(str, names))


def _check_columns_of_x(estimator: Any, X: Any) -> None:
    try:
        validate_data(estimator, header(X), reset=False, skip_check_array=True)
    except ValueError as error:
        fitted = getattr(estimator, "feature_names_in_", None)
        advice = _describe_mismatch(None if fitted is None else list(fitted), _text_names(X), "X")
        raise ValueError(f"{error}\n{advice}".strip()) from error
    if mismatch := _describe_mismatch(estimator._x_labels, _labels(X), "X"):
        raise ValueError(mismatch)


def _describe_mismatch(fitted: Sequence[str] | None, given: Sequence[str] | None, name: str) -> str:
    if fitted is None or given is None:
        return ""
    changed = [(new, old) for new, old in zip(given, fitted, strict=False) if new != old]
    if not changed:
        return ""
    listed = ", ".join(f"{new!r} in place of {old!r}" for new, old in changed[:10])
    return (
        f"The columns of {name} were renamed or reordered since fit: it has {listed}. "
        "Select the columns in the order, and with the names, that fit saw."
    )


def _view_source(estimator: Any, data: Any, view: int, name: str) -> Source:
    data = as_columns(data, name, allow_1d=True)
    widths = estimator._widths
    mismatch = _describe_mismatch(view_names(estimator, view), _text_names(data), name)
    if name == "y":
        mismatch = mismatch or _describe_mismatch(estimator._y_labels, _labels(data), name)
    if mismatch:
        raise ValueError(mismatch)
    if n_columns(data) != widths[view]:
        raise ValueError(
            f"{name} has {n_columns(data)} columns, but view {view} had {widths[view]} in fit. "
            "Pass that view's columns, and only those."
        )
    placed = np.r_[view_slices(widths)[view]]
    return Source(*numeric_columns(data, np.arange(widths[view]), name), placed)


def _make_table(estimator: Any, sources: list[Source]) -> Table:
    labels = []
    for view, columns in enumerate(estimator.views_):
        in_y = estimator._y_is_view and view == 1
        names = view_names(estimator, view) or (range(len(columns)) if in_y else columns)
        labels += [column_label(names, i, "y" if in_y else "X") for i in range(len(columns))]
    kind = Table
    if any(is_lazy(source.array) for source in sources):
        from .dask_table import DaskTable

        kind = DaskTable
    widths = estimator._widths
    return kind(sources, widths, labels, get_tags(estimator).input_tags.allow_nan)
