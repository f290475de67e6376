"""This module cleans new rows before a fitted model uses them, and warns of what it finds.

A batch is the set of rows passed to one call, and a block is as many of them as a `Table` reads at
once. A lazy table is one that is held in Dask.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from .._io.rows import Rows
from .._io.table import Table
from .._utils.persistence import saved
from .batches import FEWEST_ROWS, MOST_ROWS
from .checks import COLUMNS_NAMED, warn_of_far_cells, warn_of_outliers, warn_of_unusual_columns
from .clusters import row_hashes
from .constants import Constants
from .covariates import Terms, warn_of_extrapolation, with_basis
from .detector import OutlierDetector
from .outliers import is_outlier, mask_outliers
from .summary import MarkedCells

# Findings are the cells that are set to missing, and the far cells that are used as they are.
Findings = tuple[MarkedCells, MarkedCells]


@saved("Cleaning")
class Cleaning:
    """Hold what `fit` learnt about outliers, constant columns and covariates, and apply it."""

    bounds: np.ndarray  # (2, n_columns): cells below the first or above the second are outliers
    detector: OutlierDetector | None
    terms: Terms  # each covariate's levels or spline knots
    constants: Constants = field(default_factory=Constants)

    @property
    def without_detector(self) -> "Cleaning":
        """Return a copy that still applies the bounds, but checks no cell against its row."""
        return replace(self, detector=None)

    @property
    def has_detector(self) -> bool:
        """Say whether there is an outlier detector that has models with which to check cells."""
        return self.detector is not None and bool(self.detector.models)

    def take(self, is_kept: np.ndarray) -> "Cleaning":
        """Return the cleaning for the columns that `is_kept` marks."""
        detector = self.detector and self.detector.take(is_kept)
        return Cleaning(self.bounds[:, is_kept], detector, self.terms, self.constants.take(is_kept))

    def of_cells(self, block: Rows) -> Rows:
        """Return the rows with NaN beyond the bounds, and each constant column set to its value."""
        return self.constants.applied(mask_outliers(self.bounds, block))

    def in_training(self, block: Rows) -> Rows:
        """Return training rows cleaned by `of_cells`, with their covariates' design matrix."""
        return with_basis(self.terms, self.of_cells(block))

    def of(self, table: Table) -> Table:
        """Return a table of new rows whose blocks are cleaned as they are read.

        For a table in memory, the warnings about its cells are given here, once. A lazy table warns
        for each block as it is read.
        """
        # The cells of a lazy table are not read until they are needed.
        clean = _BlockCleaner(self, replace(table, sources=[]), table.is_lazy)
        if not table.is_lazy and (self.has_detector or np.isfinite(self.bounds).any()):
            findings = table.reduce(lambda block: self.set_aside(block)[1], _merge)
            self.warn(findings, table)
            warn_of_unusual_columns(self.unusual_columns_of(table), table)
            clean.cleaning = self if findings[0].n_cells else self.without_detector
        return table.cleaned(clean)

    def set_aside(self, block: Rows) -> tuple[Rows, Findings]:
        """Return the rows with their outliers set to NaN, and the cells to name in warnings.

        An outlier lies beyond the bounds, or the detector finds that the rest of its row
        contradicts it. The constant columns are also set to their values.
        """
        clean, extrapolated = self.of_cells(block), MarkedCells({})
        if self.detector is not None and self.has_detector:
            is_contradicted, is_extrapolated = self.detector.check_cells(clean.cells)
            extrapolated = MarkedCells.of(is_extrapolated, block)
            if is_contradicted.any():
                clean = clean.with_cells(np.where(is_contradicted, np.nan, clean.cells))
        if clean is block:
            return block, (MarkedCells({}), extrapolated)
        is_named = np.isnan(clean.cells) & ~np.isnan(block.cells)
        if self.detector is not None:
            # A missing-value code close to the training range is not named, because it occurs in
            # ordinary rows and `fit` has already warned of it.
            is_named &= ~is_outlier(block.cells, self.bounds) | self.detector.is_far(block.cells)
        return clean, (MarkedCells.of(is_named, block), extrapolated)

    def unusual_columns(self, cells: np.ndarray, n_rows: int) -> dict[int, str]:
        """Return "stuck" or "shifted" for each unusual column of a batch.

        A stuck column repeats one value, and a shifted column has moved against the rest of its
        view. Stuck columns come first, and then shifted columns from the worst down. `cells` holds
        the batch's `n_rows` rows, or an evenly spaced sample of them. Nothing is found in fewer
        than `FEWEST_ROWS` rows, and no shift in fewer distinct rows than that.
        """
        if (
            self.detector is None
            or (check := self.detector.batches) is None
            or n_rows < FEWEST_ROWS
        ):
            return {}
        cells = self.set_aside(Rows.of(cells[:: -(-len(cells) // MOST_ROWS)]))[0].cells
        found = dict.fromkeys(np.flatnonzero(check.is_stuck(cells)).tolist(), "stuck")
        if len(np.unique(row_hashes(cells))) < FEWEST_ROWS:
            return found
        # A faulty column makes correlated ones look shifted too, so the worst is masked before the
        # others are checked again.
        for turns_left in reversed(range(COLUMNS_NAMED)):
            cells = np.where(np.isin(np.arange(cells.shape[1]), list(found)), np.nan, cells)
            sizes = np.abs(check.shifts(self.detector.residuals(cells), n_rows))
            if not sizes.any():
                break
            shifted = np.argsort(-sizes, kind="stable")[
                : 1 if turns_left else np.count_nonzero(sizes)
            ]
            found |= dict.fromkeys(shifted.tolist(), "shifted")
        return found

    def unusual_columns_of(self, table: Table) -> dict[int, str]:
        """Return `unusual_columns` for at most `MOST_ROWS` evenly spaced rows of the table."""
        if self.detector is None or self.detector.batches is None or table.n_rows < FEWEST_ROWS:
            return {}
        sample = table.take(np.arange(0, table.n_rows, -(-table.n_rows // MOST_ROWS)))
        return self.unusual_columns(sample.load().cells, table.n_rows)

    def warn(self, findings: Findings, table: Table) -> None:
        """Warn of the cells that were set to missing, and of far cells that are used as given."""
        warn_of_outliers(findings[0], table)
        warn_of_far_cells(findings[1], table)


@dataclass
class _BlockCleaner:
    """Clean a block of new rows as a table reads it, and attach its covariates' design matrix."""

    cleaning: Cleaning
    table: Table  # a copy without cells, for the labels in warnings
    warns: bool  # whether each block warns of its own outliers and unusual columns

    def __call__(self, block: Rows) -> Rows:
        given, (block, findings) = block.cells, self.cleaning.set_aside(block)
        if self.warns:
            warn_of_unusual_columns(self.cleaning.unusual_columns(given, len(given)), self.table)
            self.cleaning.warn(findings, self.table)
        warn_of_extrapolation(self.cleaning.terms, self.table.labels[self.table.n_columns :], block)
        return with_basis(self.cleaning.terms, block)


def _merge(first: Findings, second: Findings) -> Findings:
    """Combine the findings of two consecutive blocks of rows."""
    return first[0].plus(second[0]), first[1].plus(second[1])
