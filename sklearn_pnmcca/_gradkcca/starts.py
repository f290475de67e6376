"""Starting points for the ascent: the best pairs of single columns, and random directions."""

from collections.abc import Sequence

import numpy as np

from .domains import Whitened, ball_radius, lengths
from .objective import View, centre

SCREEN_CELLS = 2**22


def screened_starts(views: Sequence[View], count: int) -> list[np.ndarray]:
    """The pairs of points on the coordinate axes whose scores correlate most; at most `count`."""
    positions, (first, second) = zip(*map(_axis_scores, views), strict=True)
    # The table of all pairs may be too large to hold, and its best cells lie in its best rows.
    step = max(SCREEN_CELLS // len(second), 1)
    row_maxima = np.concatenate(
        [np.abs(first[i : i + step] @ second.T).max(axis=1) for i in range(0, len(first), step)]
    )
    best_rows = np.argsort(-row_maxima, kind="stable")[:count]
    table = np.abs(first[best_rows] @ second.T)
    rows, columns = np.divmod(np.argsort(-table.ravel(), kind="stable")[:count], len(second))
    starts = []
    for view, position, axes in zip(views, positions, (best_rows[rows], columns), strict=True):
        sides, coordinates = np.divmod(axes, view.rows.shape[1])
        points = np.zeros((len(axes), view.rows.shape[1]))
        points[np.arange(len(axes)), coordinates] = position[sides]
        starts.append(points)
    return starts


def random_starts(view: View, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random mixtures of the rows. Unlike plain noise, they follow a column that is negated."""
    points = rng.uniform(-1, 1, (count, len(view.rows))) @ view.rows
    if not isinstance(view.domain, Whitened):
        return points * (view.kernel.start_length / lengths(points))
    white = points @ view.domain.inverse.T  # or the widest directions would dominate
    return white * (view.kernel.start_length / lengths(white)) @ view.domain.inverse


def _axis_scores(view: View) -> tuple[np.ndarray, np.ndarray]:
    """The positions tried on every axis, and the unit scores (n_positions * width, n_rows)."""
    kernel, length = view.kernel, min(view.kernel.start_length, ball_radius(view.domain))
    positions = np.array([length] if kernel.is_scale_free else [length, -length])
    products = np.multiply(positions[:, None, None], view.rows.T, order="C")
    argument = kernel.argument(products.reshape(-1, len(view.rows)), view.row_terms)
    scores, _ = kernel.evaluate(argument, kernel.level(argument, np.array([[length]])))
    scores *= centre(scores, view.weights)[:, None]
    return positions, scores
