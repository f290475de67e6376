"""This module splits rows into training and held-out sets, for every stage of a fit.

The splits that it draws keep clusters of dependent rows together: the user's groups, the blocks of
a time series, and copies of a row. A block is a run of `block_size` consecutive rows, and a span is
a run of blocks. A target is a column that a regression predicts.
"""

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

N_FOLDS = 4  # the default; with three, noise-free fits from a few hundred rows are worse
# A regression on fewer than `FEW_ROWS` rows uses up to `MANY_FOLDS` folds.
MANY_FOLDS, FEW_ROWS = 10, 100
# No more folds are needed once this many clusters, and this many values per column, are held out.
ENOUGH_CLUSTERS, ENOUGH_VALUES = 500, 100
LEAST_TRAINING = 0.2  # the least fraction of a target's values on which a split must train
ENOUGH_VALIDATED = 20  # the number of held-out values that is enough to validate a target
MOST_SPLITTINGS = 6  # the most repeats of the cross-validation that counts the components
# All those repeats together may cover at most this many clusters, and this many cells.
CLUSTER_BUDGET, CELL_BUDGET = 4000, 500_000
N_SPANS = 12  # the number of spans, or runs of whole blocks, into which a series is cut


class Split(NamedTuple):
    """Hold the indices of the training rows and of the held-out rows.

    `Splitter.folds` lists the held-out rows in random order.
    """

    train: np.ndarray
    test: np.ndarray

    @classmethod
    def of_all(cls, is_used: np.ndarray) -> "Split":
        """Return a final fit's split, which trains on all rows marked `is_used` and tests none."""
        return cls(np.flatnonzero(is_used), np.arange(0))

    def among(self, is_used: np.ndarray) -> "Split":
        """Return the split without the rows that `is_used` does not mark."""
        return Split._make(part[is_used[part]] for part in self)


