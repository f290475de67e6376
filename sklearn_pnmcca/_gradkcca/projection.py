"""From rows, by way of standard units, to embeddings and their consensus.

A view's state holds `kernel` (the arguments of `make_kernel`), `points` and `slopes` (a row per
component, in the order found, which deflation replays), `levels`, and `order`, `mean` and `gain`,
which turn the scores into the embedding.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._io.rows import Rows
from .._math.linalg import sign_of_largest, view_slices
from .._utils.persistence import saved
from .ascent import AscentResult
from .domains import lengths
from .kernels import RadialBasis, make_kernel
from .objective import centre, deflate
from .settings import Pair

# A new row may pass the training range by this many deviations before its view loses any say.
FREE_MARGIN = 1.0

State = dict[str, Any]
FARTHEST = 1e50  # in standard deviations; keeps every later product finite


@saved("KernelProjection")
class KernelProjection:
    widths: Sequence[int]
    scalings: Sequence[State]
    states: Sequence[State]
    consensus_scale: np.ndarray

    @property
    def takes_part(self) -> np.ndarray:
        return np.ones((2, len(self.consensus_scale)), dtype=bool)

    def embed_views(self, views: Sequence[int], block: Rows) -> np.ndarray:
        return np.hstack([embed(self.states[i], self._standardise(i, block)) for i in views])

    def consensus(self, block: Rows) -> np.ndarray:
        views = [self._standardise(view, block) for view in range(2)]
        boxes = [scaling["box"] for scaling in self.scalings]
        return consensus(self.states, views, boxes) / self.consensus_scale

    def with_constant_columns(self, view: int, values: np.ndarray) -> np.ndarray:
        full = np.zeros((len(values), self.widths[view]))
        full[:, self.scalings[view]["used"]] = values
        return full

    def _standardise(self, view: int, block: Rows) -> np.ndarray:
        return standardise(self.scalings[view], block.cells[:, view_slices(self.widths)[view]])


def states_of(
    settings: Pair, results: Sequence[AscentResult], slopes: Sequence[np.ndarray]
) -> list[State]:
    """The states as a solver leaves them, for `calibrate` to complete."""
    return [
        {
            "kernel": each.kernel_arguments(own.shape[1]),
            "points": np.vstack([result.points[view] for result in results]),
            "slopes": own,
        }
        for view, (each, own) in enumerate(zip(settings, slopes, strict=True))
    ]


def kernel_scores(state: State, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores (n_components, n_rows) and their levels, which new rows take from the state."""
    kernel, scores, levels = make_kernel(**state["kernel"]), [], []
    for component, point in enumerate(state["points"]):
        projection = rows @ point
        argument = kernel.argument(projection[None], kernel.row_terms(rows))
        known = state.get("levels")
        level = kernel.level(argument, point[None]) if known is None else known[[component]]
        scores.append(kernel.evaluate(kernel.cap(argument, level), level)[0])
        levels.append(level)
        if component < len(state["slopes"]):
            rows = deflate(rows, projection, state["slopes"][component])
    return np.vstack(scores), np.vstack(levels)


def embed(state: State, rows: np.ndarray) -> np.ndarray:
    return (kernel_scores(state, rows)[0][state["order"]].T - state["mean"]) * state["gain"]


def consensus(
    states: Sequence[State], views: Sequence[np.ndarray], boxes: Sequence[np.ndarray]
) -> np.ndarray:
    """The mean of the embeddings, in which a view far outside its training box has little say."""
    weighted, total = 0.0, 0.0
    for state, rows, (low, high) in zip(states, views, boxes, strict=True):
        embedding = embed(state, rows)
        outside = np.maximum(low - rows, rows - high)[:, _columns_read(state)]
        excess = (outside.max(axis=1, initial=0, keepdims=True) - FREE_MARGIN).clip(0, 1e6)
        # The trust must fall faster than a polynomial's score grows.
        trust = 1 / (1 + excess**2 * (1 + embedding**2))
        weighted, total = weighted + trust * embedding, total + trust
    return np.divide(weighted, total)


def calibrate(
    states: Sequence[State], views: Sequence[np.ndarray], weights: np.ndarray | None
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Complete the states, so that the embeddings are standardised, ordered and signed.

    Returns the correlations, each view's loadings, and the deviation of `consensus`.
    """
    units, root_n = [], np.sqrt(len(views[0]))
    for state, rows in zip(states, views, strict=True):
        scores, state["levels"] = kernel_scores(state, rows)
        state["mean"] = np.average(scores, 1, weights)
        shrink = centre(scores, weights)
        state["gain"] = shrink * root_n
        units.append(scores * shrink[:, None])
    signed = np.vecdot(*units)
    order = np.argsort(-np.abs(signed), kind="stable")
    roots = 1.0 if weights is None else np.sqrt(weights)
    loadings = [(unit * roots) @ rows / root_n for unit, rows in zip(units, views, strict=True)]
    first = sign_of_largest(loadings[0])
    signs = first, np.where(signed < 0, -first, first)
    for state, sign in zip(states, signs, strict=True):
        state.update(order=order, mean=state["mean"][order], gain=(sign * state["gain"])[order])
    loadings = [(sign[:, None] * each)[order] for sign, each in zip(signs, loadings, strict=True)]
    middle = (signs[0][:, None] * units[0] + signs[1][:, None] * units[1]) / 2
    deviation = np.linalg.norm(middle, axis=1)[order]
    return np.abs(signed[order]).clip(max=1), loadings, np.where(deviation > 0, deviation, 1.0)


def signed_points(state: State) -> np.ndarray:
    """The points in the embedding's order, with a rule for the sign where it is free."""
    kernel, points = make_kernel(**state["kernel"]), state["points"][state["order"]]
    if isinstance(kernel, RadialBasis) or not kernel.is_scale_free:
        return points
    signs = np.copysign(1, state["gain"]) if kernel.degree % 2 else sign_of_largest(points)
    return points * signs[:, None] / lengths(points) + 0.0  # adding 0 turns -0 into 0


def _columns_read(state: State) -> np.ndarray:
    return state["points"].any(axis=0) | (state["kernel"]["kernel"] == "rbf")


def fit_scaling(
    cells: np.ndarray, varies: np.ndarray, weights: np.ndarray | None
) -> tuple[State, np.ndarray]:
    """The scaling, and the standardised columns that vary. Weights have a mean of 1."""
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
