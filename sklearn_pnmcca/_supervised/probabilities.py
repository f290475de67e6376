"""Class probabilities: ridge regressions of the classes, mixed by a softmax on held-out rows.

Each view has regressions of its own, beside those on all views. A row that lacks a view is judged
by the others', through a softmax that was fitted to just those, and so is as sure as they warrant.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Self, TypeVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from .._data.marginals import NormalScores
from .._data.summary import views_present
from .._heads.components.projection import Projection
from .._io.rows import Rows
from .._math.kernel import Kernel
from .._math.linalg import distinct_rows
from .._pnmcca.prediction.conditioning import Conditioning, Learning
from .._pnmcca.prediction.evidence import Evidence
from .._pnmcca.prediction.recalibration import garrote
from .._pnmcca.prediction.regression import joined
from .._pnmcca.prediction.ridge import Penalties, Ridge
from .._pnmcca.prediction.scales import Scales
from .._utils.persistence import saved
from .._utils.runtime import warn
from ..exceptions import WeakFitWarning

OWN_PENALTY, CROSS_PENALTY = 1.0, 30.0
ENOUGH_ROWS = 10
MOST_PATTERNS = 32  # of the views that training rows have

T = TypeVar("T")
EvidenceOf = Callable[[list[int]], Evidence]  # for the regressions on some of the views


@saved("Scorer")
class Scorer:
    """The regressions of the classes on some views."""

    views: list[int]
    reads: list[Sequence[str]]
    ridges: list[Ridge]
    kernel: Kernel | None

    @classmethod
    def fit(
        cls, evidence: Evidence, given: Conditioning, views: list[int]
    ) -> tuple[Self, list[np.ndarray]]:
        """Also each one's held-out scores, (n_rows, n_classes); NaN where there are none."""
        learning = Learning(evidence, given)
        folds, sample = learning.on(evidence.for_classes(learning.seen)), learning.sample()
        scorer, held_out = cls(views, [], [], learning.kernel), []
        for model, (reads, is_curved) in enumerate(sample.models if folds else ()):
            if is_curved:  # an indicator has no curve
                continue
            penalties = Penalties.common([each.trials[model] for each in folds])
            spectrum = sample.spectrum(reads, learning.usable)
            scorer.ridges.append(penalties.solve(spectrum, sample.targets[learning.usable]))
            scorer.reads.append(reads)
            held_out.append(np.full(sample.targets.shape, np.nan))
            for each in folds:
                held_out[-1][each.rows] = each.predict(model, penalties)
        return scorer, held_out

    def scores(self, given: Conditioning, block: Rows) -> list[np.ndarray]:
        features = given.of_new_rows(block, np.empty(0), self.kernel)
        pairs = zip(self.reads, self.ridges, strict=True)
        return [ridge(joined(features, reads, slice(None))) for reads, ridge in pairs]


