"""This module estimates the final components' correlations and explained variance out of sample.

It uses the embeddings that each fold's own components give to that fold's held-out rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import orthogonal_procrustes

from .._data.marginals import MIN_COUNT
from .._io.rows import Rows
from .._math.cca import whiten
from .._math.linalg import centred, cross_correlations, mid_ranks, view_slices
from .rank import CRITICAL_Z, EMBEDDING_LIMIT, agreement, standardised_views


class ComponentReport(NamedTuple):
    """Hold each view's explained variance and correlation, both (n_views, n_components)."""

    explained: np.ndarray  # the fraction of the view's variance; 0 where it takes no part
    correlations: np.ndarray  # with the other views that take part; NaN where it takes none


@dataclass
class HeldOut:
    """Hold the embeddings that the folds of a cross-validation give to their held-out rows."""

    folds: Sequence[np.ndarray]  # each (n_views, n_components, n_held_out), NaN in an absent view
    tests: Sequence[np.ndarray]  # the indices of each fold's held-out rows
    weights: np.ndarray  # the user's sample weights, which `tests` index
    takes_part: np.ndarray  # (n_views, n_components), the mask of the views in each component
    n_confirmed: int = 0  # the number of components that the test of rank has confirmed

    def correlations(self) -> np.ndarray:
        """Return each component's held-out correlation, averaged over the pairs of views.

        It is the larger of the Pearson and the rank correlation, because one extreme row can hide
        the first, and a rare group barely moves the second.
        """
        weights = self.weights[np.concatenate(self.tests)]
        components = np.concatenate(self.folds, axis=2).transpose(1, 2, 0)
        found = []
        for values, views in zip(components, self.takes_part.T, strict=True):
            values = values[:, views]
            ranks = np.where(np.isnan(values), np.nan, mid_ranks(values))
            found.append(max(_mean_correlation(each, weights) for each in (values, ranks)))
        return np.array(found)

    def rotated_onto(self, final: np.ndarray, takes_part: np.ndarray) -> np.ndarray:
        """Return the held-out embeddings of all folds, rotated to match the `final` embeddings.

        `final` is (n_views, n_components, n_rows), and `takes_part` is its mask of views. A
        Procrustes rotation is fitted for each fold, among the components that have the same views.
        """
        folds = []
        for scores, test in zip(self.folds, self.tests, strict=True):
            folds.append(np.zeros(scores.shape))
            for views in np.unique(takes_part.T, axis=0):
                given, wanted = ((views == a.T).all(axis=1) for a in (self.takes_part, takes_part))
                pair = scores[:, given], final[:, wanted][..., test]
                rotation = orthogonal_procrustes(
                    *(np.nan_to_num(np.concatenate(a, axis=1)).T for a in pair)
                )[0]
                folds[-1][:, wanted] = rotation.T @ scores[:, given]
        return np.concatenate(folds, axis=2)


