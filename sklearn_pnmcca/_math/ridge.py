"""This module fits weighted ridge regressions of many targets, with a penalty per feature block.

A block is a group of features that share a penalty, and `weights` always weight the rows. A penalty
is the inverse of a prior variance, measured in units of the noise variance. The prior variances are
estimated by MacKay's fixed-point updates of the marginal likelihood, which need only sums over the
rows. scikit-learn's `RidgeCV` would not do: it has one penalty for all features, and takes neither
sums nor missing targets (gaps).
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
from .linalg import observed_means, positive_eigenpairs, principal_axes

# MacKay's updates go on past the fewest while each lowers the noise variance by this factor.
FEWEST_UPDATES, MOST_UPDATES, NOISE_FALL = 2, 8, 1.25
POOLING = 2  # the degrees of freedom with which a column's variance is shrunk to its block's
# A block's signal is the sum of its squared slopes, each over its prior variance. At convergence
# that equals its degrees of freedom. The block is dropped if both are at most this.
LEAST_SIGNAL = 0.05
CLEAR_DEVIANCE = 9  # the least clear difference in deviance: three standard errors, squared
FILLING_STEPS = 8  # the conjugate gradient steps that fill the targets' gaps, per update
# The primal form is used up to this many features per row. It is more than 1 because the dual form
# must multiply out its matrix again at every update.
WIDEST_PRIMAL = 1.5
MANY_TARGETS = 200  # with more targets than this and than rows, the slopes are of low rank
SIGNAL_TO_NOISE = np.logspace(-2, 10, 25)  # the grid searched for a block's starting variance
LEAST_NOISE = 1e-11  # the least noise, as a share of a target's variance; less is rounding error


@saved("Ridge")
class Ridge:
    """Hold a fitted linear function of some features."""

    centre: np.ndarray
    slopes: list[np.ndarray]  # the slope matrix, or smaller matrices whose product it is
    intercept: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return reduce(np.matmul, self.slopes, features - self.centre) + self.intercept

    def then(self, matrix: np.ndarray, shift: np.ndarray | float = 0.0) -> "Ridge":
        """Return the function that multiplies this one's outputs by `matrix` and adds `shift`."""
        slopes = multi_dot([*self.slopes, matrix])
        return Ridge(self.centre, [slopes], self.intercept @ matrix + shift)

    def beside(self, other: "Ridge") -> "Ridge":
        """Return the function whose outputs are this one's, followed by those of `other`.

        `other` reads only the first few of this function's features.
        """
        own, added = (reduce(np.matmul, each.slopes) for each in (self, other))
        slopes = np.hstack([own, np.pad(added, [(0, len(own) - len(added)), (0, 0)])])
        return Ridge(self.centre, [slopes], np.r_[self.intercept, other(self.centre[: len(added)])])


class Blocks(NamedTuple):
    """Describe how the features share their penalties. Each field has an entry per feature."""

    block: np.ndarray  # a label; the features with one label share a prior variance
    column: np.ndarray  # a label for the source column, whose variance may depart from the block's
    scale: np.ndarray  # the relative prior standard deviation; NaN to standardise the feature
    start: np.ndarray  # a multiplier of the prior variance from which the updates start

    @classmethod
    def single(cls, n_features: int) -> Self:
        """Return one block, in which all features are standardised and share one penalty."""
        zeros = np.zeros(n_features, dtype=int)
        return cls(zeros, zeros, np.full(n_features, np.nan), np.ones(n_features))


