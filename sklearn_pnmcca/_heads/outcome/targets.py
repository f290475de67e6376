"""This module turns an outcome into the targets of a regression."""

from typing import Self

import numpy as np

from ..._data.marginals import NormalScores, marginals_of
from ..._math.linalg import observed_means
from ..._utils.persistence import saved
from ..regression.numbers import both_scales
from ..regression.scales import Scales


@saved("Classes")
class Classes:
    """Describe an outcome of classes, coded as numbers. Its targets are the class indicators."""

    mean: np.ndarray  # each class's share
    labels: np.ndarray

    @classmethod
    def of(cls, outcome: np.ndarray, weights: np.ndarray | None, labels: np.ndarray) -> Self:
        totals = np.bincount(outcome[:, 0].astype(int), weights, len(labels))
        return cls(totals / totals.sum(), labels)

    def targets(self, outcome: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(outcome), np.nan, outcome == np.arange(len(self.mean)))


@saved("Numbers")
class Numbers:
    """Describe a numeric outcome. Its targets are its raw values, and then its normal scores."""

    mean: np.ndarray
    table: NormalScores
    scales: Scales

    @classmethod
    def of(cls, outcome: np.ndarray, weights: np.ndarray | None) -> Self:
        table = NormalScores.of(marginals_of(outcome))
        return cls(observed_means(outcome, weights), table, Scales.of(table, table.scores))

    def targets(self, outcome: np.ndarray) -> np.ndarray:
        return both_scales(outcome, self.scales)


Outcome = Classes | Numbers


def undistorted(kind: Outcome, outcome: np.ndarray) -> np.ndarray:
    """Return the outcome's class indicators or normal scores, which no large value dominates."""
    return kind.targets(outcome)[:, -len(kind.mean) :]
