"""One column's distribution."""

from typing import NamedTuple

import numpy as np


class Marginal(NamedTuple):
    """A column's distinct values, rising, and how many rows each stands for."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, weights: np.ndarray | None = None) -> "Marginal":
        if weights is None:
            values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            return cls(values, counts.astype(float))
        seen = ~np.isnan(cells)
        values, which = np.unique(cells[seen], return_inverse=True)
        return cls(values, np.bincount(which, weights[seen]))

    @property
    def ranks(self) -> np.ndarray:
        """The mid-rank of each value, in (0, 1)."""
        total = np.cumsum(self.counts)
        return (total - self.counts / 2) / total[-1]

    def trimmed(self) -> "Marginal":
        """Without the outermost values that together stand for less than half a row."""
        below, above = self.counts.cumsum(), self.counts[::-1].cumsum()[::-1]
        kept = np.minimum(below, above) >= 0.5
        return Marginal(self.values[kept], self.counts[kept])

    def within(self, low: float, high: float) -> "Marginal":
        kept = (self.values >= low) & (self.values <= high)
        return Marginal(self.values[kept], self.counts[kept])
