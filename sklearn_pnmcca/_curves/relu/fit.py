"""This module fits the ReLU network of Lyu and Fu.

It scales the columns, starts each curve f at its column's normal scores, and then alternates
between gradient steps on the curves and solving for the views' linear maps B.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtri
from scipy.stats import rankdata

from ..._data.training_set import TrainingSet
from ..._io.rows import Rows
from ..._utils.plan import Plan
from ..._utils.runtime import check_memory, own_generator, single_threaded
from .. import training
from ..network import Choice, PostNonlinearModule
from ..reweighting import Reweighting
from ..spec import FitSpec
from ..spline import fit as spline
from .curves import ReluCurves, evaluate
from .layers import MAX_ROWS, draw_offsets, fit_layers, pass_through_layers
from .modules import ColumnAutoencoders
from .training import Alternation, ReluNet, SlackSolver, ridge_for

AUTO_HIDDEN_SIZE = 256  # hidden units per column, for hidden_size="auto"
START_RIDGE = 1e-5  # the ridge penalty in fitting the starting curves to the normal scores
DECODER_RIDGE = 1e-9  # the ridge penalty in fitting the decoders
# The momentum exceeds Adam's default, as overlapping hidden units give the loss long, flat valleys.
ADAM_BETAS = (0.97, 0.99)

to_module = ColumnAutoencoders


def check_size(spec: FitSpec, plan: Plan) -> None:
    """Check that the estimated memory of the fit is within `memory_limit`."""
    n_rows, n_columns, size = plan.n_rows, plan.n_columns, spec.hidden_size or AUTO_HIDDEN_SIZE
    n_deep, batch = spec.n_hidden_layers - 1, min(spec.batch_size, n_rows)
    n_numbers = (
        13 * n_rows * n_columns  # the columns, and embeddings that are no wider
        + 10 * n_columns**2  # the eigenproblem for B
        + 6 * n_columns * size * (6 + n_deep * size)  # weights, gradients and Adam's moments
        + 4 * size * min(n_rows, MAX_ROWS)  # one column's least squares
        + n_columns * batch * (12 + (size * (n_deep + 2) if n_deep else 0))
    )
    check_memory(
        8 * n_numbers,
        spec.memory_limit,
        f"The ReLU network on {n_rows} rows and {n_columns} columns, with hidden_size={size} and "
        f"n_hidden_layers={n_deep + 1},",
        "Select fewer columns or rows, or lower hidden_size, n_hidden_layers or batch_size.",
    )


def choose(spec: FitSpec, data: TrainingSet) -> Choice:
    """Choose the ReLU network's hidden size, ridge and components.

    Cross-validating this network would cost too much, so any test of the components and their views
    is left to the spline network.
    """
    automatic = replace(spec, hidden_size=None, prior=None, smoothing=None, shrinkage=None)
    weights = (
        np.ones(data.summary.n_rows_used) if data.table.weights is None else data.table.weights
    )
    return Choice(
        sharing=spline.choose(automatic, data).sharing
        if spec.needs_a_count
        else spec.untested_sharing,
        ridge=ridge_for(data.plan.n_columns * (weights @ weights) / weights.sum() ** 2),
        reweighting=Reweighting(data.table.widths),
        reported={"hidden_size": int(spec.hidden_size or AUTO_HIDDEN_SIZE)},
    )


def train(
    spec: FitSpec, data: TrainingSet, choice: Choice, validation: Rows | None
) -> tuple[ReluCurves, training.History]:
    """Train the encoders f, fit decoders that invert them, and return the curves and history."""
    rows, widths, rng = _usable_rows(data), data.table.widths, own_generator(spec.random_state)
    offsets = draw_offsets(choice.reported["hidden_size"], rng)
    solver = SlackSolver(widths, choice.sharing.n_components, rows.shares)
    with single_threaded():
        columns, start = _starting_curves(rows.cells, offsets, spec.n_hidden_layers, rng)
        weights = torch.zeros(sum(widths), choice.sharing.n_components, dtype=torch.float64)
        module = PostNonlinearModule(ColumnAutoencoders(start), widths, weights, [])
        on_device = torch.tensor(columns, device=spec.device)
        alternation = Alternation(on_device, solver, spec.reconstruction_weight, rng)
        starting_loss = float(alternation.update_slack(module.to(spec.device)))
        net = training.train(
            ReluNet,
            module,
            spec,
            data.summary.rows,
            validation,
            alternation=alternation,
            starting_loss=starting_loss,
            inner_iter=spec.inner_iter,
            tol=spec.tol,
            batch_size=spec.batch_size,
            lr=spec.learning_rate,
            optimizer=torch.optim.Adam,
            optimizer__fused=True,
            optimizer__betas=ADAM_BETAS,
        )
        # A callback may have restored earlier weights, so all else is derived from the encoders.
        trained = net.module_.curves.encoders.state_dict().items()
        curves = replace(start, encoders={name: each.cpu().numpy() for name, each in trained})
        return _with_decoders(_rising(curves, columns), columns, offsets), net.plain_history()


def _usable_rows(data: TrainingSet) -> Rows:
    """Return all rows that have any value, with each constant column set to its constant."""
    rows = data.summary.all_rows(data.table)
    rows, constants = rows.take(~np.isnan(rows.cells).all(axis=1)), data.summary.constants.values
    rows.cells[:, list(constants)] = list(constants.values())  # this fills an empty column too
    return rows


def _starting_curves(
    cells: np.ndarray, offsets: np.ndarray, n_hidden_layers: int, rng: np.random.Generator
) -> tuple[np.ndarray, ReluCurves]:
    """Return the standardised columns, (n_columns, n_rows), and the curves to start from.

    Each column gets median 0 and standard deviation 1. Its sign is chosen so that its mean is not
    below its median, which makes the fit the same for a negated column. Each curve starts at the
    column's smoothed normal scores, since a linear mixture of sources is roughly normal. `offsets`,
    from `draw_offsets`, places the hidden units' breakpoints.
    """
    centre = np.nanmedian(cells, axis=0)
    extremes = np.array([np.nanmin(cells, axis=0), np.nanmax(cells, axis=0)])
    peak = np.abs(extremes - centre).max(axis=0)
    varies = peak > 0
    bounded = (cells - centre) / np.where(varies, peak, 1.0)  # so that its squares are finite
    scale = np.where(varies, peak * np.nanstd(bounded, axis=0), 1.0)
    scale = np.where(np.nanmean(bounded, axis=0) < 0, -scale, scale)
    columns = np.ascontiguousarray(((cells - centre) / scale).T)
    ranks = rankdata(columns, axis=1, nan_policy="omit")
    scores = ndtri((ranks - 0.5) / np.sum(~np.isnan(columns), axis=1, keepdims=True))
    encoders = fit_layers(columns, scores, offsets, START_RIDGE)
    curves = ReluCurves(np.zeros((1, len(columns))), centre, scale, extremes, encoders, {})
    curves = _with_decoders(curves, columns, offsets)
    if n_hidden_layers > 1:
        encoders |= pass_through_layers(n_hidden_layers - 1, len(columns), len(offsets), rng)
    return columns, curves


def _rising(curves: ReluCurves, columns: np.ndarray) -> ReluCurves:
    """Return the curves, each signed to correlate positively with x. A constant column's is 0."""
    centred = columns - np.nanmean(columns, axis=1, keepdims=True)
    with_x = np.nansum(evaluate(curves.encoders, columns) * centred, axis=1)
    signs = np.where(with_x * np.sign(curves.scale) < 0, -1.0, 1.0)
    return curves.rescaled(0 * signs, signs * (curves.range[0] < curves.range[1]))


def _with_decoders(curves: ReluCurves, columns: np.ndarray, offsets: np.ndarray) -> ReluCurves:
    """Return the curves with decoders, fitted by least squares to invert the encoders."""
    undistorted = evaluate(curves.encoders, columns)
    return replace(curves, decoders=fit_layers(undistorted, columns, offsets, DECODER_RIDGE))
