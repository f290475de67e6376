"""Fitting the curves, with the folds on which their settings were chosen."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._data.clusters import with_clusters
from .._data.training_set import TrainingSet
from .._io.rows import Rows
from .callbacks import needs_validation_rows
from .curves import Curves
from .network import Choice, on_cpu_by_default
from .relu import fit as relu
from .spec import FitSpec
from .spline import fit as spline
from .training import History

# Each has check_size, choose, train and to_module.
NETWORKS: dict[str, Any] = {"spline": spline, "relu": relu}
VALIDATION_STRIDE = 5


class FittedCurves(NamedTuple):
    """What the heads are fitted on."""

    curves: Curves
    choice: Choice  # the settings, the rows' weights, and the folds with each one's own curves
    training: TrainingSet  # all of the data, unless a callback has had rows held out
    history: History


def fit_curves(spec: FitSpec, data: TrainingSet) -> FittedCurves:
    network = NETWORKS[spec.network]
    network.check_size(spec, data.plan)  # again, as whole numbers may have proved to be levels
    training, validation = _hold_out_for_callbacks(spec, data)
    with on_cpu_by_default():
        choice = network.choose(spec, training)
        curves, history = network.train(spec, training, choice, validation)
    return FittedCurves(curves, choice, training, history)


def _hold_out_for_callbacks(spec: FitSpec, data: TrainingSet) -> tuple[TrainingSet, Rows | None]:
    """What is left to train on, and every fifth unit if a callback needs it."""
    if not needs_validation_rows(spec.callbacks):
        return data, None
    table, summary = data.table, data.summary
    rows = summary.rows if summary.is_whole else with_clusters(table.load(), summary.block_size)[0]
    held = rows.cluster_numbers % VALIDATION_STRIDE == VALIDATION_STRIDE - 1
    try:
        if held.sum() < 2:
            n_clusters = rows.cluster_numbers.max() + 1
            raise ValueError(f"{n_clusters} rows, groups or blocks are too few to validate on.")
        rest = replace(table, clusters=rows.clusters).take(np.flatnonzero(~held))
        return data.part(rest, spec.n_components or 1), rows.take(held)
    except ValueError as error:
        raise ValueError(
            "A callback monitors 'valid_loss', so every fifth row is held out, and then: "
            f"{error} Or monitor 'train_loss'."
        ) from error
