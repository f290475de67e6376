"""The loss as a function of the log heights alone, with B solved for.

    loss = sum of log(error_d) + penalty

Gradients and curvatures here are half those of the loss.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from .linear import JITTER, LinearProblem, LinearSolution
from .penalty import LocalPenalty, Penalty


@dataclass
class Point:
    """The objective's state at some log heights."""

    log_heights: Tensor
    heights: Tensor
    columns: Tensor  # the undistorted columns, in the form that their Ramps keeps
    solution: LinearSolution
    penalty: LocalPenalty
    loss: float

    @property
    def stressed_weights(self) -> Tensor:
        """Each component's weights times the slope of the loss in its error."""
        return self.solution.weights / self.solution.errors


class Ramps(ABC):
    """The ramps' covariance over some rows, known through its action on curves."""

    widths: Sequence[int]
    n_rows: int
    means: Tensor  # (n_columns, size)

    @abstractmethod
    def columns(self, heights: Tensor) -> Tensor:
        """The curves with these heights, in a form for the other methods."""

    @abstractmethod
    def covariance(self, columns: Tensor, heights: Tensor) -> Tensor:
        """The curves' covariance, (n_columns, n_columns)."""

    @abstractmethod
    def linear_problem(self, columns: Tensor, heights: Tensor) -> LinearProblem: ...

    @abstractmethod
    def gradient(self, point: Point, ridge: float) -> Tensor:
        """Of the sum of the log errors, in the log heights."""

    @abstractmethod
    def step_solver(self, point: Point, ridge: float) -> Callable[[Tensor, float], Tensor | None]:
        """A function of (gradient, damping) that solves with the Gauss-Newton matrix.

        It returns None if the damping is too low to make that matrix definite.
        """


@dataclass
class Objective:
    ramps: Ramps
    n_components: int
    prior: Tensor
    smoothing: float
    shrinkage: float

    @property
    def is_rigid(self) -> bool:
        return self.smoothing == float("inf") or self.prior.shape[1] == 1

    @cached_property
    def penalty(self) -> Penalty:
        smoothing = 0.0 if self.is_rigid else self.smoothing
        return Penalty(self.prior, smoothing, self.ramps.means, self.ramps.n_rows)

    def at(self, log_heights: Tensor) -> Point:
        heights, penalty = log_heights.exp(), self.penalty.at(log_heights)
        columns = self.ramps.columns(heights)
        problem = self.ramps.linear_problem(columns, heights)
        solution = problem.solve(self.n_components, self.shrinkage)
        loss = solution.errors.log().sum().item() + penalty.value
        return Point(log_heights, heights, columns, solution, penalty, loss)

    def gradient(self, point: Point) -> Tensor:
        return point.penalty.add_gradient(self.ramps.gradient(point, self.shrinkage + JITTER))

    def step_solver(self, point: Point) -> Callable[[Tensor, float], Tensor | None]:
        return self.ramps.step_solver(point, self.shrinkage + JITTER)
