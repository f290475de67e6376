"""Levenberg-Marquardt steps on the loss."""

from collections.abc import Iterable

from torch import Tensor

from .loss import Iterate, Objective

INITIAL_DAMPING = 1e-2
MIN_DAMPING = 1e-8
MAX_TRIALS = 10
NEGLIGIBLE_GAIN = 1e-12
EXACT = 4e-4  # a component's error, about as low as curves reach where there is no noise
ROUGH_TOL = 1e-2  # on folds
FINE = 1e-6  # an error that no user could tell from 0, so that gains below it count for less
CRAWL = 0.05  # a gain at which a stuck descent would take a hundred steps
RESTART_STEPS, RESTART_TOL = 40, 1e-4  # tight, since the way out often crosses a plateau


class LevenbergMarquardt:
    """The solver's state. The loss never rises from one step to the next.

    `restarts` are other starting points, each tried once if the descent is stuck.
    """

    def __init__(
        self,
        objective: Objective,
        log_heights: Tensor,
        tol: float,
        restarts: Iterable[Tensor] = (),
    ) -> None:
        self.objective, self.tol, self.restarts = objective, tol, iter(restarts)
        self.iterate = objective.at(objective.prior if objective.is_rigid else log_heights)
        self.damping, self.n_steps = INITIAL_DAMPING, 0
        self.has_converged = objective.is_rigid

    def run(self, max_iter: int) -> Iterate:
        for _ in range(max_iter):
            if self.has_converged:
                break
            self.step()
        return self.iterate

    def move_to(self, log_heights: Tensor) -> None:
        self.iterate, self.has_converged = self.objective.at(log_heights), self.objective.is_rigid

    def step(self, gradient: Tensor | None = None, rate: float = 1.0) -> None:
        """One damped step times `rate`, against the objective's gradient or the one given."""
        if self.objective.is_rigid:
            return
        self.n_steps += 1
        loss, least_gain = self.iterate.loss, self.tol * self.objective.n_components * min(rate, 1)
        self._descend(self.objective.gradient(self.iterate) if gradient is None else gradient, rate)
        if loss - self.iterate.loss <= max(least_gain, CRAWL * min(rate, 1)):
            self.escape()
        worst = self.iterate.solution.eigenvalues[-1].item()
        self.has_converged = loss - self.iterate.loss <= least_gain * (1 + FINE / worst)

    def escape(self) -> None:
        """If one component is all but exact and another poor, look for a better valley."""
        while is_stuck(self.iterate) and (start := next(self.restarts, None)) is not None:
            other = LevenbergMarquardt(self.objective, start, RESTART_TOL).run(RESTART_STEPS)
            if other.loss < self.iterate.loss:
                self.iterate, self.damping = other, INITIAL_DAMPING

    def _descend(self, gradient: Tensor, rate: float) -> None:
        is_noisy = self.iterate.solution.eigenvalues[0].item() > 10 * EXACT
        solve = self.objective.step_solver(self.iterate, self.tol >= ROUGH_TOL or is_noisy)
        for _ in range(MAX_TRIALS):
            step = solve(gradient, self.damping)
            if step is not None:
                if (step * gradient).sum() < NEGLIGIBLE_GAIN:
                    return
                # Scaling keeps the direction; clipping entry by entry can stall the fit.
                step /= max(step.abs().max().item(), 1.0)
                trial = self.objective.at(self.iterate.log_heights - rate * step)
                if trial.loss < self.iterate.loss:
                    self.iterate, self.damping = trial, max(self.damping / 5, MIN_DAMPING)
                    return
            self.damping = max(self.damping * 10, INITIAL_DAMPING / 10)


def is_stuck(iterate: Iterate) -> bool:
    """Whether one component is exact, and another far from it.

    The logarithm then makes a narrow, curved valley of the first, along which steps are tiny.
    """
    best, worst = iterate.solution.eigenvalues[[0, -1]].tolist()
    return best < EXACT and worst > max(best**0.5, 2 * EXACT)
