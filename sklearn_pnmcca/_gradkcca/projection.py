"""This module standardises rows and maps them to the embeddings of a fitted GradKCCA.

A row x of a view has the score k(x, u), where u is a component's point. Each view has a dict, its
state. In it, `kernel` holds the arguments of `make_kernel`. `points` and the regression `slopes`
have a row per component, in the order in which the components were found, so that deflation can be
repeated on new rows; the last component needs no slopes. `levels` fix how the kernel is rescaled.
`order`, `mean` and `gain` turn the kernel scores into the embedding.
"""

from collections.abc import Sequence

import numpy as np

from .._io.rows import Rows
from .._math.linalg import sign_of_largest, view_slices
from .._utils.persistence import State, saved
from .ascent import AscentResult
from .domains import lengths
from .kernels import RadialBasis, make_kernel
from .objective import centre, deflate
from .settings import Pair

# A new row may lie this many standard deviations outside the training range before its view loses
# weight in the consensus.
FREE_MARGIN = 1.0

FARTHEST = 1e50  # the limit on a standardised value, which keeps every later product finite


@saved("KernelProjection")
class KernelProjection:
    """Hold the fitted map from the rows of both views to their embeddings."""

    widths: Sequence[int]
    scalings: Sequence[State]  # per view, from `fit_scaling`
    states: Sequence[State]  # per view, as completed by `calibrate`
    consensus_scale: np.ndarray  # each component's standard deviation in the training consensus

    @property
    def takes_part(self) -> np.ndarray:
        """Return the mask of the views in each component, (2, n_components), which is all True."""
        return np.ones((2, len(self.consensus_scale)), dtype=bool)

    def embed_views(self, views: Sequence[int], block: Rows) -> np.ndarray:
        """Return these views' embeddings of the rows in `block`, side by side."""
        return np.hstack([embed(self.states[i], self._standardise(i, block)) for i in views])

    def consensus(self, block: Rows) -> np.ndarray:
        """Return the weighted mean of both embeddings, with unit variance on the training rows."""
        views = [self._standardise(view, block) for view in range(2)]
        boxes = [scaling["box"] for scaling in self.scalings]
        return consensus(self.states, views, boxes) / self.consensus_scale

    def with_constant_columns(self, view: int, values: np.ndarray) -> np.ndarray:
        """Widen `values` to all of a view's columns, with 0 for those that were constant."""
        full = np.zeros((len(values), self.widths[view]))
        full[:, self.scalings[view]["used"]] = values
        return full

    def _standardise(self, view: int, block: Rows) -> np.ndarray:
        """Return one view's standardised, non-constant columns for the rows in `block`."""
        return standardise(self.scalings[view], block.cells[:, view_slices(self.widths)[view]])


def states_of(
    settings: Pair, results: Sequence[AscentResult], slopes: Sequence[np.ndarray]
) -> list[State]:
    """Build each view's state from the solver's results. `calibrate` must then complete it."""
    return [
        {
            "kernel": each.kernel_arguments(own.shape[1]),
            "points": np.vstack([result.points[view] for result in results]),
            "slopes": own,
        }
        for view, (each, own) in enumerate(zip(settings, slopes, strict=True))
    ]


