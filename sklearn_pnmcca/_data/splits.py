"""The one source of held-out rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from .._io.rows import Rows
from .._utils.runtime import warn
from ..exceptions import WeakFitWarning
from .units import originals

N_FOLDS = 4  # with three, exact fits from a few hundred rows are worse
MANY_FOLDS, FEW_ROWS = 10, 100
ENOUGH_UNITS, ENOUGH_VALUES = 500, 100  # to hold out, in all and of each column
N_SPANS = 12  # of a series


class Split(NamedTuple):
    """Indices into some rows. The held-out ones come in random order."""

    train: np.ndarray
    test: np.ndarray


@dataclass
class Splitter:
    """The user's `cv`, with what `fit` was given for it. The rows to split bring their units."""

    cv: Any = None
    n_rows: int = 0
    groups: np.ndarray | None = None
    labels: Any = None  # for a stratified splitter
    row_numbers: np.ndarray | None = None  # of the table's rows among those, if it lacks some
    block_size: int = 1  # above 1, the units are blocks, numbered in time
    n_classes: int = 0  # if the last columns indicate classes, which the folds then share out

    def __post_init__(self) -> None:
        if isinstance(self.cv, Iterator):  # several stages ask for the folds
            self.cv = list(self.cv) or self.cv

    @property
    def is_series(self) -> bool:
        return self.block_size > 1

    @property
    def holds_nothing_out(self) -> bool:
        return isinstance(self.cv, list) and not self.cv

    @property
    def is_given(self) -> bool:
        """Whether the user's splitter decides, and not the units."""
        return not (self.cv is None or isinstance(self.cv, Integral) or self.holds_nothing_out)

    @property
    def goes_forward(self) -> bool:
        return self.is_series and not (self.is_given or self.n_classes)

    def folds(self, rows: Rows, min_rows: int) -> list[Split]:
        """Those on which settings are judged; none if the rows are too few."""
        if self.holds_nothing_out:
            return []
        rng = np.random.default_rng(0)
        masks = self._given(rows, min_rows) if self.is_given else self._own(rows, min_rows, rng)
        return [Split(np.flatnonzero(a), rng.permutation(np.flatnonzero(b))) for a, b in masks]

    def for_errors(self, rows: Rows) -> list[Split]:
        """Those of a regression, which can afford more if rows are few."""
        if self.is_given:
            return self.folds(rows, 1)
        if not rows.unit_numbers.any():
            return []
        cv = self.cv or None
        if len(rows.cells) < FEW_ROWS and not self.is_series:
            cv = min(MANY_FOLDS, rows.unit_numbers.max() + 1)
        return Splitter(cv, block_size=self.block_size, n_classes=self.n_classes).folds(rows, 1)

    def later_spans(self, rows: Rows) -> list[Split]:
        """The spans of a series, each with the rows before it. Each lies within one fold."""
        span = _spans(rows.unit_numbers, self.cv or 0)
        later = range(max((span.max() + 1) // 4, 1), span.max() + 1)
        return [Split(np.flatnonzero(span < each), np.flatnonzero(span == each)) for each in later]

    def halves(self, rows: Rows) -> np.ndarray:
        """Whether each row is in the second of two halves that keep units and spans whole."""
        units = rows.unit_numbers
        return (_spans(units, 0) if self.is_series else units) % 2 == 1

    def _own(self, rows: Rows, min_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
        units = rows.unit_numbers
        count = min(self.cv or N_FOLDS, units.max() + 1, len(units) // min_rows)
        if self.cv is not None and count < self.cv:
            raise ValueError(
                f"cv={self.cv} asks for more folds than {len(units)} paired rows in "
                f"{units.max() + 1} independent group(s) or block(s) can fill. Lower cv."
            )
        if not units.any() and (self.groups is not None or self.is_series):
            kind, remedy = "group", "Pass more groups, or leave `groups` out"
            kind, remedy = ("block", "Lower block_size") if self.is_series else (kind, remedy)
            warn(
                f"All rows are in one {kind}, so none can be held out, and automatic settings "
                f"keep their first guess. {remedy}.",
                WeakFitWarning,
            )
        if self.n_classes:  # every row is held out once, as a small class has none to spare
            by_row = self._stratified(rows, max(count, 1), rng)
            masks = [np.array([by_row != each, by_row == each]) for each in np.unique(by_row)]
            return [each for each in masks if each[0].sum() >= min_rows]
        if self.is_series:
            fold = _spans(np.arange(units.max() + 1), count) % max(count, 1)
        else:
            fold = rng.permutation(units.max() + 1) % max(count, 1)
        if self.cv is None:  # among many units, fewer folds than would cover them
            n_units = np.bincount(fold).cumsum()
            seen = [(~np.isnan(rows.cells[fold[units] == each])).sum(0) for each in range(count)]
            n_values = np.cumsum(seen, axis=0).min(axis=1) if seen else 0
            count = min(count, 1 + np.sum((n_units < ENOUGH_UNITS) | (n_values < ENOUGH_VALUES)))
        masks = [np.array([fold[units] != each, fold[units] == each]) for each in range(count)]
        for train, test in masks if self.is_series else ():
            train &= ~_near(rows.positions, rows.positions[test], self.block_size // 4)
        return [each for each in masks if each[0].sum() >= min_rows]

    def _stratified(self, rows: Rows, count: int, rng: np.random.Generator) -> np.ndarray:
        """Each row's fold. A series is cut within each class, as a block may hold all of one."""
        indicators, units = rows.cells[:, -self.n_classes :], rows.unit_numbers
        if self.is_series:
            order, classes = np.argsort(rows.positions), indicators.argmax(axis=1)
            before = (indicators[order].cumsum(axis=0) - 1)[np.argsort(order), classes]
            fold = before * count // indicators.sum(axis=0)[classes]
            return fold.astype(int)[originals(rows.cells.T)]
        classes = np.array([np.bincount(units, each) for each in indicators.T]).argmax(axis=0)
        return (np.argsort(np.lexsort([rng.permutation(len(classes)), classes])) % count)[units]

    def _given(self, rows: Rows, min_rows: int) -> list[np.ndarray]:
        numbers = rows.positions if self.row_numbers is None else self.row_numbers[rows.positions]
        masks, original = [], originals(rows.cells.T)
        for parts in check_cv(self.cv).split(np.zeros((self.n_rows, 1)), self.labels, self.groups):
            chosen = np.zeros((2, self.n_rows), dtype=bool)
            try:
                chosen[0, parts[0]] = chosen[1, parts[1]] = True
            except IndexError as error:
                raise ValueError(f"cv does not fit the {self.n_rows} rows: {error}.") from error
            if chosen[1, numbers].any():
                masks.append(chosen[:, numbers])
        masks = _merged(masks)
        for train, test in masks:
            train &= test | ~np.isin(original, original[test])
        if not (masks := [m for m in masks if m[0].sum() >= min_rows and m[1].sum() > 1]):
            raise ValueError(
                f"cv gives no fold with {min_rows} paired rows to train on and 2 to match. "
                "Use larger folds."
            )
        return masks


def _spans(units: np.ndarray, n_folds: int) -> np.ndarray:
    """Runs of whole blocks. A block alone would have its neighbours among the training rows."""
    n_units = units.max() + 1
    return units * min(max(N_SPANS, n_folds), n_units) // n_units


def _near(positions: np.ndarray, others: np.ndarray, gap: int) -> np.ndarray:
    """A wide table could be recalled from the rows next to a held-out span."""
    others = np.sort(others)
    return others.searchsorted(positions - gap) < others.searchsorted(positions + gap, "right")


def _merged(masks: list[np.ndarray]) -> list[np.ndarray]:
    """Folds of one row, as of LeaveOneOut, hold no stranger to match against, and are joined."""
    if all(test.sum() > 1 for _, test in masks):
        return masks
    stacked, count = np.array(masks), min(MANY_FOLDS, max(len(masks) // 2, 1))
    parts = (stacked[first::count] for first in range(count))
    return [np.array([each[:, 0].all(axis=0), each[:, 1].any(axis=0)]) for each in parts]
