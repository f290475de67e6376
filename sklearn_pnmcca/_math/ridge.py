"""Weighted ridge regression of many targets, with a penalty for each block of features.

A penalty is the inverse of a prior variance, in units of the noise's. Those are estimated by
MacKay's fixed-point updates of the marginal likelihood, which need only sums over the rows.
scikit-learn's `RidgeCV` has one penalty for all features, and takes neither sums nor gaps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from numpy.linalg import multi_dot
from scipy.linalg import cho_solve
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri
from scipy.sparse.linalg import LinearOperator, cg

from .._utils.persistence import saved
from .linalg import observed_means, principal_axes, range_of

BLOCK_UPDATES, COLUMN_UPDATES = 2, 2
POOLING = 2  # the degrees of freedom with which a column's variance is pulled to its block's
LEAST_FREEDOM = 0.05  # a block with fewer degrees of freedom is dropped
CLEAR_DEVIANCE = 9  # three standard errors
FILLING_STEPS = 8  # of conjugate gradients, per update
WIDEST_PRIMAL = 1.5  # features per row; the dual form must multiply them out for every update
MANY_TARGETS = 200  # beyond which the slopes of a wide table may be of low rank
SIGNAL_TO_NOISE = np.logspace(-2, 10, 25)  # where the search for a block's first variance looks
LEAST_NOISE = 1e-11  # as a share of a target's variance; less would be lost in rounding


@saved("Ridge")
class Ridge:
    """A fitted linear function of some features."""

    centre: np.ndarray
    slopes: list[np.ndarray]  # as a product, if that is smaller
    intercept: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return reduce(np.matmul, self.slopes, features - self.centre) + self.intercept

    def then(self, matrix: np.ndarray, shift: np.ndarray | float = 0.0) -> "Ridge":
        """Return the function that multiplies this one's outputs by `matrix` and adds `shift`."""
        slopes = multi_dot([*self.slopes, matrix])
        return Ridge(self.centre, [slopes], self.intercept @ matrix + shift)

    def beside(self, other: "Ridge") -> "Ridge":
        """Add the outputs of a function that reads the first few of this one's features."""
        own, added = (reduce(np.matmul, each.slopes) for each in (self, other))
        slopes = np.hstack([own, np.pad(added, [(0, len(own) - len(added)), (0, 0)])])
        return Ridge(self.centre, [slopes], np.r_[self.intercept, other(self.centre[: len(added)])])


class Blocks(NamedTuple):
    """How the features share their penalties. Each field has an entry per feature."""

    block: np.ndarray
    column: np.ndarray  # the features of one column of a block may differ from the rest of it
    scale: np.ndarray  # the prior deviation within its block; NaN if it is to be standardised
    start: np.ndarray  # a factor on the variance from which the updates start

    @classmethod
    def single(cls, n_features: int) -> Self:
        """Give standardised features one penalty."""
        zeros = np.zeros(n_features, dtype=int)
        return cls(zeros, zeros, np.full(n_features, np.nan), np.ones(n_features))


