"""Each view from the others, and all of them from the embedding."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..._data.summary import DataSummary
from ..._linalg import with_products
from ..projection import LARGEST, Projection
from .regression import ColumnRegression


class Predictor:
    """State: each column's training `range` (2, n_columns), as a share of which the regressions
    take it; and their states, `by_view` and `inverse`.
    """

    def __init__(self, projection: Projection, state: dict[str, Any]) -> None:
        self.projection, self.state = projection, state
        self._low, self._high = state["range"]

    @classmethod
    def fit(
        cls, projection: Projection, summary: DataSummary, embed: Callable[[np.ndarray], np.ndarray]
    ) -> Self:
        extremes = np.array([marginal.values[[0, -1]] for marginal in summary.marginals]).T
        fitted, rows = cls(projection, {"range": extremes}), summary.sample
        everything = np.arange(rows.shape[1])
        cells, undistorted = np.hsplit(fitted._completed(rows, everything), 2)

        def regress(features: np.ndarray, span: slice) -> dict[str, np.ndarray]:
            used = ~np.isnan(features[:, 0]) & ~np.isnan(rows[:, span]).all(axis=1)
            shares = np.full(used.sum(), 1 / used.sum())
            targets = cells[used, span], undistorted[used, span]
            return ColumnRegression.fit(features[used], *targets, shares).state

        fitted.state["inverse"] = regress(fitted._with_products(embed(rows)), slice(None))
        fitted.state["by_view"] = [
            regress(fitted._completed(rows, np.delete(everything, span)), span)
            for span in projection.spans
        ]
        return fitted

    def from_embedding(self, embedding: np.ndarray) -> np.ndarray:
        predicted = ColumnRegression(self.state["inverse"]).predict(self._with_products(embedding))
        return self._in_original_units(predicted, slice(None))

    def from_other_views(self, view: int, block: np.ndarray) -> np.ndarray:
        span = self.projection.spans[view]
        features = self._completed(block, np.delete(np.arange(block.shape[1]), span))
        predicted = ColumnRegression(self.state["by_view"][view]).predict(features)
        return self._in_original_units(predicted, span)

    def _with_products(self, embedding: np.ndarray) -> np.ndarray:
        """Views with no private part agree under any common bend, which these terms take up."""
        embedding = embedding.clip(-(LARGEST**0.5), LARGEST**0.5)
        return with_products(embedding, self.projection.state["weights"].shape[1])

    def _completed(self, block: np.ndarray, read: np.ndarray) -> np.ndarray:
        """Those columns as they are and undistorted, with their gaps filled from one another.

        A row that has none of them is NaN. Only the first half goes on past the training range.
        """
        curves, low, high = self.projection.curves, self._low, self._high
        undistorted, gaps = curves.undistort(block.clip(low, high))[0], np.isnan(block[:, read])
        if gaps.any():
            undistorted[:, read] = self.projection.imputer(read).fill(undistorted[:, read])
            filled = curves.distort(np.nan_to_num(undistorted)).clip(low, high)
            block = np.where(np.isnan(block), filled, block)
        with np.errstate(over="ignore"):
            cells = ((block - low) / np.where(high > low, high - low, np.inf))[:, read]
        completed = np.hstack([cells.clip(-LARGEST, LARGEST), undistorted[:, read]])
        completed[gaps.all(axis=1)] = np.nan
        return completed

    def _in_original_units(self, predicted: np.ndarray, span: slice) -> np.ndarray:
        """A column that never changed its sign does not do so now."""
        low, high = self._low[span], self._high[span]
        limits = np.where(low < 0, -np.inf, 0), np.where(high > 0, np.inf, 0)
        return (low + predicted * (high - low)).clip(*limits)
