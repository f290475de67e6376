"""The outlier rule: telling wild cells from a long tail, and from a rare group of rows."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from .._io.rows import Rows
from .._io.table import Table
from .marginals import TAIL_SHARE, Marginal

HANDFUL = 10  # fewer rows or values than this show nothing
MAX_OUTLIER_SHARE = 0.02
SHORTEST_STEP = 4.0
OUTLIER_ODDS = 1000.0  # a tail makes so long a step about once in this many columns
PILOT_ROWS = 256


class Break(NamedTuple):
    """A step in a column's tail: the next value lies several times as far from the median."""

    column: int
    side: int  # 0 below the median, 1 above
    bound: float  # within the step
    beyond: Marginal
    is_wild: bool  # the step is too long for the tail inside it


def find_breaks(column: int, marginal: Marginal, share: float) -> Iterator[Break]:
    """Those with at most `share` of the cells, or one, beyond them; innermost first."""
    median = np.interp(0.5, marginal.ranks, marginal.values)
    reach = max(share, 1 / marginal.counts.sum())
    low, high = marginal.ranks.searchsorted((reach, 1 - reach)).tolist()
    inside = marginal.values.take((low + 1, high - 2), mode="clip")
    for side, direction in enumerate((1, -1)):
        values, counts = marginal.from_end(side)
        if direction * (median - values[0]) <= SHORTEST_STEP * direction * (median - inside[side]):
            continue  # the whole tail is shorter than one such step
        outside, distances = np.cumsum(counts), direction * (median - values)
        distances = distances[distances > 0]
        n_steps = np.searchsorted(outside, max(share * outside[-1], 1), side="right")
        steps = distances[:-1][:n_steps] / distances[1:][:n_steps]
        for first in np.flatnonzero(steps > SHORTEST_STEP)[::-1] + 1:
            size = max(int(np.searchsorted(outside, TAIL_SHARE * outside[-1])), HANDFUL)
            longest = _longest_step(distances[first:][:size], counts[first:])
            is_wild = bool(steps[first - 1] > longest)
            bound = median - direction * distances[first] * (longest if is_wild else SHORTEST_STEP)
            yield Break(column, side, bound, Marginal(values[:first], counts[:first]), is_wild)


def _longest_step(tail: np.ndarray, counts: np.ndarray) -> float:
    """In a tail with Hill index g, the log of the last step is exponential with mean g or less."""
    logs, counts = np.log(tail[:-1] / tail[-1]), counts[: len(tail) - 1]
    hill = np.average(logs, weights=counts) if counts.sum() > 2 else 1.0  # of fewer, it is chance
    return max(OUTLIER_ODDS ** min(hill, 1.0), SHORTEST_STEP)


def rare_groups(breaks: Sequence[Break], table: Table, sample: np.ndarray) -> np.ndarray:
    """Which breaks have varied values beyond them, in rows that are extreme in another view too."""
    is_group = np.array([_could_be_group(each.beyond) for each in breaks], dtype=bool)
    if not is_group.any():
        return is_group
    asked = [each for each, could in zip(breaks, is_group, strict=True) if could]
    seen = np.where(np.isnan(sample).all(axis=0), 0.0, sample)
    places = np.outer([TAIL_SHARE, 1 - TAIL_SHARE], (~np.isnan(seen)).sum(axis=0) - 1)
    tails = np.take_along_axis(np.sort(seen, axis=0), places.round().astype(int), axis=0)
    in_tail, n_seen = table.reduce(partial(_count_in_tails, asked, tails), operator.add)
    view_of = np.repeat(np.arange(len(table.widths)), table.widths)
    is_other = view_of[[each.column for each in asked], None] != np.tile(view_of, 2)
    is_group[is_group] = (is_other & (in_tail >= HANDFUL) & (2 * in_tail > n_seen)).any(axis=1)
    return is_group


def _could_be_group(beyond: Marginal) -> bool:
    """One value over and over is a code for "missing", and no measurement."""
    return len(beyond.values) > 1 and beyond.counts.sum() >= HANDFUL


def _count_in_tails(breaks: Sequence[Break], tails: np.ndarray, read: Rows) -> np.ndarray:
    """Of the rows beyond each break, how many are in each column's two tails, and how many seen."""
    block = read.cells
    counts = np.empty((2, len(breaks), 2 * block.shape[1]), dtype=np.int32)
    for i, each in enumerate(breaks):
        cells = block[:, each.column]
        rows = block[cells > each.bound if each.side else cells < each.bound]
        counts[0, i] = np.r_[(rows < tails[0]).sum(axis=0), (rows > tails[1]).sum(axis=0)]
        counts[1, i] = np.tile((~np.isnan(rows)).sum(axis=0), 2)
    return counts


def find_bounds(marginals: Mapping[int, Marginal], table: Table, sample: np.ndarray) -> np.ndarray:
    """(2, n_columns), with the outliers beyond them; infinite on a side that has none."""
    bounds, breaks = no_bounds(table.n_columns), []
    codes: list[float] = []
    for column, marginal in marginals.items():
        bounds[:, column] = [code_bound(marginal, side) for side in range(2)]
        codes.extend(marginal.values[is_outlier(marginal.values, bounds[:, column])])
        rest = marginal.within(*bounds[:, column])
        breaks += [each for each in find_breaks(column, rest, MAX_OUTLIER_SHARE) if each.is_wild]
    is_open = np.ones(bounds.shape, dtype=bool)
    for each, is_group in zip(breaks, rare_groups(breaks, table, sample), strict=True):
        if not is_group and is_open[each.side, each.column]:
            bounds[each.side, each.column], is_open[each.side, each.column] = each.bound, False
            codes.extend(each.beyond.values[each.beyond.counts > 1])
    if codes:
        _bound_codes(bounds, codes, sample)
    return bounds


