"""This module places each column's knots, and builds the prior curves on them.

A prior is the curve toward which the penalty pulls: the column itself, its normal scores or its
ranks. A basis has `size` I-splines per column, and a curve's heights are its coefficients on them.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr, ndtri

from ..._data.marginals import Marginal, marginals_of, values_at
from ..._io.rows import Rows
from ._compiled import frozen
from .basis import Basis

PRIORS = ("normal", "linear", "rank")
# The prior's log slopes are smoothed with this bandwidth, in normal scores. An unsmoothed prior
# nearly doubles the error on data without noise.
PRIOR_BANDWIDTH = 0.15


class KnotGrid:
    """Build bases and priors of any size from each column's marginal distribution.

    Knots are evenly spaced in normal scores. The tails, where a curve is most nonlinear, thus get
    more knots than even quantiles would give them. Tied values have one score, so no knots
    coincide.

    The columns marked `is_linear` have the linear prior, whichever is asked for.
    """

    def __init__(self, marginals: Sequence[Marginal], is_linear: np.ndarray | bool = False) -> None:
        self._marginals, self._is_linear = marginals, np.reshape(is_linear, (-1, 1))
        self.is_constant = np.array([len(each.values) < 2 for each in marginals])
        self.largest_size = max(len(each.values) for each in marginals) - 1
        self._bases: dict[int, Basis] = {}
        self._priors: dict[tuple[int, str], np.ndarray] = {}

    @cached_property
    def _outermost_score(self) -> np.ndarray:
        """Return, per column, the largest absolute normal score that an inner knot may have.

        It leaves at least two rows in each outer interval, or a quarter of the rows if there are
        fewer than eight.
        """
        n_observed = np.array([each.counts.sum() for each in self._marginals])
        return ndtri(1 - 2 / n_observed.clip(min=8))

    @cached_property
    def _ends(self) -> np.ndarray:
        """Return each column's lowest and highest normal score, or -1 and 1 if it is constant."""
        ends = [(each.scores[0], each.scores[-1]) for each in self._marginals]
        return np.where(self.is_constant[:, None], [-1, 1], ends)

    def over(self, rows: Rows) -> "KnotGrid":
        """Return a grid for the weighted distribution of these rows.

        Knots beyond the rows that have weight would make an extrapolated part of a curve look
        fitted. A column that is constant in these rows, or in this grid, keeps the distribution
        that it has in this grid.
        """
        weights = rows.relative_weights
        typical = np.quantile(weights, 0.5, weights=weights, method="inverted_cdf")
        found = marginals_of(rows.cells, weights / typical)
        marginals = [
            new if min(len(new.values), len(old.values)) > 1 else old
            for new, old in zip(found, self._marginals, strict=True)
        ]
        return KnotGrid(marginals, self._is_linear)

    def basis(self, size: int) -> Basis:
        """Return the basis with `size` I-splines per column, which is built once and cached."""
        if size not in self._bases:
            self._bases[size] = Basis(self._knots(self._knot_scores(size)), size)
        return self._bases[size]

    def prior(self, size: int, name: str) -> np.ndarray:
        """Return the log heights of the named prior, (n_columns, size).

        The "linear" prior gives each column itself, "normal" its smoothed normal scores, and "rank"
        its smoothed ranks. A column marked `is_linear` always gets the linear prior.
        """
        if (size, name) not in self._priors:
            self._priors[size, name] = frozen(self._prior(size, name))
        return self._priors[size, name]

    def _prior(self, size: int, name: str) -> np.ndarray:
        """Compute the log heights that `prior` caches."""
        basis, scores = self.basis(size), self._knot_scores(size)
        linear = basis.follow(basis.knots)
        if name == "linear":
            return linear
        log_slopes = basis.follow(scores if name == "normal" else ndtr(scores)) - linear
        # Close quantiles are unevenly spaced by chance, and the fit should not be pulled to that.
        width = PRIOR_BANDWIDTH * size / (2 * self._outermost_score.mean())
        return linear + gaussian_filter1d(log_slopes, width, mode="nearest") * ~self._is_linear

    def _knot_scores(self, size: int) -> np.ndarray:
        """Return the normal scores of each column's knots, for a basis of this size."""
        low, high = self._ends.T.clip(-self._outermost_score, self._outermost_score)
        scores = np.linspace(low, high, max(size - 1, 2), axis=1)
        scores[:, [0, -1]] = self._ends
        return scores

    def _knots(self, scores: np.ndarray) -> np.ndarray:
        """Return each column's values at these normal scores, made to rise strictly."""
        knots = values_at(scores, self._marginals)
        # A constant column, or values that differ by rounding alone, would give equal knots.
        for column in np.flatnonzero((np.diff(knots) <= 0).any(axis=1)):
            least_step = 4 * np.spacing(np.abs(knots[column]).max() or 1.0)
            nudges = least_step * np.arange(knots.shape[1])
            knots[column] = np.maximum.accumulate(knots[column] - nudges) + nudges
        return knots
