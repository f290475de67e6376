"""Missing cells, filled where the columns are linearly related: after undistorting."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy.linalg import cho_solve, cholesky

from .._linalg import distinct_rows

MIN_RIDGE = 1e-9
BATCH_CELLS = 2**22


class GaussianImputer:
    """Gaussian conditional means for zero-mean columns with the given covariance."""

    def __init__(self, covariance: np.ndarray, ridge: float) -> None:
        identity = np.eye(len(covariance))
        self.root = cholesky((covariance + max(ridge, MIN_RIDGE) * identity) / (1 + ridge))
        self.precision = cho_solve((self.root, False), identity)

    def fill(self, columns: np.ndarray) -> np.ndarray:
        """A copy with each NaN replaced by its mean given the rest of its row."""
        return self.fill_with_spread(columns, None)[0]

    def draw(self, columns: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """A copy with each NaN drawn given the rest of its row, from standard normal `noise`."""
        free = noise @ self.root
        return free + self.fill(columns - free)

    def project(self, columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of `columns @ weights`, given the cells that were seen."""
        variances = np.zeros((len(columns), weights.shape[1]))
        for rows, _, patterns, pattern_of_row in _group_by_pattern(np.isnan(columns)):
            precisions = self.precision[patterns[:, :, None], patterns[:, None, :]]
            solved = np.linalg.solve(precisions, weights[patterns])
            variances[rows] = (solved * weights[patterns]).sum(axis=1)[pattern_of_row]
        return self.fill(columns) @ weights, variances

    def variances(self, missing: np.ndarray) -> np.ndarray:
        """Each gap's, given the cells that were seen in its row; 0 for those."""
        variances = np.zeros(missing.shape)
        for rows, gaps, patterns, pattern_of_row in _group_by_pattern(missing):
            covariances = np.linalg.inv(self.precision[patterns[:, :, None], patterns[:, None, :]])
            variances[rows[:, None], gaps] = covariances.diagonal(0, 1, 2)[pattern_of_row]
        return variances

    def variances_given_others(self, missing: np.ndarray, span: slice) -> np.ndarray:
        """Those of the columns in `span`, given the cells that were seen outside it."""
        own, others = np.linalg.inv(self.precision[span, span]), np.delete(self.root, span, axis=1)
        slopes = np.delete(self.precision[:, span], span, axis=0) @ own
        zeros = np.where(np.delete(missing, span, axis=1), np.nan, 0.0)
        return own.diagonal() + GaussianImputer(others.T @ others, 0).project(zeros, slopes)[1]

    def given_rest(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell in standard units, given the other cells seen in its row; and those units."""
        precisions, missing = self.precision.diagonal(), np.isnan(columns)
        if missing.any():
            precisions = np.where(missing, np.nan, precisions)
            for rows, _, patterns, pattern_of_row in _group_by_pattern(missing):
                cross = self.precision[patterns]
                solved = np.linalg.solve(np.take_along_axis(cross, patterns[:, None], 2), cross)
                precisions[rows] -= (cross * solved).sum(axis=1)[pattern_of_row]
            columns = self.fill(columns)
        deviations = precisions**-0.5
        return columns @ self.precision * deviations, deviations

    def fill_with_spread(
        self, columns: np.ndarray, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Also the conditional covariance, which the means lack, summed by any weights given."""
        missing = np.isnan(columns)
        filled = np.where(missing, 0.0, columns)
        width = len(self.precision)
        total = np.zeros(width**2 if weights is not None else 0)
        for rows, gaps, patterns, pattern_of_row in _group_by_pattern(missing):
            # Given the rest, the gaps have covariance inv(precision[gaps, gaps]).
            cells = patterns[:, :, None] * width + patterns[:, None, :]
            covariances = np.linalg.inv(self.precision.ravel()[cells])
            pull = np.take_along_axis(filled[rows] @ self.precision, gaps, axis=1)
            filled[rows[:, None], gaps] = -np.einsum(
                "rij,rj->ri", covariances[pattern_of_row], pull
            )
            if weights is not None:
                weighted = covariances * np.bincount(pattern_of_row, weights[rows])[:, None, None]
                np.add.at(total, cells.ravel(), weighted.ravel())
        return filled, total.reshape(-1, width)


class FactorImputer:
    """The same for a covariance of low rank plus diagonal, at a cost linear in the columns."""

    def __init__(self, factors: np.ndarray, own_variances: np.ndarray) -> None:
        self.factors, self.own_variances = factors, own_variances
        self._pulls = factors / own_variances[:, None]
        self._precision = np.eye(factors.shape[1]) + factors.T @ self._pulls

    def fill(self, columns: np.ndarray) -> np.ndarray:
        filled = np.nan_to_num(columns)
        for rows, gaps, spread in self._posteriors(np.isnan(columns)):
            filled[np.ix_(rows, gaps)] = filled[rows] @ self._pulls @ spread @ self.factors[gaps].T
        return filled

    def draw(self, columns: np.ndarray, noise: np.ndarray) -> np.ndarray:
        # The factors borrow the noise of a few of the many columns.
        free = (
            noise * np.sqrt(self.own_variances) + noise[:, : len(self._precision)] @ self.factors.T
        )
        return free + self.fill(columns - free)

    def project(self, columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        variances = np.zeros((len(columns), weights.shape[1]))
        for rows, gaps, spread in self._posteriors(np.isnan(columns)):
            common = self.factors[gaps].T @ weights[gaps]
            own = self.own_variances[gaps] @ weights[gaps] ** 2
            variances[rows] = own + (common * (spread @ common)).sum(axis=0)
        return self.fill(columns) @ weights, variances

    def variances(self, missing: np.ndarray) -> np.ndarray:
        variances = np.zeros(missing.shape)
        for rows, gaps, spread in self._posteriors(missing):
            common = (self.factors[gaps] @ spread * self.factors[gaps]).sum(axis=1)
            variances[np.ix_(rows, gaps)] = self.own_variances[gaps] + common
        return variances

    def variances_given_others(self, missing: np.ndarray, span: slice) -> np.ndarray:
        missing = missing.copy()
        missing[:, span] = True
        return self.variances(missing)[:, span]

    def given_rest(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (pulls, deviations), filled = np.empty((2, *columns.shape)), np.nan_to_num(columns)
        whole_rows = np.flatnonzero(~np.isnan(columns).any(axis=1))
        complete = whole_rows, None, np.linalg.inv(self._precision)
        for rows, _, spread in chain([complete], self._posteriors(np.isnan(columns))):
            explained = self._pulls @ spread
            precisions = 1 / self.own_variances - (explained * self._pulls).sum(axis=1)
            common = filled[rows] @ explained @ self._pulls.T
            pulls[rows] = columns[rows] / self.own_variances - common
            deviations[rows] = np.abs(precisions) ** -0.5  # a gap's may be negative
        return pulls * deviations, deviations

    def _posteriors(self, missing: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Per pattern of gaps: its rows, its gaps, and the factors' covariance given the rest."""
        gappy = np.flatnonzero(missing.any(axis=1))
        first, kinds = distinct_rows(missing[gappy])
        for kind, row in enumerate(gappy[first]):
            gaps = np.flatnonzero(missing[row])
            precision = self._precision - self.factors[gaps].T @ self._pulls[gaps]
            yield gappy[kinds == kind], gaps, np.linalg.inv(precision)


Imputer = GaussianImputer | FactorImputer


def _group_by_pattern(missing: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of rows with equally many gaps: rows, their gaps, distinct patterns, and which."""
    counts = missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        step = max(BATCH_CELLS // count**2, 1)
        for start in range(0, len(alike), step):
            rows = alike[start : start + step]
            gaps = np.nonzero(missing[rows])[1].reshape(len(rows), count)
            first, which = distinct_rows(missing[rows])
            yield rows, gaps, gaps[first], which
