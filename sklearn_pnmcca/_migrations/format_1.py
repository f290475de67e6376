"""This module upgrades a saved estimator from format 1 to format 2."""

import numpy as np

from .._utils.persistence import State


def upgrade(state: State) -> None:
    """Rewrite an estimator's attributes from format 1 to format 2, in place."""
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
