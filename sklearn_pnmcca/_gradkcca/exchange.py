"""This module finds better columns for a sparse point, by swapping one column at a time.

A point is the u in a view's kernel k(x, u), and its entries weight the columns. The kernel is
linearised at the current point, which turns the choice into a best-subset regression. Thresholding
a gradient step would not do: it cannot trade a column for one that resembles it, so among
correlated columns it stays wherever it began. Here each swap is scored with the other entries
refitted.
"""

from collections.abc import Sequence

import numpy as np

from .objective import View, centre

MAX_SWAPS = 10  # the most swaps per linearisation
JITTER = 1e-9  # the least shrinkage, which keeps the Gram matrix invertible


def exchanged(views: Sequence[View], points: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """Return the points, each (1, width), moved to columns that should correlate better.

    Return None if the linearised problem finds no better columns in either view.
    """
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
    """Hold the ridge regression of a Gauss-Newton step for one view's point.

    The kernel is linearised at the point, and fitted to `target`, the other view's scores. The
    design matrix is never formed in full.
    """

    def __init__(self, view: View, point: np.ndarray, target: np.ndarray) -> None:
        self.view, self.point, rows = view, point[0], view.rows
        scores, slopes, _ = view.evaluate(point)
        centre(scores, view.weights)
        self.slopes = np.broadcast_to(slopes, scores.shape)[0]
        weights = np.ones(len(rows)) if view.weights is None else view.weights
        self.row_factors = self.slopes * np.sqrt(weights)
        power = self.row_factors @ self.row_factors
        self.ridge = (view.shrinkage + JITTER) * power + 1e-100
        squares = np.einsum("i,ij,ij->j", self.row_factors**2, rows, rows)
        self.squares = squares - (self.slopes * weights @ rows) ** 2 / weights.sum() + self.ridge
        # The target is scaled so that the point's current score is its own best multiple.
        likeness = scores[0] @ target
        aim = target * (scores[0] @ scores[0] / likeness if abs(likeness) > 1e-100 else 1.0)
        response = self._columns((rows @ self.point)[None])[0] + aim - scores[0]
        self.products = response * self.row_factors @ rows

    def best_point(self, count: int) -> np.ndarray:
        """Return the regression's coefficients, (1, width), on the best `count` columns it finds.

        If the point has fewer columns, those that correlate most with the residual are added.
        Columns are then swapped for as long as the squared error falls, at most `MAX_SWAPS` times.
        """
        chosen = np.flatnonzero(self.point)
        gram = self._gram(chosen)
        gains = (self.products - self.point[chosen] @ gram) ** 2 / self.squares.clip(self.ridge)
        gains[chosen] = -np.inf
        added = np.argsort(-gains, kind="stable")[: count - len(chosen)]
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
        """Return the swap that lowers the squared error most, or None if none lowers it.

        `gram` is `_gram(chosen)`. A swap is a position in `chosen`, and the column to put there.
        """
        inverse = np.linalg.inv(gram[:, chosen])
        weights, slopes = inverse @ self.products[chosen], inverse @ gram
        # This is each chosen column's residual sum of squares, given the other chosen columns.
        own = 1 / inverse.diagonal()[:, None]
        with_residual = self.products - weights @ gram + slopes * weights[:, None] * own
        unexplained = self.squares - (gram * slopes).sum(axis=0) + slopes**2 * own
        gains = with_residual**2 / unexplained.clip(self.ridge) - weights[:, None] ** 2 * own
        gains[:, chosen] = 0
        place, column = divmod(int(gains.argmax()), gains.shape[1])
        is_gain = gains[place, column] > 1e-7 * (weights @ self.products[chosen])
        return (place, column) if is_gain else None

    def _gram(self, chosen: np.ndarray) -> np.ndarray:
        """Return the `chosen` rows of the regression's Gram matrix, with the ridge added."""
        gram = self._columns(self.view.rows.T[chosen]) * self.row_factors @ self.view.rows
        gram[np.arange(len(chosen)), chosen] += self.ridge
        return gram

    def _columns(self, values: np.ndarray) -> np.ndarray:
        """Turn each row of `values` into a centred, weighted column of the design matrix.

        That multiplies it by the kernel's derivative at each data row.
        """
        columns = values * self.slopes
        centre(columns, self.view.weights)
        return columns
