"""The step between runs of Adam: the best B and slack variable for the present f."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import orthogonal_procrustes, polar

from ..._data.covariance import choose_ridge, estimate_gaussian
from ..._data.missing import MIN_RIDGE, GaussianImputer
from ..._linalg import view_slices
from ..linear import LinearCCA

MANY_COLUMNS_PER_ROW = 0.25  # columns per row, beyond which B is regularised
EM_STEPS = 10


class Slack(NamedTuple):
    weights: np.ndarray  # (n_columns, n_components): every view's B, for the centred f
    mean: np.ndarray  # (n_columns,), of f
    centred: np.ndarray  # (n_rows, n_columns): f less its mean, with the gaps filled
    target: np.ndarray  # (n_rows, n_components): U, which is centred and white


class SlackSolver:
    """Minimises the sum over views of ``|U - B f(x)|²`` over U and every B at once."""

    def __init__(self, widths: Sequence[int], n_components: int, shares: np.ndarray) -> None:
        self.widths, self.spans, self.n_components = widths, view_slices(widths), n_components
        self.shares, self.n_rows = shares, 1 / (shares @ shares)  # Kish's effective number
        self.columns_per_row = sum(widths) / self.n_rows
        self.ridge = MIN_RIDGE + max(self.columns_per_row - MANY_COLUMNS_PER_ROW, 0)
        self._correlation = np.eye(sum(widths))

    def moments(self, undistorted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns' means, deviations (1 if constant) and correlations, allowing for gaps."""
        rough_mean, rough_scale = np.nanmean(undistorted, axis=0), np.nanstd(undistorted, axis=0)
        varies = np.nanmax(undistorted, axis=0) > np.nanmin(undistorted, axis=0)
        rough_scale = np.where(varies, rough_scale, 1.0)
        has_gaps = np.isnan(undistorted).any()
        ridge = self._gap_ridge() if has_gaps else 0.0
        # EM goes on from its last result, since f changes little between calls.
        mean, covariance = estimate_gaussian(
            (undistorted - rough_mean) / rough_scale,
            ridge,
            self._correlation,
            EM_STEPS,
            self.shares,
        )
        scale = np.where(varies, np.sqrt(np.diag(covariance)), 1.0)
        self._correlation = covariance * np.outer(varies / scale, varies / scale)
        return rough_mean + rough_scale * mean, rough_scale * scale, self._correlation

    def _gap_ridge(self) -> float:
        """Faded out when rows abound: EM feeds a ridge back, which blurs near-exact relations."""
        fade = min(self.columns_per_row / MANY_COLUMNS_PER_ROW, 1.0) ** 2
        return fade * choose_ridge(self._correlation, self.n_rows)

    def weights(self, correlation: np.ndarray) -> np.ndarray:
        """The stacked B for standardised columns, strongest component first: linear CCA."""
        cca = LinearCCA.from_covariance(
            torch.from_numpy(correlation), torch.ones(len(correlation)), self.widths
        )
        return cca.least_squares_weights(self.n_components, self.ridge).numpy()

    def solve(self, undistorted: np.ndarray, previous_weights: np.ndarray) -> Slack:
        mean, scale, correlation = self.moments(undistorted)
        standardised = (undistorted - mean) / scale
        if np.isnan(standardised).any():
            standardised = GaussianImputer(correlation, self._gap_ridge()).fill(standardised)
        weights = self.weights(correlation)
        if previous_weights.any():
            # The solution is free to rotate, and Adam's moments belong to the last rotation.
            weights = weights @ orthogonal_procrustes(weights, previous_weights * scale[:, None])[0]
        total, roots = standardised @ weights, np.sqrt(self.shares)[:, None]
        target = polar(roots * (total - self.shares @ total))[0] / roots
        return Slack(weights / scale[:, None], mean, standardised * scale, target)
