"""This module gives the inspection functions and Displays one way to query any fitted estimator."""

from typing import Any

import numpy as np

from .._heads.model import CurveModel
from .._supervised.base import Supervised
from .._utils.wrappers import fitted_model


def y_is_view(model: Any) -> bool:
    """Say whether the model takes y as its second view."""
    return model.views is None and not isinstance(model, Supervised)


def has_curves(model: Any) -> bool:
    """Say whether the fitted model has a curve per column, as every model but GradKCCA has."""
    return isinstance(fitted_model(model), CurveModel)


def columns_read(model: Any) -> np.ndarray:
    """Mark the columns that the model reads, among those that have loadings.

    It reads all of them, unless it has selected a signature, which is a short list of columns.
    """
    if isinstance(model, Supervised):
        return fitted_model(model).is_read
    return np.ones(sum(each.shape[1] for each in model.loadings_), dtype=bool)


def weights_by_view(model: Any) -> list[np.ndarray]:
    """Return each view's weights, with shape (n_components, width)."""
    return getattr(model, "components_", None) or [model.x_weights_.T, model.y_weights_.T]


def is_used(model: Any) -> np.ndarray:
    """Mark the columns that each component may use, with shape (n_components, n_columns)."""
    if isinstance(model, Supervised):
        return np.tile(columns_read(model), (model.n_components_, 1))
    return np.hstack(weights_by_view(model)) != 0
