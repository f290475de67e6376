"""Fitting the paper's network: scale the columns, start, alternate, and standardise."""

from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from scipy.stats import rankdata

from ..._data.covariance import FullCovariance
from ..._data.splits import Splitter
from ..._data.summary import DataSummary
from ..._io.rows import Rows
from ..._io.table import Table
from ..._runtime import check_memory, own_generator, single_threaded
from ..network import NetworkFit, PostNonlinearModule, State
from ..training import TrainingLoop
from .curves import ReluCurves
from .layers import MAX_ROWS, draw_offsets, fit_layers, pass_through_layers
from .modules import ColumnAutoencoders, ColumnNetworks, with_prefix
from .slack import SlackSolver
from .training import Alternation, ReluNet

MAX_ITER = 100
TOL = 0.02
CURVES = ReluCurves

AUTO_HIDDEN_SIZE = 256
START_RIDGE = 1e-5
DECODER_RIDGE = 1e-9
# More momentum than Adam's default, as the units overlap and leave the loss long, flat valleys.
ADAM_BETAS = (0.97, 0.99)


def check_problem(table: Table, params: dict[str, Any]) -> None:
    for name in ("cv", "covariates", "linear_columns", "n_nonzero"):
        if params[name] is not None:
            raise ValueError(f"network='relu' takes no {name}. Leave {name}=None, or use 'spline'.")
    count = sorted(table.widths)[-2] if params["n_components"] == "auto" else params["n_components"]
    n_rows, n_columns, size = table.n_rows, table.n_columns, _hidden_size(params)
    n_deep, batch = params["n_hidden_layers"] - 1, min(params["batch_size"], n_rows)
    n_numbers = (
        n_rows * (10 * n_columns + 3 * len(table.widths) * count)
        + 10 * n_columns**2  # the eigenproblem for B
        + 6 * n_columns * size * (6 + n_deep * size)  # weights, gradients and Adam's moments
        + 4 * size * min(n_rows, MAX_ROWS)  # one column's least squares
        + n_columns * batch * (12 + (size * (n_deep + 2) if n_deep else 0))
    )
    check_memory(
        8 * n_numbers,
        params["memory_limit"],
        f"The ReLU network on {n_rows} rows and {n_columns} columns, with hidden_size={size} and "
        f"n_hidden_layers={n_deep + 1},",
        "Select fewer columns or rows, or lower hidden_size, n_hidden_layers or batch_size.",
    )


def fit_network(
    table: Table,
    summary: DataSummary,
    params: dict[str, Any],
    loop: TrainingLoop,
    splitter: Splitter,
) -> NetworkFit:
    rows = _usable_rows(table, summary)
    columns, scaling = _scale_columns(rows.cells)
    rng = own_generator(params["random_state"])
    offsets = draw_offsets(_hidden_size(params), rng)
    solver = SlackSolver(table.widths, params["n_components"], rows.shares)
    with single_threaded():
        start = _starting_layers(columns, offsets, params["n_hidden_layers"], rng)
        weights = torch.zeros(table.n_columns, params["n_components"], dtype=torch.float64)
        module = PostNonlinearModule(ColumnAutoencoders(scaling | start), table.widths, weights)
        alternation = Alternation(
            torch.tensor(columns, device=loop.device), solver, params["reconstruction_weight"], rng
        )
        starting_loss = float(alternation.update_slack(module.to(loop.device)))
        net, converged = loop.run(
            ReluNet,
            module,
            alternation=alternation,
            starting_loss=starting_loss,
            inner_iter=params["inner_iter"],
            tol=loop.tol,
            batch_size=params["batch_size"],
            lr=params["learning_rate"],
            optimizer=torch.optim.Adam,
            optimizer__fused=True,
            optimizer__betas=ADAM_BETAS,
        )
        # A callback may have restored earlier weights, so all else is derived from f anew.
        trained = {name: each.cpu().numpy() for name, each in module.curves.state_dict().items()}
        curves, correlation = _standardised_curves(
            scaling | trained, columns, alternation.undistorted(module), solver, offsets
        )
        return NetworkFit(
            curves=curves,
            weights=solver.weights(correlation),
            covariance=FullCovariance.of(correlation, solver.n_rows),
            history=net.plain_history(),
            converged=converged,
            hidden_size=len(offsets),
        )


def _hidden_size(params: dict[str, Any]) -> int:
    return AUTO_HIDDEN_SIZE if params["hidden_size"] == "auto" else int(params["hidden_size"])


def _usable_rows(table: Table, summary: DataSummary) -> Rows:
    rows = summary.all_rows(table)
    rows = rows.take(~np.isnan(rows.cells).all(axis=1))
    for column in np.flatnonzero(summary.is_scant):
        rows.cells[:, column] = summary.marginals[column].values[0]
    return rows


def _scale_columns(rows: np.ndarray) -> tuple[np.ndarray, State]:
    """The columns, (n_columns, n_rows), with median 0 and deviation 1; and how to get there.

    Each is turned so that it leans right, which makes the fit the same for a negated column.
    """
    centre = np.nanmedian(rows, axis=0)
    extremes = np.array([np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)])
    peak = np.abs(extremes - centre).max(axis=0)
    varies = peak > 0
    bounded = (rows - centre) / np.where(varies, peak, 1.0)  # so that its squares are finite
    scale = np.where(varies, peak * np.nanstd(bounded, axis=0), 1.0)
    scale = np.where(np.nanmean(bounded, axis=0) < 0, -scale, scale)
    columns = np.ascontiguousarray(((rows - centre) / scale).T)
    return columns, {"centre": centre, "scale": scale, "range": extremes}


def _starting_layers(
    columns: np.ndarray, offsets: np.ndarray, n_hidden_layers: int, rng: np.random.Generator
) -> State:
    """f starts at each column's smoothed normal scores, since a mixture is roughly normal."""
    ranks = rankdata(columns, axis=1, nan_policy="omit")
    scores = ndtri((ranks - 0.5) / np.sum(~np.isnan(columns), axis=1, keepdims=True))
    encoders = fit_layers(columns, scores, offsets, START_RIDGE)
    with torch.no_grad():
        undistorted = ColumnNetworks(encoders)(torch.from_numpy(columns)).numpy()
    decoders = fit_layers(undistorted, columns, offsets, DECODER_RIDGE)
    if n_hidden_layers > 1:
        encoders |= pass_through_layers(n_hidden_layers - 1, len(columns), len(offsets), rng)
    return with_prefix("encoders.", encoders) | with_prefix("decoders.", decoders)


def _standardised_curves(
    state: State,
    columns: np.ndarray,
    undistorted: np.ndarray,
    solver: SlackSolver,
    offsets: np.ndarray,
) -> tuple[ReluCurves, np.ndarray]:
    """Standardise each f, turn it to rise with x and refit its decoder; also their correlations."""
    mean, deviation, correlation = solver.moments(undistorted)
    centred = (undistorted - mean).T
    with_x = np.nansum(centred * (columns - np.nanmean(columns, axis=1, keepdims=True)), axis=1)
    signs = np.where(with_x * np.sign(state["scale"]) < 0, -1.0, 1.0)
    gain = (signs * (np.diag(correlation) > 0) / deviation)[:, None]
    outputs = {
        "encoders.output_weight": gain * state["encoders.output_weight"],
        "encoders.output_bias": gain * (state["encoders.output_bias"] - mean[:, None]),
    }
    decoders = with_prefix("decoders.", fit_layers(gain * centred, columns, offsets, DECODER_RIDGE))
    return ReluCurves(state | outputs | decoders), correlation * np.outer(signs, signs)
