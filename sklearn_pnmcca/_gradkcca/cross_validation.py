"""This module fits a candidate's settings on each fold, and scores it on the held-out rows.

A fit's points are the u in each view's kernel k(x, u), one per component.
"""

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

FARTHEST = 1e4  # the limit on an embedding, in standard deviations, which keeps squares finite
# Each held-out row is compared with the non-matching rows at these offsets from it.
OFFSETS = (-4, -3, -2, -1, 1, 2, 3, 4)
# This many standard deviations are added to every error, as rough fits cannot resolve smaller ones.
EXACT = 1e-2


@dataclass(eq=False)
class Candidate:
    """Hold both views' settings, and their fits on as many folds as have been needed so far."""

    settings: Pair
    start: "Candidate | None"  # the candidate whose points are the warm start
    points: list[list[Points]] = field(default_factory=list)  # per fold and component
    embeddings: list[np.ndarray] = field(default_factory=list)  # each (2, n_components, n_test)
    validations: list[Validation] = field(default_factory=list)  # entry i pools folds 0 to i


@dataclass
class Folds:
    """Fit and score candidates on a fixed set of folds."""

    views: Sequence[np.ndarray]  # standardised rows
    weights: np.ndarray | None  # the rows' weights; None if they are equal
    clusters: np.ndarray  # for each row, the number of its cluster of dependent rows
    splits: Sequence[Split]
    solver: Solver
    n_components: int

    def validation(self, candidate: Candidate, n_folds: int) -> Validation:
        """Return a candidate's loss on the first `n_folds` folds, fitting those that it lacks."""
        for fold in range(len(candidate.validations), n_folds):
            self._fit(candidate, fold)
            candidate.validations.append(
                validate(candidate.embeddings, *self._weights_and_clusters(fold + 1))
            )
        return candidate.validations[n_folds - 1]

    def agree(self, candidate: Candidate) -> bool:
        """Return whether the views clearly agree on the first component in held-out rows.

        The test uses only the sign of each score about its median, on the folds that have been
        fitted so far.
        """
        weights, clusters = self._weights_and_clusters(len(candidate.embeddings))
        scores = np.concatenate(candidate.embeddings, axis=2)[:, 0]
        signs = np.sign(scores - np.median(scores, axis=1, keepdims=True))
        return clearly_agree(signs, weights, clusters, len(candidate.embeddings))

    def held_out(self, candidate: Candidate) -> HeldOut:
        """Return a candidate's held-out embeddings, with the rows that they belong to."""
        tests = [test for _, test in self.splits[: len(candidate.embeddings)]]
        weights = np.ones(len(self.clusters)) if self.weights is None else self.weights
        return HeldOut(candidate.embeddings, tests, weights, np.ones((2, self.n_components), bool))

    def _weights_and_clusters(self, n_folds: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights and the clusters of the rows that the first folds hold out."""
        rows = np.concatenate([test for _, test in self.splits[:n_folds]])
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        return weights, self.clusters[rows]

    def _fit(self, candidate: Candidate, fold: int) -> None:
        """Fit a candidate on one fold, and append its points and held-out embeddings to it.

        The embeddings are clipped at `FARTHEST`.
        """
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
    """Return the best start for these views, from `points` that were fitted under `settings`."""
    starts = [
        point if old.view(view.rows).kernel == view.kernel else reshaped_starts(view, point)
        for view, old, point in zip(views, settings, points, strict=True)
    ]
    starts = [np.resize(each, (max(map(len, starts)), each.shape[1])) for each in starts]
    best = correlation(views, starts)[0].argmax()
    return [each[[best]] for each in starts]


def validate(folds: Sequence[np.ndarray], weights: np.ndarray, clusters: np.ndarray) -> Validation:
    """Measure how much nearer held-out rows lie to their true matches than to other rows.

    A row's true match is its own embedding in the other view. Per component, the loss is minus the
    mean of log √(1 + (distance between non-matching rows / error)²), where the error is the mean
    distance between true matches, plus `EXACT`. That estimates minus the views' mutual information.

    A correlation would be a poor score. It also rises when both kernels stretch the same few rows,
    so it prefers z⁴ against y² to z² against y. A rank correlation would miss a kernel that is
    wrong only in the tails.

    Each fold has the shape (2, n_components, n_rows), with its rows in random order. The row
    `weights`, and the numbers of the `clusters` of dependent rows, run over the rows of all folds.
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
