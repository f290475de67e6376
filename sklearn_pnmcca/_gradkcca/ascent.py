"""Monotone projected ascent with L-BFGS directions, for many starts at once."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._math.linalg import view_slices
from .._utils.runtime import Tick
from .domains import Domain, lengths

MEMORY = 8
STEP_FACTOR = 4.0
LARGEST_STEP = 1e12
NUDGE = 1e-7  # as a share of a position's length
PATIENCE = 3

# From one array of points per block to a value per start and a gradient per block.
Objective = Callable[[Sequence[np.ndarray]], tuple[np.ndarray, list[np.ndarray]]]


class Schedule(NamedTuple):
    """How an ascent begins, and when it ends."""

    max_trials: int
    tol: float
    first_move: float = 0.3  # as a share of the start's length
    # Once a start has finished above this, those under half its value are given up.
    good_enough: float = np.inf


class AscentResult(NamedTuple):
    """Where a start ended."""

    points: list[np.ndarray]  # per block, (1, width)
    value: float
    n_trials: int
    converged: bool


def highest(results: Sequence[AscentResult]) -> AscentResult:
    return max(results, key=lambda result: result.value)


def ascend(
    objective: Objective,
    domains: Sequence[Domain],
    starts: Sequence[np.ndarray],
    schedule: Schedule,
    tick: Tick = lambda: None,
) -> list[AscentResult]:
    """Climb from every start. A sparse point keeps its columns.

    A trial that does not gain is rejected. A start is finished when, since its last gain above
    `tol`, `PATIENCE` trials did not even promise one. A far smaller promise counts twice.
    """
    max_trials, tol, first_move, good_enough = schedule
    climbers = _Climbers(objective, domains, starts, first_move)
    unfinished, stalls = np.arange(len(starts[0])), np.zeros(len(starts[0]), dtype=int)
    results = {}
    for trial in range(1, max_trials + 1):
        gains, promise = climbers.advance()
        stalls = np.where(gains > tol, 0, stalls + (promise <= tol) + (promise <= tol / 100))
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
    """The unfinished starts, each a row of all its blocks' coordinates.

    Plain gradient steps creep where two views agree closely, since only a move of both together
    gains. The secants of L-BFGS find such moves.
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
        self.trust = np.ones((len(self.values), 1))
        # Past moves, the fall of the gradient over each, and one over their product.
        self.secants: deque[list[np.ndarray]] = deque(maxlen=MEMORY)

    def points(self, start: int) -> list[np.ndarray]:
        return [domain.to_points(self.position[[start], span]) for domain, span in self.blocks]

    def advance(self) -> tuple[np.ndarray, np.ndarray]:
        """Take or reject one trial. Returns its gain, and the gain that the gradient promised."""
        trial, values, gradient = self._visit(self.position + self.trust * self._direction())
        move, fall = trial - self.position, self.gradient - gradient
        gains, promise = values - self.values, np.vecdot(move, self.gradient)
        accepted, curvature = (gains > 0)[:, None], np.vecdot(move, fall)[:, None]
        is_concave = accepted & (curvature > 1e-100)
        factor = np.where(accepted, STEP_FACTOR, 1.0)
        np.divide(curvature, np.vecdot(self.steps * fall, fall)[:, None], factor, where=is_concave)
        self.steps = np.minimum(self.steps * factor, LARGEST_STEP)
        self.secants.append([move, fall, is_concave / np.maximum(curvature, 1e-100)])
        if not accepted.all():  # after a second failure, or a move downhill, start afresh
            is_sound = accepted | ((self.trust == 1) & (promise > 0)[:, None])
            for secant in self.secants:
                secant[2] *= is_sound
        self.trust = np.where(accepted, 1.0, self.trust / STEP_FACTOR)
        self.position = np.where(accepted, trial, self.position)
        self.gradient = np.where(accepted, gradient, self.gradient)
        self.values = np.fmax(self.values, values)
        return gains, np.abs(promise)

    def keep(self, starts: np.ndarray) -> None:
        for name in ("position", "values", "gradient", "steps", "trust"):
            setattr(self, name, getattr(self, name)[starts])
        for secant in self.secants:
            secant[:] = [each[starts] for each in secant]

    def _direction(self) -> np.ndarray:
        """Nocedal's two-loop recursion."""
        direction, shares = self.gradient, []
        for move, fall, inverse in reversed(self.secants):
            shares.append(inverse * np.vecdot(move, direction)[:, None])
            direction = direction - shares[-1] * fall
        direction = direction * self.steps
        for move, fall, inverse in self.secants:
            direction += move * (shares.pop() - inverse * np.vecdot(fall, direction)[:, None])
        return direction

    def _visit(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nearest allowed coordinates, their values, and the allowed part of the gradients."""
        for domain, span in self.blocks:
            position[:, span] = domain.project(position[:, span])
        values, gradients = self.objective([d.to_points(position[:, s]) for d, s in self.blocks])
        allowed = np.empty_like(position)
        for (domain, span), gradient in zip(self.blocks, gradients, strict=True):
            here = position[:, span]
            gradient = domain.pull_back(here, gradient)
            if domain.has_edges:
                nudge = NUDGE * _per_gradient(here, gradient)
                gradient = (domain.project(here + nudge * gradient) - here) / nudge
            allowed[:, span] = gradient
        return position, values, allowed


def _per_gradient(position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The multiple of the gradient that is as long as the position."""
    return np.maximum(lengths(position), 1e-3) / lengths(gradient)
