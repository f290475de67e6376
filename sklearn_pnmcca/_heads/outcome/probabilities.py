"""This module blends two sets of scores into class probabilities, calibrated on held-out rows.

Flexible discriminant analysis (Hastie, Tibshirani and Buja) reads all features, and is the better
where classes lie well apart. Logistic regression reads the linear features, and is the better where
classes overlap or are rare. A design maps rows to those features.

A row with gaps (missing cells) gets the mean of the probabilities over draws of those cells. Its
prediction is then only as confident as its other cells warrant.
"""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from ..._io.rows import Rows
from ..._math.ridge import Ridge
from ..._utils.persistence import saved
from ..regression.design import Design, Term

SLOPE_PRECISION, OFFSET_PRECISION = 0.1, 1.0  # the precisions of the calibration's priors
CALIBRATION_TOL = 1e-6  # the tolerance of the calibration's optimiser
PRIOR_ROWS = 2  # the pseudo-rows per class, which are predicted no better than by chance


@saved("Probabilities")
class Probabilities:
    """Turn the features of rows into calibrated class probabilities."""

    terms: list[Term]  # the families of features that `logits` reads
    logits: Ridge  # the map from the features to the calibrated logits
    # Gaps add at least this variance to the logits of every training row, so the calibration allows
    # for it already.
    least_gap_variance: float = 0.0

    @classmethod
    def fit(
        cls,
        design: Design,
        ridge: Ridge,
        held_out: Rows,
        predicted: np.ndarray,
        is_scored: np.ndarray,
        shares: np.ndarray,
        is_series: bool,
    ) -> tuple[Self, np.ndarray]:
        """Calibrate a `ridge` whose outputs are predicted class indicators, and then any logits.

        `predicted` is what its folds give for the `held_out` rows. Only the rows where `is_scored`
        is 1 count in the calibration. `shares` are the classes' proportions. With `is_series`, only
        slopes are calibrated, and no offsets.

        The second result is the log probabilities of all the held-out rows, without any averaging
        over their gaps.
        """
        assert held_out.outcome is not None
        indicators = 1.0 * (held_out.outcome == np.arange(len(shares)))
        weights = held_out.shares / (held_out.shares @ held_out.shares)
        matrix, shift = _as_log_ratios(
            predicted[:, : len(shares)], indicators, weights * is_scored, shares
        )
        count = predicted.shape[1]
        matrix, shift = matrix[:count, :count], shift[:count]
        ridge, scores = ridge.then(matrix, shift), predicted @ matrix + shift

        has_gaps = np.isnan(held_out.cells).any(axis=1)
        batches = design.batches(held_out.take(has_gaps), len(shift)) if has_gaps.any() else ()
        drawn = [design.gap_errors(ridge, each) for each in batches]
        errors = np.concatenate(drawn, axis=1) if drawn else np.zeros((1, 0, len(shift)))
        draws = scores[has_gaps] + _less_variance(errors, _least_variance(errors, has_gaps))
        # A class's mean weight is applied as a shift of its logit. Left in the rows' weights, it
        # would greatly reduce their effective number.
        by_class = (weights @ indicators + 1e-300) / (indicators.sum(axis=0) + 1e-300)
        weights = weights / (indicators @ by_class)
        weights *= is_scored * weights.sum() / (weights @ weights)
        groups = [
            (each, indicators[rows], weights[rows])
            for each, rows in ((scores[None, ~has_gaps], ~has_gaps), (draws, has_gaps))
        ]
        # A series' folds are cut within each class. An offset would learn that the other classes
        # were seen at the times of the held-out rows, which says nothing of new rows.
        largest_offset = 0 if is_series else np.inf
        slopes, offsets = _calibration(groups, np.log(shares / by_class + 1e-300), largest_offset)
        offsets += np.log(by_class)
        least = _least_variance(errors @ slopes, has_gaps)
        fitted = cls(design.terms, ridge.then(slopes, offsets), least)
        return fitted, log_softmax(scores @ slopes + offsets, axis=1)

    def logs(self, design: Design, rows: Rows) -> np.ndarray:
        """Return the logarithms of the class probabilities, (n_rows, n_classes)."""
        return design.map(partial(self._logs, design), rows, len(self.logits.intercept))

    def _logs(self, design: Design, rows: Rows) -> np.ndarray:
        """Return the log probabilities of one batch of rows, averaged over draws of their gaps."""
        logits = self.logits(design.features(rows))
        logs = log_softmax(logits, axis=1)
        if len(gappy := np.flatnonzero(np.isnan(rows.cells).any(axis=1))):
            errors = design.gap_errors(self.logits, rows.take(gappy))
            draws = logits[gappy] + _less_variance(errors, self.least_gap_variance)
            logs[gappy] = logsumexp(log_softmax(draws, axis=2), 0, 1 / len(draws))
        return logs


