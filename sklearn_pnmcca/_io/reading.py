"""This module turns the arguments X and y of an estimator's methods into a `Table` or an array."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from .._math.linalg import view_slices
from .alignment import check_indexes_match, check_lengths_match
from .categories import find_levels
from .containers import as_columns, densified, is_lazy, n_columns, unmasked
from .numeric import numeric_columns
from .schema import Schema, describe_mismatch
from .table import Source, Table


def read_table(
    schema: Schema, X: Any, y: Any = None, *, allow_nan: bool = True, skip: int | None = None
) -> Table:
    """Check X and y against the schema, and return their views and covariates as a `Table`.

    A view that is not given is NaN. So is the view `skip`, if all the views are in X.
    """
    views, spans = schema.views, view_slices(schema.widths)
    if schema.y_is_view:
        check_indexes_match([X, y], ["X", "y (view 1)"])
    X = as_columns(X, "X")
    if mismatch := describe_mismatch(schema.x_labels, X, "X"):
        raise ValueError(mismatch)
    if n_columns(X) != schema.n_inputs:
        raise ValueError(f"X has {n_columns(X)} features, but fit saw {schema.n_inputs}.")
    in_x = [0] if schema.y_is_view else [view for view in range(len(views)) if view != skip]
    taken = [*chain(*(views[view] for view in in_x)), *schema.covariates]
    placed = np.r_[(*(spans[view] for view in in_x), _covariate_span(schema))]
    paired = schema.y_is_view and y is not None
    levels = {taken[place]: each for place, each in schema.levels_of(taken).items()}
    array, found = numeric_columns(X, np.array(taken), "X", levels, paired=paired)
    sources = [Source(array, found[schema.expansion(taken)], placed)]
    if paired:
        second = replace(schema, covariates=[])  # the covariates were already read from X
        sources.append(_view_source(second, y, 1, "y", paired))
        check_lengths_match([source.array for source in sources], ["X", "y (view 1)"])
    return _make_table(schema, sources, allow_nan)


def read_numbers(
    data: Any, columns: Iterable[int], with_levels: bool = False
) -> Iterator[np.ndarray]:
    """Yield each of these columns as a 1-D array of numbers, skipping any that cannot be read so.

    If `with_levels` is set, columns of text or categories are yielded too, as level numbers.
    """
    data = as_columns(data, "X", allow_1d=True)
    data = data.tocsc() if issparse(data) else data
    for column in columns:
        with suppress(TypeError, ValueError):
            levels = find_levels(data, [column], "X") if with_levels else {}
            array, taken = numeric_columns(data, np.array([column]), "X", levels)
            yield np.asarray(densified(array[:, taken]))[:, 0]


def read_view(schema: Schema, data: Any, view: int, *, allow_nan: bool = True) -> Table:
    """Return a `Table` from data that holds one view's columns and then the covariates.

    The other views are NaN.
    """
    return _make_table(schema, [_view_source(schema, data, view, "X_view")], allow_nan)


def _view_source(schema: Schema, data: Any, view: int, name: str, paired: bool = False) -> Source:
    """Check data that holds one view's columns and then the covariates, and return its `Source`.

    `name` is what messages call the data. `paired` says that its rows will be matched with X's by
    position.
    """
    data, positions = as_columns(data, name, allow_1d=True), schema.views[view] + schema.covariates
    prefix = schema.view_names[view]
    if mismatch := describe_mismatch(schema.own_labels(view), data, name, prefix=prefix):
        raise ValueError(mismatch)
    if n_columns(data) != len(positions):
        then = f" then the {len(schema.covariates)} covariate(s)," * bool(schema.covariates)
        raise ValueError(
            f"{name} has {n_columns(data)} columns, but {schema.view_labels[view]} had "
            f"{len(schema.views[view])} in fit. Pass that view's columns,{then} and only those."
        )
    columns, levels = np.arange(len(positions)), schema.levels_of(positions)
    array, found = numeric_columns(data, columns, name, levels, paired=paired)
    placed = np.r_[view_slices(schema.widths)[view], _covariate_span(schema)]
    return Source(array, found[schema.expansion(positions)], placed)


def _covariate_span(schema: Schema) -> slice:
    """Return the slice of a table's columns that holds the covariates, after all the views."""
    return view_slices([sum(schema.widths), len(schema.covariates)])[1]


def _make_table(schema: Schema, sources: list[Source], allow_nan: bool) -> Table:
    """Return a `Table` of these sources, which is a `DaskTable` if any source is in Dask."""
    kind = Table
    if any(is_lazy(source.array) for source in sources):
        from .lazy import DaskTable

        kind = DaskTable
    labels, indicated = schema.describe_columns(), schema.indicated if schema.unordered else None
    return kind(
        sources,
        schema.widths,
        labels,
        schema.view_labels,
        allow_nan,
        indicated,
        schema.column_names,
    )


def read_outcome(y: Any, classes: np.ndarray | None) -> np.ndarray:
    """Return y as a 2-D array of floats, with NaN where it is missing.

    If `classes` is given, each label becomes its index among them, or NaN if it is not one of them.
    """
    if classes is not None:
        numbers = {label: number for number, label in enumerate(classes.tolist())}
        labels = np.asarray(y).ravel().tolist()
        return np.array([numbers.get(each, np.nan) for each in labels], float)[:, None]
    options = {"ensure_2d": False, "ensure_all_finite": "allow-nan", "input_name": "y"}
    values = check_array(unmasked(densified(y)), dtype=float, **options)
    return values.reshape(len(values), -1)


def read_truth(y: Any, n_components: int) -> np.ndarray:
    """Return the true shared latent variables, which `score` was given as y, as a 2-D array.

    A y that looks like class labels, or has fewer columns than `n_components`, is refused.
    """
    advice = (
        "With `views` set, the y of score must be the true shared part. If y holds labels, "
        "score with `scoring=sklearn_pnmcca.metrics.view_agreement`, which ignores them."
    )
    columns = as_columns(y, "y", allow_1d=True)
    try:
        truth = np.asarray(numeric_columns(columns, np.arange(n_columns(columns)), "y")[0])
    except (TypeError, ValueError) as error:
        raise ValueError(f"y is text. {advice}") from error
    if truth.shape[1] < n_components:
        raise ValueError(
            f"y has {truth.shape[1]} column(s), fewer than n_components={n_components}. {advice}"
        )
    truth = truth.astype(float)
    if (truth == truth.round()).all() and len(np.unique(truth, axis=0)) <= len(truth) / 2:
        raise ValueError(f"y holds a few whole numbers, as labels do. {advice}")
    return truth
