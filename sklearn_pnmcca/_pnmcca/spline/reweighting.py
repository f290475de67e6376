"""How much each row counts: less where gaps blur its embeddings, or its views disagree grossly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._data.census import views_present
from ..._linalg import view_slices
from .curves import SplineCurves
from .imputation import Completion
from .rows import PreparedRows, WeightedRows

GROSS = 6.0  # median disagreements; four standard deviations of a normal
HARMLESS = 0.05  # in standard deviations. Tail rows of an exact fit disagree by less.
EXPONENT = 4  # above 2, so that the worse a row is, the less it adds to the loss


@dataclass(frozen=True)
class Reweighting:
    """From a table's rows to those that the solver takes, by a preliminary fit."""

    curves: SplineCurves
    widths: Sequence[int]
    completion: Completion | None  # if there are gaps
    components: np.ndarray | None = None  # (n_columns, n_components); without, all count alike
    typical: np.ndarray | None = None  # each component's median squared disagreement
    is_robust: bool = False

    def with_components(self, components: np.ndarray, rows: np.ndarray) -> Self:
        fitted = replace(self, components=components)
        squares, blur, _ = fitted._disagreement(rows)
        trust = np.ones(len(rows))
        for _ in range(4 if self.completion else 1):  # each depends on the other
            typical = np.quantile(squares, 0.5, 0, weights=trust, method="inverted_cdf") + 1e-12
            trust = _trust(blur, typical)
        return replace(fitted, typical=typical)

    def prepare(self, rows: np.ndarray, positions: np.ndarray) -> PreparedRows:
        """For rows that have two views or more."""
        seen = self.completion.expected(rows) if self.completion else rows
        weights, trust, n_discordant = self._weights(rows)
        return PreparedRows(
            WeightedRows(self._filled(rows, positions), weights), seen, trust, n_discordant
        )

    def for_training(
        self, limits: np.ndarray, block: np.ndarray, start: int
    ) -> tuple[WeightedRows, int]:
        """The paired rows of any block, within the limits, and how many of them are discordant."""
        paired = np.flatnonzero(views_present(block, self.widths).sum(axis=1) > 1)
        weights, _, n_discordant = self._weights(block[paired])
        cells = self._filled(block[paired], start + paired).clip(*limits)
        return WeightedRows(cells, weights), n_discordant

    def _filled(self, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self.completion.drawn(rows, positions) if self.completion else rows

    def _weights(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """The weights for training, those for judging, and the number of discordant rows."""
        if self.typical is None:
            return np.ones(len(rows)), np.ones(len(rows)), 0
        squares, blur, blur_with_absent = self._disagreement(rows)
        concord = np.ones(len(rows))
        if self.is_robust:
            limits = np.maximum(GROSS**2 * (self.typical + blur), HARMLESS**2)
            concord = (squares / limits).max(axis=1).clip(min=1) ** (-EXPONENT / 2)
        weights = concord * _trust(blur_with_absent, self.typical)
        return weights, _trust(blur, self.typical), int((concord < 1).sum())

    def _disagreement(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Per row and component, the variance between the views that are present; and what gaps
        add to it, as a mean over those views and over all.
        """
        assert self.components is not None
        if self.completion is None:
            undistorted, spans = self.curves.undistort(rows)[0], view_slices(self.widths)
            embeddings = np.array([undistorted[:, span] @ self.components[span] for span in spans])
            blurs = np.zeros_like(embeddings)
        else:
            embeddings, blurs = self.completion.embed(rows, self.components)
        present = views_present(rows, self.widths).T[..., None]
        return (
            embeddings.var(axis=0, ddof=1, where=present),
            blurs.mean(axis=0, where=present),
            blurs.mean(axis=0),
        )


def _trust(blur: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Inverse-variance weights. In an exact fit only complete rows count; in a noisy one all do."""
    return 1 / (1 + (blur / typical).mean(axis=1))
