"""Rows as the solver takes them: complete, and each with a weight."""

from typing import NamedTuple

import numpy as np


class WeightedRows(NamedTuple):
    cells: np.ndarray
    weights: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "WeightedRows":
        return WeightedRows(self.cells[rows], None if self.weights is None else self.weights[rows])


class PreparedRows(NamedTuple):
    training: WeightedRows
    seen: np.ndarray  # to judge on: no view is filled from another, and an absent one is NaN
    trust: np.ndarray  # each row's weight when judged
    n_discordant: int = 0  # rows that count for less because their views disagree
