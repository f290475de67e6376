"""One hidden ReLU layer on one input, as a table of linear pieces.

Unit j adds ``v (w x + b)`` on one side of its breakpoint ``-b / w``. With the breakpoints sorted,
running sums give the slope and intercept of every piece, and a row costs log R in place of R.
Every array has one row per network: the units are (n_networks, R), and x is (n_networks, n_rows).
"""

from typing import Any

import torch
from torch import Tensor

from . import _compiled

COMPILED_DEVICES = {"cpu"}


def sorted_lookup(x: Tensor, w: Tensor, b: Tensor, v: Tensor) -> Tensor:
    """``sum_j v_j relu(w_j x + b_j)`` in float64, with the gradients of the dense sum."""
    return _SortedLookup.apply(x.contiguous(), w.contiguous(), b.contiguous(), v.contiguous())


class _SortedLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, b: Tensor, v: Tensor) -> Tensor:
        # With w = 0 the breakpoint is infinite, on the side that keeps the unit always on or off.
        breakpoints = b.div(w).neg_().nan_to_num_()
        if x.device.type in COMPILED_DEVICES:
            arrays = [each.detach().numpy() for each in (x, w, b, v, breakpoints)]
            ctx.order = arrays[-1].argsort(axis=1)
            *outputs, ctx.piece = _compiled.evaluate(*arrays, ctx.order)
            values, slope = map(torch.from_numpy, outputs)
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
            sums = torch.from_numpy(_compiled.sum_where_on(*arrays, ctx.order, ctx.piece))
        else:
            sums = sum_where_on(gradient, x, w, ctx.order, ctx.piece)
        with_x, alone = sums.unbind()
        to_x = gradient * slope if ctx.needs_input_grad[0] else None
        return to_x, v * with_x, v * alone, (w * with_x).addcmul_(b, alone)


def evaluate(
    x: Tensor, w: Tensor, b: Tensor, v: Tensor, breakpoints: Tensor, order: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's value, slope and piece; `order` sorts the breakpoints."""
    lines, points_left = torch.stack([w, b]) * v, w.signbit()
    leftmost = (lines * points_left).sum(dim=2, keepdim=True)
    changes = torch.where(points_left, -lines, lines).gather(2, order.expand_as(lines))
    slopes, intercepts = torch.cat([leftmost, changes], dim=2).cumsum(dim=2)
    piece = torch.searchsorted(breakpoints.gather(1, order), x)
    slope = slopes.gather(1, piece)
    return intercepts.gather(1, piece) + slope * x, slope, piece


def sum_where_on(gradient: Tensor, x: Tensor, w: Tensor, order: Tensor, piece: Tensor) -> Tensor:
    """Per unit, the sums of ``gradient * x`` and of ``gradient`` over the rows where it is on."""
    terms = torch.stack([gradient * x, gradient])
    running = terms.new_zeros(2, len(w), w.shape[1] + 1)
    running.scatter_add_(2, piece.expand_as(terms), terms).cumsum_(dim=2)
    left = running.new_empty(2, *w.shape)
    left.scatter_(2, order.expand_as(left), running[..., :-1])
    return torch.where(w.signbit(), left, running[..., -1:] - left)
