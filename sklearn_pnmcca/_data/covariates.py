"""This module builds the design matrix of the covariates, and regresses columns on it.

A numeric covariate acts through a natural cubic spline, and a categorical one through an effect per
level; its "term" records which, with the knots or levels. Effects are regression coefficients, and
`n_basis` is their number. Time and memory are linear in the number of levels.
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
from .clusters import first_copies_of

# A covariate's term is the number of its levels, if it is categorical; an array of knots, if it
# acts through a spline; or a list of its values, if each of them counts as a level.
Term = int | np.ndarray | list[float]
Terms = list[Term]

# The lack-of-fit test uses this many principal components, and this significance level.
N_AXES, SIGNIFICANCE = 30, 0.02
# Its number of bins is this multiple of the square root of the number of clusters of dependent
# rows.
BINS_PER_ROOT = 3
# A warning is given if more than this fraction of new rows lie beyond a covariate's training range.
# Chance alone puts far fewer there.
MANY_OUTSIDE = 0.2
# This ridge makes the effects unique where the design is collinear, as the intercept and levels
# are.
RIDGE = 1e-10


@dataclass(frozen=True)
class CovariateBasis:
    """Hold the covariates' design matrix, [smooth, levels], with a row per row of the table.

    `smooth` is dense, and holds a column of ones and then the spline basis functions. `levels` is
    sparse, and holds the indicators of the levels.
    """

    smooth: np.ndarray
    levels: csr_array
    # Each pair marks the rows at a level that `fit` did not see, and gives the columns of `levels`
    # that belong to that covariate.
    unseen: Sequence[tuple[np.ndarray, slice]] = ()

    @classmethod
    def constant(cls, n_rows: int) -> Self:
        """Return the design matrix that has only an intercept."""
        return cls(np.ones((n_rows, 1)), csr_array((n_rows, 0)))

    def __getitem__(self, rows: np.ndarray | slice) -> "CovariateBasis":
        unseen = [(is_unseen[rows], span) for is_unseen, span in self.unseen]
        return CovariateBasis(self.smooth[rows], self.levels[rows], unseen)

    def __matmul__(self, effects: np.ndarray) -> np.ndarray:
        """Return the fitted values. An unseen level gets the mean effect of the known levels."""
        of_smooth, of_levels = np.split(effects, [self.smooth.shape[1]])
        total = self.smooth @ of_smooth + self.levels @ of_levels
        for is_unseen, span in self.unseen:
            total[is_unseen] += of_levels[span].mean(axis=0)
        return total

    def sums(self, columns: Any) -> np.ndarray:
        """Return the transposed design matrix times `columns`, with shape (n_basis, n_columns).

        The columns may be sparse.
        """
        if not self.levels.shape[1]:  # sparse arrays are slow to make, even empty ones
            return self.smooth.T @ columns
        return np.vstack([self.smooth.T @ columns, densified(self.levels.T @ columns)])

    def gram(self, weights: np.ndarray) -> csr_array:
        """Return D' W D, with shape (n_basis, n_basis), for design matrix D and row weights W."""
        strip = self.sums(self.smooth * weights[:, None])
        if not self.levels.shape[1]:
            return csr_array(strip)
        own, cross = np.vsplit(strip, [self.smooth.shape[1]])
        by_level = self.levels.T @ (self.levels * weights[:, None])
        return block_array([[csr_array(own), csr_array(cross.T)], [csr_array(cross), by_level]])


