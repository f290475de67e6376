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
