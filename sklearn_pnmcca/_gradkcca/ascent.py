"""Monotone projected gradient ascent, for many starts at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._runtime import Tick
from .domains import Domain, lengths

STEP_FACTOR = 4.0
LARGEST_STEP = 1e12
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
    """Where the best start ended."""

    points: list[np.ndarray]  # per block, (1, width)
    value: float
    n_trials: int
    converged: bool


class _Block:
    """The coordinates, gradients and step sizes of one block, for every unfinished start."""

    def __init__(self, domain: Domain, starts: np.ndarray) -> None:
        self.domain = domain
        self.position = self.trial = domain.project(domain.from_points(starts))

    def begin(self, gradient: np.ndarray, first_move: float) -> None:
        self.gradient = self.domain.pull_back(self.position, gradient)
        move = first_move * lengths(self.position).clip(min=1e-3)
        self.step = np.minimum(move / lengths(self.gradient), LARGEST_STEP)

    def propose(self) -> np.ndarray:
        self.trial = self.domain.project(self.position + self.step * self.gradient)
        return self.domain.to_points(self.trial)

    def update(self, gradient: np.ndarray, accepted: np.ndarray) -> np.ndarray:
        """Take or reject the trial, and return the gain that the old gradient promised."""
        gradient = self.domain.pull_back(self.trial, gradient)
        move = self.trial - self.position
        promise = np.vecdot(move, self.gradient)
        # Barzilai and Borwein's step: one over the curvature along the move.
        curvature = (promise - np.vecdot(move, gradient))[:, None]
        step = self.step * STEP_FACTOR
        np.divide(np.vecdot(move, move)[:, None], curvature, out=step, where=curvature > 1e-100)
        self.step = np.where(accepted, np.minimum(step, LARGEST_STEP), self.step / STEP_FACTOR)
        self.position = np.where(accepted, self.trial, self.position)
        self.gradient = np.where(accepted, gradient, self.gradient)
        return promise

    def keep(self, starts: np.ndarray) -> None:
        self.position, self.gradient = self.position[starts], self.gradient[starts]
        self.step = self.step[starts]


def ascend(
    objective: Objective,
    domains: Sequence[Domain],
    starts: Sequence[np.ndarray],
    schedule: Schedule,
    tick: Tick = lambda: None,
) -> AscentResult:
    """Climb from every start, with one step size per block and start, and keep the best.

    A trial that does not gain is rejected. A start is finished when, since its last gain above
    `tol`, `PATIENCE` trials did not even promise one. A far smaller promise counts twice.
    """
    max_trials, tol, first_move, good_enough = schedule
    blocks = [_Block(*each) for each in zip(domains, starts, strict=True)]
    values, gradients = objective([block.domain.to_points(block.position) for block in blocks])
    for block, gradient in zip(blocks, gradients, strict=True):
        block.begin(gradient, first_move)
    stalls = np.zeros(len(values), dtype=int)
    results = []
    for trial in range(1, max_trials + 1):
        new_values, gradients = objective([block.propose() for block in blocks])
        gains = new_values - values
        accepted = (gains > 0)[:, None]
        promise = sum(
            block.update(gradient, accepted)
            for block, gradient in zip(blocks, gradients, strict=True)
        )
        values = np.fmax(values, new_values)
        stalls = np.where(gains > tol, 0, stalls + (promise <= tol) + (promise <= tol / 100))
        tick()
        finished = stalls >= (PATIENCE if trial < max_trials else 0)
        if finished.any():
            best = int(np.where(finished, values, -np.inf).argmax())
            points = [block.domain.to_points(block.position[[best]]) for block in blocks]
            results.append(
                AscentResult(points, float(values[best]), trial, bool(stalls[best] >= PATIENCE))
            )
            if values[best] > good_enough:
                finished |= values < values[best] / 2
            if finished.all():
                break
            values, stalls = values[~finished], stalls[~finished]
            for block in blocks:
                block.keep(~finished)
    return max(results, key=lambda result: result.value)
