"""The one source of held-out rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.model_selection import check_cv

from .._io.rows import Rows
from .._utils.runtime import warn
from ..exceptions import WeakFitWarning

N_FOLDS = 4  # with three, exact fits from a few hundred rows are worse
MANY_FOLDS, FEW_ROWS = 10, 100
ENOUGH_CLUSTERS, ENOUGH_VALUES = 500, 100  # to hold out, in all and of each column
LEAST_TRAINING = 0.2  # of a target's values
ENOUGH_VALIDATED = 20  # held-out values of a target
MOST_SPLITTINGS = 6  # behind a count, as long as they come to no more than these:
CLUSTERS_DEALT, CELLS_DEALT = 4000, 500_000
N_SPANS = 12  # of a series


class Split(NamedTuple):
    """Indices into some rows. The held-out ones come in random order."""

    train: np.ndarray
    test: np.ndarray

    @classmethod
    def of_all(cls, is_used: np.ndarray) -> "Split":
        """Return the split of a final fit, which holds nothing out."""
        return cls(np.flatnonzero(is_used), np.arange(0))

    def among(self, is_used: np.ndarray) -> "Split":
        return Split._make(part[is_used[part]] for part in self)


def has_enough_training(seen: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Say which targets have enough training values. With fewer, another model would be judged."""
    return seen[train].sum(axis=0) >= LEAST_TRAINING * seen.sum(axis=0)


