"""This module tests on held-out rows how many components are shared, and by which views.

A curve is the monotone function fitted to one column. A splitting is one way of dividing the rows
into folds.
"""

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
from .._math.linalg import positive_eigenpairs, unit_columns, view_slices
from .._math.sharing import MaskedCCA, Sharing, joint_diagonaliser
from .._utils.plan import Plan
from .rank import (
    CRITICAL_Z,
    Embedded,
    agreement_on,
    count_components,
    count_further,
    residual_component,
    standardised_views,
)

WEAK_Z = 2  # the z statistic that links a pair of views, once some pair is clearly significant
RETEST_MARGIN = 1.5  # added to the critical z for a component that has failed the test once
# A view takes part in a component, even if it is not significant, when its correlation is at least
# this fraction of the second best view's.
COMPARABLE_PART = 0.5


class FoundComponents(NamedTuple):
    """Hold the result of a `SharingTest`."""

    mask: np.ndarray  # (n_views, n_confirmed), the views that take part in each confirmed component
    further: np.ndarray  # the mask for the next best components, in case more are wanted
    retest_next: bool  # whether to train curves for the next component and test it again
    starts: Sequence[np.ndarray] = ()  # each fold's weights on the standardised columns


@dataclass
class SharingTest:
    """Test how many components the views share, and which views take part in each.

    A ridge CCA is fitted on each fold's training rows, and tested on its held-out rows.
    """

    rows: Rows  # no view is filled from another, and an absent one is NaN
    widths: Sequence[int]
    plan: Plan
    ridge: Ridges
    known: np.ndarray  # the mask of the components that are confirmed already
    starts: Mapping[int, np.ndarray]  # their starting weights, by fold of the first splitting
    most: int  # the most components to test
    n_wanted: int  # the components to fit; if fewer are confirmed, the next best make up the rest

    def run(
        self, splittings: Sequence[Sequence[Split]], columns: Callable[[int], np.ndarray]
    ) -> FoundComponents:
        """Run the test, and return the masks of the confirmed and of the next best components.

        `columns(fold)` returns the columns of all rows, transformed by the curves of that fold. If
        some components are `known`, only the first splitting is used, and a further component must
        pass a critical z that is higher by `RETEST_MARGIN`.
        """

        @cache
        def fits(splitting: int) -> list[_FoldFit]:
            folds, starts = enumerate(splittings[splitting]), {} if splitting else self.starts
            return [_FoldFit(self, columns(fold), split, starts.get(fold)) for fold, split in folds]

        links = _links(fits(0))

        @cache
        def embedded(splitting: int) -> list[Embedded]:
            return [each.with_loadings(each.embed(each.solve(links))) for each in fits(splitting)]

        if n_known := self.known.shape[1]:
            count, retest_next = count_further(embedded(0), n_known, CRITICAL_Z + RETEST_MARGIN)
        else:
            count = count_components([partial(embedded, each) for each in range(len(splittings))])
            retest_next = False
        n_further = max(self.n_wanted - count, 1)
        if len(self.widths) == 2 or not count:
            real, further = (np.ones((len(self.widths), n), dtype=bool) for n in (count, n_further))
            return FoundComponents(real, further, retest_next)
        real, starts = _rotated_apart(fits(0), count, links)
        return FoundComponents(
            real, fits(0)[0].further(real, starts[0], n_further), retest_next, starts
        )


class _FoldFit:
    """Hold the ridge CCA of one fold's training rows, and the held-out rows to test it on.

    Its `vectors` are weights on the whitened axes, as in `MaskedCCA`.
    """

    def __init__(
        self, test: SharingTest, columns: np.ndarray, split: Split, start: np.ndarray | None
    ) -> None:
        train, rows, self.spans = test.rows.take(split.train), test.rows, view_slices(test.widths)
        centred = np.nan_to_num(Adjustment(train).residuals(columns[split.train])).T
        scaled = centred * np.sqrt(train.shares)
        self.cca = cca = LinearCCA.from_columns(
            scaled, 1.0, test.widths, test.most, test.plan, test.ridge
        )
        # This adjustment uses all rows, as a covariate's level may occur only in held-out ones.
        self.held_out = (Adjustment(rows).residuals(columns)[split.test] * cca.inverse_scale).T
        self.row_weights = rows.relative_weights[split.test]
        self.clusters = rows.cluster_numbers[split.test]
        self.problem, self.test, self.start = MaskedCCA(cca, test.ridge), test, start

    def solve(self, links: np.ndarray) -> np.ndarray:
        """Fit the known components and then the candidates, and store and return their vectors.

        The candidates are the next best components, up to `test.most` in all, or to the second
        highest number of axes of a view. They use only the pairs of views that `links` marks.
        """
        known, most = self.test.known, min(self.test.most, sorted(self.cca.sizes)[-2])
        if known.all() and links.all():
            self.vectors = self.cca.solve(most, self.test.ridge).vectors
        else:
            self.vectors = self.problem.solve(known, self.start)
            if most > known.shape[1]:
                self.vectors = self.problem.extended(self.vectors, most - known.shape[1], links)
        return self.vectors

    def of_pair(self, first: int, second: int) -> Embedded:
        """Return the held-out embeddings of the leading component of two views alone."""
        spans, vectors = self.cca.spans, np.zeros((len(self.problem.agreement), 1))
        block = self.problem.agreement[spans[first], spans[second]]
        vectors[np.r_[spans[first], spans[second]]] = top_of_two_views(block, 1)[1]
        return self.embed(vectors, [first, second])

    def with_loadings(self, embedded: Embedded) -> Embedded:
        """Return `embedded` with the held-out correlations of each view's scores and columns."""
        views = zip(embedded.embeddings, self.spans, strict=True)
        loadings = [_unit_rows(own) @ _unit_rows(self.held_out[span]).T for own, span in views]
        return embedded._replace(loadings=loadings)

    def further(self, real: np.ndarray, start: np.ndarray, count: int) -> np.ndarray:
        """Return the mask of `count` components beyond those in the mask `real`.

        Each is given to the set of views, among `Sharing.largest_sets`, that has the most agreement
        left. `start` holds starting weights for the `real` components.
        """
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
        """Return the covariance of each view's embedding in training, with the ridge included."""
        return np.array([vectors[span].T @ vectors[span] for span in self.cca.spans])

    def weights(self, vectors: np.ndarray) -> np.ndarray:
        """Convert `vectors` to weights on the standardised columns."""
        return self.cca.to_columns(self.cca.unwhitened(self.problem.whiteners, vectors), True)

    def embed(self, vectors: np.ndarray, views: Sequence[int] = ()) -> Embedded:
        """Return the embeddings of the held-out rows in the given `views`, or else in all views.

        They are not whitened, so that a view that carries little of a component counts for little.
        """
        weights, spans = self.weights(vectors).T, [self.spans[each] for each in views] or self.spans
        scores = np.array([weights[:, span] @ self.held_out[span] for span in spans])
        return Embedded(scores, self.row_weights, self.clusters)


