"""The choice of R, the prior, the smoothing and the shrinkage: what is tried, and what is taken."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._runtime import Tick
from .cross_validation import Candidate, Folds
from .problem import Settings, SplineProblem

SHRINKAGES = (0.0, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
SLIGHT_SHRINKAGE = 0.01
SMOOTHINGS = (300.0, 30.0, 3.0)
ROBUST_FIRST = ("rank", "normal", "linear")
SIZES = (5, 8, 16, 32, 48, 64)
LARGEST_PROXY = 48  # for a larger hidden_size, the other settings are chosen at this one
NARROW = 25  # columns; up to here, 16 units each cost next to nothing
LOOSEST_SMOOTHING, BINDING_EXCESS = 0.3, 0.25
EXACT = 1e-3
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


def choose_settings(
    problem: SplineProblem, rows: np.ndarray, options: Options, tick: Tick
) -> tuple[Settings, Tensor]:
    """The settings for these complete rows, and log heights to start from.

    It moves from rigid to flexible, one setting at a time: the prior, then less smoothing, then
    the size. The shrinkage is chosen anew at each stage, since that needs no training.
    """
    sizes, columns_per_row = options.sizes, rows.shape[1] / len(rows)
    is_narrow = rows.shape[1] <= NARROW
    size = max(each for each in sizes if each <= max(16 if is_narrow else 8, sizes[0]))
    # Without a ridge, views with about as many columns as rows agree perfectly whatever they hold.
    shrinkages = [each for each in options.shrinkages if columns_per_row < 0.75 or each >= 0.1]
    shrinkages = shrinkages or list(options.shrinkages)
    guess = Settings(
        size, options.priors[0], options.smoothings[0], _nearest(shrinkages, columns_per_row / 4)
    )
    proxy = guess.but(size=min(size, LARGEST_PROXY))
    folds = Folds(problem, rows)
    if not options.leave_a_choice or not folds:
        return guess, problem.prior(proxy)

    search = _Search(folds, shrinkages, tick)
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


class _Search:
    def __init__(self, folds: Folds, shrinkages: Sequence[float], tick: Tick) -> None:
        self.folds, self.shrinkages, self.tick = folds, shrinkages, tick
        self.n_components, rows = folds.problem.n_components, folds.rows
        self.min_gain = MIN_GAIN * self.n_components
        # In standard errors. With few rows per column, the best of many noisy scores does worse
        # than a sound first guess, so it takes more evidence to move.
        self.n_standard_errors = 0.5 + 1.5 * min(rows.shape[1] / len(rows), 1)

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
            is_exact = latest.losses.mean() < self.n_components * np.log(EXACT)
            is_safe = is_exact and size > best.settings.size and latest.gain_over(best) > -np.log(2)
            if not (is_safe or self._is_better(latest, best)):
                break
            best = latest
        return best

    def free_the_tails(self, best: Candidate) -> Candidate:
        """All but lift the charge for heavy tails, if it binds and that halves the errors."""
        if best.tail_excess < BINDING_EXCESS:
            return best
        freed = self.judge(best.settings.but(smoothing=LOOSEST_SMOOTHING), best)
        return freed if freed.gain_over(best) > self.n_components * np.log(2) else best

    def _is_better(self, new: Candidate, old: Candidate) -> bool:
        n_standard_errors = (
            self.n_standard_errors * (old.losses - new.losses).std() / len(self.folds) ** 0.5
        )
        return new.gain_over(old) > self.min_gain + n_standard_errors

    def judge(self, settings: Settings, start: Candidate | None) -> Candidate:
        """Train on each fold, then move the shrinkage for as long as held-out rows gain."""
        with_shrinkage = self.folds.train(settings, start)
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
            best = self.folds.train(best.settings, best)(best.settings.shrinkage)
            best = best if best.gain_over(trained) > 0 else trained
        self.tick()
        return best

    def _is_better_shrinkage(self, new: Candidate, old: Candidate) -> bool:
        if new.settings.shrinkage < old.settings.shrinkage <= SLIGHT_SHRINKAGE:
            # A needless ridge would hide an exact fit from the stages to come, so ties go down.
            return new.gain_over(old) > -self.min_gain
        return self._is_better(new, old)
