"""All that is chosen on a sample before the final training: the settings and the rows' weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..._data.covariance import MANY_COLUMNS
from ..._data.covariates import effects_on
from ..._data.splits import Splitter
from ..._data.summary import DataSummary
from ..._diagnostics import HeldOut
from ..._io.rows import Rows
from ..._novelty import CLEAR_EVIDENCE
from ..._runtime import Tick
from ..network import Fold
from .cross_validation import ROUGH_TOL, STEPS, Candidate, Folds
from .curves import SplineCurves
from .imputation import Completion
from .model_selection import Options, Search
from .problem import Settings, SplineProblem
from .reweighting import PreparedRows, Reweighting, has_discordant_rows

MAX_ROUNDS = 10


@dataclass
class Tuning:
    problem: SplineProblem
    settings: Settings
    start: Tensor  # log heights
    reweighting: Reweighting | None  # None if the rows are taken as they are
    cv_results: dict[str, Any] | None = None
    held_out: HeldOut | None = None
    has_agreement: bool = False  # whether the first component clearly agrees there
    folds: Sequence[Fold] = ()


def tune(
    problem: SplineProblem,
    summary: DataSummary,
    options: Options,
    splitter: Splitter,
    may_discount: bool,
    tick: Tick,
) -> Tuning:
    """Choose the settings; reweight the rows by the fit; and repeat while held-out rows gain.

    `may_discount` allows less weight for rows on which the views disagree grossly.
    """
    rows = summary.paired
    has_every_row = len(rows.cells) == summary.n_paired_rows
    if has_every_row and (len(rows.cells) < summary.n_rows or rows.weights is not None):
        problem = replace(problem, grid=problem.grid.over(rows))
    guess = options.first_guess()
    if splitter.holds_nothing_out and len(options.n_components) > 1:  # a count needs folds
        splitter, options = replace(splitter, cv=None), options.held_at(guess)
    splits = splitter.folds(rows, problem.n_components + 2)
    reweighting, prepared = None, PreparedRows(rows, rows)
    if summary.has_gaps:
        curves = _normal_scores(problem, guess.size, rows)
        completion = Completion.fit(curves, problem.widths, rows, None)
        reweighting = Reweighting(curves, problem.widths, completion)
        prepared = reweighting.prepare(rows)
    if not splits:
        return Tuning(problem, guess, problem.prior(guess), reweighting)

    def search_on(prepared: PreparedRows) -> Search:
        return Search(Folds(problem, prepared, splits), options, tick)

    search = search_on(prepared)
    state = _State(reweighting, search, search.run(guess))
    problem = search.folds.problem
    is_suspect = may_discount and any(map(has_discordant_rows, state.best.embeddings))
    if (summary.has_gaps or is_suspect) and sum(problem.widths) <= MANY_COLUMNS:
        state = _alternate(state, partial(_reweight, search_on, rows, may_discount))
    reweighting, search, best = state
    weights = rows.relative_weights[np.concatenate([test for _, test in splits])]
    held_out = search.folds.held_out(best)._replace(weights=weights)
    start = best.mean_log_heights
    if has_every_row and reweighting is not None and reweighting.typical is not None:
        grid = problem.grid.over(rows._replace(weights=search.folds.rows.training.weights))
        problem, start = problem.with_grid(grid, start)
    found = held_out, search.folds.agree(best), search.folds.with_curves(best)
    if options.leave_a_choice:
        return Tuning(problem, best.settings, start, reweighting, search.results(), *found)
    if options.size[0] == guess.size:  # steps are cheap, so callbacks govern the whole descent
        start = problem.prior(guess)
    return Tuning(problem, guess, start, reweighting, None, *found)


class _State(NamedTuple):
    reweighting: Reweighting | None
    search: Search  # on the rows so weighted
    best: Candidate


def _alternate(state: _State, reweight: Callable[[_State], tuple[_State, bool]]) -> _State:
    """Reweight while that gains, and search again once it has."""
    is_searched = True
    for _ in range(MAX_ROUNDS):
        state, has_gained = reweight(state)
        if has_gained:
            is_searched = False
        elif is_searched or (latest := state.search.improve(state.best)) is state.best:
            break
        else:
            state, is_searched = state._replace(best=latest), True
    return state


def _reweight(
    search_on: Callable[[PreparedRows], Search],
    rows: Rows,
    may_discount: bool,
    state: _State,
) -> tuple[_State, bool]:
    """An update of the weights is taken unless it loses. Robust ones must clearly gain."""
    present, search, best = state
    for proposal in _proposals(search.folds, best, present, rows, may_discount):
        is_update = present is not None and proposal.is_robust == present.is_robust
        prepared = proposal.prepare(rows)
        if not (is_update or prepared.discordant):
            break
        trial = search_on(prepared)
        latest = trial.train(state.best.settings, state.best)
        before = trial.folds.judge(state.best.embeddings, state.best.residue)
        if latest.verdict.beats(before, 1 if is_update else CLEAR_EVIDENCE):
            return _State(proposal, trial, latest), True
        if is_update and not before.beats(latest.verdict):
            trial.losses = search.losses | trial.losses
            state = _State(proposal, trial, latest)
    return state, False


def _proposals(
    folds: Folds, best: Candidate, present: Reweighting | None, rows: Rows, may_discount: bool
) -> Iterator[Reweighting]:
    """The present kind of weights from a better fit; then robust ones, if they are not in use."""
    problem, has_gaps = folds.problem, present is not None and present.completion is not None
    units = problem.basis_covariance(folds.rows.training, best.settings.size)
    iterate = problem.solver(units, best.settings, best.mean_log_heights, ROUGH_TOL).run(STEPS)
    curves, completion = problem.standardised_curves(units, iterate), None
    if has_gaps:
        guess = problem.standardised_covariance(units, iterate)
        completion = Completion.fit(curves, problem.widths, rows, guess)
    components = iterate.solution.whitened_weights(standardised=True)
    fresh = Reweighting(curves, problem.widths, completion).with_components(components, rows)
    is_robust = present is not None and present.is_robust
    if present is not None:
        yield replace(fresh, is_robust=is_robust)
    if may_discount and not is_robust:
        yield replace(fresh, is_robust=True)


def _normal_scores(problem: SplineProblem, size: int, rows: Rows) -> SplineCurves:
    """First curves, standardised and adjusted on the cells that were seen."""
    basis, log_heights = problem.grid.basis(size), problem.grid.prior(size, "normal")
    columns = np.ma.masked_invalid(basis.evaluate(np.exp(log_heights), rows.cells))
    mean, effects = columns.mean(axis=0).filled(0.0), np.zeros((0, columns.shape[1]))
    if (known := rows.covariates) is not None:
        effects = effects_on((columns - mean).filled(np.nan), known, np.ones(len(known)))
        columns = columns - known @ effects
    inverse_scale = (1 / columns.std(axis=0)).filled(0.0) * ~problem.grid.is_constant
    return SplineCurves.of(basis, log_heights, mean, inverse_scale, effects)
