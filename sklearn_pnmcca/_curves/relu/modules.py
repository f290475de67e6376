"""This module defines the torch layers of the ReLU network: an encoder and a decoder per column.

A network with one input and one layer of R hidden units is piecewise linear. Hidden unit j adds ``v
(w x + b)`` on one side of its breakpoint ``-b / w``. With the breakpoints sorted, running sums give
the slope and intercept of every piece, and a row costs log R in place of R. Every array has one row
per network: w, b and v are (n_networks, R), and x is (n_networks, n_rows).
"""

from typing import Any

import torch
from torch import Tensor, nn

from ..._math.linalg import LARGEST
from . import curves as on_arrays
from .curves import BLOCK_CELLS, Layers, ReluCurves

COMPILED_DEVICES = {"cpu"}  # the devices on which the compiled look-up is used


class ColumnNetworks(nn.Module):
    """Apply one ReLU network per column to inputs of shape (n_columns, n_rows)."""

    def __init__(self, layers: Layers) -> None:
        super().__init__()

        def parameter(name: str) -> nn.Parameter:
            return nn.Parameter(torch.tensor(layers[name], dtype=torch.float64))

        self.first_weight, self.first_bias = parameter("first_weight"), parameter("first_bias")
        self.output_weight, self.output_bias = parameter("output_weight"), parameter("output_bias")
        self.is_deep = "deep_weight" in layers
        if self.is_deep:
            self.deep_weight, self.deep_bias = parameter("deep_weight"), parameter("deep_bias")

    def forward(self, x: Tensor) -> Tensor:
        n_rows = max(BLOCK_CELLS // (self.first_weight.numel() if self.is_deep else len(x)), 64)
        if x.shape[1] <= n_rows:
            return self._forward_block(x)
        return torch.cat([self._forward_block(block) for block in x.split(n_rows, dim=1)], dim=1)

    def _forward_block(self, x: Tensor) -> Tensor:
        """Apply the networks to a chunk of rows that is small enough to process at once."""
        if not self.is_deep:
            total = sorted_lookup(x, self.first_weight, self.first_bias, self.output_weight)
            return total + self.output_bias
        hidden = torch.addcmul(self.first_bias[..., None], self.first_weight[..., None], x[:, None])
        for weight, bias in zip(self.deep_weight, self.deep_bias, strict=True):
            hidden = torch.baddbmm(bias, weight, hidden.relu())
        return (self.output_weight[:, None] @ hidden.relu())[:, 0] + self.output_bias


class ColumnAutoencoders(nn.Module):
    """Hold each column's encoder f, and the decoder that inverts it.

    The forward pass maps rows in their original units to f(x). A NaN stays NaN, and a value so
    large that it could overflow is clipped.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, curves: ReluCurves) -> None:
        super().__init__()
        self.register_buffer("centre", torch.tensor(curves.centre))
        self.register_buffer("scale", torch.tensor(curves.scale))
        self.encoders = ColumnNetworks(curves.encoders)
        self.decoders = ColumnNetworks(curves.decoders)

    def forward(self, X: Tensor) -> Tensor:
        largest = min(LARGEST, torch.finfo(self.scale.dtype).max ** 0.5)
        return self.encoders(((X - self.centre) / self.scale).clamp(-largest, largest).T).T


def sorted_lookup(x: Tensor, w: Tensor, b: Tensor, v: Tensor) -> Tensor:
    """Return ``sum_j v_j relu(w_j x + b_j)`` by look-up, with the gradients of the dense sum."""
    return _SortedLookup.apply(x.contiguous(), w.contiguous(), b.contiguous(), v.contiguous())


class _SortedLookup(torch.autograd.Function):
    """This autograd function evaluates one-layer networks by a look-up of their linear pieces."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, b: Tensor, v: Tensor) -> Tensor:
        # With w = 0 the breakpoint is infinite, on the side that keeps the unit always on or off.
        breakpoints = b.div(w).neg_().nan_to_num_()
        if x.device.type in COMPILED_DEVICES:
            arrays = [each.detach().numpy() for each in (x, w, b, v, breakpoints)]
            ctx.order = arrays[-1].argsort(axis=1)
            *outputs, ctx.piece = on_arrays.look_up(*arrays, ctx.order)
            values, slope = (torch.from_numpy(each).to(x.dtype) for each in outputs)
        else:
            ctx.order = breakpoints.argsort(dim=1)
            values, slope, ctx.piece = evaluate(x, w, b, v, breakpoints, ctx.order)
        ctx.save_for_backward(x, w, b, v, slope)
        return values

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, w, b, v, slope = ctx.saved_tensors
        if x.device.type in COMPILED_DEVICES:
            arrays = [each.detach().numpy() for each in (gradient.contiguous(), x, w)]
            sums = torch.from_numpy(on_arrays.sum_where_on(*arrays, ctx.order, ctx.piece)).to(
                x.dtype
            )
        else:
            sums = sum_where_on(gradient, x, w, ctx.order, ctx.piece)
        with_x, alone = sums.unbind()
        to_x = gradient * slope if ctx.needs_input_grad[0] else None
        return to_x, v * with_x, v * alone, (w * with_x).addcmul_(b, alone)


def evaluate(
    x: Tensor, w: Tensor, b: Tensor, v: Tensor, breakpoints: Tensor, order: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the value, the slope and the index of the linear piece at each cell of x.

    `order` holds the indices that sort each network's breakpoints.
    """
    lines, points_left = torch.stack([w, b]) * v, w.signbit()
    leftmost = (lines * points_left).sum(dim=2, keepdim=True)
    changes = torch.where(points_left, -lines, lines).gather(2, order.expand_as(lines))
    slopes, intercepts = torch.cat([leftmost, changes], dim=2).cumsum(dim=2)
    piece = torch.searchsorted(breakpoints.gather(1, order), x)
    slope = slopes.gather(1, piece)
    return intercepts.gather(1, piece) + slope * x, slope, piece


def sum_where_on(gradient: Tensor, x: Tensor, w: Tensor, order: Tensor, piece: Tensor) -> Tensor:
    """Sum ``gradient * x`` and ``gradient`` over the rows where each hidden unit is active.

    `order` is as in `evaluate`, and `piece` is the index that it returns. The result is
    (2, n_networks, R).
    """
    terms = torch.stack([gradient * x, gradient])
    running = terms.new_zeros(2, len(w), w.shape[1] + 1)
    running.scatter_add_(2, piece.expand_as(terms), terms).cumsum_(dim=2)
    left = running.new_empty(2, *w.shape)
    left.scatter_(2, order.expand_as(left), running[..., :-1])
    return torch.where(w.signbit(), left, running[..., -1:] - left)
