"""A classifier or a regressor, as `inspection` and `plotting` see it."""

from typing import Any

import numpy as np
from sklearn.base import clone

from .._pnmcca.estimator import PostNonlinearCCA
from .._pnmcca.model import Model
from .._utils.wrappers import unwrap
from .base import Supervised


def y_is_view(model: Any) -> bool:
    """Whether y is a table that the model takes as it is."""
    return model.views is None and not isinstance(model, Supervised)


def unwrap_cca(estimator: Any, X: Any = None, y: Any = None) -> tuple[Any, Any, Any]:
    """`unwrap`, with y. For a classifier or a regressor, the CCA of its kept columns and y."""
    model, X = unwrap(estimator, X)
    if not isinstance(model, Supervised):
        return model, X, y
    cca, reader = PostNonlinearCCA(), model._model.reader
    cca.__dict__.update({name: each for name, each in vars(model).items() if name.endswith("_in_")})
    cca.__dict__.update(model._cca_attributes, views_=reader.schema.views)
    cca._model = Model(reader, model._model.projection, None, None)
    if y is not None and hasattr(model, "classes_"):
        numbers = {label: number for number, label in enumerate(model.classes_.tolist())}
        y = [numbers.get(label, np.nan) for label in np.ravel(y).tolist()]
    return cca, X, None if y is None else np.asarray(y)


def with_chosen_settings(model: Supervised) -> Supervised:
    """A clone for the bootstrap, which selects as many columns and searches for nothing else."""
    fresh = clone(model).set_params(block_size=model.block_size_, verbose=0)
    params = {a: model._cca_attributes[f"{a}_"] for a in ("prior", "smoothing", "shrinkage")}
    params |= {"n_components": model.n_components_, "hidden_size": model.hidden_size_}
    params |= {"interactions": bool(model.interaction_share_.any()), "cv": []}
    fresh._settled = model.n_nonzero_, params
    return fresh


def columns_read(model: Any) -> np.ndarray:
    """Which of the columns that have loadings are in the fitted model: all, but for a signature."""
    if isinstance(model, Supervised):
        return model._is_kept
    return np.ones(sum(each.shape[1] for each in model.loadings_), dtype=bool)
