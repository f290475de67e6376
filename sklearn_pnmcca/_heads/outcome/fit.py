"""This module fits the model of a classifier or a regressor.

The model rests on one ridge regression, with a penalty for each view and family of features. Its
targets are the class indicators, or a numeric outcome's values and normal scores. The signature is
the set of columns that are selected for prediction.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._data.marginals import marginals_of
from ..._data.training_set import TrainingSet
from ..._io.rows import Rows
from ..._math.linalg import observed_means, sign_of_largest, unit_columns
from ..._utils.runtime import Tick, one_blas_thread, warn
from ...exceptions import WeakFitWarning
from ..regression.conditional import Conditional
from ..regression.cross_validation import CrossValidated, Fold, held_out_rows, held_out_targets
from ..regression.design import shapes_per_column
from ..regression.numbers import Means
from .classes import fit_probabilities, fit_view_classifiers
from .components import OutcomeComponents, agree, linear_part, principal_contrasts, standardised
from .folds import Folds
from .model import OutcomeModel
from .probabilities import Probabilities
from .targets import Numbers
from .training import OutcomeSpec, Training

MOST_COMPONENTS = 20  # the most components that "auto" gives


class OutcomeFit(NamedTuple):
    """Hold the fitted model, and the statistics that the estimator reports about it."""

    model: OutcomeModel
    weights: np.ndarray  # (n_components, n_columns): linear weights; 0 outside the signature
    loadings: np.ndarray  # (n_components, n_columns): the correlations with every column
    interaction_share: np.ndarray  # the fraction of each component's variance that is not linear
    counts: list[int]  # the number of each view's columns in the signature
    n_shapes: int  # the number of cosine features per column, which fit non-monotone effects


@one_blas_thread()
def fit_outcome(spec: OutcomeSpec, data: TrainingSet, tick: Tick) -> OutcomeFit:
    """Fit the predictor of the outcome and its components.

    `spec` holds the estimator's settings, and `tick` is called to show progress. If `spec.factors`
    gives the multipliers of the ridge penalties, only the components are fitted.
    """
    training = Training(spec, data)
    folds = training.folds()
    fitted = folds.least_squares(data.plan, not spec.has_classes, factors=spec.factors, tick=tick)
    predictor: Conditional | Probabilities | None = None
    by_view = None
    if spec.factors is None and isinstance(training.kind, Numbers):
        predictor = _conditional(training, training.kind, folds, fitted)
    elif spec.factors is None:
        predictor = fit_probabilities(training, folds, fitted, folds.logistic(fitted))[0]
        by_view = fit_view_classifiers(training, folds, fitted.factors)

    rows, reading, final = training.rows, folds.readings[-1], folds.final
    columns = np.nan_to_num(training.curves_for(final.split).adjusted(rows))
    components = _components(training, folds, fitted)
    components, loadings = _oriented(training, components, final.features, columns)
    weights = np.zeros(loadings.shape)
    weights[:, reading.columns], share = linear_part(components, folds.rows, final.features)
    highest_in = None
    if spec.has_classes:
        shares = training.targets * rows.shares[:, None]
        highest_in = (columns.T @ shares / shares.sum(axis=0).clip(min=1e-300)).argmax(axis=1)

    schema, is_read = data.reader.schema, np.isin(np.arange(columns.shape[1]), reading.columns)
    reader = data.reader.take(is_read)
    if predictor is not None and reader.cleaning.detector is not None:
        given = data.summary.by_content
        given = given.with_cells(given.cells[:, is_read])
        reader.cleaning.detector.learn_batches(given, data.summary.block_size)
    model = OutcomeModel(
        reader, components, training.kind, predictor, is_read, fitted.factors, highest_in, by_view
    )
    counts = [len({*view} & {*schema.positions[is_read]}) for view in schema.views]
    n_shapes = spec.n_shapes or shapes_per_column(len(reading.columns))
    return OutcomeFit(model, weights, loadings, share, counts, n_shapes)


def _conditional(
    training: Training, kind: Numbers, folds: Folds, fitted: CrossValidated
) -> Conditional:
    """Fit the mean and the quantiles of a numeric outcome, from its cross-validated regression."""
    means = Means(folds.folds, [kind.scales] * len(folds.folds), fitted, folds.rows)
    marginals, splitter = marginals_of(training.outcome), training.data.splitter
    return Conditional.fit(means, folds.design, folds.final, kind.scales, marginals, splitter, True)


def _components(training: Training, folds: Folds, fitted: CrossValidated) -> OutcomeComponents:
    """Return the components, which are the combinations of the targets that are predicted best.

    There are at most as many as outcomes (or classes less one) and as selected columns. Under
    "auto" there are at most `MOST_COMPONENTS`, and a numeric outcome keeps only the leading
    components that held-out rows confirm, but at least one. A warning is given if held-out rows
    show no clear skill.
    """
    spec, shares, targets = training.spec, training.rows.shares, training.undistorted
    (read, design), features = folds.readings[-1], folds.final.features
    n_targets = targets.shape[1]
    ridge = fitted.ridge.then(np.eye(training.targets.shape[1])[:, -n_targets:])
    count = min(spec.n_components or MOST_COMPONENTS, n_targets - spec.has_classes, len(read))
    contrasts = principal_contrasts(ridge(features), targets, shares, count, spec.has_classes)
    if fitted.held_out:
        predicted, observed, rows = _held_out_deviations(training, folds.folds, fitted)
        if contrasts.slopes[0].any() and not agree(predicted, observed, rows):
            warn(
                "Held-out rows show no clear skill at predicting y. The training rows will look "
                "far better in plots and scores than new rows do, and a signature may be chance.",
                WeakFitWarning,
            )
        if not (spec.n_components or spec.has_classes):
            axes = contrasts.slopes[0].T[..., None]
            is_clear = [agree(predicted @ axis, observed @ axis, rows) for axis in axes]
            contrasts = contrasts.then(np.eye(count, max([*is_clear, False].index(False), 1)))
    return OutcomeComponents(
        design.model,
        design.terms,
        standardised(ridge.then(contrasts.slopes[0]), features, shares),
        standardised(contrasts, targets, shares),
    )


def _held_out_deviations(
    training: Training, folds: Sequence[Fold], fitted: CrossValidated
) -> tuple[np.ndarray, np.ndarray, Rows]:
    """Return the held-out rows' predicted and observed targets, both centred, and those rows.

    The targets here are the class indicators or the normal scores. A missing observed value is 0.
    """
    rows, targets = training.rows, training.undistorted
    held_out, last = rows.take(held_out_rows(folds)), slice(-targets.shape[1], None)
    # Predictions are centred on their own fold's training mean. That mean is low where the held-out
    # mean is high, and would bias their correlation with the observed values downward.
    means = [observed_means(targets[a.split.train], rows.shares[a.split.train]) for a in folds]
    predicted = np.vstack([a[:, last] - b for a, b in zip(fitted.held_out, means, strict=True)])
    observed = held_out_targets(folds)[:, last] - observed_means(targets, rows.shares)
    return predicted, np.nan_to_num(observed), held_out


def _oriented(
    training: Training, components: OutcomeComponents, features: np.ndarray, columns: np.ndarray
) -> tuple[OutcomeComponents, np.ndarray]:
    """Fix the components' signs, and return them with their correlations with the columns.

    The first component rises with the first target, or with the last class. Each of the others has
    a positive largest loading.
    """
    shares, embedding = training.rows.shares, components.ridge(features)
    loadings = unit_columns(embedding, shares).T @ unit_columns(columns, shares)
    target = training.undistorted[:, -1 if training.spec.has_classes else 0]
    signs = np.diag(sign_of_largest(loadings))
    signs[0, 0] = -1 if np.ma.cov(np.ma.masked_invalid(target), embedding[:, 0])[0, 1] < 0 else 1
    ridge, of_outcome = components.ridge.then(signs), components.of_outcome.then(signs)
    return replace(components, ridge=ridge, of_outcome=of_outcome), signs @ loadings
