"""This module maps undistorted columns to each view's embedding, and to their consensus."""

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

CURVE_ERROR = 1e-3  # the least error that a fitted curve has, in standard deviations
# The extrapolated part of a curve's value is taken to be wrong by this share of itself.
EXTRAPOLATION_ERROR = 0.3
# In a row with gaps, a cell is treated as missing if the extrapolated part of its curve's value is
# larger than this many standard deviations.
FAR_OUTSIDE = 3.0
# A view loses weight if its squared distance to the nearest other view is more than this many times
# that between the two views that agree best.
FAR_WORSE = 10


@saved("Interaction")
class Interaction:
    """Hold the kernel term that is added to the linear part of one view's embedding."""

    columns: np.ndarray  # the view's columns that the kernel reads
    kernel: Kernel  # a kernel with one feature for each component
    effects: np.ndarray  # (n_basis, n_components): the term's mean and covariate effects
    share: np.ndarray  # the term's variance, over the sum of that and the linear part's

    def of(self, view: np.ndarray, rows: Rows) -> np.ndarray:
        """Return the term's values for a view's columns, less its mean and covariate effects."""
        effect = self.effects[0] if rows.basis is None else rows.basis @ self.effects
        return self.kernel.features(view[:, self.columns]) - effect

    def readjusted(self, view: np.ndarray, rows: Rows) -> Self:
        """Return a copy whose mean and covariate effects are estimated on these rows."""
        values = self.kernel.features(view[:, self.columns])
        return replace(self, effects=Adjustment(rows).effects(values))

    def taken(self, order: np.ndarray, signs: np.ndarray) -> "Interaction":
        """Return a copy whose components are multiplied by `signs`, and then put in `order`."""
        kernel = replace(self.kernel, whitener=(self.kernel.whitener * signs)[:, order])
        return Interaction(
            self.columns, kernel, (self.effects * signs)[:, order], self.share[order]
        )


