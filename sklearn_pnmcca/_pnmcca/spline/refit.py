"""The linear part, for curves that are fixed, in passes that are linear in rows and columns.

For many columns, their covariance is never formed. The weights are sought in a subspace per
view, which starts from the sample's solution and grows by the residuals (Davidson's method).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.linalg import block_diag, orth

from ..._data.covariance import MANY_COLUMNS, Covariance, FactorCovariance, FullCovariance
from ..._io.rows import Rows
from ..._io.table import Table, add_fields
from ..._linalg import range_of, view_slices
from ..linear import LinearCCA
from .curves import SplineCurves
from .problem import TOL

MAX_PASSES = 20

Times = Callable[[Sequence[np.ndarray]], np.ndarray]  # the covariance times a basis per view


def weighted_columns(curves: SplineCurves, rows: Rows) -> np.ndarray:
    """The undistorted, adjusted columns of complete rows, whose products are their covariance."""
    columns = curves.adjusted(rows)[0]
    columns *= np.sqrt(rows.shares)[:, None]
    return columns


def products(columns: np.ndarray, bases: Sequence[np.ndarray]) -> np.ndarray:
    views = zip(view_slices([len(basis) for basis in bases]), bases, strict=True)
    return columns.T @ np.hstack([columns[:, span] @ basis for span, basis in views])


@dataclass
class Passes:
    """Sums over all the rows of a table, once `prepare` has completed and weighted them."""

    table: Table
    prepare: Callable[[Rows], tuple[Rows, list[int]]]

    def standardised(self, curves: SplineCurves) -> tuple[SplineCurves, float, list[int]]:
        """The curves standardised and adjusted on these rows; their number; the discordant ones."""
        gram, cross, squares, squared_weight, discordant = self.table.reduce(
            partial(_regression_sums, curves, self.prepare), add_fields
        )
        effects, weight = np.linalg.pinv(gram, 1e-13, hermitian=True) @ cross, gram[0, 0]
        variances, mean = (squares - (effects * cross).sum(axis=0)) / weight, cross[0] / weight
        effects[0] -= mean
        gain = np.where(variances > 1e-13, variances, np.inf) ** -0.5
        return curves.rescaled(mean, gain, effects), weight**2 / squared_weight, discordant

    def times(self, curves: SplineCurves, bases: Sequence[np.ndarray]) -> np.ndarray:
        total, weight = self.table.reduce(
            partial(_block_products, curves, self.prepare, bases), add_fields
        )
        return total / weight


def _regression_sums(curves: SplineCurves, prepare: Callable, block: Rows) -> tuple:
    rows, discordant = prepare(block)
    weights, columns = rows.relative_weights, curves.undistort(rows.cells)[0]
    basis = np.ones((len(weights), 1)) if rows.covariates is None else rows.covariates
    weighted = basis.T * weights
    squares = weights @ columns**2
    return weighted @ basis, weighted @ columns, squares, weights @ weights, discordant


def _block_products(
    curves: SplineCurves, prepare: Callable, bases: Sequence[np.ndarray], block: Rows
) -> tuple[np.ndarray, float]:
    rows = prepare(block)[0]
    weight = rows.relative_weights.sum()
    return weight * products(weighted_columns(curves, rows), bases), weight


class Subspace:
    """An orthonormal basis per view, and the covariance times each."""

    def __init__(self, times: Times, axes: Sequence[np.ndarray], weights: np.ndarray) -> None:
        """It spans the weights and the leading principal axes; or all, if columns are few."""
        self.times, self.spans = times, view_slices([len(each) for each in axes])
        self.is_whole, self.axes = len(weights) <= MANY_COLUMNS, axes
        self.bases = [np.eye(len(each)) for each in axes] if self.is_whole else self._with(weights)
        self.images = self._split(times(self.bases), self.bases)

    def best_weights(self, n_components: int, shrinkage: float) -> np.ndarray:
        loss = np.inf
        for _ in range(MAX_PASSES):
            bases, images = block_diag(*self.bases), np.hstack(self.images)
            sizes = [basis.shape[1] for basis in self.bases]
            ones = torch.ones(bases.shape[1], dtype=torch.float64)
            cca = LinearCCA.from_correlation(torch.from_numpy(bases.T @ images), ones, sizes)
            solution = cca.solve(n_components, shrinkage)
            weights, eigenvalues = bases @ solution.weights.numpy(), solution.eigenvalues.numpy()
            previous, loss = loss, np.log(eigenvalues).sum()
            if self.is_whole or previous - loss < TOL:
                break
            self._extend(self._residuals(weights, eigenvalues, shrinkage))
        return weights

    def covariance(self, weights: np.ndarray, n_rows: float) -> Covariance:
        """Nyström's approximation, which is exact on the principal axes and on the weights."""
        if self.is_whole:
            matrix = np.hstack(self.images)
            return FullCovariance.of((matrix + matrix.T) / 2, n_rows)
        kept = self._with(weights)
        images = np.hstack(self._images_of(kept))
        variances, axes = range_of(block_diag(*kept).T @ images)
        return FactorCovariance.of(images @ (axes / np.sqrt(variances)), n_rows)

    def _with(self, weights: np.ndarray) -> list[np.ndarray]:
        views = zip(self.axes, self.spans, strict=True)
        return [orth(np.hstack([axes, weights[span]])) for axes, span in views]

    def _images_of(self, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
        views = zip(self.images, self.bases, parts, strict=True)
        return [image @ (basis.T @ part) for image, basis, part in views]

    def _residuals(
        self, weights: np.ndarray, eigenvalues: np.ndarray, shrinkage: float
    ) -> list[np.ndarray]:
        images = self._images_of([weights[span] for span in self.spans])
        total, agreement = np.sum(images, axis=0), len(images) - 1 - eigenvalues
        return [
            total[span] - own[span] - agreement * (own[span] + shrinkage * weights[span])
            for span, own in zip(self.spans, images, strict=True)
        ]

    def _extend(self, directions: Sequence[np.ndarray]) -> None:
        pairs = zip(self.bases, directions, strict=True)
        new = [np.linalg.qr(np.hstack(pair)).Q[:, pair[0].shape[1] :] for pair in pairs]
        self.bases = list(map(np.hstack, zip(self.bases, new, strict=True)))
        images = self._split(self.times(new), new)
        self.images = list(map(np.hstack, zip(self.images, images, strict=True)))

    @staticmethod
    def _split(images: np.ndarray, bases: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [images[:, span] for span in view_slices([basis.shape[1] for basis in bases])]
