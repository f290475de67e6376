"""This module finds columns that only seem to vary, and makes them constant in all rows."""

from collections.abc import Mapping
from dataclasses import field
from typing import Self

import numpy as np

from .._io.rows import Rows
from .._io.table import Table
from .._utils.persistence import saved
from .marginals import MIN_COUNT, Marginal

FEW_ROWS, RARE_SHARE = MIN_COUNT / 2, 0.05  # a level is rare below both this count and this share


@saved("Constants")
class Constants:
    """Hold the columns that are treated as constant, and the values that they are given.

    These are the columns with too few observed values, those that vary only by rounding error, and
    the indicators of rare levels. A row with a rare level gets the mean of its categorical column's
    indicators. They would otherwise all be 0, which would identify the row as well as its own
    indicator did.
    """

    values: dict[int, float] = field(default_factory=dict)  # each constant column's value
    # For each categorical column with a rare level, this holds its indicators' means over the rows
    # at other levels. The key is the index of its first indicator column.
    means: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        marginals: Mapping[int, Marginal],
        is_mostly_missing: np.ndarray,
        table: Table,
    ) -> Self:
        """Find the columns of a training table that are to be treated as constant.

        `marginals` holds each column's distribution. A level of a categorical column is rare if it
        has fewer than `FEW_ROWS` rows and under `RARE_SHARE` of them. If the table has an outcome,
        no level counts as rare.
        """
        found = cls()
        for column, marginal in marginals.items():
            if is_mostly_missing[column] or marginal.is_rounding_error:
                found.values[column] = float(np.r_[marginal.values, 0.0][0])
        indicated = table.indicated
        # Rare levels are kept if there is an outcome, because a regression shrinks their effects,
        # whereas a CCA would overfit them.
        if indicated is None or table.outcome is not None:
            return found
        for first in np.flatnonzero((indicated == 0) & ~is_mostly_missing).tolist():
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
        """Return the constants of the columns that `is_kept` marks, with the columns renumbered."""
        places = (is_kept.cumsum() - 1).tolist()
        return Constants(
            {places[a]: value for a, value in self.values.items() if is_kept[a]},
            {places[a]: means for a, means in self.means.items() if is_kept[a]},
        )

    def applied(self, rows: Rows) -> Rows:
        """Return the rows with the constant columns set to their values. Missing cells stay NaN.

        In a row with a rare level, that categorical column's indicators are replaced by their
        means.
        """
        if not self.values:
            return rows
        cells, columns = rows.cells.copy(), list(self.values)
        for first, means in self.means.items():
            indicators = cells[:, first : first + len(means)]
            indicators[indicators @ (means == 0) == 1] = means
        cells[:, columns] = 0 * cells[:, columns] + list(self.values.values())
        return rows.with_cells(cells)
