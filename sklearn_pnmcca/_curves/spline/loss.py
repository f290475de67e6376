"""This module defines the spline network's loss, as a function of the log heights a alone.

Column m's curve is f_m(x) = Σ_j exp(a_mj) I_mj(x), where the basis functions I are I-splines, and
the coefficients exp(a_mj) are called heights. The views' linear maps B, or weights w, are solved
for. Let C be the covariance of the curves, with its diagonal times 1 + shrinkage; C_d its
within-view blocks; and L = Q C_d - C for Q views. Then, for D components,

    L w_k = λ_k C_d w_k,   w_k' C_d w_k = 1,   for the D smallest λ_k,

    loss(a) = Σ_k log λ_k + penalty(a).

With two views, λ_k is 1 minus a canonical correlation. The logarithm has the same exact solution as
the sum of Lyu and Fu, and gets there in far fewer steps. `penalty.py` writes out the second term.
As w_k is stationary, its own change drops out of the gradient. With E_mn the multiplier of
cov(f_m, f_n) in C_d, and F_mn that in L,

    ∂ log λ_k / ∂ a_mj = 2 exp(a_mj) w_km / λ_k · Σ_n (F_mn - λ_k E_mn) w_kn cov(I_mj, f_n).

So the rows enter only through the covariance of the basis functions. The gradients and curvatures
in the code are half those of the loss.

If the components belong to different sets of views, the first term is summed over those sets that
lie within no other.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._math.cca import JITTER, LinearCCA, LinearSolution
from ..._math.sharing import Sharing, shared_weights
from .penalty import LocalPenalty, Penalty

FIXED_DAMPING = 1e20  # a damping so large that a fixed column's curve takes no step


@dataclass
class Iterate:
    """Hold the curves, their linear CCA and their penalty at one value of the log heights.

    The loss is computed only when it is asked for, since untrained curves never need it.
    """

    objective: "Objective"
    log_heights: np.ndarray
    heights: np.ndarray
    columns: np.ndarray  # the curves' values f(x), in the form that their BasisCovariance keeps
    cca: LinearCCA
    penalty: LocalPenalty

    @cached_property
    def solutions(self) -> list[LinearSolution]:
        """Return one linear CCA solution for each set of views that shares a component.

        A set that lies within another such set is left out.
        """
        sets, ridge = self.objective.sharing.largest_sets, self.objective.shrinkage
        return [self.cca.solve(count, ridge, views) for views, count in sets]

    @cached_property
    def eigenvalues(self) -> np.ndarray:
        """Return the eigenvalues λ of all the `solutions`, in one array."""
        return np.concatenate([each.eigenvalues for each in self.solutions])

    @cached_property
    def loss(self) -> float:
        """Return the sum of the log eigenvalues, plus the penalty."""
        return float(np.log(self.eigenvalues).sum()) + self.penalty.value

    @cached_property
    def on_axes(self) -> np.ndarray:
        """Return the components' weights in the coordinates that `cca` uses for each view.

        Those are the standardised columns, or fewer orthonormal axes if the view is wide.
        """
        sharing = self.objective.sharing
        return shared_weights(self.cca, sharing, self.objective.shrinkage, sharing.start)

    @property
    def standardised_weights(self) -> np.ndarray:
        """Return the components' weights on the curves, once those have unit variance."""
        return self.cca.to_columns(self.on_axes[:, : self.objective.sharing.n_components], True)


class BasisCovariance(ABC):
    """Represent the covariance of the basis functions over some rows, by its action on curves.

    Any covariates are regressed out of the basis functions first, which makes the covariance a
    Schur complement.
    """

    widths: Sequence[int]
    n_rows: float  # the effective sample size, if the rows are weighted
    means: np.ndarray  # (n_columns, size): the means of the basis functions

    @abstractmethod
    def columns(self, heights: np.ndarray) -> np.ndarray:
        """Return the curves with these heights, in the form that the other methods take."""

    @abstractmethod
    def linear_cca(
        self, columns: np.ndarray, heights: np.ndarray, n_components: int, ridge: float
    ) -> LinearCCA:
        """Set up the linear CCA of the curves, from the result of `columns` for these heights."""

    @abstractmethod
    def gradient(self, iterate: Iterate, ridge: float) -> np.ndarray:
        """Return half the gradient of the sum of the log eigenvalues, in the log heights."""

    @abstractmethod
    def step_solver(
        self, iterate: Iterate, ridge: float, is_rough: bool
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray | None]:
        """Return a function of (gradient, each column's damping) that gives the Gauss-Newton step.

        The function may return None if the damping is too low to make the matrix positive definite.
        `is_rough` allows a cheaper, less accurate step.
        """


@dataclass
class Objective:
    """Evaluate the penalised loss, its gradient and its steps, for one choice of settings."""

    basis_covariance: BasisCovariance
    sharing: Sharing
    prior: np.ndarray  # the log heights toward which the penalty pulls
    smoothing: float
    shrinkage: float
    is_fixed: np.ndarray  # (n_columns, 1): the curves that stay at the prior

    @cached_property
    def stays_at_prior(self) -> bool:
        """Say whether no curve can move from the prior, so that there is nothing to train."""
        return (
            self.smoothing == float("inf") or self.prior.shape[1] == 1 or bool(self.is_fixed.all())
        )

    @cached_property
    def penalty(self) -> Penalty:
        """Return the penalty, which is 0 if no curve can move from the prior."""
        smoothing = 0.0 if self.stays_at_prior else self.smoothing
        return Penalty(
            self.prior, smoothing, self.basis_covariance.means, self.basis_covariance.n_rows
        )

    def at(self, log_heights: np.ndarray) -> Iterate:
        """Return the iterate at these log heights, with the fixed columns kept at the prior."""
        log_heights = np.where(self.is_fixed, self.prior, log_heights)
        heights, penalty = np.exp(log_heights), self.penalty.at(log_heights)
        columns = self.basis_covariance.columns(heights)
        cca = self.basis_covariance.linear_cca(
            columns, heights, self.sharing.n_solved, self.shrinkage
        )
        return Iterate(self, log_heights, heights, columns, cca, penalty)

    def gradient(self, iterate: Iterate) -> np.ndarray:
        """Return half the gradient of the penalised loss, in the log heights."""
        return (
            self.basis_covariance.gradient(iterate, self.shrinkage + JITTER)
            + iterate.penalty.gradient()
        )

    def step_solver(
        self, iterate: Iterate, is_rough: bool = False
    ) -> Callable[[np.ndarray, float], np.ndarray | None]:
        """Return a function of (gradient, damping) that gives a step for the curves not fixed."""
        solve = self.basis_covariance.step_solver(iterate, self.shrinkage + JITTER, is_rough)
        of_fixed = FIXED_DAMPING * self.is_fixed
        return lambda gradient, damping: solve(gradient, damping + of_fixed)
