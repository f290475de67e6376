"""Inner cross-validation: one candidate's curves, trained and judged on each fold."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from math import ceil

import numpy as np
from torch import Tensor

from ..._linalg import paired_correlations, view_slices
from .loss import BasisCovariance, Iterate
from .problem import Settings, SplineProblem

ENOUGH_HELD_OUT = 800
STEPS, TOL = 8, 1e-2
BEND_PRICE = 0.5  # per component and per unit of 1 - r² between a curve and its prior
TRIMMED_SHARE = 0.01
WILD = 7.5  # median absolute deviations: five standard deviations of a normal


@dataclass
class Candidate:
    settings: Settings
    log_heights: list[Tensor]  # per fold
    losses: np.ndarray  # per fold, on its held-out rows
    error: float  # the mean log error on the training rows
    tail_excess: float  # the largest excess of a curve's tails

    def gain_over(self, other: "Candidate") -> float:
        return float((other.losses - self.losses).mean())


class Folds:
    """None if the rows are too few to hold any out; on a long table, fewer than would cover it."""

    def __init__(self, problem: SplineProblem, rows: np.ndarray) -> None:
        self.problem, self.rows = problem, rows
        self._masks: list[np.ndarray] = []
        self._covariances: dict[int, list[BasisCovariance]] = {}
        count = min(3 if len(rows) >= 500 else 5, len(rows) // (2 * problem.n_components + 4))
        if count > 1:
            # Shuffled, so that neither sorted nor periodic rows make the folds unalike.
            fold = np.random.default_rng(0).permutation(len(rows)) % count
            needed = ceil(ENOUGH_HELD_OUT * count / len(rows))
            self._masks = [fold == each for each in range(min(count, needed))]

    def __len__(self) -> int:
        return len(self._masks)

    def train(self, settings: Settings, start: Candidate | None) -> Callable[[float], Candidate]:
        """Fit each fold's curves; the result judges them with any shrinkage."""
        problem, iterates = self.problem, self._descend(settings, start)
        basis, spans = problem.grid.basis(settings.size), view_slices(problem.widths)
        held_out = [
            basis.evaluate(iterate.heights.cpu().numpy(), self.rows[mask]).T
            for iterate, mask in zip(iterates, self._masks, strict=True)
        ]
        prices = self._bend_prices(settings, held_out)

        def with_shrinkage(shrinkage: float) -> Candidate:
            losses, eigenvalues = [], []
            for iterate, columns in zip(iterates, held_out, strict=True):
                solution = iterate.solution
                if shrinkage != settings.shrinkage:
                    solution = solution.cca.solve(problem.n_components, shrinkage)
                weights = solution.weights.cpu().numpy().T
                losses.append(disagreement(np.array([weights[:, s] @ columns[s] for s in spans])))
                eigenvalues.append(solution.eigenvalues.log().mean().item())
            return Candidate(
                settings.but(shrinkage=shrinkage),
                [iterate.log_heights for iterate in iterates],
                np.array(losses) + prices,
                float(np.mean(eigenvalues)),
                max(iterate.penalty.excess.max().item() for iterate in iterates),
            )

        return with_shrinkage

    def _descend(self, settings: Settings, start: Candidate | None) -> list[Iterate]:
        problem, size = self.problem, settings.size
        if size not in self._covariances:
            self._covariances.clear()
            self._covariances[size] = problem.covariances_without(self.rows, size, self._masks)
        starts = start.log_heights if start else [problem.prior(settings)] * len(self)
        # A component that too few units had hidden may stay hidden from a warm start.
        iterates, n_restarts = [], int(start is not None and size > start.settings.size)
        for units, log_heights in zip(self._covariances[size], starts, strict=True):
            solver = problem.solver(units, settings, log_heights, TOL, n_restarts)
            solver.run(STEPS)
            solver.escape()
            iterates.append(solver.iterate)
        return iterates

    def _bend_prices(self, settings: Settings, held_out: list[np.ndarray]) -> np.ndarray:
        """A curve must gain in proportion to how far it leaves the prior.

        Where the views share one factor, any bend of it agrees about as well, and the noise in
        the scores would otherwise pick one.
        """
        prices, basis = np.zeros(len(self)), self.problem.grid.basis(settings.size)
        if np.isfinite(settings.smoothing):
            prior = np.exp(self.problem.grid.prior(settings.size, settings.prior))
            for fold, (mask, columns) in enumerate(zip(self._masks, held_out, strict=True)):
                alike = paired_correlations(columns.T, basis.evaluate(prior, self.rows[mask]))
                prices[fold] = np.mean((1 - alike**2) * (alike != 0))
        return BEND_PRICE * self.problem.n_components * prices


def disagreement(embeddings: np.ndarray) -> float:
    """The sum of log(1 - canonical correlation), as a mean over pairs of views.

    `embeddings` is (n_views, n_components, n_rows). A few rows that lie far out or disagree
    wildly are left out, so that neither a lucky nor an unlucky row decides.
    """
    n_views = len(embeddings)
    centred = embeddings - embeddings.mean(axis=2, keepdims=True)
    consensus = centred.mean(axis=0)
    dropped = [*_wild_rows(consensus), *_wild_rows(np.vstack(centred - consensus))]
    centred = np.delete(centred, dropped, axis=2)
    centred -= centred.mean(axis=2, keepdims=True)
    variances, axes = np.linalg.eigh(centred @ centred.mT)
    scale = np.where(variances > 1e-12 * variances[:, -1:], variances, np.inf) ** -0.5
    white = (axes * scale[:, None]).mT @ centred
    cross = [white[i] @ white[j].T for i, j in combinations(range(n_views), 2)]
    correlations = np.linalg.svd(cross, compute_uv=False).mean(axis=0)
    return float(np.log(np.maximum(1 - correlations, 1e-10)).sum())


def _wild_rows(values: np.ndarray) -> np.ndarray:
    middle = values.shape[1] // 2
    distances = np.abs(values - np.partition(values, middle)[:, middle, None])
    extremeness = (distances / (np.partition(distances, middle)[:, middle, None] + 1e-100)).max(0)
    most = max(round(TRIMMED_SHARE * values.shape[1]), 1)
    farthest = np.argpartition(extremeness, -most)[-most:]
    return farthest[extremeness[farthest] > WILD]
