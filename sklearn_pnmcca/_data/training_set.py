"""A table that is ready to train on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._io.table import Table
from .._utils.plan import Plan
from .checks import check_summary
from .covariates import with_basis
from .outliers import columns_with_rare_groups
from .reader import Reader
from .splits import Splitter
from .summary import DataSummary, summarise_table


@dataclass
class TrainingSet:
    """A table whose blocks come clean, and all that is known of it before any training."""

    reader: Reader
    table: Table
    summary: DataSummary
    splitter: Splitter
    plan: Plan
    whole: "TrainingSet | None" = None  # if this is a part of one

    @cached_property
    def has_rare_group(self) -> np.ndarray:
        """The columns in which some rows lie far from the rest, as they do in another view."""
        if self.whole is not None:
            return self.whole.has_rare_group
        return columns_with_rare_groups(self.summary.marginals, self.table, self.summary.sample)

    def part(self, table: Table, n_components: int) -> Self:
        """For some of the rows, or other weights. What was decided about the columns stands."""
        cleaning, block_size = self.reader.cleaning, self.summary.block_size
        masked = table.cleaned(cleaning.of_cells)
        summary = summarise_table(masked, self.plan.n_sampled, True, block_size)
        check_summary(table, summary, n_components)
        summary.rows, summary.block_size = with_basis(cleaning.terms, summary.rows), block_size
        splitter = replace(self.splitter, row_numbers=table.row_numbers)
        return replace(self, table=table, summary=summary, splitter=splitter, whole=self)
