"""This module estimates the covariates' effects on the columns, controlling for the outcome.

If a site is associated with the outcome, its marginal effect on a column includes the outcome's,
and removing that effect would remove the signal too. As in ComBat with a protected variable, only
the site's own part is removed.

The effects are those on each column's values after its fitted curve. The outcome enters as class
indicators or normal scores, which its description `kind` computes.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ..._curves.curves import Curves
from ..._data.covariates import Adjustment, least_squares
from ..._io.rows import Rows
from ..._io.table import Table, add_fields
from ..._math.linalg import observed_means, principal_axes
from .targets import Outcome, undistorted

# A slope is multiplied by 1 - NOISE_MARGIN * variance / slope², or by 0 if that is negative.
NOISE_MARGIN = 2


def with_covariate_effects(
    curves: Curves, kind: Outcome, rows: Rows, table: Table | None
) -> Curves:
    """Return the curves with the covariates' effects estimated, controlling for the outcome.

    The effects are estimated on `rows`, or on all of `table` if the rows are a sample of it.
    """
    if rows.basis is None:
        return curves
    assert rows.outcome is not None
    targets = undistorted(kind, rows.outcome)
    mean = observed_means(targets, rows.weights)
    slopes = _outcome_slopes(curves.at(rows.cells), np.nan_to_num(targets - mean), rows)
    sums = partial(_sums, curves, kind, mean, slopes)
    gram, with_basis = sums(rows) if table is None else table.reduce(sums, add_fields)
    return replace(curves, effects=least_squares(gram)(with_basis))


def _outcome_slopes(columns: np.ndarray, targets: np.ndarray, rows: Rows) -> np.ndarray:
    """Return each column's slopes on the outcome, with the covariates partialled out of both.

    `targets` is the centred outcome. Each column's slopes are shrunk according to their variance,
    possibly to 0. Otherwise the chance slopes of many columns would leave some of the covariates'
    effects in them, and those effects would predict the outcome.
    """
    adjustment, roots = Adjustment(rows), np.sqrt(rows.shares)[:, None]
    left = np.nan_to_num(adjustment.residuals(columns)) * roots
    scores, squares, axes = principal_axes(adjustment.residuals(targets) * roots)
    kept = squares > 1e-9 * ((targets * roots) ** 2).sum()
    along = scores[:, kept].T @ left
    noise = (scores[:, kept] ** 2).sum(axis=1) @ (left - scores[:, kept] @ along) ** 2
    shrinkage = (1 - NOISE_MARGIN * noise / ((along**2).sum(axis=0) + 1e-300)).clip(min=0)
    seen = (rows.shares @ ~np.isnan(columns)).clip(min=1e-300)
    return axes[:, kept] / np.sqrt(squares[kept]) @ along * shrinkage / seen


def _sums(curves: Curves, kind: Outcome, mean: np.ndarray, slopes: np.ndarray, rows: Rows) -> tuple:
    """Return the sums for regressing the columns, less the outcome's effect, on the covariates.

    They are the Gram matrix of the covariates' design matrix, and its products with the columns.
    `mean` is the outcome's mean, and `slopes` are the `_outcome_slopes`.
    """
    assert rows.outcome is not None
    rest = curves.at(rows.cells) - np.nan_to_num(undistorted(kind, rows.outcome) - mean) @ slopes
    if (gaps := np.isnan(rest)).any():  # Gaps filled with fitted values change no effect.
        rest = np.where(gaps, Adjustment(rows).fitted(rest), rest)
    weights = rows.relative_weights
    return rows.basis.gram(weights), rows.basis.sums(rest * weights[:, None])
