"""Comparing settings on held-out rows, as both estimators do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

NEGLIGIBLE = 1e-3

T = TypeVar("T")
V = TypeVar("V")


@dataclass
class Verdict:
    loss: float  # on a logarithmic scale
    influence: np.ndarray  # each independent unit's part in it, to first order

    def beats(
        self, other: "Verdict", n_standard_errors: float = 1, least: float = NEGLIGIBLE
    ) -> bool:
        """By a margin, as the best of many noisy scores does worse than a sound guess."""
        margin = n_standard_errors * np.linalg.norm(self.influence - other.influence)
        return bool(self.loss + margin + least < other.loss)


def walk(first: T, values: Sequence[V], start: V, step: Callable[[T, V], T]) -> T:
    """Onward along the values for as long as `step` gives a new best; or else back along them."""
    best, index = first, values.index(start)
    for onward in values[index + 1 :], values[:index][::-1]:
        for value in onward:
            best, before = step(best, value), best
            if best is before:
                break
        if best is not first:
            break
    return best


def cv_results(params: list[dict[str, Any]], scores: np.ndarray) -> dict[str, Any]:
    """The settings tried, in the form of a search's `cv_results_`."""
    return {
        "params": params,
        **{f"param_{name}": np.array([each[name] for each in params]) for name in params[0]},
        "mean_test_score": scores,
        "rank_test_score": 1 + (scores > scores[:, None]).sum(axis=1),
    }
