"""The user's rows for the test and the bootstrap: their units, their parts, and a fit on them."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from .._data.units import block_size_of, linked, originals
from .._io.alignment import check_lengths_match
from .._io.containers import as_columns, is_lazy, n_columns
from .._io.frames import in_memory
from .._io.reading import read_numbers
from .._io.rows import read_groups
from .._io.views import resolve_covariates, resolve_views
from .._utils.wrappers import innermost
from ._access import y_is_view

MIN_TEST_UNITS = 4  # fewer have under 20 orders, so that no p-value can reach 0.05
COLUMNS_READ = 100  # of each table, to see a series in


def check_rows(
    estimator: Any, X: Any, y: Any, groups: Any, sample_weight: Any, block_size: int | str
) -> list[Any]:
    """The arguments in a form whose rows can be taken. Taking them would hide a mismatch."""
    if groups is not None and block_size not in ("auto", 1):
        raise ValueError("Give groups (for repeated measures) or block_size (for time), not both.")
    names = ["X", "y", "groups", "sample_weight"]
    X, y, groups, sample_weight = in_memory(X=X, y=y, groups=groups, sample_weight=sample_weight)
    X = _with_known_rows(as_columns(X, "X"))
    if y is not None:
        is_view = y_is_view(innermost(estimator)) or issparse(y)
        y = _with_known_rows(as_columns(y, "y", allow_1d=True)) if is_view else np.asarray(y)
    tables = [X, y, *(a if a is None else np.asarray(a) for a in (groups, sample_weight))]
    given = {name: table for name, table in zip(names, tables, strict=True) if table is not None}
    check_lengths_match(list(given.values()), list(given))
    return tables


def _with_known_rows(table: Any) -> Any:
    if not is_lazy(table):
        return table
    from .._io.lazy import with_known_rows

    return with_known_rows(table)


def fit_clone(
    estimator: Any,
    X: Any,
    y: Any,
    groups: Any,
    weights: Any,
    block_size: int | str,
    rng: np.random.Generator,
    verbose: int,
) -> Any:
    """It is seeded, if it was not."""
    fresh = clone(estimator)
    model, seed = innermost(fresh), int(rng.integers(2**31 - 1))
    settings = model.get_params()
    model.set_params(
        block_size=block_size if settings["block_size"] == "auto" else settings["block_size"],
        verbose=verbose or settings["verbose"],
    )
    if settings.get("random_state", 0) is None:
        model.set_params(random_state=seed)
    given = {"groups": groups, "sample_weight": weights}
    if not (given := {name: each for name, each in given.items() if each is not None}):
        return fresh.fit(X, y)
    # Only routing carries both through any nesting of searches and Pipelines.
    with config_context(enable_metadata_routing=True):
        for step in fresh, *fresh.get_params().values():
            _let_pass(step, given)
        model.set_fit_request(**dict.fromkeys(given, True))
        return fresh.fit(X, y, **given)


def _let_pass(step: Any, names: Iterable[str]) -> None:
    """Have a step decline what it has not been told to take, and a Pipeline hand it on."""
    if isinstance(step, Pipeline) and hasattr(step, "set_score_request"):
        step.set_score_request(sample_weight=True)  # which scikit-learn 1.6 asks of it too
    if hasattr(step, "set_fit_request") and isinstance(step, BaseEstimator):
        requests = getattr(getattr(step.get_metadata_routing(), "fit", None), "requests", {})
        step.set_fit_request(**{name: False for name in names if requests.get(name, 0) is None})


class Units(NamedTuple):
    """Of the `rows` that have any weight. Without groups, `numbers` rise with time."""

    rows: np.ndarray
    numbers: np.ndarray  # from 0 up, and shared within a group and among copies
    block_size: int  # the neighbouring numbers that belong together


def find_units(
    estimator: Any, X: Any, y: Any, groups: Any, weights: np.ndarray | None, block_size: int | str
) -> Units:
    """As `fit` finds them, but in the columns as they are before any Pipeline."""
    rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
    original = originals(chain([0 * rows], (each[rows] for each in _numbers(estimator, X, y))))
    if (given := read_groups(groups, X.shape[0])) is not None:
        return Units(rows, linked(given[rows], original), 1)
    first, numbers = np.unique(original, return_inverse=True)
    size = innermost(estimator).block_size if block_size == "auto" else block_size
    if size == "auto":
        columns = (each[rows[first]] for each in _numbers(estimator, X, y, COLUMNS_READ))
        size = block_size_of(np.column_stack([0 * first, *columns]))
    return Units(rows, numbers, int(size))


def _numbers(estimator: Any, X: Any, y: Any, most: int | None = None) -> Iterator[np.ndarray]:
    """The views' columns of numbers, or some that are spread evenly among them."""
    model, used = innermost(estimator), np.arange(n_columns(X))
    if model.views is not None and not isinstance(estimator, Pipeline):
        used = np.concatenate(
            resolve_views(model.views, X, resolve_covariates(model.covariates, X), least=1)
        )
    tables = [(X, used)]
    if y_is_view(model) and y is not None:
        tables.append((y, np.arange(n_columns(as_columns(y, "y", allow_1d=True)))))
    for table, columns in tables:
        yield from read_numbers(
            table, columns[:: -(-len(columns) // most) if most else 1].tolist(), True
        )


def hold_out(
    units: Units, test_size: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training rows, the test rows unit by unit, and the sizes of those units."""
    rows, numbers, size = units
    n_numbers = numbers.max() + 1
    if size > 1:
        n_blocks = round(test_size * n_numbers) // size
        _check_units(n_blocks, f"block(s) of {size}", "Lower block_size")
        place, within = np.divmod(numbers - (n_numbers - n_blocks * size), size)
        # Blocks that touch are not independent, which shuffling them would assume.
        in_train, in_test = place < -1, (place >= 0) & (within >= size // 4)
    else:
        n_held_out = round(test_size * n_numbers)
        _check_units(n_held_out, "row(s)" if n_numbers == len(rows) else "group(s)", "Pass more")
        place = rng.permutation(n_numbers)[numbers]
        in_train, in_test = place >= n_held_out, place < n_held_out
    if not in_train.any():
        raise ValueError(f"test_size={test_size} leaves no row to fit on. Lower it.")
    order = np.argsort(place[in_test], stable=True)
    return rows[in_train], rows[in_test][order], np.bincount(place[in_test])


def _check_units(count: int, units: str, remedy: str) -> None:
    if count < MIN_TEST_UNITS:
        raise ValueError(
            f"The held-out part has {count} {units}, but shuffling needs at least "
            f"{MIN_TEST_UNITS}. {remedy}, or raise test_size."
        )
