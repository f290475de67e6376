"""This module builds Nyström features, for smooth functions of several columns.

The kernel is evaluated between the rows and a few fixed points, called landmarks. The columns have
already been transformed by their fitted curves.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances

from .._utils.persistence import saved
from .linalg import positive_eigenpairs

GAMMA = 1 / 3  # the broad kernel's gamma, times the columns' total variance
NARROWNESS = (1, 4)  # the two kernels' multiples of gamma; `Kernel.at` gets 4 by squaring twice
ROWS_PER_LANDMARK = 3  # the fewest training rows for each landmark
N_MIXED = 10  # the rows that are mixed into one landmark
N_TYPICAL = 100  # the landmarks that stand in for the rows in `Kernel.main_effects`
FARTHEST = 1e6  # the clip on cells, in standard deviations, which keeps squares finite


@saved("Kernel")
class Kernel:
    """Hold the landmarks and the feature map of the sum of a broad and a narrow RBF kernel.

    Far from all landmarks, the features are 0.
    """

    landmarks: np.ndarray  # (n_landmarks, n_columns)
    gamma: float | np.ndarray  # one for all columns, or one for each
    whitener: np.ndarray  # (n_landmarks, n_features); makes a ridge penalise the RKHS norm

    @classmethod
    def fit(
        cls, columns: np.ndarray, clusters: np.ndarray, most: int, scales: np.ndarray | float = 1.0
    ) -> Self:
        """Return a kernel with at most `most` landmarks, drawn where the rows lie.

        There is at most one landmark per `ROWS_PER_LANDMARK` rows, but always at least one.
        `scales` multiply the columns in every distance. A landmark is a random mixture of up to
        `N_MIXED` neighbouring rows, and has their mean and covariance. Those rows come from
        different `clusters` of dependent rows, if there are three or more clusters. So a landmark
        is not a training row, and resembles no single subject.
        """
        rng, count = np.random.default_rng(0), max(min(most, len(columns) // ROWS_PER_LANDMARK), 1)
        pool = rng.permutation(len(columns))[: N_MIXED * count]
        rows, clusters = columns[pool], np.unique(clusters[pool], return_inverse=True)[1]
        parts = (clusters if clusters.max() > 1 else np.arange(len(pool))) % N_MIXED
        distances = euclidean_distances(rows[:count] * scales, rows * scales, squared=True)
        members = (np.flatnonzero(parts == each) for each in np.unique(parts))
        nearest = np.array([each[distances[:, each].argmin(axis=1)] for each in members])
        signs = rng.choice([-1, 1], nearest.shape) / np.sqrt(len(nearest))
        mixture = signs - signs.mean(axis=0) + 1 / len(nearest)
        landmarks = np.einsum("ml,mlc->lc", mixture, rows[nearest])
        gamma = GAMMA * np.square(scales) / ((rows * scales).var(axis=0).sum() or 1)
        kernel = cls(landmarks, gamma, np.empty(0))
        values, vectors = positive_eigenpairs(kernel.at(landmarks))
        kept = values > 1e-7 * values[0]
        return replace(kernel, whitener=vectors[:, kept] / np.sqrt(values[kept]))

    def at(self, columns: np.ndarray) -> np.ndarray:
        """Return the kernel between rows and landmarks, (n_rows, n_landmarks).

        A row with a missing cell gives NaN.
        """
        columns, landmarks = columns.clip(-FARTHEST, FARTHEST), self.landmarks
        broad = (scaled := self.gamma * columns) @ (2 * landmarks.T)
        broad -= np.einsum("ij,ij->i", scaled, columns)[:, None]
        broad -= np.einsum("ij,ij->i", self.gamma * landmarks, landmarks)
        narrow = np.square(np.exp(broad, out=broad))
        return np.add(broad, np.square(narrow, out=narrow), out=broad)

    def main_effects(self, columns: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each column's main effect on `at`, (n_rows, n_landmarks).

        That is its centred partial dependence. The other columns are averaged over the first
        `N_TYPICAL` landmarks, which stand in for the rows.
        """
        typical, gammas = self.landmarks[:N_TYPICAL], np.broadcast_to(self.gamma, columns.shape[1])
        whole = cdist(typical, self.landmarks, "sqeuclidean", w=gammas)
        means = [np.exp(-each * whole).mean(axis=0) for each in NARROWNESS]
        for column, gamma in enumerate(gammas):
            at = self.landmarks[:, column]
            own = gamma * (columns[:, [column]] - at) ** 2
            rest = whole - gamma * (typical[:, [column]] - at) ** 2
            parts = [np.exp(-a * own) * np.exp(-a * rest).mean(axis=0) for a in NARROWNESS]
            yield np.add(*parts) - np.add(*means)

    def features(self, columns: np.ndarray) -> np.ndarray:
        """Return the rows' Nyström features, (n_rows, n_features)."""
        return self.at(columns) @ self.whitener
