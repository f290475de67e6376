"""What a prediction of some columns reads of the others, whose cells may be missing or far out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._curves.curves import Curves
from ..._data.contradictions import LEEWAY
from ..._heads.components.projection import FAR_OUTSIDE, Projection
from ..._io.rows import Rows
from ..._math.kernel import Kernel
from .evidence import Check, Evidence, Selected
from .regression import Features, HeldOut, Sample
from .scales import Scales

N_DRAWS = 16


@dataclass
class Conditioning:
    projection: Projection
    scales: Scales
    span: slice  # the columns that are predicted
    read: np.ndarray
    only_adjusts: bool = (
        False  # whether covariates are taken out of the columns, and predict nothing
    )

    @classmethod
    def on_the_rest(
        cls, projection: Projection, scales: Scales, span: slice, only_adjusts: bool
    ) -> Self:
        return cls(
            projection, scales, span, np.delete(np.arange(len(scales.low)), span), only_adjusts
        )

    def prepared(self, block: Rows) -> Rows:
        """Completed; and if covariates only adjust, as they would be at their average effect."""
        block = self._completed(block)
        if not self.only_adjusts or block.basis is None:
            return block
        undistorted, cells = self.scales.undistorted(block.cells), block.cells.copy()
        adjusted = self.scales.distorted(undistorted - self.projection.curves.effect(block))
        cells[:, self.read] += (adjusted - self.scales.distorted(undistorted))[:, self.read]
        return block._replace(cells=cells, basis=None)

    def drawn(self, block: Rows) -> Iterator[Rows]:
        """The rows several times over, with their gaps drawn. Every row has the same noise."""
        noise = np.random.default_rng(0).standard_normal((N_DRAWS // 2, len(self.read)))
        noise = np.r_[noise, -noise] / np.sqrt(np.mean(noise**2, axis=0))
        effect, gaussian = self.projection.curves.effect(block), self.projection.model_of(self.read)
        adjusted, is_gap = self.scales.undistorted(block.cells) - effect, np.isnan(block.cells)
        is_gap[:, np.delete(np.arange(is_gap.shape[1]), self.read)] = False
        seen = adjusted[:, self.read]
        for each in noise:
            adjusted[:, self.read] = gaussian.draw(seen, each[None])
            yield block.with_cells(
                np.where(is_gap, self.scales.distorted(adjusted + effect), block.cells)
            )

    def with_gaps(self, block: Rows) -> np.ndarray:
        """The rows that have some of the columns that are read, but not all."""
        n_gaps = np.isnan(block.cells[:, self.read]).sum(axis=1)
        return np.flatnonzero((n_gaps > 0) & (n_gaps < len(self.read)))

    def of_new_rows(self, block: Rows, known: np.ndarray, kernel: Kernel | None) -> Features:
        rows = self._reined_in(self.prepared(block))
        features = self.features(self.scales, rows, known)
        return features | ({"kernel": kernel.features(self.for_kernel(rows))} if kernel else {})

    def features(self, scales: Scales, rows: Rows, known: np.ndarray) -> Features:
        """Of prepared rows. `known` maps the covariates' basis to features."""
        by_kind = scales.features(rows.cells).items()
        features = {kind: each[:, self.read] for kind, each in by_kind}
        return features if rows.basis is None else features | {"known": rows.basis @ known}

    def for_kernel(self, rows: Rows) -> np.ndarray:
        """The adjusted columns of prepared rows."""
        columns = self.scales.features(rows.cells)["curved"] - self.projection.curves.effect(rows)
        return columns[:, self.read]

    def _completed(self, block: Rows) -> Rows:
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

    def _reined_in(self, block: Rows) -> Rows:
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


class Learning:
    """The regressions of one conditioning on each fold, and the sample for the final ones."""

    def __init__(self, evidence: Evidence, given: Conditioning) -> None:
        self.evidence, self.given, self.rows = evidence, given, given.prepared(evidence.rows)
        gaps = np.isnan(evidence.rows.cells)
        self.seen = ~gaps[:, given.span] & ~gaps[:, given.read].all(axis=1, keepdims=True)
        self.usable = np.flatnonzero(self.seen.any(axis=1))
        self.kernel, self._smooth = self._with_kernel(lambda: given.for_kernel(self.rows))
        self._samples: dict[tuple[Curves | None, Selected | None], Sample] = {}

    def on(self, checks: Sequence[Check]) -> list[HeldOut]:
        return [HeldOut.of(each, self.sample(*each.fold[1:])) for each in checks]

    def sample(self, curves: Curves | None = None, selected: Selected | None = None) -> Sample:
        if (key := (curves, selected)) in self._samples:
            return self._samples[key]
        rows, span = self.rows, self.given.span
        scales = Scales(curves, self.evidence.table) if curves else self.given.scales
        if selected is None:
            features = self.given.features(scales, rows, scales.curves.effects) | self._smooth
        else:
            features = selected.features | self._with_kernel(lambda: selected.features["curved"])[1]
        targets = scales.straight(rows.cells)[:, span], scales.undistorted(rows.cells)[:, span]
        sample = Sample(
            features, *targets, scales.bend(span), rows.relative_weights, rows.unit_numbers
        )
        return self._samples.setdefault(key, sample)

    def _with_kernel(self, columns: Callable[[], np.ndarray]) -> tuple[Kernel | None, Features]:
        if not self.evidence.n_landmarks:
            return None, {}
        kernel = Kernel.fit((values := columns())[self.usable], self.evidence.n_landmarks)
        return kernel, {"kernel": kernel.features(values)}
