"""This module models the columns, after their fitted curves, as a Gaussian with mean zero.

The model fills missing cells (gaps) with means or with draws, and gives each cell's residual. Its
covariance is stored in full or, if the columns are many, as low rank plus diagonal.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.linalg import cho_solve, cholesky
from sklearn.utils.extmath import randomized_svd

from .._utils.persistence import saved
from .linalg import distinct_rows

MIN_RIDGE = 1e-9  # the least ridge, which keeps a covariance invertible
# `fit_gaussian` takes at most `EM_STEPS` steps. It stops once the covariance changes by less than
# `EM_TOL` times the least variance of a column given the others.
EM_STEPS, EM_TOL = 5, 0.02


@saved("FullGaussian")
class FullGaussian:
    """Hold a Gaussian model of the columns, with a full covariance matrix."""

    covariance: np.ndarray
    ridge: float  # added to the covariance's diagonal before conditioning

    @classmethod
    def of(cls, covariance: np.ndarray, n_rows: float) -> "FullGaussian":
        """Return the model with a ridge that suits a covariance estimated from `n_rows` rows."""
        return cls(covariance, choose_ridge(covariance, n_rows))

    @property
    def diagonal(self) -> np.ndarray:
        """Return the columns' variances, without the ridge."""
        return np.diag(self.covariance)

    @cached_property
    def root(self) -> np.ndarray:
        """Return the upper Cholesky factor of the covariance, shrunk toward the identity.

        The shrunk covariance is (covariance + ridge I) / (1 + ridge).
        """
        ridge = max(self.ridge, MIN_RIDGE) * np.eye(len(self.covariance))
        return cholesky((self.covariance + ridge) / (1 + self.ridge))

    @cached_property
    def precision(self) -> np.ndarray:
        """Return the inverse of the shrunk covariance that `root` factorises."""
        return cho_solve((self.root, False), np.eye(len(self.root)))

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Return the covariance, without the ridge, times the columns' `weights`."""
        return self.covariance @ weights

    def part(self, columns: np.ndarray | slice) -> "FullGaussian":
        """Return the marginal model of some columns."""
        return FullGaussian(self.covariance[columns][:, columns], self.ridge)

    def with_unit_variances(self, least_ridge: float) -> "FullGaussian":
        """Return the model with low variances raised to 1, and a ridge of `least_ridge` or more.

        Ties lower the variance of normal scores. The shortfall is added back as independent noise.
        """
        covariance = self.covariance + np.diag((1 - self.diagonal).clip(0))
        return FullGaussian(covariance, max(self.ridge, least_ridge))

    def fill(self, columns: np.ndarray) -> np.ndarray:
        """Return a copy of `columns` with each NaN set to its mean given the rest of its row."""
        return self._conditioned(columns)[0]

    def draw(self, columns: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return a copy of `columns` with each NaN drawn given the rest of its row.

        `noise` is standard normal, and has the shape of `columns`.
        """
        free = noise @ self.root
        return free + self.fill(columns - free)

    def project(self, columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of `columns @ weights`, given the observed cells."""
        filled, variances, _ = self._conditioned(columns, weights)
        return filled @ weights, variances

    def variances(self, missing: np.ndarray) -> np.ndarray:
        """Return each gap's variance given the observed cells of its row, and 0 in those cells."""
        return self._conditioned(np.where(missing, np.nan, 0.0), np.eye(missing.shape[1]))[1]

    def variances_given_others(self, missing: np.ndarray, span: slice) -> np.ndarray:
        """Return the variances of the columns in `span`, given the observed cells outside it."""
        own, others = np.linalg.inv(self.precision[span, span]), np.delete(self.root, span, axis=1)
        slopes = np.delete(self.precision[:, span], span, axis=0) @ own
        zeros = np.where(np.delete(missing, span, axis=1), np.nan, 0.0)
        return own.diagonal() + FullGaussian(others.T @ others, 0).project(zeros, slopes)[1]

    def standardised_residuals(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's standardised residual, and the standard deviation that scales it.

        Both are conditional on the other observed cells of its row, and are NaN in a gap.
        """
        precisions = self.precision.diagonal()
        if (missing := np.isnan(columns)).any():
            columns, lost, _ = self._conditioned(columns, self.precision)
            precisions = np.where(missing, np.nan, precisions - lost)
        deviations = precisions**-0.5
        return columns @ self.precision * deviations, deviations

    def fill_with_covariance(
        self, columns: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the filled columns, and the sum of the rows' conditional covariances.

        `shares` are the rows' weights in that sum, and add up to 1. The sum is the part of the
        covariance that filling with means leaves out, as the E step of EM needs it.
        """
        filled, _, upper = self._conditioned(columns, shares=shares)
        return filled, upper + np.triu(upper, 1).T

    def _conditioned(
        self,
        columns: np.ndarray,
        weights: np.ndarray | None = None,
        shares: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the filled columns, the variances of `columns @ weights`, and a covariance.

        The variances are given each row's observed cells. The last result is the upper triangle of
        the sum of the rows' conditional covariances, weighted by the rows' `shares`. It has no
        meaning without `shares`.
        """
        missing, width = np.isnan(columns), columns.shape[1]
        weights = np.zeros((width, 0)) if weights is None else weights
        filled = np.where(missing, 0.0, columns)
        variances = np.zeros((len(columns), weights.shape[1]))
        if not len(rows := np.flatnonzero(missing.any(axis=1))):
            return filled, variances, np.zeros((width, width))
        from ._cholesky import condition  # numba is slow to import

        gaps, seen = missing[rows], filled[rows]
        kinds, pulls = distinct_rows(gaps)[1], seen @ self.precision
        by_kind = np.zeros(0) if shares is None else np.bincount(kinds, shares[rows])
        arrays = self.precision, gaps, kinds, pulls, weights, by_kind
        variances[rows], total = condition(
            *(np.require(each, requirements=["C", "W"]) for each in arrays)
        )
        filled[rows] = np.where(gaps, pulls, seen)
        return filled, variances, total


@saved("FactorGaussian")
class FactorGaussian:
    """Hold a factor model of the columns, whose methods take time linear in their number.

    `factors` holds the loadings. The covariance is factors @ factors.T plus the unique variances,
    which raise its diagonal to 1 but are never less than `ridge`. Each method does what that of
    `FullGaussian` does.
    """

    factors: np.ndarray  # (n_columns, n_factors)
    ridge: float  # the least unique variance of a column

    @classmethod
    def of(cls, factors: np.ndarray, n_rows: float) -> "FactorGaussian":
        """Return the model with these loadings, and a ridge that suits `n_rows` rows.

        The ridge is the number of factors per row, capped at 1.
        """
        return cls(factors, min(factors.shape[1] / n_rows, 1))

    @property
    def diagonal(self) -> np.ndarray:
        """Return the columns' variances, which are taken to be 1."""
        return np.ones(len(self.factors))

    @cached_property
    def own_variances(self) -> np.ndarray:
        """Return each column's variance that the factors do not explain, but at least `ridge`."""
        return (1 - (self.factors**2).sum(axis=1)).clip(min=self.ridge)

    @cached_property
    def _scaled_factors(self) -> np.ndarray:
        """Return each column's loadings divided by its unique variance."""
        return self.factors / self.own_variances[:, None]

    @cached_property
    def _precision(self) -> np.ndarray:
        """Return the precision of the factor scores given a complete row."""
        return np.eye(self.factors.shape[1]) + self.factors.T @ self._scaled_factors

    @cached_property
    def _conditional(self) -> np.ndarray:
        """Return the covariance of the factor scores given a complete row."""
        return np.linalg.inv(self._precision)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Return factors @ factors.T @ weights, which leaves out the unique variances.

        It is meant only for a fitted model's component weights, on which the factors are exact.
        """
        return self.factors @ (self.factors.T @ weights)

    def part(self, columns: np.ndarray | slice) -> "FactorGaussian":
        """Return the marginal model of some columns."""
        return FactorGaussian(self.factors[columns], self.ridge)

    def with_unit_variances(self, least_ridge: float) -> "FactorGaussian":
        """Return the model with a ridge of at least `least_ridge`; its variances are 1 already."""
        return FactorGaussian(self.factors, max(self.ridge, least_ridge))

    def fill(self, columns: np.ndarray) -> np.ndarray:
        """Return a copy of `columns` with each NaN set to its mean given the rest of its row."""
        filled = np.nan_to_num(columns)
        for rows, gaps, conditional in self._posteriors(np.isnan(columns)):
            filled[np.ix_(rows, gaps)] = (
                filled[rows] @ self._scaled_factors @ conditional @ self.factors[gaps].T
            )
        return filled

    def draw(self, columns: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return a copy of `columns` with each NaN drawn given the rest of its row."""
        # There is one draw of noise per cell, so the factor scores reuse the first few columns'.
        borrowed = noise[:, np.arange(len(self._precision)) % noise.shape[1]]
        free = noise * np.sqrt(self.own_variances) + borrowed @ self.factors.T
        return free + self.fill(columns - free)

    def project(self, columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of `columns @ weights`, given the observed cells."""
        variances = np.zeros((len(columns), weights.shape[1]))
        for rows, gaps, conditional in self._posteriors(np.isnan(columns)):
            common = self.factors[gaps].T @ weights[gaps]
            own = self.own_variances[gaps] @ weights[gaps] ** 2
            variances[rows] = own + (common * (conditional @ common)).sum(axis=0)
        return self.fill(columns) @ weights, variances

    def variances(self, missing: np.ndarray) -> np.ndarray:
        """Return each gap's variance given the observed cells of its row, and 0 in those cells."""
        variances = np.zeros(missing.shape)
        for rows, gaps, conditional in self._posteriors(missing):
            common = (self.factors[gaps] @ conditional * self.factors[gaps]).sum(axis=1)
            variances[np.ix_(rows, gaps)] = self.own_variances[gaps] + common
        return variances

    def variances_given_others(self, missing: np.ndarray, span: slice) -> np.ndarray:
        """Return the variances of the columns in `span`, given the observed cells outside it."""
        missing = missing.copy()
        missing[:, span] = True
        return self.variances(missing)[:, span]

    def standardised_residuals(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's standardised residual, and the standard deviation that scales it.

        In a gap the residual is NaN, and the standard deviation has no meaning.
        """
        (pulls, deviations), filled = np.empty((2, *columns.shape)), np.nan_to_num(columns)
        whole_rows = np.flatnonzero(~np.isnan(columns).any(axis=1))
        complete = whole_rows, None, self._conditional
        for rows, _, conditional in chain([complete], self._posteriors(np.isnan(columns))):
            explained = self._scaled_factors @ conditional
            precisions = 1 / self.own_variances - (explained * self._scaled_factors).sum(axis=1)
            common = filled[rows] @ explained @ self._scaled_factors.T
            pulls[rows] = columns[rows] / self.own_variances - common
            deviations[rows] = np.abs(precisions) ** -0.5  # a gap's precision may be negative
        return pulls * deviations, deviations

    def _posteriors(self, missing: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield each missingness pattern's rows, gaps, and posterior covariance of the factors."""
        gappy = np.flatnonzero(missing.any(axis=1))
        first, kinds = distinct_rows(missing[gappy])
        for kind, row in enumerate(gappy[first]):
            gaps = np.flatnonzero(missing[row])
            if len(gaps) < len(self._precision):  # Woodbury's identity has the smaller inverse
                moved = (lost := self.factors[gaps]) @ self._conditional
                inner = np.diag(self.own_variances[gaps]) - moved @ lost.T
                conditional = self._conditional + moved.T @ np.linalg.solve(inner, moved)
            else:
                conditional = np.linalg.inv(
                    self._precision - self.factors[gaps].T @ self._scaled_factors[gaps]
                )
            yield gappy[kinds == kind], gaps, conditional


Gaussian = FullGaussian | FactorGaussian


def fit_gaussian(
    columns: np.ndarray,
    shares: np.ndarray,
    n_factors: int | None,
    completed: np.ndarray | None = None,
) -> tuple[np.ndarray, Gaussian]:
    """Return the mean of roughly standardised columns with gaps, and a Gaussian model about it.

    `shares` are the rows' weights, and add up to 1. If `n_factors` is None, a full covariance is
    estimated by EM. That starts from `completed` if given: an earlier imputation of the columns,
    with each row times the square root of its share. If `n_factors` is a number, a factor model is
    fitted by an SVD, and the mean is taken to be 0.
    """
    (n_rows, n_columns), own = columns.shape, np.zeros(columns.shape[1])
    if n_factors is None:
        if completed is None:  # gaps at 0 shrink the products, but keep them definite
            completed = np.nan_to_num(columns) * np.sqrt(shares)[:, None]
            own = (completed**2).sum(axis=0) * (1 / (shares @ ~np.isnan(columns)).clip(1e-9) - 1)
        guess = completed.T @ completed + np.diag(own)
        ridge = choose_ridge(guess, n_rows) if np.isnan(columns).any() else 0.0
        mean, covariance = estimate_by_em(columns, ridge, guess, EM_STEPS, shares, EM_TOL)
        return mean, FullGaussian.of(covariance, n_rows)
    # Filling gaps with 0 shrinks a column's loadings, so they are rescaled by its observed share.
    seen, filled = shares @ ~np.isnan(columns), np.nan_to_num(columns)
    weighted = np.sqrt(shares)[:, None] * filled
    _, sizes, axes = randomized_svd(weighted, min(n_factors, n_rows), random_state=0)
    factors = (axes.T * sizes) / np.sqrt(seen).clip(min=1e-6)[:, None]
    return np.zeros(n_columns), FactorGaussian.of(factors, n_rows)


def estimate_by_em(
    columns: np.ndarray,
    ridge: float,
    start: np.ndarray | None = None,
    max_iter: int = 30,
    weights: np.ndarray | None = None,
    tol: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the mean and covariance of roughly standardised columns with gaps, by EM.

    `ridge` regularises the E step, `start` is the first guess of the covariance, and `weights` are
    the rows' weights. EM stops after `max_iter` steps, or once the root mean square change in the
    covariance is less than `tol` times the least variance of a column given the others.
    """
    seen = ~np.isnan(columns).all(axis=1)
    columns, weights = columns[seen], np.ones(seen.sum()) if weights is None else weights[seen]
    shares = weights / weights.sum()
    mean = np.zeros(columns.shape[1])
    covariance = np.eye(len(mean)) if start is None else start
    has_gaps = np.isnan(columns).any()
    for _ in range(max_iter):
        least = 1e-6
        filled, conditional = columns - mean, np.zeros(())
        if has_gaps:
            model = FullGaussian(covariance, ridge)
            filled, conditional = model.fill_with_covariance(filled, shares)
            least = max(tol / model.precision.diagonal().max(), least)
        shift = shares @ filled
        filled = (filled - shift) * np.sqrt(shares)[:, None]
        previous, covariance = covariance, filled.T @ filled + conditional
        mean = mean + shift
        if not has_gaps or np.sqrt(np.mean((covariance - previous) ** 2)) < least:
            break
    return mean, covariance


def choose_ridge(covariance: np.ndarray, n_rows: float) -> float:
    """Return the ridge for regressing a standardised column on the others.

    It is the ratio of columns to rows, times the residual variance. That variance is capped at 1,
    and is taken as 1 unless the rows outnumber the columns. So the ridge falls to `MIN_RIDGE` where
    the columns determine one another, and grows where they outnumber the rows.
    """
    ridge = columns_per_row = len(covariance) / n_rows
    if columns_per_row < 1 and np.diag(covariance).any():
        spectrum = np.linalg.eigvalsh(covariance[np.ix_(*[np.diag(covariance) > 0] * 2)])
        for _ in range(20):
            ridge = columns_per_row * min(1 / np.mean(1 / (spectrum.clip(min=0) + ridge)), 1.0)
    return max(float(ridge), MIN_RIDGE)
