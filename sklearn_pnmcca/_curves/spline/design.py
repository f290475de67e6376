"""This module applies the design matrix of the spline basis functions without ever forming it.

A curve's `heights` are its coefficients on the basis functions. `weights`,
(n_columns, n_components), are the views' linear maps, and `views` gives each column's view.
"""

from functools import cached_property

import numpy as np
import torch

from . import _cells, _compiled
from .basis import Basis


class Design:
    """Represent the basis functions at every cell of some rows, as a linear operator.

    It stores each cell's interval between knots, and its position t in that interval. Only `curves`
    allows for cells beyond the knots. Embeddings and residuals are (n_views, n_components, n_rows).
    """

    def __init__(self, basis: Basis, rows: np.ndarray) -> None:
        self.basis, self.located = basis, _compiled.locate(_compiled.frozen(rows), basis.knots)

    def curves(self, heights: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Return the curves with these heights, (n_columns, n_rows).

        The basis functions are first centred by their `means`.
        """
        return _compiled.cubics(*self.located, _cells.to_cubics(self.basis.pieces, heights, means))

    def embed(
        self, heights: np.ndarray, means: np.ndarray, weights: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        """Return each view's embedding of the centred curves with these heights."""
        return self._embed(_cells.to_cubics(self.basis.pieces, heights, means), weights, views)

    def pull_back(
        self, residuals: np.ndarray, weights: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        """Apply the transpose of `embed`, without its centring, to the views' residuals.

        A column's residual is its view's residuals times its `weights`, summed over the components.
        The result, (n_columns, size), sums that times each basis function over the rows.
        """
        sums = self._power_sums(residuals, weights, views)
        return _cells.to_ispline_sums(self.basis.pieces, sums, self.basis.size)

    def basis_sums(self, cells: np.ndarray) -> np.ndarray:
        """Sum each basis function times `cells` over the rows, with shape (n_columns, size).

        `cells` is (n_columns, n_rows), or (1, n_rows) to use the same values for every column.
        """
        return _cells.to_ispline_sums(self.basis.pieces, self._own_sums(cells), self.basis.size)

    def own_products(self, shares: np.ndarray) -> np.ndarray:
        """Return the weighted Gram matrix of each column's own basis functions.

        `shares` holds the row weights. The result is (n_columns, size, size).
        """
        higher = np.square(np.square(self.located[1])) * shares
        sums = np.dstack([self._own_sums(shares[None]), self._own_sums(higher)])
        return _cells.own_products(self.basis.pieces, sums, self.basis.size)

    def _own_sums(self, cells: np.ndarray) -> np.ndarray:
        """Sum `cells` times 1, t, t² and t³ over the rows in each interval of each column."""
        n_columns = len(self.basis.knots)
        weights, views = np.ones((n_columns, 1)), np.arange(n_columns) % len(cells)
        return self._power_sums(np.ascontiguousarray(cells[:, None]), weights, views)

    @cached_property
    def _by_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, per column, the rows sorted by interval, and where each interval starts."""
        return _cells.by_interval(self.located[0], self.basis.pieces.shape[1])

    def _embed(self, cubics: np.ndarray, weights: np.ndarray, views: np.ndarray) -> np.ndarray:
        """Return each view's embedding of the curves that have these cubics in their intervals."""
        return _cells.embed_cubics(*self.located, cubics, weights, views)

    def _power_sums(
        self, residuals: np.ndarray, weights: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        """Sum each column's residual times 1, t, t² and t³ within each of its intervals."""
        return _cells.power_sums(*self._by_interval, self.located[1], residuals, weights, views)


class TorchDesign(Design):
    """This design runs `_embed` and `_power_sums` on a GPU, as conjugate gradients repeat them."""

    def __init__(self, basis: Basis, rows: np.ndarray, device: torch.device) -> None:
        super().__init__(basis, rows)
        intervals, self._t = (torch.tensor(each, device=device) for each in self.located)
        self._intervals = intervals.long()

    def _embed(self, cubics: np.ndarray, weights: np.ndarray, views: np.ndarray) -> np.ndarray:
        t, parts = self._t, self._t.new_tensor(cubics).unbind(2)
        c0, c1, c2, c3 = (part.gather(1, self._intervals) for part in parts)
        is_in = views[:, None, None] == np.arange(views[-1] + 1)[:, None]
        by_view = t.new_tensor(is_in * weights[:, None]).flatten(1)
        embeddings = by_view.T @ (((c3 * t + c2) * t + c1) * t + c0)
        return embeddings.view(-1, weights.shape[1], t.shape[1]).cpu().numpy()

    def _power_sums(
        self, residuals: np.ndarray, weights: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        t, index = self._t, torch.tensor(views, device=self._t.device)
        pairs = zip(t.new_tensor(weights).T, t.new_tensor(residuals).unbind(1), strict=True)
        cells = sum(weight[:, None] * residual[index] for weight, residual in pairs)
        zeros = t.new_zeros(self.basis.pieces.shape[:2])
        sums = [zeros.scatter_add(1, self._intervals, cells * t**power) for power in range(4)]
        return torch.stack(sums, 2).cpu().numpy()
