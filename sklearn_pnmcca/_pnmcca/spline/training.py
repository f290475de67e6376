"""The solver as a torch optimiser in skorch's loop."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..training import MultiviewNet
from .solver import LevenbergMarquardt


class SolverOptimizer(torch.optim.Optimizer):
    """Moves a module's log heights, and keeps its B the best one for them."""

    def __init__(self, params: Iterable[Any], lr: float, solver: LevenbergMarquardt) -> None:
        super().__init__(params, {"lr": lr})
        self._weights, self._log_heights = self.param_groups[0]["params"]
        self.solver = solver

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The inherited method imports torch's compiler, which takes far longer than a fit.
        self.param_groups.append({**self.defaults, **param_group})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step and return the loss after it. No closure is needed."""
        self.solver.step()
        iterate = self.solver.iterate
        self._log_heights.data.copy_(iterate.log_heights)
        self._weights.data.copy_(iterate.solution.weights)
        return torch.tensor(iterate.loss, dtype=torch.float64)


class SplineNet(MultiviewNet):
    """Its one batch stands for the moments, so an epoch is one step of the solver."""

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        return {"loss": self.optimizer_.step(), "y_pred": None}

    def has_converged(self) -> bool:
        return self.optimizer_.solver.has_converged
