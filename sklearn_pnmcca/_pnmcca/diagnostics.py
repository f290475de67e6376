"""Warnings from held-out embeddings, (n_views, n_components, n_rows), NaN in an absent view."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.stats import rankdata

from .._data.outliers import HANDFUL
from .._io.views import capitalised
from .._linalg import paired_correlations
from .._runtime import warn

FAR_BELOW = 0.3
CLEAR_EVIDENCE = 3  # standard errors


def warn_of_overfitting(training: np.ndarray, held_out: np.ndarray) -> None:
    pairs = [correlations for _, _, correlations, _ in _pairs(held_out)]
    if not pairs:
        return
    found = np.sort(np.mean(pairs, axis=0))[::-1]
    if (np.sort(training)[::-1] - found).max() > FAR_BELOW:
        warn(
            f"The views agree far less on held-out rows (correlations {found.round(2)}) than on "
            f"the training rows ({training.round(2)}), so the training correlations overstate "
            "what they share. Fit fewer components, raise shrinkage, or add rows; "
            "inspection.component_significance says which components are real."
        )


def warn_of_unrelated_views(held_out: np.ndarray, labels: Sequence[str]) -> None:
    linked = {
        view
        for first, second, correlations, n_rows in _pairs(held_out)
        if correlations.max() > np.tanh(CLEAR_EVIDENCE / (n_rows - 3) ** 0.5)
        for view in (first, second)
    }
    for view in sorted(set(range(len(held_out))) - linked) if linked else ():
        warn(
            f"{capitalised(labels[view])} shows no agreement with the others on held-out rows, and "
            "can blur what they share. Try the fit without it."
        )


def _pairs(held_out: np.ndarray) -> Iterator[tuple[int, int, np.ndarray, int]]:
    for first, second in combinations(range(len(held_out)), 2):
        both = ~np.isnan(held_out[first, 0] + held_out[second, 0])
        if both.sum() >= HANDFUL:
            embeddings = held_out[first].T[both], held_out[second].T[both]
            # One wild row can hide a linear correlation, and ranks hide a rare group.
            by_rank = paired_correlations(*(rankdata(each, axis=0) for each in embeddings))
            yield first, second, by_rank.clip(min=paired_correlations(*embeddings)), both.sum()
