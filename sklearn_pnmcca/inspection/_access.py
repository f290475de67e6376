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
    """Say whether the model fits a transformation per column, as all but GradKCCA do."""
    return isinstance(fitted_model(model), CurveModel)


def columns_read(model: Any) -> np.ndarray:
    """Return a mask of the columns that the model reads, among those that have loadings.

    A classifier or a regressor reads only the columns that it selected. A CCA reads all.
    """
    if isinstance(model, Supervised):
        return fitted_model(model).is_read
    return np.ones(sum(each.shape[1] for each in model.loadings_), dtype=bool)


def weights_by_view(model: Any) -> list[np.ndarray]:
    """Return each view's column weights in the components, with shape (n_components, width)."""
    return getattr(model, "components_", None) or [model.x_weights_.T, model.y_weights_.T]


def is_used(model: Any) -> np.ndarray:
    """Return a mask of the columns that each component uses, with shape (n_components, n_columns).

    For a CCA these are the columns with a nonzero weight. For a classifier or a regressor they are
    the selected columns, the same in every component.
    """
    if isinstance(model, Supervised):
        return np.tile(columns_read(model), (model.n_components_, 1))
    return np.hstack(weights_by_view(model)) != 0
