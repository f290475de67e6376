"""This module chooses each view's kernel and shrinkage by cross-validation.

A candidate is a choice of these for both views. Its points are the fitted u in each kernel k(x, u).
"""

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

SHRINKAGES = (0.0, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)  # the grid for shrinkage="auto"
GAMMAS = (1, 4)  # the first RBF coefficients to try, before division by the view's width
GAMMA_STEPS = (2, 1 / 2, 2**0.5, 2**-0.5)  # the multipliers by which gamma is then varied
MARGIN = 2  # the standard errors by which a kernel must beat a simpler one


class Search:
    """Search for the best settings, changing those of one view at a time.

    Each candidate's fit starts from the points of the candidate that it varies, provided that the
    views clearly agreed on held-out rows under that one.
    """

    def __init__(
        self,
        asked: Pair,
        views: Sequence[np.ndarray],
        summary: DataSummary,
        splitter: Splitter,
        solver: Solver,
        n_components: int,
    ) -> None:
        """Set up the folds, on those rows of the standardised `views` that are in `summary.paired`.

        They are the rows that have both views, or a sample of them in a large table. `asked` holds
        the user's settings, in which "auto" marks those to choose.
        """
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
        """Return the chosen candidate, or None if there are no folds, as with too few rows."""
        if not self.folds.splits:
            return None
        free = [view for view in range(2) if self.asked[view].kernel == "auto"]
        # A linear fit cannot detect a quadratic relation, so the quadratic kernel gets its own
        # search for starting points.
        squares = tuple(
            settings._replace(kernel="poly", degree=2) if view in free else settings
            for view, settings in enumerate(self.guess)
        )
        best = self._race([self._candidate(each, None) for each in (self.guess, squares)])
        best = self._choose_shrinkage(best)
        for view in free:
            before, best = best, self._choose_kernel(best, view)
        if len(free) == 2 and self._beats(best, before, MARGIN):
            # The first view's kernel was chosen while the second view still had a poor one.
            best = self._choose_kernel(best, 0)
        return self._choose_shrinkage(best)

    def results(self) -> dict[str, Any]:
        """Return the estimator's `cv_results_`, for the candidates that were scored on any fold."""
        tried = [each for each in self.tried.values() if each.validations]
        params = [kernels_used(each.settings, self.widths) for each in tried]
        scores = -np.array([each.validations[-1].loss for each in tried])
        return cv_results(params, scores) | {"n_splits": [len(each.validations) for each in tried]}

    def _choose_kernel(self, start: Candidate, view: int) -> Candidate:
        """Return the candidate with the best kernel for one view.

        Linear, polynomial and RBF kernels are compared first. The winner then gives way to a
        neighbouring degree or gamma for as long as one is clearly better.
        """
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
        """Return the changes of degree or gamma to try next for one view."""
        settings = candidate.settings[view]
        if settings.kernel == "poly":
            # Odd and even powers fit different shapes, so the next two degrees are both tried.
            degrees = range(settings.degree + 1, min(settings.degree + 2, MAX_DEGREE) + 1)
            return [{"degree": degree} for degree in degrees]
        if settings.gamma:
            return [{"gamma": float(f"{settings.gamma * step:.6g}")} for step in GAMMA_STEPS]
        return []

    def _choose_shrinkage(self, best: Candidate) -> Candidate:
        """Move each automatic shrinkage along `SHRINKAGES` for as long as the loss falls."""
        for view in (view for view in range(2) if self.asked[view].shrinkage == "auto"):
            start = best.settings[view].shrinkage
            best = walk(best, SHRINKAGES, start, partial(self._try_shrinkage, view))
        return best

    def _try_shrinkage(self, view: int, best: Candidate, shrinkage: float) -> Candidate:
        """Return the better of `best` and its variant with this shrinkage in one view.

        The loss is smooth in the shrinkage, so a gain need not exceed its standard error.
        """
        latest = self._vary(best, view, shrinkage=shrinkage)
        return latest if self._beats(latest, best, 0) else best

    def _race(self, entrants: list[Candidate]) -> Candidate:
        """Return the first entrant that no other beats by `MARGIN` standard errors.

        The order of `entrants` is thus the order of preference. An entrant that is beaten on the
        first folds is not fitted on the rest.
        """
        for n_folds in range(1, len(self.folds.splits) + 1):
            validations = [self.folds.validation(each, n_folds) for each in entrants]
            entrants = [
                each
                for each, own in zip(entrants, validations, strict=True)
                if not any(other.is_better_than(own, MARGIN) for other in validations)
            ]
        return entrants[0]

    def _beats(self, new: Candidate, old: Candidate, n_standard_errors: float) -> bool:
        """Return whether `new` is better than `old` over all folds, by so many standard errors."""
        first, second = (self.folds.validation(each, len(self.folds.splits)) for each in (new, old))
        return first.is_better_than(second, n_standard_errors)

    def _vary(self, start: Candidate, view: int, **changes: Any) -> Candidate:
        """Return the candidate that differs from `start` by these changes to one view."""
        settings = list(start.settings)
        settings[view] = settings[view]._replace(**changes)
        return self._candidate(tuple(settings), start if self.folds.agree(start) else None)

    def _candidate(self, settings: Pair, start: Candidate | None) -> Candidate:
        """Return the candidate with these settings, reusing any that was already tried."""
        return self.tried.setdefault(settings, Candidate(settings, start))


def _first_guess(settings: Settings, columns_per_cluster: float) -> Settings:
    """Replace each "auto" by the value at which the search begins.

    That is the linear kernel, and the shrinkage nearest to the number of columns per cluster of
    dependent rows.
    """
    if settings.kernel == "auto":
        settings = settings._replace(kernel="linear", degree=1)
    if settings.shrinkage == "auto":
        nearest = min(SHRINKAGES, key=lambda value: abs(value - columns_per_cluster))
        settings = settings._replace(shrinkage=nearest)
    return settings


def _flexibility(settings: Settings) -> float:
    """Return a key that sorts kernels from the simplest: polynomials by degree, then RBF."""
    return np.inf if settings.kernel == "rbf" else settings.degree
