"""The one pass over the rows: sums of products of B-splines, which add over blocks."""

from typing import NamedTuple

import numpy as np
import torch

from . import _compiled
from .basis import Basis
from .curves import basis_values
from .rows import WeightedRows

KERNEL_CELLS = 2**15  # per call, so that the basis values stay in the cache
DEVICE_CELLS = 2**24


class Moments(NamedTuple):
    """`products[a, b]` sums the outer products of the B-splines of columns a <= b.

    The B-splines of a column add up to 1, so their sums follow from it.
    """

    products: np.ndarray  # (n_columns, n_columns, n_splines, n_splines); 0 where a > b
    weight: float  # summed over the rows
    squared_weight: float

    def plus(self, other: "Moments") -> "Moments":
        return Moments(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[operator]

    @property
    def n_rows(self) -> float:
        """Kish's effective number, which the scale of the weights does not change."""
        return self.weight**2 / self.squared_weight

    def mean_and_covariance(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The I-splines' means, (n_columns, size), and their covariance, (n_ramps, n_ramps)."""
        n_columns = len(self.products)
        own = np.arange(n_columns)
        means = self.products[own, own].sum(axis=2) / self.weight
        covariance = np.empty((n_columns, size, n_columns, size))
        for column, products in enumerate(self.products):
            # Centring the small B-spline sums first keeps the digits of rare tails.
            centred = (
                products[column:] / self.weight - means[column, :, None] * means[column:, None]
            )
            isplines = to_isplines(to_isplines(centred, size).mT, size)
            covariance[column:, :, column] = isplines
            covariance[column, :, column:] = isplines.transpose(2, 0, 1)
        return to_isplines(means, size), covariance.reshape(n_columns * size, -1)


def to_isplines(splines: np.ndarray, size: int) -> np.ndarray:
    return splines[..., size:0:-1].cumsum(axis=-1)[..., ::-1]


def measure(basis: Basis, rows: WeightedRows, device: torch.device) -> Moments:
    cells, weights = rows
    roots = None if weights is None else np.sqrt(weights)
    if device.type == "cpu":
        products = _compiled_products(basis, cells, roots)
    else:
        products = torch_products(basis, cells, device, roots)
    if weights is None:
        return Moments(products, len(cells), len(cells))
    return Moments(products, weights.sum(), weights @ weights)


def _compiled_products(basis: Basis, rows: np.ndarray, roots: np.ndarray | None) -> np.ndarray:
    n_columns, n_splines = len(basis.knots), basis.knots.shape[1] + 2
    products = np.zeros((n_columns, n_columns, n_splines, n_splines))
    step = max(KERNEL_CELLS // n_columns, _compiled.TILE_ROWS)
    for start in range(0, len(rows), step):
        first, values = basis.values(rows[start : start + step])
        if roots is not None:
            values *= roots[start : start + step, None]
        _compiled.add_products(first, values, products)
    return products


def torch_products(
    basis: Basis, rows: np.ndarray, device: torch.device, roots: np.ndarray | None = None
) -> np.ndarray:
    """For a GPU, where a dense product of a slab of rows is cheaper than scattered sums."""
    knots, pieces = (torch.tensor(array, device=device) for array in (basis.knots, basis.pieces))
    n_columns, n_splines = len(knots), knots.shape[1] + 2
    total = knots.new_zeros(n_columns * n_splines, n_columns * n_splines)
    step = max(DEVICE_CELLS // len(total), 1)
    for start in range(0, len(rows), step):
        slab = torch.tensor(rows[start : start + step], device=device)
        design = knots.new_zeros(n_columns, len(slab), n_splines)
        design.scatter_(2, *basis_values(slab, knots, pieces))
        design = design.transpose(0, 1).flatten(1)
        if roots is not None:
            design *= design.new_tensor(roots[start : start + step, None])
        total.addmm_(design.T, design)
    products = total.view(n_columns, n_splines, n_columns, n_splines).permute(1, 3, 0, 2).triu()
    return products.permute(2, 3, 0, 1).contiguous().cpu().numpy()
