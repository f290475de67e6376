"""One hidden ReLU layer on one input, as a table of linear pieces.

Unit j adds ``v (w x + b)`` on one side of its breakpoint ``-b / w``. With the breakpoints sorted,
running sums give the slope and intercept of every piece, and a row costs log R in place of R.
Every array has one row per network: the units are (n_networks, R), and x is (n_networks, n_rows).
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Pieces(NamedTuple):
    breakpoints: Tensor  # (n_networks, R), rising
    order: Tensor  # the unit that each breakpoint belongs to
    slopes: Tensor  # (n_networks, R + 1)
    intercepts: Tensor


def tabulate_pieces(w: Tensor, b: Tensor, v: Tensor) -> Pieces:
    """The pieces of ``sum_j v_j relu(w_j x + b_j)``."""
    # With w = 0 the breakpoint is infinite, on the side that keeps the unit always on or off.
    breakpoints, order = (-b / w).nan_to_num_().sort(dim=1)
    lines = torch.stack([w, b]).mul_(v)
    direction = torch.ones_like(w).copysign_(w)
    leftmost = (lines * direction.clamp(max=0)).sum(dim=2, keepdim=True).neg_()
    changes = lines.mul_(direction).gather(2, order.expand_as(lines))
    slopes, intercepts = torch.cat([leftmost, changes], dim=2).cumsum_(dim=2)
    return Pieces(breakpoints, order, slopes, intercepts)


class _SortedLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, b: Tensor, v: Tensor) -> Tensor:
        pieces = tabulate_pieces(w, b, v)
        piece = torch.searchsorted(pieces.breakpoints, x)
        slope = pieces.slopes.gather(1, piece)
        ctx.save_for_backward(x, w, b, v, pieces.order, piece, slope)
        return pieces.intercepts.gather(1, piece).addcmul_(slope, x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, w, b, v, order, piece, slope = ctx.saved_tensors
        # A unit needs two sums over the rows where it is on: of gradient * x, and of gradient.
        terms = torch.stack([gradient * x, gradient])
        running = terms.new_zeros(2, len(w), w.shape[1] + 1)
        running.scatter_add_(2, piece.expand_as(terms), terms).cumsum_(dim=2)
        left = running.new_empty(2, *w.shape)
        left.scatter_(2, order.expand_as(left), running[..., :-1])
        direction = torch.ones_like(w).copysign_(w)
        on = (running[..., -1:] * direction.clamp(min=0)).addcmul_(left, direction, value=-1)
        to_x = gradient * slope if ctx.needs_input_grad[0] else None
        return to_x, v * on[0], v * on[1], (w * on[0]).addcmul_(b, on[1])


def sorted_lookup(x: Tensor, w: Tensor, b: Tensor, v: Tensor) -> Tensor:
    """``sum_j v_j relu(w_j x + b_j)``, with the values and gradients of the dense sum."""
    return _SortedLookup.apply(x.contiguous(), w, b, v)
