"""This module defines `Rows`, which holds some of a table's rows, and reads weights and groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array


class Rows(NamedTuple):
    """Hold some rows of a table, with their weights, covariates, clusters and outcome.

    A cluster is a set of dependent rows that must stay together, such as a group, a block of
    consecutive rows in a time series, or the copies of one row.
    """

    cells: np.ndarray  # (n_rows, n_columns): the views side by side
    positions: np.ndarray  # each row's position in the table
    weights: np.ndarray | None = None  # all above 0; None if they are equal
    covariates: np.ndarray | None = None
    clusters: np.ndarray | None = None  # each row's cluster; None if each row is its own
    basis: Any = None  # the covariates' design matrix, a `CovariateBasis`, once rows are cleaned
    outcome: np.ndarray | None = None  # (n_rows, n_targets), for a classifier or a regressor
    original: np.ndarray | None = None  # per row, the table position of its first copy

    @classmethod
    def of(cls, cells: np.ndarray, weights: np.ndarray | None = None) -> "Rows":
        """Wrap an array of cells as rows at the positions 0, 1, 2 and so on."""
        return cls(cells, np.arange(len(cells)), weights)

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        """Concatenate several sets of rows, in the order given."""
        fields = zip(*parts, strict=True)
        return cls._make(None if each[0] is None else np.concatenate(each) for each in fields)

    @property
    def relative_weights(self) -> np.ndarray:
        """Return the rows' weights, or 1 for each row if they have none."""
        return np.ones(len(self.cells)) if self.weights is None else self.weights

    @property
    def shares(self) -> np.ndarray:
        """Return the rows' weights, scaled to add up to 1."""
        return self.relative_weights / self.relative_weights.sum()

    @property
    def cluster_numbers(self) -> np.ndarray:
        """Return each row's cluster, renumbered from 0 up without changing the clusters' order."""
        return np.unique(self.positions if self.clusters is None else self.clusters, False, True)[1]

    @property
    def first_copies(self) -> np.ndarray:
        """Return, for each row, the index here of its first copy, which may be the row itself."""
        _, first, kinds = np.unique(
            self.positions if self.original is None else self.original, True, True
        )
        return first[kinds]

    def take(self, rows: np.ndarray | slice) -> "Rows":
        """Return the rows that indices, a mask or a slice select, with all their fields."""
        return Rows._make(None if each is None else each[rows] for each in self)

    def with_weights(self, weights: np.ndarray | None) -> "Rows":
        """Return the same rows with these row weights in place of their own."""
        return self._replace(weights=weights)

    def with_cells(self, cells: np.ndarray) -> "Rows":
        """Return the same rows with these cells in place of their own."""
        return self._replace(cells=cells)


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Check the `groups` argument, and return each row's group as a number from 0 up."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape != (n_rows,):
        raise ValueError(
            f"groups must hold one label per row, but has shape {labels.shape} for {n_rows} rows."
        )
    advice = "groups has missing labels, or mixes text and numbers. Give every row's group."
    try:
        distinct, numbers = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(advice) from error
    if (distinct != distinct).any():
        raise ValueError(advice)
    return numbers


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Check the `sample_weight` argument, and return it as an array of floats, or None."""
    if sample_weight is None:
        return None
    weights = check_array(
        sample_weight,
        dtype=np.float64,
        ensure_2d=False,
        ensure_all_finite=False,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but there are {n_rows} rows. "
            "Give one weight per row."
        )
    if len(refused := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(
            f"sample_weight is {weights[refused[0]]} in row {refused[0]}, but weights must be "
            "finite and not negative. Correct it, or give that row weight 0."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero in every row. Give some rows a weight above zero.")
    return weights
