"""This module chooses the starting points of the ascent.

A point is the u in a view's kernel k(x, u), whose value is the score of the row x. The starts come
from the best pairs of single columns, from rows of the data, or from a fit with another kernel.
"""

from collections.abc import Sequence

import numpy as np

from .._math.linalg import largest_products
from .domains import Whitened, ball_radius, lengths
from .objective import View, centre


def screened_starts(views: Sequence[View], count: int) -> list[np.ndarray]:
    """Return at most `count` pairs of starting points, each of which uses one column per view.

    They are the pairs of points on the coordinate axes whose scores correlate most, in absolute
    value. The result has one (n_starts, width) array per view.
    """
    positions, (first, second) = zip(*map(_axis_scores, views), strict=True)
    # The largest correlations lie in the rows of the correlation matrix that have the largest
    # maxima, so the whole matrix need not be stored.
    best_rows = np.argsort(-largest_products(first, second), kind="stable")[:count]
    table = np.abs(first[best_rows] @ second.T)
    rows, columns = np.divmod(np.argsort(-table.ravel(), kind="stable")[:count], len(second))
    starts = []
    for view, position, axes in zip(views, positions, (best_rows[rows], columns), strict=True):
        sides, coordinates = np.divmod(axes, view.rows.shape[1])
        points = np.zeros((len(axes), view.rows.shape[1]))
        points[np.arange(len(axes)), coordinates] = position[sides]
        starts.append(points)
    return starts


def by_length(views: Sequence[np.ndarray]) -> np.ndarray:
    """Return the indices that sort the rows by their length over all views.

    This order does not depend on the given order of the rows, or on the columns' order and signs.
    """
    return np.argsort(sum(np.vecdot(rows, rows) for rows in views), kind="stable")


def systematic_sample(views: Sequence[View], count: int, phase: float) -> np.ndarray:
    """Return the indices of `count` rows, evenly spaced from the shortest rows to the longest.

    `phase`, from 0 to 1, is the sample's offset as a fraction of the spacing.
    """
    order = by_length([view.rows for view in views])
    return order[((np.arange(count) + phase) * len(order) / max(count, 1)).astype(int)]


def row_starts(view: View, rows: np.ndarray) -> np.ndarray:
    """Return starting points in the directions of the rows with these indices.

    The points have the kernel's `start_length`, in whitened coordinates if the view's domain has
    those. Unlike random starts, they change sign with a column, so negating it gives an equivalent
    fit.
    """
    points = view.rows[rows]
    if not isinstance(view.domain, Whitened):
        return points * (view.kernel.start_length / lengths(points))
    # Without whitening, the directions of largest variance would dominate every start.
    white = points @ view.domain.inverse.T
    return white * (view.kernel.start_length / lengths(white)) @ view.domain.inverse


def reshaped_starts(view: View, point: np.ndarray) -> np.ndarray:
    """Return three starts for this view's kernel, from a point fitted with another kernel.

    They are the point itself, and its direction with either sign. The direction is scaled so that
    the projection on it has the kernel's `start_length` as its standard deviation.
    """
    unit = point / lengths(point @ view.rows.T) * np.sqrt(len(view.rows))
    return np.vstack([point, view.kernel.start_length * unit, -view.kernel.start_length * unit])


def _axis_scores(view: View) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions that are tried on every coordinate axis, and the scores of those points.

    The scores, (n_positions * width, n_rows), are centred and have length 1.
    """
    kernel, length = view.kernel, min(view.kernel.start_length, ball_radius(view.domain))
    positions = np.array([length] if kernel.is_scale_free else [length, -length])
    products = np.multiply(positions[:, None, None], view.rows.T, order="C")
    argument = kernel.argument(products.reshape(-1, len(view.rows)), view.row_terms)
    scores, _ = kernel.evaluate(argument, kernel.level(argument, np.array([[length]])))
    scores *= centre(scores, view.weights)[:, None]
    return positions, scores
