"""The rows that are kept out of training for callbacks to watch."""

import numpy as np

from .._data.checks import check_summary
from .._data.groups import independent_units
from .._data.splits import Splitter
from .._data.summary import DataSummary, summarise_table
from .._io.table import Source, Table

STRIDE = 5


def hold_out(
    table: Table, summary: DataSummary, splitter: Splitter, n_components: int
) -> tuple[Table, DataSummary, np.ndarray]:
    """What is left to train on, and every fifth row or group."""
    rows = summary.all_rows(table)
    held = independent_units(rows.T, splitter.groups) % STRIDE == STRIDE - 1
    columns = np.arange(table.n_columns)
    training = Table([Source(rows[~held], columns, columns)], table.widths, table.labels)
    try:
        if held.sum() < 2:
            raise ValueError(f"{len(rows)} rows are too few to validate on.")
        training_summary = summarise_table(training, keep_outliers=True)  # they are gone already
        check_summary(training, training_summary, n_components)
    except ValueError as error:
        raise ValueError(
            "A callback monitors 'valid_loss', so every fifth row is held out, and then: "
            f"{error} Or monitor 'train_loss'."
        ) from error
    training_summary.positions = np.flatnonzero(~held)[training_summary.positions]
    return training, training_summary, rows[held]
