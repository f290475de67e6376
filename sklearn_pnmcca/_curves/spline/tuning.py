"""This module chooses the spline's settings and row weights, before the final training.

It works on the sample, which is the whole table or, if that is large, a random subset of its rows,
and uses the paired rows, which have at least two views. The size, or hidden size, is the number of
basis functions per column, and a curve's heights are its coefficients on them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..._data.training_set import TrainingSet
from ..._math.sharing import whitened_by_view
from ..._selection.rank import critical_t
from ..._utils.runtime import Tick
from ..curves import standardised
from ..network import Choice
from ..reweighting import Reweighting
from ..spec import FitSpec
from .counting import ComponentCounter
from .cross_validation import Candidate, Folds
from .knots import KnotGrid
from .model_selection import Options, Search
from .problem import Settings, SplineProblem

# Up to this many updates of the row weights precede each of up to this many further searches.
MAX_REWEIGHTINGS, MAX_SEARCHES = 8, 3
# Robust row weights must lower the held-out loss, a logarithm, by this much, and wrong rows cost a
# fit more than that. Downweighting a valid subgroup gains a little too, and then reinforces itself.
MIN_ROBUST_GAIN = 0.03
SIZE_GROWTH = 0.15  # the size grows as this power of the table's paired rows over the sample's rows


@dataclass(kw_only=True)
class SplineChoice(Choice):
    """Hold the chosen settings, components and row weights, and where the final training starts.

    To the fields that both networks share, it adds those from which the spline's solver is built.
    """

    problem: SplineProblem
    settings: Settings
    start: np.ndarray  # the log heights from which the final training starts


def tune(spec: FitSpec, data: TrainingSet, tick: Tick) -> SplineChoice:
    """Choose the settings, the components and the row weights by cross-validation on the sample.

    The settings and the components are chosen first. If values are missing, or if the views
    disagree grossly on some rows and `spec` lets those be downweighted, updates of the row weights
    then alternate with further searches. If no rows can be held out, the settings are those of
    `Options.first_guess`.
    """
    summary, splitter, rows = data.summary, data.splitter, data.summary.paired
    # A column with a rare group of far values gets the linear prior, as ranks would close the gap.
    grid = KnotGrid(summary.marginals, spec.is_linear | summary.has_rare_group)
    options = Options.of(spec, grid, data)
    has_every_row = len(rows.cells) == summary.n_paired_rows
    if has_every_row and (len(rows.cells) < summary.n_rows or rows.weights is not None):
        grid = grid.over(rows)
    widths, guess, counter = (
        data.table.widths,
        options.first_guess(),
        ComponentCounter.of(spec, data),
    )
    sharing = counter.sharing() if counter else spec.untested_sharing
    problem = SplineProblem(
        grid, widths, sharing, spec.device, data.plan, spec.is_linear, spec.n_nonzero
    )
    if splitter.holds_nothing_out and (counter or spec.interactions):  # a count needs folds
        splitter, options = splitter.with_folds(), options.fixed_at(guess)
    reweighting = Reweighting(widths)
    if summary.has_gaps:
        scores = standardised(problem.curves(problem.prior(guess.but(prior="normal"))), rows)
        reweighting = Reweighting.for_gaps(scores, widths, rows, data.plan)
    if not (splits := splitter.folds(rows, sharing.n_components + 2)):
        return _choice(problem, guess, problem.prior(guess), reweighting, options, data)

    search = Search(Folds(problem, rows, reweighting, splits), options, tick)
    best = search.run(guess, counter)
    is_suspect = spec.may_discount and best.has_outlying_rows
    for _ in range(MAX_SEARCHES if summary.has_gaps or is_suspect else 0):
        search, reweighted, has_gained = _reweight(search, best, spec.may_discount)
        best = search.improve(reweighted) if has_gained else reweighted
        if best is reweighted:
            break

    best = search.best_or_first_guess(best, guess)
    folds, settings = search.folds, best.settings if options.has_automatic_setting else guess
    problem, start = folds.problem, best.mean_log_heights
    if has_every_row and folds.reweighting.median_disagreement is not None:
        grid = problem.grid.over(rows.with_weights(folds.rows.training.weights))
        problem, start = problem.with_grid(grid, start)
    if not options.has_automatic_setting and options.size[0] == guess.size:
        start = problem.prior(guess)  # steps are cheap, so callbacks govern the whole descent
    return replace(
        _choice(problem, settings, start, folds.reweighting, options, data),
        cv_results=search.results(spec.hidden_size) if options.has_automatic_setting else None,
        held_out=folds.held_out(best),
        folds=folds.with_curves(best),
    )


def _choice(
    problem: SplineProblem,
    settings: Settings,
    start: np.ndarray,
    reweighting: Reweighting,
    options: Options,
    data: TrainingSet,
) -> SplineChoice:
    """Build the final choice, with a larger size if the table has more rows than the sample.

    More rows reach further into the tails, and can support finer curves. The size grows as a small
    power of the table's paired rows over the sample's rows, but not beyond what is cheap to solve
    or what the columns' distinct values support. It does not grow if `options` allows only one
    size, as when the user has fixed it, or if the smoothing is infinite.
    """
    size = options.size[0] if len(options.size) == 1 else settings.size
    if len(options.size) > 1 and settings.smoothing < np.inf:
        growth = (data.summary.n_paired_rows / len(data.summary.sample)) ** SIZE_GROWTH
        size = max(
            size, min(round(size * growth), data.plan.largest_cheap_size, problem.grid.largest_size)
        )
    return SplineChoice(
        sharing=problem.sharing,
        ridge=settings.shrinkage,
        reweighting=reweighting,
        reported=settings.but(size=size).as_parameters(),
        problem=problem,
        settings=settings.but(size=size),
        start=start,
    )


def _reweight(
    search: Search, best: Candidate, may_discount: bool
) -> tuple[Search, Candidate, bool]:
    """Update the row weights from the fit, for as long as the held-out loss clearly improves.

    Return the search under the accepted weights, its best candidate, and whether the loss has
    improved. Each of at most `MAX_REWEIGHTINGS` rounds tries the weights from `_proposals`. A new
    estimate of the weights in use is accepted unless it is clearly worse. A switch to robust
    weights, which downweight the rows on which the views disagree grossly, needs `may_discount`,
    and must gain `MIN_ROBUST_GAIN` at least, beyond the critical number of standard errors.
    """
    for n_gains in range(MAX_REWEIGHTINGS):
        folds, least = search.folds, search.folds.least_gain
        for proposal in _proposals(folds, best, may_discount):
            is_update = proposal.is_robust == folds.reweighting.is_robust
            reweighted = Folds(folds.problem, folds.given, proposal, folds.splits, folds)
            if not (is_update or reweighted.rows.discounted):
                return search, best, n_gains > 0
            trial = Search(reweighted, search.options, search.tick)
            needed = least if is_update else max(least, MIN_ROBUST_GAIN)
            latest = trial.race(best.settings, best, best, needed / 2)
            before = reweighted.validate(best.embeddings, best.heteroscedastic_loss)
            margin = 1 if is_update else critical_t(int((before.influence != 0).sum()))
            if latest and latest.validation.is_better_than(before, margin, needed):
                search, best = trial, latest
                break
            if is_update and not (latest and before.is_better_than(latest.validation)):
                trial.losses = search.losses | trial.losses
                search, best = trial, latest or replace(best, validation=before)
        else:
            return search, best, n_gains > 0
    return search, best, True


def _proposals(folds: Folds, best: Candidate, may_discount: bool) -> Iterator[Reweighting]:
    """Yield the row weights to try next, all estimated from the best candidate's mean curves.

    If the rows are imputed or weighted already, a new estimate of those weights comes first. Robust
    weights, which also downweight the rows on which the views disagree grossly, follow if
    `may_discount` is set and they are not yet in use.
    """
    problem, present, completed = folds.problem, folds.reweighting, folds.rows.training
    basis_covariance = problem.basis_covariance(completed, best.settings.size, stays_at_prior=True)
    iterate = problem.objective(basis_covariance, best.settings).at(best.mean_log_heights)
    curves = standardised(problem.curves(iterate.log_heights), completed)
    fresh = Reweighting(problem.widths, curves)
    if present.completion is not None:
        fresh = Reweighting.for_gaps(curves, problem.widths, folds.given, problem.plan, completed)
    white = whitened_by_view(iterate.cca, iterate.on_axes, best.takes_part)
    components = iterate.cca.to_columns(white, standardised=True)
    fresh = fresh.with_components(components, best.takes_part, folds.given)
    if present.curves is not None:
        yield replace(fresh, is_robust=present.is_robust)
    if may_discount and not present.is_robust:
        yield replace(fresh, is_robust=True)