@dataclass
class LeastSquares:
    """Hold the centred sums of squares and products of a weighted least squares problem.

    The weights are scaled to add up to the effective number of rows.
    """

    centre: np.ndarray  # the features' means
    mean: np.ndarray  # the targets' means
    n_rows: np.ndarray  # each target's effective number of rows
    cross: np.ndarray  # (n_features, n_targets), the sums of products
    squares: np.ndarray  # the targets' sums of squares
    gram: np.ndarray | None  # the features' Gram matrix; None if they far outnumber the rows
    rows: "_Rows | None" = None
    design_effect: float = 1.0  # the number of rows that are worth one independent row

    @classmethod
    def of(cls, features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> "LeastSquares":
        """Set up the problem from rows in memory.

        The targets may have gaps. Each is filled with its target's mean here, and `RidgePath`
        refills it with a fitted value.
        """
        weights, gaps = weights * (weights.sum() / (weights @ weights)), np.isnan(targets)
        centre, roots = weights @ features / weights.sum(), np.sqrt(weights)[:, None]
        centred, n_rows = features - centre, weights @ ~gaps
        centred *= roots
        means = observed_means(targets, weights)
        rows = _Rows(centred, roots, roots * np.where(gaps, means, targets), gaps)
        return rows.problem(centre, n_rows, _gram_if_cheaper(centred))

    @staticmethod
    def sums_of(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sums of products over these rows, as `from_sums` takes them.

        The variables are, in order, a constant, the square root of the row's weight, the features
        and the targets. The second gives the sum of the squared weights, for the effective number
        of rows.
        """
        roots = np.sqrt(weights)[:, None]
        joined = np.hstack([roots, roots**2, features * roots, targets * roots])
        return joined.T @ joined

    @classmethod
    def from_sums(cls, sums: np.ndarray, n_targets: int) -> Self:
        """Set up the problem from the total of `sums_of` over chunks of rows."""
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
        """Return the problem with only the first `count` features."""
        rows = self.rows and self.rows._replace(features=self.rows.features[:, :count])
        gram = None if self.gram is None else self.gram[:count, :count]
        if gram is None and rows is not None:
            gram = _gram_if_cheaper(rows.features)
        return replace(
            self, centre=self.centre[:count], cross=self.cross[:count], gram=gram, rows=rows
        )

    @property
    def feature_squares(self) -> np.ndarray:
        """Return each feature's centred, weighted sum of squares."""
        if self.gram is not None:
            return self.gram.diagonal()
        assert self.rows is not None
        return np.einsum("ij,ij->j", self.rows.features, self.rows.features)


class _Rows(NamedTuple):
    """Hold a problem's rows, which the dual form and the filling of gaps need."""

    features: np.ndarray  # centred, and multiplied by `roots`
    roots: np.ndarray  # (n_rows, 1), the square roots of the weights
    targets: np.ndarray  # multiplied by `roots`, with an imputed value in each gap
    gaps: np.ndarray

    def centred(self, targets: np.ndarray) -> np.ndarray:
        """Return `targets` less their weighted means; both are multiplied by `roots`."""
        return targets - self.roots * (self.roots.T @ targets) / (self.roots**2).sum()

    def problem(
        self, centre: np.ndarray, n_rows: np.ndarray, gram: np.ndarray | None
    ) -> LeastSquares:
        """Return the least squares problem of these rows, with their gaps as now imputed."""
        mean = self.roots[:, 0] @ self.targets / (self.roots**2).sum()
        centred = self.centred(self.targets)
        cross, squares = self.features.T @ centred, (centred**2).sum(axis=0)
        return LeastSquares(centre, mean, n_rows, cross, squares, gram, self)


class RidgePath:
    """Solve ridge regressions under given prior variances, with any multiple of the penalties.

    `variances` has one entry per feature, and a feature whose entry is 0 is left out. The arguments
    `factor` and `factors` multiply all the penalties. With far more features than rows, the
    regressions are solved in the dual form.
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
        """Return the path under prior variances that are estimated from the data.

        Each block's variance is estimated first, and then each column's around that. Each update
        moves a column further from its block. A few strong columns favour many updates, and many
        weak ones favour none, so the updates stop as soon as the noise no longer falls fast. A
        block is dropped once neither its signal nor its degrees of freedom exceed `LEAST_SIGNAL`.
        The variances are capped so that no penalty vanishes.
        """
        block = np.unique(blocks.block, return_inverse=True)[1]
        column = np.unique(block + (block.max() + 1) * blocks.column, return_inverse=True)[1]
        most = 1 / (LEAST_NOISE * problem.feature_squares.clip(min=1e-200))
        path = cls(problem, _first_variances(problem, blocks, block))
        relevance, n_targets = np.ones(len(block)), np.count_nonzero(problem.squares)
        log_noise = path._mean_log_noise()
        for by_column in False, True:
            for count in range(1, MOST_UPDATES + 1):
                signal, freedom = path._signal_and_freedom()
                of_block = _totals(signal, block), _totals(freedom, block)
                gain = of_block[0] / of_block[1].clip(min=1e-300)
                variances = path.variances * gain * (np.maximum(*of_block) > LEAST_SIGNAL)
                if by_column:
                    own = n_targets * _totals(signal, column) * relevance / gain.clip(min=1e-300)
                    updated = (own + POOLING) / (n_targets * _totals(freedom, column) + POOLING)
                    variances, relevance = variances * updated / relevance, updated
                path = cls(path.problem, np.minimum(variances, most))
                before, log_noise = log_noise, path._mean_log_noise()
                if count >= FEWEST_UPDATES and before - log_noise < np.log(NOISE_FALL):
                    break
        return path

    def project(self, features: np.ndarray) -> np.ndarray:
        """Return the matrix that, times `solve`'s result, predicts these rows less the mean."""
        scaled = (features - self.problem.centre)[:, self._used] * self._deviations
        return scaled if self._dual is None else scaled @ self._dual.T

    def solve(self, factors: np.ndarray | float) -> np.ndarray:
        """Return the primal or dual coefficients, with the penalties multiplied by `factors`.

        There is one multiplier for all targets, or one for each.
        """
        right = self._right_side(self.problem)
        solution = np.empty(right.shape)
        for factor in set(np.ravel(factors).tolist()) if len(right) else ():
            root = self._root if factor == 1 else self._cholesky(factor)
            chosen = np.equal(factors, factor) if np.ndim(factors) else slice(None)
            solution[:, chosen] = dpotrs(root, right[:, chosen], lower=True)[0]
        return solution

    def predict(self, features: np.ndarray, factors: np.ndarray | float) -> np.ndarray:
        """Return the predicted targets, with the penalties multiplied by `factors`."""
        return self.project(features) @ self.solve(factors) + self.problem.mean

    def ridge(self, factors: np.ndarray | float) -> Ridge:
        """Return the fitted linear function, with the penalties multiplied by `factors`.

        If the rows are in memory, and the targets outnumber both them and `MANY_TARGETS`, the
        slopes are reduced to low rank.
        """
        solution, rows, back = self.solve(factors), self.problem.rows, []
        if rows is not None and solution.shape[1] > max(len(rows.targets), MANY_TARGETS):
            solution, *back = self._of_low_rank(solution, rows.centred(rows.targets))
        if self._dual is not None:
            solution = self._dual.T @ solution
        slopes = np.zeros((len(self.variances), solution.shape[1]))
        slopes[self._used] = solution * self._deviations[:, None]
        return Ridge(self.problem.centre, [slopes, *back], self.problem.mean)

    def noise(self) -> np.ndarray:
        """Return each target's noise variance, estimated from its penalised sum of squares.

        That sum is taken to be at least `LEAST_NOISE` times the target's own sum of squares.
        """
        problem = self.problem
        products = (self.solve(1.0) * self._right_side(problem)).sum(axis=0)
        left = problem.squares - products if self._dual is None else products
        return np.maximum(left, LEAST_NOISE * problem.squares) / (problem.n_rows - 1).clip(min=1)

    def preconditioner(self, growth: float, factor: float) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that multiplies by the inverse of a penalised Gram matrix.

        The matrix is that of `growth` times as many rows like these, with the penalties multiplied
        by `factor`.
        """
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
        """Return two matrices whose product is `solution` on the targets' leading principal axes.

        An axis is kept if it has twice the variance that noise alone could give, and the first
        always is. If the targets outnumber the rows, their slopes would otherwise be the bulk of a
        fitted model.
        """
        deviations = np.sqrt(self.noise() + 1e-300)
        _, squares, axes = principal_axes(targets / deviations)
        axes = axes[:, : max(np.sum(squares > 2 * np.sqrt(targets.shape).sum() ** 2), 1)]
        return [solution / deviations @ axes, axes.T * deviations]

    def _right_side(self, problem: LeastSquares) -> np.ndarray:
        """Return the right-hand side of the primal or the dual system, with a column per target."""
        if self._dual is None:
            return problem.cross[self._used] * self._deviations[:, None]
        assert problem.rows is not None
        return problem.rows.centred(problem.rows.targets)

    def _cholesky(self, penalty: float) -> np.ndarray:
        """Return the lower Cholesky factor of the system, with the penalties times `penalty`.

        A little more is added, so that rounding error in the matrix cannot outweigh the penalty.
        """
        ridged = self._matrix.copy()
        rounding = 1e-14 * (ridged.diagonal() / self._penalties).sum()
        ridged.flat[:: len(ridged) + 1] += (penalty + rounding) * self._penalties
        return dpotrf(ridged.T, lower=True, clean=True, overwrite_a=True)[0]

    def _mean_log_noise(self) -> float:
        return float(np.log(self.noise() + 1e-300).mean())

    def _signal_and_freedom(self) -> np.ndarray:
        """Return each feature's signal and degrees of freedom, which MacKay's update compares.

        The signal is the squared slope over its prior variance, in units of the noise variance,
        averaged over the targets.
        """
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
        """Return the problem with the targets' gaps imputed by their own fitted values.

        The gaps then leave no residual, and so have no weight in the fit.
        """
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
    """Return the prior variances from which the updates start.

    `block` numbers each feature's block from 0. The blocks together start by explaining as much as
    the noise does. A block of standardised features starts higher if its own marginal likelihood
    favours that. The updates find only a local optimum, and from a low start they would miss a
    signal that lies along a block's directions of low variance, as it does in spectra. Last, the
    variances are multiplied by `blocks.start`, unless the data clearly favour the feature's block.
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
    # A low start is waived for a feature whose block has a clearly higher marginal likelihood than
    # the other blocks that read its column.
    rivals = np.full(blocks.column.max() + 2, np.inf)
    np.minimum.at(rivals, blocks.column, np.where(blocks.start < 1, np.inf, deviances[block]))
    is_likelier = deviances[block] + CLEAR_DEVIANCE < rivals[blocks.column]
    return variances * ratios[block] * np.where(is_likelier, 1, blocks.start)


def _best_ratio(problem: LeastSquares, variances: np.ndarray) -> tuple[float, float]:
    """Return a multiplier of one block's `variances`, and the least deviance of that block alone.

    The deviance is -2 times the log marginal likelihood, up to a constant, averaged over the
    targets. The multiplier is the smallest in `SIGNAL_TO_NOISE` whose deviance is within 2 of the
    least.
    """
    used = np.flatnonzero(variances)
    deviations = np.sqrt(variances[used])
    if problem.gram is not None:
        values, axes = positive_eigenpairs(
            problem.gram[np.ix_(used, used)] * np.outer(deviations, deviations)
        )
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
