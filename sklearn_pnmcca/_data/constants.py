"""Columns that only seem to vary. They are read as one value, in training and later."""

from collections.abc import Mapping
from dataclasses import field
from typing import Self

import numpy as np

from .._io.rows import Rows
from .._io.table import Table
from .._utils.persistence import saved
from .marginals import MIN_COUNT, Marginal

FEW_ROWS, RARE_SHARE = MIN_COUNT / 2, 0.05  # a level is rare below both


@saved("Constants")
class Constants:
    """Columns with a handful of values, or only rounding error; and the indicators of rare levels.

    A row with a rare level gets its category's mean. Its other indicators would all be 0, which
    sets it apart as well as its own did.
    """

    values: dict[int, float] = field(default_factory=dict)
    means: dict[int, np.ndarray] = field(default_factory=dict)  # by a category's first indicator

    @classmethod
    def of(
        cls,
        marginals: Mapping[int, Marginal],
        has_few_values: np.ndarray,
        table: Table,
    ) -> Self:
        found = cls()
        for column, marginal in marginals.items():
            if has_few_values[column] or marginal.is_rounding_error:
                found.values[column] = float(np.r_[marginal.values, 0.0][0])
        indicated = table.indicated
        # A regression of an outcome shrinks a rare level's effect, where a CCA would seize on it.
        if indicated is None or table.outcome is not None:
            return found
        for first in np.flatnonzero((indicated == 0) & ~has_few_values).tolist():
            n_levels = np.argmin(np.r_[indicated[first + 1 :] > 0, False]) + 1
            levels = [marginals[first + level] for level in range(n_levels)]
            counts = np.array([each.values @ each.counts for each in levels])
            is_rare = counts < min(FEW_ROWS, RARE_SHARE * counts.sum())
            if counts[is_rare].any():
                found.means[first] = counts * ~is_rare / max(counts @ ~is_rare, 1)
                constant = np.flatnonzero(is_rare | (found.means[first] == 1)).tolist()
                found.values |= {first + a: float(counts[a] / counts.sum()) for a in constant}
        return found

    def take(self, is_kept: np.ndarray) -> "Constants":
        places = (is_kept.cumsum() - 1).tolist()
        return Constants(
            {places[a]: value for a, value in self.values.items() if is_kept[a]},
            {places[a]: means for a, means in self.means.items() if is_kept[a]},
        )

    def applied(self, rows: Rows) -> Rows:
        """Gaps stay gaps."""
        if not self.values:
            return rows
        cells, columns = rows.cells.copy(), list(self.values)
        for first, means in self.means.items():
            indicators = cells[:, first : first + len(means)]
            indicators[indicators @ (means == 0) == 1] = means
        cells[:, columns] = 0 * cells[:, columns] + list(self.values.values())
        return rows.with_cells(cells)
