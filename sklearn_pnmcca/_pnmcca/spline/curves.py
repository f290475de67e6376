"""Spline curves, as a torch module for training and as arrays for use."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ..network import Curves
from . import _compiled
from ._compiled import frozen
from .basis import Basis


class SplineCurves(Curves):
    """State: knots (n_columns, n_intervals + 1), log_heights (n_columns, R), and the mean and
    inverse_scale (n_columns,) that standardise each curve; the latter is 0 for a constant column.
    pieces (n_columns, n_intervals, 4) holds the resulting cubics.
    """

    @classmethod
    def of(
        cls,
        basis: Basis,
        log_heights: np.ndarray,
        mean: np.ndarray,
        inverse_scale: np.ndarray,
        effects: np.ndarray | float = 0.0,
    ) -> Self:
        pieces = basis.curve_pieces(np.exp(log_heights))
        pieces[..., 0] -= mean[:, None]
        return cls(
            {
                "knots": np.array(basis.knots),
                "log_heights": log_heights,
                "mean": mean,
                "inverse_scale": inverse_scale,
                "pieces": pieces * inverse_scale[:, None, None],
                "effects": effects * inverse_scale,
            }
        )

    def rescaled(self, shift: np.ndarray, gain: np.ndarray, effects: np.ndarray) -> Self:
        """The curves (f - shift) * gain, where covariates have these `effects` on f - shift."""
        log_heights, scale = self.state["log_heights"], self.state["inverse_scale"]
        mean = self.state["mean"] + shift / np.where(scale > 0, scale, np.inf)
        basis = Basis(self.state["knots"], log_heights.shape[1])
        effects = effects[: len(self.state["effects"])] / np.where(scale > 0, scale, np.inf)
        return self.of(basis, log_heights, mean, scale * gain, effects)

    @property
    def ends(self) -> np.ndarray:
        low, high = self.state["knots"][:, [0, -1]].T
        return np.array([low, np.where(self.state["inverse_scale"] > 0, high, low)])

    def undistort(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        undistorted = _compiled.evaluate(block, self.state["knots"], self.state["pieces"])
        beyond = np.zeros_like(undistorted)
        ends = self.state["knots"][:, [0, -1]].T
        outside = (block < ends[0]) | (block > ends[1])
        if outside.any():
            at_ends = _compiled.evaluate(ends, self.state["knots"], self.state["pieces"])
            rows, columns = np.nonzero(outside)
            side = (block[rows, columns] > ends[1, columns]).astype(int)
            beyond[rows, columns] = undistorted[rows, columns] - at_ends[side, columns]
        return undistorted, beyond

    def distort(self, undistorted: np.ndarray) -> np.ndarray:
        knots, pieces = self.state["knots"], self.state["pieces"]
        levels = np.column_stack([pieces[:, :, 0], pieces[:, -1].sum(axis=1)])
        result = _compiled.invert(*map(frozen, (undistorted, knots, pieces, levels)))
        largest = np.finfo(float).max
        return np.where(
            self.state["inverse_scale"] > 0, result.clip(-largest, largest), knots[:, 0]
        )

    def to_module(self) -> nn.Module:
        log_heights = self.state["log_heights"]
        module = SplineLayer(Basis(self.state["knots"], log_heights.shape[1]), log_heights)
        module.mean = torch.tensor(self.state["mean"])
        module.inverse_scale = torch.tensor(self.state["inverse_scale"])
        return module


class SplineLayer(nn.Module):
    """f(x) = (sum of exp(log_heights) times the I-splines at x, less mean) times inverse_scale."""

    knots: Tensor
    pieces: Tensor
    mean: Tensor
    inverse_scale: Tensor

    def __init__(self, basis: Basis, log_heights: np.ndarray) -> None:
        super().__init__()
        self.log_heights = nn.Parameter(torch.tensor(log_heights))
        self.register_buffer("knots", torch.tensor(basis.knots))
        self.register_buffer("pieces", torch.tensor(basis.pieces))
        self.register_buffer("mean", torch.zeros(len(log_heights), dtype=torch.float64))
        self.register_buffer("inverse_scale", torch.ones(len(log_heights), dtype=torch.float64))

    def forward(self, X: Tensor) -> Tensor:
        indices, values = basis_values(X, self.knots, self.pieces)
        padding = self.knots.shape[1] + 1 - self.log_heights.shape[1]
        coefficients = nn.functional.pad(self.log_heights.exp().cumsum(1), (1, padding))
        picked = coefficients.gather(1, indices.flatten(1)).view_as(values)
        return ((picked * values).sum(2).T - self.mean) * self.inverse_scale


def basis_values(X: Tensor, knots: Tensor, pieces: Tensor) -> tuple[Tensor, Tensor]:
    """On any device: the indices and values, (n_columns, n_rows, 4), of the non-zero B-splines."""
    cells = X.T.to(knots.dtype).contiguous()
    first = torch.searchsorted(knots[:, 1:-1].contiguous(), cells, right=True)
    left = knots.gather(1, first)
    t = (cells - left) / (knots.gather(1, first + 1) - left)
    inside = t.clamp(0, 1)
    past = t - inside
    powers = [torch.ones_like(t), t, inside * (inside + 2 * past), inside**2 * (inside + 3 * past)]
    columns = torch.arange(len(knots), device=knots.device)[:, None]
    values = torch.einsum("mnjp,mnp->mnj", pieces[columns, first], torch.stack(powers, dim=2))
    return first[..., None] + torch.arange(4, device=knots.device), values
