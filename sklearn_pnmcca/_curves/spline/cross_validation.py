"""This module cross-validates spline settings: it trains and scores curves on each fold.

The score, or criterion, is the loss of `_selection/criterion.py`, which is low if held-out rows
match across views. A curve's heights are its coefficients on the `size` basis functions of its
column, and the first folds are the few on which a setting is tried before it is trained on all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ..._data.covariates import Adjustment
from ..._data.splits import Split
from ..._io.rows import Rows
from ..._math.linalg import view_slices
from ..._math.sharing import Sharing, shared_weights, whitened_by_view
from ..._math.sparse import sparse_weights
from ..._selection.comparison import Validation
from ..._selection.criterion import SHARPNESS, heteroscedasticity, validate
from ..._selection.held_out import HeldOut
from ..._selection.rank import clearly_agree, standardised_views
from ..._utils.runtime import in_threads
from ..curves import Fold, standardised
from ..reweighting import Reweighting, has_outlying_rows
from .design import Design
from .loss import BasisCovariance, Iterate
from .problem import Settings, SplineProblem
from .solver import EXACT, ROUGH_TOL, LevenbergMarquardt

STEPS, FIRST_STEPS = 8, 2  # solver steps per fold: in full, and in a trial on the first folds
FIRST_FOLD_ROWS = 60  # the held-out rows that the first folds need, using at most half the folds


@dataclass
class Candidate:
    """Hold one choice of settings, with its curves on each fold and its held-out results."""

    settings: Settings
    log_heights: list[np.ndarray]  # per fold
    embeddings: list[np.ndarray]  # per fold, of its held-out rows: (n_views, n_components, n_rows)
    heteroscedastic_loss: float  # how much the held-out columns' variance depends on covariates
    first_heteroscedastic_loss: float  # that loss on the first folds alone
    validation: Validation
    takes_part: np.ndarray  # (n_views, n_components): each component's views

    @property
    def mean_log_heights(self) -> np.ndarray:
        """Return the curves' log heights, averaged over the folds."""
        return np.mean(self.log_heights, axis=0)

    @property
    def is_exact(self) -> bool:
        """Say whether the views agree almost exactly on every component, in most held-out rows."""
        embeddings = np.ma.masked_invalid(np.concatenate(self.embeddings, axis=2))
        embeddings[~self.takes_part] = np.ma.masked
        return bool(np.ma.median(embeddings.std(axis=0), axis=1).max() < EXACT**0.5)

    @property
    def has_outlying_rows(self) -> bool:
        """Say whether the views disagree grossly on any held-out row.

        A component is not checked in a fold in which some row lacks one of its views.
        """
        return any(has_outlying_rows(each, self.takes_part) for each in self.embeddings)

    def is_better_than(self, other: "Candidate") -> bool:
        """Say whether this held-out loss is lower than the other's by over one standard error."""
        return self.validation.is_better_than(other.validation)


class FirstFolds(NamedTuple):
    """Hold the solvers and the held-out loss of a trial on the first folds."""

    solvers: list[LevenbergMarquardt]
    validation: Validation


class _Measured(NamedTuple):
    """Cache the covariances and the design matrices that all candidates of one size share."""

    covariance: Callable[[int], BasisCovariance]  # the covariance of a fold's training rows
    designs: dict[int | None, Design]  # each fold's held-out rows, or all rows under the key None


