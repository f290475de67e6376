"""From undistorted columns to embeddings and their consensus."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._input.faults import set_faults_aside
from .._linalg import view_slices
from .gaps import GapFiller
from .network import Curves, State

# An extrapolated part of f is taken to be wrong by this share of itself.
EXTRAPOLATION_ERROR = 0.3
FAR_OUTSIDE = 3.0
LARGEST = 1e100  # keeps squares finite


class Readout:
    """The linear part of a fitted model. All that is saved of it is `state`:

    weights (n_columns, n_components), covariance (n_columns, n_columns), ridge (), fences
    (2, n_columns); view_mean, view_scale, view_share and noise (n_views, n_components); and
    consensus_mean and consensus_scale (n_components,).
    """

    def __init__(self, curves: Curves, widths: Sequence[int], state: State) -> None:
        self.curves, self.state, self.spans = curves, state, view_slices(widths)
        self._view_fillers: dict[int, GapFiller] = {}

    def embed_view(self, view: int, block: np.ndarray) -> np.ndarray:
        return self._embed_view(view, self.undistort(block)[0])

    def consensus(self, block: np.ndarray) -> np.ndarray:
        return self._consensus(*self.undistort(block))

    def embed_all(self, block: np.ndarray) -> list[np.ndarray]:
        """Each view's embedding, then the consensus."""
        undistorted, beyond = self.undistort(block)
        views = [self._embed_view(view, undistorted) for view in range(len(self.spans))]
        return [*views, self._consensus(undistorted, beyond)]

    def components(self) -> list[np.ndarray]:
        """Per view, the map from undistorted columns to the embedding, (n_components, width)."""
        views = zip(self.spans, self.state["view_scale"], strict=True)
        return [(self.state["weights"][span] / scale).T for span, scale in views]

    def loadings(self) -> list[np.ndarray]:
        """Per view, the correlation of each component with each undistorted column."""
        result = []
        for span in self.spans:
            covariance, weights = self.state["covariance"][span, span], self.state["weights"][span]
            cross = weights.T @ covariance
            scale = np.sqrt(np.outer(np.diag(cross @ weights), np.diag(covariance)))
            result.append(cross / np.where(scale > 0, scale, np.inf))
        return result

    def mixture(self, without: int | None = None) -> np.ndarray:
        """(n_columns, n_components): the map to the views' mean embedding, by their shares."""
        shares = self.state["view_share"].copy()
        if without is not None:
            shares[without] = 0
        widths = [span.stop - span.start for span in self.spans]
        return self.state["weights"] * np.repeat(shares / shares.sum(axis=0), widths, axis=0)

    def undistort(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = set_faults_aside(block, self.state["fences"])
        undistorted, beyond = self.curves.undistort(cells)
        if max(beyond.max(initial=0), -beyond.min(initial=0)) > LARGEST:
            return undistorted.clip(-LARGEST, LARGEST), beyond.clip(-LARGEST, LARGEST)
        return undistorted, beyond

    def filler(self, columns: np.ndarray | slice) -> GapFiller:
        return GapFiller(self.state["covariance"][columns][:, columns], float(self.state["ridge"]))

    @cached_property
    def _joint_filler(self) -> GapFiller:
        return self.filler(slice(None))

    def _embed_view(self, view: int, undistorted: np.ndarray) -> np.ndarray:
        span = self.spans[view]
        columns, weights = undistorted[:, span], self.state["weights"][span]
        embedding = columns @ weights
        rows = np.flatnonzero(np.isnan(embedding[:, 0]))
        rows = rows[~np.isnan(columns[rows]).all(axis=1)]
        if len(rows):
            # Filling from the other views would make the views agree by construction.
            if view not in self._view_fillers:
                self._view_fillers[view] = self.filler(span)
            embedding[rows] = self._view_fillers[view].fill(columns[rows]) @ weights
        return (embedding - self.state["view_mean"][view]) / self.state["view_scale"][view]

    def _consensus(self, undistorted: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        weights, shares = self.state["weights"], self.state["view_share"]
        mixture = self.mixture()
        consensus = undistorted @ mixture
        gappy = np.flatnonzero(np.isnan(consensus[:, 0]))
        gappy = gappy[~np.isnan(undistorted[gappy]).all(axis=1)]
        if len(gappy):
            # A wild cell would spread to the cells filled from it, so it is filled too.
            far = np.abs(beyond[gappy]) > FAR_OUTSIDE
            undistorted, beyond = undistorted.copy("K"), beyond.copy("K")
            undistorted[gappy] = self._joint_filler.fill(np.where(far, np.nan, undistorted[gappy]))
            beyond[gappy] *= ~far
            consensus[gappy] = undistorted[gappy] @ mixture
        outside = np.flatnonzero(beyond.any(axis=1))
        if len(outside):
            errors, columns = (EXTRAPOLATION_ERROR * beyond[outside]) ** 2, undistorted[outside]
            variances = [errors[:, span] @ weights[span] ** 2 for span in self.spans]
            trust = shares[:, None] / (1 + np.array(variances) / self.state["noise"][:, None])
            embeddings = np.array([columns[:, span] @ weights[span] for span in self.spans])
            consensus[outside] = (trust / trust.sum(axis=0) * embeddings).sum(axis=0)
        return (consensus - self.state["consensus_mean"]) / self.state["consensus_scale"]
