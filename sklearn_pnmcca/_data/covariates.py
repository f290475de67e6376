"""Covariates: the basis through which they act, and the one adjustment for them.

A number has a smooth curve, and each level an effect. Time and memory are linear in the levels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.sparse import block_array, csr_array, eye_array, hstack
from scipy.sparse.linalg import splu
from scipy.special import fdtrc, ndtr, ndtri

from .._io.containers import densified
from .._io.rows import Rows
from .._io.table import Table
from .._math.linalg import (
    centred_ranks,
    distinct_rows,
    observed_means,
    orthonormal_basis,
    principal_axes,
    view_slices,
)
from .._utils.runtime import listed_rows, warn
from ..exceptions import ExtrapolationWarning
from .clusters import originals

# Per covariate: its number of levels; the knots of its curve; or values that each have an effect.
Term = int | np.ndarray | list[float]
Terms = list[Term]

N_AXES, LEVEL = 30, 0.02  # of the test for effects that a curve misses
BINS_PER_ROOT = 3  # of that test, per root of the independent units
MANY_OUTSIDE = 0.2  # the share of new rows; far more than chance puts beyond the training range
RIDGE = 1e-10  # settles what the rows leave open, as how a constant and the levels share a mean


@dataclass(frozen=True)
class CovariateBasis:
    """The matrix [smooth, levels], with a row per row of the table. Its first column is 1."""

    smooth: np.ndarray
    levels: csr_array
    # The rows at a level that `fit` did not see, and where that covariate's levels lie.
    unseen: Sequence[tuple[np.ndarray, slice]] = ()

    @classmethod
    def constant(cls, n_rows: int) -> Self:
        return cls(np.ones((n_rows, 1)), csr_array((n_rows, 0)))

    def __getitem__(self, rows: np.ndarray | slice) -> "CovariateBasis":
        unseen = [(is_unseen[rows], span) for is_unseen, span in self.unseen]
        return CovariateBasis(self.smooth[rows], self.levels[rows], unseen)

    def __matmul__(self, effects: np.ndarray) -> np.ndarray:
        """An unseen level has the mean effect of the known ones."""
        of_smooth, of_levels = np.split(effects, [self.smooth.shape[1]])
        total = self.smooth @ of_smooth + self.levels @ of_levels
        for is_unseen, span in self.unseen:
            total[is_unseen] += of_levels[span].mean(axis=0)
        return total

    def sums(self, columns: Any) -> np.ndarray:
        """(n_basis, n_columns): its products with columns that may be sparse."""
        if not self.levels.shape[1]:  # sparse arrays are slow to make, even empty ones
            return self.smooth.T @ columns
        return np.vstack([self.smooth.T @ columns, densified(self.levels.T @ columns)])

    def gram(self, weights: np.ndarray) -> csr_array:
        strip = self.sums(self.smooth * weights[:, None])
        if not self.levels.shape[1]:
            return csr_array(strip)
        own, cross = np.vsplit(strip, [self.smooth.shape[1]])
        by_level = self.levels.T @ (self.levels * weights[:, None])
        return block_array([[csr_array(own), csr_array(cross.T)], [csr_array(cross), by_level]])


def least_squares(gram: csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """From the basis's `gram`, the function that turns its `sums` with columns into effects."""
    sizes = gram.diagonal()
    if len(sizes) == 1:  # the constant alone
        return lambda sums: sums / (sizes[0] or np.inf)
    gram = csr_array(gram)
    scale = np.where(sizes > 0, sizes, np.inf) ** -0.5
    # With the levels that meet the fewest others first, the factor stays about as sparse.
    order = np.argsort(np.diff(gram.indptr), stable=True)
    scaling = csr_array((scale[order], (np.arange(len(order)), order)), shape=gram.shape)
    scaled = (scaling @ gram @ scaling.T + RIDGE * eye_array(len(order))).tocsc()
    factor = splu(scaled, permc_spec="NATURAL", diag_pivot_thresh=0)

    def solve(sums: np.ndarray) -> np.ndarray:
        first = factor.solve(scaling @ sums)
        return scaling.T @ (first + RIDGE * factor.solve(first))  # which undoes the ridge's bias

    return solve


