"""From undistorted columns to each view's embedding, and to their consensus."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._data.gaussian import Gaussian
from .._io.rows import Rows
from .._linalg import LARGEST, view_slices
from .._persistence import saved
from .curves import Curves

CURVE_ERROR = 1e-3  # of a fitted curve at best, in standard deviations
# An extrapolated part of f is taken to be wrong by this share of itself.
EXTRAPOLATION_ERROR = 0.3
FAR_OUTSIDE = 3.0
FAR_WORSE = 10  # times the squared distance between the two views that agree best


@saved
class Projection:
    curves: Curves
    widths: list[int]
    gaussian: Gaussian  # of the undistorted, adjusted columns
    weights: np.ndarray  # (n_columns, n_components): every view's B, transposed and stacked
    view_mean: np.ndarray  # (n_views, n_components), as are the next three
    view_scale: np.ndarray
    view_share: np.ndarray
    noise: np.ndarray
    consensus_mean: np.ndarray  # (n_components,)
    consensus_scale: np.ndarray

    @cached_property
    def spans(self) -> list[slice]:
        return view_slices(self.widths)

    @property
    def holds(self) -> np.ndarray:
        return self.view_share > 0

    @property
    def mixture(self) -> np.ndarray:
        """(n_columns, n_components): the map to the views' mean embedding."""
        return self.weights * np.repeat(self.view_share, self.widths, axis=0)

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

    def components(self) -> list[np.ndarray]:
        """Per view, the map from undistorted columns to the embedding, (n_components, width)."""
        views = zip(self.spans, self.view_scale, strict=True)
        return [(self.weights[span] / scale).T for span, scale in views]

    def loadings(self) -> list[np.ndarray]:
        """Per view, the correlation of each component with each undistorted column."""
        result = []
        for span in self.spans:
            gaussian, weights = self.gaussian.part(span), self.weights[span]
            cross = gaussian.times(weights).T
            scale = np.sqrt(np.outer(np.diag(cross @ weights), gaussian.diagonal))
            result.append(cross / np.where(scale > 0, scale, np.inf))
        return result

    def explained(self) -> list[np.ndarray]:
        """Per view, the variance that each component explains beyond the earlier ones."""
        result = []
        for span in self.spans:
            left, gains = self.gaussian.part(span).times(self.weights[span]).T, []
            gram = left @ self.weights[span]
            for k, least in enumerate(1e-12 * gram.diagonal()):
                slopes = gram[k] / gram[k, k] if gram[k, k] > least else 0 * gram[k]
                gains.append(left[k] @ left[k] / gram[k, k] if slopes[k] else 0.0)
                left, gram = left - np.outer(slopes, left[k]), gram - np.outer(slopes, gram[k])
            result.append(np.array(gains))
        return result

    def undistort(self, block: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The columns that the weights act on, kept finite; and their extrapolated part."""
        undistorted = self.curves.at(block.cells)
        beyond = self.curves.beyond(block.cells, undistorted)
        if block.basis is not None:
            undistorted -= self.curves.effect(block)
        if max(beyond.max(initial=0), -beyond.min(initial=0)) > LARGEST:
            return undistorted.clip(-LARGEST, LARGEST), beyond.clip(-LARGEST, LARGEST)
        return undistorted, beyond

    def model_of(self, columns: np.ndarray | slice) -> Gaussian:
        """These columns on their own. Every block of a table asks for the same."""
        key = np.arange(len(self.weights))[columns].tobytes()
        if key not in self._parts:
            self._parts[key] = self.gaussian.part(columns)
        return self._parts[key]

    @cached_property
    def _parts(self) -> dict[bytes, Gaussian]:
        return {np.arange(len(self.weights)).tobytes(): self.gaussian}

    def _embed_view(self, view: int, undistorted: np.ndarray) -> np.ndarray:
        span = self.spans[view]
        columns, weights = undistorted[:, span], self.weights[span]
        embedding = columns @ weights
        rows = np.flatnonzero(np.isnan(embedding[:, 0]))
        rows = rows[~np.isnan(columns[rows]).all(axis=1)]
        if len(rows):
            # Filling from the other views would make the views agree by construction.
            embedding[rows] = self.model_of(span).fill(columns[rows]) @ weights
        return (embedding - self.view_mean[view]) / self.view_scale[view]

    def _consensus(self, undistorted: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """Gaps are filled from the whole row, and a view that is out of range has less say."""
        weights, mixture = self.weights, self.mixture
        consensus = undistorted @ mixture
        gappy = np.flatnonzero(np.isnan(consensus[:, 0]))
        gappy = gappy[~np.isnan(undistorted[gappy]).all(axis=1)]
        if len(gappy):
            # A wild cell would spread to the cells filled from it, so it is filled too.
            far = np.abs(beyond[gappy]) > FAR_OUTSIDE
            undistorted, beyond = undistorted.copy("K"), beyond.copy("K")
            undistorted[gappy] = self.gaussian.fill(np.where(far, np.nan, undistorted[gappy]))
            beyond[gappy] *= ~far
            consensus[gappy] = undistorted[gappy] @ mixture
        outside = np.flatnonzero(beyond.any(axis=1))
        if len(outside):
            errors, columns = (EXTRAPOLATION_ERROR * beyond[outside]) ** 2, undistorted[outside]
            variances = [errors[:, span] @ weights[span] ** 2 for span in self.spans]
            trust = self.view_share[:, None] / (1 + np.array(variances) / self.noise[:, None])
            embeddings = np.array([columns[:, span] @ weights[span] for span in self.spans])
            consensus[outside] = (trust / trust.sum(axis=0) * embeddings).sum(axis=0)
        return (consensus - self.consensus_mean) / self.consensus_scale


def view_shares(
    maps: np.ndarray, strengths: np.ndarray, gaussian: Gaussian
) -> tuple[np.ndarray, np.ndarray]:
    """Each view's share of each component, and the variance of its error.

    `maps`, (n_views, n_columns, n_components), gives each view's whitened embedding. A view that
    has little part in a component, as `strengths` says, gets little say in it.
    """
    holds = strengths[:, None] > 0
    deviations = (maps - maps.mean(axis=0, where=holds)) * holds
    noise = np.einsum("vcd,vcd->d", deviations, gaussian.times(deviations)) / holds.sum((0, 1))
    # Large weights, as from a nearly singular mixing, magnify the curves' own errors.
    noise = noise.clip(min=0) + CURVE_ERROR**2 * (maps**2).sum(axis=1).clip(min=1e-6)
    shares = strengths / noise / _lag(maps, holds[:, 0], gaussian)
    return shares / shares.sum(axis=0), noise


def _lag(maps: np.ndarray, holds: np.ndarray, gaussian: Gaussian) -> np.ndarray:
    """1, unless a view is far worse than two others that agree, as a nearly singular one can be."""
    products = np.einsum("acd,bcd->abd", maps, gaussian.times(maps))
    squares = products.diagonal().T
    apart = (squares[:, None] + squares - 2 * products).clip(min=0) + CURVE_ERROR**2
    is_partner = holds & ~np.eye(len(maps), dtype=bool)[..., None]
    nearest = apart.min(axis=1, where=is_partner, initial=4.0)
    return (nearest / nearest.min(axis=0, where=holds, initial=4.0) / FAR_WORSE).clip(min=1)
