"""Comparing settings on held-out rows, with one rule for when one is clearly better."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array

NEGLIGIBLE = 1e-3

T = TypeVar("T")
V = TypeVar("V")


@dataclass
class Validation:
    """A held-out loss, and what its standard error needs. Both may have a last axis of targets."""

    loss: Any  # on a logarithmic scale
    influence: np.ndarray  # each independent unit's part in it, to first order

    @classmethod
    def of(cls, losses: np.ndarray, weights: np.ndarray, clusters: np.ndarray) -> Self:
        """Summarise the rows' losses, (n_rows, n_targets), which are NaN where none was judged."""
        by_cluster = csr_array((weights, (clusters, np.arange(len(clusters)))))
        sums, counts = by_cluster @ np.nan_to_num(losses), by_cluster @ ~np.isnan(losses)
        total, count = sums.sum(axis=0) + 1e-300, counts.sum(axis=0) + 1e-300
        return cls(np.log(total / count), sums / total - counts / count)

    def lead_over(self, other: "Validation", n_standard_errors: float = 1) -> Any:
        """Return how much lower this loss is, less some standard errors of that difference."""
        error = np.linalg.norm(self.influence - other.influence, axis=0)
        return other.loss - self.loss - n_standard_errors * error

    def is_better_than(
        self, other: "Validation", n_standard_errors: float = 1, least: float = NEGLIGIBLE
    ) -> Any:
        """Say whether it is clearly lower. The best of many noisy scores is a poor choice."""
        return self.lead_over(other, n_standard_errors) > least


def clearly_best(candidates: Iterable[Validation], default: int) -> np.ndarray:
    """Return, per target, the candidate with the largest lead over the default, if any has one."""
    validations = list(candidates)
    leads = np.array([each.lead_over(validations[default]) for each in validations])
    return np.where(leads.max(axis=0) > 0, leads.argmax(axis=0), default)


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
