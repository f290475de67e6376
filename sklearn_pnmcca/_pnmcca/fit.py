"""A fit, step by step. It is imported only to fit, so that a saved model needs no torch."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from .._data.units import with_units
from .._diagnostics import warn_of_overfitting, warn_of_unrelated_views
from .._inputs import TrainingSet
from .._io.rows import Rows
from .._runtime import listed_rows, warn
from ..exceptions import DataWarning, WeakFitWarning
from .callbacks import needs_validation_rows
from .finish import Finished, finish
from .model import JointEmbedding, Model
from .network import Choice, InteractionLayer, PostNonlinearModule, on_cpu_by_default
from .prediction.evidence import Evidence
from .relu import fit as relu
from .spec import FitSpec
from .spline import fit as spline
from .spline.curves import SplineCurves
from .training import History

# Each has check_size, choose, train and to_module.
NETWORKS: dict[str, Any] = {"spline": spline, "relu": relu}
VALIDATION_STRIDE = 5


class Fit(NamedTuple):
    model: Model
    choice: Choice
    history: History
    finished: Finished


def fit_model(spec: FitSpec, data: TrainingSet) -> Fit:
    network = NETWORKS[spec.network]
    network.check_size(spec, data.plan)  # again, as whole numbers may have proved to be levels
    training, validation = _hold_out_for_callbacks(spec, data)
    with on_cpu_by_default():
        choice = network.choose(spec, training)
        curves, history = network.train(spec, training, choice, validation)
        finished = finish(curves, choice, spec, training, data)
    evidence = Evidence.of(data.summary, training, choice.folds, finished.projection.curves)
    evidence.n_landmarks = data.plan.n_landmarks() * spec.interactions
    model = Model(data.reader, finished.projection, _joint(spec, data, finished), evidence)
    _warn_of_fit(spec, data, choice, finished)
    return Fit(model, choice, history, finished)


@on_cpu_by_default()
def to_module(model: Model) -> PostNonlinearModule:
    projection = model.projection
    network = spline if isinstance(projection.curves, SplineCurves) else relu
    curves, weights = network.to_module(projection.curves), np.hstack(projection.components()).T
    terms = model.reader.cleaning.terms
    module = PostNonlinearModule(curves, projection.widths, torch.tensor(weights), terms)
    module.effects = torch.tensor(projection.curves.effects)
    module.offsets = torch.tensor(projection.view_mean / projection.view_scale)[:, None]
    for view, term in enumerate(projection.interactions):
        if term is not None:
            module.interactions[str(view)] = InteractionLayer(term, projection.view_scale[view])
    return module


def _hold_out_for_callbacks(spec: FitSpec, data: TrainingSet) -> tuple[TrainingSet, Rows | None]:
    """What is left to train on, and every fifth unit if a callback needs it."""
    if not needs_validation_rows(spec.callbacks):
        return data, None
    table, summary = data.table, data.summary
    rows = summary.rows if summary.is_whole else with_units(table.load(), summary.block_size)[0]
    held = rows.unit_numbers % VALIDATION_STRIDE == VALIDATION_STRIDE - 1
    try:
        if held.sum() < 2:
            n_units = rows.unit_numbers.max() + 1
            raise ValueError(f"{n_units} rows, groups or blocks are too few to validate on.")
        rest = replace(table, units=rows.units).take(np.flatnonzero(~held))
        return data.part(rest, spec.n_components or 1), rows.take(held)
    except ValueError as error:
        raise ValueError(
            "A callback monitors 'valid_loss', so every fifth row is held out, and then: "
            f"{error} Or monitor 'train_loss'."
        ) from error


def _joint(spec: FitSpec, data: TrainingSet, finished: Finished) -> JointEmbedding | None:
    if spec.n_private is None:
        return None
    columns, spans = finished.projection.curves.weighted(finished.sample), finished.projection.spans
    views = [columns[:, span] for span in spans[: 1 if data.reader.schema.y_is_view else None]]
    return JointEmbedding.fit(views, finished.correlations, spec.n_private, data.plan)


def _warn_of_fit(spec: FitSpec, data: TrainingSet, choice: Choice, finished: Finished) -> None:
    if not (spec.n_components or choice.n_real or finished.projection.interactions):
        warn(
            "With n_components='auto', no component agrees on held-out rows, so the views may "
            "share nothing. One component is fitted all the same.",
            WeakFitWarning,
        )
    if len(rows := finished.discounted):
        warn(
            f"On {len(rows)} row(s) the views disagree grossly, so these count for less in the "
            f"fit: {listed_rows(rows)}; see discounted_rows_. Set outliers='keep' to give them "
            "their full weight.",
            DataWarning,
        )
    if finished.held_out is not None:
        warn_of_unrelated_views(finished.held_out, data.table.view_labels)
    shape = data.summary.n_rows_used, data.table.n_columns
    warn_of_overfitting(finished.correlations, finished.held_out, *shape)
