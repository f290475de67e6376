"""This module learns an outcome from every row of a table that is too long to hold in memory.

The regressions are fitted from sums over blocks, which are chunks of rows. Only what held-out rows
decide, such as the calibration, rests on a sample of the rows. A design maps rows to features, and
`kind` describes the outcome and turns it into the regression's targets.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._data.clusters import row_hashes, with_known_copies
from ..._data.splits import Split
from ..._data.training_set import TrainingSet
from ..._io.rows import Rows
from ..._io.table import add_fields
from ..._math.linalg import centred, distinct_rows
from ..._math.ridge import LeastSquares, Ridge, RidgePath
from ..regression.design import Design
from ..regression.refinement import Loss, Objective, loss_sums, refined
from .targets import Classes, Outcome


class Reading(NamedTuple):
    """Hold the columns of the table that one fold reads, and the design of its features."""

    columns: np.ndarray
    design: Design

    def of(self, rows: Rows) -> Rows:
        """Return the rows with only the columns that this fold reads."""
        return rows.with_cells(rows.cells[:, self.columns])


class LongTable:
    """Hold the folds of all the rows of a long table, and a sample of those rows.

    `trains` has a mask of the table's training rows for each fold, and a last one for the final
    fit. `splits` has each fold's indices into the sample. A fold is dropped if the sample has none
    of its training rows, or none of its held-out rows.
    """

    def __init__(self, data: TrainingSet, kind: Outcome, with_folds: bool) -> None:
        self.table, self.kind = data.table, kind
        rows = _without_cells(data)
        self.outcome_has_gaps = bool(np.isnan(rows.cells).any())
        splits = [a for a, _ in data.splitter.outcome_splits(rows)] if with_folds else []
        masks = np.zeros((2, len(splits) + 1, self.table.n_rows), dtype=bool)
        for fold, split in enumerate([*splits, Split.of_all(rows.positions >= 0)]):
            for side, part in enumerate(split):
                masks[side, fold, rows.positions[part]] = True
        chosen = _priority_sample(rows, kind, data.plan.n_sampled)
        loaded = self.table.take(chosen.positions).load()
        self.sample = chosen._replace(
            cells=loaded.cells, covariates=loaded.covariates, basis=loaded.basis
        )
        is_kept = masks[:, :-1, chosen.positions].any(axis=2).all(axis=0)
        self.trains = masks[0, np.r_[is_kept, True]]
        sampled = masks[:, :-1, chosen.positions][:, is_kept].swapaxes(0, 1)
        self.splits = [Split._make(map(np.flatnonzero, each)) for each in sampled]
        self.weights = np.zeros(self.table.n_rows)
        self.weights[rows.positions] = rows.relative_weights

    def sums(self, readings: Sequence[Reading]) -> list[LeastSquares]:
        """Return each fold's least-squares problem, from one pass. No target may be missing."""
        totals = self.table.reduce(
            partial(_block_sums, readings, self.trains, self.kind), add_fields
        )
        assert self.sample.outcome is not None
        n_targets = self.kind.targets(self.sample.outcome[:1]).shape[1]
        return [LeastSquares.from_sums(each, n_targets) for each in totals]

    def refine(
        self,
        readings: Sequence[Reading],
        loss: Loss,
        paths: Sequence[RidgePath],
        factors: np.ndarray,
    ) -> list[Ridge]:
        """Minimise each fold's penalised loss on all its training rows, in a few passes.

        `paths` are the folds' least-squares fits on the sample, which give the penalties, and
        `factors` are each target's multiplier of those. The final fit comes last, in the arguments
        and in the result.
        """

        def sums_of(ridges: Sequence[Ridge]) -> tuple:
            job = partial(_block_losses, readings, self.trains, self.kind, loss, ridges)
            return self.table.reduce(job, add_fields)

        pairs = zip(paths, self.trains, strict=True)
        return refined([Objective.of(loss, a, factors, self.weights[b]) for a, b in pairs], sums_of)


