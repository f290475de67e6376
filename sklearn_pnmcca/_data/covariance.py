"""The undistorted columns' covariance: whole, or as low rank plus diagonal if they are many."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from .._linalg import principal_axes
from .missing import MIN_RIDGE, FactorImputer, GaussianImputer

MANY_COLUMNS = 500
N_FACTORS = 20
EM_STEPS = 5


@dataclass
class FullCovariance:
    covariance: np.ndarray
    ridge: Any  # to add before conditioning on it

    @classmethod
    def of(cls, covariance: np.ndarray, n_rows: float) -> "FullCovariance":
        return cls(covariance, np.array(choose_ridge(covariance, n_rows)))

    @property
    def variances(self) -> np.ndarray:
        return np.diag(self.covariance)

    def times(self, weights: np.ndarray) -> np.ndarray:
        return self.covariance @ weights

    def part(self, columns: np.ndarray | slice) -> "FullCovariance":
        return FullCovariance(self.covariance[columns][:, columns], self.ridge)

    def with_unit_variances(self) -> "FullCovariance":
        """What ties take from the variance of normal scores becomes each column's own."""
        return FullCovariance(self.covariance + np.diag((1 - self.variances).clip(0)), self.ridge)

    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Falling variances, and their axes."""
        variances, axes = np.linalg.eigh(self.covariance)
        return variances[::-1], axes[:, ::-1]

    def imputer(self) -> GaussianImputer:
        return GaussianImputer(self.covariance, float(self.ridge))


@dataclass
class FactorCovariance:
    """factors @ factors.T, with the diagonal raised to 1.

    A fitted model's factors are exact on its components' weights, which is all that `times` is for.
    """

    factors: np.ndarray  # (n_columns, n_factors)
    ridge: Any  # the least variance that a column keeps for itself

    @classmethod
    def of(cls, factors: np.ndarray, n_rows: float) -> "FactorCovariance":
        return cls(factors, np.array(min(factors.shape[1] / n_rows, 1)))

    @property
    def variances(self) -> np.ndarray:
        return np.ones(len(self.factors))

    def times(self, weights: np.ndarray) -> np.ndarray:
        return self.factors @ (self.factors.T @ weights)

    def part(self, columns: np.ndarray | slice) -> "FactorCovariance":
        return FactorCovariance(self.factors[columns], self.ridge)

    def with_unit_variances(self) -> "FactorCovariance":
        return self

    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        axes, variances, _ = principal_axes(self.factors)
        return variances, axes

    def imputer(self) -> FactorImputer:
        own = 1 - (self.factors**2).sum(axis=1)
        return FactorImputer(self.factors, own.clip(min=self.ridge))


Covariance = FullCovariance | FactorCovariance


def saved_covariance(state: dict[str, np.ndarray]) -> Covariance:
    """From a state that holds `vars` of either kind."""
    if "factors" in state:
        return FactorCovariance(state["factors"], state["ridge"])
    return FullCovariance(state["covariance"], state["ridge"])


def estimate_covariance(
    columns: np.ndarray, shares: np.ndarray, guess: np.ndarray | None
) -> tuple[np.ndarray, Covariance]:
    """The mean and covariance of roughly standardised columns with gaps."""
    n_rows, n_columns = columns.shape
    if n_columns <= MANY_COLUMNS:
        guess = np.eye(n_columns) if guess is None else guess
        ridge = choose_ridge(guess, n_rows)
        mean, covariance = estimate_gaussian(columns, ridge, guess, EM_STEPS, shares)
        return mean, FullCovariance.of(covariance, n_rows)
    # Gaps at 0 shrink the factors by their share of the column, which is then undone.
    seen, filled = shares @ ~np.isnan(columns), np.nan_to_num(columns)
    weighted = np.sqrt(shares)[:, None] * filled
    _, sizes, axes = randomized_svd(weighted, min(N_FACTORS, n_rows), random_state=0)
    factors = (axes.T * sizes) / np.sqrt(seen).clip(min=1e-6)[:, None]
    return np.zeros(n_columns), FactorCovariance.of(factors, n_rows)


def estimate_gaussian(
    columns: np.ndarray,
    ridge: float,
    start: np.ndarray | None = None,
    max_iter: int = 30,
    weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of roughly standardised columns with gaps, by EM."""
    seen = ~np.isnan(columns).all(axis=1)
    columns, weights = columns[seen], np.ones(seen.sum()) if weights is None else weights[seen]
    shares = weights / weights.sum()
    mean = np.zeros(columns.shape[1])
    covariance = np.eye(len(mean)) if start is None else start
    has_gaps = np.isnan(columns).any()
    for _ in range(max_iter):
        filled, spread = columns - mean, np.zeros(())
        if has_gaps:
            filled, spread = GaussianImputer(covariance, ridge).fill_with_spread(filled, shares)
        shift = shares @ filled
        filled = (filled - shift) * np.sqrt(shares)[:, None]
        previous, covariance = covariance, filled.T @ filled + spread
        mean = mean + shift
        if not has_gaps or np.abs(covariance - previous).max() < 1e-6:
            break
    return mean, covariance


def choose_ridge(covariance: np.ndarray, n_rows: float) -> float:
    """The ridge for regressing a standardised column on the others.

    It is columns per row times the residual variance, so it vanishes where the columns
    determine one another and grows where they outnumber the rows.
    """
    ridge = columns_per_row = len(covariance) / n_rows
    if columns_per_row < 1:
        spectrum = np.linalg.eigvalsh(covariance[np.ix_(*[np.diag(covariance) > 0] * 2)])
        for _ in range(20):
            ridge = columns_per_row * min(1 / np.mean(1 / (spectrum.clip(min=0) + ridge)), 1.0)
    return max(float(ridge), MIN_RIDGE)
