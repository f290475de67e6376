"""This module compares settings on held-out rows, with one rule for when one is clearly better."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array

NEGLIGIBLE = 1e-3  # the largest lead, on the logarithmic scale, that counts as no improvement

T = TypeVar("T")
V = TypeVar("V")


@dataclass
class Validation:
    """Hold a cross-validated loss, and the influence values that give its standard error.

    Both may have a last axis of targets.
    """

    loss: Any  # on a logarithmic scale
    influence: np.ndarray  # the first-order effect on the loss of each cluster of dependent rows

    @classmethod
    def of(cls, losses: np.ndarray, weights: np.ndarray, clusters: np.ndarray) -> Self:
        """Return the log of the weighted mean of the rows' losses, with each cluster's influence.

        `losses` is (n_rows, n_targets), and is NaN where a row was not scored. `clusters` numbers
        each row's cluster of dependent rows.
        """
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
        """Return whether this loss is lower by more than `least` plus some standard errors.

        The margin is needed because the best of many noisy scores is a poor choice.
        """
        return self.lead_over(other, n_standard_errors) > least


def clearly_best(candidates: Iterable[Validation], default: int) -> np.ndarray:
    """Return, per target, the index of the candidate with the largest lead over the `default`.

    That is `default` itself unless some candidate is better by more than one standard error.
    """
    validations = list(candidates)
    leads = np.array([each.lead_over(validations[default]) for each in validations])
    return np.where(leads.max(axis=0) > 0, leads.argmax(axis=0), default)


def walk(first: T, values: Sequence[V], start: V, step: Callable[[T, V], T]) -> T:
    """Return the best candidate of a greedy search along `values`, beginning at `start`.

    `first` is the candidate at `start`. `step(best, value)` returns a better candidate, or else
    `best` itself. The search goes forward for as long as it improves, and goes backward only if the
    first step forward does not.
    """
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
    """Return the settings that were tried and their scores, as a search's `cv_results_`."""
    return {
        "params": params,
        **{f"param_{name}": np.array([each[name] for each in params]) for name in params[0]},
        "mean_test_score": scores,
        "rank_test_score": 1 + (scores > scores[:, None]).sum(axis=1),
    }
