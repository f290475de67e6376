"""The loss as a function of the log heights alone, with B solved for.

    loss = sum of log(error_d) + penalty * |differences of (log_heights - prior)|²

Gradients and curvatures here are half those of the loss.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from .linear import JITTER, LinearProblem, LinearSolution

# The penalty is scaled so that a smoothing means the same curve at any hidden size.
REFERENCE_SIZE = 48


@dataclass
class Point:
    """The objective's state at some log heights."""

    log_heights: Tensor
    heights: Tensor
    columns: Tensor  # the undistorted columns, in the form that their Ramps keeps
    solution: LinearSolution
    emphasis: Tensor  # (n_components,): the slope of the loss in each error
    loss: float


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
        """Of the sum of the errors times their emphasis, in the log heights."""

    @abstractmethod
    def step_solver(
        self, point: Point, ridge: float, penalty: float
    ) -> Callable[[Tensor, float], Tensor | None]:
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

    @property
    def penalty(self) -> float:
        if self.is_rigid:
            return 0.0
        return self.smoothing / self.ramps.n_rows * self.prior.shape[1] / REFERENCE_SIZE

    def at(self, log_heights: Tensor) -> Point:
        heights = log_heights.exp()
        columns = self.ramps.columns(heights)
        problem = self.ramps.linear_problem(columns, heights)
        solution = problem.solve(self.n_components, self.shrinkage)
        roughness = (log_heights - self.prior).diff().square().sum()
        loss = solution.errors.log().sum().item() + self.penalty * roughness.item()
        return Point(log_heights, heights, columns, solution, solution.errors.reciprocal(), loss)

    def gradient(self, point: Point) -> Tensor:
        gradient = self.ramps.gradient(point, self.shrinkage + JITTER)
        return add_roughness(gradient, point.log_heights - self.prior, self.penalty)

    def step_solver(self, point: Point) -> Callable[[Tensor, float], Tensor | None]:
        return self.ramps.step_solver(point, self.shrinkage + JITTER, self.penalty)


def add_roughness(total: Tensor, deviation: Tensor, penalty: float) -> Tensor:
    """Add, in place, the penalty's matrix times `deviation`."""
    differences = deviation.diff()
    total[:, 1:].add_(differences, alpha=penalty)
    total[:, :-1].sub_(differences, alpha=penalty)
    return total


def add_roughness_matrix(blocks: Tensor, penalty: float) -> None:
    """Add the penalty's matrix to each of `blocks`, (n_columns, size, size)."""
    diagonal = blocks.diagonal(0, 1, 2)
    diagonal[:, 1:].add_(penalty)
    diagonal[:, :-1].add_(penalty)
    blocks.diagonal(1, 1, 2).sub_(penalty)
    blocks.diagonal(-1, 1, 2).sub_(penalty)
