"""The basis through which covariates act: a smooth curve per number, and an effect per level."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtr, ndtri

from .._io.rows import Rows
from .._io.table import Table

Terms = list[np.ndarray | int]  # per covariate, its knots or its number of levels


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


def _natural(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Natural cubic splines, each 1 at one knot and 0 at the others, and straight beyond them."""
    if len(knots) < 2:
        return np.empty((len(values), 0))
    places, t = ((each - knots[0]) / (knots[-1] - knots[0]) for each in (knots, values))
    splines = CubicSpline(places, np.eye(len(knots))[:, 1:], bc_type="natural")
    inside = t.clip(0, 1)
    basis, outside = splines(inside), t != inside
    basis[outside] += splines(inside[outside], 1) * (t - inside)[outside, None]
    return basis
