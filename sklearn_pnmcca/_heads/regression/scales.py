"""The scales on which a regression reads a column, and the values that the column can take."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ..._data.marginals import MIN_COUNT, TAIL_SCORE, TAIL_SHARE, Marginal, NormalScores
from ..._math.interpolation import interpolate
from ..._math.linalg import LARGEST
from ..._utils.persistence import saved

RAW, NORMAL_SCORES, UNDISTORTED = range(3)
CROWDED = 3  # times the density of evenly spread values
NEAR_ZERO = 0.01  # of its least value, which is as far as a positive column goes


@saved("Scales")
class Scales:
    """Three scales per column, as broken lines. Raw values are shares of the training range.

    Past that range, every scale follows the chord of its outer tenth, as its last slope rests on a
    row or two.
    """

    low: np.ndarray
    high: np.ndarray
    lines: np.ndarray  # (3, n_columns, n_knots): each scale's values at the same knots

    @classmethod
    def of(cls, table: NormalScores, undistorted: np.ndarray) -> Self:
        """`undistorted` holds each column's curve at the knots of the table."""
        scales = cls(table.ends[0], table.ends[1], np.empty(0))
        knots, inner, lines = scales.raw(table.values.T).T, scales.inner_ends(table), []
        # A ReLU network need not rise.
        for line in knots, table.scores, np.maximum.accumulate(undistorted, axis=1):
            slopes = (line[:, [0, -1]].T - interpolate(inner, knots, line)) / ([[0], [1]] - inner)
            lines.append(np.c_[line[:, 0] - slopes[0], line, line[:, -1] + slopes[1]])
        return cls(scales.low, scales.high, np.array(lines))

    def inner_ends(self, table: NormalScores) -> np.ndarray:
        """Return the raw values at which the two outer tenths begin."""
        return self.raw(table.quantiles(-TAIL_SCORE, TAIL_SCORE)).clip(1e-9, 1 - 1e-9)

    def take(self, columns: np.ndarray | slice) -> "Scales":
        return Scales(self.low[columns], self.high[columns], self.lines[:, columns])

    def raw(self, cells: np.ndarray) -> np.ndarray:
        extent = np.where(self.high > self.low, self.high - self.low, np.inf)
        with np.errstate(over="ignore"):
            return ((cells - self.low) / extent).clip(-(LARGEST**0.5), LARGEST**0.5)

    def original(self, raw: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.low + raw * (self.high - self.low)

    def converted(self, values: np.ndarray, source: int, target: int) -> np.ndarray:
        return interpolate(values, self.lines[source], self.lines[target])

    def beyond(self, values: np.ndarray, source: int, target: int) -> np.ndarray:
        """Return the part of the converted values that lies past the training range."""
        nearest = values.clip(self.lines[source, :, 1], self.lines[source, :, -2])
        return self.converted(values, source, target) - self.converted(nearest, source, target)


def crowded_ends(marginals: Sequence[Marginal]) -> np.ndarray:
    """(2, n_columns): where values pile up, as fractions do near 1 and counts at 0."""
    crowded = np.empty((2, len(marginals)), dtype=bool)
    for column, marginal in enumerate(marginals):
        values, counts = marginal.values, marginal.counts
        below = counts.cumsum()
        sizes = np.minimum([MIN_COUNT, max(MIN_COUNT, TAIL_SHARE * below[-1])], below[-1])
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
