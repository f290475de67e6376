"""Better columns for a sparse point: best-subset regression by swaps, on the kernel's tangent.

Thresholding a gradient step cannot trade a column for one that resembles it, so among correlated
columns it stops wherever it began. A swap is judged with the other weights refitted.
"""

from collections.abc import Sequence

import numpy as np

from .objective import View, centre

MAX_SWAPS = 10  # on one tangent
JITTER = 1e-9


def exchanged(views: Sequence[View], points: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """The points (1, width) on columns that promise a higher correlation; None if none do."""
    points, has_changed = list(points), False
    for own, other in ((0, 1), (1, 0)):
        if count := views[own].domain.n_nonzero:
            target = views[other].evaluate(points[other])[0]
            target *= centre(target, views[other].weights)
            point = _Tangent(views[own], points[own], target[0]).best_point(count)
            if ((point != 0) != (points[own] != 0)).any():
                points[own], has_changed = point, True
    return points if has_changed else None


class _Tangent:
    """The ridge regression of a Gauss-Newton step. Its columns are never formed whole."""

    def __init__(self, view: View, point: np.ndarray, target: np.ndarray) -> None:
        self.view, self.point, rows = view, point[0], view.rows
        scores, slopes, _ = view.evaluate(point)
        centre(scores, view.weights)
        self.slopes = np.broadcast_to(slopes, scores.shape)[0]
        weights = np.ones(len(rows)) if view.weights is None else view.weights
        self.pull = self.slopes * np.sqrt(weights)
        power = self.pull @ self.pull
        self.ridge = (view.shrinkage + JITTER) * power + 1e-100
        squares = np.einsum("i,ij,ij->j", self.pull**2, rows, rows)
        self.squares = squares - (self.slopes * weights @ rows) ** 2 / weights.sum() + self.ridge
        # The target is scaled so that the present score is its own best multiple.
        likeness = scores[0] @ target
        aim = target * (scores[0] @ scores[0] / likeness if abs(likeness) > 1e-100 else 1.0)
        response = self._columns((rows @ self.point)[None])[0] + aim - scores[0]
        self.products = response * self.pull @ rows

    def best_point(self, count: int) -> np.ndarray:
        """Free places go to the columns that correlate most with the residual; then come swaps."""
        chosen = np.flatnonzero(self.point)
        gram = self._gram(chosen)
        pull = (self.products - self.point[chosen] @ gram) ** 2 / self.squares.clip(self.ridge)
        pull[chosen] = -np.inf
        added = np.argsort(-pull, kind="stable")[: count - len(chosen)]
        chosen, gram = np.r_[chosen, added], np.vstack([gram, self._gram(added)])
        for _ in range(MAX_SWAPS):
            if (swap := self._best_swap(chosen, gram)) is None:
                break
            place, column = swap
            chosen[place] = column
            gram[place] = self._gram(chosen[[place]])
        point = np.zeros((1, len(self.point)))
        point[0, chosen] = np.linalg.solve(gram[:, chosen], self.products[chosen])
        return point

    def _best_swap(self, chosen: np.ndarray, gram: np.ndarray) -> tuple[int, int] | None:
        """The place to free and the column to put there, from the fall in the squared error."""
        inverse = np.linalg.inv(gram[:, chosen])
        weights, slopes = inverse @ self.products[chosen], inverse @ gram
        own = 1 / inverse.diagonal()[:, None]  # of a chosen column, what the others do not explain
        pull = self.products - weights @ gram + slopes * weights[:, None] * own
        unexplained = self.squares - (gram * slopes).sum(axis=0) + slopes**2 * own
        gains = pull**2 / unexplained.clip(self.ridge) - weights[:, None] ** 2 * own
        gains[:, chosen] = 0
        place, column = divmod(int(gains.argmax()), gains.shape[1])
        is_gain = gains[place, column] > 1e-7 * (weights @ self.products[chosen])
        return (place, column) if is_gain else None

    def _gram(self, chosen: np.ndarray) -> np.ndarray:
        """These rows of the regression's Gram matrix, with the ridge."""
        gram = self._columns(self.view.rows.T[chosen]) * self.pull @ self.view.rows
        gram[np.arange(len(chosen)), chosen] += self.ridge
        return gram

    def _columns(self, values: np.ndarray) -> np.ndarray:
        columns = values * self.slopes
        centre(columns, self.view.weights)
        return columns
