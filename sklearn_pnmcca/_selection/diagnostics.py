"""What the embeddings of held-out rows show, and the warnings that follow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np

from .._data.checks import is_wide
from .._data.marginals import HANDFUL
from .._data.pairs import held_by_both, mean_over_pairs
from .._io.views import capitalised
from .._math.linalg import mid_ranks, unit_columns
from .._utils.runtime import warn
from ..exceptions import WeakFitWarning
from .rank import CLEAR_EVIDENCE

TEST = "inspection.component_significance"
FAR_BELOW = 0.3


@dataclass
class HeldOut:
    embeddings: np.ndarray  # (n_views, n_components, n_rows), NaN in an absent view
    weights: np.ndarray  # the user's

    @cached_property
    def pairs(self) -> list[tuple[int, int, np.ndarray, float]]:
        return list(_pairs(self))


def warn_of_overfitting(
    training: np.ndarray, held_out: HeldOut | None, n_rows: int, n_columns: int
) -> None:
    """A wide table is presumed to overfit, unless held-out rows show that it does not."""
    pairs = [] if held_out is None else [each for _, _, each, _ in held_out.pairs]
    subject = f"With {n_columns} columns and only {n_rows} rows, training correlations mean nothing"
    if not pairs:
        if is_wide(n_rows, n_columns):
            warn(f"{subject} here. Judge the fit on held-out rows, as {TEST} does.", WeakFitWarning)
        return
    found = np.sort(mean_over_pairs(pairs))[::-1]
    if (np.sort(training)[::-1] - found).max() > FAR_BELOW:
        verdict = subject if is_wide(n_rows, n_columns) else "The latter overstate what they share"
        warn(
            f"The views agree far less on held-out rows (correlations {found.round(2)}) than on "
            f"the training rows ({training.round(2)}). {verdict}. Fit fewer components, raise "
            f"shrinkage, or add rows; {TEST} says which components are real.",
            WeakFitWarning,
        )


def warn_of_unrelated_views(held_out: HeldOut, labels: Sequence[str]) -> None:
    linked = {
        view
        for first, second, correlations, n_rows in held_out.pairs
        if np.nan_to_num(correlations).max() > np.tanh(CLEAR_EVIDENCE / (n_rows - 3) ** 0.5)
        for view in (first, second)
    }
    for view in sorted(set(range(len(labels))) - linked) if linked else ():
        warn(
            f"{capitalised(labels[view])} shows no agreement with the others on held-out rows, and "
            "can blur what they share. Try the fit without it.",
            WeakFitWarning,
        )


def _pairs(held_out: HeldOut) -> Iterator[tuple[int, int, np.ndarray, float]]:
    """Two views, their correlations, and the effective number of rows that have both."""
    views, present = held_out.embeddings, ~np.isnan(held_out.embeddings[:, 0])

    @lru_cache(2 * len(views))  # most pairs have the same rows
    def scaled(view: int, rows: bytes) -> np.ndarray:
        both = np.frombuffer(rows, dtype=bool)
        values = views[view].T[both]
        # One wild row can hide a linear correlation, and ranks hide a rare group.
        return unit_columns(np.hstack([values, mid_ranks(values)]), held_out.weights[both])

    for first, second in combinations(range(len(views)), 2):
        both = present[first] & present[second]
        weights = held_out.weights[both]
        if both.any() and (n_rows := weights.sum() ** 2 / (weights @ weights)) >= HANDFUL:
            products = np.einsum(
                "ij,ij->j", scaled(first, both.tobytes()), scaled(second, both.tobytes())
            )
            is_held = held_by_both(views[first].T[both], views[second].T[both])
            found = products.reshape(2, -1).max(axis=0).clip(-1, 1)
            yield first, second, np.where(is_held, found, np.nan), n_rows
