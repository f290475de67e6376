"""This module minimises the spline network's loss by Levenberg-Marquardt steps.

The unknowns are the log heights, the logarithms of the curves' coefficients. A component's error is
its eigenvalue in `loss.py` (for two views, 1 minus its correlation), and a gain is a fall in loss.
"""

from collections.abc import Iterable

import numpy as np

from .loss import Iterate, Objective

INITIAL_DAMPING = 1e-3  # the first step's damping, and the least after a rejected step
MIN_DAMPING = 1e-8  # the floor to which accepted steps can lower the damping
MAX_TRIALS = 10  # the dampings that one step tries before it gives up
NEGLIGIBLE_GAIN = 1e-12  # the predicted gain below which no step is taken
EXACT = 4e-4  # a component's error, about as low as curves reach where there is no noise
ROUGH_TOL = 1e-2  # the tolerance for fits on cross-validation folds
# No user could tell this error from 0, so below it the test of convergence becomes looser.
NEGLIGIBLE_ERROR = 1e-6
SLOW_GAIN = 0.05  # a gain at which a stuck descent would take a hundred steps
# A restart has this many steps and a tight tolerance, since its descent often crosses a plateau.
RESTART_STEPS, RESTART_TOL = 40, 1e-4


class LevenbergMarquardt:
    """Minimise an objective by damped Gauss-Newton steps, none of which raises the loss.

    The descent has converged once a step gains at most about `tol` per component. `restarts` are
    other starting points, each tried once if the descent `is_stuck`. If the objective lets no curve
    move, the solver stays at the prior and ignores the given `log_heights`.
    """

    def __init__(
        self,
        objective: Objective,
        log_heights: np.ndarray,
        tol: float,
        restarts: Iterable[np.ndarray] = (),
    ) -> None:
        self.objective, self.tol, self.restarts = objective, tol, iter(restarts)
        self.iterate = objective.at(objective.prior if objective.stays_at_prior else log_heights)
        self.damping, self.n_steps = INITIAL_DAMPING, 0
        self.has_converged = objective.stays_at_prior

    def run(self, max_iter: int) -> Iterate:
        """Take up to `max_iter` steps, stopping at convergence, and return the last iterate."""
        for _ in range(max_iter):
            if self.has_converged:
                break
            self.step()
        return self.iterate

    def move_to(self, log_heights: np.ndarray) -> None:
        """Continue the descent from these log heights."""
        self.iterate, self.has_converged = (
            self.objective.at(log_heights),
            self.objective.stays_at_prior,
        )

    def step(self, gradient: np.ndarray | None = None, rate: float = 1.0) -> None:
        """Take one damped step, scaled by `rate`, and test for convergence.

        The step follows the objective's gradient, unless another `gradient` is given. A step that
        gains little is followed by `restart_if_stuck`.
        """
        if self.objective.stays_at_prior:
            return
        self.n_steps += 1
        loss = self.iterate.loss
        least_gain = self.tol * len(self.iterate.eigenvalues) * min(rate, 1)
        self._descend(self.objective.gradient(self.iterate) if gradient is None else gradient, rate)
        if loss - self.iterate.loss <= max(least_gain, SLOW_GAIN * min(rate, 1)):
            self.restart_if_stuck()
        worst = self.iterate.eigenvalues.max()
        self.has_converged = loss - self.iterate.loss <= least_gain * (1 + NEGLIGIBLE_ERROR / worst)

    def restart_if_stuck(self) -> None:
        """Try the other starting points while one component is nearly exact and another is poor.

        The result of a restart is kept only if its loss is lower.
        """
        if self.objective.stays_at_prior:
            return
        while is_stuck(self.iterate) and (start := next(self.restarts, None)) is not None:
            other = LevenbergMarquardt(self.objective, start, RESTART_TOL).run(RESTART_STEPS)
            if other.loss < self.iterate.loss:
                self.iterate, self.damping = other, INITIAL_DAMPING

    def _descend(self, gradient: np.ndarray, rate: float) -> None:
        """Raise the damping until a step lowers the loss, and take that step if one is found.

        A step is scaled down so that no log height changes by more than `rate`.
        """
        start, objective = self.iterate, self.objective
        is_noisy = start.eigenvalues.min() > 10 * EXACT
        solve = objective.step_solver(start, self.tol >= ROUGH_TOL or is_noisy)
        for _ in range(MAX_TRIALS):
            if (step := solve(gradient, self.damping)) is not None:
                if np.vdot(step, gradient) < NEGLIGIBLE_GAIN:
                    return
                # Scaling keeps the direction; clipping entry by entry can stall the fit.
                step /= -max(np.abs(step).max(), 1.0)
                if (trial := objective.at(start.log_heights + rate * step)).loss < start.loss:
                    self.iterate, self.damping = trial, max(self.damping / 5, MIN_DAMPING)
                    return
            self.damping = max(self.damping * 10, INITIAL_DAMPING)


def is_stuck(iterate: Iterate) -> bool:
    """Say whether one component is nearly exact while another is far from it.

    The logarithm of the exact component's error then makes a narrow, curved valley in the loss,
    along which steps are tiny.
    """
    best, worst = float(iterate.eigenvalues.min()), float(iterate.eigenvalues.max())
    return best < EXACT and worst > max(best**0.5, 2 * EXACT)