class Adjustment:
    """Weighted regression on the basis of some rows. Each column uses the cells that it has."""

    def __init__(self, rows: Rows) -> None:
        self.basis, self.weights = rows.basis, rows.relative_weights
        self._solvers: dict[bytes, Callable[[np.ndarray], np.ndarray]] = {}

    def effects(self, columns: np.ndarray) -> np.ndarray:
        """(n_basis, n_columns)"""
        gaps = np.isnan(columns)
        sums = self.basis.sums(np.where(gaps, 0.0, columns) * self.weights[:, None])
        first, kinds = distinct_rows(gaps.T)
        for kind, column in enumerate(first):
            if (key := gaps[:, column].tobytes()) not in self._solvers:
                self._solvers[key] = least_squares(self.basis.gram(self.weights * ~gaps[:, column]))
            sums[:, kinds == kind] = self._solvers[key](sums[:, kinds == kind])
        return sums

    def fitted(self, columns: np.ndarray) -> np.ndarray:
        """Without covariates, that is each column's mean."""
        if self.basis is not None:
            return self.basis @ self.effects(columns)
        return observed_means(columns, self.weights)

    def residuals(self, columns: np.ndarray) -> np.ndarray:
        return columns - self.fitted(columns)


def choose_terms(rows: Rows, n_levels: Sequence[int | None]) -> Terms:
    if rows.covariates is None:
        return []
    covariates = zip(rows.covariates.T, n_levels, strict=True)
    return [count or _term_of_numbers(values, rows) for values, count in covariates]


def _term_of_numbers(values: np.ndarray, rows: Rows) -> Term:
    """Give a covariate as much freedom as the columns show a need for, and the units allow.

    A unit's rows with one value count once, or its own level would pass for that value's effect.
    The first knots lie evenly in normal scores. Whole numbers become levels if they are few, or if
    a curve misses them, which tells a batch number from an age in years. Others get more knots.
    """
    clusters = rows.cluster_numbers
    distinct, kinds = np.unique(values, return_inverse=True)
    once = np.unique(clusters * len(distinct) + kinds, return_index=True)[1]
    once = once[np.unique(originals(rows.cells[once].T))]
    reach = ndtri(1 / max(len(once), 2))
    shares = np.r_[0, ndtr(np.linspace(reach, -reach, round(2 * len(once) ** 0.25))[1:-1]), 1]
    knots = np.unique(np.quantile(values, shares, method="nearest"))
    is_whole = (distinct % 1 == 0).all()
    if len(distinct) <= len(shares) and is_whole:
        return distinct.tolist()
    if len(knots) == len(distinct):
        return knots
    misses = partial(_curve_misses_effects, _leading_scores(rows.cells[once]), values[once])
    if is_whole and misses(knots, kinds[once]):
        return distinct.tolist()
    n_bins = round(BINS_PER_ROOT * len(np.unique(clusters)) ** 0.5)
    bins = np.quantile(values, np.arange(1, n_bins) / n_bins).searchsorted(values[once])
    while 3 * len(shares) < n_bins and misses(knots, bins):
        is_wide = np.diff(shares) > np.diff(shares).max() / 2
        shares = np.sort(np.r_[shares, (shares[:-1] + np.diff(shares) / 2)[is_wide]])
        knots = np.unique(np.quantile(values, shares, method="nearest"))
    return knots


def _leading_scores(cells: np.ndarray) -> np.ndarray:
    return principal_axes(centred_ranks(cells))[0][:, :N_AXES]


def _curve_misses_effects(
    scores: np.ndarray, values: np.ndarray, knots: np.ndarray, bins: np.ndarray
) -> bool:
    """The F-test for lack of fit: do the residuals of orthonormal scores differ between bins?"""
    _, level, counts = np.unique(bins, return_inverse=True, return_counts=True)
    extra, free, n_axes = len(counts) - len(knots), len(values) - len(counts), scores.shape[1]
    if free < len(counts) or min(extra, n_axes) < 1:  # the values hardly repeat
        return False
    curve = orthonormal_basis(_natural(knots, values))
    residuals = scores - curve @ (curve.T @ scores)
    gained = np.array([np.bincount(level, each) ** 2 @ (1 / counts) for each in residuals.T])
    left = ((residuals**2).sum(axis=0) - gained).clip(min=1e-12)
    single = fdtrc(extra, free, gained / left * free / extra)
    pooled = fdtrc(n_axes * extra, n_axes * free, gained.sum() / left.sum() * free / extra)
    return bool(min(n_axes * single.min(), pooled) < LEVEL)


def count_effects(terms: Terms) -> tuple[int, ...]:
    return tuple((term if isinstance(term, int) else len(term)) - 1 for term in terms)


