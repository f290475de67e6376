"""This module refits ridge regressions by descent, where sums of products are not enough.

That extends a fit on a sample of a table's rows to all of them, or changes its loss to the logistic
loss. The penalties stay those of least squares, whose factorisation also preconditions the descent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax

from ..._math.descent import minimise
from ..._math.ridge import Ridge, RidgePath

MOST_PASSES = 15  # the most passes over the rows that a descent makes
LEAST_GAIN = 1e-4  # the least gain in log likelihood per row for which another pass is made

# A `Loss` takes predictions and targets, and returns each cell's loss and its derivative.
Loss = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
# A `LossSums` takes each fold's regression, and returns its `loss_sums` over its training rows.
LossSums = Callable[[Sequence[Ridge]], Sequence[np.ndarray]]


def squared_loss(predicted: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return half of each squared error, and its derivative. Both are 0 for a missing target."""
    errors = np.nan_to_num(predicted - targets)
    return errors**2 / 2, errors


def logistic_loss(logits: np.ndarray, indicators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the multinomial log loss by row and class, and its derivatives by the logits."""
    logs = log_softmax(logits, axis=1)
    return -logs * indicators, np.exp(logs) - indicators


def loss_sums(
    loss: Loss, ridge: Ridge, features: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return, per target, the loss and then its derivatives by the intercept and the slopes.

    They are summed over the rows under the rows' `weights`, into the shape (2 + n_features,
    n_targets).
    """
    (slopes,) = ridge.slopes
    losses, errors = loss(features @ slopes + (ridge.intercept - ridge.centre @ slopes), targets)
    errors *= weights[:, None]
    total = errors.sum(axis=0)
    return np.vstack([weights @ losses, total, features.T @ errors - np.outer(ridge.centre, total)])


@dataclass
class Objective:
    """Evaluate one fold's penalised loss as a function of its coefficients.

    The coefficients have a column per target, with the intercept first and then the slopes.
    """

    path: RidgePath  # the least-squares fit, which may have seen only a sample of the fold's rows
    factors: np.ndarray  # per target, the multiplier of all its ridge penalties
    weights: np.ndarray  # the weights of all the fold's training rows
    start: np.ndarray  # the coefficients from which the descent starts
    curvature: np.ndarray  # the mean second derivative of each target's loss
    noise: np.ndarray  # the divisor that turns each target's loss into a negative log likelihood

    @classmethod
    def of(cls, loss: Loss, path: RidgePath, factors: np.ndarray, weights: np.ndarray) -> Self:
        """Set up the objective for the squared or the logistic loss, from a least-squares fit.

        The squared loss starts from that fit. The logistic loss starts from the logarithms of the
        classes' proportions, with slopes of 0.
        """
        noise, ones = path.noise() + 1e-12, np.ones(len(factors))
        ridge = path.ridge(factors).then(np.diag(ones))
        if loss is squared_loss:
            start = np.vstack([ridge.intercept, *ridge.slopes])
            return cls(path, factors, weights, start, ones, noise)
        # The second derivative of the logistic loss is p(1 - p), whose mean is the residual
        # variance of the class's indicator.
        one_row = 1 / path.problem.n_rows
        curvature = np.maximum(noise * len(noise) / (len(noise) - 1), one_row)
        start = np.vstack([np.log(np.maximum(ridge.intercept, one_row / 2)), 0 * ridge.slopes[0]])
        return cls(path, factors, weights, start, curvature, ones)

    def __post_init__(self) -> None:
        self._scale = self.weights.sum() / (self.weights @ self.weights)
        self.n_rows, variances = self._scale * self.weights.sum(), self.path.variances
        precisions = np.r_[0, 1 / np.where(variances, variances, np.inf)]
        # All classes get one penalty, as a rare one has no larger slopes than a common one.
        self._penalties = np.outer(precisions, self.factors * self.curvature.mean())
        growth = self.n_rows / self.path.problem.n_rows.max()
        self._solve = self.path.preconditioner(growth, float(np.median(self.factors)))

    def ridge(self, coefficients: np.ndarray) -> Ridge:
        """Return the linear function of the features that has these coefficients."""
        return Ridge(self.path.problem.centre, [coefficients[1:]], coefficients[0])

    def evaluate(self, coefficients: np.ndarray, sums: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalised loss and its gradient, given the `loss_sums`."""
        pulls = self._penalties * coefficients
        values = self._scale * sums[0] + (pulls * coefficients).sum(axis=0) / 2
        return (values / self.noise).sum(), (self._scale * sums[1:] + pulls) / self.noise

    def precondition(self, gradient: np.ndarray) -> np.ndarray:
        """Return Newton's step for least squares. It is 0 for features that were dropped."""
        solved = np.vstack([gradient[0] / self.n_rows, self._solve(gradient[1:])])
        return solved * (self.noise / self.curvature)


def refined(objectives: Sequence[Objective], sums_of: LossSums) -> list[Ridge]:
    """Minimise all the folds' objectives together, so that one pass over the rows serves all.

    The descent stops after `MOST_PASSES` passes, or once the predicted gain per row falls below
    `LEAST_GAIN`. The result is each fold's regression.
    """
    start = np.vstack([each.start for each in objectives])
    cuts = np.cumsum([len(each.start) for each in objectives])[:-1]

    def parts(vector: np.ndarray) -> list[np.ndarray]:
        return np.vsplit(vector.reshape(start.shape), cuts)

    def ridges(vector: np.ndarray) -> list[Ridge]:
        return list(map(Objective.ridge, objectives, parts(vector)))

    def total(vector: np.ndarray) -> tuple[float, np.ndarray]:
        found = map(Objective.evaluate, objectives, parts(vector), sums_of(ridges(vector)))
        values, gradients = zip(*found, strict=True)
        return sum(values), np.vstack(gradients).ravel()

    def precondition(vector: np.ndarray) -> np.ndarray:
        return np.vstack(list(map(Objective.precondition, objectives, parts(vector)))).ravel()

    least_gain = LEAST_GAIN * sum(each.n_rows for each in objectives)
    return ridges(minimise(total, precondition, start.ravel(), MOST_PASSES, least_gain))
