"""Each view from the others, and all of them from the embedding."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from ..._data.covariance import MANY_COLUMNS
from ..._data.summary import DataSummary
from ..._io.rows import Rows
from ..._linalg import LARGEST, with_products
from ..._runtime import in_threads
from ..network import State
from ..projection import Projection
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
        columns = fitted._completed(rows, np.arange(extremes.shape[1]))
        jobs = [partial(fitted._fit_view, rows, columns, span) for span in projection.spans]
        jobs.append(partial(fitted._fit_inverse, rows, columns, embed))
        *by_view, inverse = in_threads(operator.call, jobs, rows.cells.size)
        fitted.state.update(by_view=by_view, inverse=inverse)
        return fitted

    def from_embedding(self, embedding: np.ndarray) -> np.ndarray:
        predicted = ColumnRegression(self.state["inverse"]).predict(self._with_products(embedding))
        return self._in_original_units(predicted, slice(None))

    def from_other_views(self, view: int, block: Rows) -> np.ndarray:
        span = self.projection.spans[view]
        regression = ColumnRegression(self.state["by_view"][view])
        return self._in_original_units(regression.predict(self._features(block, span)), span)

    def interval(self, view: int, coverage: float, block: Rows) -> np.ndarray:
        """The low ends, then the high ones. They pass the training range only as predictions do."""
        span = self.projection.spans[view]
        regression = ColumnRegression(self.state["by_view"][view])
        features, scales = self._features(block, span), self._error_scales(block, span)
        expected = self._in_original_units(regression.predict(features), span)
        limits = np.minimum(expected, self._low[span]), np.maximum(expected, self._high[span])
        undistorted, ends = np.zeros(block.cells.shape), []
        for level in (1 - coverage) / 2, (1 + coverage) / 2:
            undistorted[:, span] = np.nan_to_num(
                regression.undistorted_quantile(features, level, scales)
            )
            ends.append(self.projection.curves.distort(undistorted)[:, span].clip(*limits))
        # A ReLU network's decoder need not rise.
        return np.hstack([np.minimum(*ends), np.maximum(*ends)])

    def filled(self, block: Rows) -> np.ndarray:
        """Each cell's median given the rest of its row. Only a gap's is of use."""
        return self._bent_back(self._filled_undistorted(block, np.arange(len(self._low))))

    def far_outside(self, block: Rows) -> np.ndarray:
        """Which cells lie further from the training range than half of its width."""
        return np.abs(self._in_range_units(block.cells) - 0.5) > 1

    def _fit_view(self, rows: Rows, columns: Columns, span: slice) -> State:
        scales = np.where(np.isnan(rows.cells[:, span]), np.nan, self._error_scales(rows, span))
        return self._regress(rows, self._features(rows, span), columns, span, scales)

    def _fit_inverse(
        self, rows: Rows, columns: Columns, embed: Callable[[Rows], np.ndarray]
    ) -> State:
        if rows.covariates is not None:  # an embedding stands for their average effect
            adjusted = columns[1] - self.projection.curves.effect(rows)
            columns = self._in_range_units(self._bent_back(adjusted)), adjusted
        return self._regress(rows, self._with_products(embed(rows)), columns, slice(None), None)

    def _regress(
        self,
        rows: Rows,
        features: np.ndarray,
        columns: Columns,
        span: slice,
        scales: np.ndarray | None,
    ) -> State:
        used = ~np.isnan(features[:, 0]) & ~np.isnan(rows.cells[:, span]).all(axis=1)
        used = slice(None) if used.all() else used
        cells, undistorted = (each[used, span] for each in columns)
        scales, shares = None if scales is None else scales[used], rows.take(used).shares
        state = ColumnRegression.fit(features[used], cells, undistorted, shares, scales).state
        precision = np.float32 if len(self._low) > MANY_COLUMNS else np.float64  # for its size
        return {name: each.astype(precision) for name, each in state.items()}

    def _error_scales(self, block: Rows, predicted: slice) -> np.ndarray:
        """How much its gaps widen each row's errors. Among many columns, a few hardly do."""
        gaps = np.vstack([np.isnan(block.cells), np.zeros(len(self._low), dtype=bool)])
        gaps[:, predicted] = False
        if len(self._low) > MANY_COLUMNS or not gaps.any():
            return np.ones((len(block.cells), 1))
        gaps[:, predicted] = True
        imputer = self.projection.imputer(slice(None))
        targets = np.eye(len(self._low))[:, predicted]
        variances = imputer.project(np.where(gaps, np.nan, 0.0), targets)[1]
        return np.sqrt(variances[:-1] / variances[-1])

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
        cells, undistorted = block.cells, self._filled_undistorted(block, read)
        gaps = np.isnan(cells[:, read])
        if gaps.any():
            cells = np.where(np.isnan(cells), self._bent_back(undistorted), cells)
        cells, undistorted = self._in_range_units(cells)[:, read], undistorted[:, read]
        cells[gaps.all(axis=1)] = undistorted[gaps.all(axis=1)] = np.nan
        return cells, undistorted

    def _filled_undistorted(self, block: Rows, read: np.ndarray) -> np.ndarray:
        curves = self.projection.curves
        undistorted = curves.undistort(block.cells.clip(self._low, self._high))[0]
        if not np.isnan(undistorted[:, read]).any():
            return undistorted
        effect = curves.effect(block)
        adjusted = undistorted - effect
        adjusted[:, read] = self.projection.imputer(read).fill(adjusted[:, read])
        return adjusted + effect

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
