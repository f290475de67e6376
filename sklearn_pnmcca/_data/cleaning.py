"""What a fitted model does to new rows before it uses them, and the warnings that say so."""

from dataclasses import dataclass, replace

import numpy as np

from .._io.rows import Rows
from .._io.table import Table
from .census import Cells
from .checks import warn_of_contradictions, warn_of_outliers
from .contradictions import Screen
from .covariates import Terms, warn_of_extrapolation, with_basis
from .outliers import is_outlier, mask_outliers

Findings = tuple[Cells, Cells]  # the outliers, and the other cells that are contradicted


@dataclass
class Cleaning:
    bounds: np.ndarray
    screen: Screen | None
    terms: Terms
    consequence: str  # of being set aside, as a sentence

    def of(self, table: Table) -> Table:
        """The table, whose readers get clean blocks. One in memory warns once, and at once."""
        described = replace(table, sources=[])
        if table.is_lazy:  # its cells are not read until they are needed
            return table.cleaned(_Clean(self, described, warns=True))
        if self.screen is None and np.isinf(self.bounds).all():
            return table.cleaned(_Clean(self, described))
        findings = table.reduce(lambda block: self.set_aside(block)[1], _merge)
        self.warn(findings, table)
        needed = self if findings[1].n_cells else replace(self, screen=None)
        return table.cleaned(_Clean(needed, described))

    def set_aside(self, block: Rows) -> tuple[Rows, Findings]:
        outliers = contradicted = Cells(0, [])
        if not np.isinf(self.bounds).all():
            outliers = Cells.of(is_outlier(block.cells, self.bounds), block)
            block = mask_outliers(self.bounds, block)
        if self.screen is not None and (found := self.screen.contradicted(block.cells)).any():
            contradicted = Cells.of(found, block)
            block = block.with_cells(np.where(found, np.nan, block.cells))
        return block, (outliers, contradicted)

    def warn(self, findings: Findings, table: Table) -> None:
        warn_of_outliers(findings[0], table, self.consequence)
        warn_of_contradictions(findings[1], table, self.consequence)


@dataclass
class _Clean:
    cleaning: Cleaning
    table: Table  # without its cells
    warns: bool = False

    def __call__(self, block: Rows) -> Rows:
        block, findings = self.cleaning.set_aside(block)
        if self.warns:
            self.cleaning.warn(findings, self.table)
        warn_of_extrapolation(self.cleaning.terms, self.table.labels[self.table.n_columns :], block)
        return with_basis(self.cleaning.terms, block)


def _merge(first: Findings, second: Findings) -> Findings:
    return first[0].plus(second[0]), first[1].plus(second[1])
