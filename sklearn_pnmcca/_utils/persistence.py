"""Saved state: its form, its number, and the way from each earlier format to the next."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, TypeVar, dataclass_transform

import numpy as np

FORMAT_VERSION = 3

State = dict[str, Any]
T = TypeVar("T")

_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}


@dataclass_transform(eq_default=False)
def saved(tag: str) -> Callable[[type[T]], type[T]]:
    """Make a dataclass that is part of a fitted model.

    The tag and the fields are the saved format, so the class itself may be renamed or moved.
    """

    def register(cls: type[T]) -> type[T]:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return dataclass(eq=False)(cls)

    return register


def to_state(value: Any) -> Any:
    """Arrays and plain containers, so that a saved model names no class but its estimator."""
    if type(value) is list:
        return list(map(to_state, value))
    if not is_dataclass(value):
        return value
    parts = {each.name: to_state(getattr(value, each.name)) for each in fields(value)}
    return {"kind": _TAGS[type(value)], **parts}


def from_state(state: Any) -> Any:
    if type(state) is list:
        return list(map(from_state, state))
    if type(state) is not dict or "kind" not in state:
        return state
    parts = {name: from_state(each) for name, each in state.items() if name != "kind"}
    return _CLASSES[state["kind"]](**parts)


def with_format_version(state: State) -> State:
    model = {"_model": to_state(state["_model"])} if "_model" in state else {}
    return {**state, **model, "_format_version": FORMAT_VERSION}


def migrate(given: State) -> State:
    """An estimator's attributes in today's format."""
    state = dict(given)
    version = state.pop("_format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, but this release of sklearn-pnmcca "
            f"reads formats up to {FORMAT_VERSION}. Upgrade the package."
        )
    for step in MIGRATIONS[version - 1 :]:
        step(state)
    return state | ({"_model": from_state(state["_model"])} if "_model" in state else {})


def _from_format_1(state: State) -> None:
    state.update(outliers="auto", memory_limit=4)
    if "network" in state:
        state.update(cv=None, embedding="shared", n_private="auto")
        state.update(covariates=None, linear_columns=None, n_nonzero=None)
    else:
        state.update(cv=None, shrinkage=0)
    if "views_" not in state:
        return
    x_names, x_labels = state.get("feature_names_in_"), state.pop("_x_labels")
    y_names, y_labels = state.pop("_y_names", None), state.pop("_y_labels", None)
    state["_schema_state"] = {
        "views": state["views_"],
        "y_is_view": state.pop("_y_is_view"),
        "x_labels": x_labels if x_names is None else x_names.tolist(),
        "y_labels": y_names or y_labels,
    }
    state["_covariate_terms"] = []
    if "_readout_state" in state:
        state["_projection_state"] = dict(state.pop("_readout_state"))
        state["_outlier_bounds"] = state["_projection_state"].pop("fences")
        state["n_samples_discounted_"] = 0
        state["_predictor_state"] = state["_joint_state"] = None
        return
    state["_view_states"] = state.pop("_readouts")
    kernels = [view["kernel"] for view in state["_view_states"]]
    state.update({f"{name}_": tuple(each[name] for each in kernels) for name in kernels[0]})
    state["shrinkage_"] = (0.0, 0.0)
    state["_scalings"] = [dict(scaling) for scaling in state["_scalings"]]
    bounds = [np.tile([[-np.inf], [np.inf]], len(columns)) for columns in state["views_"]]
    for view, scaling in zip(bounds, state["_scalings"], strict=True):
        view[:, scaling["used"]] = scaling.pop("fences")
    state["_outlier_bounds"] = np.hstack(bounds)


def _from_format_2(state: State) -> None:
    """`PostNonlinearCCA` needs its own classes for the rest, and so converts that itself."""
    state.update({"block_size": "auto"} | ({"interactions": False} if "network" in state else {}))
    for name, default in {"degree": 2, "coef0": 1.0}.items():  # set, they now imply their kernel
        if name in state and np.array_equal(state[name], default):
            state[name] = None
    if "views_" not in state:
        return
    schema = {"kind": "Schema", "n_inputs": state["n_features_in_"], **state.pop("_schema_state")}
    cleaning = {"bounds": state.pop("_outlier_bounds"), "terms": state.pop("_covariate_terms")}
    reader: State = {"schema": schema, "cleaning": {"kind": "Cleaning", "screen": None, **cleaning}}
    reader |= {"kind": "Reader", "allows_nan": "network" in state}
    projection = None
    if "_view_states" in state:
        projection = {
            "kind": "KernelProjection",
            "widths": list(map(len, state["views_"])),
            "scalings": state.pop("_scalings"),
            "states": state.pop("_view_states"),
            "consensus_scale": state.pop("_consensus_scale"),
        }
    state["block_size_"] = 1
    state["_model"] = {"kind": "FittedModel", "reader": reader, "projection": projection}


MIGRATIONS = (_from_format_1, _from_format_2)
