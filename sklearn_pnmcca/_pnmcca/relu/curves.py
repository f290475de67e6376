"""The fitted ReLU networks, as arrays."""

from dataclasses import replace
from typing import Self

import numpy as np

from ..._linalg import LARGEST
from ..._persistence import saved
from ..curves import Curves
from . import _compiled

# A network per column. The first and the output layer have shape (n_columns, R), and the output
# bias (n_columns, 1). Further hidden layers, if any, are (n_layers - 1, n_columns, R, R or 1).
Layers = dict[str, np.ndarray]

BLOCK_CELLS = 2**21


@saved
class ReluCurves(Curves):
    """The encoders read, and the decoders write, ``(x - centre) / scale``."""

    centre: np.ndarray
    scale: np.ndarray
    range: np.ndarray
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
    """At x of shape (n_columns, n_rows)."""
    x = np.array(x.clip(-LARGEST, LARGEST), order="C")
    w, b, v = (np.array(layers[a]) for a in ("first_weight", "first_bias", "output_weight"))
    if "deep_weight" not in layers:
        with np.errstate(all="ignore"):
            breakpoints = np.nan_to_num(-b / w)
        order = breakpoints.argsort(axis=1)
        return _compiled.evaluate(x, w, b, v, breakpoints, order)[0] + layers["output_bias"]
    step = max(BLOCK_CELLS // w.size, 64)
    for start in range(0, x.shape[1], step):
        hidden = w[..., None] * x[:, None, start : start + step] + b[..., None]
        for weight, bias in zip(layers["deep_weight"], layers["deep_bias"], strict=True):
            hidden = weight @ hidden.clip(min=0) + bias
        x[:, start : start + step] = (v[:, None] @ hidden.clip(min=0))[:, 0]
    return x + layers["output_bias"]
