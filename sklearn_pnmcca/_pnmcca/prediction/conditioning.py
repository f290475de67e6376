"""What a prediction of some columns reads of the others, whose cells may be missing or far out."""

import numpy as np

from ..._data.contradictions import LEEWAY
from ..._io.rows import Rows
from ..projection import FAR_OUTSIDE, Projection
from .regression import Features
from .scales import Scales


class Conditioning:
    """For the columns in `span`."""

    def __init__(self, projection: Projection, scales: Scales, span: slice) -> None:
        self.projection, self.scales, self.span = projection, scales, span
        self.read = np.delete(np.arange(len(scales.low)), span)

    def features(self, scales: Scales, rows: Rows, known: np.ndarray) -> Features:
        """Of completed rows. `known` maps the covariates' basis to features."""
        by_kind = scales.features(rows.cells).items()
        features = {kind: np.delete(each, self.span, axis=1) for kind, each in by_kind}
        return features if rows.basis is None else features | {"known": rows.basis @ known}

    def for_kernel(self, rows: Rows) -> np.ndarray:
        """The adjusted columns of completed rows."""
        columns = self.scales.features(rows.cells)["curved"] - self.projection.curves.effect(rows)
        return columns[:, self.read]

    def completed(self, block: Rows) -> Rows:
        """With the other views' gaps filled from one another, in the rows that have any of them."""
        read = self.read
        gaps = np.zeros(block.cells.shape, dtype=bool)
        gaps[:, read] = np.isnan(block.cells[:, read])
        gaps[gaps.sum(axis=1) == len(read)] = False
        if not gaps.any():
            return block
        effect = self.projection.curves.effect(block)
        adjusted = self.scales.undistorted(block.cells) - effect
        adjusted[:, read] = self.projection.model_of(read).fill(adjusted[:, read])
        return block.with_cells(
            np.where(gaps, self.scales.distorted(adjusted + effect), block.cells)
        )

    def reined_in(self, block: Rows) -> Rows:
        """A cell counts as far out of range only if the cells that resemble it are, too."""
        read = self.read
        beyond = self.scales.scores_beyond(block.cells)[:, read]
        rows = np.flatnonzero((np.abs(beyond) > FAR_OUTSIDE).any(axis=1))
        if not len(rows) or len(read) == 1:
            return block
        beyond = beyond[rows]
        residuals, deviations = self.projection.model_of(read).given_rest(beyond)
        support = (np.sign(beyond) * (beyond - residuals * deviations)).clip(min=0)
        allowed, cells = FAR_OUTSIDE + LEEWAY * support, block.cells.copy()
        share, far = allowed / np.maximum(np.abs(beyond), allowed), np.ix_(rows, read)
        inside = cells[far].clip(self.scales.low[read], self.scales.high[read])
        cells[far] = inside + share * (cells[far] - inside)
        return block.with_cells(cells)

    def blur(self, block: Rows) -> np.ndarray:
        """The variance that each row's gaps add to the undistorted errors."""
        gaps = np.vstack([np.isnan(block.cells), np.zeros(block.cells.shape[1], dtype=bool)])
        gaps[:, self.span] = False
        if not gaps.any():
            return np.zeros((1, 1))
        variances = self.projection.gaussian.variances_given_others(gaps, self.span)
        return (variances[:-1] - variances[-1]).clip(min=0)
