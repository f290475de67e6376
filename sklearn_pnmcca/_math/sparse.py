"""This module finds CCA weights that use only a few columns of each view.

The columns have already been transformed by their fitted curves. The method is alternating hard
thresholding.
"""

from collections.abc import Sequence
from itertools import combinations, compress

import numpy as np

from .cca import JITTER
from .linalg import largest_products, principal_axes, view_slices

N_COLUMN_STARTS = 4  # the starts from single columns, tried beside the one from the dense weights
MAX_SWEEPS = 50  # the most passes over the views from one start


def sparse_weights(
    columns: np.ndarray,
    widths: Sequence[int],
    counts: Sequence[int],
    dense: np.ndarray,
    takes_part: np.ndarray,
    ridge: float,
) -> np.ndarray:
    """Return weights, (n_columns, n_components), on at most `counts` columns of each view.

    The components are fitted in turn, each to what the earlier ones leave unexplained. `columns` is
    (n_rows, n_columns), centred, and scaled so that its cross-products are the covariance.
    `takes_part` is the mask of the views in each component, (n_views, n_components). The search
    starts from the `dense` weights, which are those of CCA on all columns. The problem has many
    local optima, and noise can hide a few columns from those weights, so single columns are tried
    as starts too.
    """
    spans, weights = view_slices(widths), np.zeros((len(dense), takes_part.shape[1]))
    views = [
        _View(columns[:, s], count, ridge + JITTER) for s, count in zip(spans, counts, strict=True)
    ]
    earlier = np.empty((len(columns), 0))  # an orthonormal basis of the earlier embeddings
    for component, is_member in enumerate(takes_part.T):
        members, read = list(compress(views, is_member)), is_member.repeat(widths)
        rest = columns[:, read] - earlier @ (earlier.T @ columns[:, read])
        singles = _most_correlated(rest, view_slices(list(compress(widths, is_member))))
        starts = [rest @ dense[read, component], *rest[:, singles].T]
        _, parts = max((_alternate(members, a, earlier) for a in starts), key=lambda x: x[0])
        weights[read, component] = np.concatenate(parts)
        found = [view.columns @ part for view, part in zip(members, parts, strict=True)]
        earlier = principal_axes(np.column_stack([earlier, *found]))[0]
    return weights


class _View:
    """Hold one view's columns, for ridge regressions on the best `count` of them."""

    def __init__(self, columns: np.ndarray, count: int, ridge: float) -> None:
        self.columns, self.count, self.ridge = columns, count, ridge
        self._all_axes = principal_axes(columns) if count == columns.shape[1] else None

    def regress(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the columns' weights after one step of hard thresholding pursuit.

        A gradient step from `weights` chooses the columns, and `target` is then regressed on them.
        """
        stepped = weights + (target - self.columns @ weights) @ self.columns
        chosen = np.sort(np.argsort(-np.abs(stepped), kind="stable")[: self.count])
        scores, squares, axes = self._all_axes or principal_axes(self.columns[:, chosen])
        weights = np.zeros_like(weights)
        weights[chosen] = axes @ (target @ scores * np.sqrt(squares) / (squares + self.ridge))
        return weights


def _alternate(
    views: Sequence[_View], start: np.ndarray, earlier: np.ndarray
) -> tuple[float, list[np.ndarray]]:
    """Regress each view in turn on the others, and return the best agreement and its weights.

    The agreement is the sum of the correlations between pairs of views, with the ridge added to
    each variance, and with the span of the `earlier` embeddings projected out.

    `start` is every view's first embedding, (n_rows,). At most `MAX_SWEEPS` passes are made.
    """
    weights = [np.zeros(view.columns.shape[1]) for view in views]
    embeddings, best, previous = np.tile(start, (len(views), 1)), (-np.inf, weights), np.inf
    for _ in range(MAX_SWEEPS):
        normalised = []
        for i, view in enumerate(views):
            target = embeddings.sum(axis=0) - embeddings[i]
            weights[i] = view.regress(target / (np.linalg.norm(target) or 1), weights[i])
            embedding = view.columns @ weights[i]
            size = np.sqrt(embedding @ embedding + view.ridge * weights[i] @ weights[i]) or 1
            embeddings[i] = (embedding - earlier @ (embedding @ earlier)) / size
            normalised.append(weights[i] / size)
        agreement = sum(first @ second for first, second in combinations(embeddings, 2))
        best = max(best, (agreement, normalised), key=lambda each: each[0])
        if abs(agreement - previous) < 1e-9:
            break
        previous = agreement
    return best


def _most_correlated(columns: np.ndarray, spans: Sequence[slice]) -> np.ndarray:
    """Return the indices of the columns that correlate most with some column of a later view.

    There are at most `N_COLUMN_STARTS` of them. `spans` holds the slice of each view's columns.
    """
    peaks = np.zeros(columns.shape[1])
    for span in spans[:-1]:
        peaks[span] = largest_products(columns[:, span].T, columns[:, span.stop :].T)
    return np.argsort(-peaks, kind="stable")[:N_COLUMN_STARTS]
