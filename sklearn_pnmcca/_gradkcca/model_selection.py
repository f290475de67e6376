"""The choice of each view's kernel and shrinkage: what is tried, and what is taken."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._data.splits import Splitter
from .._data.summary import DataSummary
from .._selection.comparison import cv_results, walk
from .cross_validation import Candidate, Folds
from .settings import MAX_DEGREE, Pair, Settings, kernels_used
from .solver import Solver

SHRINKAGES = (0.0, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)
GAMMAS = (1, 4)  # over the width
GAMMA_STEPS = (2, 1 / 2, 2**0.5, 2**-0.5)
MARGIN = 2  # the standard errors by which a kernel must beat a simpler one


class Search:
    """Changes one view at a time. Each fit starts from the best so far, if that found anything."""

    def __init__(
        self,
        asked: Pair,
        views: Sequence[np.ndarray],
        summary: DataSummary,
        splitter: Splitter,
        solver: Solver,
        n_components: int,
    ) -> None:
        """Of the standardised `views`, only the summary's sample is used."""
        sample = summary.paired
        views = [rows[sample.positions] for rows in views]
        splits = splitter.folds(sample, n_components + 2)
        self.folds = Folds(
            views, sample.weights, sample.cluster_numbers, splits, solver.rough(), n_components
        )
        self.asked, self.widths = asked, [rows.shape[1] for rows in views]
        self.guess = tuple(
            _first_guess(settings, width / summary.n_independent)
            for settings, width in zip(asked, self.widths, strict=True)
        )
        self.tried: dict[Pair, Candidate] = {}

    def run(self) -> Candidate | None:
        """None if the rows are too few to split."""
        if not self.folds.splits:
            return None
        free = [view for view in range(2) if self.asked[view].kernel == "auto"]
        # A linear fit is blind to a square, and so is no start for it.
        squares = tuple(
            settings._replace(kernel="poly", degree=2) if view in free else settings
            for view, settings in enumerate(self.guess)
        )
        best = self._race([self._candidate(each, None) for each in (self.guess, squares)])
        best = self._choose_shrinkage(best)
        for view in free:
            before, best = best, self._choose_kernel(best, view)
        if len(free) == 2 and self._beats(best, before, MARGIN):
            best = self._choose_kernel(best, 0)  # it was chosen beside a poor partner
        return self._choose_shrinkage(best)

    def results(self) -> dict[str, Any]:
        tried = [each for each in self.tried.values() if each.validations]
        params = [kernels_used(each.settings, self.widths) for each in tried]
        scores = -np.array([each.validations[-1].loss for each in tried])
        return cv_results(params, scores) | {"n_splits": [len(each.validations) for each in tried]}

    def _choose_kernel(self, start: Candidate, view: int) -> Candidate:
        """The best of the families; then its neighbours, for as long as they clearly gain."""
        gammas = [each / self.widths[view] for each in GAMMAS]
        families: list[dict[str, Any]] = [
            {"kernel": "linear", "degree": 1, "gamma": None},
            *({"kernel": "poly", "degree": degree, "gamma": None} for degree in (2, 3)),
            *({"kernel": "rbf", "degree": 1, "gamma": gamma} for gamma in gammas),
        ]
        entrants = [start, *(self._vary(start, view, **each) for each in families)]
        best = self._race(sorted(entrants, key=lambda each: _flexibility(each.settings[view])))
        visited = []
        while best not in visited:
            visited.append(best)
            nearby = [self._vary(best, view, **each) for each in self._neighbours(best, view)]
            best = self._race([best, *nearby])
        return best

    def _neighbours(self, candidate: Candidate, view: int) -> list[dict[str, Any]]:
        settings = candidate.settings[view]
        if settings.kernel == "poly":  # two steps, as the next power has the other symmetry
            degrees = range(settings.degree + 1, min(settings.degree + 2, MAX_DEGREE) + 1)
            return [{"degree": degree} for degree in degrees]
        if settings.gamma:
            return [{"gamma": float(f"{settings.gamma * step:.6g}")} for step in GAMMA_STEPS]
        return []

    def _choose_shrinkage(self, best: Candidate) -> Candidate:
        for view in (view for view in range(2) if self.asked[view].shrinkage == "auto"):
            start = best.settings[view].shrinkage
            best = walk(best, SHRINKAGES, start, partial(self._try_shrinkage, view))
        return best

    def _try_shrinkage(self, view: int, best: Candidate, shrinkage: float) -> Candidate:
        """The loss is smooth in the ridge, so any gain counts."""
        latest = self._vary(best, view, shrinkage=shrinkage)
        return latest if self._beats(latest, best, 0) else best

    def _race(self, entrants: list[Candidate]) -> Candidate:
        """Take the first that none clearly beats. A loser on the first folds skips the rest."""
        for n_folds in range(1, len(self.folds.splits) + 1):
            validations = [self.folds.validation(each, n_folds) for each in entrants]
            entrants = [
                each
                for each, own in zip(entrants, validations, strict=True)
                if not any(other.is_better_than(own, MARGIN) for other in validations)
            ]
        return entrants[0]

    def _beats(self, new: Candidate, old: Candidate, n_standard_errors: float) -> bool:
        first, second = (self.folds.validation(each, len(self.folds.splits)) for each in (new, old))
        return first.is_better_than(second, n_standard_errors)

    def _vary(self, start: Candidate, view: int, **changes: Any) -> Candidate:
        settings = list(start.settings)
        settings[view] = settings[view]._replace(**changes)
        return self._candidate(tuple(settings), start if self.folds.agree(start) else None)

    def _candidate(self, settings: Pair, start: Candidate | None) -> Candidate:
        return self.tried.setdefault(settings, Candidate(settings, start))


def _first_guess(settings: Settings, columns_per_cluster: float) -> Settings:
    if settings.kernel == "auto":
        settings = settings._replace(kernel="linear", degree=1)
    if settings.shrinkage == "auto":
        nearest = min(SHRINKAGES, key=lambda value: abs(value - columns_per_cluster))
        settings = settings._replace(shrinkage=nearest)
    return settings


def _flexibility(settings: Settings) -> float:
    return np.inf if settings.kernel == "rbf" else settings.degree
