"""Counts of what a table holds and lacks, which add over blocks."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._io.rows import Rows
from .._io.table import Table, add_fields
from .._linalg import view_slices
from .outliers import is_outlier

CELLS_NAMED = 5


class Cells(NamedTuple):
    n_cells: int
    first: list[tuple[int, int, float]]  # the row, column and value of a few

    @classmethod
    def of(cls, marked: np.ndarray, rows: Rows) -> "Cells":
        found = np.argwhere(marked)
        first = [(rows.positions[i], j, rows.cells[i, j]) for i, j in found[:CELLS_NAMED]]
        return cls(len(found), first)

    def plus(self, other: "Cells") -> "Cells":
        return Cells(self.n_cells + other.n_cells, (self.first + other.first)[:CELLS_NAMED])


class Census(NamedTuple):
    n_observed: np.ndarray  # per column
    n_together: np.ndarray  # (n_views, n_views): the rows that have both
    empty: list[int]  # the positions of the rows that have no value
    unpaired: list[np.ndarray]  # the positions of the rows that have fewer than two views

    @classmethod
    def of(cls, widths: Sequence[int], rows: Rows) -> "Census":
        block = rows.cells
        if not np.isnan(block).any():
            n_rows = len(block)
            return cls(np.full(sum(widths), n_rows), np.full((len(widths),) * 2, n_rows), [], [])
        present = views_present(block, widths).astype(float)
        n_views = present.sum(axis=1)
        return cls(
            (~np.isnan(block)).sum(axis=0),
            (present.T @ present).astype(int),
            rows.positions[n_views == 0].tolist(),
            [rows.positions[n_views < 2]],
        )


def take_census(table: Table) -> Census:
    return table.reduce(partial(Census.of, table.widths), add_fields)


def count_outliers(table: Table, bounds: np.ndarray) -> Cells:
    if np.isinf(bounds).all():
        return Cells(0, [])
    return table.reduce(partial(_outliers, bounds), Cells.plus)


def _outliers(bounds: np.ndarray, rows: Rows) -> Cells:
    return Cells.of(is_outlier(rows.cells, bounds), rows)


def views_present(block: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """(n_rows, n_views): whether the row has any value in the view."""
    missing = np.isnan(block)
    return np.column_stack([~missing[:, span].all(axis=1) for span in view_slices(widths)])
