"""Taking a component out of a view, so that the next one is new."""

import numpy as np

from .objective import View


def regression_slopes(view: View, point: np.ndarray) -> np.ndarray:
    """The slope of every column on the projection view.rows @ point."""
    projection = view.rows @ point
    weighted = projection if view.weights is None else projection * view.weights
    size = weighted @ projection
    return weighted @ view.rows / size if size > 1e-20 * (point @ point) else np.zeros_like(point)


def deflate(rows: np.ndarray, projection: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The rows less what the projection explains of them."""
    explained = np.outer(projection, slopes)
    return np.subtract(rows, explained, out=explained)
