"""Training rows with their gaps filled in, so that the solver sees complete rows.

Each gap is drawn from its Gaussian conditional on the undistorted scale and bent back: stochastic
EM. Conditional means would understate the spread and overstate the agreement.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..gaps import GapFiller, choose_ridge, estimate_gaussian
from .curves import SplineCurves

NOISE_ROWS = 4099  # a prime, so that reuse does not fall in step with periodic rows
EM_WORK = 3e8  # multiplications that one estimate of the covariance may spend
RARE = 0.02


@dataclass
class Completion:
    curves: SplineCurves
    mean: np.ndarray
    covariance: np.ndarray
    filler: GapFiller
    noise: np.ndarray
    drops_outsiders: bool = False

    @classmethod
    def fit(cls, curves: SplineCurves, rows: np.ndarray, covariance: np.ndarray | None) -> Self:
        """`covariance` is a first guess at that of the undistorted columns."""
        undistorted = curves.undistort(rows)[0]
        n_rows, n_columns = rows.shape
        work = n_rows * n_columns**2 + (np.isnan(rows).sum(axis=1) ** 3.0).sum() + 1e7
        n_steps = int(np.clip(EM_WORK / work, 1, 10))
        covariance = np.eye(n_columns) if covariance is None else covariance
        for _ in range(2):
            ridge = choose_ridge(covariance, n_rows)
            mean, covariance = estimate_gaussian(undistorted, ridge, covariance, n_steps)
        filler = GapFiller(covariance, choose_ridge(covariance, n_rows))
        noise = np.random.default_rng(0).standard_normal((min(n_rows, NOISE_ROWS), n_columns))
        completion = cls(curves, mean, covariance, filler, noise)
        # Clipping a draw to the known range breaks an exact fit, so rare ones are left out.
        completion.drops_outsiders = completion._draw(rows, 0)[1].mean() < RARE
        return completion

    def complete(self, rows: np.ndarray, start: int = 0) -> np.ndarray:
        """The rows that have any value. `start` ties the draws to rows, whatever the blocks."""
        filled, outside = self._draw(rows, start)
        return filled[~(np.isnan(rows).all(axis=1) | (outside & self.drops_outsiders))]

    def _draw(self, rows: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        missing = np.isnan(rows)
        gappy = np.flatnonzero(missing.any(axis=1))
        undistorted = self.curves.undistort(rows[gappy])[0] - self.mean
        drawn = self.filler.draw(undistorted, self.noise[(start + gappy) % len(self.noise)])
        cells = self.curves.distort(drawn + self.mean)
        clipped = cells.clip(*self.curves.state["knots"][:, [0, -1]].T)
        filled, outside = rows.copy(), np.zeros(len(rows), dtype=bool)
        filled[gappy] = np.where(missing[gappy], clipped, rows[gappy])
        outside[gappy] = (missing[gappy] & (clipped != cells)).any(axis=1)
        return filled, outside
