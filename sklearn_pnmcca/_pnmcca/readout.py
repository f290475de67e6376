"""From undistorted columns to embeddings, their consensus, and back."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._input.marginals import mask_faults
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
    (2, n_columns), view_mean and view_share (n_views, n_components), and noise, consensus_mean
    and consensus_scale (n_components,).
    """

    def __init__(self, curves: Curves, widths: Sequence[int], state: State) -> None:
        self.curves, self.state, self.spans = curves, state, view_slices(widths)
        self._view_fillers: dict[int, GapFiller] = {}

    def embed_view(self, view: int, block: np.ndarray) -> np.ndarray:
        return self._embed_view(view, self._undistort(block)[0])

    def consensus(self, block: np.ndarray) -> np.ndarray:
        return self._consensus(*self._undistort(block))

    def embed_all(self, block: np.ndarray) -> list[np.ndarray]:
        """Each view's embedding, then the consensus."""
        undistorted, beyond = self._undistort(block)
        views = [self._embed_view(view, undistorted) for view in range(len(self.spans))]
        return [*views, self._consensus(undistorted, beyond)]

    def loadings(self) -> list[np.ndarray]:
        """Per view, the correlation of each component with each undistorted column."""
        result = []
        for span in self.spans:
            covariance, weights = self.state["covariance"][span, span], self.state["weights"][span]
            cross = weights.T @ covariance
            scale = np.sqrt(np.outer(np.diag(cross @ weights), np.diag(covariance)))
            result.append(cross / np.where(scale > 0, scale, np.inf))
        return result

    def reconstruct(self, embedding: np.ndarray, only_first_view: bool) -> np.ndarray:
        """The columns in their original units, from the consensus or the first embedding."""
        maps = self._view_maps()
        mixture = np.einsum("vcd,vd->cd", maps, self.state["view_share"])
        linear_map = maps[0] if only_first_view else mixture / self.state["consensus_scale"]
        return self._regress(linear_map, embedding)

    def predict_view(self, view: int, block: np.ndarray) -> np.ndarray:
        """One view in its original units, from the embeddings of the others."""
        undistorted, beyond = self._undistort(block)
        others = [other for other in range(len(self.spans)) if other != view]
        if len(others) > 1:
            undistorted = np.where(np.abs(beyond) > FAR_OUTSIDE, np.nan, undistorted)
        read = np.r_[tuple(self.spans[other] for other in others)]
        linear_map = np.hstack(list(self._view_maps()[others]))
        columns = undistorted[:, read]
        if np.isnan(columns).any():
            columns = self._filler(read).fill(columns)
        return self._regress(linear_map, columns @ linear_map[read])[:, self.spans[view]]

    def _regress(self, linear_map: np.ndarray, embedding: np.ndarray) -> np.ndarray:
        cross = linear_map.T @ self.state["covariance"]
        slopes = np.linalg.lstsq(cross @ linear_map, cross, rcond=1e-8)[0]
        return self.curves.distort(embedding @ slopes)

    def _view_maps(self) -> np.ndarray:
        """(n_views, n_columns, n_components): each view's weights, and 0 for other columns."""
        maps = np.zeros((len(self.spans), *self.state["weights"].shape))
        for view, span in enumerate(self.spans):
            maps[view, span] = self.state["weights"][span]
        return maps

    def _undistort(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = set_faults_aside(block, self.state["fences"], self.spans)
        undistorted, beyond = self.curves.undistort(cells)
        if max(beyond.max(initial=0), -beyond.min(initial=0)) > LARGEST:
            return undistorted.clip(-LARGEST, LARGEST), beyond.clip(-LARGEST, LARGEST)
        return undistorted, beyond

    def _filler(self, columns: np.ndarray | slice) -> GapFiller:
        return GapFiller(self.state["covariance"][columns][:, columns], float(self.state["ridge"]))

    @cached_property
    def _joint_filler(self) -> GapFiller:
        return self._filler(slice(None))

    def _embed_view(self, view: int, undistorted: np.ndarray) -> np.ndarray:
        span = self.spans[view]
        columns, weights = undistorted[:, span], self.state["weights"][span]
        embedding = columns @ weights
        rows = np.flatnonzero(np.isnan(embedding[:, 0]))
        rows = rows[~np.isnan(columns[rows]).all(axis=1)]
        if len(rows):
            # Filling from the other views would make the views agree by construction.
            if view not in self._view_fillers:
                self._view_fillers[view] = self._filler(span)
            embedding[rows] = self._view_fillers[view].fill(columns[rows]) @ weights
        return embedding - self.state["view_mean"][view]

    def _consensus(self, undistorted: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        weights, shares = self.state["weights"], self.state["view_share"]
        mixture = np.einsum("vcd,vd->cd", self._view_maps(), shares)
        consensus = undistorted @ mixture
        gappy = np.flatnonzero(np.isnan(consensus[:, 0]))
        gappy = gappy[~np.isnan(undistorted[gappy]).all(axis=1)]
        if len(gappy):
            # A wild cell would spread to the cells filled from it, so it is filled too.
            far = np.abs(beyond[gappy]) > FAR_OUTSIDE
            undistorted, beyond = undistorted.copy(), beyond.copy()
            undistorted[gappy] = self._joint_filler.fill(np.where(far, np.nan, undistorted[gappy]))
            beyond[gappy] *= ~far
            consensus[gappy] = undistorted[gappy] @ mixture
        outside = np.unique(np.flatnonzero(beyond != 0) // beyond.shape[1])
        if len(outside):
            errors, columns = (EXTRAPOLATION_ERROR * beyond[outside]) ** 2, undistorted[outside]
            variances = [errors[:, span] @ weights[span] ** 2 for span in self.spans]
            trust = shares[:, None] / (self.state["noise"] + np.array(variances))
            embeddings = np.array([columns[:, span] @ weights[span] for span in self.spans])
            consensus[outside] = (trust / trust.sum(axis=0) * embeddings).sum(axis=0)
        return (consensus - self.state["consensus_mean"]) / self.state["consensus_scale"]


def set_faults_aside(block: np.ndarray, fences: np.ndarray, spans: Sequence[slice]) -> np.ndarray:
    """Faulty cells become missing, and so does all of a row with faults in several views."""
    masked = mask_faults(block, fences)
    if masked is not block:
        faulty = np.isnan(masked) & ~np.isnan(block)
        masked[sum(faulty[:, span].any(axis=1).astype(int) for span in spans) > 1] = np.nan
    return masked
