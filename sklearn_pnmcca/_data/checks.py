"""This module raises errors if a table cannot support a fit, and warns of doubtful data.

A row links two views if it has values in both. A summary's sample is the rows that it keeps in
memory, which are a random subset if the table is large.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._io.table import Table
from .._io.views import capitalised
from .._math.linalg import unit_columns, view_slices
from .._utils.runtime import listed_rows, warn
from ..exceptions import DataWarning, ExtrapolationWarning
from .summary import DataSummary, MarkedCells

COLUMNS_NAMED = 5  # the most columns that a warning lists


def check_shape(table: Table, n_components: int) -> None:
    """Raise a ValueError if the table has too few rows or columns. No cell is read.

    It needs `n_components` + 2 rows, and two views of at least `n_components` columns. With an
    outcome, it needs only three rows.
    """
    if table.outcome is not None:
        return _check_row_count(table.n_rows, 1, "The table has")
    second = int(np.argsort(table.widths, stable=True)[-2])
    if n_components > (width := table.widths[second]):
        raise ValueError(
            f"n_components={n_components}, but {_second(table, second)} has only {width} "
            f"column(s). The largest n_components that works is {width}."
        )
    _check_row_count(table.n_rows, n_components, "The table has")


def check_summary(table: Table, summary: DataSummary, n_components: int) -> None:
    """Raise a ValueError if the table's values cannot support `n_components` components.

    That is so if a view is constant or nearly empty, if the views' ranks are too low, or if too few
    rows link the views. With an outcome, only a constant or empty view is refused.
    """
    together, labels = summary.census.n_together, table.view_labels
    if table.outcome is not None:  # then the views need not agree, or even meet
        # A view that only a few rows have is accepted with weight 0, so that every fold of a search
        # can be scored.
        is_rare = (
            summary.is_mostly_missing & (summary.census.n_observed > 0) & ~summary.is_constant.all()
        )
        for label, span in zip(labels, view_slices(table.widths), strict=True):
            if summary.is_constant[span].all() and not is_rare[span].any():
                raise ValueError(
                    f"Every column of {label} is constant or missing. Drop that view, or check "
                    "that `views` selects the right columns."
                )
        return
    for view, span in enumerate(view_slices(table.widths)):
        if summary.is_mostly_missing[span].all():
            raise ValueError(
                f"Nearly every value in {labels[view]} is missing (all NaN in all but "
                f"{together[view, view]} rows), so it can share nothing. Drop that view."
            )
    for view, span in enumerate(view_slices(table.widths)):
        varies = ~summary.is_constant[span]
        if not varies.any():
            raise ValueError(
                f"Every column of {labels[view]} is constant, so it can share nothing with the "
                "others. Drop that view, or check that `views` selects the right columns."
            )
        n_paired = int(np.delete(together[view], view).max())
        subject = f"{capitalised(labels[view])} is seen with another view in"
        _check_row_count(n_paired, n_components, subject)
    views = _varying_views(table, summary)
    if (
        n_components > 1
        and sum(_rank(each[:, :n_components]) == n_components for each in views) < 2
    ):
        ranks = list(map(_rank, views))
        if n_components > (rank := sorted(ranks)[-2]):
            raise ValueError(
                f"n_components={n_components}, but {_second(table, ranks.index(rank))} has rank "
                f"{rank}: its other columns are constant or redundant. The largest n_components "
                f"that works is {rank}."
            )
    n_sets, set_of = connected_components(together >= n_components + 2, directed=False)
    if n_sets > 1:
        names = np.char.replace(labels, "view ", "", 1)
        sets = " and ".join(f"[{', '.join(names[set_of == each])}]" for each in range(n_sets))
        raise ValueError(
            f"The views {sets} are never seen together in {n_components + 2} rows or more, so "
            "nothing links them. Fit each set of views apart."
        )


def view_ranks(table: Table, summary: DataSummary) -> list[int]:
    """Return the matrix rank of each view's varying columns, in the summary's sample.

    A column that varies only outside the sample adds 1 to the rank.
    """
    return list(map(_rank, _varying_views(table, summary)))


def most_components(ranks: Sequence[int], summary: DataSummary) -> int:
    """Return the most components that the table can support, which is at least 1.

    One limit is the second highest of the views' `ranks`. The other is n / 2 - 2, where n is the
    most rows that link any two views, because k components need k + 2 rows.
    """
    links = np.where(np.eye(len(ranks)), 0, summary.census.n_together).max(axis=1)
    return int(max(min(np.sort(links)[-2] // 2 - 2, sorted(ranks)[-2]), 1))


def warn_of_summary(table: Table, summary: DataSummary) -> None:
    """Warn of empty rows, nearly empty columns, rare levels and outliers in a training table."""
    if empty := summary.census.empty:
        rows = listed_rows(table.row_number(np.array(empty)))
        warn(
            f"{len(empty)} row(s) have no value in any view and are left out of the fit: {rows}.",
            DataWarning,
        )
    if len(nearly_empty := np.flatnonzero(summary.is_mostly_missing)):
        listed = "; ".join(table.labels[column] for column in nearly_empty[:COLUMNS_NAMED])
        warn(
            f"{len(nearly_empty)} column(s) have no value, or very few, and get weight 0: "
            f"{listed}.",
            DataWarning,
        )
    is_indicator = np.zeros(table.n_columns) if table.indicated is None else table.indicated >= 0
    shares = {
        a: b
        for a, b in summary.constants.values.items()
        if is_indicator[a] and a not in nearly_empty
    }
    if rare := [table.labels[column] for column, share in shares.items() if share < 0.5]:
        warn(
            f"{len(rare)} level(s) have too few rows to learn from, and get weight 0: "
            f"{'; '.join(rare[:COLUMNS_NAMED])}. Merge them with others if they matter.",
            DataWarning,
        )
    warn_of_outliers(summary.outliers, table)


def is_wide(n_rows: int, n_columns: int) -> bool:
    """Say whether a table has at least as many columns as rows."""
    return n_columns >= n_rows


def warn_of_outliers(cells: MarkedCells, table: Table) -> None:
    """Warn of the cells that were found to be outliers, if any, and say how they are treated."""
    if cells.n_cells:
        fate = "are treated as missing" if table.allow_nan else "count as their column's mean"
        warn(
            f"{cells.n_cells} extreme cell(s) look like outliers or codes for a missing value, "
            f"since the rest of their rows does not support them: {_listed(cells, table)}. They "
            f"{fate}. Fit with outliers='keep' to use them as they are.",
            DataWarning,
        )


def warn_of_far_cells(cells: MarkedCells, table: Table) -> None:
    """Warn of cells that lie far outside the training range, but are used as they are."""
    if cells.n_cells:
        warn(
            f"{cells.n_cells} cell(s) lie far outside the training range, and nothing in their "
            f"rows contradicts them: {_listed(cells, table)}. Their results are extrapolated, so "
            "write any fault as NaN. A fit with outliers='keep' does not give this warning.",
            ExtrapolationWarning,
        )


def warn_of_unusual_columns(found: dict[int, str], table: Table) -> None:
    """Warn of the columns of a batch that `found` calls "stuck" or "shifted"."""
    parts = []
    for kind, verb in ("stuck", "repeat one value"), ("shifted", "have shifted against the others"):
        if labels := [repr(table.names[column]) for column, each in found.items() if each == kind]:
            more = " and more" * (len(labels) > COLUMNS_NAMED)
            parts.append(
                f"{len(labels)} column(s) {verb} ({', '.join(labels[:COLUMNS_NAMED])}{more})"
            )
    if parts:
        warn(
            f"As a batch, these rows are unlike the training rows: {', and '.join(parts)}. They "
            "are used as given. If a sensor is stuck, write NaN for it. If they come from another "
            "site or instrument, recalibrate before you trust probabilities or intervals. A fit "
            "with outliers='keep' does not give this warning.",
            ExtrapolationWarning,
        )


def _listed(cells: MarkedCells, table: Table) -> str:
    """Describe the columns with the most marked cells, each by its first cell and its count.

    Columns after the first `COLUMNS_NAMED` are only counted.
    """
    ranked = sorted(cells.by_column.items(), key=lambda each: (-each[1][0], each[0]))
    listed = "; ".join(
        f"{value:.4g} in row {table.row_number(row)}, {table.labels[column]}"
        + f", and {count - 1} more there" * (count > 1)
        for column, (count, row, value) in ranked[:COLUMNS_NAMED]
    )
    n_others = len(ranked) - COLUMNS_NAMED
    return listed + f"; and cells in {n_others} other column(s)" * (n_others > 0)


def _varying_views(table: Table, summary: DataSummary) -> list[np.ndarray]:
    """Return each view's cells in the summary's sample, without the constant columns."""
    return [summary.sample[:, s][:, ~summary.is_constant[s]] for s in view_slices(table.widths)]


def _second(table: Table, view: int) -> str:
    """Return the view's label for a message, calling it the second widest if there are over two."""
    return table.view_labels[view] + ", the second widest," * (len(table.widths) > 2)


def _check_row_count(n_rows: int, n_components: int, subject: str) -> None:
    """Raise a ValueError, which starts with `subject`, if `n_rows` is under `n_components` + 2."""
    if n_rows < n_components + 2:
        largest = f" The largest n_components that works is {n_rows - 2}." if n_rows > 2 else ""
        raise ValueError(
            f"{subject} {n_rows} row(s) (n_samples = {n_rows}), too few for "
            f"n_components={n_components}, which needs {n_components + 2}.{largest}"
        )


def _rank(columns: np.ndarray) -> int:
    """Return the matrix rank of the columns, after filling missing cells with column means.

    Each column that is constant in these rows adds 1.
    """
    observed = ~np.isnan(columns)
    means = np.where(observed, columns, 0).sum(axis=0) / observed.sum(axis=0).clip(min=1)
    scaled = unit_columns(np.where(observed, columns, means))
    gram = scaled.T @ scaled if len(scaled) > scaled.shape[1] else scaled @ scaled.T
    # A column that is constant here still counts, since it may vary in rows that the sample lacks.
    return int((np.linalg.eigvalsh(gram) > 1e-11).sum() + (~scaled.any(axis=0)).sum())