def _links(fits: Sequence[_FoldFit]) -> np.ndarray:
    """Return the pairs of views that may share something, as a symmetric mask.

    A pair is kept if the z statistic of its leading component is above `WEAK_Z`. Chance agreement
    between the other pairs would only add noise to the components. But if no pair is significant
    after a Bonferroni correction, all are kept, as together they may still reveal a weak latent
    factor.
    """
    links = np.ones((len(fits[0].spans),) * 2, dtype=bool)
    if len(pairs := list(combinations(range(len(links)), 2))) == 1:
        return links
    by_pair = ([fit.of_pair(*pair) for fit in fits] for pair in pairs)
    z = np.array([agreement_on(a, residual_component(a, 0).values).z for a in by_pair])
    if ndtr(-z.max()) * len(pairs) < ndtr(-CRITICAL_Z):
        first, second = np.transpose(pairs)
        links[first, second] = links[second, first] = z > WEAK_Z
    return links


def _rotated_apart(
    fits: Sequence[_FoldFit], count: int, links: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the views' mask for the `count` leading components, and each fold's column weights.

    The components are aligned across folds, and then rotated until each view predicts some of them
    well and the others not at all. A view's weights are the slopes of the regression, on that view,
    of the consensus, which is the sum of the views' embeddings.
    """
    rows = np.nan_to_num(np.hstack([each.held_out for each in fits])).T
    vectors = [np.pad(a.vectors, ((0, 0), (0, count)))[:, :count] for a in fits]
    slopes, total, first = [], np.zeros((len(links), count, count)), None
    for fit, own in zip(fits, vectors, strict=True):
        linked = fit.problem.agreement_of(links) @ own + own
        squares, axes = positive_eigenpairs(own.T @ linked)
        whitener = axes / np.sqrt(squares) @ axes.T
        consensus = rows @ fit.weights(own @ whitener)
        first = consensus if first is None else first
        onto_first = whitener @ orthogonal_procrustes(consensus, first)[0]
        slopes.append((fit.problem.agreement @ own + own) @ onto_first)
        total += fit.grams(linked @ onto_first)
    rotation = joint_diagonaliser(total)
    strengths = (rotation.T @ total.sum(axis=0) @ rotation).diagonal()
    slopes = [each @ rotation[:, np.argsort(-strengths, kind="stable")] for each in slopes]
    folds, grams = list(map(_FoldFit.embed, fits, slopes)), list(map(_FoldFit.grams, fits, slopes))
    return views_taking_part(folds, grams, links), list(map(_FoldFit.weights, fits, slopes))


def views_taking_part(
    folds: Sequence[Embedded], grams: Sequence[np.ndarray], links: np.ndarray
) -> np.ndarray:
    """Return the mask of the views whose embedding agrees with the other views' on held-out rows.

    `grams` holds, for each fold and view, the covariance of the embedding in training. Within a
    view, each component is first residualised on the stronger ones, as the view would otherwise
    seem to take part in any component that resembles one of its own. A view takes part if its z
    statistic is above `CRITICAL_Z`, or if its correlation is at least `COMPARABLE_PART` times the
    second best view's. Groups of views that no `links` join have no component in common, but a view
    without any link still takes part where its agreement is significant.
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
    # In a weak component no view is significant, so one close to the second best is kept too.
    second_best = np.sort(np.where(is_linked, correlations, -1), axis=0)[-2]
    is_comparable = correlations >= np.minimum(COMPARABLE_PART * second_best, second_best)
    is_clear = z > CRITICAL_Z
    return is_linked & (is_clear | is_comparable) | is_alone & is_clear


def _new_parts(scores: np.ndarray, gram: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return each component's scores, residualised on the components before it in `order`.

    `scores` is (n_components, n_rows), and `gram` is the components' covariance in training. A
    component with no variance left becomes 0.
    """
    gram, identity = gram[np.ix_(order, order)], np.eye(len(order))
    matrix, deviations = whiten(identity, gram, np.ones(len(order), dtype=bool))
    matrix *= deviations * (deviations**2 > 1e-8 * gram.trace())
    return (matrix.T @ scores[order])[np.argsort(order)]


def _unit_rows(values: np.ndarray) -> np.ndarray:
    """Return the rows centred and scaled to length 1, so that their products are correlations.

    The values are centred already, so 0 can stand in for an absent view.
    """
    return unit_columns(np.nan_to_num(values).T).T
