"""Fitting a clone of the user's estimator, with what comes with each row."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone

from .._io.alignment import check_indexes_match, check_lengths_match
from .._io.containers import as_columns, is_lazy, is_lazy_frame
from .._wrappers import fit_argument, innermost


def check_rows(X: Any, y: Any, groups: Any, sample_weight: Any, block_size: int | str) -> list[Any]:
    """The arguments in a form whose rows can be taken. Taking them would hide a mismatch."""
    if groups is not None and block_size not in ("auto", 1):
        raise ValueError("Give groups (for repeated measures) or block_size (for time), not both.")
    given = {"X": X, "y": y, "groups": groups, "sample_weight": sample_weight}
    given = {name: data for name, data in given.items() if data is not None}
    for name, data in given.items():
        if is_lazy_frame(data):
            raise TypeError(
                f"{name} is a Dask DataFrame or Series, whose rows cannot be taken by position. "
                "Pass .to_dask_array(lengths=True), or a computed sample."
            )
        if is_lazy(data):
            from .._io.dask_input import with_known_rows

            given[name] = with_known_rows(data)
    check_indexes_match(list(given.values()), list(given))
    given["X"] = as_columns(given["X"], "X")
    arrays = {
        name: each if hasattr(each, "shape") else np.asarray(each) for name, each in given.items()
    }
    check_lengths_match(list(arrays.values()), list(arrays))
    return [arrays.get(name) for name in ("X", "y", "groups", "sample_weight")]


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
        random_state=seed if settings["random_state"] is None else settings["random_state"],
        block_size=block_size if settings["block_size"] == "auto" else settings["block_size"],
        verbose=verbose or settings["verbose"],
    )
    if get_config()["enable_metadata_routing"]:
        model.set_fit_request(sample_weight=True)
    given = {"groups": groups, "sample_weight": weights}
    arguments = {
        fit_argument(fresh, name): each for name, each in given.items() if each is not None
    }
    return fresh.fit(X, y, **arguments)
