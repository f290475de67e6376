"""Inner cross-validation: one candidate's curves, trained and judged on each fold."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
from torch import Tensor

from ..._linalg import paired_correlations, view_slices
from .held_out import disagreement
from .objective import Point, Ramps
from .task import Settings, Task

ENOUGH_HELD_OUT = 800
STEPS, TOL = 8, 1e-2
BEND_PRICE = 0.5  # per component and per unit of 1 - r² between a curve and its prior


@dataclass
class Candidate:
    settings: Settings
    log_heights: list[Tensor]  # per fold
    losses: np.ndarray  # per fold, on its held-out rows
    error: float  # the mean log error on the training rows
    spike: float  # the largest excess of a curve's tails

    def gain_over(self, other: "Candidate") -> float:
        return float((other.losses - self.losses).mean())


class Folds:
    """None if the rows are too few to hold any out; on a long table, fewer than would cover it."""

    def __init__(self, task: Task, rows: np.ndarray) -> None:
        self.task, self.rows = task, rows
        self._masks: list[np.ndarray] = []
        self._ramps: dict[int, list[Ramps]] = {}
        count = min(3 if len(rows) >= 500 else 5, len(rows) // (2 * task.n_components + 4))
        if count > 1:
            # Shuffled, so that neither sorted nor periodic rows make the folds unalike.
            fold = np.random.default_rng(0).permutation(len(rows)) % count
            needed = ceil(ENOUGH_HELD_OUT * count / len(rows))
            self._masks = [fold == each for each in range(min(count, needed))]

    def __len__(self) -> int:
        return len(self._masks)

    def train(self, settings: Settings, start: Candidate | None) -> Callable[[float], Candidate]:
        """Fit each fold's curves; the result judges them with any shrinkage."""
        task, points = self.task, self._descend(settings, start)
        basis, spans = task.placement.basis(settings.size), view_slices(task.widths)
        held_out = [
            basis.evaluate(point.heights.cpu().numpy(), self.rows[mask]).T
            for point, mask in zip(points, self._masks, strict=True)
        ]
        prices = self._bend_prices(settings, held_out)

        def with_shrinkage(shrinkage: float) -> Candidate:
            losses, errors = [], []
            for point, columns in zip(points, held_out, strict=True):
                solution = point.solution
                if shrinkage != settings.shrinkage:
                    solution = solution.problem.solve(task.n_components, shrinkage)
                weights = solution.weights.cpu().numpy().T
                losses.append(disagreement(np.array([weights[:, s] @ columns[s] for s in spans])))
                errors.append(solution.errors.log().mean().item())
            return Candidate(
                settings.but(shrinkage=shrinkage),
                [point.log_heights for point in points],
                np.array(losses) + prices,
                float(np.mean(errors)),
                max(point.penalty.excess.max().item() for point in points),
            )

        return with_shrinkage

    def _descend(self, settings: Settings, start: Candidate | None) -> list[Point]:
        task, size = self.task, settings.size
        if size not in self._ramps:
            self._ramps.clear()
            self._ramps[size] = task.ramps_without(self.rows, size, self._masks)
        starts = start.log_heights if start else [task.prior(settings)] * len(self)
        # A component that too few units had hidden may stay hidden from a warm start.
        points, n_restarts = [], int(start is not None and size > start.settings.size)
        for ramps, log_heights in zip(self._ramps[size], starts, strict=True):
            descent = task.descent(ramps, settings, log_heights, TOL, n_restarts)
            descent.run(STEPS)
            descent.escape()
            points.append(descent.point)
        return points

    def _bend_prices(self, settings: Settings, held_out: list[np.ndarray]) -> np.ndarray:
        """A curve must gain in proportion to how far it leaves the prior.

        Where the views share one factor, any bend of it agrees about as well, and the noise in
        the scores would otherwise pick one.
        """
        prices, basis = np.zeros(len(self)), self.task.placement.basis(settings.size)
        if np.isfinite(settings.smoothing):
            prior = np.exp(self.task.placement.prior(settings.size, settings.prior))
            for fold, (mask, columns) in enumerate(zip(self._masks, held_out, strict=True)):
                alike = paired_correlations(columns.T, basis.evaluate(prior, self.rows[mask]))
                prices[fold] = np.mean((1 - alike**2) * (alike != 0))
        return BEND_PRICE * self.task.n_components * prices
