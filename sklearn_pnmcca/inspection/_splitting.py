"""The rows that fit a model, and those that test it."""

from itertools import chain
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._data.units import linked, originals
from .._io.reading import read_numbers
from .._io.row_metadata import read_groups
from .._io.views import resolve_covariates, resolve_views
from .._wrappers import innermost

MIN_TEST_UNITS = 4  # fewer have under 20 orders, so that no p-value can reach 0.05


def hold_out(
    estimator: Any,
    X: Any,
    y: Any,
    groups: Any,
    weights: np.ndarray | None,
    test_size: float,
    block_size: int | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training rows, the test rows unit by unit, and the sizes of those units."""
    rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
    units = np.arange(len(rows)) if block_size else independent_rows(estimator, X, y, groups, rows)
    train, test, sizes = _split(units, test_size, block_size, rng)
    return rows[train], rows[test], sizes


def independent_rows(estimator: Any, X: Any, y: Any, groups: Any, rows: np.ndarray) -> np.ndarray:
    """For each of these rows a number from 0 up, shared within a group and among copies."""
    views, used = innermost(estimator).views, None
    if views is not None and not isinstance(estimator, Pipeline):
        covariates = resolve_covariates(innermost(estimator).covariates, X)
        used = np.concatenate(resolve_views(views, X, covariates)).tolist()
    second = read_numbers(y) if views is None and y is not None else ()
    columns = chain([np.zeros(X.shape[0])], read_numbers(X, used), second)
    numbers = read_groups(groups, X.shape[0])
    original = originals(each[rows] for each in columns)
    return linked(original if numbers is None else numbers[rows], original)


def _split(
    units: np.ndarray, test_size: float, block_size: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n_rows = len(units)
    if block_size is not None:
        n_blocks = round(test_size * n_rows) // block_size
        _check_units(n_blocks, f"block(s) of {block_size}", "Lower block_size")
        first = n_rows - n_blocks * block_size
        # Blocks that touch are not independent, which shuffling them would assume.
        blocks = np.arange(first, n_rows).reshape(n_blocks, -1)[:, block_size // 4 :]
        test, sizes = blocks.ravel(), np.full(n_blocks, blocks.shape[1])
        train = np.arange(max(first - block_size, 0))
    else:
        order = rng.permutation(units.max() + 1)
        n_held_out = round(test_size * len(order))
        _check_units(n_held_out, "row(s)" if len(order) == n_rows else "group(s)", "Pass more")
        place = order[units]
        train, test = np.flatnonzero(place >= n_held_out), np.flatnonzero(place < n_held_out)
        test, sizes = test[np.argsort(place[test], kind="stable")], np.bincount(place[test])
    if not len(train):
        raise ValueError(f"test_size={test_size} leaves no row to fit on. Lower it.")
    return train, test, sizes


def _check_units(count: int, units: str, remedy: str) -> None:
    if count < MIN_TEST_UNITS:
        raise ValueError(
            f"The held-out part has {count} {units}, but shuffling needs at least "
            f"{MIN_TEST_UNITS}. {remedy}, or raise test_size."
        )
