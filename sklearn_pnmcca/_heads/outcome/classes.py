"""This module fits a classifier's probabilities, from all views and from each view alone."""

from collections.abc import Sequence

import numpy as np

from ..._data.marginals import MIN_COUNT
from ..._math.ridge import Ridge
from ..._utils.runtime import warn
from ...exceptions import WeakFitWarning
from ..regression.cross_validation import CrossValidated, held_out_rows
from .absent_views import ViewClassifiers
from .folds import Folds
from .probabilities import Probabilities
from .training import Training

ROWS_PER_PENALTY = 15  # the independent rows per column from which folds share their penalties


def fit_probabilities(
    training: Training, folds: Folds, fitted: CrossValidated, logistic: Sequence[Ridge] = ()
) -> tuple[Probabilities, np.ndarray]:
    """Turn the least-squares regression of the class indicators into calibrated probabilities.

    `fitted` is that regression. `logistic`, if given, holds a logistic regression for each fold and
    then that of the final fit, and their logits are blended in. The calibration leaves out a
    held-out row whose class its fold never trained on, and a warning is given if most rows are
    such.

    The second result is each row's held-out log probabilities, which are NaN if no fold holds the
    row out.
    """
    ridge, predicted, final = fitted.ridge, np.vstack(fitted.held_out), folds.final
    if logistic:
        pairs = zip(logistic, folds.folds, strict=False)
        logits = [own(fold.features[fold.split.test, : len(own.centre)]) for own, fold in pairs]
        ridge, predicted = ridge.beside(logistic[-1]), np.hstack([predicted, np.vstack(logits)])
    # A fold that never saw a row's class says nothing of how the final fit would do on that row.
    is_known = np.hstack(
        [a.targets[a.split.test] @ a.targets[a.split.train].any(axis=0) for a in folds.folds]
    )
    if is_known.mean() < 1 / 2:
        warn(
            "Most held-out rows are of classes that their fold does not train on, which spoils the "
            "probabilities. If you gave cv, use a stratified or a shuffled splitter.",
            WeakFitWarning,
        )
    rows, logs = held_out_rows(folds.folds), np.full(final.targets.shape, np.nan)
    shares = fitted.ridge.intercept.clip(min=0)
    is_series = training.data.splitter.is_series
    probabilities, logs[rows] = Probabilities.fit(
        folds.design, ridge, folds.rows.take(rows), predicted, is_known, shares, is_series
    )
    return probabilities, logs


def fit_view_classifiers(
    training: Training, folds: Folds, factors: np.ndarray
) -> ViewClassifiers | None:
    """Fit a classifier to each view alone, for predicting rows that lack whole views.

    `factors` are the multipliers of the ridge penalties that were chosen for all views together. A
    view is left out if none of its columns is selected, or if it is present in fewer than
    `MIN_COUNT` rows and not in all of them. The result is None if fewer than two views remain.
    """
    views, seen = training.layout.views[folds.readings[-1].columns], ~np.isnan(folds.rows.cells)
    enough = min(MIN_COUNT, len(seen))
    numbers = [a for a in np.unique(views) if seen[:, views == a].any(axis=1).sum() >= enough]
    if len(numbers) < 2:
        return None
    classifiers, logs = [], []
    for view in numbers:
        own = training.folds_of_view(view, folds)
        # With enough rows per penalty, the folds can share the penalties and stay honest.
        n_clusters = len(np.unique(own.rows.cluster_numbers[own.final.split.train]))
        shares = n_clusters >= ROWS_PER_PENALTY * np.count_nonzero(views == view)
        fitted = own.least_squares(
            training.data.plan, False, factors=factors, shares_penalties=shares
        )
        classifier, held_out = fit_probabilities(training, own, fitted)
        classifiers.append(classifier)
        logs.append(held_out)
    columns = [np.flatnonzero(views == each) for each in numbers]
    return ViewClassifiers.fit(columns, classifiers, logs, training.targets, folds.rows)
