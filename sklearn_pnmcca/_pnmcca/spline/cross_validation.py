"""Inner cross-validation: one candidate's curves, trained and judged on each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..._data.splits import Split
from ..._linalg import view_slices
from .criterion import Verdict, judge
from .loss import BasisCovariance, Iterate
from .problem import Settings, SplineProblem
from .rows import PreparedRows

STEPS, ROUGH_TOL = 8, 1e-2


@dataclass
class Candidate:
    settings: Settings
    log_heights: list[Tensor]  # per fold
    embeddings: list[np.ndarray]  # per fold, of its held-out rows: (n_views, n_components, n_rows)
    verdict: Verdict

    @property
    def mean_log_heights(self) -> Tensor:
        return torch.stack(self.log_heights).mean(0)

    def beats(self, other: "Candidate") -> bool:
        return self.verdict.beats(other.verdict)


class Folds:
    def __init__(
        self, problem: SplineProblem, rows: PreparedRows, splits: Sequence[Split], units: np.ndarray
    ) -> None:
        self.problem, self.rows, self.splits = problem, rows, splits
        held_out = np.concatenate([test for _, test in splits])
        self._weights, self._units = rows.trust[held_out], units[held_out]
        self._covariances: dict[int, list[BasisCovariance]] = {}

    def judge(self, embeddings: Sequence[np.ndarray]) -> Verdict:
        return judge(embeddings, self._weights, self._units)

    def train(self, settings: Settings, start: Candidate | None) -> Callable[[float], Candidate]:
        """Fit each fold's curves; the result judges them with any shrinkage."""
        iterates, basis = self._descend(settings, start), self.problem.grid.basis(settings.size)
        held_out = [
            basis.evaluate(iterate.heights.cpu().numpy(), self.rows.seen[test]).T
            - (units.means * iterate.heights).sum(1, keepdim=True).cpu().numpy()
            for iterate, units, (_, test) in zip(
                iterates, self._covariances[settings.size], self.splits, strict=True
            )
        ]

        def with_shrinkage(shrinkage: float) -> Candidate:
            embeddings = [
                self._embed(iterate, columns, shrinkage)
                for iterate, columns in zip(iterates, held_out, strict=True)
            ]
            log_heights = [iterate.log_heights for iterate in iterates]
            chosen = settings.but(shrinkage=shrinkage)
            return Candidate(chosen, log_heights, embeddings, self.judge(embeddings))

        return with_shrinkage

    def _embed(self, iterate: Iterate, columns: np.ndarray, shrinkage: float) -> np.ndarray:
        solution = iterate.solution
        if shrinkage != solution.shrinkage:
            solution = solution.cca.solve(self.problem.n_components, shrinkage)
        weights = solution.whitened_weights().T
        return np.array([weights[:, s] @ columns[s] for s in view_slices(self.problem.widths)])

    def _descend(self, settings: Settings, start: Candidate | None) -> list[Iterate]:
        problem, size = self.problem, settings.size
        if size not in self._covariances:
            self._covariances.clear()
            parts = [train for train, _ in self.splits]
            self._covariances[size] = problem.covariances_of(self.rows.training, size, parts)
        starts = start.log_heights if start else [problem.prior(settings)] * len(self.splits)
        iterates = []
        for units, log_heights in zip(self._covariances[size], starts, strict=True):
            # A component that too few units had hidden may stay hidden from a warm start.
            may_restart = start is not None and size > start.settings.size
            solver = problem.solver(units, settings, log_heights, ROUGH_TOL, int(may_restart))
            solver.run(STEPS)
            solver.escape()
            iterates.append(solver.iterate)
        return iterates
