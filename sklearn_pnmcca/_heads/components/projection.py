"""From undistorted columns to each view's embedding, and to their consensus."""

from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..._curves.curves import Curves
from ..._data.covariates import Adjustment
from ..._io.rows import Rows
from ..._math.gaussian import Gaussian
from ..._math.kernel import Kernel
from ..._math.linalg import LARGEST, view_slices
from ..._utils.persistence import saved

CURVE_ERROR = 1e-3  # of a fitted curve at best, in standard deviations
# An extrapolated part of f is taken to be wrong by this share of itself.
EXTRAPOLATION_ERROR = 0.3
FAR_OUTSIDE = 3.0
FAR_WORSE = 10  # times the squared distance between the two views that agree best


@saved("Interaction")
class Interaction:
    """What is added to the linear part of one view's embedding."""

    columns: np.ndarray  # those of the view that it reads
    kernel: Kernel  # whose features are its components
    effects: np.ndarray  # (n_basis, n_components): its mean, and any covariates' effects on it
    share: np.ndarray  # of its variance and the linear part's together

    def of(self, view: np.ndarray, rows: Rows) -> np.ndarray:
        effect = self.effects[0] if rows.basis is None else rows.basis @ self.effects
        return self.kernel.features(view[:, self.columns]) - effect

    def readjusted(self, view: np.ndarray, rows: Rows) -> Self:
        values = self.kernel.features(view[:, self.columns])
        return replace(self, effects=Adjustment(rows).effects(values))

    def taken(self, order: np.ndarray, signs: np.ndarray) -> "Interaction":
        """With its components signed, and then put in that order."""
        kernel = replace(self.kernel, whitener=(self.kernel.whitener * signs)[:, order])
        return Interaction(
            self.columns, kernel, (self.effects * signs)[:, order], self.share[order]
        )


