"""The covariates' effects on the columns, estimated beside the outcome's.

If a site goes with the outcome, its plain effect on a column holds the outcome's too, and taking
it out would take the signal along. As in ComBat with a protected variable, only the site's own
part is removed.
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

NOISE_MARGIN = 2  # a slope counts by what its square has beyond so many times its variance


def with_effects_beside(curves: Curves, kind: Outcome, rows: Rows, table: Table | None) -> Curves:
    """Estimate them on these rows; or, if they are a sample of a `table`, on all of that."""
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
    """Regress each column on what the covariates leave of the outcome.

    Each slope is shrunk by its noise. Otherwise the covariates would come back, along the chance
    slopes of many columns, and predict the outcome themselves.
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
    assert rows.outcome is not None
    rest = curves.at(rows.cells) - np.nan_to_num(undistorted(kind, rows.outcome) - mean) @ slopes
    if (gaps := np.isnan(rest)).any():  # filled so, they change no effect
        rest = np.where(gaps, Adjustment(rows).fitted(rest), rest)
    weights = rows.relative_weights
    return rows.basis.gram(weights), rows.basis.sums(rest * weights[:, None])
