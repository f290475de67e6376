"""A spline fit: settings from a sample of rows, one pass for the moments, then the solver."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._data.checks import most_components
from ..._data.covariance import MANY_COLUMNS, N_FACTORS, Covariance, FullCovariance
from ..._data.outliers import columns_with_rare_groups
from ..._data.splits import Splitter
from ..._data.summary import DataSummary
from ..._io.rows import Rows
from ..._io.table import Table, add_fields
from ..._runtime import GIB, check_memory, progress_bar, single_threaded, warn
from ..network import NetworkFit, PostNonlinearModule
from ..training import TrainingLoop
from .basis import Basis
from .cost import ALWAYS_DENSE, streams_moments, working_memory
from .curves import SplineCurves, SplineLayer
from .knots import KnotGrid
from .loss import BasisCovariance, Iterate
from .model_selection import SIZES, Options
from .moments import Moments, measure
from .problem import MAX_ITER, N_RESTARTS, TOL, Settings, SplineProblem
from .refit import Passes, Subspace, products, weighted_columns
from .sparse import sparse_weights
from .training import SolverOptimizer, SplineNet
from .tuning import Tuning, tune

__all__ = ["CURVES", "MAX_ITER", "TOL", "check_problem", "count", "fit_network"]

Prepare = Callable[[Rows], tuple[Rows, list[int]]]

CURVES = SplineCurves
SIZE_GROWTH = 0.15  # R grows as this power of the rows beyond the sample


def check_problem(table: Table, params: dict[str, Any]) -> None:
    size = SIZES[0] if params["hidden_size"] == "auto" else params["hidden_size"]
    is_size_to_blame = _memory(table, 1) <= params["memory_limit"] * GIB
    check_memory(
        _memory(table, size),
        params["memory_limit"],
        f"A fit of {table.n_rows:,} rows and {table.n_columns:,} columns with hidden_size={size}",
        f"Select fewer columns{', or lower hidden_size' * is_size_to_blame}.",
    )


def _memory(table: Table, size: int) -> float:
    return working_memory(table.n_rows, table.n_columns, min(size, table.n_rows))


def fit_network(
    table: Table,
    summary: DataSummary,
    params: dict[str, Any],
    loop: TrainingLoop,
    splitter: Splitter,
) -> NetworkFit:
    """In `params`, linear_columns is a mask of the columns and n_nonzero a count per view."""
    tuning = _tune(table, summary, params, loop, splitter)
    problem, settings = tuning.problem, tuning.settings
    prepare: Prepare = _as_they_are
    if tuning.reweighting is not None:
        limits = problem.grid.basis(settings.size).knots[:, [0, -1]].T
        prepare = partial(tuning.reweighting.for_training, limits)
    with single_threaded():
        sample, discordant = prepare(summary.rows)
    units, on_all_rows = None, summary.is_whole
    if not on_all_rows and streams_moments(table.n_rows, table.n_columns, settings.size):
        units, discordant = _streamed_covariance(problem, settings.size, table, prepare)
        on_all_rows = True
    with single_threaded():
        units = units or problem.basis_covariance(sample, settings.size)
        iterate, history, converged = _train(problem, units, settings, tuning.start, loop)
    curves, n_rows = problem.standardised_curves(units, iterate), units.n_rows
    weights = iterate.standardised_weights.cpu().numpy()
    is_sparse = problem.n_nonzero is not None
    if problem.n_nonzero is not None:
        columns = weighted_columns(curves, sample)
        weights = sparse_weights(
            columns, table.widths, problem.n_nonzero, weights, settings.shrinkage
        )

    covariance: Covariance
    if on_all_rows and table.n_columns <= MANY_COLUMNS:
        covariance = FullCovariance.of(problem.standardised_covariance(units, iterate), n_rows)
    else:
        if on_all_rows:
            times = partial(products, weighted_columns(curves, sample))
        else:
            passes = Passes(table, prepare)
            curves, n_rows, discordant = passes.standardised(curves)
            times = partial(passes.times, curves)
        axes = iterate.solution.cca.leading_axes(max(N_FACTORS, 2 * problem.n_components))
        subspace = Subspace(times, axes, weights)
        if not is_sparse:
            weights = subspace.best_weights(problem.n_components, settings.shrinkage)
        covariance = subspace.covariance(weights, n_rows)
    return NetworkFit(
        curves=curves,
        weights=weights,
        covariance=covariance,
        history=history,
        converged=converged,
        hidden_size=settings.size,
        smoothing=float(settings.smoothing),
        prior=settings.prior,
        shrinkage=float(settings.shrinkage),
        is_sparse=is_sparse,
        is_exact=tuning.reweighting is None and table.weights is None,
        discounted=table.row_number(np.array(discordant, dtype=int)),
        cv_results=tuning.cv_results,
        held_out=tuning.held_out,
        folds=tuning.folds,
    )


def count(
    table: Table,
    summary: DataSummary,
    params: dict[str, Any],
    loop: TrainingLoop,
    splitter: Splitter,
) -> int:
    """The number of components, for a network that cannot afford to train on folds."""
    automatic = dict.fromkeys(("hidden_size", "prior", "smoothing", "shrinkage"), "auto")
    return _tune(table, summary, params | automatic, loop, splitter).problem.n_components


def _tune(
    table: Table,
    summary: DataSummary,
    params: dict[str, Any],
    loop: TrainingLoop,
    splitter: Splitter,
) -> Tuning:
    """With the hidden size of the final training among the settings."""
    is_linear = is_fixed = params["linear_columns"]
    if params["prior"] == "auto":  # ranks would close the gap that sets a rare group apart
        is_linear = is_fixed | columns_with_rare_groups(summary.marginals, table, summary.sample)
    grid, counts = KnotGrid(summary.marginals, is_linear), params["n_components"] == "auto"
    options = Options.of(
        params, grid, most_components(table, summary) if counts else 0, summary.n_independent
    )
    n_nonzero = None if params["n_nonzero"] == list(table.widths) else params["n_nonzero"]
    problem = SplineProblem(
        grid, table.widths, options.n_components[0], loop.device, is_fixed, n_nonzero
    )
    limit = params["memory_limit"] * GIB
    affordable = [size for size in options.size if _memory(table, size) <= limit]
    options.size = affordable or options.size[:1]
    with single_threaded(), progress_bar(loop.verbose, "Choosing settings") as tick:
        tuning = tune(problem, summary, options, splitter, params["outliers"] == "auto", tick)
    if counts and not tuning.has_agreement:
        warn(
            "With n_components='auto', no component agrees on held-out rows, so the views may "
            "share nothing. One component is fitted all the same."
        )
    is_given = len(options.size) == 1
    size = options.size[0] if is_given else _grown_size(tuning.settings, tuning.problem, summary)
    return replace(tuning, settings=tuning.settings.but(size=size))


def _grown_size(settings: Settings, problem: SplineProblem, summary: DataSummary) -> int:
    """More rows reach further into the tails, and afford finer curves."""
    if settings.smoothing == np.inf:
        return settings.size
    wanted = round(settings.size * (summary.n_paired_rows / len(summary.sample)) ** SIZE_GROWTH)
    most = min(ALWAYS_DENSE // sum(problem.widths), problem.grid.most_units)
    return max(settings.size, min(wanted, most))


def _as_they_are(block: Rows) -> tuple[Rows, list[int]]:
    return block, []


def _streamed_covariance(
    problem: SplineProblem, size: int, table: Table, prepare: Prepare
) -> tuple[BasisCovariance, list[int]]:
    """Over the whole table; and the discordant rows."""
    moments, discordant = table.reduce(
        partial(_block_moments, problem.grid.basis(size), prepare, problem.device),
        lambda first, second: (add_fields(first[0], second[0]), first[1] + second[1]),
    )
    return problem.dense_covariance(moments, size), discordant


def _block_moments(
    basis: Basis, prepare: Prepare, device: torch.device, block: Rows
) -> tuple[Moments, list[int]]:
    rows, discordant = prepare(block)
    return measure(basis, rows, device), discordant


def _train(
    problem: SplineProblem,
    units: BasisCovariance,
    settings: Settings,
    start: Tensor,
    loop: TrainingLoop,
) -> tuple[Iterate, list[dict[str, Any]], bool]:
    """Where the solver ends, its history, and whether it converged."""
    solver = problem.solver(units, settings, start, loop.tol, N_RESTARTS)
    layer = SplineLayer(problem.grid.basis(settings.size), solver.iterate.log_heights.cpu().numpy())
    module = PostNonlinearModule(layer, problem.widths, solver.iterate.solution.weights.clone())
    net, converged = loop.run(
        SplineNet, module, optimizer=SolverOptimizer, optimizer__solver=solver, lr=1.0
    )
    net.read_module()  # a callback may have restored earlier heights
    return solver.iterate, net.plain_history(), converged
