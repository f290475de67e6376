"""A spline fit: settings from a sample of rows, one pass for the moments, then the solver."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._input.faults import set_faults_aside
from ..._input.survey import Survey
from ..._input.table import Table
from ..._runtime import MEMORY_LIMIT, check_memory, progress_bar, single_threaded
from ..gaps import choose_ridge
from ..network import NetworkFit, PostNonlinearModule
from ..training import TrainingLoop
from .basis import Basis
from .curves import SplineCurves, SplineLayer
from .incomplete import Completer, choose_with_gaps
from .moments import Moments, measure
from .objective import Ramps
from .placement import Placement
from .selection import SIZES, Options, choose_settings
from .solver import LevenbergMarquardt, SplineNet
from .task import MAX_ITER, N_RESTARTS, TOL, Settings, Task, prefers_dense, working_memory

__all__ = ["CURVES", "MAX_ITER", "TOL", "check_size", "fit_network"]

CURVES = SplineCurves
SIZE_GROWTH = 0.15  # R grows as this power of the rows beyond the sample
MAX_GROWN_RAMPS = 2000


def check_size(table: Table, params: dict[str, Any]) -> None:
    size = SIZES[0] if params["hidden_size"] == "auto" else params["hidden_size"]
    check_memory(
        _memory(table, size),
        f"A fit of {table.n_rows:,} rows and {table.n_columns:,} columns with hidden_size={size}",
        "Select fewer columns, or lower hidden_size.",
    )


def _memory(table: Table, size: int) -> float:
    return working_memory(table.n_rows, table.n_columns, min(size, table.n_rows), table.is_lazy)


def fit_network(
    table: Table, survey: Survey, params: dict[str, Any], loop: TrainingLoop
) -> NetworkFit:
    task = Task(Placement(survey.marginals), table.widths, params["n_components"], loop.device)
    options = Options.of(params, task.placement.most_units)
    options.sizes = [
        size for size in options.sizes if _memory(table, size) <= MEMORY_LIMIT
    ] or options.sizes[:1]
    sample = set_faults_aside(survey.sample, survey.fences)
    complete = None
    with single_threaded(), progress_bar(loop.verbose, "Choosing settings") as tick:
        if survey.has_gaps or survey.has_faults:
            task, settings, start, complete = choose_with_gaps(
                task, sample, survey.is_whole, options, tick
            )
        else:
            settings, start = choose_settings(task, sample, options, tick)
            if settings.size > start.shape[1] and not options.leave_a_choice:
                start = task.fit(sample, settings, start)[1].log_heights
    if len(options.sizes) > 1:
        settings = settings.but(size=_grown_size(settings, task, survey))
    ramps = _read_ramps(task, table, survey, settings.size, complete)
    with single_threaded():
        return _train(task, ramps, settings, start, loop)


def _grown_size(settings: Settings, task: Task, survey: Survey) -> int:
    """More rows reach further into the tails, and afford finer curves."""
    if settings.smoothing == np.inf:
        return settings.size
    wanted = round(settings.size * (survey.n_rows / len(survey.sample)) ** SIZE_GROWTH)
    most = min(MAX_GROWN_RAMPS // sum(task.widths), task.placement.most_units)
    return max(settings.size, min(wanted, most))


def _read_ramps(
    task: Task, table: Table, survey: Survey, size: int, complete: Completer | None
) -> Ramps:
    prepare = partial(_training_rows, complete, survey.fences)
    basis = task.placement.basis(size)
    if not survey.is_whole and (
        table.is_lazy or prefers_dense(table.n_rows, table.n_columns, size)
    ):
        moments = table.reduce(partial(_block_moments, basis, prepare, task.device), Moments.plus)
        return task.dense_ramps(moments, size)
    with single_threaded():
        return task.ramps(prepare(survey.all_rows(table), 0), size)


def _training_rows(
    complete: Completer | None, fences: np.ndarray, block: np.ndarray, start: int
) -> np.ndarray:
    return complete(set_faults_aside(block, fences), start) if complete else block


def _block_moments(
    basis: Basis, prepare: Completer, device: torch.device, block: np.ndarray, start: int
) -> Moments:
    return measure(basis, prepare(block, start), device)


def _train(
    task: Task, ramps: Ramps, settings: Settings, start: Tensor, loop: TrainingLoop
) -> NetworkFit:
    descent = task.descent(ramps, settings, start, loop.tol, N_RESTARTS)
    layer = SplineLayer(
        task.placement.basis(settings.size), descent.point.log_heights.cpu().numpy()
    )
    module = PostNonlinearModule(layer, task.widths, descent.point.solution.weights.clone())
    history, converged = loop.run(
        SplineNet,
        module,
        [(ramps.means, None)],
        optimizer=LevenbergMarquardt,
        optimizer__descent=descent,
    )
    point = descent.point
    if not torch.equal(layer.log_heights, point.log_heights):  # a callback has restored others
        point = descent.objective.at(layer.log_heights.detach())
    inverse_scale = point.solution.problem.inverse_scale
    weights = point.solution.weights / torch.where(inverse_scale > 0, inverse_scale, 1.0)[:, None]
    covariance = task.standardised_covariance(ramps, point)
    return NetworkFit(
        curves=task.standardised_curves(ramps, point),
        weights=weights.cpu().numpy(),
        covariance=covariance,
        ridge=choose_ridge(covariance, ramps.n_rows),
        history=history,
        converged=converged,
        hidden_size=settings.size,
        smoothing=float(settings.smoothing),
        prior=settings.prior,
        shrinkage=float(settings.shrinkage),
    )
