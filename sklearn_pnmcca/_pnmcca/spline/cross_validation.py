"""Inner cross-validation: one candidate's curves, trained and judged on each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..._data.covariates import effects_on, unseen_basis
from ..._data.splits import Split
from ..._diagnostics import HeldOut
from ..._linalg import unit_columns, view_slices
from ..._novelty import Count, Embedded, count_new
from ..._runtime import in_threads
from ..._selection import Verdict
from ..network import Fold
from .criterion import judge, uneven_spread
from .curves import SplineCurves
from .loss import BasisCovariance, Iterate
from .problem import Settings, SplineProblem
from .refit import weighted_columns
from .reweighting import PreparedRows
from .solver import EXACT
from .sparse import sparse_weights

STEPS, ROUGH_TOL = 8, 1e-2


@dataclass
class Candidate:
    settings: Settings
    log_heights: list[Tensor]  # per fold
    embeddings: list[np.ndarray]  # per fold, of its held-out rows: (n_views, n_components, n_rows)
    residue: float  # of the covariates in the held-out columns
    verdict: Verdict

    @property
    def mean_log_heights(self) -> Tensor:
        return torch.stack(self.log_heights).mean(0)

    @property
    def is_exact(self) -> bool:
        """Whether the views agree on every component, in most held-out rows."""
        spreads = np.nanstd(np.concatenate(self.embeddings, axis=2), axis=0)
        return bool(np.median(spreads, axis=1).max() < EXACT**0.5)

    def beats(self, other: "Candidate") -> bool:
        return self.verdict.beats(other.verdict)


class Folds:
    def __init__(self, problem: SplineProblem, rows: PreparedRows, splits: Sequence[Split]) -> None:
        self.problem, self.rows, self.splits = problem, rows, splits
        held_out = self._held_out = np.concatenate([test for _, test in splits])
        self._weights = rows.seen.relative_weights[held_out]
        self._units = rows.seen.unit_numbers[held_out]
        self._covariances: dict[int, list[BasisCovariance]] = {}
        basis = rows.seen.covariates
        self._unseen = (
            [] if basis is None else [unseen_basis(basis[a], basis[b]) for a, b in splits]
        )

    def judge(self, embeddings: Sequence[np.ndarray], residue: float) -> Verdict:
        verdict = judge(embeddings, self._weights, self._units)
        return Verdict(verdict.loss + residue, verdict.influence)

    def train(
        self, settings: Settings, start: Candidate | None, n_steps: int = STEPS
    ) -> Callable[[float], Candidate]:
        """Fit each fold's curves; the result judges them with any shrinkage."""
        iterates = self._descend(settings, start, n_steps)
        log_heights, columns = [each.log_heights for each in iterates], self._columns(iterates)
        residue = self._residue(iterates, columns)

        def with_shrinkage(shrinkage: float) -> Candidate:
            embeddings = self._embed(iterates, columns, self.problem.n_components, shrinkage)
            chosen = settings.but(shrinkage=shrinkage)
            return Candidate(
                chosen, log_heights, embeddings, residue, self.judge(embeddings, residue)
            )

        return with_shrinkage

    def count_components(
        self, settings: Settings, fitted: Candidate | None, most: int, known: int = 0
    ) -> Count:
        """With the fitted curves, or else with the prior's. The first `known` components stand."""
        starts = fitted.log_heights if fitted else [self.problem.prior(settings)] * len(self.splits)
        iterates = self._iterates(settings, starts)
        most = min(most, *(sorted(each.solution.cca.sizes)[-2] for each in iterates))
        held_out, spans = self._columns(iterates), view_slices(self.problem.widths)
        folds = self._embedded(self._embed(iterates, held_out, most, settings.shrinkage))
        for number, columns in enumerate(held_out):
            views = zip(folds[number].embeddings, spans, strict=True)
            loadings = [_unit_rows(own) @ _unit_rows(columns[span]).T for own, span in views]
            folds[number] = folds[number]._replace(loadings=loadings)
        return count_new(folds, known)

    def agree(self, fitted: Candidate) -> bool:
        return (
            count_new(self._embedded([each[:, :1] for each in fitted.embeddings])).n_components > 0
        )

    def _embedded(self, embeddings: Sequence[np.ndarray]) -> list[Embedded]:
        weights, units = self.rows.seen.relative_weights, self.rows.seen.unit_numbers
        folds = zip(embeddings, self.splits, strict=True)
        return [Embedded(each, weights[test], units[test]) for each, (_, test) in folds]

    def held_out(self, fitted: Candidate) -> HeldOut:
        """Settings are judged on dense weights, so sparse ones are fitted on each fold for this."""
        embeddings, problem = fitted.embeddings, self.problem
        if problem.n_nonzero is not None:
            embeddings, spans = [], view_slices(problem.widths)
            iterates = self._iterates(fitted.settings, fitted.log_heights)
            folds = zip(
                iterates,
                self._columns(iterates),
                self._covariances_at(fitted.settings.size),
                self.splits,
                strict=True,
            )
            for iterate, held_out, units, (train, _) in folds:
                curves = problem.standardised_curves(units, iterate)
                columns = weighted_columns(curves, self.rows.training.take(train))
                dense, ridge = iterate.standardised_weights.cpu().numpy(), fitted.settings.shrinkage
                weights = sparse_weights(columns, problem.widths, problem.n_nonzero, dense, ridge).T
                weights = weights * curves.state["inverse_scale"]
                embeddings.append(np.array([weights[:, s] @ held_out[s] for s in spans]))
        return HeldOut(np.concatenate(embeddings, axis=2), self._weights)

    def with_curves(self, fitted: Candidate) -> list[Fold]:
        """None if the curves stay at the prior: they have seen no other view, and suit any fold."""
        if fitted.settings.smoothing == np.inf:
            return []
        basis, rows, folds = self.problem.grid.basis(fitted.settings.size), self.rows.training, []
        for split, on_device in zip(self.splits, fitted.log_heights, strict=True):
            log_heights = on_device.cpu().numpy()
            columns = basis.evaluate(np.exp(log_heights), rows.cells)
            mean, deviation = columns.mean(axis=0), columns.std(axis=0)
            gain = 1 / np.where(deviation > 1e-9, deviation, np.inf)
            folds.append(Fold(split, SplineCurves.of(basis, log_heights, mean, gain)))
        return folds

    def _iterates(self, settings: Settings, log_heights: Sequence[Tensor]) -> list[Iterate]:
        pairs = zip(self._covariances_at(settings.size), log_heights, strict=True)
        return [self.problem.objective(units, settings).at(each) for units, each in pairs]

    def _embed(
        self,
        iterates: Sequence[Iterate],
        held_out: Sequence[np.ndarray],
        n_components: int,
        shrinkage: float,
    ) -> list[np.ndarray]:
        embeddings, spans = [], view_slices(self.problem.widths)
        for iterate, columns in zip(iterates, held_out, strict=True):
            solution = iterate.solution
            if (n_components, shrinkage) != (len(solution.eigenvalues), solution.shrinkage):
                solution = solution.cca.solve(n_components, shrinkage)
            weights = solution.whitened_weights().T
            embeddings.append(np.array([weights[:, span] @ columns[span] for span in spans]))
        return embeddings

    def _residue(self, iterates: Sequence[Iterate], held_out: Sequence[np.ndarray]) -> float:
        if self.rows.seen.covariates is None:
            return 0.0
        standardised = [
            columns.T * iterate.solution.cca.inverse_scale.cpu().numpy()
            for iterate, columns in zip(iterates, held_out, strict=True)
        ]
        return uneven_spread(np.vstack(standardised), self.rows.seen.take(self._held_out))

    def _columns(self, iterates: Sequence[Iterate]) -> list[np.ndarray]:
        covariances = self._covariances_at(iterates[0].heights.shape[1])
        return list(map(self._held_out_columns, iterates, covariances, range(len(iterates))))

    def _held_out_columns(self, iterate: Iterate, units: BasisCovariance, fold: int) -> np.ndarray:
        """(n_columns, n_rows), centred and adjusted by the fold's training rows, where they can."""
        heights, rows = iterate.heights, self.rows.seen.take(self.splits[fold][1])
        basis = self.problem.grid.basis(heights.shape[1])
        columns = basis.evaluate(heights.cpu().numpy(), rows.cells)
        columns -= (units.means * heights).sum(1).cpu().numpy()
        if rows.covariates is not None:
            columns -= rows.covariates @ units.effects(heights).cpu().numpy()
            if (unseen := self._unseen[fold]).size:
                columns -= unseen @ effects_on(columns, unseen, rows.relative_weights)
        return columns.T

    def _covariances_at(self, size: int) -> list[BasisCovariance]:
        if size not in self._covariances:
            self._covariances.clear()
            parts = [train for train, _ in self.splits]
            self._covariances[size] = self.problem.covariances_of(self.rows.training, size, parts)
        return self._covariances[size]

    def _descend(self, settings: Settings, start: Candidate | None, n_steps: int) -> list[Iterate]:
        problem, size = self.problem, settings.size
        starts = start.log_heights if start else [problem.prior(settings)] * len(self.splits)
        # A component that too few units had hidden may stay hidden from a warm start.
        may_restart = start is not None and size > start.settings.size
        covariances = self._covariances_at(size)

        def descend(fold: int) -> Iterate:
            solver = problem.solver(
                covariances[fold], settings, starts[fold], ROUGH_TOL, int(may_restart)
            )
            solver.run(n_steps)
            solver.escape()
            return solver.iterate

        return list(in_threads(descend, range(len(starts)), self.rows.training.cells.size))


def _unit_rows(values: np.ndarray) -> np.ndarray:
    """Their products are correlations. The values are centred, so 0 serves for an absent view."""
    return unit_columns(np.nan_to_num(values).T).T
