"""This module tests how many components are real, and which views take part in each.

A component is real if the views agree on it in held-out rows. The test runs first on untrained
curves, which are the columns' normal scores, and then on the curves of the chosen settings.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from ..._data.checks import most_components, view_ranks
from ..._data.splits import Split
from ..._data.summary import views_present
from ..._data.training_set import TrainingSet
from ..._math.sharing import Sharing
from ..._selection.sharing import FoundComponents, SharingTest
from ..spec import FitSpec
from .cross_validation import Candidate, Folds
from .prior import SIZE


@dataclass
class ComponentCounter:
    """Count the components on held-out rows, and keep the latest result."""

    n_components: int | None  # the number that the user has asked for, if any
    ranks: list[int]  # each view's rank
    most: int  # the most components to test
    ridges: np.ndarray  # one per view, and independent of the settings, so that tests compare alike
    repeated_folds: list[list[Split]]  # further sets of folds, for tests on untrained curves
    found: FoundComponents  # the result of the latest test

    @classmethod
    def of(cls, spec: FitSpec, data: TrainingSet) -> Self | None:
        """Return a counter for this fit, or None if the fit needs no test of its components."""
        if not spec.needs_a_count:
            return None
        summary = data.summary
        ranks = view_ranks(data.table, data.summary)
        wanted = spec.n_components
        most = most_components(ranks, summary)
        if wanted:
            # Components of similar strength mix, so beyond two views more are tested than wanted.
            most = min(most, wanted + (spec.n_views > 2) * (wanted + spec.n_views))
        rows = summary.paired
        shares = views_present(rows.cells, data.table.widths).mean(axis=0).clip(min=1e-6)
        ridges = spec.n_views * np.array(data.table.widths) / (shares * summary.n_independent)
        others = data.splitter.with_folds().repeated_folds(rows, (wanted or 1) + 2)
        everywhere = np.ones((len(ranks), wanted or 1), bool)
        return cls(
            wanted,
            ranks,
            most,
            ridges,
            others,
            FoundComponents(everywhere[:, :0], everywhere, False),
        )

    def sharing(self, n_more: int = 0) -> Sharing:
        """Return the components to fit, with the views that take part in each.

        They are as many as the user has asked for. Otherwise they are those that have been found
        and the next `n_more`, and at least one.
        """
        count = self.n_components or max(self.found.mask.shape[1] + n_more, 1)
        return Sharing.of(self.found.mask, self.found.further, self.ranks, count)

    def count_on_prior(self, folds: Folds) -> None:
        """Count the components on the columns' normal scores, and pass the result to the folds."""
        grid = folds.problem.grid
        self._test(folds, [grid.prior(min(SIZE, grid.largest_size), "normal")], self.ridges)

    def is_settled(self, sharing: Sharing) -> bool:
        """Say whether all wanted components are real and shared by all views.

        If so, better curves could add nothing to the count.
        """
        return sharing.n_confirmed >= (self.n_components or self.most) and bool(
            sharing.takes_part.all()
        )

    def count_on_trained(self, folds: Folds, fitted: Candidate) -> bool:
        """Count the components on a candidate's curves, and pass the result to the folds.

        Return whether the next component might pass the test if curves were trained for it.
        """
        stays_at_prior, ridge = fitted.settings.smoothing == np.inf, fitted.settings.shrinkage
        # The shrinkage was chosen without the views that take no part.
        ridges = np.where(fitted.takes_part.any(axis=1), ridge, self.ridges.clip(min=ridge))
        self._test(folds, fitted.log_heights[: 1 if stays_at_prior else None], ridges)
        return self.found.retest_next

    def _test(self, folds: Folds, log_heights: list[np.ndarray], ridges: np.ndarray) -> None:
        """Test the components on these curves, and have the folds fit those that are found.

        `log_heights` holds the curves' log coefficients: one set per fold, or a single untrained
        set. Untrained curves have seen no other view, so they can be tested on `repeated_folds`
        too. `ridges` has one ridge penalty per view.
        """
        problem, rows = folds.problem, folds.rows.seen
        columns = cache(lambda number: problem.curves(log_heights[number]).at(rows.cells))
        test = SharingTest(
            rows,
            problem.widths,
            problem.plan,
            tuple(ridges),
            problem.sharing.real,
            folds.starts,
            self.most,
            self.n_components or 1,
        )
        stays_at_prior = len(log_heights) < len(folds.splits)
        self.found = test.run(
            [folds.splits, *self.repeated_folds * stays_at_prior],
            lambda fold: columns(fold % len(log_heights)),
        )
        folds.set_components(self.sharing(), self.found.starts)