def report(
    held_out: HeldOut | None,
    final: np.ndarray,
    takes_part: np.ndarray,
    rows: Rows,
    widths: Sequence[int],
) -> ComponentReport:
    """Return the fraction of each view that the components explain, and how well the views agree.

    `final` holds the views' fitted embeddings of the `rows`, side by side. The cells of those rows
    are the columns whose variance is explained, after any fitted curves. Embeddings are clipped at
    `EMBEDDING_LIMIT`.

    A component explains nothing unless it is significant here, or is among the
    `held_out.n_confirmed` with the highest z statistics. A view's fractions are scaled down if they
    add up to more than 1. If no rows were held out, the explained variance is computed on the
    training rows, and the correlations are NaN.
    """
    scores, n_folds, n_confirmed = np.array(np.hsplit(final, len(widths))).mT, 1, 0
    if held_out is not None:
        scores, n_folds = held_out.rotated_onto(scores, takes_part), len(held_out.folds)
        rows, n_confirmed = rows.take(np.concatenate(held_out.tests)), held_out.n_confirmed
    scores = np.where(takes_part[..., None], scores.clip(-EMBEDDING_LIMIT, EMBEDDING_LIMIT), np.nan)
    weights, clusters = rows.relative_weights, rows.cluster_numbers
    explained, correlations = np.zeros(takes_part.shape), np.full(takes_part.shape, np.nan)
    for view, span in enumerate(view_slices(widths)):
        if (own := takes_part[view]).any():
            others = np.delete(scores, view, axis=0)[:, own]
            found = _explained(rows.cells[:, span], scores[view, own].T, others, weights)
            explained[view, own], correlations[view, own] = found
    values = (standardised_views(each, weights) for each in scores.swapaxes(0, 1))
    z = np.array([agreement(each, weights, clusters, n_folds).z for each in values])
    explained *= (z > CRITICAL_Z) | (np.argsort(np.argsort(-z)) < n_confirmed)
    explained /= explained.sum(axis=1, keepdims=True).clip(min=1)
    return ComponentReport(
        explained, correlations if held_out else np.full(takes_part.shape, np.nan)
    )


def _explained(
    columns: np.ndarray, own: np.ndarray, others: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, per component, one view's explained variance and its correlation with the others.

    The explained variance is a mean over the columns that vary. It is set to 0 where it is
    negative, or where the correlation is not positive. The shared latent factor is measured twice,
    by the view's `own` embedding and by the mean of the `others`. If the two are equally reliable,
    the product of a column's correlations with both is its squared correlation with the factor. If
    not, the product is corrected by the ratio of their correlations with the factor.
    """
    n_others = (~np.isnan(others)).sum(axis=0)
    theirs = (np.nansum(others, axis=0) / np.where(n_others, n_others, np.nan)).T
    correlations = cross_correlations(own, theirs, weights).diagonal()
    columns = columns[:, np.abs(centred(columns)).max(axis=0) > 1e-9]
    first, second = (
        cross_correlations(columns, _white(a, weights), weights) for a in (own, theirs)
    )
    components = zip(
        np.concatenate([own.T[None], others]).transpose(1, 2, 0), correlations, strict=True
    )
    ratios = [_reliability(views, r, weights) / r if r > 0 else 0 for views, r in components]
    shares = (first * second).sum(axis=0) * ratios / max(columns.shape[1], 1)
    return shares.clip(min=0), correlations


def _mean_correlation(views: np.ndarray, weights: np.ndarray) -> float:
    """Return the mean correlation of pairs of columns, each weighted by the rows that have both."""
    present = ~np.isnan(views)
    together = np.triu(present.T * weights @ present, 1)
    return float(
        (cross_correlations(views, views, weights) * together).sum() / (together.sum() or 1)
    )


def _white(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the columns whitened, each residualised on the earlier ones; NaN stays NaN."""
    filled = centred(columns, weights)
    gram = filled.T * weights @ filled
    return np.where(np.isnan(columns), np.nan, whiten(filled, gram, gram.diagonal() > 0)[0])


def _reliability(views: np.ndarray, correlation: float, weights: np.ndarray) -> float:
    """Return the first view's squared correlation with the factor, from Spearman's triads.

    `views` is (n_rows, n_views), the scores on one component, which all measure one latent factor.
    `correlation` is the first view's correlation with the mean of the others. If the others do not
    agree among themselves, or there is only one, the triads say nothing. The estimate is therefore
    shrunk toward `correlation`, which takes the two sides to be equally reliable. It is then
    clipped to lie between the square of `correlation` and 1.
    """
    pairs = cross_correlations(views, views, weights)
    own, among, shrinkage = pairs[0, 1:], np.triu(pairs[1:, 1:], 1), MIN_COUNT / len(weights)
    found = (own @ among @ own + shrinkage * correlation) / ((among**2).sum() + shrinkage)
    return float(np.clip(found, correlation**2, 1))
