"""This module describes each column's marginal distribution and its normal scores.

A value's normal score is the standard normal quantile at its mid-rank.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.special import ndtri

from .._math.linalg import runs_of
from .._utils.persistence import saved

MIN_COUNT = 10  # the fewest rows or values from which anything is estimated
MOST_KNOTS = 33  # the most knots in a column's map to normal scores
TAIL_SHARE = 0.1  # the fraction of a column that counts as its tail, at each end
ROUNDING_STEPS = 16  # the widest range, in floating-point steps, that counts as rounding error
TAIL_SCORE = float(ndtri(1 - TAIL_SHARE))  # the normal score at which the upper tail begins


@dataclass
class Marginal:
    """Hold a column's distinct values in rising order, and how many rows each stands for."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, weights: np.ndarray | None = None) -> "Marginal":
        """Tabulate the observed values of one column. A cell counts as its weight, or else as 1."""
        if weights is None:
            values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            return cls(values, counts.astype(float))
        seen = ~np.isnan(cells)
        values, which = np.unique(cells[seen], return_inverse=True)
        return cls(values, np.bincount(which, weights[seen]))

    @cached_property
    def ranks(self) -> np.ndarray:
        """Return the mid-rank of each value, scaled to (0, 1)."""
        total = self.counts.cumsum()
        return (total - self.counts / 2) / total[-1]

    @cached_property
    def scores(self) -> np.ndarray:
        """Return the normal score of each value."""
        return ndtri(self.ranks)

    def from_end(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and counts, ordered inward from the low end (0) or the high end (1)."""
        return self.values[:: 1 - 2 * side], self.counts[:: 1 - 2 * side]

    @property
    def is_rounding_error(self) -> bool:
        """Say whether the values differ, but only in the last few bits of a float64 or float32."""
        if not 1 < len(self.values) <= 2 * ROUNDING_STEPS:
            return False
        with np.errstate(over="ignore"):
            single = self.values.astype(np.float32)
        is_single = (single == self.values).all() and (self.values % 1).any()
        step = np.spacing(np.abs(single if is_single else self.values).max())
        return bool(self.values[-1] / 2 - self.values[0] / 2 <= ROUNDING_STEPS / 2 * step)

    def within(self, low: float, high: float) -> "Marginal":
        """Return the distribution without the values below `low` or above `high`."""
        kept = (self.values >= low) & (self.values <= high)
        return Marginal(self.values[kept], self.counts[kept])


def values_at(scores: np.ndarray, marginals: Sequence[Marginal]) -> np.ndarray:
    """Return the values that have these normal scores. `scores` has one row per marginal."""
    columns = zip(scores, marginals, strict=True)
    return np.array([np.interp(own, each.scores, each.values) for own, each in columns])


def marginals_of(cells: np.ndarray, weights: np.ndarray | None = None) -> list[Marginal]:
    """Return the marginal distribution of every column.

    All columns are handled at once, because on a wide table a call per column costs more than the
    sorting. `weights` says how many rows each row stands for. With them, each end of a column loses
    the values that together stand for less than half a row.
    """
    columns = np.ascontiguousarray(cells.T)
    ordered = np.sort(columns)
    starts, lengths = runs_of(ordered)
    values, counts = ordered.take(starts), lengths.astype(float)
    kept = ~np.isnan(values)
    if weights is not None:
        own = weights[columns.argsort()] * ~np.isnan(ordered)
        counts = np.add.reduceat(own.ravel(), starts)
        above = own[:, ::-1].cumsum(axis=1)[:, ::-1].take(starts)
        kept &= np.minimum((own.cumsum(axis=1) - own).take(starts) + counts, above) >= 0.5
    if not kept.all():
        starts, values, counts = starts[kept], values[kept], counts[kept]
    ends = starts.searchsorted(len(cells) * np.arange(len(columns) + 1)).tolist()
    return [Marginal(values[a:b], counts[a:b]) for a, b in pairwise(ends)]


@saved("NormalScores")
class NormalScores:
    """Map each column to its normal scores, by a piecewise linear function.

    Unlike a fitted curve, the function depends on no other column. Both fields have shape
    (n_columns, n_knots), and run from each column's least value to its greatest.
    """

    values: np.ndarray
    scores: np.ndarray  # evenly spaced; 0 throughout for a constant column

    @classmethod
    def of(cls, marginals: Sequence[Marginal]) -> Self:
        """Build each column's map from its marginal distribution.

        The knots are evenly spaced in normal scores. Their number is 3 plus the square root of the
        most distinct values in any column, up to `MOST_KNOTS`.
        """
        n_values = max(len(each.values) for each in marginals)
        steps = np.linspace(0, 1, min(3 + int(n_values**0.5), MOST_KNOTS))
        low, high = np.array([(each.scores[0], each.scores[-1]) for each in marginals]).T[..., None]
        scores = np.where(steps < 1, low + steps * (high - low), high)
        return cls(values_at(scores, marginals), scores)

    @property
    def ends(self) -> np.ndarray:
        """Return the ends of each column's training range, with shape (2, n_columns)."""
        return self.values[:, [0, -1]].T

    def take(self, columns: np.ndarray | slice) -> "NormalScores":
        """Return the maps of the selected columns only."""
        return NormalScores(self.values[columns], self.scores[columns])

    def at(self, cells: np.ndarray) -> np.ndarray:
        """Return the normal scores of cells that lie within the training range."""
        from .._math.interpolation import interpolate  # numba is slow to import

        return interpolate(cells, self.values, self.scores)

    def quantiles(self, *scores: float) -> np.ndarray:
        """Return each column's values at these normal scores, with shape (n_scores, n_columns).

        A score beyond a column's range gives the nearest end of that range.
        """
        wanted = np.clip(np.array(scores)[:, None], self.scores[:, 0], self.scores[:, -1])
        return NormalScores(self.scores, self.values).at(wanted)
