"""The basis's covariance, applied through the rows, with steps by conjugate gradients."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..._data.covariates import Adjustment
from ..._io.rows import Rows
from ..._plan import Plan
from ..linear import LinearCCA
from . import _compiled
from ._product import curvature_times
from .basis import Basis
from .loss import BasisCovariance, Iterate

MAX_CONJUGATE_STEPS, ROUGH_SHARE = 60, 5  # a rough step makes do with a fifth
RESIDUAL_REDUCTION = 0.15


class Design:
    """The units at every cell of some rows, as a linear operator that is never written out.

    It holds each cell's interval and its position t in it. The cells lie within the knots.
    """

    def __init__(self, basis: Basis, rows: np.ndarray, device: torch.device) -> None:
        self.shape, self.size, self.device = rows.shape[::-1], basis.size, device
        located = _compiled.locate(_compiled.frozen(rows), basis.knots)
        self._intervals, self._positions = (torch.from_numpy(each).to(device) for each in located)
        self._pieces = torch.tensor(basis.pieces, device=device)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return tuple(each.numpy() for each in (self._intervals, self._positions, self._pieces))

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


class MatrixFreeCovariance(BasisCovariance):
    """Its `columns` are the centred curves at the rows, times the root of each row's share."""

    def __init__(
        self, basis: Basis, rows: Rows, widths: Sequence[int], device: torch.device, plan: Plan
    ) -> None:
        self.widths, self._design = list(widths), Design(basis, rows.cells, device)
        self._shares = torch.tensor(rows.shares, device=device)
        self._roots, self.n_rows = self._shares.sqrt(), 1 / self._shares.square().sum().item()
        self.means = self._design.unit_sums(self._shares.expand(self._design.shape))
        self._adjustment, self._plan = rows.basis and Adjustment(rows), plan

    def columns(self, heights: Tensor) -> Tensor:
        columns = self._design.curves(heights, (self.means * heights).sum(1, keepdim=True))
        if self._adjustment is not None:
            columns -= columns.new_tensor(self._adjustment.fitted(columns.cpu().numpy().T).T)
        return columns.mul_(self._roots)

    def linear_cca(self, columns: Tensor, heights: Tensor, n_components: int) -> LinearCCA:
        ranges = heights.sum(1)
        return LinearCCA.from_columns(columns, ranges, self.widths, n_components, self._plan)

    def gradient(self, iterate: Iterate, ridge: float) -> Tensor:
        weights, eigenvalues = iterate.solution.weights, iterate.solution.eigenvalues
        scaled_weights, n_views = iterate.weights_over_eigenvalues, len(self.widths)
        embeddings = self._embed(weights, iterate.columns)
        residuals = (n_views - eigenvalues[:, None]) * embeddings - embeddings.sum(0)
        own = ridge * (scaled_weights * weights) @ (n_views - 1 - eigenvalues)
        return self._pull_back(iterate, scaled_weights, residuals, own[:, None] * iterate.columns)

    def step_solver(
        self, iterate: Iterate, ridge: float, is_rough: bool
    ) -> Callable[[Tensor, Tensor], Tensor | None]:
        weights, heights, n_views = iterate.solution.weights, iterate.heights, len(self.widths)
        scaled_weights = iterate.weights_over_eigenvalues
        others = iterate.solution.other_directions()
        own_ridge = (n_views - 1) * ridge
        importance = (scaled_weights * weights).sum(1, keepdim=True)
        column_views = iterate.columns.split(self.widths)

        def disagreement(embeddings: Tensor) -> Tensor:
            return n_views * embeddings - embeddings.sum(0)

        def curvature(direction: Tensor) -> Tensor:
            change = self.columns(heights * direction)
            residuals = disagreement(self._embed(weights, change))
            # Take out what a change of B can make up for.
            coupled = torch.cat([a @ b.T for a, b in zip(column_views, residuals, strict=True)])
            coupled += own_ridge * torch.linalg.vecdot(change, iterate.columns)[:, None] * weights
            offset = others @ (others.T @ coupled)
            residuals -= disagreement(self._embed(offset, iterate.columns))
            own = change.mul_(own_ridge * importance)
            own.addcmul_(
                iterate.columns, (scaled_weights * offset).sum(1, keepdim=True), value=-own_ridge
            )
            product = self._pull_back(iterate, scaled_weights, residuals, own)
            return iterate.penalty.add_curvature_times(product, direction)

        times = curvature
        if heights.is_cpu and self._adjustment is None:
            tensors = iterate.columns, weights, scaled_weights, others
            design = *self._design.arrays, self.means.contiguous().numpy(), self._roots.numpy()
            views = np.arange(n_views).repeat(self.widths)
            fixed = design, views, *(each.contiguous().numpy() for each in tensors), own_ridge
            room = np.empty(iterate.columns.shape)

            def times(direction: Tensor) -> Tensor:
                product = curvature_times((heights * direction).contiguous().numpy(), *fixed, room)
                return iterate.penalty.add_curvature_times(
                    heights * torch.from_numpy(product), direction
                )

        def solve(gradient: Tensor, damping: Tensor) -> Tensor | None:
            # Each column's own block of the matrix serves as the preconditioner.
            scaled = heights * ((n_views - 1) * (1 + ridge) * importance).sqrt()
            blocks = (self._own_covariances * scaled[:, None]).mul_(scaled[..., None])
            iterate.penalty.add_curvature(blocks).diagonal(0, 1, 2).add_(damping)
            factors, failed = torch.linalg.cholesky_ex(blocks)
            if failed.any():
                return None
            identity = torch.eye(blocks.shape[1], dtype=blocks.dtype, device=blocks.device)
            roots = torch.linalg.solve_triangular(factors, identity, upper=False)
            inverses = roots.mT @ roots
            return _conjugate_gradients(
                lambda direction: times(direction).addcmul_(direction, damping),
                lambda residual: (inverses * residual[:, None]).sum(2),
                gradient,
                MAX_CONJUGATE_STEPS // (ROUGH_SHARE if is_rough else 1),
            )

        return solve

    @cached_property
    def _own_covariances(self) -> Tensor:
        return self._design.own_products(self._shares) - self.means[:, None] * self.means[..., None]

    def _embed(self, weights: Tensor, columns: Tensor) -> Tensor:
        """(n_views, n_components, n_rows)"""
        views = zip(weights.split(self.widths), columns.split(self.widths), strict=True)
        return torch.stack([part.T @ view for part, view in views])

    def _pull_back(
        self, iterate: Iterate, weights: Tensor, residuals: Tensor, cells: Tensor
    ) -> Tensor:
        """The covariance of each scaled unit with `cells` plus its view's weighted residuals."""
        views = zip(cells.split(self.widths), weights.split(self.widths), residuals, strict=True)
        for part, view_weights, residual in views:
            part.addmm_(view_weights, residual)
        return iterate.heights * self._design.unit_sums(cells.mul_(self._roots))


def _conjugate_gradients(
    multiply: Callable[[Tensor], Tensor],
    precondition: Callable[[Tensor], Tensor],
    target: Tensor,
    n_steps: int,
) -> Tensor:
    solution, residual = torch.zeros_like(target), target.clone()
    direction = precondition(residual)
    size = initial = (residual * direction).sum().item()
    for _ in range(n_steps):
        product = multiply(direction)
        curvature = (direction * product).sum().item()
        if curvature <= 0:
            break
        solution.add_(direction, alpha=size / curvature)
        residual.sub_(product, alpha=size / curvature)
        preconditioned = precondition(residual)
        previous, size = size, (residual * preconditioned).sum().item()
        if size <= RESIDUAL_REDUCTION**2 * initial:
            break
        direction = preconditioned.add_(direction, alpha=size / previous)
    return solution