def least_squares(gram: csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """Factorise `gram`, and return a function that solves the normal equations.

    `gram` comes from `CovariateBasis.gram`. The function takes `CovariateBasis.sums` of some
    columns, and returns their coefficients. A column of the design matrix that is all zero gets the
    coefficient 0.
    """
    sizes = gram.diagonal()
    if len(sizes) == 1:  # the constant alone
        return lambda sums: sums / (sizes[0] or np.inf)
    gram = csr_array(gram)
    scale = np.where(sizes > 0, sizes, np.inf) ** -0.5
    # Putting first the levels that occur with the fewest others keeps the LU factors about as
    # sparse as the Gram matrix.
    order = np.argsort(np.diff(gram.indptr), stable=True)
    scaling = csr_array((scale[order], (np.arange(len(order)), order)), shape=gram.shape)
    scaled = (scaling @ gram @ scaling.T + RIDGE * eye_array(len(order))).tocsc()
    factor = splu(scaled, permc_spec="NATURAL", diag_pivot_thresh=0)

    def solve(sums: np.ndarray) -> np.ndarray:
        first = factor.solve(scaling @ sums)
        return scaling.T @ (first + RIDGE * factor.solve(first))  # corrected for the ridge's bias

    return solve


class Adjustment:
    """Regress columns on the covariates of some rows, by weighted least squares.

    Each column is fitted on the rows in which it is observed.
    """

    def __init__(self, rows: Rows) -> None:
        self.basis, self.weights = rows.basis, rows.relative_weights
        self._solvers: dict[bytes, Callable[[np.ndarray], np.ndarray]] = {}

    def effects(self, columns: np.ndarray) -> np.ndarray:
        """Return the regression coefficients, with shape (n_basis, n_columns)."""
        gaps = np.isnan(columns)
        sums = self.basis.sums(np.where(gaps, 0.0, columns) * self.weights[:, None])
        first, kinds = distinct_rows(gaps.T)
        for kind, column in enumerate(first):
            if (key := gaps[:, column].tobytes()) not in self._solvers:
                self._solvers[key] = least_squares(self.basis.gram(self.weights * ~gaps[:, column]))
            sums[:, kinds == kind] = self._solvers[key](sums[:, kinds == kind])
        return sums

    def fitted(self, columns: np.ndarray) -> np.ndarray:
        """Return the fitted values. Without covariates, they are each column's weighted mean."""
        if self.basis is not None:
            return self.basis @ self.effects(columns)
        return observed_means(columns, self.weights)

    def residuals(self, columns: np.ndarray) -> np.ndarray:
        """Return the columns minus their fitted values. Without covariates, that centres them."""
        return columns - self.fitted(columns)


def choose_terms(rows: Rows, n_levels: Sequence[int | None]) -> Terms:
    """Return each covariate's term: its number of levels, its spline's knots, or its values.

    `n_levels` gives each covariate's number of levels, with None for a numeric covariate.
    """
    if rows.covariates is None:
        return []
    covariates = zip(rows.covariates.T, n_levels, strict=True)
    return [count or _choose_numeric_term(values, rows) for values, count in covariates]


def _choose_numeric_term(values: np.ndarray, rows: Rows) -> Term:
    """Return a numeric covariate's spline knots, or a list of its values if they act as levels.

    The term is as flexible as the views' columns need and the clusters of dependent rows allow.
    Rows of one cluster that have the same value count once, or else the cluster's own mean would be
    mistaken for that value's effect. The first knots are evenly spaced in normal scores. Whole
    numbers become levels if they are few, or if the spline shows a lack of fit, which distinguishes
    a batch number from an age in years. Otherwise a lack of fit adds more knots, until there are
    about a third as many as the test has bins.
    """
    clusters = rows.cluster_numbers
    distinct, kinds = np.unique(values, return_inverse=True)
    once = np.unique(clusters * len(distinct) + kinds, return_index=True)[1]
    once = once[np.unique(first_copies_of(rows.cells[once].T))]
    reach = ndtri(1 / max(len(once), 2))
    shares = np.r_[0, ndtr(np.linspace(reach, -reach, round(2 * len(once) ** 0.25))[1:-1]), 1]
    knots = np.unique(np.quantile(values, shares, method="nearest"))
    is_whole = (distinct % 1 == 0).all()
    if len(distinct) <= len(shares) and is_whole:
        return distinct.tolist()
    if len(knots) == len(distinct):
        return knots
    lacks_fit = partial(_has_lack_of_fit, _leading_scores(rows.cells[once]), values[once])
    if is_whole and lacks_fit(knots, kinds[once]):
        return distinct.tolist()
    n_bins = round(BINS_PER_ROOT * len(np.unique(clusters)) ** 0.5)
    bins = np.quantile(values, np.arange(1, n_bins) / n_bins).searchsorted(values[once])
    while 3 * len(shares) < n_bins and lacks_fit(knots, bins):
        is_wide = np.diff(shares) > np.diff(shares).max() / 2
        shares = np.sort(np.r_[shares, (shares[:-1] + np.diff(shares) / 2)[is_wide]])
        knots = np.unique(np.quantile(values, shares, method="nearest"))
    return knots


def _leading_scores(cells: np.ndarray) -> np.ndarray:
    """Return up to `N_AXES` principal components of the columns' ranks, as orthonormal columns."""
    return principal_axes(centred_ranks(cells))[0][:, :N_AXES]


def _has_lack_of_fit(
    scores: np.ndarray, values: np.ndarray, knots: np.ndarray, bins: np.ndarray
) -> bool:
    """Say whether F-tests find a lack of fit in the spline regression of `scores` on `values`.

    The tests ask whether the mean residual differs between the bins, in any one column of the
    orthonormal `scores` or in all of them together. `bins` gives each row's bin. The answer is
    False if the bins average under two rows, or do not outnumber the knots.
    """
    _, level, counts = np.unique(bins, return_inverse=True, return_counts=True)
    extra, free, n_axes = len(counts) - len(knots), len(values) - len(counts), scores.shape[1]
    if free < len(counts) or min(extra, n_axes) < 1:  # the values hardly repeat
        return False
    curve = orthonormal_basis(_natural_spline_basis(knots, values))
    residuals = scores - curve @ (curve.T @ scores)
    gained = np.array([np.bincount(level, each) ** 2 @ (1 / counts) for each in residuals.T])
    left = ((residuals**2).sum(axis=0) - gained).clip(min=1e-12)
    single = fdtrc(extra, free, gained / left * free / extra)
    pooled = fdtrc(n_axes * extra, n_axes * free, gained.sum() / left.sum() * free / extra)
    return bool(min(n_axes * single.min(), pooled) < SIGNIFICANCE)


def count_effects(terms: Terms) -> tuple[int, ...]:
    """Return the degrees of freedom of each covariate, not counting the intercept."""
    return tuple((term if isinstance(term, int) else len(term)) - 1 for term in terms)


def check_terms(terms: Terms, table: Table, n_components: int) -> None:
    """Raise a ValueError if the covariates leave too few degrees of freedom for the components."""
    sizes = count_effects(terms)
    if sum(sizes) + n_components + 2 > table.n_rows:
        raise ValueError(
            f"The covariates have {sum(sizes)} effects to estimate, which leaves nothing of "
            f"{table.n_rows} rows. Drop {table.labels[table.n_columns + int(np.argmax(sizes))]}, "
            "which has the most, or merge its levels. An ID belongs in `groups`."
        )


def check_something_is_left(rows: Rows, varies: np.ndarray, table: Table) -> None:
    """Raise a ValueError if the covariates explain every column of some view exactly.

    `rows` must already carry the design matrix, from `with_basis`. `varies` marks the columns that
    are not constant.
    """
    for span, label in zip(view_slices(table.widths), table.view_labels, strict=True):
        columns = rows.cells[:, span][:, varies[span]]
        # The first column is tried alone, because it nearly always decides the matter, and with
        # missing cells every column needs a regression of its own.
        if all(_is_explained(each, rows) for each in (columns[:, :1], columns)):
            raise ValueError(
                f"The covariates explain all of {label}, so nothing is left of it to share. That "
                "happens if a view was measured once per subject, and the subject is a covariate. "
                "Drop that view, or pass the covariate as `groups` instead."
            )


def _is_explained(columns: np.ndarray, rows: Rows) -> bool:
    """Say whether the covariates fit all these columns exactly, up to rounding error.

    Without covariates, the answer is False.
    """
    if rows.covariates is None:
        return False
    centred = columns - np.nanmean(columns, axis=0)
    centred /= np.nanmax(np.abs(centred), axis=0).clip(min=1e-300)
    return bool(np.nanmax(np.abs(Adjustment(rows).residuals(centred)), initial=0) < 1e-7)


def with_basis(terms: Terms, rows: Rows) -> Rows:
    """Return the rows with `basis` set to the design matrix of their covariates, if any."""
    if rows.covariates is None:
        return rows
    n_rows = len(rows.covariates)
    smooth, levels = [np.ones((n_rows, 1))], [csr_array((n_rows, 0))]
    for values, term in zip(rows.covariates.T, terms, strict=True):
        if isinstance(term, np.ndarray):
            smooth.append(_natural_spline_basis(term, values))
        else:
            levels.append(_indicators(term, values))
    spans = view_slices([each.shape[1] for each in levels])
    unseen = [(np.diff(each.indptr) == 0, span) for each, span in zip(levels, spans, strict=True)]
    unseen = [each for each in unseen[1:] if each[0].any()]
    basis = CovariateBasis(np.hstack(smooth), hstack(levels, format="csr"), unseen)
    return rows._replace(basis=basis)


def warn_of_extrapolation(terms: Terms, labels: Sequence[str], rows: Rows) -> None:
    """Warn if a numeric covariate has an unseen level, or often leaves its training range.

    `labels` name the covariates.
    """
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
    """Return a sparse indicator column per level. A row at an unseen level is all zero."""
    known = np.arange(term) if isinstance(term, int) else np.array(term)
    rows = np.flatnonzero(np.isin(values, known))
    cells = rows, known.searchsorted(values[rows])
    return csr_array((np.ones(len(rows)), cells), shape=(len(values), len(known)))


def _natural_spline_basis(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Evaluate a natural cubic spline basis, in which each function is 1 at one knot only.

    Each is 0 at the other knots, and the intercept replaces that of the first knot. They are
    constant beyond the outer knots, because the slope at an end rests on few rows and would
    extrapolate badly.
    """
    if len(knots) < 2:
        return np.empty((len(values), 0))
    places, t = ((each - knots[0]) / (knots[-1] - knots[0]) for each in (knots, values))
    return CubicSpline(places, np.eye(len(knots))[:, 1:], bc_type="natural")(t.clip(0, 1))