@saved("Projection")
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
    interactions: list[Interaction | None] = field(default_factory=list)  # per view, if any has one

    @classmethod
    def uncalibrated(
        cls,
        curves: Curves,
        widths: list[int],
        gaussian: Gaussian,
        weights: np.ndarray,
        shares: np.ndarray,
        noise: np.ndarray,
        interactions: Sequence[Interaction | None] = (),
    ) -> Self:
        mean, scale = np.zeros(shares.shape), np.ones(shares.shape)
        parts = weights, mean, scale, shares, noise, mean[0], scale[0]
        return cls(curves, widths, gaussian, *parts, list(interactions))

    @cached_property
    def spans(self) -> list[slice]:
        return view_slices(self.widths)

    @property
    def takes_part(self) -> np.ndarray:
        """(n_views, n_components): the mask, which is saved as the zeros of the shares."""
        return self.view_share > 0

    @property
    def interaction_shares(self) -> np.ndarray:
        shares = np.zeros(self.view_share.shape)
        for view, term in enumerate(self.interactions):
            shares[view] = term.share if term else 0
        return shares

    @property
    def mixture(self) -> np.ndarray:
        """(n_columns, n_components): the map to the views' mean embedding."""
        return self.weights * np.repeat(self.view_share, self.widths, axis=0)

    def embed_views(self, views: Sequence[int], block: Rows) -> np.ndarray:
        undistorted = self.undistort(block)[0]
        return np.hstack(
            [self._standardised(a, self._embed_view(a, undistorted, block)) for a in views]
        )

    def consensus(self, block: Rows) -> np.ndarray:
        undistorted, beyond = self.undistort(block)
        if self.interactions:  # a Gaussian cannot fill one view from another across a U
            views = [self._embed_view(view, undistorted, block) for view in range(len(self.spans))]
            consensus = self._weighted_mean(np.array(views), beyond)
        else:
            consensus = self._linear_consensus(undistorted, beyond)
        return (consensus - self.consensus_mean) / self.consensus_scale

    def components(self) -> list[np.ndarray]:
        """Per view, the map from undistorted columns to the embedding, (n_components, width)."""
        views = zip(self.spans, self.view_scale, strict=True)
        return [(self.weights[span] / scale).T for span, scale in views]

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

    def readjusted(self, rows: Rows) -> "Projection":
        """With the effects of any covariates estimated on these rows, and on their basis."""
        if rows.basis is None:
            return self
        result = replace(self, curves=self.curves.readjusted(rows))
        undistorted = result.undistort(rows)[0]
        terms = enumerate(self.interactions)
        filled = [a and a.readjusted(self._filled(view, undistorted), rows) for view, a in terms]
        return replace(result, interactions=filled)

    def _filled(self, view: int, undistorted: np.ndarray) -> np.ndarray:
        """From its own cells, as the other views' would make them agree by construction."""
        columns = undistorted[:, self.spans[view]]
        rows = np.flatnonzero(np.isnan(columns @ np.ones(columns.shape[1])))
        rows = rows[~np.isnan(columns[rows]).all(axis=1)]
        if len(rows):
            columns = columns.copy()
            columns[rows] = self.model_of(self.spans[view]).fill(columns[rows])
        return columns

    def _embed_view(self, view: int, undistorted: np.ndarray, block: Rows) -> np.ndarray:
        """Before it is standardised."""
        columns = self._filled(view, undistorted)
        embedding = columns @ self.weights[self.spans[view]]
        term = self.interactions[view] if self.interactions else None
        return embedding if term is None else embedding + term.of(columns, block)

    def _standardised(self, view: int, embedding: np.ndarray) -> np.ndarray:
        return (embedding - self.view_mean[view]) / self.view_scale[view]

    def _weighted_mean(self, embeddings: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """Of the views that are present. One that is out of range has less say."""
        errors = (EXTRAPOLATION_ERROR * beyond) ** 2
        variances = np.array([errors[:, span] @ self.weights[span] ** 2 for span in self.spans])
        trust = (self.view_share[:, None] + 1e-300) / (1 + variances / self.noise[:, None])
        trust = np.where(np.isnan(embeddings), 0.0, trust)
        total = trust.sum(axis=0)
        return (trust / np.where(total > 0, total, np.nan) * np.nan_to_num(embeddings)).sum(axis=0)

    def _linear_consensus(self, undistorted: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """Gaps are filled from the rest of the row, but for any views that share nothing."""
        weights, mixture = self.weights, self.mixture
        is_read = self.takes_part.any(axis=1).repeat(self.widths)
        consensus = undistorted @ mixture
        gappy = np.flatnonzero(np.isnan(consensus[:, 0]))
        gappy = gappy[~np.isnan(undistorted[gappy][:, is_read]).all(axis=1)]
        if len(gappy):
            # An extreme cell would spread to the cells filled from it, so it is filled too.
            far = np.abs(beyond[gappy]) > FAR_OUTSIDE
            undistorted, beyond = undistorted.copy("K"), beyond.copy("K")
            given, undistorted[gappy] = np.where(far, np.nan, undistorted[gappy])[:, is_read], 0
            undistorted[np.ix_(gappy, is_read)] = self.model_of(is_read).fill(given)
            beyond[gappy] *= ~far
            consensus[gappy] = undistorted[gappy] @ mixture
        outside = np.flatnonzero(beyond.any(axis=1))
        if len(outside):
            embeddings = np.array([undistorted[outside, a] @ weights[a] for a in self.spans])
            consensus[outside] = self._weighted_mean(embeddings, beyond[outside])
        return consensus


def view_shares(
    products: np.ndarray, sizes: np.ndarray, strengths: np.ndarray, takes_part: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each view's share of each component, and the variance of its error.

    `products`, (n_views, n_views, n_components), are the covariances of the views' white
    embeddings, and `sizes` the sums of squares of their weights. A view that has little part in a
    component, as `strengths` says, gets little say in it.
    """
    squares = products.diagonal().T
    apart = (squares[:, None] + squares - 2 * products).clip(min=0)
    noise = (apart * takes_part * takes_part[:, None]).sum(axis=(0, 1)) / (
        2 * takes_part.sum(axis=0) ** 2
    )
    # Large weights, as from a nearly singular mixing, magnify the curves' own errors.
    noise = noise + CURVE_ERROR**2 * sizes.clip(min=1e-6)
    # They can also leave a view far worse than two others that agree.
    is_partner = takes_part & ~np.eye(len(takes_part), dtype=bool)[..., None]
    nearest = (apart + CURVE_ERROR**2).min(axis=1, where=is_partner, initial=4.0)
    lag = (nearest / nearest.min(axis=0, where=takes_part, initial=4.0) / FAR_WORSE).clip(min=1)
    shares = takes_part * strengths.clip(min=1e-12) / noise / lag
    return shares / shares.sum(axis=0), noise
