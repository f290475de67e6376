"""Some rows of a table, with all that comes with them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Rows(NamedTuple):
    cells: np.ndarray  # (n_rows, n_columns): the views side by side
    positions: np.ndarray  # in the table
    weights: np.ndarray | None = None  # above 0
    covariates: np.ndarray | None = None
    units: np.ndarray | None = None  # rows that depend on each other have the same

    @classmethod
    def of(cls, cells: np.ndarray, weights: np.ndarray | None = None) -> "Rows":
        return cls(cells, np.arange(len(cells)), weights)

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        fields = zip(*parts, strict=True)
        return cls._make(None if each[0] is None else np.concatenate(each) for each in fields)

    @property
    def relative_weights(self) -> np.ndarray:
        return np.ones(len(self.cells)) if self.weights is None else self.weights

    @property
    def shares(self) -> np.ndarray:
        """The weights, made to add up to 1."""
        return self.relative_weights / self.relative_weights.sum()

    @property
    def unit_numbers(self) -> np.ndarray:
        """The units of these rows, renumbered from 0 up in the same order."""
        return np.unique(self.positions if self.units is None else self.units, False, True)[1]

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows._make(None if each is None else each[rows] for each in self)

    def with_cells(self, cells: np.ndarray) -> "Rows":
        return self._replace(cells=cells)
