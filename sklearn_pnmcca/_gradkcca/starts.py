"""Starting points for the ascent: the best pairs of single columns, and rows of the table."""

from collections.abc import Sequence

import numpy as np

from .._math.linalg import largest_products
from .domains import Whitened, ball_radius, lengths
from .objective import View, centre


def screened_starts(views: Sequence[View], count: int) -> list[np.ndarray]:
    """The pairs of points on the coordinate axes whose scores correlate most; at most `count`."""
    positions, (first, second) = zip(*map(_axis_scores, views), strict=True)
    # The best cells of the table of all pairs lie in its best rows.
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
    """An order of the rows that ignores their given order, and the columns' order and signs."""
    return np.argsort(sum(np.vecdot(rows, rows) for rows in views), kind="stable")


def systematic_sample(views: Sequence[View], count: int, phase: float) -> np.ndarray:
    """A systematic sample, from the shortest rows to the longest. `phase` is from 0 to 1."""
    order = by_length([view.rows for view in views])
    return order[((np.arange(count) + phase) * len(order) / max(count, 1)).astype(int)]


def row_starts(view: View, rows: np.ndarray) -> np.ndarray:
    """Points in the directions of these rows. Unlike noise, they follow a negated column."""
    points = view.rows[rows]
    if not isinstance(view.domain, Whitened):
        return points * (view.kernel.start_length / lengths(points))
    white = points @ view.domain.inverse.T  # or the widest directions would dominate
    return white * (view.kernel.start_length / lengths(white)) @ view.domain.inverse


def reshaped_starts(view: View, point: np.ndarray) -> np.ndarray:
    """Another kernel's point, and its direction at this kernel's own length on either side."""
    unit = point / lengths(point @ view.rows.T) * np.sqrt(len(view.rows))
    return np.vstack([point, view.kernel.start_length * unit, -view.kernel.start_length * unit])


def _axis_scores(view: View) -> tuple[np.ndarray, np.ndarray]:
    """The positions tried on every axis, and the unit scores (n_positions * width, n_rows)."""
    kernel, length = view.kernel, min(view.kernel.start_length, ball_radius(view.domain))
    positions = np.array([length] if kernel.is_scale_free else [length, -length])
    products = np.multiply(positions[:, None, None], view.rows.T, order="C")
    argument = kernel.argument(products.reshape(-1, len(view.rows)), view.row_terms)
    scores, _ = kernel.evaluate(argument, kernel.level(argument, np.array([[length]])))
    scores *= centre(scores, view.weights)[:, None]
    return positions, scores
