"""How many components the views share, and which views share each, as held-out rows tell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr

from .._data.covariates import Adjustment
from .._data.splits import Split
from .._io.rows import Rows
from .._math.cca import LinearCCA, Ridges, top_of_two_views, whiten
from .._math.linalg import range_of, unit_columns, view_slices
from .._math.sharing import MaskedCCA, Sharing, joint_diagonaliser
from .._utils.plan import Plan
from .rank import (
    CRITICAL_Z,
    Embedded,
    agreement_on,
    count_further,
    count_new,
    new_part,
    standardised_views,
)

WEAK_Z = 2  # standard errors
SECOND_CHANCE = 1.5  # standard errors more, for a component that has failed once
COMPARABLE_PART = 0.5  # of the correlation that the second best view has


class Found(NamedTuple):
    mask: np.ndarray  # (n_views, n_real)
    further: np.ndarray  # the mask of the best of any further components
    retest_next: bool  # as in `Count`
    starts: Sequence[np.ndarray] = ()  # per fold, its components' weights on standardised columns


@dataclass
class SharingTest:
    """A ridge CCA is fitted on each fold's training rows, and judged on its held-out ones."""

    rows: Rows  # no view is filled from another, and an absent one is NaN
    widths: Sequence[int]
    plan: Plan
    ridge: Ridges
    known: np.ndarray  # the mask of the components that are real already
    starts: Mapping[int, np.ndarray]  # their weights, for any of the first splitting's folds
    most: int  # components to test
    n_wanted: int

    def run(
        self, splittings: Sequence[Sequence[Split]], columns: Callable[[int], np.ndarray]
    ) -> Found:
        """`columns` gives the undistorted columns of all rows, by the curves of a fold."""

        @cache
        def fits(splitting: int) -> list[_FoldFit]:
            folds, starts = enumerate(splittings[splitting]), {} if splitting else self.starts
            return [_FoldFit(self, columns(fold), split, starts.get(fold)) for fold, split in folds]

        links = _links(fits(0))

        @cache
        def embedded(splitting: int) -> list[Embedded]:
            return [each.with_loadings(each.embed(each.solve(links))) for each in fits(splitting)]

        if n_known := self.known.shape[1]:
            count, retest_next = count_further(embedded(0), n_known, CRITICAL_Z + SECOND_CHANCE)
        else:
            count = count_new([partial(embedded, each) for each in range(len(splittings))])
            retest_next = False
        n_further = max(self.n_wanted - count, 1)
        if len(self.widths) == 2 or not count:
            real, further = (np.ones((len(self.widths), n), dtype=bool) for n in (count, n_further))
            return Found(real, further, retest_next)
        real, starts = _rotated_apart(fits(0), count, links)
        return Found(real, fits(0)[0].further(real, starts[0], n_further), retest_next, starts)


