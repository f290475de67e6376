"""Inner cross-validation: one pair of settings, fitted and judged on each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .._data.splits import Split
from .._selection.comparison import Validation
from .._selection.held_out import HeldOut
from .._selection.rank import clearly_agree
from . import projection
from .objective import View, correlation
from .settings import Pair
from .solver import Points, Solver
from .starts import reshaped_starts

FARTHEST = 1e4  # in deviations: keeps squares finite
OFFSETS = (-4, -3, -2, -1, 1, 2, 3, 4)  # of the non-matching rows that a row is compared with
EXACT = 1e-2  # in deviations: rough fits cannot tell smaller errors apart


@dataclass(eq=False)
class Candidate:
    """Settings, and their fits on as many of the folds as have been needed."""

    settings: Pair
    start: "Candidate | None"  # whose points its fits begin at
    points: list[list[Points]] = field(default_factory=list)  # per fold and component
    embeddings: list[np.ndarray] = field(default_factory=list)  # (2, n_components, n_held_out)
    validations: list[Validation] = field(default_factory=list)  # on the folds up to each


@dataclass
class Folds:
    views: Sequence[np.ndarray]  # standardised rows
    weights: np.ndarray | None
    clusters: np.ndarray
    splits: Sequence[Split]
    solver: Solver
    n_components: int

    def validation(self, candidate: Candidate, n_folds: int) -> Validation:
        """On the first folds, which are fitted if they have not been."""
        for fold in range(len(candidate.validations), n_folds):
            self._fit(candidate, fold)
            candidate.validations.append(
                validate(candidate.embeddings, *self._of_held_out(fold + 1))
            )
        return candidate.validations[n_folds - 1]

    def agree(self, candidate: Candidate) -> bool:
        """Whether the first component's held-out scores clearly share their signs."""
        weights, clusters = self._of_held_out(len(candidate.embeddings))
        scores = np.concatenate(candidate.embeddings, axis=2)[:, 0]
        signs = np.sign(scores - np.median(scores, axis=1, keepdims=True))
        return clearly_agree(signs, weights, clusters, len(candidate.embeddings))

    def held_out(self, candidate: Candidate) -> HeldOut:
        tests = [test for _, test in self.splits[: len(candidate.embeddings)]]
        weights = np.ones(len(self.clusters)) if self.weights is None else self.weights
        return HeldOut(candidate.embeddings, tests, weights, np.ones((2, self.n_components), bool))

    def _of_held_out(self, n_folds: int) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the units of the rows that the first folds hold out."""
        rows = np.concatenate([test for _, test in self.splits[:n_folds]])
        return np.ones(len(rows)) if self.weights is None else self.weights[rows], self.clusters[
            rows
        ]

    def _fit(self, candidate: Candidate, fold: int) -> None:
        settings, start = candidate.settings, candidate.start
        train, test = self.splits[fold]
        weights = None if self.weights is None else self.weights[train] / self.weights[train].mean()
        views, held_out = [], []
        for each, rows in zip(settings, self.views, strict=True):
            training = rows[train]
            mean = np.average(training, 0, weights)
            views.append(each.view(training - mean, weights))
            held_out.append(rows[test] - mean)
        starts = None
        if start is not None:
            starts = [_adapted(views, start.settings, each) for each in start.points[fold]]
        results, slopes = self.solver.solve(views, self.n_components, starts)
        states = projection.states_of(settings, results, slopes)
        projection.calibrate(states, [view.rows for view in views], weights)
        embeddings = np.array(list(map(projection.embed, states, held_out))).mT
        candidate.points.append([result.points for result in results])
        candidate.embeddings.append(embeddings.clip(-FARTHEST, FARTHEST))


def _adapted(views: Sequence[View], settings: Pair, points: Points) -> Points:
    """The best start that the points of other settings give."""
    starts = [
        point if old.view(view.rows).kernel == view.kernel else reshaped_starts(view, point)
        for view, old, point in zip(views, settings, points, strict=True)
    ]
    starts = [np.resize(each, (max(map(len, starts)), each.shape[1])) for each in starts]
    best = correlation(views, starts)[0].argmax()
    return [each[[best]] for each in starts]


def validate(folds: Sequence[np.ndarray], weights: np.ndarray, clusters: np.ndarray) -> Validation:
    """Measure how much nearer held-out rows lie to their true matches than to other rows.

    Per component the loss is minus the mean of log √(1 + (distance between other rows / error)²),
    where the error is the mean distance between true matches. That estimates minus the views'
    mutual information.

    A correlation will not do: it also rises when both kernels stretch the same few rows, and
    prefers z⁴ against y² to z² against y. Nor will ranks, which miss a kernel that is wrong only in
    the tails.

    Each fold is (2, n_components, n_rows), with its rows in random order.

    `weights` and `clusters` run over the rows of all folds.
    """
    shares = weights / weights.sum()
    matching = np.hstack([np.abs(a - b) for a, b in folds]) + EXACT
    non_matching = [np.hstack([a - np.roll(b, by, axis=1) for a, b in folds]) for by in OFFSETS]
    error = (matching @ shares)[:, None]
    ratios = (np.array(non_matching) / error) ** 2
    terms = -np.log1p(ratios).mean(axis=0) / 2
    losses, slopes = terms @ shares, (ratios / (1 + ratios)).mean(axis=0) @ shares
    influence = (terms - losses[:, None]).sum(axis=0) + slopes @ (matching / error - 1)
    return Validation(float(losses.sum()), np.bincount(clusters, influence * shares))
