"""This module converts columns between scales, and finds the values that they can take.

The three scales are raw (0 to 1 over the training range), normal scores, and undistorted (after the
column's fitted curve). A `table` holds each column's normal scores at some of its values, which are
the knots.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ..._data.marginals import MIN_COUNT, TAIL_SCORE, TAIL_SHARE, Marginal, NormalScores
from ..._math.interpolation import interpolate
from ..._math.linalg import LARGEST
from ..._utils.persistence import saved

RAW, NORMAL_SCORES, UNDISTORTED = range(3)
CROWDED = 3  # the density at which an end counts as crowded, as a multiple of the uniform one
NEAR_ZERO = 0.01  # the lower limit of a positive column, as a fraction of its least training value


@saved("Scales")
class Scales:
    """Convert each column between its raw scale, its normal scores and its undistorted scale.

    The conversions are piecewise linear. The raw scale runs from 0 to 1 over the training range.
    Past that range, every scale follows the chord of its outer tenth, because the slope of its last
    segment rests on a row or two.
    """

    low: np.ndarray  # each column's least training value
    high: np.ndarray  # each column's greatest training value
    lines: np.ndarray  # (3, n_columns, n_knots): each scale's values at the same knots

    @classmethod
    def of(cls, table: NormalScores, undistorted: np.ndarray) -> Self:
        """Build the scales. `undistorted` holds each column's curve at the knots of the table."""
        scales = cls(table.ends[0], table.ends[1], np.empty(0))
        knots, inner, lines = scales.raw(table.values.T).T, scales.inner_ends(table), []
        # A ReLU network's curve need not be monotone, so its running maximum is used.
        for line in knots, table.scores, np.maximum.accumulate(undistorted, axis=1):
            slopes = (line[:, [0, -1]].T - interpolate(inner, knots, line)) / ([[0], [1]] - inner)
            lines.append(np.c_[line[:, 0] - slopes[0], line, line[:, -1] + slopes[1]])
        return cls(scales.low, scales.high, np.array(lines))

    def inner_ends(self, table: NormalScores) -> np.ndarray:
        """Return the raw values of each column's 10% and 90% quantiles, (2, n_columns).

        They are kept just inside the training range, so that no chord has length 0.
        """
        return self.raw(table.quantiles(-TAIL_SCORE, TAIL_SCORE)).clip(1e-9, 1 - 1e-9)

    def take(self, columns: np.ndarray | slice) -> "Scales":
        return Scales(self.low[columns], self.high[columns], self.lines[:, columns])

    def raw(self, cells: np.ndarray) -> np.ndarray:
        """Convert cells from their original units to the raw scale.

        A column that was constant in training becomes 0. Huge values are clipped to stay finite.
        """
        extent = np.where(self.high > self.low, self.high - self.low, np.inf)
        with np.errstate(over="ignore"):
            return ((cells - self.low) / extent).clip(-(LARGEST**0.5), LARGEST**0.5)

    def original(self, raw: np.ndarray) -> np.ndarray:
        """Convert values from the raw scale to their original units."""
        with np.errstate(over="ignore"):
            return self.low + raw * (self.high - self.low)

    def converted(self, values: np.ndarray, source: int, target: int) -> np.ndarray:
        """Convert values from the scale `source` to the scale `target`.

        Each is one of `RAW`, `NORMAL_SCORES` and `UNDISTORTED`.
        """
        return interpolate(values, self.lines[source], self.lines[target])

    def beyond(self, values: np.ndarray, source: int, target: int) -> np.ndarray:
        """Return how far values lie past the training range, converted from `source` to `target`.

        The result is negative below the range, and 0 within it.
        """
        nearest = values.clip(self.lines[source, :, 1], self.lines[source, :, -2])
        return self.converted(values, source, target) - self.converted(nearest, source, target)


def crowded_ends(marginals: Sequence[Marginal]) -> np.ndarray:
    """Return the mask of the ends at which each column's values pile up, (2, n_columns).

    Fractions often pile up near 1, and counts at 0. An end is crowded if its outermost `MIN_COUNT`
    rows, or its outer tenth, lie at least `CROWDED` times as densely as uniform values would.
    """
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
    """Return the spacing of each column's possible values, or 0 if it is continuous.

    The spacing is the difference of the values if there are two, and else 1 if all are whole.
    """
    columns = (each.values for each in marginals)
    steps = [np.ptp(a) if len(a) == 2 else float(not (a % 1).any()) for a in columns]
    return np.array(steps)


def short_tails(table: NormalScores) -> np.ndarray:
    """Return the mask of each column's short tails, (2, n_columns).

    A tail is short if its outer tenth is under half as long as that of a normal column would be.
    """
    inner = table.quantiles(-TAIL_SCORE, TAIL_SCORE)
    deviation = (inner[1] - inner[0]) / (2 * TAIL_SCORE)
    outer_scores = np.abs(table.scores[:, [0, -1]].T) - TAIL_SCORE
    return 2 * np.abs(table.ends - inner) < deviation * outer_scores


def limits_of(ends: np.ndarray, is_bound: np.ndarray) -> np.ndarray:
    """Return the least and the greatest value that each column can take, (2, n_columns).

    An end of the training range, `ends`, is a limit if `is_bound` marks it. Past any other end, a
    column that never changed its sign still keeps that sign: its limit is `NEAR_ZERO` times the
    training value nearest to 0. All other limits are infinite.
    """
    low, high = ends
    lowest = np.where(low < 0, -np.inf, NEAR_ZERO * low)
    highest = np.where(high > 0, np.inf, NEAR_ZERO * high)
    return np.where(is_bound, ends, [lowest, highest])
