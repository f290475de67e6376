"""The automatic settings, chosen on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._linalg import paired_correlations, view_slices
from ..._runtime import Tick
from .held_out import disagreement
from .objective import Ramps
from .task import Settings, Task

SHRINKAGES = (0.0, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
SLIGHT_SHRINKAGE = 0.01
SMOOTHINGS = (300.0, 30.0, 3.0)
ROBUST_FIRST = ("rank", "normal", "linear")
SIZES = (5, 8, 16, 32, 48, 64)
LARGEST_PROXY = 48  # for a larger hidden_size, the other settings are chosen at this one
NARROW = 25  # columns; up to here, 16 ramps each cost next to nothing
ENOUGH_HELD_OUT = 800
FOLD_STEPS, FOLD_TOL = 8, 1e-2
LOOSEST_SMOOTHING, BINDING_SPIKE = 0.3, 0.02
EXACT = 1e-3
BEND_PRICE = 0.5  # per component and per unit of 1 - r² between a curve and its prior
MIN_GAIN = 1e-3  # per component, for a more flexible model to be worth taking


@dataclass
class Options:
    """The values that each setting may take: one if the user has fixed it."""

    sizes: Sequence[int]
    priors: Sequence[str]
    smoothings: Sequence[float]
    shrinkages: Sequence[float]

    @classmethod
    def of(cls, params: dict[str, Any], most_units: int) -> "Options":
        def values(name: str, automatic: Sequence[Any]) -> Sequence[Any]:
            return automatic if params[name] == "auto" else (params[name],)

        return cls(
            sorted({min(int(size), most_units) for size in values("hidden_size", SIZES)}),
            values("prior", ROBUST_FIRST),
            values("smoothing", (np.inf, *SMOOTHINGS)),
            values("shrinkage", SHRINKAGES),
        )

    @property
    def leave_a_choice(self) -> bool:
        return max(map(len, vars(self).values())) > 1


@dataclass
class Candidate:
    settings: Settings
    log_heights: list[Tensor]  # per fold
    losses: np.ndarray  # per fold, on its held-out rows
    error: float  # the mean log error on the training rows
    spike: float  # the largest excess of a curve's tails

    def gain_over(self, other: "Candidate") -> float:
        return float((other.losses - self.losses).mean())


def choose_settings(
    task: Task, rows: np.ndarray, options: Options, tick: Tick
) -> tuple[Settings, Tensor]:
    """The settings for these complete rows, and log heights to start from.

    It moves from rigid to flexible, one setting at a time: the prior, then less smoothing, then
    the size. The shrinkage is chosen anew at each stage, since that needs no training.
    """
    sizes, crowding = options.sizes, rows.shape[1] / len(rows)
    is_narrow = rows.shape[1] <= NARROW
    size = max(each for each in sizes if each <= max(16 if is_narrow else 8, sizes[0]))
    # Without a ridge, views with about as many columns as rows agree perfectly whatever they hold.
    shrinkages = [each for each in options.shrinkages if crowding < 0.75 or each >= 0.1]
    shrinkages = shrinkages or list(options.shrinkages)
    guess = Settings(
        size, options.priors[0], options.smoothings[0], _nearest(shrinkages, crowding / 4)
    )
    proxy = guess.but(size=min(size, LARGEST_PROXY))
    folds = _make_folds(len(rows), task.n_components)
    if not options.leave_a_choice or not folds:
        return guess, task.prior(proxy)

    search = _Search(task, rows, folds, shrinkages, tick)
    best = search.best_prior(proxy, options.priors)
    if np.isfinite(guess.smoothing):
        best = search.judge(best.settings.but(smoothing=guess.smoothing), best)
    best = search.best_smoothing(best, options.smoothings[1:])
    resized = search.best_size(best, [each for each in sizes if each > size])
    if resized is best and is_narrow:
        resized = search.best_size(best, [each for each in sizes if each < size][::-1])
    if len(options.smoothings) > 1 and (freed := search.free_the_tails(resized)) is not resized:
        resized = search.best_size(freed, [each for each in sizes if each > freed.settings.size])
    settings = resized.settings if len(sizes) > 1 else resized.settings.but(size=size)
    return settings, torch.stack(resized.log_heights).mean(0)


def _nearest(values: Sequence[float], target: float) -> float:
    return min(values, key=lambda value: abs(value - target))


def _make_folds(n_rows: int, n_components: int) -> list[np.ndarray]:
    """Masks of held-out rows; on a long table, fewer than would cover it."""
    count = min(3 if n_rows >= 500 else 5, n_rows // (2 * n_components + 4))
    if count < 2:
        return []
    # Shuffled, so that neither sorted nor periodic rows make the folds unalike.
    fold = np.random.default_rng(0).permutation(n_rows) % count
    return [fold == each for each in range(min(count, ceil(ENOUGH_HELD_OUT * count / n_rows)))]


class _Search:
    def __init__(
        self,
        task: Task,
        rows: np.ndarray,
        folds: list[np.ndarray],
        shrinkages: Sequence[float],
        tick: Tick,
    ) -> None:
        self.task, self.rows, self.folds = task, rows, folds
        self.shrinkages, self.tick = shrinkages, tick
        self.min_gain = MIN_GAIN * task.n_components
        # In standard errors. With few rows per column, the best of many noisy scores does worse
        # than a sound first guess, so it takes more evidence to move.
        self.doubt = 0.5 + 1.5 * min(rows.shape[1] / len(rows), 1)
        self._ramps: dict[int, list[Ramps]] = {}

    def best_prior(self, settings: Settings, priors: Sequence[str]) -> Candidate:
        best = self.judge(settings.but(prior=priors[0], smoothing=np.inf), None)
        for prior in priors[1:]:
            latest = self.judge(best.settings.but(prior=prior), None)
            best = latest if self._is_better(latest, best) else best
        return best

    def best_smoothing(self, best: Candidate, smoothings: Sequence[float]) -> Candidate:
        latest = best
        for smoothing in smoothings:  # all of them: a setback can come before the best
            latest = self.judge(latest.settings.but(smoothing=smoothing), latest)
            best = latest if latest.gain_over(best) > self.min_gain else best
        return best

    def best_size(self, best: Candidate, sizes: Sequence[int]) -> Candidate:
        for size in sizes:
            latest = self.judge(best.settings.but(size=size), best)
            # Near an exact fit a few tail rows make the scores noisy, and more units are safe.
            is_exact = latest.losses.mean() < self.task.n_components * np.log(EXACT)
            is_safe = is_exact and size > best.settings.size and latest.gain_over(best) > -np.log(2)
            if not (is_safe or self._is_better(latest, best)):
                break
            best = latest
        return best

    def free_the_tails(self, best: Candidate) -> Candidate:
        """All but lift the charge for heavy tails, if it binds and that halves the errors."""
        if best.spike < BINDING_SPIKE:
            return best
        freed = self.judge(best.settings.but(smoothing=LOOSEST_SMOOTHING), best)
        return freed if freed.gain_over(best) > self.task.n_components * np.log(2) else best

    def _is_better(self, new: Candidate, old: Candidate) -> bool:
        doubt = self.doubt * (old.losses - new.losses).std() / len(self.folds) ** 0.5
        return new.gain_over(old) > self.min_gain + doubt

    def judge(self, settings: Settings, start: Candidate | None) -> Candidate:
        """Train on each fold, then move the shrinkage for as long as held-out rows gain."""
        with_shrinkage = self._train(settings, start)
        trained = best = with_shrinkage(settings.shrinkage)
        index = self.shrinkages.index(settings.shrinkage)
        for neighbours in (self.shrinkages[:index][::-1], self.shrinkages[index + 1 :]):
            for shrinkage in neighbours:
                if not self._is_better_shrinkage(latest := with_shrinkage(shrinkage), best):
                    break
                best = latest
            if best is not trained:
                break
        # A shrinkage that changes the errors much also changes the best curves.
        if np.isfinite(settings.smoothing) and abs(best.error - trained.error) > np.log(2):
            best = self._train(best.settings, best)(best.settings.shrinkage)
            best = best if best.gain_over(trained) > 0 else trained
        self.tick()
        return best

    def _is_better_shrinkage(self, new: Candidate, old: Candidate) -> bool:
        if new.settings.shrinkage < old.settings.shrinkage <= SLIGHT_SHRINKAGE:
            # A needless ridge would hide an exact fit from the stages to come, so ties go down.
            return new.gain_over(old) > -self.min_gain
        return self._is_better(new, old)

    def _train(self, settings: Settings, start: Candidate | None) -> Callable[[float], Candidate]:
        """Fit each fold's curves; the result judges them with any shrinkage."""
        task, size = self.task, settings.size
        if size not in self._ramps:
            self._ramps.clear()
            self._ramps[size] = task.ramps_without(self.rows, size, self.folds)
        starts = start.log_heights if start else [task.prior(settings)] * len(self.folds)
        # A component that too few units had hidden may stay hidden from a warm start.
        points, n_restarts = [], int(start is not None and size > start.settings.size)
        for ramps, log_heights in zip(self._ramps[size], starts, strict=True):
            descent = task.descent(ramps, settings, log_heights, FOLD_TOL, n_restarts)
            descent.run(FOLD_STEPS)
            descent.escape()
            points.append(descent.point)
        basis, spans = task.placement.basis(size), view_slices(task.widths)
        held_out = [
            basis.evaluate(point.heights.cpu().numpy(), self.rows[fold]).T
            for point, fold in zip(points, self.folds, strict=True)
        ]

        # Where the views share one factor, any bend of it agrees about as well, and the scores'
        # noise would pick one. So a curve must gain in proportion to how far it leaves the prior.
        prices = np.zeros(len(points))
        if np.isfinite(settings.smoothing):
            prior = task.prior(settings).exp().cpu().numpy()
            for i, (fold, columns) in enumerate(zip(self.folds, held_out, strict=True)):
                alike = paired_correlations(columns.T, basis.evaluate(prior, self.rows[fold]))
                prices[i] = BEND_PRICE * task.n_components * np.mean((1 - alike**2) * (alike != 0))
        spike = max(point.penalty.excess.max().item() for point in points)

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
                losses + prices,
                float(np.mean(errors)),
                spike,
            )

        return with_shrinkage
