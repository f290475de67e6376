"""The one pass over the rows: sums of products of B-splines, which add over blocks."""

from typing import NamedTuple

import numpy as np
import torch

from ..._io.rows import Rows
from ..._linalg import range_of
from . import _compiled
from .basis import Basis
from .curves import basis_values

KERNEL_CELLS = 2**15  # per call, so that the basis values stay in the cache
DEVICE_CELLS = 2**24


class Moments(NamedTuple):
    """`products[a, b]` sums the outer products of the B-splines of columns a <= b.

    The B-splines of a column add up to 1, so their sums follow from it.
    """

    products: np.ndarray  # (n_columns, n_columns, n_splines, n_splines); 0 where a > b
    weight: float  # summed over the rows
    squared_weight: float
    with_covariates: np.ndarray  # (n_columns, n_splines, n_basis); n_basis may be 0
    covariate_products: np.ndarray  # (n_basis, n_basis)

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

    def covariate_regression(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The I-splines' covariance with a white form of the covariates' basis, (n_columns, size,
        rank); and the map from that form to the basis, (rank, n_basis).
        """
        basis_mean = self.covariate_products[0] / self.weight  # its first column is 1
        sums = to_isplines(self.with_covariates.mT, size).mT / self.weight
        variances, axes = range_of(self.covariate_products / self.weight)
        whitener = axes / np.sqrt(variances)
        return (sums - sums[..., :1] * basis_mean) @ whitener, whitener.T


def to_isplines(splines: np.ndarray, size: int) -> np.ndarray:
    return splines[..., size:0:-1].cumsum(axis=-1)[..., ::-1]


def measure(basis: Basis, rows: Rows, device: torch.device) -> Moments:
    cells, weights = rows.cells, rows.relative_weights
    roots = None if rows.weights is None else np.sqrt(weights)
    covariates = np.empty((len(cells), 0)) if rows.covariates is None else rows.covariates
    covariates = covariates * np.sqrt(weights)[:, None]
    n_columns, n_splines = len(basis.knots), basis.knots.shape[1] + 2
    products = np.zeros((n_columns, n_columns, n_splines, n_splines))
    with_covariates = np.zeros((n_columns, n_splines, covariates.shape[1]))
    is_cpu, step = device.type == "cpu", max(KERNEL_CELLS // n_columns, _compiled.TILE_ROWS)
    for start in range(0, len(cells), step) if is_cpu or covariates.size else ():
        first, values = basis.values(cells[start : start + step])
        if roots is not None:
            values *= roots[start : start + step, None]
        if is_cpu:
            _compiled.add_products(first, values, products)
        if covariates.size:
            _compiled.add_sums_with(
                first, values, covariates[start : start + step], with_covariates
            )
    if not is_cpu:
        products = torch_products(basis, cells, device, roots)
    squares = covariates.T @ covariates
    return Moments(products, weights.sum(), weights @ weights, with_covariates, squares)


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