@dataclass
class Splitter:
    """The user's `cv`, with what `fit` was given for it. The rows to split bring their units."""

    cv: Any = None
    n_rows: int = 0
    groups: np.ndarray | None = None
    labels: Any = None  # for a stratified splitter
    row_numbers: np.ndarray | None = None  # of the table's rows among those, if it lacks some
    block_size: int = 1  # above 1, the units are blocks, numbered in time
    X: Any = None  # as the user gave it, since a splitter may read it
    strata: np.ndarray | None = None  # a number per row, which the folds then share out evenly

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
        return self.is_series and not self.is_given and self.strata is None

    def with_folds(self) -> "Splitter":
        """Return one that holds rows out even if the user's `cv` is empty, as a count needs."""
        return replace(self, cv=None) if self.holds_nothing_out else self

    def folds(self, rows: Rows, min_rows: int, seed: int = 0) -> list[Split]:
        """Those on which settings are judged; none if the rows are too few."""
        if self.holds_nothing_out:
            return []
        rng = np.random.default_rng(seed)
        masks = self._given(rows, min_rows) if self.is_given else self._own(rows, min_rows, rng)
        return [Split(np.flatnonzero(a), rng.permutation(np.flatnonzero(b))) for a, b in masks]

    def other_folds(self, rows: Rows, min_rows: int) -> list[list[Split]]:
        """Return further ways to deal out the units, if they are few and chance deals them."""
        if self.is_given or self.is_series:
            return []
        affordable = (
            CLUSTERS_DEALT // (rows.cluster_numbers.max() + 1),
            CELLS_DEALT // rows.cells.size,
        )
        seeds = range(1, min(MOST_SPLITTINGS, *affordable))
        return [folds for seed in seeds if (folds := self.folds(rows, min_rows, seed))]

    def for_errors(self, rows: Rows) -> list[Split]:
        """Those of a regression, which can afford more if rows are few."""
        if self.is_given:
            return self.folds(rows, 1)
        if not rows.cluster_numbers.any():
            return []
        cv = self.cv or None
        if len(rows.cells) < FEW_ROWS and not self.is_series:
            cv = min(MANY_FOLDS, rows.cluster_numbers.max() + 1)
        return replace(self, cv=cv).folds(rows, 1)

    def validation_splits(
        self, splits: Sequence[Split], rows: Rows, seen: np.ndarray
    ) -> list[tuple[Split, np.ndarray]]:
        """Return the splits of the rows that have a target, and the targets that each judges.

        `seen` is (n_rows, n_targets). A target whose values lie nearly all in one unit can only be
        judged by folds of single rows, which are added for it.
        """
        found = _usable(splits, seen)
        n_validated = sum(
            (seen[split.test].sum(axis=0) * a for split, a in found), np.zeros(seen.shape[1])
        )
        is_served = (n_validated >= np.minimum(seen.sum(axis=0) / 2, ENOUGH_VALIDATED)) | (
            self.is_given & (n_validated > 0)
        )
        found = [(split, is_validated & is_served) for split, is_validated in found]
        if not is_served.all():
            single = replace(self, cv=None, block_size=1).for_errors(
                rows._replace(clusters=rows.first_copies)
            )
            found += [
                (split, is_validated & ~is_served) for split, is_validated in _usable(single, seen)
            ]
        return [
            (split, is_validated)
            for split, is_validated in found
            if seen[split.test][:, is_validated].any()
        ]

    def outcome_splits(self, rows: Rows) -> list[tuple[Split, np.ndarray]]:
        """Return `validation_splits` for the rows' outcome."""
        assert rows.outcome is not None
        return self.validation_splits(self.for_errors(rows), rows, ~np.isnan(rows.outcome))

    def later_spans(self, rows: Rows) -> list[Split]:
        """The spans of a series, each with the rows before it. Each lies within one fold."""
        span = _spans(rows.cluster_numbers, self.cv or 0)
        later = range(max((span.max() + 1) // 4, 1), span.max() + 1)
        return [Split(np.flatnonzero(span < each), np.flatnonzero(span == each)) for each in later]

    def _own(self, rows: Rows, min_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
        clusters = rows.cluster_numbers
        count = min(self.cv or N_FOLDS, clusters.max() + 1, len(clusters) // min_rows)
        if self.cv is not None and count < self.cv:
            raise ValueError(
                f"cv={self.cv} asks for more folds than {len(clusters)} paired rows in "
                f"{clusters.max() + 1} independent group(s) or block(s) can fill. Lower cv."
            )
        if not clusters.any() and (self.groups is not None or self.is_series):
            kind, remedy = "group", "Pass more groups, or leave `groups` out"
            kind, remedy = ("block", "Lower block_size") if self.is_series else (kind, remedy)
            warn(
                f"All rows are in one {kind}, so none can be held out, and automatic settings "
                f"keep their first guess. {remedy}.",
                WeakFitWarning,
            )
        # Every row is held out once, as a small class has none to spare.
        if self.strata is not None:
            by_row = self._stratified(rows, max(count, 1), rng)
            masks = [np.array([by_row != each, by_row == each]) for each in np.unique(by_row)]
            return [each for each in masks if each[0].sum() >= min_rows]
        if self.is_series:
            fold = _spans(np.arange(clusters.max() + 1), count) % max(count, 1)
        else:
            fold = rng.permutation(clusters.max() + 1) % max(count, 1)
        # Among many units, fewer folds are enough than would cover them all.
        if self.cv is None and rows.outcome is None:
            n_clusters = np.bincount(fold).cumsum()
            seen = [(~np.isnan(rows.cells[fold[clusters] == each])).sum(0) for each in range(count)]
            n_values = np.cumsum(seen, axis=0).min(axis=1) if seen else 0
            count = min(
                count, 1 + np.sum((n_clusters < ENOUGH_CLUSTERS) | (n_values < ENOUGH_VALUES))
            )
        masks = [
            np.array([fold[clusters] != each, fold[clusters] == each]) for each in range(count)
        ]
        for train, test in masks if self.is_series else ():
            train &= ~_near(rows.positions, rows.positions[test], self.block_size // 4)
        return [each for each in masks if each[0].sum() >= min_rows]

    def _stratified(self, rows: Rows, count: int, rng: np.random.Generator) -> np.ndarray:
        """Each row's fold. A series is cut within each class, as a block may hold all of one."""
        assert self.strata is not None
        strata, clusters = self.strata[self._numbers(rows)], rows.cluster_numbers
        if self.is_series:
            sizes, places = np.bincount(strata), np.argsort(np.lexsort([rows.positions, strata]))
            before = places - (sizes.cumsum() - sizes)[strata]
            return (before * count // sizes[strata])[rows.first_copies]
        commonest = csr_array((np.ones(len(clusters)), (clusters, strata))).argmax(axis=1)
        return (np.argsort(np.lexsort([rng.permutation(len(commonest)), commonest])) % count)[
            clusters
        ]

    def _numbers(self, rows: Rows) -> np.ndarray:
        """Return where the rows stand in the user's data."""
        return rows.positions if self.row_numbers is None else self.row_numbers[rows.positions]

    @cached_property
    def _given_masks(self) -> list[np.ndarray]:
        masks, X = [], np.zeros((self.n_rows, 1)) if self.X is None else self.X
        for parts in check_cv(self.cv).split(X, self.labels, self.groups):
            masks.append(np.zeros((2, self.n_rows), dtype=bool))
            try:
                masks[-1][0, parts[0]] = masks[-1][1, parts[1]] = True
            except IndexError as error:
                raise ValueError(f"cv does not fit the {self.n_rows} rows: {error}.") from error
        return masks

    def _given(self, rows: Rows, min_rows: int) -> list[np.ndarray]:
        numbers, original = self._numbers(rows), rows.first_copies
        masks = [each[:, numbers] for each in self._given_masks if each[1, numbers].any()]
        masks = _merged(masks)
        for train, test in masks:
            train &= test | ~np.isin(original, original[test])
        if not (masks := [m for m in masks if m[0].sum() >= min_rows and m[1].sum() > 1]):
            raise ValueError(
                f"cv gives no fold with {min_rows} paired rows to train on and 2 to match. "
                "Use larger folds."
            )
        return masks


def _usable(splits: Sequence[Split], seen: np.ndarray) -> list[tuple[Split, np.ndarray]]:
    splits = [split.among(seen.sum(axis=1) > 0) for split in splits]
    return [(split, has_enough_training(seen, split.train)) for split in splits]


def _spans(clusters: np.ndarray, n_folds: int) -> np.ndarray:
    """Runs of whole blocks. A block alone would have its neighbours among the training rows."""
    n_clusters = clusters.max() + 1
    return clusters * min(max(N_SPANS, n_folds), n_clusters) // n_clusters


def _near(positions: np.ndarray, others: np.ndarray, gap: int) -> np.ndarray:
    """A wide table could be recalled from the rows next to a held-out span."""
    others = np.sort(others)
    return others.searchsorted(positions - gap) < others.searchsorted(positions + gap, "right")


def _merged(masks: list[np.ndarray]) -> list[np.ndarray]:
    """Folds of one row, as of LeaveOneOut, hold no other row to compare with, and are joined."""
    if all(test.sum() > 1 for _, test in masks):
        return masks
    stacked, count = np.array(masks), min(MANY_FOLDS, max(len(masks) // 2, 1))
    parts = (stacked[first::count] for first in range(count))
    return [np.array([each[:, 0].all(axis=0), each[:, 1].any(axis=0)]) for each in parts]
