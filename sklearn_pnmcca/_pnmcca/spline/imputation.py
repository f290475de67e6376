"""Fitting with gaps: they are filled in, so that the solver sees complete rows.

Each gap is drawn from its Gaussian conditional on the undistorted scale and bent back: stochastic
EM. Conditional means would understate the spread and overstate the agreement.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from ..._data.marginals import Marginal
from ..._data.missing import GaussianImputer, choose_ridge, estimate_gaussian
from ..._runtime import Tick
from .basis import KnotGrid
from .curves import SplineCurves
from .model_selection import Options, choose_settings
from .problem import Settings, SplineProblem

# From rows and the index of the first, the complete rows to train on.
Completer = Callable[[np.ndarray, int], np.ndarray]

EM_ROUNDS, EM_STEPS = 6, 3
ENOUGH_ROWS, ENOUGH_PER_COLUMN = 100, 5
EXACT = 0.01
NOISE_ROWS = 4099  # a prime, so that reuse does not fall in step with periodic rows
EM_WORK = 3e8  # multiplications that one estimate of the covariance may spend
RARE = 0.02


def keep_complete(rows: np.ndarray, start: int = 0) -> np.ndarray:
    return rows[~np.isnan(rows).any(axis=1)]


def choose_with_gaps(
    problem: SplineProblem, sample: np.ndarray, is_whole: bool, options: Options, tick: Tick
) -> tuple[SplineProblem, Settings, Tensor, Completer]:
    """Alternate between filling the gaps and fitting the curves.

    `is_whole` says that the sample is the whole table.
    """
    rows, complete = sample[~np.isnan(sample).all(axis=1)], keep_complete(sample)
    wanted = max(ENOUGH_ROWS, ENOUGH_PER_COLUMN * rows.shape[1])
    has_enough = len(complete) >= min(0.9 * len(rows), wanted)
    could_suffice = len(complete) >= wanted and np.array_equal(
        np.ptp(complete, axis=0) == 0, problem.grid.is_constant
    )
    filled = complete
    if not has_enough:
        filled = Completion.fit(_normal_scores(problem, rows), rows, None).complete(rows)
    for round_ in range(EM_ROUNDS):
        # Filled rows favour the curves that filled them, so complete rows choose if they can.
        if round_ == 0 or (not has_enough and round_ == EM_ROUNDS // 2):
            settings, start = choose_settings(problem, filled, options, tick)
        units, iterate = problem.fit(filled, settings, start, EM_STEPS if round_ else None)
        start = iterate.log_heights
        if round_ == 0 and could_suffice and iterate.solution.eigenvalues[-1] < EXACT:
            # Here a filled cell would absorb the curves' error in its row and hold it in place.
            if is_whole:  # knots past the complete rows would pass guesses off as fitted
                problem = replace(problem, grid=KnotGrid(list(map(Marginal.of, complete.T))))
                start = problem.prior(settings.but(size=start.shape[1], prior="normal"))
                start = problem.fit(complete, settings, start)[1].log_heights
            return problem, settings, start, keep_complete
        curves = problem.standardised_curves(units, iterate)
        completion = Completion.fit(curves, rows, problem.standardised_covariance(units, iterate))
        tick()
        if len(complete) >= 0.99 * len(rows):
            break
        filled = completion.complete(rows)
    return problem, settings, start, completion.complete


def _normal_scores(problem: SplineProblem, rows: np.ndarray) -> SplineCurves:
    size = min(16, problem.grid.most_units)
    basis, log_heights = problem.grid.basis(size), problem.grid.prior(size, "normal")
    columns = np.ma.masked_invalid(basis.evaluate(np.exp(log_heights), rows))
    inverse_scale = (1 / columns.std(axis=0)).filled(0.0) * ~problem.grid.is_constant
    return SplineCurves.of(basis, log_heights, columns.mean(axis=0).filled(0.0), inverse_scale)


@dataclass
class Completion:
    curves: SplineCurves
    mean: np.ndarray
    covariance: np.ndarray
    imputer: GaussianImputer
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
        imputer = GaussianImputer(covariance, choose_ridge(covariance, n_rows))
        noise = np.random.default_rng(0).standard_normal((min(n_rows, NOISE_ROWS), n_columns))
        completion = cls(curves, mean, covariance, imputer, noise)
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
        drawn = self.imputer.draw(undistorted, self.noise[(start + gappy) % len(self.noise)])
        cells = self.curves.distort(drawn + self.mean)
        clipped = cells.clip(*self.curves.state["knots"][:, [0, -1]].T)
        filled, outside = rows.copy(), np.zeros(len(rows), dtype=bool)
        filled[gappy] = np.where(missing[gappy], clipped, rows[gappy])
        outside[gappy] = (missing[gappy] & (clipped != cells)).any(axis=1)
        return filled, outside
