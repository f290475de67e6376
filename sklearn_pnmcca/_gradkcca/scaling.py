"""A view's columns in standard units. The state is a dict of arrays, one entry per column."""

import numpy as np

FARTHEST = 1e50  # in standard deviations; keeps every later product finite

State = dict[str, np.ndarray]


def fit_scaling(
    cells: np.ndarray, varies: np.ndarray, weights: np.ndarray | None
) -> tuple[State, np.ndarray]:
    """The state, and the standardised columns that vary. Weights have a mean of 1."""
    used = np.flatnonzero(varies)
    rows = cells if varies.all() else cells.take(used, axis=1)
    if np.isnan(rows).any():
        rows = np.where(
            np.isnan(rows), np.ma.average(np.ma.masked_invalid(rows), 0, weights).data, rows
        )
    mean = np.average(rows, 0, weights)
    rows = rows - mean
    box = np.array([rows.min(axis=0), rows.max(axis=0)])
    peak = np.abs(box).max(axis=0)
    unit = 1.0
    if np.abs(np.log10(peak)).max() > 100:  # the squares would overflow or vanish
        rows, unit = rows / peak, peak
    weighted = rows if weights is None else rows * weights[:, None]
    deviation = np.sqrt(np.einsum("ij,ij->j", rows, weighted) / len(rows))
    rows *= 1 / deviation
    scale = unit * deviation
    return {"used": used, "mean": mean, "scale": scale, "box": box / scale}, rows


def standardise(state: State, cells: np.ndarray) -> np.ndarray:
    """The columns that varied in training. An outlier, NaN here, counts as the mean."""
    rows = cells.take(state["used"], axis=1)
    with np.errstate(over="ignore"):
        rows = ((rows - state["mean"]) / state["scale"]).clip(-FARTHEST, FARTHEST)
    return np.where(np.isnan(rows), 0.0, rows)
