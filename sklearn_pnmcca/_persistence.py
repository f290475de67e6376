"""Saved state: its format number, and the way from each earlier format to the next."""

from typing import Any

import numpy as np

from ._data.outliers import no_bounds

FORMAT_VERSION = 3

State = dict[str, Any]


def with_format_version(state: State) -> State:
    return {**state, "_format_version": FORMAT_VERSION}


def migrate(saved: State) -> State:
    """An estimator's attributes in today's format."""
    state = dict(saved)
    version = state.pop("_format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, but this release of sklearn-pnmcca "
            f"reads formats up to {FORMAT_VERSION}. Upgrade the package."
        )
    for step in MIGRATIONS[version - 1 :]:
        step(state)
    return state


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
    bounds = [no_bounds(len(columns)) for columns in state["views_"]]
    for view, scaling in zip(bounds, state["_scalings"], strict=True):
        view[:, scaling["used"]] = scaling.pop("fences")
    state["_outlier_bounds"] = np.hstack(bounds)


def _from_format_2(state: State) -> None:
    """The predictor needs the fitted curves, so `PostNonlinearCCA` converts that itself."""
    state["block_size"] = "auto"
    for name, default in {"degree": 2, "coef0": 1.0}.items():  # set, they now imply their kernel
        if name in state and np.array_equal(state[name], default):
            state[name] = None
    if "views_" in state:
        state.update(block_size_=1, _screen_state={"covariances": []})


MIGRATIONS = (_from_format_1, _from_format_2)
