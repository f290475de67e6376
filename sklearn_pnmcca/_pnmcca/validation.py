"""The rows that are kept out of training for callbacks to watch."""

from dataclasses import replace

import numpy as np

from .._data.checks import check_summary
from .._data.summary import DataSummary, summarise_table
from .._data.units import with_units
from .._io.rows import Rows
from .._io.table import Table

STRIDE = 5


def hold_out(
    table: Table, summary: DataSummary, n_components: int
) -> tuple[Table, DataSummary, Rows]:
    """What is left to train on, and every fifth unit."""
    rows = summary.rows if summary.is_whole else with_units(table.load(), summary.block_size)[0]
    held = rows.unit_numbers % STRIDE == STRIDE - 1
    training = replace(table, units=rows.units).take(np.flatnonzero(~held))
    try:
        if held.sum() < 2:
            n_units = rows.unit_numbers.max() + 1
            raise ValueError(f"{n_units} rows, groups or blocks are too few to validate on.")
        training_summary = summarise_table(training, keep_outliers=True)  # they are gone already
        check_summary(training, training_summary, n_components)
    except ValueError as error:
        raise ValueError(
            "A callback monitors 'valid_loss', so every fifth row is held out, and then: "
            f"{error} Or monitor 'train_loss'."
        ) from error
    return training, replace(training_summary, block_size=summary.block_size), rows.take(held)
