"""This module maximises an objective from many starting points at once, by projected L-BFGS.

The variables come in blocks. Each block is one view's point u, in the kernel k(x, u), and has its
own domain, which is the set of allowed points. A step is accepted only if it raises the objective.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._math.linalg import view_slices
from .._utils.runtime import Tick
from .domains import Domain, lengths

MEMORY = 8  # the number of past steps that L-BFGS remembers
STEP_FACTOR = 4.0  # by which a step shrinks after a rejection, or grows if it shows no concavity
LARGEST_STEP = 1e12  # the largest multiplier of the gradient
NUDGE = 1e-7  # the small step that projects a gradient, as a fraction of the position's length
PATIENCE = 3  # the number of stalled trials after which a start has converged

# An objective takes an array of points per block. It returns a value per start, and an array of
# gradients per block.
Objective = Callable[[Sequence[np.ndarray]], tuple[np.ndarray, list[np.ndarray]]]


class Schedule(NamedTuple):
    """Hold the size of an ascent's first step, and its stopping rules."""

    max_trials: int
    tol: float
    first_move: float = 0.3  # as a fraction of the start's length
    # When a start finishes above this value, the starts below half of its value are stopped.
    good_enough: float = np.inf


class AscentResult(NamedTuple):
    """Hold the final points of one start, their objective value, and how the ascent ended."""

    points: list[np.ndarray]  # per block, (1, width)
    value: float
    n_trials: int
    converged: bool


def highest(results: Sequence[AscentResult]) -> AscentResult:
    """Return the result with the highest objective value."""
    return max(results, key=lambda result: result.value)


def ascend(
    objective: Objective,
    domains: Sequence[Domain],
    starts: Sequence[np.ndarray],
    schedule: Schedule,
    tick: Tick = lambda: None,
) -> list[AscentResult]:
    """Maximise the objective from every start, and return one result per start.

    `starts` has one (n_starts, width) array per block, and `tick` is called after every trial step.
    A sparse point keeps its non-zero columns. A trial step that does not raise the objective is
    rejected. A trial stalls if neither its gain nor the gain that the gradient predicted is above
    `tol`. A start has converged after `PATIENCE` stalls since its last gain above `tol`. A stall
    counts twice if the predicted gain is at most `tol / 100`. A start also stops, unconverged,
    after `max_trials` trials or by the `good_enough` rule of the `schedule`.
    """
    max_trials, tol, first_move, good_enough = schedule
    climbers = _Climbers(objective, domains, starts, first_move)
    unfinished, stalls = np.arange(len(starts[0])), np.zeros(len(starts[0]), dtype=int)
    results = {}
    for trial in range(1, max_trials + 1):
        gains, predicted = climbers.advance()
        stalls = np.where(gains > tol, 0, stalls + (predicted <= tol) + (predicted <= tol / 100))
        tick()
        values, finished = climbers.values, stalls >= (PATIENCE if trial < max_trials else 0)
        if not finished.any():
            continue
        if (top := values[finished].max()) > good_enough:
            finished |= values < top / 2
        for i in np.flatnonzero(finished).tolist():
            ending = float(values[i]), trial, bool(stalls[i] >= PATIENCE)
            results[unfinished[i]] = AscentResult(climbers.points(i), *ending)
        if finished.all():
            break
        unfinished, stalls = unfinished[~finished], stalls[~finished]
        climbers.keep(~finished)
    return [results[start] for start in sorted(results)]


