"""From undistorted columns to each view's embedding, and to their consensus."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from .._data.covariance import saved_covariance
from .._data.covariates import effects_on
from .._data.missing import Imputer
from .._io.rows import Rows
from .._linalg import LARGEST, view_slices
from .consensus import Consensus
from .network import Curves, State


class Projection:
    """The linear part of a fitted model. All that is saved of it is `state`:

    weights (n_columns, n_components), the fields of a `Covariance`;
    view_mean, view_scale, view_share and noise (n_views, n_components); and consensus_mean and
    consensus_scale (n_components,).
    """

    def __init__(self, curves: Curves, widths: Sequence[int], state: State) -> None:
        self.curves, self.state, self.spans = curves, state, view_slices(widths)
        self.covariance, self.views_mean = saved_covariance(state), Consensus(self.spans, state)
        self._imputers: dict[bytes, Imputer] = {}

    def embed_views(self, views: Sequence[int], block: Rows) -> np.ndarray:
        undistorted = self.undistort(block)[0]
        return np.hstack([self._embed_view(view, undistorted) for view in views])

    def consensus(self, block: Rows) -> np.ndarray:
        return self._consensus(*self.undistort(block))

    def embed_all(self, block: Rows) -> list[np.ndarray]:
        """Each view's embedding, then the consensus."""
        undistorted, beyond = self.undistort(block)
        views = [self._embed_view(view, undistorted) for view in range(len(self.spans))]
        return [*views, self._consensus(undistorted, beyond)]

    def residuals(self, block: Rows) -> np.ndarray:
        return self.views_mean.imputer.given_rest(self.undistort(block)[0])[0]

    def components(self) -> list[np.ndarray]:
        """Per view, the map from undistorted columns to the embedding, (n_components, width)."""
        views = zip(self.spans, self.state["view_scale"], strict=True)
        return [(self.state["weights"][span] / scale).T for span, scale in views]

    def loadings(self) -> list[np.ndarray]:
        """Per view, the correlation of each component with each undistorted column."""
        result = []
        for span in self.spans:
            covariance, weights = self.covariance.part(span), self.state["weights"][span]
            cross = covariance.times(weights).T
            scale = np.sqrt(np.outer(np.diag(cross @ weights), covariance.variances))
            result.append(cross / np.where(scale > 0, scale, np.inf))
        return result

    def undistort(self, block: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The columns that the weights act on: adjusted for any covariates, and kept finite."""
        undistorted, beyond = self.curves.adjusted(block)
        if max(beyond.max(initial=0), -beyond.min(initial=0)) > LARGEST:
            return undistorted.clip(-LARGEST, LARGEST), beyond.clip(-LARGEST, LARGEST)
        return undistorted, beyond

    def readjusted(self, rows: Rows) -> Self:
        """With the covariates' effects estimated on these rows, and on their basis."""
        assert rows.covariates is not None
        undistorted = self.curves.undistort(rows.cells)[0]
        effects = effects_on(undistorted, rows.covariates, rows.relative_weights)
        curves = type(self.curves)(self.curves.state | {"effects": effects})
        return type(self)(curves, [span.stop - span.start for span in self.spans], self.state)

    def imputer(self, columns: np.ndarray | slice) -> Imputer:
        """For these columns, from one another alone. Every block of a table asks for the same."""
        key = np.arange(len(self.state["weights"]))[columns].tobytes()
        if key not in self._imputers:
            self._imputers[key] = self.covariance.part(columns).imputer()
        return self._imputers[key]

    def _embed_view(self, view: int, undistorted: np.ndarray) -> np.ndarray:
        span = self.spans[view]
        columns, weights = undistorted[:, span], self.state["weights"][span]
        embedding = columns @ weights
        rows = np.flatnonzero(np.isnan(embedding[:, 0]))
        rows = rows[~np.isnan(columns[rows]).all(axis=1)]
        if len(rows):
            # Filling from the other views would make the views agree by construction.
            embedding[rows] = self.imputer(span).fill(columns[rows]) @ weights
        return (embedding - self.state["view_mean"][view]) / self.state["view_scale"][view]

    def _consensus(self, undistorted: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        consensus = self.views_mean.of(undistorted, beyond)
        return (consensus - self.state["consensus_mean"]) / self.state["consensus_scale"]
