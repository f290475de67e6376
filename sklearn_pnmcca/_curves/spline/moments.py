"""This module sums the products of all pairs of B-splines, in one pass over the rows.

The basis functions of a column's curve are `size` I-splines, which are cumulative sums of its
B-splines. The covariates' basis is their design matrix, which has n_basis columns.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..._data.covariates import least_squares
from ..._io.rows import Rows
from . import _compiled
from .basis import Basis

KERNEL_CELLS = 2**15  # cells per compiled call, so that the basis values stay in the cache
DEVICE_CELLS = 2**24  # entries of the design matrix that a GPU forms at a time


class Moments(NamedTuple):
    """Hold the weighted sums over rows that give the covariance of the basis functions.

    `products[a, b]` sums the outer products of the B-splines of columns a <= b. The B-splines of a
    column add up to 1, so their plain sums follow from these products.
    """

    products: np.ndarray  # (n_columns, n_columns, n_splines, n_splines); 0 where a > b
    weight: float  # the sum of the row weights
    squared_weight: float  # the sum of their squares
    with_covariates: np.ndarray  # (n_basis, n_columns, n_splines); n_basis may be 0
    covariate_gram: Any  # the weighted Gram matrix of the covariates' basis

    @property
    def n_rows(self) -> float:
        """Return Kish's effective sample size, which rescaling the row weights does not change."""
        return self.weight**2 / self.squared_weight

    def mean_and_covariance(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the I-splines' means, (n_columns, size), and their covariance matrix.

        The matrix has n_columns * size rows and columns.
        """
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
        return to_isplines(means, size).copy(), covariance.reshape(n_columns * size, -1)

    def explained(self, size: int) -> np.ndarray:
        """Return the part of the I-splines' covariance that the covariates explain."""
        sums = to_isplines(self.with_covariates, size).reshape(len(self.with_covariates), -1)
        # The first column of the covariates' basis is 1, so its sums serve to centre the rest.
        sums -= self.covariate_gram[:, [0]].toarray() * sums[0] / self.weight
        return sums.T @ least_squares(self.covariate_gram)(sums) / self.weight


def to_isplines(splines: np.ndarray, size: int) -> np.ndarray:
    """Convert sums over B-splines, along the last axis, into sums over I-splines."""
    return splines[..., size:0:-1].cumsum(axis=-1)[..., ::-1]


def measure(basis: Basis, rows: Rows, device: torch.device) -> Moments:
    """Return the weighted sums over these rows of the B-splines' products.

    The products are with each other, and with the covariates' basis if the rows carry one.
    """
    cells, weights = rows.cells, rows.relative_weights
    roots = None if rows.weights is None else np.sqrt(weights)
    n_columns, n_splines = len(basis.knots), basis.knots.shape[1] + 2
    products = np.zeros((n_columns, n_columns, n_splines, n_splines))
    gram = csr_array((0, 0)) if rows.basis is None else rows.basis.gram(weights).tocsr()
    with_covariates = np.zeros((gram.shape[0], n_columns, n_splines))
    is_cpu, step = device.type == "cpu", max(KERNEL_CELLS // n_columns, _compiled.TILE_ROWS)
    for start in range(0, len(cells), step) if is_cpu or rows.basis else ():
        tile = slice(start, start + step)
        first, values = basis.values(cells[tile])
        if rows.basis is not None:
            splines = _sparse_splines(first, values * weights[tile, None], n_splines)
            with_covariates += rows.basis[tile].sums(splines).reshape(with_covariates.shape)
        if is_cpu:
            scaled = values if roots is None else values * roots[tile, None]
            _compiled.add_products(first, scaled, products)
    if not is_cpu:
        products = torch_products(basis, cells, device, roots)
    return Moments(products, weights.sum(), weights @ weights, with_covariates, gram)


def _sparse_splines(first: np.ndarray, values: np.ndarray, n_splines: int) -> csr_array:
    """Arrange the result of `Basis.values` as a sparse (n_rows, n_columns * n_splines) matrix."""
    n_columns, n_rows = first.shape
    places = (first.T + n_splines * np.arange(n_columns))[..., None] + np.arange(4)
    parts = values.swapaxes(0, 1).ravel(), places.ravel(), 4 * n_columns * np.arange(n_rows + 1)
    return csr_array(parts, shape=(n_rows, n_columns * n_splines))


def torch_products(
    basis: Basis, rows: np.ndarray, device: torch.device, roots: np.ndarray | None = None
) -> np.ndarray:
    """Compute `Moments.products` on a GPU.

    There, a dense product over a chunk of rows is cheaper than scattered sums. `roots` are the
    square roots of the row weights.
    """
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


def basis_values(X: Tensor, knots: Tensor, pieces: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices and the values of the non-zero B-splines at each cell, on any device.

    `pieces` is `Basis.pieces`. Both results have shape (n_columns, n_rows, 4). Beyond the knots,
    the splines continue as lines.
    """
    cells = X.T.to(knots.dtype).contiguous()
    first = torch.searchsorted(knots[:, 1:-1].contiguous(), cells, right=True)
    left = knots.gather(1, first)
    width = knots.gather(1, first + 1) - left
    t = (cells - left) / width.where(width > 0, 1)  # close knots can coincide in float32
    inside = t.clamp(0, 1)
    past = t - inside
    powers = [torch.ones_like(t), t, inside * (inside + 2 * past), inside**2 * (inside + 3 * past)]
    columns = torch.arange(len(knots), device=knots.device)[:, None]
    values = torch.einsum("mnjp,mnp->mnj", pieces[columns, first], torch.stack(powers, dim=2))
    return first[..., None] + torch.arange(4, device=knots.device), values