def has_enough_training(seen: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Say which targets have at least `LEAST_TRAINING` of their values in the training rows.

    `seen` has shape (n_rows, n_targets), and marks the observed values. With fewer of them, the
    split would score a model too unlike the final one.
    """
    return seen[train].sum(axis=0) >= LEAST_TRAINING * seen.sum(axis=0)


@dataclass
class Splitter:
    """Draw folds as the user's `cv` asks, using the arguments that `fit` was given for it.

    The clusters are not stored here, but come with the rows that are to be split.
    """

    cv: Any = None
    n_rows: int = 0
    groups: np.ndarray | None = None
    labels: Any = None  # the y that is passed to the user's splitter, which may stratify by it
    row_numbers: np.ndarray | None = None  # each table row's number in X, if some were dropped
    block_size: int = 1  # above 1 if the clusters are blocks, which are numbered in time order
    X: Any = None  # as the user gave it, since a splitter may read it
    strata: np.ndarray | None = None  # each row's stratum, which is divided evenly among folds

    def __post_init__(self) -> None:
        if isinstance(self.cv, Iterator):  # several stages ask for the folds
            self.cv = list(self.cv) or self.cv

    @property
    def is_series(self) -> bool:
        """Say whether the rows are treated as a time series, whose clusters are blocks."""
        return self.block_size > 1

    @property
    def holds_nothing_out(self) -> bool:
        """Say whether the user gave an empty list as `cv`, which asks for no validation."""
        return isinstance(self.cv, list) and not self.cv

    @property
    def is_user_defined(self) -> bool:
        """Say whether the user gave a splitter or explicit folds, which then decide the splits."""
        return not (self.cv is None or isinstance(self.cv, Integral) or self.holds_nothing_out)

    @property
    def goes_forward(self) -> bool:
        """Say whether errors are to be measured by predicting later rows from earlier ones.

        That is so in a series, unless the user gave the folds or they are stratified.
        """
        return self.is_series and not self.is_user_defined and self.strata is None

    def with_folds(self) -> "Splitter":
        """Return a splitter that holds rows out even if the user's `cv` is empty.

        Some choices, such as the number of components, cannot be made without held-out rows.
        """
        return replace(self, cv=None) if self.holds_nothing_out else self

    def folds(self, rows: Rows, min_rows: int, seed: int = 0) -> list[Split]:
        """Return the folds on which settings are scored, each with `min_rows` or more to train on.

        There are none if `cv` is empty, or if `cv` is None and the rows are too few. If the rows
        cannot fill the folds that the user asked for, this raises a ValueError.
        """
        if self.holds_nothing_out:
            return []
        rng = np.random.default_rng(seed)
        masks = (
            self._user_masks_for(rows, min_rows)
            if self.is_user_defined
            else self._draw_masks(rows, min_rows, rng)
        )
        return [Split(np.flatnonzero(a), rng.permutation(np.flatnonzero(b))) for a, b in masks]

    def repeated_folds(self, rows: Rows, min_rows: int) -> list[list[Split]]:
        """Return further random sets of folds, for repeated cross-validation of a small table.

        There are none for a series or for the user's own splitter, whose folds are fixed. With the
        first set, there are at most `MOST_SPLITTINGS`, and fewer if `CLUSTER_BUDGET` or
        `CELL_BUDGET` would be exceeded.
        """
        if self.is_user_defined or self.is_series:
            return []
        affordable = (
            CLUSTER_BUDGET // (rows.cluster_numbers.max() + 1),
            CELL_BUDGET // rows.cells.size,
        )
        seeds = range(1, min(MOST_SPLITTINGS, *affordable))
        return [folds for seed in seeds if (folds := self.folds(rows, min_rows, seed))]

    def regression_folds(self, rows: Rows) -> list[Split]:
        """Return the folds that estimate a regression's errors.

        The user's own splitter is used as it is. Otherwise, fewer than `FEW_ROWS` rows that are not
        a series get up to `MANY_FOLDS` folds, whatever number `cv` gives. An empty `cv` is ignored,
        but there are no folds if all rows are in one cluster.
        """
        if self.is_user_defined:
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
        """Return splits of the rows that have a target, each with a mask of the targets it scores.

        `seen` has shape (n_rows, n_targets), and marks the observed values. A target whose values
        lie nearly all in one cluster can only be validated by folds that ignore groups and blocks,
        so such folds are added for it.
        """
        found = _usable(splits, seen)
        n_validated = sum(
            (seen[split.test].sum(axis=0) * a for split, a in found), np.zeros(seen.shape[1])
        )
        is_covered = (n_validated >= np.minimum(seen.sum(axis=0) / 2, ENOUGH_VALIDATED)) | (
            self.is_user_defined & (n_validated > 0)
        )
        found = [(split, is_validated & is_covered) for split, is_validated in found]
        if not is_covered.all():
            single = replace(self, cv=None, block_size=1).regression_folds(
                rows._replace(clusters=rows.first_copies)
            )
            found += [
                (split, is_validated & ~is_covered) for split, is_validated in _usable(single, seen)
            ]
        return [
            (split, is_validated)
            for split, is_validated in found
            if seen[split.test][:, is_validated].any()
        ]

    def outcome_splits(self, rows: Rows) -> list[tuple[Split, np.ndarray]]:
        """Return `validation_splits` for the rows' outcome."""
        assert rows.outcome is not None
        return self.validation_splits(self.regression_folds(rows), rows, ~np.isnan(rows.outcome))

    def later_spans(self, rows: Rows) -> list[Split]:
        """Return forward splits of a series, each of which tests a span and trains on all before.

        The first quarter of the spans is never tested. Each span lies within one of the `folds`.
        """
        span = _spans(rows.cluster_numbers, self.cv or 0)
        later = range(max((span.max() + 1) // 4, 1), span.max() + 1)
        return [Split(np.flatnonzero(span < each), np.flatnonzero(span == each)) for each in later]

    def _draw_masks(self, rows: Rows, min_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Draw folds of whole clusters, and return a (2, n_rows) train and test mask for each.

        The number of folds is `cv`, or else up to `N_FOLDS`. Without `cv`, an outcome or strata,
        only the first folds are returned once they hold out `ENOUGH_CLUSTERS` and `ENOUGH_VALUES`.
        In a series without strata, rows within a quarter of a block of a held-out row are not
        trained on. A fold with fewer than `min_rows` training rows is dropped.
        """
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
        # With strata, every fold is used, because a small class needs all of its rows held out.
        if self.strata is not None:
            by_row = self._stratified(rows, max(count, 1), rng)
            masks = [np.array([by_row != each, by_row == each]) for each in np.unique(by_row)]
            return [each for each in masks if each[0].sum() >= min_rows]
        if self.is_series:
            fold = _spans(np.arange(clusters.max() + 1), count) % max(count, 1)
        else:
            fold = rng.permutation(clusters.max() + 1) % max(count, 1)
        # With many clusters, the first few folds already hold out enough rows.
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
            train &= ~_is_near(rows.positions, rows.positions[test], self.block_size // 4)
        return [each for each in masks if each[0].sum() >= min_rows]

    def _stratified(self, rows: Rows, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return each row's fold, of `count` folds among which the strata are divided evenly.

        A cluster counts in its commonest stratum. A series is instead cut into consecutive runs
        within each stratum, because one block may contain a whole class.
        """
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
        """Return the rows' numbers in the user's data."""
        return rows.positions if self.row_numbers is None else self.row_numbers[rows.positions]

    @cached_property
    def _user_masks(self) -> list[np.ndarray]:
        """Return a (2, n_rows) train and test mask for each of the user's folds, over all of X."""
        masks, X = [], np.zeros((self.n_rows, 1)) if self.X is None else self.X
        for parts in check_cv(self.cv).split(X, self.labels, self.groups):
            masks.append(np.zeros((2, self.n_rows), dtype=bool))
            try:
                masks[-1][0, parts[0]] = masks[-1][1, parts[1]] = True
            except IndexError as error:
                raise ValueError(f"cv does not fit the {self.n_rows} rows: {error}.") from error
        return masks

    def _user_masks_for(self, rows: Rows, min_rows: int) -> list[np.ndarray]:
        """Return the masks of the user's folds for these rows, leaving out any that are too small.

        A fold needs `min_rows` training rows and two held-out rows, so folds are merged first if
        any holds out a single row. Copies of a held-out row are removed from the training rows.
        """
        numbers, original = self._numbers(rows), rows.first_copies
        masks = [each[:, numbers] for each in self._user_masks if each[1, numbers].any()]
        masks = _merge_single_row_folds(masks)
        for train, test in masks:
            train &= test | ~np.isin(original, original[test])
        if not (masks := [m for m in masks if m[0].sum() >= min_rows and m[1].sum() > 1]):
            raise ValueError(
                f"cv gives no fold with {min_rows} paired rows to train on and 2 to match. "
                "Use larger folds."
            )
        return masks


def _usable(splits: Sequence[Split], seen: np.ndarray) -> list[tuple[Split, np.ndarray]]:
    """Restrict the splits to rows with an observed target, and say which targets each can fit.

    Each split comes with the mask that `has_enough_training` gives.
    """
    splits = [split.among(seen.sum(axis=1) > 0) for split in splits]
    return [(split, has_enough_training(seen, split.train)) for split in splits]


def _spans(clusters: np.ndarray, n_folds: int) -> np.ndarray:
    """Return the span of each block number. A span is a run of consecutive blocks.

    Spans are held out whole, because a single block would have its neighbours in the training rows.
    There are `N_SPANS` of them, or `n_folds` if that is more, but never more than there are blocks.
    """
    n_clusters = clusters.max() + 1
    return clusters * min(max(N_SPANS, n_folds), n_clusters) // n_clusters


def _is_near(positions: np.ndarray, others: np.ndarray, gap: int) -> np.ndarray:
    """Mark the positions that lie within `gap` of any of `others`.

    Such rows are not trained on, as a fit to a wide table could memorise a held-out span's
    neighbours and so predict the span.
    """
    others = np.sort(others)
    return others.searchsorted(positions - gap) < others.searchsorted(positions + gap, "right")


def _merge_single_row_folds(masks: list[np.ndarray]) -> list[np.ndarray]:
    """Merge the folds into at most `MANY_FOLDS` larger folds, if any holds out a single row.

    Such a fold, as LeaveOneOut makes, has no second held-out row with which to compare the first.
    """
    if all(test.sum() > 1 for _, test in masks):
        return masks
    stacked, count = np.array(masks), min(MANY_FOLDS, max(len(masks) // 2, 1))
    parts = (stacked[first::count] for first in range(count))
    return [np.array([each[:, 0].all(axis=0), each[:, 1].any(axis=0)]) for each in parts]
