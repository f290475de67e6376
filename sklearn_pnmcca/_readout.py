"""What inspections and plots need of a fitted model, and its public methods do not give."""

from typing import Any

import numpy as np

from ._io.frames import labelled
from ._io.reading import read_table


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


def read_undistorted(model: Any, X: Any, y: Any) -> np.ndarray:
    """The undistorted columns of the views given, in view order."""
    undistorted = np.asarray(model.undistort(X, y))
    positions = np.concatenate(model.views_)[: undistorted.shape[1]]
    return undistorted[:, np.argsort(np.argsort(positions))]


def read_curves(model: Any, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Those columns as the model reads them, and undistorted."""
    undistorted = read_undistorted(model, X, y)
    return read_table(model._schema, X, y).load().cells[:, : undistorted.shape[1]], undistorted


def read_residuals(model: Any, X: Any, y: Any, like: Any) -> Any:
    """As a frame with the index of `like`, unless that is None."""
    residuals, names = model._by_column(model._projection().residuals, X, y)
    return labelled(residuals, names, like, like is not None)
