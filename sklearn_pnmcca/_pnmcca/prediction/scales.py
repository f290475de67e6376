"""The scales on which predictions read a column, and the values that it can take."""

from collections.abc import Sequence

import numpy as np

from ..._curves.curves import Curves
from ..._data.marginals import TAIL_SCORE, TAIL_SHARE, Marginal, NormalScores
from ..._data.outliers import HANDFUL
from ..._math.interpolation import interpolate
from ..._math.linalg import LARGEST
from .regression import Features, Line

STRAIGHT, NORMAL_SCORES, UNDISTORTED = range(3)
CROWDED = 3  # times the density of evenly spread values
NEAR_ZERO = 0.01  # of its least value, which is as far as a positive column goes


class Scales:
    """Straight values are shares of the training range.

    Past that range, every scale follows the chord of its outer tenth, as its last slope rests on a
    row or two. If the curves are not `extended`, only straight features go on.
    """

    def __init__(self, curves: Curves, table: NormalScores, extended: bool = True) -> None:
        self.curves, (self.low, self.high) = curves, table.ends
        knots = self.straight(table.values.T).T
        # A ReLU network need not rise.
        levels = np.maximum.accumulate(curves.at(np.array(table.values.T)).T, axis=1)
        inner = self.straight(table.quantiles(-TAIL_SCORE, TAIL_SCORE)).clip(1e-9, 1 - 1e-9)
        self._lines, self._slopes = [], []
        for line in knots, table.scores, levels:
            slopes = (line[:, [0, -1]].T - interpolate(inner, knots, line)) / ([[0], [1]] - inner)
            self._lines.append(np.c_[line[:, 0] - slopes[0], line, line[:, -1] + slopes[1]])
            self._slopes.append(extended * slopes)

    def lines(self, columns: slice) -> list[np.ndarray]:
        """Each scale's values at the same knots, which are the straight one's."""
        return [line[columns] for line in self._lines]

    def bend(self, columns: slice) -> Line:
        """From the undistorted scale to the straight one."""
        return self._lines[UNDISTORTED][columns], self._lines[STRAIGHT][columns]

    def straight(self, cells: np.ndarray) -> np.ndarray:
        extent = np.where(self.high > self.low, self.high - self.low, np.inf)
        with np.errstate(over="ignore"):
            return ((cells - self.low) / extent).clip(-(LARGEST**0.5), LARGEST**0.5)

    def original(self, straight: np.ndarray, columns: slice) -> np.ndarray:
        return self.low[columns] + straight * (self.high - self.low)[columns]

    def undistorted(self, cells: np.ndarray) -> np.ndarray:
        """Flat past the training range."""
        return self.curves.at(cells.clip(self.low, self.high))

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


def crowded_ends(marginals: Sequence[Marginal]) -> np.ndarray:
    """(2, n_columns): where values pile up, as fractions do near 1 and counts at 0."""
    crowded = np.empty((2, len(marginals)), dtype=bool)
    for column, marginal in enumerate(marginals):
        values, counts = marginal.values, marginal.counts
        below = counts.cumsum()
        sizes = np.minimum([HANDFUL, max(HANDFUL, TAIL_SHARE * below[-1])], below[-1])
        low = values[below.searchsorted(sizes)] - values[0]
        high = values[-1] - values[below.searchsorted(below[-1] - sizes, side="right")]
        even = (values[-1] - values[0]) * sizes / below[-1]
        crowded[:, column] = (CROWDED * np.array([low, high]) <= even).any(axis=1)
    return crowded


def steps_of(marginals: Sequence[Marginal]) -> np.ndarray:
    """How far apart each column's possible values lie: if it has two, or whole ones; else 0."""
    columns = (each.values for each in marginals)
    steps = [np.ptp(a) if len(a) == 2 else float(not (a % 1).any()) for a in columns]
    return np.array(steps)


def short_tails(table: NormalScores) -> np.ndarray:
    """(2, n_columns): where the outer tenth is under half as long as a normal column's would be."""
    inner = table.quantiles(-TAIL_SCORE, TAIL_SCORE)
    deviation = (inner[1] - inner[0]) / (2 * TAIL_SCORE)
    outer_scores = np.abs(table.scores[:, [0, -1]].T) - TAIL_SCORE
    return 2 * np.abs(table.ends - inner) < deviation * outer_scores


def limits_of(ends: np.ndarray, is_bound: np.ndarray) -> np.ndarray:
    """(2, n_columns). Past an end that is no bound, a column still keeps its sign."""
    low, high = ends
    lowest = np.where(low < 0, -np.inf, NEAR_ZERO * low)
    highest = np.where(high > 0, np.inf, NEAR_ZERO * high)
    return np.where(is_bound, ends, [lowest, highest])
