"""This module defines the training set, which is a table that is ready to be fitted."""

from dataclasses import dataclass, replace
from typing import Self

from .._io.table import Table
from .._utils.plan import Plan
from .checks import check_summary
from .covariates import with_basis
from .reader import Reader
from .splits import Splitter
from .summary import DataSummary, summarise_table


@dataclass
class TrainingSet:
    """Hold a table that is cleaned as it is read, and all that is known of it before training."""

    reader: Reader  # reads and cleans new rows in the same way
    table: Table
    summary: DataSummary  # the counts, marginal distributions and rows that are kept in memory
    splitter: Splitter  # draws the folds
    plan: Plan  # chooses methods by the table's size

    def part(self, table: Table, n_components: int) -> Self:
        """Return the training set for `table`, which has some of these rows, or other row weights.

        The summary is computed again, and is checked to support `n_components`. The outlier bounds,
        the constant columns, the covariates' knots and levels, and the length of any time blocks
        are kept.
        """
        cleaning, block_size = self.reader.cleaning, self.summary.block_size
        masked = table.cleaned(cleaning.of_cells)
        summary = summarise_table(masked, self.plan.n_sampled, True, block_size)
        check_summary(table, summary, n_components)
        summary.rows, summary.block_size = with_basis(cleaning.terms, summary.rows), block_size
        summary.has_rare_group = self.summary.has_rare_group
        splitter = replace(self.splitter, row_numbers=table.row_numbers)
        return replace(self, table=table, summary=summary, splitter=splitter)
