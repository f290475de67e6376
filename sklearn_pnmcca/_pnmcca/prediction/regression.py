"""The expected value of bent columns, given features that are linear in their undistorted form."""

from math import isqrt
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri

from ..network import State
from .ridge import fit_ridge, predict_ridge


class ColumnRegression:
    """A mean of two predictions, each weighted by its precision on held-out rows.

    One is a ridge regression of the column itself. The other is that of the undistorted column,
    mapped back by the column's mean at each level. The curve's own inverse would give the median,
    and would blow errors up wherever the curve is flat.

    State: that of the ridge, for the columns and then the undistorted ones; levels and means
    (n_columns, n_bins); direct_share (n_columns,); and, for intervals, the quantiles (n_columns,
    n_quantiles) of the undistorted errors, with their normal scores.
    """

    def __init__(self, state: State) -> None:
        self.state = state

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        cells: np.ndarray,
        undistorted: np.ndarray,
        shares: np.ndarray,
        error_scales: np.ndarray | None,
    ) -> Self:
        """`error_scales` are for intervals: each cell's relative error, and NaN in a gap."""
        state, held_out = fit_ridge(features, np.hstack([cells, undistorted]), shares)
        direct, levels = np.hsplit(held_out, 2)
        state["levels"], state["means"] = _binned_means(levels, cells, shares)
        if error_scales is not None:
            state["scores"] = _even_normal_scores(len(cells))
            errors = (undistorted - levels) / error_scales
            state["quantiles"] = _quantiles(errors, shares, ndtr(state["scores"]))
        mapped = _interpolate(levels, state["levels"], state["means"])
        errors = (
            np.array([shares @ np.abs(each - cells) for each in (direct, mapped)]) ** 2 + 1e-300
        )
        return cls(state | {"direct_share": errors[1] / errors.sum(axis=0)})

    def predict(self, features: np.ndarray) -> np.ndarray:
        direct, levels = np.hsplit(predict_ridge(self.state, features), 2)
        mapped = _interpolate(levels, self.state["levels"], self.state["means"])
        return mapped + self.state["direct_share"] * (direct - mapped)

    def undistorted_quantile(
        self, features: np.ndarray, level: float, error_scales: np.ndarray
    ) -> np.ndarray:
        errors = [np.interp(ndtri(level), self.state["scores"], q) for q in self.state["quantiles"]]
        return np.hsplit(predict_ridge(self.state, features), 2)[1] + error_scales * errors


def _even_normal_scores(n_rows: int) -> np.ndarray:
    reach = ndtri(1 / (n_rows + 1))
    return np.linspace(reach, -reach, isqrt(n_rows) + 1)


def _quantiles(errors: np.ndarray, shares: np.ndarray, levels: np.ndarray) -> np.ndarray:
    errors = np.ascontiguousarray(errors.T)
    order = errors.argsort()  # NaN sorts last
    errors = np.take_along_axis(errors, order, 1)
    weights = np.where(np.isnan(errors), 0, shares[order])
    # The k-th of n equal rows stands at k / (n + 1), which is its share of new errors below it.
    below = weights.cumsum(axis=1) / (weights.sum(axis=1, keepdims=True) + shares.mean())
    errors = np.nan_to_num(np.fmax.accumulate(errors, axis=1))
    return np.array([np.interp(levels, *each) for each in zip(below, errors, strict=True)])


def _binned_means(
    levels: np.ndarray, cells: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Both arrays' means in bins of the levels, evenly spaced in normal scores; made to rise."""
    starts = np.unique((len(levels) * ndtr(_even_normal_scores(len(levels)))).astype(int))
    order = np.ascontiguousarray(levels.T).argsort()
    totals = np.add.reduceat(shares[order], starts[:-1], 1)
    centres, means = (
        np.add.reduceat(
            np.take_along_axis(np.multiply(each.T, shares, order="C"), order, 1), starts[:-1], 1
        )
        / totals
        for each in (levels, cells)
    )
    # Each column is lifted clear of the one before, so that one call serves them all.
    lifts = 2 * np.ptp(means) * np.arange(len(means))[:, None]
    rising = isotonic_regression((means + lifts).ravel(), weights=totals.ravel()).x
    return centres, rising.reshape(means.shape) - lifts


def _interpolate(cells: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.array(list(map(np.interp, cells.T, knots, values))).T