def decision_scores(logs: Any) -> Any:
    """Turn log probabilities, on the last axis, into scores as logistic regression gives them.

    Two classes give the log odds of the second. More give the log probabilities less their mean.
    """
    if logs.shape[-1] == 2:
        return logs[..., 1] - logs[..., 0]
    return logs - logs.mean(axis=-1, keepdims=True)


def _variances(errors: np.ndarray) -> np.ndarray:
    """Return each row's variance over the draws of its centred logits, summed over the classes.

    `errors`, (n_draws, n_rows, n_classes), are the changes in the logits that draws of gaps cause.
    """
    return (errors - errors.mean(axis=2, keepdims=True)).var(axis=0).sum(axis=1)


def _least_variance(errors: np.ndarray, has_gaps: np.ndarray) -> float:
    """Return the least variance that gaps add to any row's logits, or 0 if some row has no gap."""
    return float(_variances(errors).min()) if has_gaps.all() else 0.0


def _less_variance(errors: np.ndarray, least: float) -> np.ndarray:
    """Return the draws rescaled so that each row's variance is lower by `least`, or is 0.

    If no training row is complete, nothing shows how much more confident a complete row could be.
    """
    return errors * np.sqrt(1 - least / np.maximum(_variances(errors), least + 1e-300))[:, None]


def _as_log_ratios(
    predicted: np.ndarray, indicators: np.ndarray, weights: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the affine map from predicted indicators and logits to log likelihood ratios.

    There are two sets of ratios. The first, of discriminant analysis, is the predicted indicators
    times the inverse covariance of their errors. The second is the logits less the log priors.

    `predicted` holds the predicted indicators alone, `weights` are the rows' weights, and `shares`
    are the classes' proportions. The map is returned as a matrix and a shift.
    """
    errors, n_prior = indicators - predicted, PRIOR_ROWS * len(shares)
    squares = errors.T * weights @ errors + n_prior * np.diag(shares + 1e-12)
    slopes = np.linalg.inv(squares / (weights.sum() + n_prior))
    slopes -= slopes @ shares[:, None]
    own = weights @ ((predicted - shares) @ slopes * indicators) / (weights @ indicators + 1e-300)
    own = own.clip(min=0)  # It estimates a squared distance.
    priors = np.log(shares.clip(min=0.5 / (weights.sum() + 1)))
    return block_diag(slopes, np.eye(len(shares))), -np.r_[shares @ slopes + own / 2, priors]


def _calibration(
    groups: list[tuple[np.ndarray, np.ndarray, np.ndarray]],
    priors: np.ndarray,
    largest_offset: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes and offsets that best turn one or two sets of scores into logits.

    Each of the `groups` holds some rows' scores, (n_draws, n_rows, n_sets * n_classes), their class
    indicators and their weights.

    Each set gets one slope, which is not negative, and each class an offset of at most
    `largest_offset` in size. Both are shrunk by Gaussian priors. `priors` are the logarithms of the
    classes' proportions, and are added to the offsets that are returned.
    """
    n_classes = len(priors)
    n_sets = groups[0][0].shape[2] // n_classes
    parts = [(np.array(np.split(a, n_sets, axis=2)), b, c) for a, b, c in groups if len(c)]
    precisions = np.repeat([SLOPE_PRECISION, OFFSET_PRECISION], [n_sets, n_classes])
    start = np.repeat([1 / n_sets, 0], [n_sets, n_classes])
    bounds = [(0, np.inf)] * n_sets + [(-largest_offset, largest_offset)] * n_classes

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = precisions @ (x - start) ** 2 / 2, precisions * (x - start)
        for scores, indicators, weights in parts:
            logs = log_softmax(np.tensordot(x[:n_sets], scores, 1) + x[n_sets:] + priors, axis=2)
            by_draw = np.einsum("drk,rk->dr", logs, indicators)
            by_row = np.logaddexp.reduce(by_draw)
            pull = (np.exp(logs) - indicators) * (weights * np.exp(by_draw - by_row))[..., None]
            value -= weights @ by_row
            gradient += np.r_[np.tensordot(scores, pull, pull.ndim), pull.sum(axis=(0, 1))]
        return value, gradient

    found = minimize(loss, start, jac=True, bounds=bounds, tol=CALIBRATION_TOL).x
    return np.kron(found[:n_sets, None], np.eye(n_classes)), found[n_sets:] + priors
