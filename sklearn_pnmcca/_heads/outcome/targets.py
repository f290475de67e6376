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

    mean: np.ndarray  # each class's weighted proportion of the rows
    labels: np.ndarray

    @classmethod
    def of(cls, outcome: np.ndarray, weights: np.ndarray | None, labels: np.ndarray) -> Self:
        """Compute the classes' proportions. `outcome` is a column of indices into `labels`."""
        totals = np.bincount(outcome[:, 0].astype(int), weights, len(labels))
        return cls(totals / totals.sum(), labels)

    def targets(self, outcome: np.ndarray) -> np.ndarray:
        """Return the class indicators, (n_rows, n_classes), which are NaN for a missing class."""
        return np.where(np.isnan(outcome), np.nan, outcome == np.arange(len(self.mean)))


@saved("Numbers")
class Numbers:
    """Describe a numeric outcome. Its targets are its rescaled values, then its normal scores."""

    mean: np.ndarray  # each outcome's weighted mean, in its original units
    table: NormalScores  # the map from each outcome to its normal scores
    scales: Scales  # the conversions between those units and the targets

    @classmethod
    def of(cls, outcome: np.ndarray, weights: np.ndarray | None) -> Self:
        """Estimate each outcome's mean and normal scores. Only the mean uses the row `weights`."""
        table = NormalScores.of(marginals_of(outcome))
        return cls(observed_means(outcome, weights), table, Scales.of(table, table.scores))

    def targets(self, outcome: np.ndarray) -> np.ndarray:
        """Return the outcome rescaled to 0 to 1 over its training range, then its normal scores."""
        return both_scales(outcome, self.scales)


Outcome = Classes | Numbers


def undistorted(kind: Outcome, outcome: np.ndarray) -> np.ndarray:
    """Return the outcome's class indicators or normal scores, which no large value dominates."""
    return kind.targets(outcome)[:, -len(kind.mean) :]