class _Climbers:
    """Hold the L-BFGS state of the unfinished starts.

    Each start is one row, with the coordinates of all its blocks side by side.

    Plain gradient steps are very slow where two views agree closely, because the objective rises
    only if both points move together. The secants of L-BFGS find such moves.
    """

    def __init__(
        self,
        objective: Objective,
        domains: Sequence[Domain],
        starts: Sequence[np.ndarray],
        first_move: float,
    ) -> None:
        blocks = [domain.from_points(each) for domain, each in zip(domains, starts, strict=True)]
        spans = view_slices([block.shape[1] for block in blocks])
        self.objective, self.blocks = objective, list(zip(domains, spans, strict=True))
        self.position, self.values, self.gradient = self._visit(np.hstack(blocks))
        self.steps = np.empty_like(self.position)
        for span in spans:
            steps = first_move * _per_gradient(self.position[:, span], self.gradient[:, span])
            self.steps[:, span] = np.minimum(steps, LARGEST_STEP)
        self.trust = np.ones((len(self.values), 1))  # the backtracking factor on each step
        # A secant holds a past move, the decrease of the gradient over it, and one over their
        # inner product. That last entry is 0 for a secant that must be ignored.
        self.secants: deque[list[np.ndarray]] = deque(maxlen=MEMORY)

    def points(self, start: int) -> list[np.ndarray]:
        """Return the current points of one start, as a (1, width) array per block."""
        return [domain.to_points(self.position[[start], span]) for domain, span in self.blocks]

    def advance(self) -> tuple[np.ndarray, np.ndarray]:
        """Try one step from every start, and accept it where it raises the objective.

        Return each trial's gain, and the size of the gain that the gradient predicted.
        """
        trial, values, gradient = self._visit(self.position + self.trust * self._direction())
        move, fall = trial - self.position, self.gradient - gradient
        gains, predicted = values - self.values, np.vecdot(move, self.gradient)
        accepted, curvature = (gains > 0)[:, None], np.vecdot(move, fall)[:, None]
        is_concave = accepted & (curvature > 1e-100)
        factor = np.where(accepted, STEP_FACTOR, 1.0)
        np.divide(curvature, np.vecdot(self.steps * fall, fall)[:, None], factor, where=is_concave)
        self.steps = np.minimum(self.steps * factor, LARGEST_STEP)
        self.secants.append([move, fall, is_concave / np.maximum(curvature, 1e-100)])
        if not accepted.all():
            # A second rejection in a row, or a downhill direction, shows that the secants mislead.
            is_sound = accepted | ((self.trust == 1) & (predicted > 0)[:, None])
            for secant in self.secants:
                secant[2] *= is_sound
        self.trust = np.where(accepted, 1.0, self.trust / STEP_FACTOR)
        self.position = np.where(accepted, trial, self.position)
        self.gradient = np.where(accepted, gradient, self.gradient)
        self.values = np.fmax(self.values, values)
        return gains, np.abs(predicted)

    def keep(self, starts: np.ndarray) -> None:
        """Drop every start that the mask `starts` does not select."""
        for name in ("position", "values", "gradient", "steps", "trust"):
            setattr(self, name, getattr(self, name)[starts])
        for secant in self.secants:
            secant[:] = [each[starts] for each in secant]

    def _direction(self) -> np.ndarray:
        """Return each start's L-BFGS direction, by Nocedal's two-loop recursion."""
        direction, shares = self.gradient, []
        for move, fall, inverse in reversed(self.secants):
            shares.append(inverse * np.vecdot(move, direction)[:, None])
            direction = direction - shares[-1] * fall
        direction = direction * self.steps
        for move, fall, inverse in self.secants:
            direction += move * (shares.pop() - inverse * np.vecdot(fall, direction)[:, None])
        return direction

    def _visit(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Project `position` onto the domains in place, and evaluate the objective there.

        Return the projected coordinates, their values, and their gradients without any part that
        points out of a domain.
        """
        for domain, span in self.blocks:
            position[:, span] = domain.project(position[:, span])
        values, gradients = self.objective([d.to_points(position[:, s]) for d, s in self.blocks])
        allowed = np.empty_like(position)
        for (domain, span), gradient in zip(self.blocks, gradients, strict=True):
            here = position[:, span]
            gradient = domain.pull_back(here, gradient)
            if domain.is_constrained:
                nudge = NUDGE * _per_gradient(here, gradient)
                gradient = (domain.project(here + nudge * gradient) - here) / nudge
            allowed[:, span] = gradient
        return position, values, allowed


def _per_gradient(position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Return the multiplier that makes each gradient as long as its position.

    A position shorter than 1e-3 is taken to have that length.
    """
    return np.maximum(lengths(position), 1e-3) / lengths(gradient)
