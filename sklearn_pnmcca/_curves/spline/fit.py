"""This module fits the spline network.

The settings are chosen on the sample, which is the whole table or, if that is large, a random
subset of its rows. The covariance of the spline basis functions is then measured in one pass, and
the solver trains the curves on it.
"""

from dataclasses import replace

import numpy as np
import torch

from ..._data.training_set import TrainingSet
from ..._io.rows import Rows
from ..._utils.plan import Plan
from ..._utils.runtime import GIB, check_memory, progress_bar, single_threaded
from .. import training
from ..network import PostNonlinearModule
from ..spec import FitSpec
from .basis import Basis
from .curves import SplineCurves
from .knots import PRIORS
from .loss import BasisCovariance
from .model_selection import SIZES
from .moments import Moments, measure
from .training import SolverOptimizer, SplineLayer, SplineNet
from .tuning import SplineChoice, tune

GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples, modulo 1, fill the unit interval evenly


def check_size(spec: FitSpec, plan: Plan) -> None:
    """Check that the estimated memory of the fit is within `memory_limit`."""
    size = spec.hidden_size or SIZES[0]
    is_size_to_blame = plan.spline_bytes(1) <= spec.memory_limit * GIB
    effects = f", {sum(plan.n_effects):,} effects of covariates" * bool(plan.n_effects)
    check_memory(
        plan.spline_bytes(size) + spec.interactions * plan.kernel_bytes(spec.n_views),
        spec.memory_limit,
        f"A fit of {plan.n_rows:,} rows{effects} and {plan.n_columns:,} columns with "
        f"hidden_size={size}",
        f"Select fewer columns{' or levels' * bool(effects)}"
        f"{', or lower hidden_size' * is_size_to_blame}.",
    )


def choose(spec: FitSpec, data: TrainingSet) -> SplineChoice:
    """Choose the spline network's settings, components and row weights on the sample."""
    with single_threaded(), progress_bar(spec.verbose, "Choosing settings") as tick:
        return tune(spec, data, tick)


def train(
    spec: FitSpec, data: TrainingSet, choice: SplineChoice, validation: Rows | None
) -> tuple[SplineCurves, training.History]:
    """Train the curves with the chosen settings, and return them and the history."""
    problem, settings, basis_covariance = (
        choice.problem,
        choice.settings,
        _final_covariance(data, choice),
    )
    with single_threaded():
        solver = problem.solver(basis_covariance, settings, choice.start, spec.tol, len(PRIORS))
        start, terms = solver.iterate, data.reader.cleaning.terms
        layer = SplineLayer(problem.grid.basis(settings.size), start.log_heights)
        weights = torch.tensor(start.standardised_weights)
        module = PostNonlinearModule(layer, problem.widths, weights, terms)
        module.takes_part = torch.tensor(problem.sharing.takes_part)[:, None]
        optimiser = {"optimizer": SolverOptimizer, "optimizer__solver": solver, "lr": 1.0}
        net = training.train(SplineNet, module, spec, data.summary.rows, validation, **optimiser)
        net.read_module()  # a callback may have restored earlier heights
    return problem.curves(solver.iterate.log_heights), net.plain_history()


def to_module(curves: SplineCurves) -> SplineLayer:
    """Return a torch layer that computes these fitted curves."""
    layer = SplineLayer(Basis(curves.knots, curves.log_heights.shape[1]), curves.log_heights)
    layer.mean, layer.inverse_scale = map(torch.tensor, (curves.mean, curves.inverse_scale))
    return layer


def _final_covariance(data: TrainingSet, choice: SplineChoice) -> BasisCovariance:
    """Return the covariance of the basis functions, on which the final curves are trained.

    It is summed over the table, or over a fraction of its rows if it is wide, when
    `Plan.streams_moments` allows. Otherwise, and if the curves are not to be trained, it is that of
    the sample.
    """
    problem, size = choice.problem, choice.settings.size
    basis = problem.grid.basis(size)
    ends = basis.knots[:, [0, -1]].T
    stays_at_prior = choice.settings.smoothing == np.inf
    plan = replace(data.plan, n_rows=data.summary.n_paired_rows)
    if not stays_at_prior and plan.streams_moments(size):

        def moments(rows: Rows) -> Moments:
            if (share := plan.streamed_share) < 1:
                # This subsample is even, and has no period that could match one in the data.
                rows = rows.take(rows.positions * GOLDEN_RATIO % 1 < share)
            return measure(basis, rows, problem.device)

        total = choice.reweighting.sum_over(data.table, ends, moments)[0]
        return problem.dense_covariance(total, size)
    with single_threaded():
        sample = choice.reweighting.sample(ends, data.summary)[0]
        return problem.basis_covariance(sample, size, stays_at_prior)
