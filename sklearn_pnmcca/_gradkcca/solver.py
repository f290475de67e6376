"""One component after another: search on a sample of rows, polish on all, deflate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._runtime import Tick
from . import preimage
from .ascent import AscentResult, Schedule, ascend
from .domains import MAX_WHITENED_WIDTH, whiten
from .kernels import RadialBasis
from .objective import View, correlation
from .starts import SCREEN_CELLS, random_starts, screened_starts

SEARCH_ROWS = 2000
SEARCH_TRIALS = 30
# The search only has to tell the hills apart; the polish finds the top.
SEARCH_TOL = 1e-4
GOOD_ENOUGH = 0.95  # leaves a start that lags far behind little to win
POLISH_MOVE = 0.02


@dataclass
class Solver:
    init: str
    n_init: int
    max_iter: int
    tol: float
    rng: np.random.Generator
    tick: Tick

    def solve(
        self, views: Sequence[View], n_components: int
    ) -> tuple[list[AscentResult], list[np.ndarray]]:
        """Each component's points, and per view the slopes (n_components, width) that deflate."""
        results, slopes = [], []
        for component in range(n_components):
            results.append(self._find_component(views))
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

    def _find_component(self, views: Sequence[View]) -> AscentResult:
        whitened = [replace(view, domain=whiten(view.domain, view.rows)) for view in views]
        if self.init == "preimage":
            points = preimage.preimages(self._sample(views, preimage.MAX_ROWS))
        else:
            points = self._search(self._sample(whitened, SEARCH_ROWS))
        return self._ascend(whitened, points, Schedule(self.max_iter, self.tol, POLISH_MOVE))

    def _search(self, views: Sequence[View]) -> list[np.ndarray]:
        screened = screened_starts(views, (self.n_init + 1) // 2)
        starts = [
            np.vstack([axes, random_starts(view, self.n_init - len(axes), self.rng)])
            for view, axes in zip(views, screened, strict=True)
        ]
        schedule = Schedule(
            min(SEARCH_TRIALS, self.max_iter), max(SEARCH_TOL, self.tol), good_enough=GOOD_ENOUGH
        )
        u, v = self._ascend(views, starts, schedule).points
        if any(isinstance(view.kernel, RadialBasis) for view in views):
            # A bump on the wrong side of the data is a hill of its own.
            mirrored = [np.vstack([u, -u, u, -u]), np.vstack([v, v, -v, -v])]
            u, v = self._ascend(views, mirrored, schedule).points
        return [u, v]

    def _ascend(
        self, views: Sequence[View], starts: Sequence[np.ndarray], schedule: Schedule
    ) -> AscentResult:
        domains = [view.domain for view in views]
        return ascend(partial(correlation, views), domains, starts, schedule, self.tick)

    def _sample(self, views: Sequence[View], size: int) -> Sequence[View]:
        if len(views[0].rows) <= size:
            return views
        rows = np.sort(self.rng.choice(len(views[0].rows), size, replace=False))
        weights = None if views[0].weights is None else views[0].weights[rows]
        return [replace(view, rows=view.rows[rows], weights=weights) for view in views]


def regression_slopes(view: View, point: np.ndarray) -> np.ndarray:
    """The slope of every column on the projection view.rows @ point."""
    projection = view.rows @ point
    weighted = projection if view.weights is None else projection * view.weights
    size = weighted @ projection
    return weighted @ view.rows / size if size > 1e-20 * (point @ point) else np.zeros_like(point)


def deflate(rows: np.ndarray, projection: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The rows less what the projection explains of them."""
    explained = np.outer(projection, slopes)
    return np.subtract(rows, explained, out=explained)


def working_bytes(n_rows: int, n_columns: int, n_components: int, n_init: int) -> float:
    """An upper estimate of what a fit allocates."""
    copies = 3 if n_components == 1 else 4
    everywhere = n_rows * (copies * n_columns + 8 * n_components + 12)
    search = min(n_rows, SEARCH_ROWS) * (10 * n_columns + 8 * n_init) + 10 * n_init * n_columns
    fixed = 2 * SCREEN_CELLS + 12 * max(preimage.MAX_ROWS, MAX_WHITENED_WIDTH) ** 2
    return 8.0 * (everywhere + search + fixed)