class _FoldFit:
    def __init__(
        self, test: SharingTest, columns: np.ndarray, split: Split, start: np.ndarray | None
    ) -> None:
        train, rows, self.spans = test.rows.take(split.train), test.rows, view_slices(test.widths)
        centred = np.nan_to_num(Adjustment(train).residuals(columns[split.train])).T
        scaled = centred * np.sqrt(train.shares)
        self.cca = cca = LinearCCA.from_columns(
            scaled, 1.0, test.widths, test.most, test.plan, test.ridge
        )
        # Covariates are adjusted for on all rows, as a level may lie among the held-out ones alone.
        self.held_out = (Adjustment(rows).residuals(columns)[split.test] * cca.inverse_scale).T
        self.row_weights = rows.relative_weights[split.test]
        self.clusters = rows.cluster_numbers[split.test]
        self.problem, self.test, self.start = MaskedCCA(cca, test.ridge), test, start

    def solve(self, links: np.ndarray) -> np.ndarray:
        """Fit the known components and then the candidates, and keep their vectors."""
        known, most = self.test.known, min(self.test.most, sorted(self.cca.sizes)[-2])
        if known.all() and links.all():
            self.vectors = self.cca.solve(most, self.test.ridge).vectors
        else:
            self.vectors = self.problem.solve(known, self.start)
            if most > known.shape[1]:
                self.vectors = self.problem.extended(self.vectors, most - known.shape[1], links)
        return self.vectors

    def of_pair(self, first: int, second: int) -> Embedded:
        """Embed the leading component of two views alone."""
        spans, vectors = self.cca.spans, np.zeros((len(self.problem.agreement), 1))
        block = self.problem.agreement[spans[first], spans[second]]
        vectors[np.r_[spans[first], spans[second]]] = top_of_two_views(block, 1)[1]
        return self.embed(vectors, [first, second])

    def with_loadings(self, embedded: Embedded) -> Embedded:
        views = zip(embedded.embeddings, self.spans, strict=True)
        loadings = [_unit_rows(own) @ _unit_rows(self.held_out[span]).T for own, span in views]
        return embedded._replace(loadings=loadings)

    def further(self, real: np.ndarray, start: np.ndarray, count: int) -> np.ndarray:
        """Give each further component to that largest set of views which has most left to share."""
        sets = [views for views, _ in Sharing.given(real).largest_sets]
        masks = np.array([np.isin(range(len(real)), each) for each in sets])
        values = np.zeros((len(sets), count))
        if len(sets) > 1:
            known = self.problem.solve(real, start)
            for own, views in zip(values, masks, strict=True):
                vectors = self.problem.extended(known, count, np.outer(views, views))[
                    :, real.shape[1] :
                ]
                own[:] = (vectors * (self.problem.agreement @ vectors)).sum(axis=0)
        return masks[np.argsort(-values.ravel(), kind="stable")[:count] // count].T

    def grams(self, vectors: np.ndarray) -> np.ndarray:
        return np.array([vectors[span].T @ vectors[span] for span in self.cca.spans])

    def weights(self, vectors: np.ndarray) -> np.ndarray:
        return self.cca.to_columns(self.cca.unwhitened(self.problem.whiteners, vectors), True)

    def embed(self, vectors: np.ndarray, views: Sequence[int] = ()) -> Embedded:
        """The scores are not whitened, so that a view with little part in one has little say."""
        weights, spans = self.weights(vectors).T, [self.spans[each] for each in views] or self.spans
        scores = np.array([weights[:, span] @ self.held_out[span] for span in spans])
        return Embedded(scores, self.row_weights, self.clusters)


def _links(fits: Sequence[_FoldFit]) -> np.ndarray:
    """Return the pairs of views that may share something, as a symmetric mask.

    Chance agreement between the other pairs would only blur the components. But if no pair is clear
    by itself, all are kept, as they may yet show a faint factor together.
    """
    links = np.ones((len(fits[0].spans),) * 2, dtype=bool)
    if len(pairs := list(combinations(range(len(links)), 2))) == 1:
        return links
    by_pair = ([fit.of_pair(*pair) for fit in fits] for pair in pairs)
    z = np.array([agreement_on(a, new_part(a, 0).values).z for a in by_pair])
    if ndtr(-z.max()) * len(pairs) < ndtr(-CRITICAL_Z):
        first, second = np.transpose(pairs)
        links[first, second] = links[second, first] = z > WEAK_Z
    return links


def _rotated_apart(
    fits: Sequence[_FoldFit], count: int, links: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Rotate the leading components until each view predicts some well and the others not at all.

    Returns their mask, and each fold's weights. The regression of the consensus on a view's
    whitened axes is called its pull.
    """
    rows = np.nan_to_num(np.hstack([each.held_out for each in fits])).T
    vectors = [np.pad(a.vectors, ((0, 0), (0, count)))[:, :count] for a in fits]
    pulls, total, first = [], np.zeros((len(links), count, count)), None
    for fit, own in zip(fits, vectors, strict=True):
        linked = fit.problem.agreement_of(links) @ own + own
        squares, axes = range_of(own.T @ linked)
        whitener = axes / np.sqrt(squares) @ axes.T
        consensus = rows @ fit.weights(own @ whitener)
        first = consensus if first is None else first
        onto_first = whitener @ orthogonal_procrustes(consensus, first)[0]
        pulls.append((fit.problem.agreement @ own + own) @ onto_first)
        total += fit.grams(linked @ onto_first)
    rotation = joint_diagonaliser(total)
    strengths = (rotation.T @ total.sum(axis=0) @ rotation).diagonal()
    pulls = [each @ rotation[:, np.argsort(-strengths, kind="stable")] for each in pulls]
    folds, grams = list(map(_FoldFit.embed, fits, pulls)), list(map(_FoldFit.grams, fits, pulls))
    return views_taking_part(folds, grams, links), list(map(_FoldFit.weights, fits, pulls))


def views_taking_part(
    folds: Sequence[Embedded], grams: Sequence[np.ndarray], links: np.ndarray
) -> np.ndarray:
    """Return the mask of the views whose embedding follows the other views' on held-out rows.

    `grams` are each fold's covariances of the embeddings in training, view by view. What a view
    holds of its stronger components is taken out of its weaker ones first, as it would otherwise
    seem to take part in any component that resembles one of its own. Groups of views that no
    `links` join have no component in common, but a view without any link may follow them faintly.
    """
    targets = [np.nansum(each.embeddings, axis=0) - each.embeddings for each in folds]

    def validate(view: int, scores: Sequence[np.ndarray]) -> np.ndarray:
        pairs = [np.stack([a, b[view]], axis=1) for a, b in zip(scores, targets, strict=True)]
        found = []
        for component in range(len(pairs[0])):
            own = [np.where(a[component, 1] != 0, a[component], np.nan) for a in pairs]
            values = np.hstack(
                [standardised_views(a, b.weights) for a, b in zip(own, folds, strict=True)]
            )
            found.append(agreement_on(folds, values))
        return np.transpose(found)

    found = []
    for view in range(len(grams[0])):
        scores = [each.embeddings[view] for each in folds]
        order = np.argsort(-validate(view, scores)[0], kind="stable")
        new = [_new_parts(a, b[view], order) for a, b in zip(scores, grams, strict=True)]
        found.append(validate(view, new))
    correlations, z = np.swapaxes(found, 0, 1)
    groups = connected_components(links, directed=False)[1]
    is_alone = np.bincount(groups)[groups, None] == 1
    is_linked = groups[:, None] == groups[np.where(is_alone, -1, correlations).argmax(axis=0)]
    # In a weak component no single view is clear, so one that does about as well is kept too.
    second_best = np.sort(np.where(is_linked, correlations, -1), axis=0)[-2]
    is_comparable = correlations >= np.minimum(COMPARABLE_PART * second_best, second_best)
    is_clear = z > CRITICAL_Z
    return is_linked & (is_clear | is_comparable) | is_alone & is_clear


def _new_parts(scores: np.ndarray, gram: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Clear each row of scores of those before it in that order; 0 if nothing is left."""
    gram, identity = gram[np.ix_(order, order)], np.eye(len(order))
    matrix, spreads = whiten(identity, gram, np.ones(len(order), dtype=bool))
    matrix *= spreads * (spreads**2 > 1e-8 * gram.trace())
    return (matrix.T @ scores[order])[np.argsort(order)]


def _unit_rows(values: np.ndarray) -> np.ndarray:
    """Their products are correlations. The values are centred, so 0 serves for an absent view."""
    return unit_columns(np.nan_to_num(values).T).T
