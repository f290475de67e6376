"""Each view from the others, and all of them from the embedding."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..._data.covariance import MANY_COLUMNS
from ..._data.summary import DataSummary
from ..._io.rows import Rows
from ..._linalg import with_products
from ..._runtime import in_threads
from ..network import State
from ..projection import LARGEST, Projection
from .regression import ColumnRegression

Columns = tuple[np.ndarray, np.ndarray]  # as they are, and undistorted


class Predictor:
    """State: each column's training `range` (2, n_columns), as a share of which the regressions
    take it; and their states, `by_view` and `inverse`.
    """

    def __init__(self, projection: Projection, state: dict[str, Any]) -> None:
        self.projection, self.state = projection, state
        self._low, self._high = state["range"]

    @classmethod
    def fit(
        cls, projection: Projection, summary: DataSummary, embed: Callable[[Rows], np.ndarray]
    ) -> Self:
        extremes = np.array([marginal.values[[0, -1]] for marginal in summary.marginals]).T
        fitted, rows = cls(projection, {"range": extremes}), summary.rows
        everything = np.arange(extremes.shape[1])
        columns = fitted._completed(rows, everything)

        def regress(features: np.ndarray, targets: Columns, span: slice) -> State:
            used = ~np.isnan(features[:, 0]) & ~np.isnan(rows.cells[:, span]).all(axis=1)
            cells, undistorted = (each[used, span] for each in targets)
            shares = rows.take(used).shares
            state = ColumnRegression.fit(features[used], cells, undistorted, shares).state
            precision = np.float32 if len(everything) > MANY_COLUMNS else np.float64  # for its size
            return {name: each.astype(precision) for name, each in state.items()}

        def regress_part(span: slice | None) -> State:
            if span is not None:
                return regress(fitted._features(rows, span), columns, span)
            targets = columns
            if rows.covariates is not None:  # an embedding stands for their average effect
                adjusted = columns[1] - projection.curves.effect(rows)
                targets = fitted._in_range_units(fitted._bent_back(adjusted)), adjusted
            return regress(fitted._with_products(embed(rows)), targets, slice(None))

        inverse, *by_view = in_threads(regress_part, [None, *projection.spans], rows.cells.size)
        fitted.state.update(inverse=inverse, by_view=by_view)
        return fitted

    def from_embedding(self, embedding: np.ndarray) -> np.ndarray:
        predicted = ColumnRegression(self.state["inverse"]).predict(self._with_products(embedding))
        return self._in_original_units(predicted, slice(None))

    def from_other_views(self, view: int, block: Rows) -> np.ndarray:
        span = self.projection.spans[view]
        predicted = ColumnRegression(self.state["by_view"][view]).predict(
            self._features(block, span)
        )
        return self._in_original_units(predicted, span)

    def _with_products(self, embedding: np.ndarray) -> np.ndarray:
        """Views with no private part agree under any common bend, which these terms take up."""
        embedding = embedding.clip(-(LARGEST**0.5), LARGEST**0.5)
        return with_products(embedding, self.projection.state["weights"].shape[1])

    def _features(self, block: Rows, predicted: slice) -> np.ndarray:
        """Many columns act through their common factors, or the slopes would be columns²."""
        read = np.delete(np.arange(len(self._low)), predicted)
        features = list(self._completed(block, read))
        if len(read) > MANY_COLUMNS and "factors" in self.projection.state:
            features = [features[1] @ self.projection.state["factors"][read]]
        return np.hstack(features if block.covariates is None else [*features, block.covariates])

    def _completed(self, block: Rows, read: np.ndarray) -> Columns:
        """Those columns, with their gaps filled from one another; NaN in a row that has none.

        Undistorted, they stop at the ends of the training range.
        """
        curves, cells = self.projection.curves, block.cells
        undistorted = curves.undistort(cells.clip(self._low, self._high))[0]
        gaps = np.isnan(cells[:, read])
        if gaps.any():
            effect = curves.effect(block)
            undistorted = undistorted - effect
            undistorted[:, read] = self.projection.imputer(read).fill(undistorted[:, read])
            undistorted += effect
            cells = np.where(np.isnan(cells), self._bent_back(undistorted), cells)
        cells, undistorted = self._in_range_units(cells)[:, read], undistorted[:, read]
        cells[gaps.all(axis=1)] = undistorted[gaps.all(axis=1)] = np.nan
        return cells, undistorted

    def _bent_back(self, undistorted: np.ndarray) -> np.ndarray:
        cells = self.projection.curves.distort(np.nan_to_num(undistorted))
        return cells.clip(self._low, self._high)

    def _in_range_units(self, cells: np.ndarray) -> np.ndarray:
        extent = np.where(self._high > self._low, self._high - self._low, np.inf)
        with np.errstate(over="ignore"):
            return ((cells - self._low) / extent).clip(-LARGEST, LARGEST)

    def _in_original_units(self, predicted: np.ndarray, span: slice) -> np.ndarray:
        """A column that never changed its sign does not do so now."""
        low, high = self._low[span], self._high[span]
        limits = np.where(low < 0, -np.inf, 0), np.where(high > 0, np.inf, 0)
        return (low + predicted * (high - low)).clip(*limits)
