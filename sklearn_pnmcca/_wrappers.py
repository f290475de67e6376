"""Our estimator inside a Pipeline or a search."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._io.frames import labelled
from ._io.reading import read_table


def _is_model(estimator: Any) -> bool:
    return hasattr(type(estimator), "transform_views")


def innermost(estimator: Any) -> Any:
    """The model that a Pipeline ends in or a search tunes, fitted or not."""
    if _is_model(estimator):
        return estimator
    if isinstance(estimator, Pipeline):
        return innermost(estimator[-1])
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
        if not estimator.refit:
            raise ValueError("A search with refit=False keeps no model. Set refit=True.")
        return innermost(estimator.estimator)
    raise TypeError(
        f"Expected PostNonlinearCCA or GradKCCA, but got {type(estimator).__name__}. Pass one of "
        "them, a search over one, or a Pipeline that ends in one, such as pipeline[:-1]."
    )


def fit_argument(estimator: Any, name: str) -> str:
    """What `estimator.fit` calls the argument `name` of the model or its search."""
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        step, last = estimator.steps[-1]
        return f"{step}__{fit_argument(last, name)}"
    return name


def unwrap(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The fitted model, and X as it reaches that model."""
    innermost(estimator)
    check_is_fitted(estimator)
    if _is_model(estimator):
        return estimator, X
    if not isinstance(estimator, Pipeline):
        return unwrap(estimator.best_estimator_, X)
    if X is not None and len(estimator) > 1:
        X = estimator[:-1].transform(X)
    return unwrap(estimator[-1], X)


def embed_held_out(
    model: Any, X: Any, y: Any, weights: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Each view's embedding, NaN where it is absent; and the basis of any covariates.

    Those are adjusted for on these rows alone. The fit's own effects would miss new levels and
    later times, and their errors would tie the rows of a level together.
    """
    if not model._schema.covariates:
        return list(map(np.asarray, model.transform_views(X, y, fill_value=np.nan))), None
    rows = model._read_with_own_basis(X, y)._replace(weights=weights)
    embeddings = model._projection().readjusted(rows).embed_views(range(len(model.views_)), rows)
    return model._split(embeddings), rows.covariates


def read_curves(model: Any, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The columns of the views given, in view order: as the model reads them, and undistorted."""
    undistorted = np.asarray(model.undistort(X, y))
    positions = np.concatenate(model.views_)[: undistorted.shape[1]]
    cells = read_table(model._schema, X, y).load().cells[:, : len(positions)]
    return cells, undistorted[:, np.argsort(np.argsort(positions))]


def read_residuals(model: Any, X: Any, y: Any, like: Any) -> Any:
    """As a frame with the index of `like`, unless that is None."""
    residuals, names = model._by_column(model._projection().residuals, X, y)
    return labelled(residuals, names, like, like is not None)
