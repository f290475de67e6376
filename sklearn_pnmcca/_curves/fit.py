"""This module fits the curves: it has a network choose its settings, and then trains it."""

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

# Each network is a module that provides check_size, choose, train and to_module.
NETWORKS: dict[str, Any] = {"spline": spline, "relu": relu}
VALIDATION_STRIDE = 5  # one cluster of dependent rows in this many is held out for callbacks


class FittedCurves(NamedTuple):
    """Hold the fitted curves, with the choices, training set and history that led to them."""

    curves: Curves
    choice: Choice  # the settings, the row weights, and the folds with the curves of each
    training: TrainingSet  # all of the data, less any rows that were held out for a callback
    history: History


def fit_curves(spec: FitSpec, data: TrainingSet) -> FittedCurves:
    """Choose the settings of the network that `spec` names, and train its curves."""
    network = NETWORKS[spec.network]
    # The size is checked again, as a covariate of whole numbers may have proved to be categorical.
    network.check_size(spec, data.plan)
    training, validation = _hold_out_for_callbacks(spec, data)
    with on_cpu_by_default():
        choice = network.choose(spec, training)
        curves, history = network.train(spec, training, choice, validation)
    return FittedCurves(curves, choice, training, history)


def _hold_out_for_callbacks(spec: FitSpec, data: TrainingSet) -> tuple[TrainingSet, Rows | None]:
    """Return the training set and, if a callback needs them, the validation rows.

    The validation rows are every fifth cluster of dependent rows.
    """
    if not needs_validation_rows(spec.callbacks):
        return data, None
    table, summary = data.table, data.summary
    rows = summary.rows if summary.is_whole else with_clusters(table.load(), summary.block_size)[0]
    held_out = rows.cluster_numbers % VALIDATION_STRIDE == VALIDATION_STRIDE - 1
    try:
        if held_out.sum() < 2:
            n_clusters = rows.cluster_numbers.max() + 1
            raise ValueError(f"{n_clusters} rows, groups or blocks are too few to validate on.")
        rest = replace(table, clusters=rows.clusters).take(np.flatnonzero(~held_out))
        return data.part(rest, spec.n_components or 1), rows.take(held_out)
    except ValueError as error:
        raise ValueError(
            "A callback monitors 'valid_loss', so every fifth row is held out, and then: "
            f"{error} Or monitor 'train_loss'."
        ) from error
