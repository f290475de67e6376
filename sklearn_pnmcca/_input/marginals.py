"""One column's distribution, and the rule that tells a fault from a long tail."""

from typing import NamedTuple

import numpy as np

MAX_FAULT_SHARE = 0.02
TAIL_SHARE = 0.1
MIN_TAIL_VALUES = 10
# In a tail with Hill index g, the logarithm of the last step is exponential with mean g or less.
FAULT_ODDS = 7.0
FAULT_STEP_RANGE = (4.0, 1000.0)
PILOT_ROWS = 256


class Marginal(NamedTuple):
    """A column's distinct values, rising, and how many rows each stands for."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, weights: np.ndarray | None = None) -> "Marginal":
        if weights is None:
            values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            return cls(values, counts.astype(float))
        values, which = np.unique(cells, return_inverse=True)
        return cls(values, np.bincount(which, weights))

    @property
    def ranks(self) -> np.ndarray:
        """The mid-rank of each value, in (0, 1)."""
        total = np.cumsum(self.counts)
        return (total - self.counts / 2) / total[-1]

    def within(self, low: float, high: float) -> "Marginal":
        kept = (self.values >= low) & (self.values <= high)
        return Marginal(self.values[kept], self.counts[kept])

    def fences(self) -> tuple[float, float]:
        """Bounds with faults beyond them; infinite on a side that has none."""
        median = np.interp(0.5, self.ranks, self.values)
        low = _fence(median - self.values, self.counts)
        high = _fence(self.values[::-1] - median, self.counts[::-1])
        return median - low, median + high


def _fence(distances: np.ndarray, counts: np.ndarray) -> float:
    """Where a step in the falling `distances` from the median is too long for that tail."""
    total, outside = counts.sum(), np.cumsum(counts)
    distances = distances[distances > 0]
    n_candidates = np.searchsorted(outside, max(MAX_FAULT_SHARE * total, 1), side="right")
    steps = distances[:-1][:n_candidates] / distances[1:][:n_candidates]
    for last_fault in np.flatnonzero(steps > FAULT_STEP_RANGE[0])[::-1]:
        size = max(np.searchsorted(outside, TAIL_SHARE * total), MIN_TAIL_VALUES)
        tail = np.log(distances[last_fault + 1 :][:size])
        weights = counts[last_fault + 1 :][: len(tail) - 1]
        hill = np.average(tail[:-1] - tail[-1], weights=weights) if len(tail) > 1 else np.inf
        longest = max(
            np.exp(min(FAULT_ODDS * hill, np.log(FAULT_STEP_RANGE[1]))), FAULT_STEP_RANGE[0]
        )
        if steps[last_fault] > longest:
            return distances[last_fault + 1] * longest
    return np.inf


def plainly_regular(cells: np.ndarray) -> np.ndarray:
    """Which columns surely vary and have no fence, found by counting and not by sorting."""
    pilot = np.sort(cells[:: max(len(cells) // PILOT_ROWS, 1)], axis=0)
    low, high = pilot[3 * len(pilot) // 8], pilot[5 * len(pilot) // 8]
    # A fence needs a long step, which leaves few cells in the outer part of that side's range.
    share = 1 / FAULT_STEP_RANGE[0]
    floor = (1 - share) * low + share * cells.min(axis=0)
    ceiling = (1 - share) * high + share * cells.max(axis=0)
    comparisons = (np.less, high), (np.greater, low), (np.less, floor), (np.greater, ceiling)
    below, above, n_low, n_high = (
        np.add.reduce(compare(cells, bound).view(np.uint8), dtype=np.int32)
        for compare, bound in comparisons
    )
    holds_median = np.minimum(below, above) >= len(cells) / 2
    return holds_median & (np.minimum(n_low, n_high) > max(MAX_FAULT_SHARE * len(cells), 1))


def mask_faults(block: np.ndarray, fences: np.ndarray) -> np.ndarray:
    """The block with NaN in the cells beyond `fences`, of shape (2, n_columns)."""
    if np.isinf(fences).all():
        return block
    return np.where((block < fences[0]) | (block > fences[1]), np.nan, block)
