"""This module evaluates the ReLU networks on NumPy arrays.

The look-up of their linear pieces is compiled, as a torch call would cost more than the look-up
itself. `modules.py` explains the method.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from ..._math.linalg import LARGEST
from ..._utils.persistence import saved
from ..._utils.runtime import compiled
from ..curves import Curves

# These are the weights of one network per column, with R hidden units per layer. The first and the
# output layer have shape (n_columns, R), and the output bias (n_columns, 1). Further hidden layers,
# if any, are (n_layers - 1, n_columns, R, R or 1).
Layers = dict[str, np.ndarray]

BLOCK_CELLS = 2**21  # the size of the temporary arrays for one chunk of rows


@saved("ReluCurves")
class ReluCurves(Curves):
    """Hold two ReLU networks per column: an encoder that is its curve f, and a decoder to invert f.

    The encoders take, and the decoders return, ``(x - centre) / scale``.
    """

    centre: np.ndarray
    scale: np.ndarray
    range: np.ndarray  # (2, n_columns): each column's lowest and highest training value
    encoders: Layers
    decoders: Layers

    @property
    def ends(self) -> np.ndarray:
        return self.range

    def at(self, cells: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return evaluate(self.encoders, ((cells - self.centre) / self.scale).T).T.copy()

    def distort(self, undistorted: np.ndarray) -> np.ndarray:
        largest = np.finfo(float).max
        with np.errstate(over="ignore"):
            cells = evaluate(self.decoders, undistorted.T).T * self.scale + self.centre
        return cells.clip(-largest, largest)

    def take(self, columns: np.ndarray) -> Self:
        layers = (
            {name: each.take(columns, axis=int("deep" in name)) for name, each in own.items()}
            for own in (self.encoders, self.decoders)
        )
        scaling = self.centre[columns], self.scale[columns], self.range[:, columns]
        return type(self)(self.effects[:, columns], *scaling, *layers)

    def rescaled(self, shift: np.ndarray, gain: np.ndarray) -> Self:
        out, back, shift, gain = self.encoders, self.decoders, shift[:, None], gain[:, None]
        outputs = {
            "output_weight": gain * out["output_weight"],
            "output_bias": gain * (out["output_bias"] - shift),
        }
        inputs = {
            "first_weight": back["first_weight"] / np.where(gain, gain, np.inf),
            "first_bias": back["first_bias"] + back["first_weight"] * shift,
        }
        return replace(self, encoders=out | outputs, decoders=back | inputs)


def evaluate(layers: Layers, x: np.ndarray) -> np.ndarray:
    """Return each column's network evaluated at x, which has shape (n_columns, n_rows).

    The inputs are first clipped to within `LARGEST` of 0.
    """
    x = np.array(x.clip(-LARGEST, LARGEST), order="C")
    w, b, v = (np.array(layers[a]) for a in ("first_weight", "first_bias", "output_weight"))
    if "deep_weight" not in layers:
        with np.errstate(all="ignore"):
            breakpoints = np.nan_to_num(-b / w)
        order = breakpoints.argsort(axis=1)
        return look_up(x, w, b, v, breakpoints, order)[0] + layers["output_bias"]
    step = max(BLOCK_CELLS // w.size, 64)
    for start in range(0, x.shape[1], step):
        hidden = w[..., None] * x[:, None, start : start + step] + b[..., None]
        for weight, bias in zip(layers["deep_weight"], layers["deep_bias"], strict=True):
            hidden = weight @ hidden.clip(min=0) + bias
        x[:, start : start + step] = (v[:, None] @ hidden.clip(min=0))[:, 0]
    return x + layers["output_bias"]


@compiled
def look_up(
    x: np.ndarray,
    w: np.ndarray,
    b: np.ndarray,
    v: np.ndarray,
    breakpoints: np.ndarray,
    order: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the value, the slope and the index of the linear piece at each cell of x.

    Row m of each array belongs to one network, ``sum_j v_j relu(w_j x + b_j)``. `breakpoints` is
    ``-b / w``, and `order` sorts it. This is the compiled CPU version of `modules.evaluate`.
    """
    size = w.shape[1]
    values, slope, piece = np.empty(x.shape), np.empty(x.shape), np.zeros(x.shape, np.uint32)
    rising, slopes, intercepts = np.empty(size), np.empty(size + 1), np.empty(size + 1)
    for m in range(len(x)):
        slopes[0] = intercepts[0] = 0.0
        for j in range(size):
            if np.signbit(w[m, j]):
                slopes[0] += v[m, j] * w[m, j]
                intercepts[0] += v[m, j] * b[m, j]
        for k in range(size):
            j = order[m, k]
            change = -v[m, j] if np.signbit(w[m, j]) else v[m, j]
            rising[k] = breakpoints[m, j]
            slopes[k + 1] = slopes[k] + change * w[m, j]
            intercepts[k + 1] = intercepts[k] + change * b[m, j]
        _count_below(rising, x[m], piece[m])
        for i in range(x.shape[1]):
            slope[m, i] = slopes[piece[m, i]]
            values[m, i] = intercepts[piece[m, i]] + slope[m, i] * x[m, i]
    return values, slope, piece


@compiled
def _count_below(rising: np.ndarray, x: np.ndarray, counts: np.ndarray) -> None:
    """Write into `counts`, which starts at 0, how many entries of `rising` lie below each x.

    All rows are bisected in step. With no branch to mispredict, that is several times faster than
    one search per row.
    """
    remaining = len(rising)
    while remaining:
        half = max(remaining // 2, 1)
        ahead = rising[half - 1 :]
        for i in range(len(x)):
            counts[i] += np.uint32(half) * np.uint32(ahead[counts[i]] < x[i])
        remaining -= half


@compiled
def sum_where_on(
    gradient: np.ndarray, x: np.ndarray, w: np.ndarray, order: np.ndarray, piece: np.ndarray
) -> np.ndarray:
    """Sum ``gradient * x`` and ``gradient`` over the rows where each hidden unit is active.

    `w` and `order` are as in `look_up`, and `piece` is the index that it returns. This is the
    compiled CPU version of `modules.sum_where_on`.
    """
    size = w.shape[1]
    sums, running = np.empty((2, len(w), size)), np.empty((size + 1, 2))
    for m in range(len(x)):
        running[:] = 0.0
        for i in range(x.shape[1]):
            running[piece[m, i], 0] += gradient[m, i] * x[m, i]
            running[piece[m, i], 1] += gradient[m, i]
        for k in range(size):
            running[k + 1, 0] += running[k, 0]
            running[k + 1, 1] += running[k, 1]
        for k in range(size):
            j = order[m, k]
            for term in range(2):
                left = running[k, term]
                sums[term, m, j] = left if np.signbit(w[m, j]) else running[size, term] - left
    return sums
