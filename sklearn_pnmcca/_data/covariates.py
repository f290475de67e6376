"""The basis through which covariates act: a smooth curve per number, and an effect per level."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import fdtrc, ndtr, ndtri
from scipy.stats import rankdata

from .._io.rows import Rows
from .._io.table import Table
from .._linalg import distinct_rows, orthonormal_basis, principal_axes, view_slices
from .._runtime import listed_rows, warn
from .units import originals

# Per covariate: its number of levels; the knots of its curve; or values that each have an effect.
Term = int | np.ndarray | list[float]
Terms = list[Term]

N_AXES, LEVEL = 30, 0.02  # of the test for effects that a curve misses
MANY_OUTSIDE = 0.2  # the share of new rows; far more than chance puts beyond the training range
MOSTLY_HELD_OUT = 0.75


def choose_terms(rows: Rows, n_levels: Sequence[int | None]) -> Terms:
    """Knots span each number's range, evenly in normal scores; more rows afford more."""
    if rows.covariates is None:
        return []
    n_rows = len(rows.cells)
    reach = ndtri(1 / n_rows)
    shares = np.r_[0, ndtr(np.linspace(reach, -reach, round(2 * n_rows**0.25))[1:-1]), 1]
    terms: Terms = []
    for values, count in zip(rows.covariates.T, n_levels, strict=True):
        knots, distinct = (
            np.unique(np.quantile(values, shares, method="nearest")),
            np.unique(values),
        )
        is_whole = not count and len(knots) < len(distinct) and (distinct % 1 == 0).all()
        is_rough = is_whole and _curve_misses_effects(values, knots, rows.cells)
        terms.append(count or (distinct.tolist() if is_rough else knots))
    return terms


def _curve_misses_effects(values: np.ndarray, knots: np.ndarray, cells: np.ndarray) -> bool:
    """The F-test for lack of fit, on the leading principal components of the columns' ranks.

    It tells a batch number from an age in years, whose many effects would only add noise.
    """
    first = np.unique(originals(cells.T))
    values, cells = values[first], cells[first]
    if 2 * len(np.unique(values)) > len(values):  # they hardly repeat
        return False
    ranks = np.nan_to_num(
        rankdata(cells, axis=0, nan_policy="omit") / (~np.isnan(cells)).sum(0).clip(1) - 0.5
    )
    scores = principal_axes(ranks - ranks.mean(axis=0))[0][:, :N_AXES]
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    by_level = np.array([np.bincount(level, each) ** 2 @ (1 / counts) for each in scores.T])
    curve = orthonormal_basis(_natural(knots, values))
    gained, left = by_level - ((curve.T @ scores) ** 2).sum(axis=0), (1 - by_level).clip(min=1e-12)
    extra, free, n_axes = len(counts) - len(knots), len(values) - len(counts), len(gained)
    single = fdtrc(extra, free, (gained / left).clip(min=0) * free / extra)
    pooled = fdtrc(n_axes * extra, n_axes * free, max(gained.sum() / left.sum(), 0) * free / extra)
    return bool(min(n_axes * single.min(), pooled) < LEVEL)


def check_terms(terms: Terms, table: Table, n_components: int) -> None:
    sizes = [(term if isinstance(term, int) else len(term)) - 1 for term in terms]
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
    left = centred - rows.covariates @ effects_on(centred, rows.covariates, rows.relative_weights)
    return bool(np.nanmax(np.abs(left), initial=0) < 1e-7)


def with_basis(terms: Terms, rows: Rows) -> Rows:
    """The rows with a constant and the basis in place of their covariates."""
    if rows.covariates is None:
        return rows
    columns = [_basis(term, values) for values, term in zip(rows.covariates.T, terms, strict=True)]
    return rows._replace(covariates=np.hstack([np.ones((len(rows.cells), 1)), *columns]))


def warn_of_extrapolation(terms: Terms, labels: Sequence[str], rows: Rows) -> None:
    """`labels` name the covariates."""
    if rows.covariates is None:
        return
    for values, term, label in zip(rows.covariates.T, terms, labels, strict=True):
        if isinstance(term, int):
            continue
        low, high = term[0], term[-1]
        if (outside := (values < low) | (values > high)).mean() > MANY_OUTSIDE:
            warn(
                f"In {outside.sum()} row(s), the covariate in {label} lies outside its training "
                f"range, {low:.4g} to {high:.4g}: {listed_rows(rows.positions[outside])}. They are "
                "adjusted as at the end of that range, so any further effect can pass for "
                "agreement. Refit with such rows."
            )


def effects_on(columns: np.ndarray, basis: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(n_basis, n_columns): each column's regression on the basis, over the cells that it has."""
    effects, roots = np.empty((basis.shape[1], columns.shape[1])), np.sqrt(weights)[:, None]
    first, kinds = distinct_rows(np.isnan(columns).T)
    for kind, column in enumerate(first):
        seen, alike = ~np.isnan(columns[:, column]), kinds == kind
        design, targets = roots[seen] * basis[seen], roots[seen] * columns[np.ix_(seen, alike)]
        effects[:, alike] = np.linalg.lstsq(design, targets)[0]
    return effects


def unseen_basis(train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """The part of the held-out rows' basis of which the training rows know little or nothing.

    That is a level, or a span of a number such as time, that lies mostly among the held-out rows.
    """
    scores = principal_axes(np.vstack([train, held_out]))[0][len(train) :]
    basis, shares, _ = principal_axes(scores)
    return basis[:, shares > MOSTLY_HELD_OUT]


def _basis(term: Term, values: np.ndarray) -> np.ndarray:
    if isinstance(term, int):
        return values[:, None] == np.arange(term)
    if isinstance(term, list):  # a new value lies between its neighbours
        places = np.interp(values, term, np.arange(len(term)))
        return (1 - np.abs(places[:, None] - np.arange(1, len(term)))).clip(min=0)
    return _natural(term, values)


def _natural(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Natural cubic splines, each 1 at one knot and 0 at the others.

    They are flat beyond the knots: the slope at an end rests on few rows, and would run away.
    """
    if len(knots) < 2:
        return np.empty((len(values), 0))
    places, t = ((each - knots[0]) / (knots[-1] - knots[0]) for each in (knots, values))
    return CubicSpline(places, np.eye(len(knots))[:, 1:], bc_type="natural")(t.clip(0, 1))
