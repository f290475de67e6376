"""A spline fit: settings from a sample of rows, one pass for the moments, then the solver."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._data.checks import most_components
from ..._data.missing import choose_ridge
from ..._data.outliers import columns_with_rare_groups
from ..._data.splits import Splitter
from ..._data.summary import DataSummary
from ..._io.rows import Rows
from ..._io.table import Table
from ..._runtime import MEMORY_LIMIT, check_memory, progress_bar, single_threaded, warn
from ..network import NetworkFit, PostNonlinearModule
from ..training import TrainingLoop
from .basis import Basis, KnotGrid
from .cost import ALWAYS_DENSE, prefers_dense, working_memory
from .curves import SplineCurves, SplineLayer
from .loss import BasisCovariance
from .model_selection import SIZES, Options
from .moments import Moments, measure
from .problem import MAX_ITER, N_RESTARTS, TOL, Settings, SplineProblem
from .reweighting import Reweighting
from .training import SolverOptimizer, SplineNet
from .tuning import tune

__all__ = ["CURVES", "MAX_ITER", "TOL", "check_problem", "fit_network"]

Prepare = Callable[[Rows], tuple[Rows, int]]

CURVES = SplineCurves
SIZE_GROWTH = 0.15  # R grows as this power of the rows beyond the sample


def check_problem(table: Table, params: dict[str, Any]) -> None:
    size = SIZES[0] if params["hidden_size"] == "auto" else params["hidden_size"]
    check_memory(
        _memory(table, size),
        f"A fit of {table.n_rows:,} rows and {table.n_columns:,} columns with hidden_size={size}",
        "Select fewer columns, or lower hidden_size.",
    )


def _memory(table: Table, size: int) -> float:
    return working_memory(table.n_rows, table.n_columns, min(size, table.n_rows), table.is_lazy)


def fit_network(
    table: Table,
    summary: DataSummary,
    params: dict[str, Any],
    loop: TrainingLoop,
    splitter: Splitter,
) -> NetworkFit:
    is_linear = is_fixed = params["linear_columns"]
    if params["prior"] == "auto":  # ranks would close the gap that sets a rare group apart
        is_linear = is_fixed | columns_with_rare_groups(summary.marginals, table, summary.sample)
    grid = KnotGrid(summary.marginals, is_linear)
    most = most_components(table, summary) if params["n_components"] == "auto" else 0
    options = Options.of(params, grid.most_units, most)
    problem = SplineProblem(grid, table.widths, options.n_components[0], loop.device, is_fixed)
    affordable = [size for size in options.size if _memory(table, size) <= MEMORY_LIMIT]
    options.size = affordable or options.size[:1]
    with single_threaded(), progress_bar(loop.verbose, "Choosing settings") as tick:
        tuning = tune(problem, summary, options, splitter, params["outliers"] == "auto", tick)
    problem = tuning.problem
    if params["n_components"] == "auto" and not tuning.has_agreement:
        warn(
            "With n_components='auto', no component agrees on held-out rows, so the views may "
            "share nothing. One component is fitted all the same."
        )
    size = (
        options.size[0]
        if len(options.size) == 1
        else _grown_size(tuning.settings, problem, summary)
    )
    units, n_discordant = _read_covariance(problem, table, summary, size, tuning.reweighting)
    if n_discordant:
        warn(
            f"On {n_discordant} row(s) the views disagree grossly, so these count for less in the "
            "fit. Set outliers='keep' to give them their full weight."
        )
    with single_threaded():
        fit = _train(problem, units, tuning.settings.but(size=size), tuning.start, loop)
    return replace(fit, cv_results=tuning.cv_results, held_out=tuning.held_out)


def _grown_size(settings: Settings, problem: SplineProblem, summary: DataSummary) -> int:
    """More rows reach further into the tails, and afford finer curves."""
    if settings.smoothing == np.inf:
        return settings.size
    wanted = round(settings.size * (summary.n_paired_rows / len(summary.sample)) ** SIZE_GROWTH)
    most = min(ALWAYS_DENSE // sum(problem.widths), problem.grid.most_units)
    return max(settings.size, min(wanted, most))


def _read_covariance(
    problem: SplineProblem,
    table: Table,
    summary: DataSummary,
    size: int,
    reweighting: Reweighting | None,
) -> tuple[BasisCovariance, int]:
    """The basis's covariance over the whole table, and the number of discordant rows."""
    prepare: Prepare
    basis, prepare = problem.grid.basis(size), _as_they_are
    if reweighting is not None:
        prepare = partial(reweighting.for_training, basis.knots[:, [0, -1]].T)
    if not summary.is_whole and (
        table.is_lazy or prefers_dense(table.n_rows, table.n_columns, size)
    ):
        moments, n_discordant = table.reduce(
            partial(_block_moments, basis, prepare, problem.device),
            lambda first, second: (first[0].plus(second[0]), first[1] + second[1]),
        )
        return problem.dense_covariance(moments, size), n_discordant
    with single_threaded():
        rows, n_discordant = prepare(summary.all_rows(table))
        return problem.basis_covariance(rows, size), n_discordant


def _as_they_are(block: Rows) -> tuple[Rows, int]:
    return block, 0


def _block_moments(
    basis: Basis, prepare: Prepare, device: torch.device, block: Rows
) -> tuple[Moments, int]:
    rows, n_discordant = prepare(block)
    return measure(basis, rows, device), n_discordant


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
