"""This module solves linear CCA when each component belongs to its own set of views.

A mask says which views take part in each component. The components maximise the sum of the
correlations over the pairs of views that take part, and within one view they are uncorrelated. If
every view takes part in every component, `LinearCCA` solves the problem.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from .cca import LinearCCA, Ridges, top_eigenvectors, whiten
from .linalg import distinct_rows, positive_eigenpairs

MAX_STEPS = 100  # the most sweeps of coordinate ascent, or of Jacobi rotations
TOLERANCE = 1e-3  # the fraction of the views' disagreement that one more step must remove
# The final fit converges fully, so that it does not depend on the order of the views.
FINAL_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Sharing:
    """Record which views take part in each component.

    The components that held-out rows confirm are called real, and come first. If there are more of
    them than the `n_components` that are wanted, the others are solved for too, so that they do not
    mix into the wanted ones.
    """

    mask: np.ndarray  # (n_views, max(n_confirmed, n_components))
    n_confirmed: int  # the number of components that held-out rows confirm
    n_components: int
    start: np.ndarray | None = None  # a start for `shared_weights`, in a fit of all rows

    @classmethod
    def of(cls, real: np.ndarray, further: np.ndarray, ranks: Sequence[int], count: int) -> Self:
        """Return a `Sharing` of the `real` components, padded with `further` ones up to `count`.

        `real` and `further` are masks with a row per view. A view is left out of a further
        component once it takes part in as many components as its entry of `ranks`. If fewer than
        two views then remain, every view with rank to spare takes part.
        """
        mask = real
        for views in further.T[: max(count - real.shape[1], 0)]:
            has_room = mask.sum(axis=1) < ranks
            mask = np.c_[mask, has_room & (views | ((has_room & views).sum() < 2))]
        return cls(mask, real.shape[1], count)

    @classmethod
    def given(cls, mask: np.ndarray) -> Self:
        """Return a `Sharing` that takes every component of `mask` as real, with no test."""
        return cls(mask, mask.shape[1], mask.shape[1])

    @property
    def takes_part(self) -> np.ndarray:
        """Return the mask of the wanted components, (n_views, n_components)."""
        return self.mask[:, : self.n_components]

    @property
    def real(self) -> np.ndarray:
        """Return the mask of the confirmed components, (n_views, n_confirmed)."""
        return self.mask[:, : self.n_confirmed]

    @property
    def n_solved(self) -> int:
        """Return the number of components to solve for, which may be more than are wanted."""
        return self.n_components if self.takes_part.all() else self.mask.shape[1]

    @cached_property
    def largest_sets(self) -> list[tuple[tuple[int, ...], int]]:
        """List the components' sets of views that lie within no other such set.

        Each set comes with the number of components in which at least two of its views take part.
        """
        sets = np.unique(self.takes_part.T, axis=0)
        is_largest = (sets[:, None] <= sets).all(axis=2).sum(axis=1) == 1
        return [
            (tuple(np.flatnonzero(views).tolist()), int((self.takes_part[views].sum(0) > 1).sum()))
            for views in sets[is_largest]
        ]


def shared_weights(
    cca: LinearCCA,
    sharing: Sharing,
    ridge: Ridges,
    start: np.ndarray | None = None,
    tol: float = TOLERANCE,
) -> np.ndarray:
    """Return the weights on the axes, (n_axes, n_solved); they are 0 where a view takes no part.

    The confirmed components are fitted jointly, and any others are then added, uncorrelated with
    them. `start` holds weights on the standardised columns, and serves only to save time.
    """
    if sharing.takes_part.all():
        return cca.solve(sharing.n_components, ridge).on_axes
    problem = MaskedCCA(cca, ridge)
    vectors = problem.solve(sharing.real, start, tol)
    for views, run in groupby(sharing.mask.T[sharing.n_confirmed :].tolist()):
        vectors = problem.extended(vectors, len(list(run)), np.outer(views, views))
    return cca.unwhitened(problem.whiteners, vectors)


def whitened_by_view(cca: LinearCCA, on_axes: np.ndarray, takes_part: np.ndarray) -> np.ndarray:
    """Return the weights on the axes, changed so that each view's embedding is white.

    White means uncorrelated, with unit variances. Only the leading components are returned, one for
    each column of the mask `takes_part`.
    """
    views = zip(cca.spans, takes_part, strict=True)
    parts = ((on_axes[span, : len(used)], cca.covariance[span, span], used) for span, used in views)
    return np.vstack([whiten(own, own.T @ within @ own, used)[0] for own, within, used in parts])


class MaskedCCA:
    """Solve CCA under a mask that says which views take part in each component.

    Its `vectors` are weights on the whitened axes, with one column of length 1 per component.
    """

    def __init__(self, cca: LinearCCA, ridge: Ridges) -> None:
        self.cca, self.spans, self.whiteners = cca, cca.spans, cca.whiteners(ridge)

    @cached_property
    def agreement(self) -> np.ndarray:
        """Return the whitened covariance between views, with 0 between axes of the same view."""
        return self.cca.agreement(self.whiteners)

    def agreement_of(self, links: np.ndarray) -> np.ndarray:
        """Return the whitened covariance between the views that `links` pairs, and 0 elsewhere.

        `links` is a symmetric mask, (n_views, n_views).
        """
        return self.agreement * links.repeat(self.cca.sizes, 0).repeat(self.cca.sizes, 1)

    def solve(
        self, mask: np.ndarray, start: np.ndarray | None = None, tol: float = TOLERANCE
    ) -> np.ndarray:
        """Return the vectors of the components in `mask`, found by block coordinate ascent.

        Each step regresses one view on the others that take part. `start` holds weights on the
        standardised columns. The ascent stops after `MAX_STEPS` sweeps, or once a sweep removes no
        more than the fraction `tol` of the views' remaining disagreement.
        """
        vectors, agreements = np.zeros((self.spans[-1].stop, mask.shape[1])), np.zeros(mask.shape)
        if not mask.size:
            return vectors
        weights = self._first_guess(mask) if start is None else self.cca.to_axes(start, True)
        weights = weights[:, : mask.shape[1]] * mask.repeat(self.cca.sizes, axis=0)
        most = mask.sum(axis=0) @ (mask.sum(axis=0) - 1)
        for _ in range(MAX_STEPS):
            gain = 0.0
            for view, (span, active) in enumerate(zip(self.spans, mask, strict=True)):
                if active.any():
                    weights[span] = 0
                    covariances = self.whiteners[view] @ (
                        self.cca.covariance[span] @ weights[:, active]
                    )
                    own = nearest_orthonormal(covariances)
                    gain += 2 * np.vdot(own - vectors[span, active], covariances)
                    vectors[span, active], weights[span, active] = own, self.whiteners[view].T @ own
                    agreements[view, active] = (own * covariances).sum(axis=0)
            if gain <= tol * (most - agreements.sum()):
                break
        return self._by_strength(vectors, weights, mask)

    def extended(self, vectors: np.ndarray, count: int, links: np.ndarray) -> np.ndarray:
        """Return `vectors` and the best `count` components uncorrelated with them in each view.

        Only the correlations between the pairs of views that `links` marks are maximised.
        """
        matrix = self.agreement_of(links)
        for span in self.spans if vectors.size else ():
            earlier = nearest_orthonormal(vectors[span])
            matrix[span] -= earlier @ (earlier.T @ matrix[span])
            matrix[:, span] -= matrix[:, span] @ earlier @ earlier.T
        used, further = np.repeat(links.any(axis=1), self.cca.sizes), np.zeros((len(matrix), count))
        found = top_eigenvectors(matrix[np.ix_(used, used)], count)[1]
        further[used, : found.shape[1]] = found
        return np.hstack([vectors, further])

    def _first_guess(self, mask: np.ndarray) -> np.ndarray:
        """Return starting weights on the axes for the components in `mask`.

        The leading eigenvectors are rotated until each loads on few views, and each is then
        assigned to the component whose set of views it fits best.
        """
        vectors = self.extended(np.zeros((len(self.agreement), 0)), mask.shape[1], mask @ mask.T)
        scaled = vectors * np.sqrt(1 + (vectors * (self.agreement @ vectors)).sum(axis=0).clip(0))
        vectors = vectors @ joint_diagonaliser(
            np.array([scaled[a].T @ scaled[a] for a in self.spans])
        )
        sizes = np.array([np.linalg.norm(vectors[span], axis=0) for span in self.spans])
        order = linear_sum_assignment((mask / np.sqrt(mask.sum(axis=0))).T @ sizes, maximize=True)
        return self.cca.unwhitened(self.whiteners, vectors[:, order[1]])

    def _by_strength(
        self, vectors: np.ndarray, weights: np.ndarray, mask: np.ndarray
    ) -> np.ndarray:
        """Return the vectors with the components of each set of views rotated to principal axes.

        Each view's entries are then scaled by its covariance with the other views, as they would be
        in an eigenvector. `weights` are the same vectors on the unwhitened axes.
        """
        covariance, kinds = self.cca.covariance, distinct_rows(mask.T)[1]
        with_others = covariance @ weights
        for span in self.spans:
            with_others[span] -= covariance[span, span] @ weights[span]
        for own in kinds == np.unique(kinds)[:, None]:
            axes = top_eigenvectors(weights[:, own].T @ with_others[:, own], own.sum())[1]
            for each in vectors, weights, with_others:
                each[:, own] = each[:, own] @ axes
        sizes = np.array([(weights[span] * with_others[span]).sum(axis=0) for span in self.spans])
        sizes = sizes.clip(min=1e-6) * mask
        return vectors * (sizes / np.linalg.norm(sizes, axis=0)).repeat(self.cca.sizes, axis=0)


def nearest_orthonormal(columns: np.ndarray) -> np.ndarray:
    """Return the orthonormal matrix nearest to `columns`, which is their polar factor.

    Any direction in which the columns vanish is left out.
    """
    squares, axes = positive_eigenpairs(columns.T @ columns)
    return columns @ (axes / np.sqrt(squares) @ axes.T)


def joint_diagonaliser(matrices: np.ndarray) -> np.ndarray:
    """Return the rotation that makes several symmetric matrices as nearly diagonal as possible.

    It applies Jacobi rotations (Cardoso and Souloumiac) to many disjoint pairs of axes at once.
    """
    size = matrices.shape[1]
    rotation, seats = np.eye(size), np.arange(size + size % 2)
    for _ in range(MAX_STEPS):
        before = (matrices.diagonal(axis1=1, axis2=2) ** 2).sum()
        for _ in seats[1:]:  # a round-robin tournament, in which every pair meets once
            seats[1:] = np.roll(seats[1:], 1)
            pairs = np.array([seats, seats[::-1]])[:, : len(seats) // 2]
            i, j = pairs[:, (pairs < size).all(axis=0)]
            on, off = matrices[:, i, i] - matrices[:, j, j], 2 * matrices[:, i, j]
            angles = np.arctan2(2 * (on * off).sum(axis=0), (on**2 - off**2).sum(axis=0)) / 4
            turn = np.eye(size)
            turn[i, i] = turn[j, j] = np.cos(angles)
            turn[j, i], turn[i, j] = np.sin(angles), -np.sin(angles)
            matrices, rotation = turn.T @ matrices @ turn, rotation @ turn
        if (matrices.diagonal(axis1=1, axis2=2) ** 2).sum() <= before * (1 + TOLERANCE / size):
            break
    return rotation
