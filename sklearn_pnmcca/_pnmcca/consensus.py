"""The consensus: one embedding from all views, each weighted by how far it can be trusted."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._data.covariance import Covariance, saved_covariance
from .._data.missing import Imputer
from .network import State

CURVE_ERROR = 1e-3  # of a fitted curve at best, in standard deviations
# An extrapolated part of f is taken to be wrong by this share of itself.
EXTRAPOLATION_ERROR = 0.3
FAR_OUTSIDE = 3.0
FAR_WORSE = 10  # times the squared distance between the two views that agree best


def view_shares(
    maps: np.ndarray, strengths: np.ndarray, covariance: Covariance
) -> tuple[np.ndarray, np.ndarray]:
    """Each view's share of each component, and the variance of its error.

    `maps`, (n_views, n_columns, n_components), gives each view's whitened embedding. A view that
    has little part in a component, as `strengths` says, gets little say in it.
    """
    holds = strengths[:, None] > 0
    deviations = (maps - maps.mean(axis=0, where=holds)) * holds
    noise = np.einsum("vcd,vcd->d", deviations, covariance.times(deviations)) / holds.sum((0, 1))
    # Large weights, as from a nearly singular mixing, magnify the curves' own errors.
    noise = noise.clip(min=0) + CURVE_ERROR**2 * (maps**2).sum(axis=1).clip(min=1e-6)
    shares = strengths / noise / _lag(maps, holds[:, 0], covariance)
    return shares / shares.sum(axis=0), noise


def _lag(maps: np.ndarray, holds: np.ndarray, covariance: Covariance) -> np.ndarray:
    """1, unless a view is far worse than two others that agree, as a nearly singular one can be."""
    products = np.einsum("acd,bcd->abd", maps, covariance.times(maps))
    squares = products.diagonal().T
    apart = (squares[:, None] + squares - 2 * products).clip(min=0) + CURVE_ERROR**2
    is_partner = holds & ~np.eye(len(maps), dtype=bool)[..., None]
    nearest = apart.min(axis=1, where=is_partner, initial=4.0)
    return (nearest / nearest.min(axis=0, where=holds, initial=4.0) / FAR_WORSE).clip(min=1)


class Consensus:
    """The weighted mean of the views' embeddings, for the `state` of a `Projection`."""

    def __init__(self, spans: Sequence[slice], state: State) -> None:
        self.spans, self.state = spans, state

    def mixture(self, shares: np.ndarray) -> np.ndarray:
        """(n_columns, n_components): the map to the views' mean embedding, by these shares."""
        widths = [span.stop - span.start for span in self.spans]
        return self.state["weights"] * np.repeat(shares, widths, axis=0)

    def of(self, undistorted: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """Gaps are filled from the whole row, and a view that is out of range has less say."""
        weights, shares = self.state["weights"], self.state["view_share"]
        mixture = self.mixture(shares)
        consensus = undistorted @ mixture
        gappy = np.flatnonzero(np.isnan(consensus[:, 0]))
        gappy = gappy[~np.isnan(undistorted[gappy]).all(axis=1)]
        if len(gappy):
            # A wild cell would spread to the cells filled from it, so it is filled too.
            far = np.abs(beyond[gappy]) > FAR_OUTSIDE
            undistorted, beyond = undistorted.copy("K"), beyond.copy("K")
            undistorted[gappy] = self.imputer.fill(np.where(far, np.nan, undistorted[gappy]))
            beyond[gappy] *= ~far
            consensus[gappy] = undistorted[gappy] @ mixture
        outside = np.flatnonzero(beyond.any(axis=1))
        if len(outside):
            errors, columns = (EXTRAPOLATION_ERROR * beyond[outside]) ** 2, undistorted[outside]
            variances = [errors[:, span] @ weights[span] ** 2 for span in self.spans]
            trust = shares[:, None] / (1 + np.array(variances) / self.state["noise"][:, None])
            embeddings = np.array([columns[:, span] @ weights[span] for span in self.spans])
            consensus[outside] = (trust / trust.sum(axis=0) * embeddings).sum(axis=0)
        return consensus

    @cached_property
    def imputer(self) -> Imputer:
        return saved_covariance(self.state).imputer()