def _without_cells(data: TrainingSet) -> Rows:
    """Return every row that has a value in some view, with its outcome in place of its cells.

    The rows keep their clusters (sets of dependent rows that must stay together), so they can be
    split into folds without loading the table.
    """
    table, summary = data.table, data.summary
    assert table.outcome is not None
    rows = Rows(
        table.outcome,
        np.arange(table.n_rows),
        table.weights,
        clusters=table.clusters,
        outcome=table.outcome,
    )
    first = rows.positions
    if (summary.rows.first_copies != np.arange(len(summary.sample))).any():
        hashes = np.asarray(table.map(lambda block: row_hashes(block.cells)[:, None], 1))[:, 0]
        _, index, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        first = index[inverse]
    rows = with_known_copies(rows, first, summary.block_size)
    return rows.take(np.delete(rows.positions, summary.census.empty))


def _priority_sample(rows: Rows, kind: Outcome, size: int) -> Rows:
    """Draw at most `size` rows, favouring large row weights, rare classes and extreme outcomes.

    The sample is weighted so as to undo that preference. This is the priority sampling of Duffield,
    Lund and Thorup.
    """
    if isinstance(kind, Classes):
        leverage = 1 / (len(kind.mean) * kind.mean[rows.cells[:, 0].astype(int)])
    else:
        squares = centred(kind.scales.raw(rows.cells), rows.weights) ** 2
        leverage = (squares / (rows.shares @ squares + 1e-300)).mean(axis=1)
    sizes = rows.relative_weights * (1 + leverage)
    priorities = sizes / (1 - np.random.default_rng(0).random(len(sizes)))
    threshold = np.partition(priorities, -size - 1)[-size - 1] if size < len(sizes) else 0.0
    weights = rows.relative_weights * np.maximum(threshold / sizes, 1)
    return rows.with_weights(weights).take(priorities > threshold)


def _by_reading(
    readings: Sequence[Reading],
    block: Rows,
    function: Callable[[list[int], Rows, np.ndarray], list],
) -> tuple:
    """Return each fold's total of a function over the batches of a block.

    Folds that share a design are served together, so their features are computed once. The function
    takes those folds' numbers, a batch and its features, and returns a value per fold.
    """
    totals: list = [0] * len(readings)
    for design in dict.fromkeys(each.design for each in readings):
        folds = [fold for fold, each in enumerate(readings) if each.design is design]
        for rows in design.batches(readings[folds[0]].of(block)):
            for fold, value in zip(
                folds, function(folds, rows, design.features(rows)), strict=True
            ):
                totals[fold] += value
    return tuple(totals)


def _block_sums(
    readings: Sequence[Reading], trains: np.ndarray, kind: Outcome, block: Rows
) -> tuple:
    """Return each fold's least-squares sums over its training rows in one block."""

    def sums(folds: list[int], rows: Rows, features: np.ndarray) -> list:
        assert rows.outcome is not None
        masks = trains[:, rows.positions][folds]
        parts = (features, kind.targets(rows.outcome), rows.relative_weights)
        # Each row's products are computed once, however many folds train on it.
        first, kinds = distinct_rows(masks.T)
        by_kind = [
            LeastSquares.sums_of(*(a[kinds == each] for a in parts)) for each in range(len(first))
        ]
        return list(np.tensordot(masks[:, first], by_kind, 1))

    return _by_reading(readings, block, sums)


def _block_losses(
    readings: Sequence[Reading],
    trains: np.ndarray,
    kind: Outcome,
    loss: Loss,
    ridges: Sequence[Ridge],
    block: Rows,
) -> tuple:
    """Return each fold's `loss_sums` over its training rows in one block."""

    def sums(folds: list[int], rows: Rows, features: np.ndarray) -> list:
        assert rows.outcome is not None
        targets = kind.targets(rows.outcome)
        weights = rows.relative_weights * trains[:, rows.positions]
        return [loss_sums(loss, ridges[a], features, targets, weights[a]) for a in folds]

    return _by_reading(readings, block, sums)
