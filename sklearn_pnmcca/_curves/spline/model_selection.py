"""This module searches for the spline network's size, prior, smoothing and shrinkage.

The size (`hidden_size`) is the number of basis functions per column, the prior is the curve toward
which the smoothing pulls, and the shrinkage is a ridge penalty on the views' linear maps. An
infinite smoothing keeps the curves at the prior, untrained.

This module decides which settings are tried and which are accepted. `cross_validation.py` trains
and scores them, at first on only a few folds, which are called the first folds.
"""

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
from .counting import ComponentCounter
from .cross_validation import FIRST_STEPS, STEPS, Candidate, Folds
from .knots import KnotGrid
from .problem import Settings
from .solver import LevenbergMarquardt

ROBUST_FIRST = ("rank", "normal", "linear")  # the priors, from the most robust to the least
# The sizes, smoothings and shrinkages each run from the least flexible value to the most.
SIZES = (8, 16, 32, 48)
SMOOTHINGS = (np.inf, 15.0, 3.0)
FOR_HEAVY_TAILS = 1.0  # the smoothing of the trial in `Search._cold_start`
SHRINKAGES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 0.0)
# The cold start has about this size, takes this many steps, and must gain this on the first folds.
EXACT_SIZE, COLD_START_STEPS, COLD_START_GAIN = 32, 24, 0.05


@dataclass
class Options:
    """Hold the values that each setting may take. A setting that the user has fixed has one."""

    size: Sequence[int]
    prior: Sequence[str]
    smoothing: Sequence[float]
    shrinkage: Sequence[float]
    likely_shrinkage: float  # the shrinkage nearest to the number of columns per independent row

    @classmethod
    def of(cls, spec: FitSpec, grid: KnotGrid, data: TrainingSet) -> "Options":
        """List the values to try for each setting, within what the data and the memory support.

        Every size, even the user's, is capped at one less than the most distinct values in any
        column. Sizes that exceed `memory_limit` are dropped, but the smallest always stays.
        """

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
    def has_automatic_setting(self) -> bool:
        """Say whether any setting has more than one value."""
        return max(map(len, (self.size, self.prior, self.smoothing, self.shrinkage))) > 1

    def first_guess(self) -> Settings:
        """Return the settings from which the search starts.

        They are the smallest size (at most the last of `SIZES`), the first prior, the largest
        finite smoothing if there is one, and the shrinkage nearest to `likely_shrinkage`.
        """
        # If the user's size exceeds those in SIZES, the rest is chosen with fewer basis functions.
        return Settings(
            min(self.size[0], SIZES[-1]),
            self.prior[0],
            next(filter(np.isfinite, self.smoothing), np.inf),
            min(self.shrinkage, key=lambda value: abs(value - self.likely_shrinkage)),
        )

    def fixed_at(self, guess: Settings) -> "Options":
        """Return options that allow only the first size, and the other settings of `guess`."""
        held = [self.size[0]], [guess.prior], [guess.smoothing], [guess.shrinkage]
        return Options(*held, self.likely_shrinkage)


def _better(new: Candidate, old: Candidate) -> Candidate:
    """Return the new candidate if it is clearly better, and otherwise the old one."""
    return new if new.is_better_than(old) else old


