"""The rows that are kept out of training for callbacks to watch."""

import numpy as np

from .._data.checks import check_summary
from .._data.groups import independent_units
from .._data.splits import Splitter
from .._data.summary import DataSummary, summarise_table
from .._io.rows import Rows
from .._io.table import Table

STRIDE = 5


def hold_out(
    table: Table, summary: DataSummary, splitter: Splitter, n_components: int
) -> tuple[Table, DataSummary, Rows]:
    """What is left to train on, and every fifth row or group."""
    rows = summary.all_rows(table)
    units = independent_units(rows.cells.T, splitter.groups_at(rows.positions))
    held = units % STRIDE == STRIDE - 1
    training = table.take(np.flatnonzero(~held))
    try:
        if held.sum() < 2:
            raise ValueError(f"{len(held)} rows are too few to validate on.")
        training_summary = summarise_table(training, keep_outliers=True)  # they are gone already
        check_summary(training, training_summary, n_components)
    except ValueError as error:
        raise ValueError(
            "A callback monitors 'valid_loss', so every fifth row is held out, and then: "
            f"{error} Or monitor 'train_loss'."
        ) from error
    return training, training_summary, rows.take(held)
