"""A spline fit: settings from a sample of rows, one pass for the moments, then the solver."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._data.missing import choose_ridge
from ..._data.summary import DataSummary
from ..._io.table import Table
from ..._runtime import MEMORY_LIMIT, check_memory, progress_bar, single_threaded
from ..network import NetworkFit, PostNonlinearModule
from ..training import TrainingLoop
from .basis import Basis, KnotGrid
from .cost import prefers_dense, working_memory
from .curves import SplineCurves, SplineLayer
from .imputation import Completer, choose_with_gaps
from .loss import BasisCovariance
from .model_selection import SIZES, Options, choose_settings
from .moments import Moments, measure
from .problem import MAX_ITER, N_RESTARTS, TOL, Settings, SplineProblem
from .training import SolverOptimizer, SplineNet

__all__ = ["CURVES", "MAX_ITER", "TOL", "check_size", "fit_network"]

CURVES = SplineCurves
SIZE_GROWTH = 0.15  # R grows as this power of the rows beyond the sample
MAX_GROWN_UNITS = 2000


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
    table: Table, summary: DataSummary, params: dict[str, Any], loop: TrainingLoop
) -> NetworkFit:
    problem = SplineProblem(
        KnotGrid(summary.marginals), table.widths, params["n_components"], loop.device
    )
    options = Options.of(params, problem.grid.most_units)
    options.sizes = [
        size for size in options.sizes if _memory(table, size) <= MEMORY_LIMIT
    ] or options.sizes[:1]
    sample = summary.sample
    complete = None
    with single_threaded(), progress_bar(loop.verbose, "Choosing settings") as tick:
        if summary.has_gaps:
            problem, settings, start, complete = choose_with_gaps(
                problem, sample, summary.is_whole, options, tick
            )
        else:
            settings, start = choose_settings(problem, sample, options, tick)
            if settings.size > start.shape[1] and not options.leave_a_choice:
                start = problem.fit(sample, settings, start)[1].log_heights
    if len(options.sizes) > 1:
        settings = settings.but(size=_grown_size(settings, problem, summary))
    units = _read_covariance(problem, table, summary, settings.size, complete)
    with single_threaded():
        return _train(problem, units, settings, start, loop)


def _grown_size(settings: Settings, problem: SplineProblem, summary: DataSummary) -> int:
    """More rows reach further into the tails, and afford finer curves."""
    if settings.smoothing == np.inf:
        return settings.size
    wanted = round(settings.size * (summary.n_rows / len(summary.sample)) ** SIZE_GROWTH)
    most = min(MAX_GROWN_UNITS // sum(problem.widths), problem.grid.most_units)
    return max(settings.size, min(wanted, most))


def _read_covariance(
    problem: SplineProblem,
    table: Table,
    summary: DataSummary,
    size: int,
    complete: Completer | None,
) -> BasisCovariance:
    prepare = complete or _as_they_are
    basis = problem.grid.basis(size)
    if not summary.is_whole and (
        table.is_lazy or prefers_dense(table.n_rows, table.n_columns, size)
    ):
        moments = table.reduce(
            partial(_block_moments, basis, prepare, problem.device), Moments.plus
        )
        return problem.dense_covariance(moments, size)
    with single_threaded():
        return problem.basis_covariance(prepare(summary.all_rows(table), 0), size)


def _as_they_are(block: np.ndarray, start: int) -> np.ndarray:
    return block


def _block_moments(
    basis: Basis, prepare: Completer, device: torch.device, block: np.ndarray, start: int
) -> Moments:
    return measure(basis, prepare(block, start), device)


def _train(
    problem: SplineProblem,
    units: BasisCovariance,
    settings: Settings,
    start: Tensor,
    loop: TrainingLoop,
) -> NetworkFit:
    solver = problem.solver(units, settings, start, loop.tol, N_RESTARTS)
    layer = SplineLayer(problem.grid.basis(settings.size), solver.iterate.log_heights.cpu().numpy())
    module = PostNonlinearModule(layer, problem.widths, solver.iterate.solution.weights.clone())
    net, converged = loop.run(
        SplineNet, module, optimizer=SolverOptimizer, optimizer__solver=solver, lr=1.0
    )
    net.read_module()  # a callback may have restored earlier heights
    iterate = solver.iterate
    covariance = problem.standardised_covariance(units, iterate)
    return NetworkFit(
        curves=problem.standardised_curves(units, iterate),
        weights=iterate.standardised_weights.cpu().numpy(),
        covariance=covariance,
        ridge=choose_ridge(covariance, units.n_rows),
        history=net.plain_history(),
        converged=converged,
        hidden_size=settings.size,
        smoothing=float(settings.smoothing),
        prior=settings.prior,
        shrinkage=float(settings.shrinkage),
    )
