"""What the inspection functions and the Displays ask of any fitted estimator."""

from typing import Any

import numpy as np

from .._heads.model import CurveModel
from .._supervised.base import Supervised
from .._utils.wrappers import fitted_model


def y_is_view(model: Any) -> bool:
    """Say whether y is a table that the model takes as it is."""
    return model.views is None and not isinstance(model, Supervised)


def has_curves(model: Any) -> bool:
    return isinstance(fitted_model(model), CurveModel)


def columns_read(model: Any) -> np.ndarray:
    """Say which of the columns that have loadings are read: all, unless there is a signature."""
    if isinstance(model, Supervised):
        return fitted_model(model).is_read
    return np.ones(sum(each.shape[1] for each in model.loadings_), dtype=bool)


def weights_by_view(model: Any) -> list[np.ndarray]:
    return getattr(model, "components_", None) or [model.x_weights_.T, model.y_weights_.T]


def is_used(model: Any) -> np.ndarray:
    """Say which columns each component may use, (n_components, n_columns)."""
    if isinstance(model, Supervised):
        return np.tile(columns_read(model), (model.n_components_, 1))
    return np.hstack(weights_by_view(model)) != 0