class Folds:
    """Train and score candidates on fixed folds, under one set of row weights."""

    def __init__(
        self,
        problem: SplineProblem,
        rows: Rows,
        reweighting: Reweighting,
        splits: Sequence[Split],
        earlier: "Folds | None" = None,
    ) -> None:
        """Impute and weight the rows, and set up the folds.

        `earlier` are the same folds under other row weights. Their imputed values and their views'
        linear maps serve as starting points.
        """
        self.problem, self.splits = problem, splits
        self.given, self.reweighting, self.rows = rows, reweighting, reweighting.prepare(rows)
        held_out = self._held_out = np.concatenate([test for _, test in splits])
        self._weights = self.rows.seen.relative_weights[held_out]
        self._clusters = rows.cluster_numbers[held_out]
        self._measured: dict[int, _Measured] = {}
        n_held_out = np.cumsum([len(test) for _, test in splits])
        self._n_first = min(1 + int(n_held_out.searchsorted(FIRST_FOLD_ROWS)), -(-len(splits) // 2))
        self._adjustment = Adjustment(self.rows.seen)
        self._drawn: dict[int, Rows] = {}  # each fold's training rows, with missing values drawn
        self._drawn_earlier = earlier._drawn if earlier else {}
        self.starts: dict[int, np.ndarray] = dict(earlier.starts if earlier else {})

    def set_components(self, sharing: Sharing, starts: Sequence[np.ndarray] = ()) -> None:
        """Set the components that are fitted from now on, and the views that take part in each.

        `starts` holds each fold's starting weights on the standardised columns, which must come
        from its own training rows.
        """
        sharing = replace(sharing, start=starts[0] if starts else None)
        self.problem, self.starts = replace(self.problem, sharing=sharing), dict(enumerate(starts))

    @property
    def least_gain(self) -> float:
        """Return how much the criterion must improve to justify more training.

        The criterion adds up over the components, so this threshold grows with their number too.
        """
        return self.problem.plan.least_gain * max(SHARPNESS * self.problem.sharing.n_components, 1)

    def validate(
        self,
        embeddings: Sequence[np.ndarray],
        heteroscedastic_loss: float,
        takes_part: np.ndarray | None = None,
    ) -> Validation:
        """Compute the criterion from held-out embeddings, and add `heteroscedastic_loss`.

        If the embeddings of only some folds are given, those must be the first folds.
        """
        n_rows = sum(each.shape[2] for each in embeddings)
        takes_part = self.problem.sharing.takes_part if takes_part is None else takes_part
        validation = validate(
            embeddings, takes_part, self._weights[:n_rows], self._clusters[:n_rows]
        )
        return Validation(validation.loss + heteroscedastic_loss, validation.influence)

    def train_first_folds(
        self, settings: Settings, start: Candidate | None, n_steps: int
    ) -> FirstFolds:
        """Take some steps on the first folds and score them, so that poor settings cost little."""
        solvers = self._descend(settings, start, n_steps, range(self._n_first))
        iterates = [each.iterate for each in solvers]
        columns = self._columns(iterates)
        embeddings = self._embed(iterates, columns, settings.shrinkage)
        return FirstFolds(
            solvers, self.validate(embeddings, self._heteroscedastic_loss(iterates, columns))
        )

    def on_first_folds(self, fitted: Candidate) -> Validation:
        """Return a trained candidate's criterion on the first folds alone."""
        return self.validate(
            fitted.embeddings[: self._n_first], fitted.first_heteroscedastic_loss, fitted.takes_part
        )

    def train(
        self,
        settings: Settings,
        start: Candidate | None,
        n_steps: int = STEPS,
        begun: Sequence[LevenbergMarquardt] = (),
    ) -> Callable[[float], Candidate]:
        """Fit each fold's curves, and return a function that scores them with any shrinkage.

        The curves begin at those of `start`, or at the prior if that is None. `begun` holds the
        solvers of the first folds, if those have taken some of the `n_steps` steps already.
        """
        solvers = self._descend(settings, start, n_steps, range(len(self.splits)), begun)
        iterates = [each.iterate for each in solvers]
        log_heights, columns = [each.log_heights for each in iterates], self._columns(iterates)
        heteroscedastic_loss, first = (
            self._heteroscedastic_loss(iterates[:n], columns[:n]) for n in (None, self._n_first)
        )

        def with_shrinkage(shrinkage: float) -> Candidate:
            embeddings = self._embed(iterates, columns, shrinkage)
            chosen, validation = (
                settings.but(shrinkage=shrinkage),
                self.validate(embeddings, heteroscedastic_loss),
            )
            takes_part = self.problem.sharing.takes_part
            return Candidate(
                chosen, log_heights, embeddings, heteroscedastic_loss, first, validation, takes_part
            )

        return with_shrinkage

    def agree(self, fitted: Candidate) -> bool:
        """Say whether the views clearly agree on any component, in a candidate's held-out rows."""
        folds = list(zip(fitted.embeddings, self.splits, strict=True))
        weights = self.rows.seen.relative_weights
        return any(
            clearly_agree(
                np.hstack(
                    [standardised_views(a[:, component], weights[split.test]) for a, split in folds]
                ),
                self._weights,
                self._clusters,
                len(folds),
            )
            for component in range(fitted.takes_part.shape[1])
        )

    def held_out(self, fitted: Candidate) -> HeldOut:
        """Return a candidate's held-out embeddings on every fold, for the later stages of a fit.

        Settings are scored with weights on all columns. If `n_nonzero` asks for sparse weights,
        they are fitted here on each fold.
        """
        embeddings, tests = fitted.embeddings, [test for _, test in self.splits]
        if self.problem.n_nonzero is not None:
            embeddings = [self._embed_sparsely(fitted, fold) for fold in range(len(tests))]
        weights, n_confirmed = self.given.relative_weights, self.problem.sharing.n_confirmed
        return HeldOut(embeddings, tests, weights, fitted.takes_part, n_confirmed)

    def _embed_sparsely(self, fitted: Candidate, fold: int) -> np.ndarray:
        """Fit sparse column weights on a fold's training rows, and embed its held-out rows."""
        problem, settings, rows = self.problem, fitted.settings, self._training(fold)
        assert problem.n_nonzero is not None
        objective = problem.objective(self._covariance_of(settings.size, fold), settings)
        iterate = objective.at(fitted.log_heights[fold])
        curves = standardised(problem.curves(iterate.log_heights), rows)
        on_axes = shared_weights(
            iterate.cca, problem.sharing, settings.shrinkage, self.starts.get(fold)
        )
        dense, widths = iterate.cca.to_columns(on_axes, standardised=True), problem.widths
        weights = sparse_weights(
            curves.weighted(rows),
            widths,
            problem.n_nonzero,
            dense,
            fitted.takes_part,
            settings.shrinkage,
        )
        held_out = self._adjustment.residuals(curves.at(self.rows.seen.cells))[
            self.splits[fold].test
        ]
        return np.array([(held_out[:, span] @ weights[span]).T for span in view_slices(widths)])

    def with_curves(self, fitted: Candidate) -> list[Fold]:
        """Return each fold with the curves that it trained, or no folds if none were trained.

        Curves that stay at the prior have seen no other view, so they are valid on any fold.
        """
        if fitted.settings.smoothing == np.inf:
            return []
        return list(map(Fold, self.splits, map(self.problem.curves, fitted.log_heights)))

    def _training(self, fold: int) -> Rows:
        """Return a fold's training rows, with their missing values imputed and their row weights.

        Missing values are drawn without the fold's held-out rows, which would otherwise leak into
        the draws.
        """
        train, completion = self.splits[fold].train, self.reweighting.completion
        if completion is None:
            return self.rows.training.take(train)
        if fold not in self._drawn:
            self._drawn[fold] = completion.drawn_among(train, self._drawn_earlier.get(fold))
        return self._drawn[fold].with_weights(self.rows.training.relative_weights[train])

    def _embed(
        self, iterates: Sequence[Iterate], held_out: Sequence[np.ndarray], shrinkage: float
    ) -> list[np.ndarray]:
        """Solve for each fold's linear maps with this shrinkage, and embed its held-out columns.

        Each view's embedding is white on the fold's training rows.
        """
        embeddings, spans, sharing = [], view_slices(self.problem.widths), self.problem.sharing
        for fold, (iterate, columns) in enumerate(zip(iterates, held_out, strict=True)):
            cca = iterate.cca
            on_axes = shared_weights(cca, sharing, shrinkage, self.starts.get(fold))
            if not sharing.takes_part.all():
                self.starts[fold] = cca.to_columns(on_axes, standardised=True)
            weights = cca.to_columns(whitened_by_view(cca, on_axes, sharing.takes_part)).T
            embeddings.append(np.array([weights[:, span] @ columns[span] for span in spans]))
        return embeddings

    def _heteroscedastic_loss(
        self, iterates: Sequence[Iterate], held_out: Sequence[np.ndarray]
    ) -> float:
        """Measure how well covariates predict the absolute residuals of the held-out columns.

        The residuals are those from the regression on the covariates. Without covariates, it is 0.
        """
        if self.given.basis is None:
            return 0.0
        standardised = [
            columns.T * iterate.cca.inverse_scale
            for iterate, columns in zip(iterates, held_out, strict=True)
        ]
        columns = np.vstack(standardised)
        return heteroscedasticity(columns, self.rows.seen.take(self._held_out[: len(columns)]))

    def _columns(self, iterates: Sequence[Iterate]) -> list[np.ndarray]:
        """Return `_held_out_columns` for each iterate, where iterate i belongs to fold i."""
        return list(map(self._held_out_columns, iterates, range(len(iterates))))

    def _held_out_columns(self, iterate: Iterate, fold: int) -> np.ndarray:
        """Return a fold's curves at its held-out rows, (n_columns, n_rows).

        They are centred by the fold's training rows. Covariates are regressed out on all rows,
        since a category or a span of time may occur in the held-out rows alone. The held-out
        residuals are still orthogonal to the training residuals.
        """
        size, test = iterate.heights.shape[1], self.splits[fold].test
        is_adjusted, cells = self.given.basis is not None, self.rows.seen.cells
        if (key := None if is_adjusted else fold) not in (designs := self._of_size(size).designs):
            basis = self.problem.grid.basis(size)
            designs[key] = Design(basis, cells if is_adjusted else cells[test])
        columns = designs[key].curves(iterate.heights, self._covariance_of(size, fold).means)
        return self._adjustment.residuals(columns.T)[test].T if is_adjusted else columns

    def _covariance_of(self, size: int, fold: int) -> BasisCovariance:
        """Return the covariance of the basis functions over a fold's training rows."""
        return self._of_size(size).covariance(fold)

    def _of_size(self, size: int) -> _Measured:
        """Return the cached covariances and design matrices for a basis of this size."""
        if size not in self._measured:
            # Only the latest other size, usually the best so far, is kept beside the new one.
            self._measured = dict(list(self._measured.items())[-1:])
            parts = [train for train, _ in self.splits]
            covariances = self.problem.covariances_of(self.rows.training, size, parts)
            if self.reweighting.completion is not None:  # then the folds have no rows in common
                measure = self.problem.basis_covariance
                covariances = cache(lambda fold: measure(self._training(fold), size))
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
        """Run the solver on each of these folds, from the curves of `start` or from the prior.

        The solvers in `begun` belong to the first folds, and go on from where they stopped, up to
        `n_steps` steps in all.
        """
        problem, size = self.problem, settings.size
        starts = start.log_heights if start else [problem.prior(settings)] * len(self.splits)
        # A component that a smaller basis has missed may stay hidden from a warm start.
        n_restarts = int(start is not None and size > start.settings.size)
        basis_covariance = [self._covariance_of(size, fold) for fold in folds]

        def descend(fold: int) -> LevenbergMarquardt:
            if fold < len(begun):
                solver = begun[fold]
            else:
                solver = problem.solver(
                    basis_covariance[fold], settings, starts[fold], ROUGH_TOL, n_restarts
                )
            solver.run(n_steps - solver.n_steps)
            solver.restart_if_stuck()
            return solver

        return list(in_threads(descend, folds, self.rows.training.cells.size))
