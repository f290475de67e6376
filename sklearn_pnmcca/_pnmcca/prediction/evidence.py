"""The rows that a predictor learns from, and which of them judge each column."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..._curves.curves import Curves, standardised
from ..._data.marginals import Marginal, NormalScores
from ..._data.splits import Split, Splitter
from ..._data.summary import DataSummary
from ..._data.training_set import TrainingSet
from ..._data.units import with_units
from ..._io.rows import Rows

LEAST_TRAINING = 0.2  # of a column's values; a fold with less would judge another model
ENOUGH_VALUES = 20


@dataclass(eq=False)
class Selected:
    features: dict[str, np.ndarray]  # of every row, by kind


class Fold(NamedTuple):
    """A split of the summary's paired rows, and the curves that its training rows gave."""

    split: Split
    curves: Curves | None = None  # None for those of the final fit
    selected: Selected | None = None  # if it has chosen other columns to read


class Check(NamedTuple):
    """A fold, and the columns that it judges. What one side of it chooses is tried on the other."""

    split: Split
    fold: Fold
    columns: np.ndarray
    sides: np.ndarray  # of the held-out rows


Tier = Callable[[], tuple[Sequence[Fold], np.ndarray]]  # some folds, and every row's side


@dataclass
class Evidence:
    rows: Rows
    marginals: Sequence[Marginal]
    table: NormalScores
    splitter: Splitter
    folds: Sequence[Fold]
    curves: Curves  # of the final fit
    n_landmarks: int = 0  # above 0 with interactions
    only_adjusts: bool = False  # covariates are taken out of the columns, and predict nothing

    @classmethod
    def of(
        cls,
        summary: DataSummary,
        training: TrainingSet,
        trained: Sequence[tuple[Split, Curves]],
        curves: Curves,
    ) -> Self:
        """`trained` are the folds on which the network trained curves, if it did."""
        rows, splitter = training.summary.paired, training.splitter
        folds = [Fold(*each) for each in trained] or list(map(Fold, splitter.for_errors(rows)))
        screen = training.reader.cleaning.screen  # whose table a refit need not make anew
        assert screen is not None
        return cls(rows, summary.marginals, screen.table, splitter, folds, curves)

    def for_means(self, seen: np.ndarray) -> list[Check]:
        """`seen` marks the targets, (n_rows, n_targets), that can be learnt from."""
        return list(_first_that_serves([self._units, self._single_rows], seen))

    def for_classes(self, seen: np.ndarray) -> list[Check]:
        """Every fold judges every class, however few rows it has."""
        used, columns = seen.sum(axis=1) > 0, np.ones(seen.shape[1], dtype=bool)
        folds, sides = (self._units if self.folds else self._single_rows)()
        splits = [Split._make(part[used[part]] for part in fold.split) for fold in folds]
        pairs = zip(splits, folds, strict=True)
        return [Check(a, b, columns, sides[a.test]) for a, b in pairs if min(map(len, a))]

    def for_errors(self, seen: np.ndarray) -> list[Check]:
        """A series is judged by its later spans. None if these would be the same as `for_means`."""
        if not self.splitter.goes_forward:
            return []
        return list(_first_that_serves([self._later_spans, self._units, self._single_rows], seen))

    def _units(self) -> tuple[Sequence[Fold], np.ndarray]:
        return self._ready_folds, self.splitter.halves(self.rows)

    @cached_property
    def _ready_folds(self) -> list[Fold]:
        return list(map(self._ready, self.folds))

    def _ready(self, fold: Fold) -> Fold:
        """With curves on one scale for all folds, and effects that have seen no held-out row."""
        split, curves, _ = fold
        curves = curves and standardised(curves, self.rows)
        if self.rows.basis is not None and not self.only_adjusts:
            curves = (curves or self.curves).readjusted(self.rows.take(split.train))
        return fold._replace(curves=curves)

    def _later_spans(self) -> tuple[Sequence[Fold], np.ndarray]:
        folds, sides = self._units()
        spans = self.splitter.later_spans(self.rows)
        return [
            b._replace(split=a) for a in spans for b in folds if a.test[0] in b.split.test
        ], sides

    def _single_rows(self) -> tuple[Sequence[Fold], np.ndarray]:
        """The last resort, for a column whose values lie nearly all in one unit."""
        places = np.arange(len(self.rows.cells))
        rows = with_units(self.rows._replace(positions=places, units=None), 1)[0]
        return [self._ready(Fold(each)) for each in Splitter().for_errors(rows)], Splitter().halves(
            rows
        )


def _first_that_serves(tiers: Sequence[Tier], seen: np.ndarray) -> Iterator[Check]:
    """Each column is judged by the first tier that holds out enough of it, or else by the last."""
    used, counts = seen.sum(axis=1) > 0, seen.sum(axis=0)
    waiting = counts > 0
    for tier in tiers:
        if not waiting.any():
            return
        folds, sides = tier()
        splits = [Split._make(part[used[part]] for part in fold.split) for fold in folds]
        able = [seen[train].sum(axis=0) >= LEAST_TRAINING * counts for train, _ in splits]
        n_held_out = sum(seen[b].sum(axis=0) * a for a, (_, b) in zip(able, splits, strict=True))
        served = waiting & (
            (n_held_out >= np.minimum(counts / 2, ENOUGH_VALUES)) | (tier == tiers[-1])
        )
        for split, fold, columns in zip(splits, folds, able, strict=True):
            if seen[split.test][:, columns & served].any():
                yield Check(split, fold, columns & served, sides[split.test])
        waiting &= ~served
