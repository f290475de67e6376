"""Predictions of a model saved in format 1, whose regressions went through the components."""

from itertools import combinations_with_replacement

import numpy as np

from ..._io.rows import Rows
from ..._linalg import LARGEST
from ..network import State
from ..projection import Projection


class Format1Predictor:
    """Source q mixes the embeddings of all views but q, and the last source mixes them all.

    State: slopes (n_sources, n_components, n_columns); polynomial (n_sources, n_terms, n_columns)
    with its degree () and the bounds (n_sources, 2, n_components) past which it stays flat; and
    invertible (n_sources, 2, n_columns) with the outer_slope (n_columns,) that holds past it.
    """

    def __init__(self, projection: Projection, state: State, y_is_view: bool) -> None:
        self.projection, self.state, self.y_is_view = projection, state, y_is_view

    def from_embedding(self, embedding: np.ndarray) -> np.ndarray:
        state = self.projection.state
        if self.y_is_view:
            return self._predict(1, embedding * state["view_scale"][0] + state["view_mean"][0])
        return self._predict(-1, embedding * state["consensus_scale"] + state["consensus_mean"])

    def from_other_views(self, view: int, block: Rows) -> np.ndarray:
        span, shares = self.projection.spans[view], self.projection.state["view_share"].copy()
        read = np.delete(np.arange(block.cells.shape[1]), span)
        columns = self.projection.imputer(read).fill(self.projection.undistort(block)[0][:, read])
        shares[view] = 0
        mixture = self.projection.views_mean.mixture(shares / shares.sum(axis=0))
        predicted = self._predict(view, columns @ mixture[read])[:, span]
        return np.where(
            np.isnan(block.cells[:, read]).all(axis=1, keepdims=True), np.nan, predicted
        )

    def _predict(self, source: int, embedding: np.ndarray) -> np.ndarray:
        terms = _terms(embedding.clip(*self.state["bounds"][source]), int(self.state["degree"]))
        undistorted = embedding @ self.state["slopes"][source]
        undistorted += terms @ self.state["polynomial"][source]
        inside = undistorted.clip(*self.state["invertible"][source])
        past = (undistorted - inside).clip(-LARGEST, LARGEST)
        return self.projection.curves.distort(inside) + past * self.state["outer_slope"]


def _terms(embedding: np.ndarray, degree: int) -> np.ndarray:
    """All products of up to `degree` components, in the order that was saved."""
    terms: dict[tuple[int, ...], np.ndarray] = {(): np.ones(len(embedding))}
    for order in range(1, degree + 1):
        for factors in combinations_with_replacement(range(embedding.shape[1]), order):
            terms[factors] = terms[factors[:-1]] * embedding[:, factors[-1]]
    return np.array(list(terms.values())).T
