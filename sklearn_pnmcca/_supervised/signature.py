"""A few columns that predict the outcome: forward selection under a ridge, on normal scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

from .._data.covariates import Adjustment
from .._data.splits import Split
from .._data.training_set import TrainingSet
from .._io.rows import Rows
from .._math.linalg import unit_columns
from .._pnmcca.prediction.evidence import Selected
from .._pnmcca.prediction.ridge import RIDGES, Spectrum, Trial

RIDGE = 0.3  # so that a column still counts beside one that resembles it
SIZES = np.unique(np.geomspace(1, 200, 20).round().astype(int))  # for "auto"


@dataclass
class Candidates:
    """All of X's columns on some rows, before any curve has seen the outcome."""

    straight: np.ndarray  # adjusted for any covariates, and 0 in a gap, as are the next two
    scores: np.ndarray
    outcome: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    sources: np.ndarray  # each one's column of X, which the indicators of a category share
    views: np.ndarray

    @classmethod
    def of(cls, data: TrainingSet, rows: Rows, views: np.ndarray) -> Self:
        table, schema, width = data.summary.normal_scores, data.reader.schema, len(views)
        cells, adjustment = rows.cells.clip(*table.ends), Adjustment(rows)
        straight = (cells - table.ends[0]) / np.ptp(table.ends, axis=0).clip(min=1e-300)
        straight, scores = (
            np.nan_to_num(adjustment.residuals(a)) for a in (straight, table.at(cells))
        )
        columns = straight[:, :width], scores[:, :width], scores[:, width:]
        return cls(
            *columns, rows.relative_weights, rows.unit_numbers, schema.positions[:width], views
        )

    def select(self, rows: np.ndarray | slice, counts: Sequence[int], most: int = 0) -> list[int]:
        """Columns of X, best first: so many per view, or the `most` best of those."""
        columns = unit_columns(self.scores[rows], self.weights[rows])
        left = columns.T @ unit_columns(self.outcome[rows], self.weights[rows])
        variances, factor = np.full(len(left), 1 + RIDGE), np.empty((0, len(left)))
        room, is_open = np.array(counts), np.array(counts)[self.views] > 0
        chosen: list[int] = []
        while is_open.any() and len(chosen) < (most or sum(counts)):
            best = np.where(is_open, (left**2).sum(axis=1) / variances, -1).argmax()
            chosen.append(int(self.sources[best]))
            room[self.views[best]] -= 1
            is_open &= (self.sources != chosen[-1]) & (room[self.views] > 0)
            for column in np.flatnonzero(self.sources == chosen[-1]):  # a step of Cholesky's
                root = np.sqrt(variances[column])
                step = (columns[:, column] @ columns - factor[:, column] @ factor) / root
                left = left - np.outer(step, left[column] / root)
                variances, factor = (variances - step**2).clip(min=RIDGE), np.vstack([factor, step])
        return chosen

    def fewest(self, splits: Sequence[Split], widths: Sequence[int]) -> int:
        """The fewest columns whose held-out error is within a standard error of the best."""
        sizes, errors = SIZES[sum(widths) > SIZES].tolist(), []
        for train, test in splits:
            order = self.select(train, widths, SIZES[-1])
            kept = [np.isin(self.sources, order[:size]) for size in sizes] + [self.views >= 0]
            errors.append([self._errors(self.scores[:, each], train, test) for each in kept])
        held_out = np.concatenate([test for _, test in splits])
        weights = self.weights[held_out]
        weighted = np.concatenate(errors, axis=2) * weights
        best = weighted[range(len(weighted)), weighted.sum(axis=2).argmin(axis=1)]
        totals = best.sum(axis=1)
        spread = best[totals.argmin()] - weights * totals.min() / weights.sum()
        limit = totals.min() + np.linalg.norm(np.bincount(self.units[held_out], spread))
        return [*sizes, sum(widths)][np.argmax(totals <= limit)]

    def _errors(self, columns: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """(n_ridges, n_held_out)"""
        spectrum, truth = Spectrum(columns[train], self.weights[train]), self.outcome[test]
        path, scores = spectrum.regress(self.outcome[train]), spectrum.project(columns[test])
        trial = Trial(path, scores, truth, self.weights[test])
        return np.array([((trial.predict(each) - truth) ** 2).sum(axis=1) for each in RIDGES])

    def features(self, chosen: Sequence[int], views: Sequence[int], prior: str) -> Selected:
        """Those of the chosen columns in these views, with that prior as their curve."""
        kept = np.isin(self.sources, chosen) & np.isin(self.views, views)
        straight, scores = self.straight[:, kept], self.scores[:, kept]
        curved = {"linear": straight, "normal": scores, "rank": ndtr(scores)}[prior]
        curved = unit_columns(curved) * np.sqrt(len(curved))
        return Selected({"straight": straight, "scores": scores, "curved": curved})