@saved("Projection")
class Projection:
    """Map blocks of rows to each view's embedding, and to the views' consensus embedding."""

    curves: Curves
    widths: list[int]
    gaussian: Gaussian  # the joint model of the undistorted, adjusted columns
    weights: np.ndarray  # (n_columns, n_components): every view's B, transposed and stacked
    view_mean: np.ndarray  # (n_views, n_components), as are the next three
    view_scale: np.ndarray
    view_share: np.ndarray  # each view's weight in the consensus
    noise: np.ndarray  # the variance of each view's error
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
        """Build a projection whose means are all 0 and whose scales are all 1."""
        mean, scale = np.zeros(shares.shape), np.ones(shares.shape)
        parts = weights, mean, scale, shares, noise, mean[0], scale[0]
        return cls(curves, widths, gaussian, *parts, list(interactions))

    @cached_property
    def spans(self) -> list[slice]:
        return view_slices(self.widths)

    @property
    def takes_part(self) -> np.ndarray:
        """Return which views take part in each component, as a mask (n_views, n_components).

        The mask has no field of its own. It is saved as the zeros of `view_share`.
        """
        return self.view_share > 0

    @property
    def interaction_shares(self) -> np.ndarray:
        """Return the kernel term's share of each view's components, (n_views, n_components)."""
        shares = np.zeros(self.view_share.shape)
        for view, term in enumerate(self.interactions):
            shares[view] = term.share if term else 0
        return shares

    @property
    def mixture(self) -> np.ndarray:
        """Return the weights that give the views' mean embedding, (n_columns, n_components)."""
        return self.weights * np.repeat(self.view_share, self.widths, axis=0)

    def embed_views(self, views: Sequence[int], block: Rows) -> np.ndarray:
        """Return the given views' standardised embeddings side by side; an absent view's is NaN."""
        undistorted = self.undistort(block)[0]
        return np.hstack(
            [self._standardised(a, self._embed_view(a, undistorted, block)) for a in views]
        )

    def consensus(self, block: Rows) -> np.ndarray:
        """Return the standardised embedding from all views together."""
        undistorted, beyond = self.undistort(block)
        if self.interactions:
            # A Gaussian model cannot fill one view from another if their relation is U-shaped.
            views = [self._embed_view(view, undistorted, block) for view in range(len(self.spans))]
            consensus = self._weighted_mean(np.array(views), beyond)
        else:
            consensus = self._linear_consensus(undistorted, beyond)
        return (consensus - self.consensus_mean) / self.consensus_scale

    def components(self) -> list[np.ndarray]:
        """Return each view's map from undistorted columns to embedding, (n_components, width)."""
        views = zip(self.spans, self.view_scale, strict=True)
        return [(self.weights[span] / scale).T for span, scale in views]

    def undistort(self, block: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the undistorted, adjusted columns, and the part of them that is extrapolated.

        The first are the columns that the weights act on. Both are clipped to stay finite.
        """
        undistorted = self.curves.at(block.cells)
        beyond = self.curves.beyond(block.cells, undistorted)
        if block.basis is not None:
            undistorted -= self.curves.effect(block)
        if max(beyond.max(initial=0), -beyond.min(initial=0)) > LARGEST:
            return undistorted.clip(-LARGEST, LARGEST), beyond.clip(-LARGEST, LARGEST)
        return undistorted, beyond

    def model_of(self, columns: np.ndarray | slice) -> Gaussian:
        """Return the Gaussian model of the given columns on their own.

        It is cached, because every block of a table asks for the same columns.
        """
        key = np.arange(len(self.weights))[columns].tobytes()
        if key not in self._parts:
            self._parts[key] = self.gaussian.part(columns)
        return self._parts[key]

    @cached_property
    def _parts(self) -> dict[bytes, Gaussian]:
        return {np.arange(len(self.weights)).tobytes(): self.gaussian}

    def readjusted(self, rows: Rows) -> "Projection":
        """Return a copy with any covariate effects estimated on these rows, and on their basis."""
        if rows.basis is None:
            return self
        result = replace(self, curves=self.curves.readjusted(rows))
        undistorted = result.undistort(rows)[0]
        terms = enumerate(self.interactions)
        filled = [a and a.readjusted(self._filled(view, undistorted), rows) for view, a in terms]
        return replace(result, interactions=filled)

    def _filled(self, view: int, undistorted: np.ndarray) -> np.ndarray:
        """Return one view's undistorted columns, with their gaps filled from its own cells.

        Filling from the other views would make the views agree by construction. A row that lacks
        the whole view stays NaN.
        """
        columns = undistorted[:, self.spans[view]]
        rows = np.flatnonzero(np.isnan(columns @ np.ones(columns.shape[1])))
        rows = rows[~np.isnan(columns[rows]).all(axis=1)]
        if len(rows):
            columns = columns.copy()
            columns[rows] = self.model_of(self.spans[view]).fill(columns[rows])
        return columns

    def _embed_view(self, view: int, undistorted: np.ndarray, block: Rows) -> np.ndarray:
        """Return one view's embedding, before it is standardised."""
        columns = self._filled(view, undistorted)
        embedding = columns @ self.weights[self.spans[view]]
        term = self.interactions[view] if self.interactions else None
        return embedding if term is None else embedding + term.of(columns, block)

    def _standardised(self, view: int, embedding: np.ndarray) -> np.ndarray:
        return (embedding - self.view_mean[view]) / self.view_scale[view]

    def _weighted_mean(self, embeddings: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the embeddings of the views that are present.

        A view has less weight in a row where its cells lie outside the training range.
        """
        errors = (EXTRAPOLATION_ERROR * beyond) ** 2
        variances = np.array([errors[:, span] @ self.weights[span] ** 2 for span in self.spans])
        precision = (self.view_share[:, None] + 1e-300) / (1 + variances / self.noise[:, None])
        precision = np.where(np.isnan(embeddings), 0.0, precision)
        total = precision.sum(axis=0)
        return (precision / np.where(total > 0, total, np.nan) * np.nan_to_num(embeddings)).sum(
            axis=0
        )

    def _linear_consensus(self, undistorted: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """Return the consensus of a projection without interactions, before it is standardised.

        Gaps are filled from the rest of the row. Views that take part in no component are not used
        for that.
        """
        weights, mixture = self.weights, self.mixture
        is_read = self.takes_part.any(axis=1).repeat(self.widths)
        consensus = undistorted @ mixture
        gappy = np.flatnonzero(np.isnan(consensus[:, 0]))
        gappy = gappy[~np.isnan(undistorted[gappy][:, is_read]).all(axis=1)]
        if len(gappy):
            # An extreme cell would corrupt the cells filled from it, so it is treated as a gap.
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
    """Return each view's weight in each component's consensus, and the variance of its error.

    `products`, (n_views, n_views, n_components), are the covariances of the views' whitened
    embeddings, and `sizes` are the sums of squares of their weights on the columns. `strengths`
    says how large a part each view has in each component. A view with a small part gets little
    weight.
    """
    squares = products.diagonal().T
    distances = (squares[:, None] + squares - 2 * products).clip(min=0)
    noise = (distances * takes_part * takes_part[:, None]).sum(axis=(0, 1)) / (
        2 * takes_part.sum(axis=0) ** 2
    )
    # Large weights, as from a nearly singular mixing, magnify the curves' own errors.
    noise = noise + CURVE_ERROR**2 * sizes.clip(min=1e-6)
    # Large weights can also leave one view far noisier than two others that agree.
    is_other = takes_part & ~np.eye(len(takes_part), dtype=bool)[..., None]
    nearest = (distances + CURVE_ERROR**2).min(axis=1, where=is_other, initial=4.0)
    discount = (nearest / nearest.min(axis=0, where=takes_part, initial=4.0) / FAR_WORSE).clip(
        min=1
    )
    shares = takes_part * strengths.clip(min=1e-12) / noise / discount
    return shares / shares.sum(axis=0), noise