def check_terms(terms: Terms, table: Table, n_components: int) -> None:
    sizes = count_effects(terms)
    if sum(sizes) + n_components + 2 > table.n_rows:
        raise ValueError(
            f"The covariates have {sum(sizes)} effects to estimate, which leaves nothing of "
            f"{table.n_rows} rows. Drop {table.labels[table.n_columns + int(np.argmax(sizes))]}, "
            "which has the most, or merge its levels. An ID belongs in `groups`."
        )


def check_something_is_left(rows: Rows, varies: np.ndarray, table: Table) -> None:
    """`rows` have their basis."""
    for span, label in zip(view_slices(table.widths), table.view_labels, strict=True):
        columns = rows.cells[:, span][:, varies[span]]
        # One column nearly always settles it, and gaps make each a regression of its own.
        if all(_is_explained(each, rows) for each in (columns[:, :1], columns)):
            raise ValueError(
                f"The covariates explain all of {label}, so nothing is left of it to share. That "
                "happens if a view was measured once per subject, and the subject is a covariate. "
                "Drop that view, or pass the covariate as `groups` instead."
            )


def _is_explained(columns: np.ndarray, rows: Rows) -> bool:
    if rows.covariates is None:
        return False
    centred = columns - np.nanmean(columns, axis=0)
    centred /= np.nanmax(np.abs(centred), axis=0).clip(min=1e-300)
    return bool(np.nanmax(np.abs(Adjustment(rows).residuals(centred)), initial=0) < 1e-7)


def with_basis(terms: Terms, rows: Rows) -> Rows:
    if rows.covariates is None:
        return rows
    n_rows = len(rows.covariates)
    smooth, levels = [np.ones((n_rows, 1))], [csr_array((n_rows, 0))]
    for values, term in zip(rows.covariates.T, terms, strict=True):
        if isinstance(term, np.ndarray):
            smooth.append(_natural(term, values))
        else:
            levels.append(_indicators(term, values))
    spans = view_slices([each.shape[1] for each in levels])
    unseen = [(np.diff(each.indptr) == 0, span) for each, span in zip(levels, spans, strict=True)]
    unseen = [each for each in unseen[1:] if each[0].any()]
    basis = CovariateBasis(np.hstack(smooth), hstack(levels, format="csr"), unseen)
    return rows._replace(basis=basis)


def warn_of_extrapolation(terms: Terms, labels: Sequence[str], rows: Rows) -> None:
    """`labels` name the covariates."""
    if rows.covariates is None:
        return
    for values, term, label in zip(rows.covariates.T, terms, labels, strict=True):
        if isinstance(term, list) and (is_unseen := ~np.isin(values, term)).any():
            listed = listed_rows(rows.positions[is_unseen])
            warn(
                f"In {is_unseen.sum()} row(s), the covariate in {label} has a value that fit did "
                f"not see, such as {values[is_unseen][0]:g}: {listed}. "
                "Each of its values is a level, so these rows are adjusted as the average level.",
                ExtrapolationWarning,
            )
        if not isinstance(term, np.ndarray):
            continue
        low, high = term[0], term[-1]
        if (outside := (values < low) | (values > high)).mean() > MANY_OUTSIDE:
            warn(
                f"In {outside.sum()} row(s), the covariate in {label} lies outside its training "
                f"range, {low:.4g} to {high:.4g}: {listed_rows(rows.positions[outside])}. They are "
                "adjusted as at the end of that range, so any further effect can pass for "
                "agreement. Refit with such rows.",
                ExtrapolationWarning,
            )


def _indicators(term: int | list[float], values: np.ndarray) -> csr_array:
    """A row at an unseen level has none."""
    known = np.arange(term) if isinstance(term, int) else np.array(term)
    rows = np.flatnonzero(np.isin(values, known))
    cells = rows, known.searchsorted(values[rows])
    return csr_array((np.ones(len(rows)), cells), shape=(len(values), len(known)))


def _natural(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Natural cubic splines, each 1 at one knot and 0 at the others.

    They are flat beyond the knots: the slope at an end rests on few rows, and would run away.
    """
    if len(knots) < 2:
        return np.empty((len(values), 0))
    places, t = ((each - knots[0]) / (knots[-1] - knots[0]) for each in (knots, values))
    return CubicSpline(places, np.eye(len(knots))[:, 1:], bc_type="natural")(t.clip(0, 1))
