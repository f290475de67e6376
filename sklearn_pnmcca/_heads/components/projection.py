"""This module maps rows to each view's embedding, which is its scores on the components.

A column is undistorted once its fitted curve is applied, and adjusted once the covariates' effects
are subtracted. The consensus is a weighted mean of the views' embeddings, a block is a chunk of
rows, and a gap is a missing cell.
"""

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
# The extrapolated part of a curve's value is taken to be wrong by this fraction of itself.
EXTRAPOLATION_ERROR = 0.3
# In a row with gaps, a cell is treated as missing if the extrapolated part of its curve's value is
# larger than this many standard deviations.
FAR_OUTSIDE = 3.0
# A view loses weight if its squared distance to the nearest other view is more than this many times
# that between the two views that agree best.
FAR_WORSE = 10


@saved("Interaction")
class Interaction:
    """Hold the RBF kernel term that is added to the linear part of one view's embedding."""

    columns: np.ndarray  # the view's columns that the kernel reads
    kernel: Kernel  # a kernel with one feature for each component
    effects: np.ndarray  # (n_basis, n_components): the term's mean and covariate effects
    share: np.ndarray  # per component, the term's variance / (that + the linear part's)

    def of(self, view: np.ndarray, rows: Rows) -> np.ndarray:
        """Return the term's values for some rows, less its mean and covariate effects.

        `view` holds the rows' undistorted, adjusted columns of this view.
        """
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
    widths: list[int]  # the number of columns in each view
    gaussian: Gaussian  # the joint model of the undistorted, adjusted columns
    weights: np.ndarray  # (n_columns, n_components): each column's weight in its view's embedding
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
        """Build a projection that does not yet standardise: its means are 0 and its scales are 1.

        `shares` are the views' weights in the consensus, and `noise` their error variances.
        """
        mean, scale = np.zeros(shares.shape), np.ones(shares.shape)
        parts = weights, mean, scale, shares, noise, mean[0], scale[0]
        return cls(curves, widths, gaussian, *parts, list(interactions))

    @cached_property
    def spans(self) -> list[slice]:
        """Return each view's slice of the columns."""
        return view_slices(self.widths)

    @property
    def takes_part(self) -> np.ndarray:
        """Return which views take part in each component, as a mask (n_views, n_components).

        The mask has no field of its own. It is saved as the zeros of `view_share`.
        """
        return self.view_share > 0

    @property
    def interaction_shares(self) -> np.ndarray:
        """Return the fraction of each component's variance that is due to each view's kernel term.

        The result has the shape (n_views, n_components), and is 0 for a view without such a term.
        The covariance between the kernel term and the linear part is ignored.
        """
        shares = np.zeros(self.view_share.shape)
        for view, term in enumerate(self.interactions):
            shares[view] = term.share if term else 0
        return shares

    @property
    def mixture(self) -> np.ndarray:
        """Return the columns' weights in the consensus, (n_columns, n_components).

        Each is the column's weight in its view, times that view's weight in the consensus. They
        give the consensus before it is standardised, and without any kernel terms.
        """
        return self.weights * np.repeat(self.view_share, self.widths, axis=0)

    def embed_views(self, views: Sequence[int], block: Rows) -> np.ndarray:
        """Return the given views' standardised embeddings side by side; an absent view's is NaN."""
        undistorted = self.undistort(block)[0]
        return np.hstack(
            [self._standardised(a, self._embed_view(a, undistorted, block)) for a in views]
        )

    def consensus(self, block: Rows) -> np.ndarray:
        """Return the standardised embedding from all views together.

        A view has less weight in a row where its cells lie outside the training range. A row that
        has no view is NaN.
        """
        undistorted, beyond = self.undistort(block)
        if self.interactions:
            # A Gaussian model cannot fill one view from another if their relation is U-shaped.
            views = [self._embed_view(view, undistorted, block) for view in range(len(self.spans))]
            consensus = self._weighted_mean(np.array(views), beyond)
        else:
            consensus = self._linear_consensus(undistorted, beyond)
        return (consensus - self.consensus_mean) / self.consensus_scale

    def components(self) -> list[np.ndarray]:
        """Return each view's weights on its undistorted, adjusted columns, (n_components, width).

        They are scaled as the standardised embedding is, but give only its linear part: they leave
        out its mean and any kernel term.
        """
        views = zip(self.spans, self.view_scale, strict=True)
        return [(self.weights[span] / scale).T for span, scale in views]

    def undistort(self, block: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Apply each column's curve to a block, and subtract the covariates' effects.

        The first result is those columns, on which `weights` act. The second is how much of each
        value comes from extrapolating its curve, and is 0 within the training range. If that
        exceeds `LARGEST` anywhere, both are clipped to stay finite.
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
        """Return the cache of `model_of`, which at first holds only the model of all columns."""
        return {np.arange(len(self.weights)).tobytes(): self.gaussian}

    def readjusted(self, rows: Rows) -> "Projection":
        """Return the projection with the covariates' effects estimated anew on these rows.

        The new effects refer to the covariates' design matrix that the rows carry. Without
        covariates, the result is this projection itself, and not a copy.
        """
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
        """Centre and scale one view's embedding by its training mean and standard deviation."""
        return (embedding - self.view_mean[view]) / self.view_scale[view]

    def _weighted_mean(self, embeddings: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the embeddings of the views that are present, or else NaN.

        A view has less weight in a row where its cells lie outside the training range. `beyond` is
        the extrapolated part of each cell, as `undistort` gives it.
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
        """Return the consensus of a projection without kernel terms, before it is standardised.

        Gaps are filled from the rest of the row, leaving out views that take part in no component.
        In a row with gaps, a cell that is extrapolated by more than `FAR_OUTSIDE` counts as a gap
        too. A row with any other extrapolated cell gets the `_weighted_mean` of its views.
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

    Both have the shape (n_views, n_components). A weight is proportional to the view's entry in
    `strengths`, which says how strongly it carries the component, divided by its error variance. It
    is lowered further for a view that agrees far worse than the best two do (see `FAR_WORSE`), and
    is 0 where `takes_part` is False. Each component's weights add up to 1.

    `products`, (n_views, n_views, n_components), are the covariances of the views' whitened
    embeddings, and `sizes` are the sums of squares of their column weights. The error variance is
    the variance between the views, plus the curves' own error magnified by `sizes`.
    """
    squares = products.diagonal().T
    distances = (squares[:, None] + squares - 2 * products).clip(min=0)
    noise = (distances * takes_part * takes_part[:, None]).sum(axis=(0, 1)) / (
        2 * takes_part.sum(axis=0) ** 2
    )
    # Large column weights, as from nearly collinear columns, magnify the curves' own errors.
    noise = noise + CURVE_ERROR**2 * sizes.clip(min=1e-6)
    # Large column weights can also leave one view far noisier than two others that agree.
    is_other = takes_part & ~np.eye(len(takes_part), dtype=bool)[..., None]
    nearest = (distances + CURVE_ERROR**2).min(axis=1, where=is_other, initial=4.0)
    discount = (nearest / nearest.min(axis=0, where=takes_part, initial=4.0) / FAR_WORSE).clip(
        min=1
    )
    shares = takes_part * strengths.clip(min=1e-12) / noise / discount
    return shares / shares.sum(axis=0), noise
