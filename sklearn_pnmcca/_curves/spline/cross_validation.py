"""Inner cross-validation: one candidate's curves, trained and judged on each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._data.covariates import Adjustment
from ..._data.splits import Split
from ..._io.rows import Rows
from ..._math.linalg import unit_columns, view_slices
from ..._math.sparse import sparse_weights
from ..._selection.comparison import Verdict
from ..._selection.criterion import judge, uneven_spread
from ..._selection.diagnostics import HeldOut
from ..._selection.rank import Count, Embedded, count_new
from ..._utils.runtime import in_threads
from ..curves import Fold, standardised
from ..reweighting import Reweighting
from .design import Design
from .loss import BasisCovariance, Iterate
from .problem import Settings, SplineProblem
from .solver import EXACT, ROUGH_TOL, LevenbergMarquardt

STEPS, FIRST_STEPS = 8, 2
ROWS_AT_A_GLANCE = 60


@dataclass
class Candidate:
    settings: Settings
    log_heights: list[np.ndarray]  # per fold
    embeddings: list[np.ndarray]  # per fold, of its held-out rows: (n_views, n_components, n_rows)
    residue: float  # of the covariates in the held-out columns
    first_residue: float  # on the folds of a glance
    verdict: Verdict

    @property
    def mean_log_heights(self) -> np.ndarray:
        return np.mean(self.log_heights, axis=0)

    @property
    def is_exact(self) -> bool:
        """Whether the views agree on every component, in most held-out rows."""
        spreads = np.nanstd(np.concatenate(self.embeddings, axis=2), axis=0)
        return bool(np.median(spreads, axis=1).max() < EXACT**0.5)

    def beats(self, other: "Candidate") -> bool:
        return self.verdict.beats(other.verdict)


class Glance(NamedTuple):
    solvers: list[LevenbergMarquardt]
    verdict: Verdict


class _Measured(NamedTuple):
    """What the candidates of one size share."""

    covariance: Callable[[int], BasisCovariance]  # of a fold's training rows
    designs: dict[int | None, Design]  # of a fold's held-out rows, or of all rows


class Folds:
    def __init__(
        self, problem: SplineProblem, rows: Rows, reweighting: Reweighting, splits: Sequence[Split]
    ) -> None:
        self.problem, self.splits = problem, splits
        self.given, self.reweighting, self.rows = rows, reweighting, reweighting.prepare(rows)
        held_out = self._held_out = np.concatenate([test for _, test in splits])
        self._weights = self.rows.seen.relative_weights[held_out]
        self._units = rows.unit_numbers[held_out]
        self._measured: dict[int, _Measured] = {}
        n_held_out = np.cumsum([len(test) for _, test in splits])
        self._n_first = min(
            1 + int(n_held_out.searchsorted(ROWS_AT_A_GLANCE)), -(-len(splits) // 2)
        )
        self._adjustment = Adjustment(self.rows.seen)

    def judge(self, embeddings: Sequence[np.ndarray], residue: float) -> Verdict:
        """Of the first folds, if they are not all given."""
        n_rows = sum(each.shape[2] for each in embeddings)
        verdict = judge(embeddings, self._weights[:n_rows], self._units[:n_rows])
        return Verdict(verdict.loss + residue, verdict.influence)

    def glance(self, settings: Settings, start: Candidate | None, n_steps: int) -> Glance:
        """Some steps on the first folds, which is all that a poor candidate costs."""
        solvers = self._descend(settings, start, n_steps, range(self._n_first))
        iterates = [each.iterate for each in solvers]
        columns = self._columns(iterates)
        embeddings = self._embed(iterates, columns, self.problem.n_components, settings.shrinkage)
        return Glance(solvers, self.judge(embeddings, self._residue(iterates, columns)))

    def at_a_glance(self, fitted: Candidate) -> Verdict:
        return self.judge(fitted.embeddings[: self._n_first], fitted.first_residue)

    def train(
        self,
        settings: Settings,
        start: Candidate | None,
        n_steps: int = STEPS,
        begun: Sequence[LevenbergMarquardt] = (),
    ) -> Callable[[float], Candidate]:
        """Fit each fold's curves; the result judges them with any shrinkage."""
        solvers = self._descend(settings, start, n_steps, range(len(self.splits)), begun)
        iterates = [each.iterate for each in solvers]
        log_heights, columns = [each.log_heights for each in iterates], self._columns(iterates)
        residue, first = (self._residue(iterates[:n], columns[:n]) for n in (None, self._n_first))

        def with_shrinkage(shrinkage: float) -> Candidate:
            embeddings = self._embed(iterates, columns, self.problem.n_components, shrinkage)
            chosen, verdict = settings.but(shrinkage=shrinkage), self.judge(embeddings, residue)
            return Candidate(chosen, log_heights, embeddings, residue, first, verdict)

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
            for iterate, (train, test) in zip(iterates, self.splits, strict=True):
                rows, dense = self.rows.training.take(train), iterate.standardised_weights
                curves = standardised(problem.curves(iterate.log_heights), rows)
                columns, ridge = curves.weighted(rows), fitted.settings.shrinkage
                weights = sparse_weights(columns, problem.widths, problem.n_nonzero, dense, ridge)
                held_out = self._adjustment.residuals(curves.at(self.rows.seen.cells))[test].T
                embeddings.append(np.array([weights[s].T @ held_out[s] for s in spans]))
        weights = self.given.relative_weights[self._held_out]
        return HeldOut(np.concatenate(embeddings, axis=2), weights)

    def with_curves(self, fitted: Candidate) -> list[Fold]:
        """Empty if the curves stay at the prior: they have seen no other view, so fit any fold."""
        if fitted.settings.smoothing == np.inf:
            return []
        return list(map(Fold, self.splits, map(self.problem.curves, fitted.log_heights)))

    def _iterates(self, settings: Settings, log_heights: Sequence[np.ndarray]) -> list[Iterate]:
        units = (self._units_of(settings.size, fold) for fold in range(len(log_heights)))
        pairs = zip(units, log_heights, strict=True)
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
        if self.given.basis is None:
            return 0.0
        standardised = [
            columns.T * iterate.solution.cca.inverse_scale
            for iterate, columns in zip(iterates, held_out, strict=True)
        ]
        columns = np.vstack(standardised)
        return uneven_spread(columns, self.rows.seen.take(self._held_out[: len(columns)]))

    def _columns(self, iterates: Sequence[Iterate]) -> list[np.ndarray]:
        return list(map(self._held_out_columns, iterates, range(len(iterates))))

    def _held_out_columns(self, iterate: Iterate, fold: int) -> np.ndarray:
        """(n_columns, n_rows), centred by the fold's training rows.

        Covariates are adjusted for on all rows, since a level or a span of time may lie among the
        held-out ones alone. What that leaves of them is still orthogonal to the training residuals.
        """
        size, test = iterate.heights.shape[1], self.splits[fold].test
        is_adjusted, cells = self.given.basis is not None, self.rows.seen.cells
        if (key := None if is_adjusted else fold) not in (designs := self._of_size(size).designs):
            basis = self.problem.grid.basis(size)
            designs[key] = Design(basis, cells if is_adjusted else cells[test])
        columns = designs[key].curves(iterate.heights, self._units_of(size, fold).means)
        return self._adjustment.residuals(columns.T)[test].T if is_adjusted else columns

    def _units_of(self, size: int, fold: int) -> BasisCovariance:
        return self._of_size(size).covariance(fold)

    def _of_size(self, size: int) -> _Measured:
        if size not in self._measured:
            # The best size so far is kept beside the one that challenges it.
            self._measured = dict(list(self._measured.items())[-1:])
            parts = [train for train, _ in self.splits]
            covariances = self.problem.covariances_of(self.rows.training, size, parts)
            self._measured[size] = _Measured(covariances, {})
        return self._measured[size]

    def _descend(
        self,
        settings: Settings,
        start: Candidate | None,
        n_steps: int,
        folds: range,
        begun: Sequence[LevenbergMarquardt] = (),
    ) -> list[LevenbergMarquardt]:
        problem, size = self.problem, settings.size
        starts = start.log_heights if start else [problem.prior(settings)] * len(self.splits)
        # A component that too few units had hidden may stay hidden from a warm start.
        n_restarts = int(start is not None and size > start.settings.size)
        units = [self._units_of(size, fold) for fold in folds]

        def descend(fold: int) -> LevenbergMarquardt:
            if fold < len(begun):
                solver = begun[fold]
            else:
                solver = problem.solver(units[fold], settings, starts[fold], ROUGH_TOL, n_restarts)
            solver.run(n_steps - solver.n_steps)
            solver.escape()
            return solver

        return list(in_threads(descend, folds, self.rows.training.cells.size))


def _unit_rows(values: np.ndarray) -> np.ndarray:
    """Their products are correlations. The values are centred, so 0 serves for an absent view."""
    return unit_columns(np.nan_to_num(values).T).T
