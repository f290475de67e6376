"""Smooth functions of several undistorted columns: Nyström features."""

from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from .._utils.persistence import saved
from .linalg import range_of

GAMMA = 1 / 3  # over the columns' total variance; the kernel adds one that is four times as high
ROWS_PER_LANDMARK = 3
FARTHEST = 1e6  # in deviations: keeps squares finite


@saved("Kernel")
class Kernel:
    """A sum of a broad and a narrow RBF kernel. Far from all landmarks, its features are 0."""

    landmarks: np.ndarray  # (n_landmarks, n_columns)
    gamma: float
    whitener: np.ndarray  # (n_landmarks, n_features), so that a ridge is on the kernel's own norm

    @classmethod
    def fit(cls, columns: np.ndarray, most: int) -> Self:
        """A landmark is the mean of a few distinct neighbours, and so no training row."""
        mixed = columns @ np.sqrt(np.arange(2, 2 + columns.shape[1]))
        distinct = columns[np.sort(np.unique(mixed.round(9), return_index=True)[1])]
        count = max(min(most, len(columns) // ROWS_PER_LANDMARK, len(distinct)), 1)
        distinct = distinct[:: max(len(distinct) // (10 * count), 1)]
        seeds = distinct[np.linspace(0, len(distinct) - 1, count).round().astype(int)]
        size = min(ROWS_PER_LANDMARK, len(distinct))
        nearest = euclidean_distances(seeds, distinct, squared=True).argpartition(size - 1)[
            :, :size
        ]
        landmarks = distinct[nearest].mean(axis=1)
        kernel = cls(landmarks, GAMMA / (columns.var(axis=0).sum() or 1), np.empty(0))
        values, vectors = range_of(kernel.at(landmarks))
        kept = values > 1e-7 * values[0]
        return replace(kernel, whitener=vectors[:, kept] / np.sqrt(values[kept]))

    def at(self, columns: np.ndarray) -> np.ndarray:
        """(n_rows, n_landmarks); NaN for a row with a gap."""
        columns, landmarks = columns.clip(-FARTHEST, FARTHEST), self.landmarks
        broad = columns @ (2 * self.gamma * landmarks.T)
        broad -= self.gamma * np.einsum("ij,ij->i", columns, columns)[:, None]
        broad -= self.gamma * np.einsum("ij,ij->i", landmarks, landmarks)
        narrow = np.square(np.exp(broad, out=broad))
        return np.add(broad, np.square(narrow, out=narrow), out=broad)

    def features(self, columns: np.ndarray) -> np.ndarray:
        return self.at(columns) @ self.whitener