@dataclass
class LeastSquares:
    """Centred sums over weighted rows, whose weights add up to their effective number."""

    centre: np.ndarray  # of the features
    mean: np.ndarray  # of the targets
    n_rows: np.ndarray  # per target
    cross: np.ndarray  # (n_features, n_targets)
    squares: np.ndarray  # of the targets
    gram: np.ndarray | None  # of the features; None if they far outnumber the rows
    rows: "_Rows | None" = None
    design_effect: float = 1.0  # how many rows tell as much as one independent row would

    @classmethod
    def of(cls, features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> "LeastSquares":
        """Set up the problem from rows in memory. The targets may have gaps."""
        weights, gaps = weights * (weights.sum() / (weights @ weights)), np.isnan(targets)
        centre, roots = weights @ features / weights.sum(), np.sqrt(weights)[:, None]
        centred, n_rows = features - centre, weights @ ~gaps
        centred *= roots
        means = observed_means(targets, weights)
        rows = _Rows(centred, roots, roots * np.where(gaps, means, targets), gaps)
        return rows.problem(centre, n_rows, _gram_if_cheaper(centred))

    @staticmethod
    def sums_of(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the products of 1, the weights, the features and the targets, for `from_sums`."""
        roots = np.sqrt(weights)[:, None]
        joined = np.hstack([roots, roots**2, features * roots, targets * roots])
        return joined.T @ joined

    @classmethod
    def from_sums(cls, sums: np.ndarray, n_targets: int) -> Self:
        """Set up the problem from the total of `sums_of` over blocks of rows."""
        total, means = sums[0, 0], sums[0, 2:] / sums[0, 0]
        products = (sums[2:, 2:] - total * np.outer(means, means)) * (total / sums[1, 1])
        features, targets = slice(-n_targets), slice(-n_targets, None)
        return cls(
            means[features],
            means[targets],
            np.full(n_targets, total**2 / sums[1, 1]),
            products[features, targets],
            products.diagonal()[targets],
            products[features, features],
        )

    def on_first(self, count: int) -> "LeastSquares":
        """Return the problem with only so many features."""
        rows = self.rows and self.rows._replace(features=self.rows.features[:, :count])
        gram = None if self.gram is None else self.gram[:count, :count]
        if gram is None and rows is not None:
            gram = _gram_if_cheaper(rows.features)
        return replace(
            self, centre=self.centre[:count], cross=self.cross[:count], gram=gram, rows=rows
        )

    @property
    def feature_squares(self) -> np.ndarray:
        if self.gram is not None:
            return self.gram.diagonal()
        assert self.rows is not None
        return np.einsum("ij,ij->j", self.rows.features, self.rows.features)


class _Rows(NamedTuple):
    features: np.ndarray  # centred, and times the roots
    roots: np.ndarray  # (n_rows, 1), of the weights
    targets: np.ndarray  # times the roots, and with a guess in each gap
    gaps: np.ndarray

    def centred(self, targets: np.ndarray) -> np.ndarray:
        return targets - self.roots * (self.roots.T @ targets) / (self.roots**2).sum()

    def problem(
        self, centre: np.ndarray, n_rows: np.ndarray, gram: np.ndarray | None
    ) -> LeastSquares:
        mean = self.roots[:, 0] @ self.targets / (self.roots**2).sum()
        centred = self.centred(self.targets)
        cross, squares = self.features.T @ centred, (centred**2).sum(axis=0)
        return LeastSquares(centre, mean, n_rows, cross, squares, gram, self)


class RidgePath:
    """The regressions under given prior variances, for any common factor on their penalties.

    With far more features than rows, they are solved in the dual form.
    """

    def __init__(self, problem: LeastSquares, variances: np.ndarray) -> None:
        self.problem, self.variances = problem, variances
        self._used = used = np.flatnonzero(variances > 1e-200)
        if problem.gram is not None:
            self._matrix = (
                problem.gram if len(used) == len(variances) else problem.gram[used].take(used, 1)
            )
            self._deviations, self._penalties = np.ones(len(used)), 1 / variances[used]
            self._dual = None
        else:
            assert problem.rows is not None
            self._deviations = np.sqrt(variances[used])
            self._dual = problem.rows.features.take(used, 1) * self._deviations
            self._matrix, self._penalties = self._dual @ self._dual.T, np.ones(len(self._dual))
        self._root = self._cholesky(1.0)
        if problem.rows is not None and problem.rows.gaps.any():
            self.problem = self._with_gaps_filled(problem.rows)

    @classmethod
    def fit(cls, problem: LeastSquares, blocks: Blocks) -> "RidgePath":
        """Estimate the prior variances: first each block's, and then each column's around that.

        Each update moves a column further from its block. A few strong columns favour many updates,
        and many weak ones none, so the updates stop well short of convergence.
        """
        block = np.unique(blocks.block, return_inverse=True)[1]
        column = np.unique(block + (block.max() + 1) * blocks.column, return_inverse=True)[1]
        most = 1 / (LEAST_NOISE * problem.feature_squares.clip(min=1e-200))
        path = cls(problem, _first_variances(problem, blocks, block))
        relevance, n_targets = np.ones(len(block)), np.count_nonzero(problem.squares)
        for step in range(BLOCK_UPDATES + COLUMN_UPDATES):
            signal, freedom = path._signal_and_freedom()
            gain = _totals(signal, block) / _totals(freedom, block).clip(min=1e-300)
            variances = path.variances * gain * (_totals(signal, block) > LEAST_FREEDOM)
            if step >= BLOCK_UPDATES:
                own = n_targets * _totals(signal, column) * relevance / gain.clip(min=1e-300)
                updated = (own + POOLING) / (n_targets * _totals(freedom, column) + POOLING)
                variances, relevance = variances * updated / relevance, updated
            path = cls(path.problem, np.minimum(variances, most))
        return path

    def project(self, features: np.ndarray) -> np.ndarray:
        """Return what `solve` must be multiplied by to predict these rows, about the mean."""
        scaled = (features - self.problem.centre)[:, self._used] * self._deviations
        return scaled if self._dual is None else scaled @ self._dual.T

    def solve(self, factors: np.ndarray | float) -> np.ndarray:
        """Solve with the penalties multiplied by one factor, or by one for each target."""
        right = self._right_side(self.problem)
        solution = np.empty(right.shape)
        for factor in set(np.ravel(factors).tolist()) if len(right) else ():
            root = self._root if factor == 1 else self._cholesky(factor)
            chosen = np.equal(factors, factor) if np.ndim(factors) else slice(None)
            solution[:, chosen] = dpotrs(root, right[:, chosen], lower=True)[0]
        return solution

    def predict(self, features: np.ndarray, factors: np.ndarray | float) -> np.ndarray:
        return self.project(features) @ self.solve(factors) + self.problem.mean

    def ridge(self, factors: np.ndarray | float) -> Ridge:
        solution, rows, back = self.solve(factors), self.problem.rows, []
        if rows is not None and solution.shape[1] > max(len(rows.targets), MANY_TARGETS):
            solution, *back = self._of_low_rank(solution, rows.centred(rows.targets))
        if self._dual is not None:
            solution = self._dual.T @ solution
        slopes = np.zeros((len(self.variances), solution.shape[1]))
        slopes[self._used] = solution * self._deviations[:, None]
        return Ridge(self.problem.centre, [slopes, *back], self.problem.mean)

    def noise(self) -> np.ndarray:
        """Return the variance that the regression leaves of each target."""
        problem = self.problem
        products = (self.solve(1.0) * self._right_side(problem)).sum(axis=0)
        left = problem.squares - products if self._dual is None else products
        return np.maximum(left, LEAST_NOISE * problem.squares) / (problem.n_rows - 1).clip(min=1)

    def preconditioner(self, growth: float, factor: float) -> Callable[[np.ndarray], np.ndarray]:
        """Return the inverse of the penalised Gram matrix of `growth` times as many such rows."""
        root, deviations = self._cholesky(factor / growth), self._deviations[:, None]

        def solve(right: np.ndarray) -> np.ndarray:
            scaled, result = right[self._used] * deviations, np.zeros(right.shape)
            if self._dual is None:
                result[self._used] = (
                    cho_solve((root, True), scaled, check_finite=False) * deviations / growth
                )
            else:
                explained = self._dual.T @ cho_solve(
                    (root, True), self._dual @ scaled, check_finite=False
                )
                result[self._used] = (scaled - explained) * deviations / factor
            return result

        return solve

    def _of_low_rank(self, solution: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
        """Factor it on those axes of the targets that have twice the variance that noise could.

        If the targets outnumber the rows, their slopes would otherwise be the bulk of a model.
        """
        deviations = np.sqrt(self.noise() + 1e-300)
        _, squares, axes = principal_axes(targets / deviations)
        axes = axes[:, : max(np.sum(squares > 2 * np.sqrt(targets.shape).sum() ** 2), 1)]
        return [solution / deviations @ axes, axes.T * deviations]

    def _right_side(self, problem: LeastSquares) -> np.ndarray:
        if self._dual is None:
            return problem.cross[self._used] * self._deviations[:, None]
        assert problem.rows is not None
        return problem.rows.centred(problem.rows.targets)

    def _cholesky(self, penalty: float) -> np.ndarray:
        """Rounding error in the matrix must not outweigh the penalty."""
        ridged = self._matrix.copy()
        rounding = 1e-14 * (ridged.diagonal() / self._penalties).sum()
        ridged.flat[:: len(ridged) + 1] += (penalty + rounding) * self._penalties
        return dpotrf(ridged.T, lower=True, clean=True, overwrite_a=True)[0]

    def _signal_and_freedom(self) -> np.ndarray:
        """Return each feature's squared slope, over its prior variance, and degrees of freedom."""
        found = np.zeros((2, len(self.variances)))
        if not len(self._used):
            return found
        slopes, inverse = self.solve(1.0), dtrtri(self._root, lower=True)[0]
        if self._dual is None:
            freedom = 1 - np.einsum("ij,ij->j", inverse, inverse) * self._penalties
            slopes = slopes * np.sqrt(self._penalties)[:, None]
        else:
            whitened = dtrmm(1.0, inverse, self._dual.T, side=1, lower=1, trans_a=1)
            freedom, slopes = np.einsum("ij,ij->i", whitened, whitened), self._dual.T @ slopes
        noise = self.noise() * self.problem.design_effect
        signal = slopes**2 @ (1 / np.where(noise > 0, noise, np.inf))
        found[:, self._used] = signal / max(np.count_nonzero(noise), 1), freedom.clip(min=0)
        return found

    def _with_gaps_filled(self, rows: _Rows) -> LeastSquares:
        """Fill the targets' gaps so that they leave no residual, and so have no say in the fit."""
        scaled = rows.features[:, self._used] * self._deviations

        def residuals(targets: np.ndarray) -> np.ndarray:
            centred = rows.centred(targets)
            if self._dual is not None:
                return cho_solve((self._root, True), centred, check_finite=False)[rows.gaps]
            slopes = cho_solve((self._root, True), scaled.T @ centred, check_finite=False)
            return (centred - scaled @ slopes)[rows.gaps]

        def in_gaps(values: np.ndarray) -> np.ndarray:
            targets = np.zeros(rows.gaps.shape)
            targets[rows.gaps] = values
            return targets

        shape = (rows.gaps.sum(),) * 2
        operator = LinearOperator(shape, lambda values: residuals(in_gaps(values)), dtype=float)
        step = cg(operator, -residuals(rows.targets), rtol=0.01, maxiter=FILLING_STEPS)[0]
        filled, old = rows._replace(targets=rows.targets + in_gaps(step)), self.problem
        new = filled.problem(old.centre, old.n_rows, old.gram)
        return replace(new, design_effect=old.design_effect)


def _gram_if_cheaper(features: np.ndarray) -> np.ndarray | None:
    """Return the features' Gram matrix, or None if the dual form is cheaper to solve."""
    return features.T @ features if features.shape[1] <= WIDEST_PRIMAL * len(features) else None


def _totals(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return, for each entry, the sum of all those with its label."""
    return np.bincount(labels, values)[labels]


def _first_variances(problem: LeastSquares, blocks: Blocks, block: np.ndarray) -> np.ndarray:
    """Let the blocks together explain as much as the noise does, or a linear one more if it can.

    The updates find only a local optimum. From a low start they would miss a signal that lies along
    the faint directions of a block, as it does in spectra.
    """
    squares, n_rows, scales = problem.feature_squares, problem.n_rows.max(), blocks.scale
    varies = squares > 1e-14 * n_rows * (problem.centre**2 + 1e-10)
    variances = np.where(np.isnan(scales), 1 / np.where(varies, squares, 1), scales**2) * varies
    variances *= n_rows / _totals(variances * squares, block).clip(min=1e-300)
    ratios = np.full(block.max() + 1, 1 / (block.max() + 1) / problem.design_effect)
    deviances = np.full(len(ratios), np.inf)
    for each in np.unique(block[np.isnan(scales) & varies]):
        ratio, deviances[each] = _best_ratio(problem, variances * (block == each))
        ratios[each] = max(ratios[each], ratio)
    # No feature starts low if its block is clearly likelier than the others that read its column.
    rivals = np.full(blocks.column.max() + 2, np.inf)
    np.minimum.at(rivals, blocks.column, np.where(blocks.start < 1, np.inf, deviances[block]))
    is_earned = deviances[block] + CLEAR_DEVIANCE < rivals[blocks.column]
    return variances * ratios[block] * np.where(is_earned, 1, blocks.start)


def _best_ratio(problem: LeastSquares, variances: np.ndarray) -> tuple[float, float]:
    """Return the least factor on a block's variances that is about the best, and the deviance."""
    used = np.flatnonzero(variances)
    deviations = np.sqrt(variances[used])
    if problem.gram is not None:
        values, axes = range_of(problem.gram[np.ix_(used, used)] * np.outer(deviations, deviations))
        explained = (axes.T @ (problem.cross[used] * deviations[:, None])) ** 2 / values[:, None]
    else:
        assert problem.rows is not None
        scores, values, _ = principal_axes(problem.rows.features[:, used] * deviations)
        explained = (scores.T @ problem.rows.centred(problem.rows.targets)) ** 2
    signal = SIGNAL_TO_NOISE[:, None] * values
    left = 1 - (signal / (1 + signal)) @ (explained / problem.squares.clip(min=1e-300))
    misfit = (problem.n_rows / problem.design_effect - 1) * np.log(left.clip(min=LEAST_NOISE))
    deviance = np.log1p(signal).sum(axis=1) + misfit.mean(axis=1)
    return float(SIGNAL_TO_NOISE[np.argmax(deviance < deviance.min() + 2)]), deviance.min()
