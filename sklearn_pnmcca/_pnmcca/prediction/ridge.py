"""Ridge regression of many targets, with a ridge for each and a rank for all, chosen on folds.

scikit-learn's RidgeCV takes no gaps, refits for every ridge if it is given folds, and keeps slopes
for every pair of feature and target.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.linalg import multi_dot

from ..._math.linalg import principal_axes, range_of
from ..._utils.persistence import saved

RIDGES = np.r_[np.logspace(3, -2, 11), np.logspace(-3, -8, 6)]  # for features of unit variance
MOST_EM_STEPS = 20


@saved("Ridge")
class Ridge:
    centre: np.ndarray
    slopes: list[np.ndarray]  # as a product, if that is smaller
    intercept: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return reduce(np.matmul, self.slopes, features - self.centre) + self.intercept


class Spectrum:
    """The principal axes of some rows' features, which serve any targets and ridges."""

    def __init__(self, features: np.ndarray, weights: np.ndarray, n_kernel: int = 0) -> None:
        """The last `n_kernel` features keep their relative sizes, and weigh as much as the rest."""
        self.shares = weights / weights.sum()
        self.centre, self._roots = self.shares @ features, np.sqrt(self.shares)[:, None]
        rows = (features - self.centre) * self._roots
        scale = np.linalg.norm(rows, axis=0)
        if n_kernel:
            scale[-n_kernel:] = np.linalg.norm(scale[-n_kernel:]) / np.sqrt(len(scale) - n_kernel)
        self._gain = 1 / np.where(scale > 1e-12, scale, np.inf)
        rows *= self._gain
        # Through the smaller Gram matrix. Products are left to `multi_dot` to order.
        if rows.shape[1] > len(rows):
            self.variances, scores = range_of(rows @ rows.T)
            self._axes = [rows.T, scores / np.sqrt(self.variances)]
            self._scores = [scores * np.sqrt(self.variances)]
        else:
            self.variances, axes = range_of(rows.T @ rows)
            self._axes, self._scores = [axes], [rows, axes]

    def project(self, features: np.ndarray) -> np.ndarray:
        return reduce(np.matmul, self._axes, (features - self.centre) * self._gain)

    def slopes(self, on_axes: np.ndarray) -> np.ndarray:
        return self._gain[:, None] * multi_dot([*self._axes, on_axes])

    def regress(self, targets: np.ndarray) -> "Path":
        """Gaps are filled by EM from these rows alone, so that no held-out target shows in them."""
        gaps = np.isnan(targets)
        seen = self.shares @ ~gaps
        mean = self.shares @ np.nan_to_num(targets) / np.where(seen > 0, seen, 1)
        filled, rough = np.where(gaps, mean, targets), len(self.centre) / len(targets)
        for _ in range(_n_em_steps(1 - seen.min()) if gaps.any() else 0):
            on_axes = self._covariances(filled) / (self.variances[:, None] + rough)
            fitted = multi_dot([*self._scores, on_axes]) / self._roots + self.shares @ filled
            filled = np.where(gaps, fitted, targets)
        return Path(self.shares @ filled, self._covariances(filled), self.variances[:, None])

    def _covariances(self, targets: np.ndarray) -> np.ndarray:
        centred = self._roots * (targets - self.shares @ targets)
        return multi_dot([centred.T, *self._scores]).T


class Path(NamedTuple):
    """The regressions of some targets on a spectrum's axes, for any ridges."""

    mean: np.ndarray
    covariances: np.ndarray  # (n_axes, n_targets)
    variances: np.ndarray  # (n_axes, 1)

    def on_axes(self, ridges: np.ndarray | float) -> np.ndarray:
        return self.covariances / (self.variances + ridges)


