"""The choice of R, the prior, the smoothing and the shrinkage: what is tried, and what is taken."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._data.training_set import TrainingSet
from ..._selection.comparison import NEGLIGIBLE, cv_results, walk
from ..._selection.rank import CRITICAL_Z
from ..._utils.runtime import GIB, Tick
from ..spec import FitSpec
from .counting import Counter
from .cross_validation import FIRST_STEPS, STEPS, Candidate, Folds
from .knots import KnotGrid
from .problem import Settings
from .solver import LevenbergMarquardt

ROBUST_FIRST = ("rank", "normal", "linear")
# Each runs from the least flexible value to the most.
SIZES = (8, 16, 32, 48)
SMOOTHINGS = (np.inf, 15.0, 3.0)
FOR_HEAVY_TAILS = 1.0  # the smoothing of the cold start
SHRINKAGES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 0.0)
EXACT_SIZE, COLD_START_STEPS, COLD_START_GAIN = 32, 24, 0.05


@dataclass
class Options:
    """The values that each setting may take: one if the user has fixed it."""

    size: Sequence[int]
    prior: Sequence[str]
    smoothing: Sequence[float]
    shrinkage: Sequence[float]
    likely_shrinkage: float

    @classmethod
    def of(cls, spec: FitSpec, grid: KnotGrid, data: TrainingSet) -> "Options":
        def values(given: Any, automatic: Sequence[Any]) -> Sequence[Any]:
            return automatic if given is None else (given,)

        plan = data.plan
        sizes = sorted({min(int(a), grid.largest_size) for a in values(spec.hidden_size, SIZES)})
        affordable = [size for size in sizes if plan.spline_bytes(size) <= spec.memory_limit * GIB]
        columns_per_row = plan.n_columns / data.summary.n_independent
        ridge = min(SHRINKAGES, key=lambda value: abs(value - columns_per_row))
        return cls(
            affordable or sizes[:1],
            values(spec.prior, ROBUST_FIRST),
            values(spec.smoothing, SMOOTHINGS),
            values(spec.shrinkage, SHRINKAGES),
            ridge,
        )

    @property
    def leave_a_choice(self) -> bool:
        return max(map(len, (self.size, self.prior, self.smoothing, self.shrinkage))) > 1

    def first_guess(self) -> Settings:
        # For a size past those of the search, the other settings are chosen with fewer units.
        return Settings(
            min(self.size[0], SIZES[-1]),
            self.prior[0],
            next(filter(np.isfinite, self.smoothing), np.inf),
            min(self.shrinkage, key=lambda value: abs(value - self.likely_shrinkage)),
        )

    def held_at(self, guess: Settings) -> "Options":
        held = [self.size[0]], [guess.prior], [guess.smoothing], [guess.shrinkage]
        return Options(*held, self.likely_shrinkage)


def _better(new: Candidate, old: Candidate) -> Candidate:
    return new if new.is_better_than(old) else old


class Search:
    """Moves one setting at a time, for as long as held-out rows gain."""

    def __init__(self, folds: Folds, options: Options, tick: Tick) -> None:
        self.folds, self.options, self.tick = folds, options, tick
        self.losses: dict[Settings, float] = {}

    def run(self, guess: Settings, counter: Counter | None) -> Candidate:
        """Choose the settings, and the number of components if there is a `counter`.

        Components are counted on untrained curves, as curves trained for too many make them up.
        Those that only the trained curves bring out are added afterwards.
        """
        if counter is None:
            return self._choose_settings(guess)
        folds = self.folds
        counter.count_on_prior(folds)
        best = self._choose_settings(guess)
        if counter.is_settled(folds.problem.sharing):
            return best
        retest_next = counter.count_on_trained(folds, best)
        if not np.array_equal(folds.problem.sharing.takes_part, best.takes_part):
            return self._refitted(best)
        while folds.problem.sharing.n_real < counter.most and not counter.n_components:
            before, found = folds.problem.sharing, counter.found
            folds.ask_for(counter.sharing(n_more=1))
            trial = self._least_squares(best)
            if trial is best and retest_next and best.settings.smoothing < np.inf:
                trial = folds.train(best.settings, best, COLD_START_STEPS)(best.settings.shrinkage)
            retest_next = trial is not best and counter.count_on_trained(folds, trial)
            if folds.problem.sharing.n_real == before.n_real:
                counter.found = found
                folds.ask_for(before, found.starts)
                break
            best = self._refitted(trial)
        return best

    def _least_squares(self, best: Candidate) -> Candidate:
        """Try the columns as they come, with no ridge, if the rows are enough for that.

        Any ridge or nonlinear curve loses a relation along a view's faintest directions.
        """
        options, folds = self.options, self.folds
        settings = Settings(options.size[0], "linear", np.inf, 0.0)
        is_allowed = (
            "linear" in options.prior and np.inf in options.smoothing and 0 in options.shrinkage
        )
        if is_allowed and max(folds.problem.widths) < len(folds.splits[0].train):
            early = folds.train_first_folds(settings, None, 0)
            if early.validation.is_better_than(
                folds.on_first_folds(best), CRITICAL_Z, COLD_START_GAIN
            ):
                return self.train(settings, None)
        return best

    def unless_chance(self, best: Candidate, guess: Settings) -> Candidate:
        """Go back to the first guess if nothing agrees: the best of many noisy scores misleads."""
        if not self.options.leave_a_choice or self.folds.agree(best):
            return best
        first = guess.but(smoothing=max(self.options.smoothing))
        best = self.folds.train(first, None)(first.shrinkage)
        self.losses[first] = best.validation.loss
        return best

    def _refitted(self, fitted: Candidate) -> Candidate:
        """Refit a candidate for the present components, and shift the recorded losses to match."""
        settings = fitted.settings
        best = self.folds.train(settings, fitted)(settings.shrinkage)
        shift = best.validation.loss - self.losses.get(settings, best.validation.loss)
        self.losses = {each: loss + shift for each, loss in self.losses.items()}
        return best

    def _choose_settings(self, guess: Settings) -> Candidate:
        """Choose the prior on untrained curves, which are cheap, and then the other settings."""
        if not self.options.leave_a_choice:
            return self.train(guess, None)
        best = self.train(guess.but(smoothing=np.inf), None)
        for prior in self.options.prior[1:]:
            other = self.train(best.settings.but(prior=prior), None)
            margin = int(prior == "linear")  # the one that a long tail in new rows can upset
            best = other if other.validation.is_better_than(best.validation, margin) else best
        best = _better(self._least_squares(best), best)
        if guess.smoothing == np.inf:
            return self.improve(best)
        settings = best.settings.but(smoothing=guess.smoothing)
        if np.inf not in self.options.smoothing:
            return self._cold_start(self.improve(self.train(settings, best)))
        if bent := self.race(settings, best, best, self.folds.least_gain):
            best = _better(self.improve(bent, may_stay_at_prior=False), best)
        return self._cold_start(best)

    def _cold_start(self, best: Candidate) -> Candidate:
        """Try the settings of an exact fit all at once, where that is cheap.

        A nearly singular mixing needs many units and no ridge, and neither gains without the other.
        Heavy tails need a low smoothing too, or their rows look like gross disagreements.
        """
        options = self.options
        is_solved = best.is_exact and not best.has_outlying_rows
        size = min(options.size, key=lambda each: abs(each - EXACT_SIZE))
        if is_solved or not self.folds.problem.plan.affords_cold_start(size):
            return best
        prior = "normal" if "normal" in options.prior else best.settings.prior
        smoothing = FOR_HEAVY_TAILS if len(options.smoothing) > 1 else options.smoothing[0]
        settings = Settings(min(size, SIZES[-1]), prior, smoothing, options.shrinkage[-1])
        fresh = self.race(settings, None, best, COLD_START_GAIN, COLD_START_STEPS)
        if fresh and fresh.validation.is_better_than(best.validation, CRITICAL_Z):
            return self.improve(fresh)
        return best

    def improve(self, best: Candidate, may_stay_at_prior: bool = True) -> Candidate:
        """Move each setting toward more flexible values or, if that gains nothing, away."""
        smoothings = [each for each in self.options.smoothing if may_stay_at_prior or each < np.inf]
        for name, values in ("smoothing", smoothings), ("size", self.options.size):
            if len(values) > 1 and getattr(best.settings, name) in values:
                best = walk(best, values, getattr(best.settings, name), partial(self._try, name))
        return best

    def _try(self, name: str, best: Candidate, value: float) -> Candidate:
        least = self.folds.least_gain
        latest = self.race(best.settings.but(**{name: value}), best, best, least)
        return (
            latest
            if latest and latest.validation.is_better_than(best.validation, least=least)
            else best
        )

    def race(
        self,
        settings: Settings,
        start: Candidate | None,
        rival: Candidate,
        least: float,
        n_steps: int = STEPS,
    ) -> Candidate | None:
        """Train on the first folds, and on the rest only if they gain `least` over the rival."""
        early = self.folds.train_first_folds(settings, start, FIRST_STEPS if start else n_steps)
        before = self.folds.on_first_folds(rival)
        gain = before.loss - early.validation.loss
        share = len(early.solvers) / len(self.folds.splits)
        # It would have to gain a standard error of all folds; but first curves have more to come.
        is_first = rival.settings.smoothing == np.inf > settings.smoothing
        if early.validation.is_better_than(before, 0 if is_first else share**0.5, least):
            return self.train(settings, start, n_steps, early.solvers)
        self.tick()
        self.losses.setdefault(settings, rival.validation.loss - min(gain, 0))
        return None

    def train(
        self,
        settings: Settings,
        start: Candidate | None,
        n_steps: int = STEPS,
        begun: Sequence[LevenbergMarquardt] = (),
    ) -> Candidate:
        """The shrinkage is chosen anew for any curves, since that needs no training."""
        with_shrinkage = self.folds.train(settings, start, n_steps, begun)

        def validate(shrinkage: float) -> Candidate:
            candidate = with_shrinkage(shrinkage)
            self.losses[candidate.settings] = candidate.validation.loss
            return candidate

        def try_shrinkage(best: Candidate, shrinkage: float) -> Candidate:
            latest = validate(shrinkage)
            # A needless ridge would hide an exact fit from the stages to come.
            is_no_worse = latest.validation.loss < best.validation.loss + NEGLIGIBLE
            is_lower = shrinkage < best.settings.shrinkage
            return latest if is_lower and is_no_worse else _better(latest, best)

        self.tick()
        trained = validate(settings.shrinkage)
        moved = walk(trained, self.options.shrinkage, settings.shrinkage, try_shrinkage)
        if settings.smoothing == np.inf or not moved.is_better_than(trained):
            return moved
        # Curves adapt to the ridge, so the gain must hold once they are trained with it.
        with_shrinkage = self.folds.train(moved.settings, moved)
        return _better(validate(moved.settings.shrinkage), trained)

    def results(self, asked_size: int | None) -> dict[str, Any]:
        asked = {} if asked_size is None else {"hidden_size": asked_size}
        params = [each.as_parameters() | asked for each in self.losses]
        return cv_results(params, -np.array(list(self.losses.values())))
