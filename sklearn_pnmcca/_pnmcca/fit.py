"""This module runs the steps of a PostNonlinearCCA fit.

It is imported only by `fit`, so that a saved model needs no torch. A "curve" is one column's fitted
transformation, and `spec` holds the estimator's parameters, resolved against the table.
"""

from typing import NamedTuple

from .._curves.fit import FittedCurves, fit_curves
from .._curves.network import Choice
from .._curves.spec import FitSpec
from .._data.training_set import TrainingSet
from .._heads.columns import ColumnsSample
from .._heads.components.fit import FittedComponents, fit_components
from .._heads.components.projection import Projection
from .._heads.regression.column_model import ColumnModel
from .._heads.regression.design import Layout
from .._selection.diagnostics import warn_of_overfitting, warn_of_unrelated_views
from .._utils.runtime import listed_rows, warn
from ..exceptions import DataWarning, WeakFitWarning
from .model import JointEmbedding, Model


class Fit(NamedTuple):
    """Hold the fitted model, and the intermediate results that give the estimator's attributes."""

    model: Model
    curves: FittedCurves
    components: FittedComponents


def fit_model(spec: FitSpec, data: TrainingSet) -> Fit:
    """Fit the curves and then the components, assemble the model, and warn of a weak fit."""
    fitted = fit_curves(spec, data)
    components = fit_components(fitted, spec, data)
    projection, joint = components.projection, _fit_joint(spec, data, components)
    model = Model(data.reader, projection, joint, _columns_sample(spec, data, fitted, projection))
    _warn_of_fit(spec, data, fitted.choice, components)
    return Fit(model, fitted, components)


def _columns_sample(
    spec: FitSpec, data: TrainingSet, fitted: FittedCurves, projection: Projection
) -> ColumnsSample:
    """Collect the rows and folds from which the regressions of columns are later fitted.

    Only rows that have at least two views are kept. The folds are those on which the curves were
    cross-validated, or new ones if they were not.
    """
    # The outlier detector already has the table of normal scores, so it need not be built again.
    detector = data.reader.cleaning.detector
    assert detector is not None
    rows = fitted.training.summary.paired
    splitter = fitted.training.splitter
    trained = fitted.choice.folds
    return ColumnsSample(
        rows,
        data.summary.marginals,
        ColumnModel(projection.curves, detector.table, projection.gaussian),
        Layout.of(data.reader.schema, data.summary),
        splitter,
        [each.split for each in trained] or splitter.regression_folds(rows),
        trained,
        data.plan.n_landmarks() * spec.interactions,
    )


def _fit_joint(
    spec: FitSpec, data: TrainingSet, components: FittedComponents
) -> JointEmbedding | None:
    """Fit the joint embedding, or return None if only the shared embedding was asked for.

    The joint embedding adds each view's principal components to the shared components. If y is the
    second view it gets none, because `transform` sees only X.
    """
    if spec.n_private is None:
        return None
    columns, spans = (
        components.projection.curves.weighted(components.sample),
        components.projection.spans,
    )
    views = [columns[:, span] for span in spans[: 1 if data.reader.schema.y_is_view else None]]
    return JointEmbedding.fit(views, components.correlations, spec.n_private, data.plan)


def _warn_of_fit(
    spec: FitSpec, data: TrainingSet, choice: Choice, components: FittedComponents
) -> None:
    """Warn of no shared component, down-weighted rows, unrelated views, and overfitting."""
    blocks = (
        f" Neighbouring rows resemble each other, so they were held out in blocks of "
        f"{data.splitter.block_size}. If they are independent, and only sorted, set block_size=1."
    )
    if not (spec.n_components or choice.sharing.n_confirmed or components.projection.interactions):
        warn(
            "With n_components='auto', no component agrees on held-out rows, so the views may "
            "share nothing. One component is fitted all the same."
            + (blocks if data.splitter.is_series else ""),
            WeakFitWarning,
        )
    if len(rows := components.discounted):
        warn(
            f"On {len(rows)} row(s) the views disagree grossly, so these count for less in the "
            f"fit: {listed_rows(rows)}; see discounted_rows_. Set outliers='keep' to give them "
            "their full weight.",
            DataWarning,
        )
    warn_of_unrelated_views(components.projection.takes_part, data.table.view_labels)
    shape = data.summary.n_rows_used, data.table.n_columns
    warn_of_overfitting(components.correlations, components.held_out, shape, not spec.n_components)
