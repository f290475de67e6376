"""Class probabilities: a blend of two sets of scores, calibrated on held-out rows.

Flexible discriminant analysis (Hastie, Tibshirani and Buja) reads all features, and is the better
where classes lie well apart. Logistic regression reads the linear ones, and is the better where
classes overlap or are rare.

A row with gaps gets the mean of the probabilities over draws of what it lacks. It is then as sure
as its other cells warrant.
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

SLOPE_PRECISION, OFFSET_PRECISION = 0.1, 1.0  # of the priors on the calibration
CALIBRATION_TOL = 1e-6
PRIOR_ROWS = 2  # per class, that are taken to be predicted no better than by chance


@saved("Probabilities")
class Probabilities:
    terms: list[Term]
    logits: Ridge
    least_gap_variance: float = 0.0  # in a training row; the softmax allows for it already

    @classmethod
    def fit(
        cls,
        design: Design,
        ridge: Ridge,
        held_out: Rows,
        predicted: np.ndarray,
        counts: np.ndarray,
        shares: np.ndarray,
        is_series: bool,
    ) -> tuple[Self, np.ndarray]:
        """Calibrate a `ridge` that gives the classes' indicators, and then any logits.

        `predicted` is what its folds give for the held-out rows, of which those with `counts` of 1
        are judged. `shares` are the classes'. Those rows' log probabilities are returned too.
        """
        assert held_out.outcome is not None
        indicators = 1.0 * (held_out.outcome == np.arange(len(shares)))
        weights = held_out.shares / (held_out.shares @ held_out.shares)
        matrix, shift = _as_log_ratios(
            predicted[:, : len(shares)], indicators, weights * counts, shares
        )
        count = predicted.shape[1]
        matrix, shift = matrix[:count, :count], shift[:count]
        ridge, scores = ridge.then(matrix, shift), predicted @ matrix + shift

        has_gaps = np.isnan(held_out.cells).any(axis=1)
        batches = design.batches(held_out.take(has_gaps), len(shift)) if has_gaps.any() else ()
        drawn = [design.gap_errors(ridge, each) for each in batches]
        errors = np.concatenate(drawn, axis=1) if drawn else np.zeros((1, 0, len(shift)))
        draws = scores[has_gaps] + _beyond(errors, _least_variance(errors, has_gaps))
        # A class's mean weight only shifts its logit. As a weight, it would waste most rows.
        by_class = (weights @ indicators + 1e-300) / (indicators.sum(axis=0) + 1e-300)
        weights = weights / (indicators @ by_class)
        weights *= counts * weights.sum() / (weights @ weights)
        groups = [
            (each, indicators[rows], weights[rows])
            for each, rows in ((scores[None, ~has_gaps], ~has_gaps), (draws, has_gaps))
        ]
        # A series' folds are cut within each class. An offset would learn that the other classes
        # were seen at the times of a held-out stretch, which says nothing of new rows.
        largest_offset = 0 if is_series else np.inf
        slopes, offsets = _calibration(groups, np.log(shares / by_class + 1e-300), largest_offset)
        offsets += np.log(by_class)
        least = _least_variance(errors @ slopes, has_gaps)
        fitted = cls(design.terms, ridge.then(slopes, offsets), least)
        return fitted, log_softmax(scores @ slopes + offsets, axis=1)

    def logs(self, design: Design, rows: Rows) -> np.ndarray:
        """Return the logarithms of the probabilities."""
        return design.map(partial(self._logs, design), rows, len(self.logits.intercept))

    def _logs(self, design: Design, rows: Rows) -> np.ndarray:
        logits = self.logits(design.features(rows))
        logs = log_softmax(logits, axis=1)
        if len(gappy := np.flatnonzero(np.isnan(rows.cells).any(axis=1))):
            errors = design.gap_errors(self.logits, rows.take(gappy))
            draws = logits[gappy] + _beyond(errors, self.least_gap_variance)
            logs[gappy] = logsumexp(log_softmax(draws, axis=2), 0, 1 / len(draws))
        return logs


def decision_scores(logs: Any) -> Any:
    """Turn log probabilities, on the last axis, into scores as logistic regression gives them."""
    if logs.shape[-1] == 2:
        return logs[..., 1] - logs[..., 0]
    return logs - logs.mean(axis=-1, keepdims=True)


def _variances(errors: np.ndarray) -> np.ndarray:
    return (errors - errors.mean(axis=2, keepdims=True)).var(axis=0).sum(axis=1)


def _least_variance(errors: np.ndarray, has_gaps: np.ndarray) -> float:
    return float(_variances(errors).min()) if has_gaps.all() else 0.0


def _beyond(errors: np.ndarray, least: float) -> np.ndarray:
    """Return the draws with `least` taken from each row's variance.

    If no training row is complete, nothing shows how much surer a complete row could be.
    """
    return errors * np.sqrt(1 - least / np.maximum(_variances(errors), least + 1e-300))[:, None]


def _as_log_ratios(
    predicted: np.ndarray, indicators: np.ndarray, weights: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the affine map from predicted indicators and logits to two log likelihood ratios.

    Those of discriminant analysis are the indicators over the covariance of their errors.
    """
    errors, n_prior = indicators - predicted, PRIOR_ROWS * len(shares)
    squares = errors.T * weights @ errors + n_prior * np.diag(shares + 1e-12)
    slopes = np.linalg.inv(squares / (weights.sum() + n_prior))
    slopes -= slopes @ shares[:, None]
    own = weights @ ((predicted - shares) @ slopes * indicators) / (weights @ indicators + 1e-300)
    own = own.clip(min=0)  # it estimates a squared distance
    priors = np.log(shares.clip(min=0.5 / (weights.sum() + 1)))
    return block_diag(slopes, np.eye(len(shares))), -np.r_[shares @ slopes + own / 2, priors]


def _calibration(
    groups: list[tuple[np.ndarray, np.ndarray, np.ndarray]],
    priors: np.ndarray,
    largest_offset: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes and offsets that best turn one or two sets of scores into logits.

    A group holds some rows' scores, (n_draws, n_rows, n_sets * n_classes), indicators and weights.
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
