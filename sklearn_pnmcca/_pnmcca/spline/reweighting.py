"""How much each row counts: less where gaps blur its embeddings, or its views disagree grossly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..._data.census import views_present
from ..._io.rows import Rows
from ..._linalg import view_slices
from .curves import SplineCurves
from .imputation import Completion

GROSS = 6.0  # median disagreements; four standard deviations of a normal
HARMLESS = 0.05  # in standard deviations. Tail rows of an exact fit disagree by less.
EXPONENT = 4  # above 2, so that the worse a row is, the less it adds to the loss


class PreparedRows(NamedTuple):
    training: Rows  # complete, as the solver takes them
    seen: Rows  # to judge on: no view is filled from another, and an absent one is NaN
    discordant: Sequence[int] = ()  # the rows that count for less because their views disagree


@dataclass(frozen=True)
class Reweighting:
    """From a table's rows to those that the solver takes, by a preliminary fit."""

    curves: SplineCurves
    widths: Sequence[int]
    completion: Completion | None  # if there are gaps
    components: np.ndarray | None = None  # (n_columns, n_components); without, all count alike
    typical: np.ndarray | None = None  # each component's median squared disagreement
    is_robust: bool = False

    def with_components(self, components: np.ndarray, rows: Rows) -> Self:
        fitted = replace(self, components=components)
        squares, blur, _ = fitted._disagreement(rows)
        trust = rows.relative_weights
        for _ in range(4 if self.completion else 1):  # each depends on the other
            typical = np.quantile(squares, 0.5, 0, weights=trust, method="inverted_cdf") + 1e-12
            trust = rows.relative_weights * _trust(blur, typical)
        return replace(fitted, typical=typical)

    def prepare(self, rows: Rows) -> PreparedRows:
        """For rows that have two views or more."""
        seen = self.completion.expected(rows) if self.completion else rows
        weights, trust, discordant = self._weights(rows)
        training = self._filled(rows)._replace(weights=weights)
        return PreparedRows(training, seen._replace(weights=trust), discordant)

    def for_training(self, limits: np.ndarray, block: Rows) -> tuple[Rows, list[int]]:
        """The paired rows of any block, within the limits, and the discordant ones."""
        paired = block.take(views_present(block.cells, self.widths).sum(axis=1) > 1)
        weights, _, discordant = self._weights(paired)
        cells = self._filled(paired).cells.clip(*limits)
        return paired._replace(cells=cells, weights=weights), discordant

    def _filled(self, rows: Rows) -> Rows:
        return self.completion.drawn(rows) if self.completion else rows

    def _weights(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """The weights for training, those for judging, and the discordant rows' positions."""
        given = rows.relative_weights
        if self.typical is None:
            return given, given, []
        squares, blur, blur_with_absent = self._disagreement(rows)
        concord = np.ones(len(given))
        if self.is_robust:
            limits = _limits(self.typical + blur)
            concord = (squares / limits).max(axis=1).clip(min=1) ** (-EXPONENT / 2)
        weights = given * concord * _trust(blur_with_absent, self.typical)
        return weights, given * _trust(blur, self.typical), rows.positions[concord < 1].tolist()

    def _disagreement(self, rows: Rows) -> tuple[np.ndarray, ...]:
        """Per row and component, the variance between the views that are present; and what gaps
        add to it, as a mean over those views and over all.
        """
        assert self.components is not None
        if self.completion is None:
            undistorted, spans = self.curves.adjusted(rows)[0], view_slices(self.widths)
            embeddings = np.array([undistorted[:, span] @ self.components[span] for span in spans])
            blurs = np.zeros_like(embeddings)
        else:
            embeddings, blurs = self.completion.embed(rows, self.components)
        present = views_present(rows.cells, self.widths).T[..., None]
        holds = np.array([self.components[s].any(axis=0) for s in view_slices(self.widths)])[
            :, None
        ]
        counted = present & (holds | ((present & holds).sum(axis=0) < 2))
        return (
            embeddings.var(axis=0, ddof=1, where=counted) * ((present & holds).sum(axis=0) > 1),
            blurs.mean(axis=0, where=counted),
            blurs.mean(axis=0),
        )


def has_discordant_rows(embeddings: np.ndarray) -> bool:
    """A first look, at complete embeddings of shape (n_views, n_components, n_rows)."""
    squares = embeddings.var(axis=0, ddof=1).T
    return bool((squares > _limits(np.median(squares, axis=0))).any())


def _limits(expected: np.ndarray) -> np.ndarray:
    return np.maximum(GROSS**2 * expected, HARMLESS**2)


def _trust(blur: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Inverse-variance weights. In an exact fit only complete rows count; in a noisy one all do."""
    return 1 / (1 + (blur / typical).mean(axis=1))
