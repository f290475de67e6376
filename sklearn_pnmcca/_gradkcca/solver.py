"""This module fits the components of GradKCCA one after another, for fixed settings.

A component has one point u per view, which gives a row x the score k(x, u). For each component the
solver searches from many starts on a sample of the rows, refines the best one on all rows, and then
deflates the views.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._math.linalg import SLAB_CELLS
from .._utils.runtime import Tick
from . import preimage
from .ascent import AscentResult, Schedule, ascend, highest
from .domains import MAX_WHITENED_WIDTH, whiten
from .exchange import exchanged
from .kernels import RadialBasis
from .objective import View, correlation, deflate, regression_slopes
from .starts import row_starts, screened_starts, systematic_sample

SEARCH_ROWS = 2000  # the most rows on which the starts are compared
SEARCH_TRIALS = 30  # the most steps from each start in that search
# The search only has to rank the local maxima, so its tolerance is loose. The refinement on all
# rows then locates the best one precisely.
SEARCH_TOL = 1e-4
# Once a start has reached this correlation, those that lag far behind have little left to win.
GOOD_ENOUGH = 0.95
POLISH_MOVE = 0.02  # the first step of the refinement, as a fraction of the start's length
MAX_EXCHANGES = 20  # the most rounds in which a sparse point swaps columns

Points = Sequence[np.ndarray]  # per view, (n_starts, width)


@dataclass
class Solver:
    """Find the points of every component. The first four fields are GradKCCA's parameters."""

    init: str
    n_init: int
    max_iter: int
    tol: float
    phase: float  # the offset, from 0 to 1, of the systematic samples of rows
    tick: Tick  # advances the progress bar

    def rough(self) -> "Solver":
        """Return a quicker solver, which is just precise enough to rank the local maxima."""
        trials, tol = min(SEARCH_TRIALS, self.max_iter), max(SEARCH_TOL, self.tol)
        return replace(self, max_iter=trials, tol=tol)

    def solve(
        self, views: Sequence[View], n_components: int, starts: Sequence[Points] | None = None
    ) -> tuple[list[AscentResult], list[np.ndarray]]:
        """Return each component's result, and each view's regression slopes for deflation.

        A view's slopes have the shape (n_components - 1, width). If `starts` are given, with one
        set per component, the search for starting points is skipped.
        """
        results, slopes = [], []
        for component in range(n_components):
            results.append(self._find_component(views, starts[component] if starts else None))
            pairs = list(zip(views, results[-1].points, strict=True))
            if component + 1 < n_components:
                slopes.append([regression_slopes(view, point[0]) for view, point in pairs])
                views = [
                    replace(view, rows=deflate(view.rows, view.rows @ point[0], slope))
                    for (view, point), slope in zip(pairs, slopes[-1], strict=True)
                ]
        return results, [
            np.reshape([pair[i] for pair in slopes], (n_components - 1, view.rows.shape[1]))
            for i, view in enumerate(views)
        ]

    def _find_component(self, views: Sequence[View], starts: Points | None) -> AscentResult:
        """Find one component on all rows, from `starts` or else from those that `init` gives."""
        whitened = [
            replace(view, domain=whiten(view.domain, view.rows, view.shrinkage)) for view in views
        ]
        if starts is None and self.init == "preimage":
            starts = preimage.preimages(self._sample(views, preimage.MAX_ROWS))
        elif starts is None:
            starts = self.rough()._search(self._sample(whitened, SEARCH_ROWS))
        return self._climb(whitened, starts, first_move=POLISH_MOVE)

    def _search(self, views: Sequence[View]) -> Points:
        """Return the best pair of points that an ascent reaches from `n_init` starts.

        Up to half of the starts, rounded up, are pairs of single columns, and the rest lie in the
        directions of rows.
        """
        screened = screened_starts(views, (self.n_init + 1) // 2)
        rows = systematic_sample(views, self.n_init - len(screened[0]), self.phase)
        starts = [
            np.vstack([axes, row_starts(view, rows)])
            for view, axes in zip(views, screened, strict=True)
        ]
        u, v = self._climb(views, starts).points
        if any(isinstance(view.kernel, RadialBasis) for view in views):
            # An RBF centred on the wrong side of the data is a separate local maximum, so every
            # combination of signs is tried.
            mirrored = [np.vstack([u, -u, u, -u]), np.vstack([v, v, -v, -v])]
            u, v = self._climb(views, mirrored).points
        return [u, v]

    def _climb(self, views: Sequence[View], starts: Points, **schedule: float) -> AscentResult:
        """Ascend from all the starts, and return the best result.

        Sparse points then swap columns and ascend again, for as long as the correlation rises, in
        at most `MAX_EXCHANGES` rounds. `schedule` holds further fields of the `Schedule`.
        """
        climb = partial(
            ascend,
            partial(correlation, views),
            [view.domain for view in views],
            schedule=Schedule(self.max_iter, self.tol, good_enough=GOOD_ENOUGH, **schedule),
            tick=self.tick,
        )
        best = highest(running := climb(starts))
        for _ in range(MAX_EXCHANGES):
            moves = [(old, new) for old in running if (new := exchanged(views, old.points))]
            if not moves:
                break
            olds, proposals = zip(*moves, strict=True)
            news = climb([np.vstack(each) for each in zip(*proposals, strict=True)])
            gained = [b for a, b in zip(olds, news, strict=True) if b.value > a.value + self.tol]
            best = highest([best, *gained])
            # Only the better half goes on, which bounds the cost.
            running = sorted(gained, key=lambda each: -each.value)[: (len(gained) + 1) // 2]
        return best

    def _sample(self, views: Sequence[View], size: int) -> Sequence[View]:
        """Return the views on a systematic sample of at most `size` rows."""
        if len(views[0].rows) <= size:
            return views
        rows = np.sort(systematic_sample(views, size, self.phase))
        weights = None if views[0].weights is None else views[0].weights[rows]
        return [replace(view, rows=view.rows[rows], weights=weights) for view in views]


def working_bytes(n_rows: int, n_columns: int, n_components: int, n_init: int) -> float:
    """Return an upper estimate of the bytes that a fit allocates."""
    copies = 3 if n_components == 1 else 4
    everywhere = n_rows * (copies * n_columns + 8 * n_components + 12)
    search = min(n_rows, SEARCH_ROWS) * (10 * n_columns + 8 * n_init) + 10 * n_init * n_columns
    fixed = 2 * SLAB_CELLS + 12 * max(preimage.MAX_ROWS, MAX_WHITENED_WIDTH) ** 2
    return 8.0 * (everywhere + search + fixed)
