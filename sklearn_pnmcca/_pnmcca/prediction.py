"""From an embedding back to the columns."""

from itertools import combinations_with_replacement
from math import ceil, comb

import numpy as np

from .._data.summary import DataSummary
from .network import State
from .projection import LARGEST, Projection

MAX_DEGREE, MAX_TERMS, ROWS_PER_TERM, MAX_ROWS = 4, 40, 20, 2000
# A column gets a polynomial only if that leaves less than this share of its linear fit's error.
MAX_ERROR_LEFT = 0.5


class Predictor:
    """Regressions of the undistorted columns on a mixture of views' embeddings.

    Source q mixes all views but q, and the last source mixes them all. The model makes these
    regressions linear. But where a view has no private part its curves are not pinned down, and
    a polynomial takes up what is left.

    A curve is often flat at its ends, where its inverse would blow a small error up. So it is
    inverted only up to one typical error from the ends, and a line takes over from there.

    State: slopes (n_sources, n_components, n_columns); polynomial (n_sources, n_terms, n_columns)
    with its degree () and the bounds (n_sources, 2, n_components) past which it stays flat; and
    invertible (n_sources, 2, n_columns) with the outer_slope (n_columns,) that holds past it.
    """

    def __init__(self, projection: Projection, state: State) -> None:
        self.projection, self.state = projection, state

    @classmethod
    def fit(cls, projection: Projection, summary: DataSummary) -> "Predictor":
        rows = summary.sample[:: ceil(len(summary.sample) / MAX_ROWS)]
        undistorted = projection.undistort(rows)[0]
        complete = undistorted[~np.isnan(undistorted).any(axis=1)]
        n_components = projection.state["weights"].shape[1]
        most_terms = max(min(MAX_TERMS, len(complete) // ROWS_PER_TERM), 1)
        degree = max(d for d in range(MAX_DEGREE + 1) if comb(n_components + d, d) <= most_terms)
        regressions = [
            _regress(
                projection.views_mean.mixture(source),
                projection.state["covariance"],
                complete,
                degree,
            )
            for source in [*range(len(projection.spans)), None]
        ]
        slopes, polynomial, bounds, errors = map(np.array, zip(*regressions, strict=True))
        extremes = np.array([marginal.values[[0, -1]] for marginal in summary.marginals]).T
        low, high = projection.curves.undistort(extremes)[0]
        state = {
            "slopes": slopes,
            "polynomial": polynomial,
            "degree": np.array(degree),
            "bounds": bounds,
            "invertible": np.stack([(low + errors).clip(max=0), (high - errors).clip(min=0)], 1),
            "outer_slope": _least_squares_slopes(undistorted, rows),
        }
        return cls(projection, state)

    def from_consensus(self, embedding: np.ndarray) -> np.ndarray:
        state = self.projection.state
        return self._predict(-1, embedding * state["consensus_scale"] + state["consensus_mean"])

    def from_first_of_two(self, embedding: np.ndarray) -> np.ndarray:
        state = self.projection.state
        return self._predict(1, embedding * state["view_scale"][0] + state["view_mean"][0])

    def from_other_views(self, view: int, block: np.ndarray) -> np.ndarray:
        span = self.projection.spans[view]
        columns = self.projection.undistort(block)[0]
        read = np.delete(np.arange(columns.shape[1]), span)
        columns = columns[:, read]
        if np.isnan(columns).any():
            columns = self.projection.imputer(read).fill(columns)
        return self._predict(view, columns @ self.projection.views_mean.mixture(view)[read])[
            :, span
        ]

    def _predict(self, source: int, embedding: np.ndarray) -> np.ndarray:
        terms = _terms(embedding.clip(*self.state["bounds"][source]), int(self.state["degree"]))
        undistorted = embedding @ self.state["slopes"][source]
        undistorted += terms @ self.state["polynomial"][source]
        inside = undistorted.clip(*self.state["invertible"][source])
        past = (undistorted - inside).clip(-LARGEST, LARGEST)
        return self.projection.curves.distort(inside) + past * self.state["outer_slope"]


def _least_squares_slopes(undistorted: np.ndarray, rows: np.ndarray) -> np.ndarray:
    unseen = np.isnan(undistorted)
    f, x = (np.ma.array(each, mask=unseen).anom(axis=0) for each in (undistorted, rows))
    return ((f * x).sum(axis=0) / (f * f).sum(axis=0)).filled(0.0)


def _regress(
    mixture: np.ndarray, covariance: np.ndarray, undistorted: np.ndarray, degree: int
) -> tuple[np.ndarray, ...]:
    """The slopes, the polynomial, its bounds, and each column's root mean square error."""
    cross = mixture.T @ covariance
    slopes = np.linalg.lstsq(cross @ mixture, cross, rcond=1e-8)[0]
    embedding = undistorted @ mixture
    terms, errors = _terms(embedding, degree), undistorted - embedding @ slopes
    polynomial = np.linalg.lstsq(terms.T @ terms, terms.T @ errors, rcond=1e-12)[0]
    left = ((errors - terms @ polynomial) ** 2).sum(axis=0) / ((errors**2).sum(axis=0) + 1e-300)
    helps = (degree > 1) & (left < MAX_ERROR_LEFT)
    bounds = [embedding.min(axis=0, initial=0), embedding.max(axis=0, initial=0)]
    variances = (np.diag(covariance) - (slopes * cross).sum(axis=0)).clip(min=0)
    return (
        slopes,
        polynomial * helps,
        np.array(bounds),
        (variances * np.where(helps, left, 1)) ** 0.5,
    )


def _terms(embedding: np.ndarray, degree: int) -> np.ndarray:
    """All products of up to `degree` components. Saved models rely on this order."""
    terms: dict[tuple[int, ...], np.ndarray] = {(): np.ones(len(embedding))}
    for order in range(1, degree + 1):
        for factors in combinations_with_replacement(range(embedding.shape[1]), order):
            terms[factors] = terms[factors[:-1]] * embedding[:, factors[-1]]
    return np.array(list(terms.values())).T
