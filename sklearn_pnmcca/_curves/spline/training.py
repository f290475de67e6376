"""This module wraps the spline curves as a torch layer, and the solver as a torch optimiser.

That lets skorch's loop, and the user's callbacks, run the training. A curve's heights are its
coefficients on the I-spline basis functions.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from skorch.callbacks import GradientNormClipping, LRScheduler
from torch import Tensor, nn

from ..callbacks import warn_cannot_act
from ..training import MultiviewNet
from .basis import Basis
from .moments import basis_values
from .solver import INITIAL_DAMPING, LevenbergMarquardt


class SplineLayer(nn.Module):
    """This torch layer evaluates one monotone spline per column.

    A curve is the sum of its I-splines times ``exp(log_heights)``, less `mean`, and then times
    `inverse_scale`.
    """

    knots: Tensor
    pieces: Tensor
    mean: Tensor
    inverse_scale: Tensor

    def __init__(self, basis: Basis, log_heights: np.ndarray) -> None:
        super().__init__()
        self.log_heights = nn.Parameter(torch.tensor(log_heights))
        self.register_buffer("knots", torch.tensor(basis.knots))
        self.register_buffer("pieces", torch.tensor(basis.pieces))
        self.register_buffer("mean", torch.zeros(len(log_heights), dtype=torch.float64))
        self.register_buffer("inverse_scale", torch.ones(len(log_heights), dtype=torch.float64))

    def forward(self, X: Tensor) -> Tensor:
        indices, values = basis_values(X, self.knots, self.pieces)
        padding = self.knots.shape[1] + 1 - self.log_heights.shape[1]
        coefficients = nn.functional.pad(self.log_heights.exp().cumsum(1), (1, padding))
        picked = coefficients.gather(1, indices.flatten(1)).view_as(values)
        return ((picked * values).sum(2).T - self.mean) * self.inverse_scale


class SolverOptimizer(torch.optim.Optimizer):
    """This optimiser takes the solver's step for the `grad` of the log heights, times `lr`."""

    def __init__(self, params: Iterable[Any], lr: float, solver: LevenbergMarquardt) -> None:
        super().__init__(params, {"lr": lr, "damping": INITIAL_DAMPING})
        self.solver = solver

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The inherited method imports torch's compiler, which takes far longer than a fit.
        self.param_groups.append({**self.defaults, **param_group})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        group = self.param_groups[0]
        _, log_heights = group["params"]
        self.solver.damping = group["damping"]
        if log_heights.grad is not None and group["lr"]:
            self.solver.step(log_heights.grad.cpu().numpy() / 2, group["lr"])
        log_heights.data.copy_(torch.tensor(self.solver.iterate.log_heights))
        group["damping"] = self.solver.damping


class SplineNet(MultiviewNet):
    """This net trains the spline network, with one step of the solver per epoch.

    Each step starts from the module's current log heights, which a callback may have changed. The
    solver works on the covariance of all its rows, so the batch only shows rows to callbacks.
    """

    unsaved = ("optimizer__solver",)

    @property
    def solver(self) -> LevenbergMarquardt:
        return self.optimizer_.solver

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        """Record the knots, bring the module up to date, and warn of callbacks that cannot act."""
        super().on_train_begin(net, **kwargs)
        layer = self.module_.curves
        self._basis = {name: getattr(layer, name).clone() for name in ("knots", "pieces")}
        self._update_module()
        for _, callback in self.callbacks_:
            if self.solver.objective.stays_at_prior and isinstance(
                callback, LRScheduler | GradientNormClipping
            ):
                warn_cannot_act(callback, "the curves stay at the prior, so no step is taken")

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        """Take one step of the solver, and report ``exp(loss / n_eigenvalues)`` as the loss.

        Apart from the penalty, that is the geometric mean of the components' eigenvalues.
        """
        self.read_module()
        log_heights, solver = self.module_.curves.log_heights, self.solver
        log_heights.grad = None
        if log_heights.requires_grad and not solver.objective.stays_at_prior:
            log_heights.grad = log_heights.new_tensor(2 * solver.objective.gradient(solver.iterate))
            named = list(self.module_.named_parameters())
            self.notify("on_grad_computed", named_parameters=named, batch=batch, training=True)
        self.optimizer_.step()
        self._update_module()
        # The error is reported and not its log, as a relative threshold needs a positive loss.
        log_error = log_heights.new_tensor(solver.iterate.loss / len(solver.iterate.eigenvalues))
        return {"loss": log_error.exp(), "y_pred": None}

    def read_module(self) -> None:
        """Move the solver to any log heights that a callback has set in the module.

        The knots of this fit are restored, in case the callback has loaded those of another.
        """
        layer = self.module_.curves
        layer.load_state_dict(self._basis, strict=False)
        log_heights = layer.log_heights.numpy(force=True).copy()
        if not np.array_equal(log_heights, self.solver.iterate.log_heights):
            self.solver.move_to(log_heights)

    def _update_module(self) -> None:
        """Standardise the module's curves and set its linear maps, to match the solver's state."""
        layer, iterate = self.module_.curves, self.solver.iterate
        layer.mean.copy_(
            torch.tensor((self.solver.objective.basis_covariance.means * iterate.heights).sum(1))
        )
        layer.inverse_scale.copy_(torch.tensor(iterate.cca.inverse_scale))
        self.module_.weights.data.copy_(torch.tensor(iterate.standardised_weights))

    def has_converged(self) -> bool:
        return self.solver.has_converged