def kernel_scores(state: State, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one view's kernel scores, (n_components, n_rows), and the levels that rescale them.

    A calibrated state supplies the levels, so that new rows are on the scale of the training rows.
    Scores are capped in size, so that a far-off row cannot overflow.
    """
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
    """Return one view's embedding, (n_rows, n_components), of its standardised rows."""
    return (kernel_scores(state, rows)[0][state["order"]].T - state["mean"]) * state["gain"]


def consensus(
    states: Sequence[State], views: Sequence[np.ndarray], boxes: Sequence[np.ndarray]
) -> np.ndarray:
    """Return a weighted mean of the views' embeddings.

    A view has little weight in a row that lies far outside its box, which is the range of each of
    its columns in training.
    """
    weighted, total = 0.0, 0.0
    for state, rows, (low, high) in zip(states, views, boxes, strict=True):
        embedding = embed(state, rows)
        outside = np.maximum(low - rows, rows - high)[:, _columns_read(state)]
        excess = (outside.max(axis=1, initial=0, keepdims=True) - FREE_MARGIN).clip(0, 1e6)
        # The weight must fall faster than a polynomial's score grows.
        weight = 1 / (1 + excess**2 * (1 + embedding**2))
        weighted, total = weighted + weight * embedding, total + weight
    return np.divide(weighted, total)


def calibrate(
    states: Sequence[State], views: Sequence[np.ndarray], weights: np.ndarray | None
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Complete the states in place, so that the embeddings are standardised, ordered and signed.

    The components are ordered by falling absolute correlation. Each is signed so that its largest
    loading in the first view, and its correlation, are positive. `weights` are the rows' weights.
    Return the correlations, each view's loadings, and the standard deviation of `consensus`.
    """
    normalised, root_n = [], np.sqrt(len(views[0]))
    for state, rows in zip(states, views, strict=True):
        scores, state["levels"] = kernel_scores(state, rows)
        state["mean"] = np.average(scores, 1, weights)
        inverse_norm = centre(scores, weights)
        state["gain"] = inverse_norm * root_n
        normalised.append(scores * inverse_norm[:, None])
    signed = np.vecdot(*normalised)
    order = np.argsort(-np.abs(signed), kind="stable")
    roots = 1.0 if weights is None else np.sqrt(weights)
    loadings = [(own * roots) @ rows / root_n for own, rows in zip(normalised, views, strict=True)]
    first = sign_of_largest(loadings[0])
    signs = first, np.where(signed < 0, -first, first)
    for state, sign in zip(states, signs, strict=True):
        state.update(order=order, mean=state["mean"][order], gain=(sign * state["gain"])[order])
    loadings = [(sign[:, None] * each)[order] for sign, each in zip(signs, loadings, strict=True)]
    middle = (signs[0][:, None] * normalised[0] + signs[1][:, None] * normalised[1]) / 2
    deviation = np.linalg.norm(middle, axis=1)[order]
    return np.abs(signed[order]).clip(max=1), loadings, np.where(deviation > 0, deviation, 1.0)


def signed_points(state: State) -> np.ndarray:
    """Return a view's points in the order of its embedding's components.

    For a linear kernel or a pure power, a point's length and sign are arbitrary. It is then given
    length 1, and a sign such that the embedding rises with x·u (odd degree) or the point's largest
    entry is positive (even degree).
    """
    kernel, points = make_kernel(**state["kernel"]), state["points"][state["order"]]
    if isinstance(kernel, RadialBasis) or not kernel.is_scale_free:
        return points
    signs = np.copysign(1, state["gain"]) if kernel.degree % 2 else sign_of_largest(points)
    return points * signs[:, None] / lengths(points) + 0.0  # adding 0 turns -0 into 0


def _columns_read(state: State) -> np.ndarray:
    """Return the mask of the columns on which a view's scores depend; for RBF, all of them."""
    return state["points"].any(axis=0) | (state["kernel"]["kernel"] == "rbf")


def fit_scaling(
    cells: np.ndarray, varies: np.ndarray, weights: np.ndarray | None
) -> tuple[State, np.ndarray]:
    """Return a view's means, scales and ranges, and the standardised columns that vary.

    `varies` is the mask of the columns that are not constant. A NaN, which marks an outlier, is
    replaced by its column's mean. The row `weights` must have a mean of 1.
    """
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
    prescale = 1.0
    if np.abs(np.log10(peak)).max() > 100:  # the squares would overflow or vanish
        rows, prescale = rows / peak, peak
    weighted = rows if weights is None else rows * weights[:, None]
    deviation = np.sqrt(np.einsum("ij,ij->j", rows, weighted) / len(rows))
    rows *= 1 / deviation
    scale = prescale * deviation
    return {"used": used, "mean": mean, "scale": scale, "box": box / scale}, rows


def standardise(state: State, cells: np.ndarray) -> np.ndarray:
    """Standardise the columns that varied in training, and drop the others.

    A NaN, which marks an outlier, is replaced by its column's mean. The results are clipped at
    `FARTHEST`.
    """
    rows = cells.take(state["used"], axis=1)
    with np.errstate(over="ignore"):
        rows = ((rows - state["mean"]) / state["scale"]).clip(-FARTHEST, FARTHEST)
    return np.where(np.isnan(rows), 0.0, rows)
