"""What the embeddings of held-out rows show, and the warnings that follow."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit
from scipy.stats import rankdata

from ._data.outliers import HANDFUL
from ._io.views import capitalised
from ._linalg import paired_correlations
from ._runtime import warn

FAR_BELOW = 0.3
CLEAR_EVIDENCE = 3  # standard errors


class HeldOut(NamedTuple):
    embeddings: np.ndarray  # (n_views, n_components, n_rows), NaN in an absent view
    weights: np.ndarray  # the user's


def is_clearly_positive(terms: np.ndarray, units: np.ndarray) -> bool:
    """Whether the sum is, by a t-test over each term's independent unit."""
    units = np.unique(units, return_inverse=True)[1]
    if (n_units := units.max() + 1) < 2:
        return False
    variance = (np.bincount(units, terms - terms.mean()) ** 2).sum() * n_units / (n_units - 1)
    return bool(terms.sum() > stdtrit(n_units - 1, ndtr(CLEAR_EVIDENCE)) * np.sqrt(variance))


def warn_of_overfitting(training: np.ndarray, held_out: HeldOut) -> None:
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


def warn_of_unrelated_views(held_out: HeldOut, labels: Sequence[str]) -> None:
    linked = {
        view
        for first, second, correlations, n_rows in _pairs(held_out)
        if correlations.max() > np.tanh(CLEAR_EVIDENCE / (n_rows - 3) ** 0.5)
        for view in (first, second)
    }
    for view in sorted(set(range(len(labels))) - linked) if linked else ():
        warn(
            f"{capitalised(labels[view])} shows no agreement with the others on held-out rows, and "
            "can blur what they share. Try the fit without it."
        )


def _pairs(held_out: HeldOut) -> Iterator[tuple[int, int, np.ndarray, float]]:
    """Two views, their correlations, and the effective number of rows that have both."""
    views = held_out.embeddings
    for first, second in combinations(range(len(views)), 2):
        both = ~np.isnan(views[first, 0] + views[second, 0])
        weights = held_out.weights[both]
        if both.any() and (n_rows := weights.sum() ** 2 / (weights @ weights)) >= HANDFUL:
            a, b = views[first].T[both], views[second].T[both]
            # One wild row can hide a linear correlation, and ranks hide a rare group.
            by_rank = paired_correlations(rankdata(a, axis=0), rankdata(b, axis=0), weights)
            yield first, second, by_rank.clip(min=paired_correlations(a, b, weights)), n_rows
