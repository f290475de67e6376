"""The basis through which covariates act: a smooth curve per number, and an effect per level."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtr, ndtri

from .._io.rows import Rows
from .._io.table import Table
from .._linalg import distinct_rows, principal_axes
from .._runtime import warn

Terms = list[np.ndarray | int]  # per covariate, its knots or its number of levels

MANY_OUTSIDE = 0.2  # the share of new rows; far more than chance puts beyond the training range
MOSTLY_HELD_OUT = 0.75


def choose_terms(rows: Rows, n_levels: Sequence[int | None]) -> Terms:
    """Knots span each number's range, evenly in normal scores; more rows afford more."""
    if rows.covariates is None:
        return []
    n_rows = len(rows.cells)
    reach = ndtri(1 / n_rows)
    shares = np.r_[0, ndtr(np.linspace(reach, -reach, round(2 * n_rows**0.25))[1:-1]), 1]
    return [
        count or np.unique(np.quantile(values, shares, method="nearest"))
        for values, count in zip(rows.covariates.T, n_levels, strict=True)
    ]


def check_terms(terms: Terms, table: Table, n_components: int) -> None:
    sizes = [(term if isinstance(term, int) else len(term)) - 1 for term in terms]
    if sum(sizes) + n_components + 2 > table.n_rows:
        raise ValueError(
            f"The covariates have {sum(sizes)} effects to estimate, which leaves nothing of "
            f"{table.n_rows} rows. Drop {table.labels[table.n_columns + int(np.argmax(sizes))]}, "
            "which has the most, or merge its levels. An ID belongs in `groups`."
        )


def with_basis(terms: Terms, rows: Rows) -> Rows:
    """The rows with a constant and the basis in place of their covariates."""
    if rows.covariates is None:
        return rows
    columns = [
        values[:, None] == np.arange(term) if isinstance(term, int) else _natural(term, values)
        for values, term in zip(rows.covariates.T, terms, strict=True)
    ]
    return rows._replace(covariates=np.hstack([np.ones((len(rows.cells), 1)), *columns]))


def warn_of_extrapolation(terms: Terms, labels: Sequence[str], rows: Rows) -> None:
    """`labels` name the covariates."""
    if rows.covariates is None:
        return
    for values, term, label in zip(rows.covariates.T, terms, labels, strict=True):
        if isinstance(term, int):
            continue
        if (outside := (values < term[0]) | (values > term[-1])).mean() > MANY_OUTSIDE:
            warn(
                f"In {outside.sum()} row(s), the covariate in {label} lies outside its training "
                f"range, {term[0]:.4g} to {term[-1]:.4g}. They are adjusted as at the end of that "
                "range, so any further effect can pass for agreement. Refit with such rows."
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


def _natural(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Natural cubic splines, each 1 at one knot and 0 at the others.

    They are flat beyond the knots: the slope at an end rests on few rows, and would run away.
    """
    if len(knots) < 2:
        return np.empty((len(values), 0))
    places, t = ((each - knots[0]) / (knots[-1] - knots[0]) for each in (knots, values))
    return CubicSpline(places, np.eye(len(knots))[:, 1:], bc_type="natural")(t.clip(0, 1))
