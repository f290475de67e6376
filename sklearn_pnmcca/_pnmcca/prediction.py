"""From an embedding back to the columns."""

from itertools import combinations_with_replacement
from math import comb

import numpy as np

from .network import State
from .readout import Readout

MAX_DEGREE, MAX_TERMS, ROWS_PER_TERM, MAX_ROWS = 4, 40, 20, 2000
# A column gets a polynomial only if that leaves less than this share of its linear fit's error.
MAX_ERROR_LEFT = 0.5


class Predictor:
    """Regressions of the undistorted columns on a mixture of views' embeddings.

    Source q mixes all views but q, and the last source mixes them all. The model makes these
    regressions linear. But where a view has no private part its curves are not pinned down, and
    a polynomial takes up what is left.

    State: slopes (n_sources, n_components, n_columns), polynomial (n_sources, n_terms, n_columns)
    with its degree (), and the bounds (n_sources, 2, n_components) past which it stays flat.
    """

    def __init__(self, readout: Readout, state: State) -> None:
        self.readout, self.state = readout, state

    @classmethod
    def fit(cls, readout: Readout, rows: np.ndarray) -> "Predictor":
        undistorted = readout.undistort(rows[:: -(-len(rows) // MAX_ROWS)])[0]
        undistorted = undistorted[~np.isnan(undistorted).any(axis=1)]
        n_components = readout.state["weights"].shape[1]
        most_terms = max(min(MAX_TERMS, len(undistorted) // ROWS_PER_TERM), 1)
        degree = max(d for d in range(MAX_DEGREE + 1) if comb(n_components + d, d) <= most_terms)
        regressions = [
            _regress(readout.mixture(source), readout.state["covariance"], undistorted, degree)
            for source in [*range(len(readout.spans)), None]
        ]
        names, stacks = ("slopes", "polynomial", "bounds"), zip(*regressions, strict=True)
        state = {name: np.array(stack) for name, stack in zip(names, stacks, strict=True)}
        return cls(readout, {**state, "degree": np.array(degree)})

    def from_consensus(self, embedding: np.ndarray) -> np.ndarray:
        state = self.readout.state
        return self._predict(-1, embedding * state["consensus_scale"] + state["consensus_mean"])

    def from_first_of_two(self, embedding: np.ndarray) -> np.ndarray:
        state = self.readout.state
        return self._predict(1, embedding * state["view_scale"][0] + state["view_mean"][0])

    def from_other_views(self, view: int, block: np.ndarray) -> np.ndarray:
        span = self.readout.spans[view]
        columns = self.readout.undistort(block)[0]
        read = np.delete(np.arange(columns.shape[1]), span)
        columns = columns[:, read]
        if np.isnan(columns).any():
            columns = self.readout.filler(read).fill(columns)
        return self._predict(view, columns @ self.readout.mixture(view)[read])[:, span]

    def _predict(self, source: int, embedding: np.ndarray) -> np.ndarray:
        terms = _terms(embedding.clip(*self.state["bounds"][source]), int(self.state["degree"]))
        undistorted = embedding @ self.state["slopes"][source]
        return self.readout.curves.distort(undistorted + terms @ self.state["polynomial"][source])


def _regress(
    mixture: np.ndarray, covariance: np.ndarray, undistorted: np.ndarray, degree: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cross = mixture.T @ covariance
    slopes = np.linalg.lstsq(cross @ mixture, cross, rcond=1e-8)[0]
    embedding = undistorted @ mixture
    terms, errors = _terms(embedding, degree), undistorted - embedding @ slopes
    polynomial = np.linalg.lstsq(terms.T @ terms, terms.T @ errors, rcond=1e-12)[0]
    left = ((errors - terms @ polynomial) ** 2).sum(axis=0)
    helps = (degree > 1) & (left < MAX_ERROR_LEFT * (errors**2).sum(axis=0))
    bounds = [embedding.min(axis=0, initial=0), embedding.max(axis=0, initial=0)]
    return slopes, polynomial * helps, np.array(bounds)


def _terms(embedding: np.ndarray, degree: int) -> np.ndarray:
    """All products of up to `degree` components. Saved models rely on this order."""
    terms: dict[tuple[int, ...], np.ndarray] = {(): np.ones(len(embedding))}
    for order in range(1, degree + 1):
        for factors in combinations_with_replacement(range(embedding.shape[1]), order):
            terms[factors] = terms[factors[:-1]] * embedding[:, factors[-1]]
    return np.array(list(terms.values())).T
