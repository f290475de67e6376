"""The outlier rule: telling wild cells from a long tail, and setting them aside."""

from collections.abc import Sequence

import numpy as np

from .marginals import Marginal

MAX_OUTLIER_SHARE = 0.02
TAIL_SHARE = 0.1
MIN_TAIL_VALUES = 10
# In a tail with Hill index g, the logarithm of the last step is exponential with mean g or less.
OUTLIER_ODDS = 7.0
SHORTEST_STEP, LONGEST_STEP = 4.0, 1000.0
RELATED_STEP = 1.5
PILOT_ROWS = 256


def find_bounds(marginal: Marginal) -> tuple[float, float]:
    """Bounds with outliers beyond them; infinite on a side that has none."""
    values, counts = marginal
    median = np.interp(0.5, marginal.ranks, values)
    return median - _bound(median - values, counts), median + _bound(
        values[::-1] - median, counts[::-1]
    )


def _bound(distances: np.ndarray, counts: np.ndarray) -> float:
    """Where a step in the falling `distances` from the median is too long for that tail."""
    total, outside = counts.sum(), np.cumsum(counts)
    distances = distances[distances > 0]
    n_candidates = np.searchsorted(outside, max(MAX_OUTLIER_SHARE * total, 1), side="right")
    steps = distances[:-1][:n_candidates] / distances[1:][:n_candidates]
    for last_outlier in np.flatnonzero(steps > SHORTEST_STEP)[::-1]:
        size = max(int(np.searchsorted(outside, TAIL_SHARE * total)), MIN_TAIL_VALUES)
        tail = np.log(distances[last_outlier + 1 :][:size])
        weights = counts[last_outlier + 1 :][: len(tail) - 1]
        hill = np.average(tail[:-1] - tail[-1], weights=weights) if len(tail) > 1 else np.inf
        longest = np.exp(np.clip(OUTLIER_ODDS * hill, *np.log([SHORTEST_STEP, LONGEST_STEP])))
        if steps[last_outlier] > longest:
            return distances[last_outlier + 1] * longest
    return np.inf


def bound_related_extremes(
    bounds: np.ndarray, marginals: Sequence[Marginal], rows: np.ndarray
) -> None:
    """Tighten `bounds`, (2, n_columns), around extremes that only other outliers reveal.

    Those repeat an outlier's value, as a code for "missing" does, or lie in a row that has an
    outlier and is extreme in most columns.
    """
    is_outlier = _beyond(rows, bounds)
    ends = np.array([marginal.values[[0, -1]] for marginal in marginals]).T
    is_extreme = (rows <= ends[0]) | (rows >= ends[1])
    is_wild = is_outlier.any(axis=1) & (2 * is_extreme.sum(axis=1) > (~np.isnan(rows)).sum(axis=1))
    suspects = np.isin(ends, rows[is_outlier]) | (rows[is_wild][:, None] == ends).any(axis=0)
    for side, column in np.argwhere(suspects & np.isinf(bounds)):
        values, counts = marginals[column]
        end, neighbour = (0, 1) if side == 0 else (-1, -2)
        if len(values) > MIN_TAIL_VALUES and counts[end] <= max(
            MAX_OUTLIER_SHARE * counts.sum(), 1
        ):
            median = np.interp(0.5, marginals[column].ranks, values)
            if abs(values[end] - median) > RELATED_STEP * abs(values[neighbour] - median) > 0:
                bounds[side, column] = (values[end] + values[neighbour]) / 2


def suspected_code(marginal: Marginal) -> tuple[float, int] | None:
    """An end value, and its count, that is as far out as an outlier but too common to be one."""
    values, counts = marginal
    for end in (0, -1) if len(values) > MIN_TAIL_VALUES else ():
        if 1 < counts[end] < counts.sum() / 2:
            once = counts.copy()
            once[end] = 1
            low, high = find_bounds(Marginal(values, once))
            if not low <= values[end] <= high:
                return float(values[end]), round(counts[end])
    return None


def plainly_regular(cells: np.ndarray) -> np.ndarray:
    """Which columns surely vary and hold no outlier or code, found by counting, not by sorting."""
    pilot = np.sort(cells[:: max(len(cells) // PILOT_ROWS, 1)], axis=0)
    low, high = pilot[3 * len(pilot) // 8], pilot[5 * len(pilot) // 8]
    # A bound needs a long step, which leaves few cells in the outer part of that side's range.
    share, least, most = 1 / SHORTEST_STEP, cells.min(axis=0), cells.max(axis=0)
    floor, ceiling = (1 - share) * low + share * least, (1 - share) * high + share * most
    comparisons = (np.less, high), (np.greater, low), (np.less, floor), (np.greater, ceiling)
    below, above, n_low, n_high = (
        np.add.reduce(compare(cells, bound).view(np.uint8), dtype=np.int32)
        for compare, bound in comparisons
    )
    holds_median = np.minimum(below, above) >= len(cells) / 2
    has_common_end = (pilot[1:2] == least).any(axis=0) | (pilot[-2:-1] == most).any(axis=0)
    has_tails = np.minimum(n_low, n_high) > max(MAX_OUTLIER_SHARE * len(cells), 1)
    return holds_median & has_tails & ~has_common_end


def _beyond(block: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return (block < bounds[0]) | (block > bounds[1])


def mask_outliers(block: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The block with NaN in the cells beyond `bounds`, of shape (2, n_columns)."""
    return block if np.isinf(bounds).all() else np.where(_beyond(block, bounds), np.nan, block)


def set_outliers_aside(block: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Outliers become missing, and so does all of a row whose cells are mostly outlying."""
    masked = mask_outliers(block, bounds)
    if masked is not block:
        masked[2 * (~np.isnan(masked)).sum(axis=1) < (~np.isnan(block)).sum(axis=1)] = np.nan
    return masked