@saved("Softmax")
class Softmax:
    """For rows that have these views."""

    views: list[int]
    slopes: np.ndarray  # (n_scores, n_classes, n_classes)
    intercept: np.ndarray

    @classmethod
    def fit(cls, views: list[int], scores: np.ndarray, rows: Rows) -> Self:
        """A weighted sum of the scores, and a small correction of each class by the others.

        The cells of `rows` indicate the classes. The slopes are shrunk by how far their gain over
        the classes' shares could be chance.
        """
        (n_scores, n_rows, n_classes), classes = scores.shape, rows.cells
        weights = rows.shares * n_rows
        shares = (weights @ classes + 0.5) / (weights.sum() + n_classes / 2)
        scale = 1 / np.sqrt(shares * (1 - shares))
        centred, identity = (scores - shares) * scale, np.eye(n_classes)

        def unpack(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            own, intercept, cross = np.split(x, [n_scores, n_scores + n_classes])
            return own, intercept + np.log(shares), identity + cross.reshape(n_classes, n_classes)

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            own, intercept, mixing = unpack(x)
            summed = np.tensordot(own, centred, 1)
            logs = log_softmax(summed @ mixing + intercept, axis=1)
            pull = (np.exp(logs) - classes) * weights[:, None]
            slopes = np.tensordot(centred, pull @ mixing.T, 2)
            gradient = np.r_[slopes, pull.sum(axis=0), (summed.T @ pull).ravel()] + penalties * x
            return penalties @ x**2 / 2 - weights @ (classes * logs).sum(axis=1), gradient

        penalties = np.repeat([OWN_PENALTY, CROSS_PENALTY], [n_scores + n_classes, n_classes**2])
        bounds = [(0, None)] * n_scores + [(None, None)] * (len(penalties) - n_scores)
        found = minimize(loss, 0 * penalties, jac=True, bounds=bounds, options={"maxiter": 200})
        own, intercept, mixing = unpack(found.x)
        logs = log_softmax(np.tensordot(own, centred, 1) @ mixing + intercept, axis=1)
        gains = np.bincount(rows.unit_numbers, weights * (classes * (logs - np.log(shares))).sum(1))
        kept = garrote(gains.sum(), len(gains) * gains.var()) / (gains.sum() or 1)
        slopes = kept * own[:, None, None] * scale[:, None] * mixing
        intercept = kept * intercept + (1 - kept) * np.log(shares)
        return cls(views, slopes, intercept - shares @ slopes.sum(axis=0))

    def logits(self, scores: Sequence[np.ndarray]) -> np.ndarray:
        return sum(map(np.matmul, scores, self.slopes), self.intercept)


@saved("Probabilities")
class Probabilities:
    table: NormalScores
    widths: list[int]  # of X's views
    scorers: list[Scorer]
    softmaxes: list[Softmax]  # those of more views first; the last needs none
    class_weights: np.ndarray

    @classmethod
    def fit(
        cls,
        projection: Projection,
        evidence_of: EvidenceOf,
        widths: list[int],
        class_weights: np.ndarray,
    ) -> Self:
        every = np.flatnonzero(widths).tolist()
        evidence, held_out = evidence_of(every), []
        fitted, rows = cls(evidence.table, widths, [], [], class_weights), evidence.rows
        present, classes = views_present(rows.cells, widths), rows.cells[:, projection.spans[1]]
        if any(
            (classes[a.split.train].sum(axis=0) == 0) @ classes[a.split.test].mean(axis=0) > 0.5
            for a in evidence.folds
            if evidence.splitter.is_given
        ):
            warn(
                "A fold of cv holds out mostly classes that it does not train on, which spoils the "
                "probabilities. Use a stratified or a shuffled splitter.",
                WeakFitWarning,
            )
        for views in [every] + [[view] for view in every] * (len(every) > 1):
            scorer, scores = Scorer.fit(evidence_of(views), fitted._given(projection, views), views)
            fitted.scorers.append(scorer)
            held_out.append(scores)
        for views in _likely_patterns(every, present):
            parts = fitted._readable(held_out, views)
            stacked = np.reshape(parts, (len(parts), *classes.shape))
            kept = present[:, views].all(axis=1) & ~np.isnan(stacked).any(axis=(0, 2))
            if kept.sum() >= min(ENOUGH_ROWS, len(classes) / 2):
                labelled = rows.with_cells(classes).take(np.flatnonzero(kept))
                fitted.softmaxes.append(Softmax.fit(views, stacked[:, kept], labelled))
        return fitted

    def of(self, projection: Projection, block: Rows) -> np.ndarray:
        """A row with gaps inside a view gets the mean over draws of those."""
        present, chances = views_present(block.cells, self.widths), self._at(projection, block)
        is_absent = ~present.repeat(self.widths, axis=1)
        rows = np.flatnonzero(
            (np.isnan(block.cells[:, : sum(self.widths)]) & ~is_absent).any(axis=1)
        )
        if len(rows):
            draws = []
            for each in self._given(projection, self.scorers[0].views).drawn(block.take(rows)):
                each.cells[:, : sum(self.widths)][is_absent[rows]] = np.nan
                draws.append(self._at(projection, each))
            chances[rows] = np.mean(draws, axis=0)
        with np.errstate(divide="ignore"):
            return softmax(np.log(chances) + np.log(self.class_weights), axis=1)

    def _at(self, projection: Projection, block: Rows) -> np.ndarray:
        present = views_present(block.cells, self.widths)
        scores = [each.scores(self._given(projection, each.views), block) for each in self.scorers]
        logits, is_open = (
            np.empty((len(present), len(self.class_weights))),
            np.full(len(present), True),
        )
        for each in self.softmaxes:
            rows = is_open & present[:, each.views].all(axis=1)
            logits[rows] = each.logits([part[rows] for part in self._readable(scores, each.views)])
            is_open &= ~rows
        return softmax(logits, axis=1).clip(min=1e-300)

    def _readable(self, by_scorer: Sequence[list[T]], views: list[int]) -> list[T]:
        pairs = zip(self.scorers, by_scorer, strict=True)
        return list(chain(*(parts for scorer, parts in pairs if {*scorer.views} <= {*views})))

    def _given(self, projection: Projection, views: list[int]) -> Conditioning:
        read = np.flatnonzero(np.isin(np.arange(len(self.widths)).repeat(self.widths), views))
        scales = Scales(projection.curves, self.table)
        return Conditioning(projection, scales, projection.spans[1], read, only_adjusts=True)


def _likely_patterns(every: list[int], present: np.ndarray) -> list[list[int]]:
    """All views, all but one, one, none, and what training rows have. Any other uses a part."""
    seen = present[distinct_rows(present)[0][:MOST_PATTERNS]]
    patterns = [every, [], *([a] for a in every), *([b for b in every if b != a] for a in every)]
    patterns += [np.flatnonzero(each).tolist() for each in seen]
    return list(map(list, sorted(set(map(tuple, patterns)), key=lambda each: (-len(each), each))))