class Trial(NamedTuple):
    """One fold's regressions, and the rows that it holds out."""

    path: Path
    scores: np.ndarray  # on the path's axes
    targets: np.ndarray
    weights: np.ndarray

    def predict(self, ridges: np.ndarray | float) -> np.ndarray:
        return self.scores @ self.path.on_axes(ridges) + self.path.mean

    def take(self, rows: np.ndarray) -> "Trial":
        return Trial(self.path, self.scores[rows], self.targets[rows], self.weights[rows])

    def squared_errors(self) -> np.ndarray:
        """(n_ridges, n_targets)"""
        centred, gaps = np.nan_to_num(self.targets - self.path.mean), np.isnan(self.targets)
        sums = []
        for ridge in RIDGES:
            errors = self.scores @ self.path.on_axes(ridge)
            errors -= centred
            errors[gaps] = 0
            sums.append(self.weights @ np.square(errors, out=errors))
        return np.array(sums)


class Penalties(NamedTuple):
    """A ridge per target, and the subspace of the targets that is worth predicting."""

    ridges: np.ndarray
    centre: np.ndarray
    subspace: list[np.ndarray]  # into it and back; empty if it is the whole space

    @classmethod
    def choose(cls, trials: Sequence[Trial]) -> "Penalties":
        errors = np.sum([trial.squared_errors() for trial in trials], axis=0)
        ridges = RIDGES[errors.argmin(axis=0)]
        predicted = np.vstack([trial.predict(ridges) for trial in trials])
        targets = np.vstack([trial.targets for trial in trials])
        weights = np.concatenate([trial.weights for trial in trials])
        seen = weights @ ~np.isnan(targets)
        # Each target counts by its precision, and one that no row judges for next to nothing.
        scale = np.where(seen > 0, np.sqrt(errors.min(axis=0) / (seen + 1e-300)) + 1e-12, 1e12)
        centre, gain = np.average(predicted, 0, weights), np.sqrt(weights)[:, None] / scale
        targets = np.where(np.isnan(targets), predicted, targets)
        scores, squares, axes = principal_axes((predicted - centre) * gain)
        agreement = np.sqrt(squares) * (scores * ((targets - centre) * gain @ axes)).sum(axis=0)
        rank = np.r_[0, 2 * agreement - squares].cumsum().argmax()
        if rank == len(ridges):
            return cls(ridges, centre, [])
        return cls(
            ridges, centre, [axes[:, :rank] / scale[:, None], axes[:, :rank].T * scale * (seen > 0)]
        )

    @classmethod
    def common(cls, trials: Sequence[Trial]) -> "Penalties":
        """One ridge and no subspace, so that a rare class is fitted as freely as a common one."""
        errors = np.sum([trial.squared_errors() for trial in trials], axis=0)
        ridges = np.full(errors.shape[1], RIDGES[errors.sum(axis=1).argmin()])
        return cls(ridges, np.zeros(len(ridges)), [])

    def predict(self, trial: Trial) -> np.ndarray:
        return self._reduced(trial.predict(self.ridges))

    def solve(self, spectrum: Spectrum, targets: np.ndarray) -> Ridge:
        path = spectrum.regress(targets)
        slopes = [spectrum.slopes(reduce(np.matmul, self.subspace[:1], path.on_axes(self.ridges)))]
        slopes += self.subspace[1:]
        if len(spectrum.centre) * len(self.ridges) <= sum(each.size for each in slopes):
            slopes = [reduce(np.matmul, slopes)]
        slopes[1:] = [each.astype(np.float32) for each in slopes[1:]]  # nothing cancels in these
        return Ridge(spectrum.centre, slopes, self._reduced(path.mean))

    def _reduced(self, predicted: np.ndarray) -> np.ndarray:
        return reduce(np.matmul, self.subspace, predicted - self.centre) + self.centre


def _n_em_steps(share_missing: float) -> int:
    """Each step leaves about that share of the error."""
    return int(min(np.log(1e-3) / np.log(np.clip(share_missing, 1e-3, 0.99)), MOST_EM_STEPS))
