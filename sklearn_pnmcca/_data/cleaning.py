"""What a fitted model does to new rows before it uses them, and the warnings that say so."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from .._io.rows import Rows
from .._io.table import Table
from .._utils.persistence import saved
from .checks import warn_of_contradictions, warn_of_outliers, warn_of_wild_cells
from .constants import Constants
from .contradictions import Screen
from .covariates import Terms, warn_of_extrapolation, with_basis
from .outliers import is_outlier, mask_outliers
from .summary import Cells

Findings = tuple[Cells, Cells]  # the outliers, and the other cells that are contradicted


@saved("Cleaning")
class Cleaning:
    bounds: np.ndarray  # (2, n_columns), with the outliers beyond them
    screen: Screen | None
    terms: Terms
    constants: Constants = field(default_factory=Constants)

    @property
    def unscreened(self) -> "Cleaning":
        return replace(self, screen=None)

    @property
    def screens(self) -> bool:
        return self.screen is not None and bool(self.screen.models)

    def take(self, is_kept: np.ndarray) -> "Cleaning":
        screen = self.screen and self.screen.take(is_kept)
        return Cleaning(self.bounds[:, is_kept], screen, self.terms, self.constants.take(is_kept))

    def of_cells(self, block: Rows) -> Rows:
        return self.constants.applied(mask_outliers(self.bounds, block))

    def in_training(self, block: Rows) -> Rows:
        return with_basis(self.terms, self.of_cells(block))

    def of(self, table: Table, warns_if_wild: bool = False) -> Table:
        """The table, whose readers get clean blocks. One in memory warns once, and at once."""
        # The cells of a lazy table are not read until they are needed.
        clean = _Clean(self, replace(table, sources=[]), table.is_lazy)
        clean.wild = self.screen.wild if self.screen is not None and warns_if_wild else None
        if not table.is_lazy and (self.screens or np.isfinite(self.bounds).any()):
            findings = table.reduce(lambda block: self.set_aside(block)[1], _merge)
            self.warn(findings, table)
            clean.cleaning = self if findings[1].n_cells else self.unscreened
        return table.cleaned(clean)

    def set_aside(self, block: Rows) -> tuple[Rows, Findings]:
        outliers = contradicted = Cells(0, [])
        if not np.isinf(self.bounds).all():
            outliers = Cells.of(is_outlier(block.cells, self.bounds), block)
        block = self.of_cells(block)
        if self.screen is not None and (found := self.screen.contradicted(block.cells)).any():
            contradicted = Cells.of(found, block)
            block = block.with_cells(np.where(found, np.nan, block.cells))
        return block, (outliers, contradicted)

    def warn(self, findings: Findings, table: Table) -> None:
        warn_of_outliers(findings[0], table)
        warn_of_contradictions(findings[1], table)


@dataclass
class _Clean:
    cleaning: Cleaning
    table: Table  # without its cells
    warns: bool
    wild: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, block: Rows) -> Rows:
        block, findings = self.cleaning.set_aside(block)
        if self.warns:
            self.cleaning.warn(findings, self.table)
        if self.wild is not None:
            warn_of_wild_cells(Cells.of(self.wild(block.cells), block), self.table)
        warn_of_extrapolation(self.cleaning.terms, self.table.labels[self.table.n_columns :], block)
        return with_basis(self.cleaning.terms, block)


def _merge(first: Findings, second: Findings) -> Findings:
    return first[0].plus(second[0]), first[1].plus(second[1])
