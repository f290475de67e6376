"""All that is chosen on a sample before the final training: the settings and the rows' weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import rankdata
from torch import Tensor

from ..._data.census import views_present
from ..._data.groups import independent_units
from ..._data.splits import Splitter
from ..._data.summary import DataSummary
from ..._runtime import Tick
from ..diagnostics import CLEAR_EVIDENCE
from .cross_validation import ROUGH_TOL, STEPS, Candidate, Folds
from .curves import SplineCurves
from .imputation import Completion
from .model_selection import Options, Search
from .problem import Settings, SplineProblem
from .reweighting import Reweighting
from .rows import PreparedRows, WeightedRows

MAX_ROUNDS = 10


@dataclass
class Tuning:
    problem: SplineProblem
    settings: Settings
    start: Tensor  # log heights
    reweighting: Reweighting | None  # None if the rows are taken as they are
    cv_results: dict[str, Any] | None = None
    held_out: np.ndarray | None = None  # (n_views, n_components, n_rows), NaN in an absent view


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
    paired = views_present(summary.sample, problem.widths).sum(axis=1) > 1
    order = np.flatnonzero(paired)[_by_content(summary.sample[paired][:, ~summary.is_constant])]
    rows, positions = summary.sample[order], summary.positions[order]
    has_every_row = len(rows) == summary.n_paired_rows
    if has_every_row and len(rows) < summary.n_rows:
        problem = replace(problem, grid=problem.grid.over(rows, np.ones(len(rows))))
    units = independent_units(rows.T, splitter.groups_at(positions))
    splits = splitter.split(positions, units, problem.n_components + 2)
    guess = options.first_guess(rows.shape[1] / (units.max() + 1))
    reweighting, prepared = None, PreparedRows(WeightedRows(rows), rows, np.ones(len(rows)))
    if summary.has_gaps:
        curves = _normal_scores(problem, guess.size, rows)
        completion = Completion.fit(curves, problem.widths, rows, np.eye(rows.shape[1]))
        reweighting = Reweighting(curves, problem.widths, completion)
        prepared = reweighting.prepare(rows, positions)
    if not splits:
        return Tuning(problem, guess, problem.prior(guess), reweighting)

    search = Search(Folds(problem, prepared, splits, units), options, tick)
    best, is_searched = search.run(guess), True
    for _ in range(MAX_ROUNDS if may_discount or summary.has_gaps else 0):
        has_gained = False
        for proposal in _proposals(search.folds, best, reweighting, rows, may_discount):
            is_update = reweighting is not None and proposal.is_robust == reweighting.is_robust
            prepared = proposal.prepare(rows, positions)
            if not (is_update or prepared.n_discordant):
                break
            trial = Search(Folds(problem, prepared, splits, units), options, tick)
            latest, before = trial.train(best.settings, best), trial.folds.judge(best.embeddings)
            has_gained = latest.verdict.beats(before, 1 if is_update else CLEAR_EVIDENCE)
            if has_gained or (is_update and not before.beats(latest.verdict)):
                trial.losses = trial.losses if has_gained else search.losses | trial.losses
                reweighting, search, best = proposal, trial, latest
            if has_gained:
                break
        if has_gained:
            is_searched = False
        elif is_searched or (latest := search.improve(best)) is best:
            break
        else:
            best, is_searched = latest, True
    held_out, start = np.concatenate(best.embeddings, axis=2), best.mean_log_heights
    if has_every_row and (weights := search.folds.rows.training.weights) is not None:
        problem, start = problem.with_grid(problem.grid.over(rows, weights), start)
    if not options.leave_a_choice:  # from the prior, so that callbacks govern the whole descent
        return Tuning(problem, guess, problem.prior(guess), reweighting, None, held_out)
    return Tuning(problem, best.settings, start, reweighting, search.results(), held_out)


def _by_content(rows: np.ndarray) -> np.ndarray:
    """An order that, like the folds drawn in it, ignores the rows' order and the columns' units."""
    ranks = rankdata(np.where(np.isnan(rows), np.inf, rows), axis=0)
    from_middle = np.abs(2 * ranks - 1 - (~np.isnan(rows)).sum(axis=0))
    return np.argsort((from_middle**3).sum(axis=1, where=~np.isnan(rows)), kind="stable")


def _proposals(
    folds: Folds, best: Candidate, present: Reweighting | None, rows: np.ndarray, may_discount: bool
) -> Iterator[Reweighting]:
    """The present kind of weights from a better fit; then robust ones, if they are not in use."""
    problem, has_gaps = folds.problem, present is not None and present.completion is not None
    units = problem.basis_covariance(folds.rows.training, best.settings.size)
    iterate = problem.solver(units, best.settings, best.mean_log_heights, ROUGH_TOL).run(STEPS)
    curves, completion = problem.standardised_curves(units, iterate), None
    if has_gaps:
        covariance = problem.standardised_covariance(units, iterate)
        completion = Completion.fit(curves, problem.widths, rows, covariance)
    components = iterate.solution.whitened_weights(standardised=True)
    fresh = Reweighting(curves, problem.widths, completion).with_components(components, rows)
    is_robust = present is not None and present.is_robust
    if present is not None:
        yield replace(fresh, is_robust=is_robust)
    if may_discount and not is_robust:
        yield replace(fresh, is_robust=True)


def _normal_scores(problem: SplineProblem, size: int, rows: np.ndarray) -> SplineCurves:
    basis, log_heights = problem.grid.basis(size), problem.grid.prior(size, "normal")
    columns = np.ma.masked_invalid(basis.evaluate(np.exp(log_heights), rows))
    inverse_scale = (1 / columns.std(axis=0)).filled(0.0) * ~problem.grid.is_constant
    return SplineCurves.of(basis, log_heights, columns.mean(axis=0).filled(0.0), inverse_scale)