class Search:
    """Change one setting at a time, for as long as the held-out loss improves."""

    def __init__(self, folds: Folds, options: Options, tick: Tick) -> None:
        self.folds, self.options, self.tick = folds, options, tick
        self.losses: dict[Settings, float] = {}

    def run(self, guess: Settings, counter: ComponentCounter | None) -> Candidate:
        """Choose the settings, and the number of components if there is a `counter`.

        Components are counted on untrained curves, because curves that are trained for too many
        create spurious ones. Components that only the trained curves reveal are added afterwards.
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
        while folds.problem.sharing.n_confirmed < counter.most and not counter.n_components:
            before, found = folds.problem.sharing, counter.found
            folds.set_components(counter.sharing(n_more=1))
            trial = self._least_squares(best)
            if trial is best and retest_next and best.settings.smoothing < np.inf:
                trial = folds.train(best.settings, best, COLD_START_STEPS)(best.settings.shrinkage)
            retest_next = trial is not best and counter.count_on_trained(folds, trial)
            if folds.problem.sharing.n_confirmed == before.n_confirmed:
                counter.found = found
                folds.set_components(before, found.starts)
                break
            best = self._refitted(trial)
        return best

    def _least_squares(self, best: Candidate) -> Candidate:
        """Try linear CCA with no ridge on the raw columns, if the options and the rows allow it.

        Every view must have fewer columns than a fold has training rows. Return that candidate if
        it clearly wins on the first folds, and otherwise `best`. Any ridge or nonlinear curve loses
        a relation that lies along a view's directions of least variance.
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

    def best_or_first_guess(self, best: Candidate, guess: Settings) -> Candidate:
        """Return `best`, unless a search chose it and the held-out views agree on no component.

        In that case return the first guess with the most smoothing, since the best of many noisy
        scores is misleading.
        """
        if not self.options.has_automatic_setting or self.folds.agree(best):
            return best
        first = guess.but(smoothing=max(self.options.smoothing))
        best = self.folds.train(first, None)(first.shrinkage)
        self.losses[first] = best.validation.loss
        return best

    def _refitted(self, fitted: Candidate) -> Candidate:
        """Refit a candidate for the latest components, and shift the recorded losses to match."""
        settings = fitted.settings
        best = self.folds.train(settings, fitted)(settings.shrinkage)
        shift = best.validation.loss - self.losses.get(settings, best.validation.loss)
        self.losses = {each: loss + shift for each, loss in self.losses.items()}
        return best

    def _choose_settings(self, guess: Settings) -> Candidate:
        """Choose the prior on untrained curves, which are cheap, and then the other settings."""
        if not self.options.has_automatic_setting:
            return self.train(guess, None)
        best = self.train(guess.but(smoothing=np.inf), None)
        for prior in self.options.prior[1:]:
            other = self.train(best.settings.but(prior=prior), None)
            # A long tail in new rows can upset the linear prior, so it must win by a margin.
            margin = int(prior == "linear")
            best = other if other.validation.is_better_than(best.validation, margin) else best
        best = _better(self._least_squares(best), best)
        if guess.smoothing == np.inf:
            return self.improve(best)
        settings = best.settings.but(smoothing=guess.smoothing)
        if np.inf not in self.options.smoothing:
            return self._cold_start(self.improve(self.train(settings, best)))
        if trained_curves := self.race(settings, best, best, self.folds.least_gain):
            best = _better(self.improve(trained_curves, may_stay_at_prior=False), best)
        return self._cold_start(best)

    def _cold_start(self, best: Candidate) -> Candidate:
        """Try the settings that suit noise-free data, from the prior, and keep them if far better.

        A nearly singular mixing of the sources needs many basis functions and no ridge, and neither
        gains without the other. Heavy tails need a low smoothing too, or their rows look like gross
        disagreements. The trial is skipped if it would be costly, or if the views of `best` agree
        almost exactly already, with no outlying row.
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
        """Return the best candidate of a greedy search over the smoothing, and then over the size.

        Each moves toward more flexible curves or, if the first such move fails, toward less
        flexible curves. An infinite smoothing is tried only if `may_stay_at_prior` is set.
        """
        smoothings = [each for each in self.options.smoothing if may_stay_at_prior or each < np.inf]
        for name, values in ("smoothing", smoothings), ("size", self.options.size):
            if len(values) > 1 and getattr(best.settings, name) in values:
                best = walk(best, values, getattr(best.settings, name), partial(self._try, name))
        return best

    def _try(self, name: str, best: Candidate, value: float) -> Candidate:
        """Return the candidate with one setting changed if it is clearly better, or else `best`."""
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
        """Train on the first folds, and on the rest only if those gain `least` over the rival.

        The gain must also exceed its noise, unless trained curves race an untrained rival. Training
        begins at the curves of `start`, or at the prior if that is None. Return the candidate, or
        None if it is dropped after the first folds.
        """
        early = self.folds.train_first_folds(settings, start, FIRST_STEPS if start else n_steps)
        before = self.folds.on_first_folds(rival)
        gain = before.loss - early.validation.loss
        share = len(early.solvers) / len(self.folds.splits)
        # The margin amounts to one standard error over all folds. It is waived for the first
        # trained curves against untrained ones, as later steps will improve them further.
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
        """Train a candidate on all folds, and return it with the shrinkage of a greedy search.

        The shrinkage is chosen anew for any curves, since trying another needs no training.
        Training begins at the curves of `start`, or at the prior if that is None. `begun` holds the
        solvers of the first folds, if those have taken steps already.
        """
        with_shrinkage = self.folds.train(settings, start, n_steps, begun)

        def validate(shrinkage: float) -> Candidate:
            candidate = with_shrinkage(shrinkage)
            self.losses[candidate.settings] = candidate.validation.loss
            return candidate

        def try_shrinkage(best: Candidate, shrinkage: float) -> Candidate:
            latest = validate(shrinkage)
            # A needless ridge would hide an exact fit from the later stages of the search.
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
        """Return the settings that were tried and their scores, in the form of `cv_results_`.

        A setting that was dropped after the first folds has its rival's score, less any shortfall
        on those folds. `asked_size`, the user's `hidden_size`, replaces the size that was tried.
        """
        asked = {} if asked_size is None else {"hidden_size": asked_size}
        params = [each.as_parameters() | asked for each in self.losses]
        return cv_results(params, -np.array(list(self.losses.values())))
