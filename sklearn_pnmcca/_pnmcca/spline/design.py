"""The units at every cell of some rows, as a linear operator that is never written out."""

import numpy as np
import torch
from torch import Tensor

from . import _compiled
from .basis import Basis


class Design:
    """Holds each cell's interval and its position t in it. The cells lie within the knots."""

    def __init__(self, basis: Basis, rows: np.ndarray, device: torch.device) -> None:
        self.shape, self.size, self.device = rows.shape[::-1], basis.size, device
        located = _compiled.locate(_compiled.frozen(rows), basis.knots)
        self._intervals, self._positions = (torch.from_numpy(each).to(device) for each in located)
        self._pieces = torch.tensor(basis.pieces, device=device)

    def curves(self, heights: Tensor, means: Tensor) -> Tensor:
        """(n_columns, n_rows): the curves with these heights, less `means`."""
        coefficients = heights.new_zeros(len(heights), self._pieces.shape[1] + 3)
        coefficients[:, 1 : self.size + 1] = heights.cumsum(1)
        cubics = ((coefficients - means).unfold(1, 4, 1)[..., None] * self._pieces).sum(2)
        if not cubics.is_cpu:
            return torch_cubics(self._intervals, self._positions, cubics)
        arrays = (each.numpy() for each in (self._intervals, self._positions, cubics))
        return torch.from_numpy(_compiled.cubics(*arrays))

    def unit_sums(self, cells: Tensor) -> Tensor:
        """(n_columns, size): each I-spline times its column of `cells`, summed over the rows."""
        local = (self._pieces * self._power_sums(cells)[:, :, None]).sum(3)
        n_columns, n_intervals = local.shape[:2]
        sums = local.new_zeros(n_columns, n_intervals + 3)
        for j in range(4):
            sums[:, j : j + n_intervals] += local[..., j]
        return self._to_isplines(sums)

    def own_products(self, shares: Tensor) -> Tensor:
        """(n_columns, size, size): weighted sums of products of each column's own I-splines."""
        t = self._positions
        sums = torch.cat(
            [self._power_sums(shares.expand_as(t)), self._power_sums(shares * t**4)], dim=2
        )
        local = self._pieces @ sums[..., :7].unfold(2, 4, 1) @ self._pieces.mT
        n_columns, n_intervals = local.shape[:2]
        products = local.new_zeros(n_columns, n_intervals + 3, n_intervals + 3)
        for i in range(4):
            for j in range(4):
                products[:, i:, j:].diagonal(0, 1, 2)[:, :n_intervals].add_(local[..., i, j])
        return self._to_isplines(self._to_isplines(products).mT)

    def _power_sums(self, cells: Tensor) -> Tensor:
        n_intervals = self._pieces.shape[1]
        if not cells.is_cpu:
            return torch_power_sums(self._intervals, self._positions, cells, n_intervals)
        arrays = (each.contiguous().numpy() for each in (self._intervals, self._positions, cells))
        return torch.from_numpy(_compiled.power_sums(*arrays, n_intervals))

    def _to_isplines(self, splines: Tensor) -> Tensor:
        return splines[..., 1 : self.size + 1].flip(-1).cumsum(-1).flip(-1)


def torch_cubics(intervals: Tensor, t: Tensor, coefficients: Tensor) -> Tensor:
    """`_compiled.cubics` on any device."""
    c0, c1, c2, c3 = (part.gather(1, intervals.long()) for part in coefficients.unbind(2))
    return ((c3 * t + c2) * t + c1) * t + c0


def torch_power_sums(intervals: Tensor, t: Tensor, cells: Tensor, n_intervals: int) -> Tensor:
    """`_compiled.power_sums` on any device."""
    zeros, index = t.new_zeros(len(t), n_intervals), intervals.long()
    return torch.stack([zeros.scatter_add(1, index, cells * t**power) for power in range(4)], 2)