def code_bound(marginal: Marginal, side: int) -> float:
    """A bound inside any code for "missing" on that side, however common it is; or infinity.

    A code is an end value that repeats, is not 0, and lies many times further from the other values
    than they extend. A ceiling, as of a score or a test, lies nearer. If it is written in nines, it
    need only be several times their size, or alone be negative.
    """
    outward = 2 * side - 1
    values, counts = marginal.from_end(side)
    n_nines = len(list(takewhile(_is_nines, values[:-2])))  # as -999 and -998 for two reasons
    for n_codes in range(max(n_nines, 1), 0, -1) if len(values) > 2 else ():
        code, rest = values[n_codes - 1], Marginal(values[n_codes:], counts[n_codes:])
        if code == 0 or counts[:n_codes].sum() < 2:
            continue
        gap, extent = abs(code - rest.values[0]), abs(rest.values[0] - rest.values[-1])
        is_code = n_nines and (gap > 5 * np.abs(rest.values).max() or code < 0 <= rest.values.min())
        is_far = len(rest.values) >= HANDFUL and gap > HANDFUL * extent
        if is_code or (is_far and _is_past_the_tail(code, rest)):
            return (code + rest.values[0]) / 2
    return outward * np.inf


def _is_nines(value: float) -> bool:
    return bool(re.fullmatch(r"-9|-?9+[789]|-?99+\.9+", f"{value:.7g}"))


def _is_past_the_tail(value: float, rest: Marginal) -> bool:
    """`rest` runs inward from that value."""
    outward = np.sign(value - rest.values[0])
    median = np.interp(0.5, rest.ranks, rest.values)
    distances = outward * (rest.values - median)
    if not len(distances := distances[distances > 0]):
        return False
    outside = rest.counts.cumsum()
    size = max(int(np.searchsorted(outside, TAIL_SHARE * outside[-1])), HANDFUL)
    return outward * (value - median) / distances[0] > _longest_step(distances[:size], rest.counts)


def _bound_codes(bounds: np.ndarray, codes: Sequence[float], sample: np.ndarray) -> None:
    """An outlier that repeats is a code for "missing", also where a tail comes near it."""
    ends = np.array([np.fmin.reduce(sample), np.fmax.reduce(sample)])
    for side, column in np.argwhere(np.isin(ends, codes) & np.isinf(bounds)):
        own, seen = Marginal.of(sample[:, column]).from_end(side)
        is_rare = seen[0] <= max(MAX_OUTLIER_SHARE * seen.sum(), 1)
        if len(own) > HANDFUL and (is_rare or (own[0] < 0 and _is_nines(own[0]))):
            bounds[side, column] = (own[0] + own[1]) / 2


def columns_with_rare_groups(
    marginals: Sequence[Marginal], table: Table, sample: np.ndarray
) -> np.ndarray:
    breaks = [
        each
        for column, marginal in enumerate(marginals if TAIL_SHARE * table.n_rows >= HANDFUL else ())
        for each in find_breaks(column, marginal, TAIL_SHARE)
    ]
    columns = np.array([each.column for each in breaks], dtype=int)
    return np.isin(np.arange(len(marginals)), columns[rare_groups(breaks, table, sample)])


def no_bounds(n_columns: int) -> np.ndarray:
    return np.tile([[-np.inf], [np.inf]], n_columns)


def plainly_regular(cells: np.ndarray) -> np.ndarray:
    """Which columns surely vary and hold no outlier or code, found by counting, not by sorting."""
    pilot = np.sort(cells[:: max(len(cells) // PILOT_ROWS, 1)], axis=0)
    low, high = pilot[3 * len(pilot) // 8], pilot[5 * len(pilot) // 8]
    # A bound needs a long step, which leaves few cells in the outer part of that side's range.
    share, least, most = 1 / SHORTEST_STEP, cells.min(axis=0), cells.max(axis=0)
    floor, ceiling = (1 - share) * low + share * least, (1 - share) * high + share * most
    comparisons = (np.less, high), (np.greater, low), (np.less, floor), (np.greater, ceiling)
    below, above, n_low, n_high, n_least, n_most = (
        np.add.reduce(compare(cells, bound).view(np.uint8), dtype=np.int32)
        for compare, bound in (*comparisons, (np.equal, least), (np.equal, most))
    )
    holds_median = np.minimum(below, above) >= len(cells) / 2
    has_common_end = np.maximum(n_least, n_most) > 1
    has_tails = np.minimum(n_low, n_high) > max(MAX_OUTLIER_SHARE * len(cells), 1)
    return holds_median & has_tails & ~has_common_end


def is_outlier(block: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return (block < bounds[0]) | (block > bounds[1])


def mask_outliers(bounds: np.ndarray, rows: Rows) -> Rows:
    """The rows with NaN in the cells beyond `bounds`, of shape (2, n_columns)."""
    if np.isinf(bounds).all():
        return rows
    return rows.with_cells(np.where(is_outlier(rows.cells, bounds), np.nan, rows.cells))
