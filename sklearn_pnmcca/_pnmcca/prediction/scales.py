"""The scales on which predictions read a column: straight, in normal scores, and undistorted."""

import numpy as np

from ..._data.normal_scores import TAIL_SCORE, NormalScores
from ..._interpolation import interpolate
from ..._linalg import LARGEST
from ..network import Curves
from .regression import Features

STRAIGHT, NORMAL_SCORES, UNDISTORTED = range(3)


class Scales:
    """Straight values are shares of the training range.

    Past that range, every scale follows the chord of its outer tenth, as its last slope rests on a
    row or two. If the curves are not `extended`, only straight features go on.
    """

    def __init__(self, curves: Curves, table: NormalScores, extended: bool = True) -> None:
        self.curves, (self.low, self.high) = curves, table.ends
        knots = self.straight(table.values.T).T
        # A ReLU network need not rise.
        levels = np.maximum.accumulate(curves.undistort(np.array(table.values.T))[0].T, axis=1)
        inner = self.straight(table.quantiles(-TAIL_SCORE, TAIL_SCORE)).clip(1e-9, 1 - 1e-9)
        self._lines, self._slopes = [], []
        for line in knots, table.scores, levels:
            slopes = (line[:, [0, -1]].T - interpolate(inner, knots, line)) / ([[0], [1]] - inner)
            self._lines.append(np.c_[line[:, 0] - slopes[0], line, line[:, -1] + slopes[1]])
            self._slopes.append(extended * slopes)

    def lines(self, columns: slice) -> list[np.ndarray]:
        """Each scale's values at the same knots, which are the straight one's."""
        return [line[columns] for line in self._lines]

    def straight(self, cells: np.ndarray) -> np.ndarray:
        extent = np.where(self.high > self.low, self.high - self.low, np.inf)
        with np.errstate(over="ignore"):
            return ((cells - self.low) / extent).clip(-(LARGEST**0.5), LARGEST**0.5)

    def original(self, straight: np.ndarray, columns: slice) -> np.ndarray:
        return self.low[columns] + straight * (self.high - self.low)[columns]

    def undistorted(self, cells: np.ndarray) -> np.ndarray:
        """Flat past the training range."""
        return self.curves.undistort(cells.clip(self.low, self.high))[0]

    def distorted(self, undistorted: np.ndarray) -> np.ndarray:
        """Within the training range."""
        return self.curves.distort(np.nan_to_num(undistorted)).clip(self.low, self.high)

    def features(self, cells: np.ndarray) -> Features:
        straight, (knots, scores, _) = self.straight(cells), self.lines(slice(None))
        return {
            "straight": straight,
            "scores": interpolate(straight, knots, scores),
            "curved": self.undistorted(cells) + _beyond(straight, self._slopes[UNDISTORTED]),
        }

    def scores_beyond(self, cells: np.ndarray) -> np.ndarray:
        """How many normal scores each cell lies past the training range."""
        return _beyond(self.straight(cells), self._slopes[NORMAL_SCORES])


def _beyond(straight: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    return slopes[0] * straight.clip(max=0) + slopes[1] * (straight - 1).clip(min=0)
