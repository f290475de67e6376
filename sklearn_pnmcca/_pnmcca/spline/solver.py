"""Levenberg-Marquardt steps on the objective, alone or as a torch optimiser under skorch."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ..training import MultiviewNet
from .objective import Objective, Point

INITIAL_DAMPING = 1e-2
MIN_DAMPING = 1e-8
MAX_TRIALS = 10
NEGLIGIBLE_GAIN = 1e-12
PATIENCE = 20  # steps; a stuck descent can also crawl on for ever
STUCK_ERROR, STUCK_RATIO = 0.01, 200
RESTART_STEPS, RESTART_TOL = 40, 1e-4  # tight, since the way out often crosses a plateau


class Descent:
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
        self.point = objective.at(objective.prior if objective.is_rigid else log_heights)
        self.damping, self.n_steps = INITIAL_DAMPING, 0
        self.has_converged = objective.is_rigid

    def run(self, max_iter: int) -> Point:
        for _ in range(max_iter):
            if self.has_converged:
                break
            self.step()
        return self.point

    def step(self) -> None:
        if self.objective.is_rigid:
            return
        loss, least_gain = self.point.loss, self.tol * self.objective.n_components
        self._descend()
        self.n_steps += 1
        if loss - self.point.loss <= least_gain or self.n_steps == PATIENCE:
            self.escape()
        self.has_converged = loss - self.point.loss <= least_gain

    def escape(self) -> None:
        """If one component is all but exact and another poor, look for a better valley."""
        while is_stuck(self.point) and (start := next(self.restarts, None)) is not None:
            other = Descent(self.objective, start, RESTART_TOL).run(RESTART_STEPS)
            if other.loss < self.point.loss:
                self.point, self.damping = other, INITIAL_DAMPING

    def _descend(self) -> None:
        gradient = self.objective.gradient(self.point)
        solve = self.objective.step_solver(self.point)
        for _ in range(MAX_TRIALS):
            step = solve(gradient, self.damping)
            if step is not None:
                if (step * gradient).sum() < NEGLIGIBLE_GAIN:
                    return
                # Scaling keeps the direction; clipping entry by entry can stall the fit.
                step /= max(step.abs().max().item(), 1.0)
                trial = self.objective.at(self.point.log_heights - step)
                if trial.loss < self.point.loss:
                    self.point, self.damping = trial, max(self.damping / 5, MIN_DAMPING)
                    return
            self.damping = max(self.damping * 10, INITIAL_DAMPING / 10)


def is_stuck(point: Point) -> bool:
    errors = point.solution.errors
    return bool(errors[-1] > max(STUCK_ERROR, STUCK_RATIO * errors[0].item()))


class LevenbergMarquardt(torch.optim.Optimizer):
    """Moves a module's log heights, and keeps its B the best one for them."""

    def __init__(self, params: Iterable[Any], lr: float, descent: Descent) -> None:
        super().__init__(params, {"lr": lr})
        self._weights, self._log_heights = self.param_groups[0]["params"]
        self.descent = descent

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The inherited method imports torch's compiler, which takes far longer than a fit.
        self.param_groups.append({**self.defaults, **param_group})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step and return the loss after it. No closure is needed."""
        self.descent.step()
        point = self.descent.point
        self._log_heights.data.copy_(point.log_heights)
        self._weights.data.copy_(point.solution.weights)
        return torch.tensor(point.loss, dtype=torch.float64)


class SplineNet(MultiviewNet):
    """Its one batch stands for the moments, so an epoch is one step of the solver."""

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        return {"loss": self.optimizer_.step(), "y_pred": None}

    def has_converged(self) -> bool:
        return self.optimizer_.descent.has_converged
