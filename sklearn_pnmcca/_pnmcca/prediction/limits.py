"""The values that a column can take, as far as its training rows tell."""

from collections.abc import Sequence

import numpy as np

from ..._data.marginals import Marginal
from ..._data.normal_scores import TAIL_SCORE, NormalScores
from ..._data.outliers import HANDFUL, TAIL_SHARE

CROWDED = 3  # times the density of evenly spread values
NEAR_ZERO = 0.01  # of its least value, which is as far as a positive column goes


def crowded_ends(marginals: Sequence[Marginal]) -> np.ndarray:
    """(2, n_columns): where values pile up, as fractions do near 1 and counts at 0."""
    crowded = np.empty((2, len(marginals)), dtype=bool)
    for column, (values, counts) in enumerate(marginals):
        below = counts.cumsum()
        sizes = np.minimum([HANDFUL, max(HANDFUL, TAIL_SHARE * below[-1])], below[-1])
        low = values[below.searchsorted(sizes)] - values[0]
        high = values[-1] - values[below.searchsorted(below[-1] - sizes, side="right")]
        even = (values[-1] - values[0]) * sizes / below[-1]
        crowded[:, column] = (CROWDED * np.array([low, high]) <= even).any(axis=1)
    return crowded


def short_tails(table: NormalScores) -> np.ndarray:
    """(2, n_columns): where the outer tenth is under half as long as a normal column's would be."""
    inner = table.quantiles(-TAIL_SCORE, TAIL_SCORE)
    deviation = (inner[1] - inner[0]) / (2 * TAIL_SCORE)
    outer_scores = np.abs(table.scores[:, [0, -1]].T) - TAIL_SCORE
    return 2 * np.abs(table.ends - inner) < deviation * outer_scores


def limits_of(ends: np.ndarray, is_bound: np.ndarray) -> np.ndarray:
    """(2, n_columns). Past an end that is no bound, a column still keeps its sign."""
    low, high = ends
    lowest = np.where(low < 0, -np.inf, NEAR_ZERO * low)
    highest = np.where(high > 0, np.inf, NEAR_ZERO * high)
    return np.where(is_bound, ends, [lowest, highest])
