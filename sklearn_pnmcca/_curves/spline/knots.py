"""Where each column's knots go, and the prior curves on them."""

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
# In normal scores. Unsmoothed, the prior nearly doubles an exact fit's error.
PRIOR_BANDWIDTH = 0.15


class KnotGrid:
    """Each column's values against their normal scores.

    Knots are evenly spaced in normal scores: tails get more of them than even quantiles would
    give, which is where a curve bends most. Tied values have one score, so no knots coincide.

    The columns marked `is_linear` have the linear prior, whichever is asked for.
    """

    def __init__(self, marginals: Sequence[Marginal], is_linear: np.ndarray | bool = False) -> None:
        self._marginals, self._is_linear = marginals, np.reshape(is_linear, (-1, 1))
        self.is_constant = np.array([len(each.values) < 2 for each in marginals])
        self.largest_size = max(len(each.values) for each in marginals) - 1
        self._bases: dict[int, Basis] = {}
        self._priors: dict[tuple[int, str], np.ndarray] = {}

    @cached_property
    def _reach(self) -> np.ndarray:
        """The score of the outermost inner knot, since an outer interval needs two rows."""
        n_observed = np.array([each.counts.sum() for each in self._marginals])
        return ndtri(1 - 2 / n_observed.clip(min=8))

    @cached_property
    def _ends(self) -> np.ndarray:
        ends = [(each.scores[0], each.scores[-1]) for each in self._marginals]
        return np.where(self.is_constant[:, None], [-1, 1], ends)

    def over(self, rows: Rows) -> "KnotGrid":
        """The grid of the rows that count. Knots past them would pass guesses off as fitted."""
        weights = rows.relative_weights
        typical = np.quantile(weights, 0.5, weights=weights, method="inverted_cdf")
        found = marginals_of(rows.cells, weights / typical)
        marginals = [
            new if min(len(new.values), len(old.values)) > 1 else old
            for new, old in zip(found, self._marginals, strict=True)
        ]
        return KnotGrid(marginals, self._is_linear)

    def basis(self, size: int) -> Basis:
        if size not in self._bases:
            self._bases[size] = Basis(self._knots(self._knot_scores(size)), size)
        return self._bases[size]

    def prior(self, size: int, name: str) -> np.ndarray:
        """The log heights that give each column itself, its normal scores or its ranks."""
        if (size, name) not in self._priors:
            self._priors[size, name] = frozen(self._prior(size, name))
        return self._priors[size, name]

    def _prior(self, size: int, name: str) -> np.ndarray:
        basis, scores = self.basis(size), self._knot_scores(size)
        linear = basis.follow(basis.knots)
        if name == "linear":
            return linear
        log_slopes = basis.follow(scores if name == "normal" else ndtr(scores)) - linear
        # Close quantiles are unevenly spaced by chance, and the fit should not be pulled to that.
        width = PRIOR_BANDWIDTH * size / (2 * self._reach.mean())
        return linear + gaussian_filter1d(log_slopes, width, mode="nearest") * ~self._is_linear

    def _knot_scores(self, size: int) -> np.ndarray:
        low, high = self._ends.T.clip(-self._reach, self._reach)
        scores = np.linspace(low, high, max(size - 1, 2), axis=1)
        scores[:, [0, -1]] = self._ends
        return scores

    def _knots(self, scores: np.ndarray) -> np.ndarray:
        knots = values_at(scores, self._marginals)
        # A constant column, or values that differ by rounding alone, would give equal knots.
        for column in np.flatnonzero((np.diff(knots) <= 0).any(axis=1)):
            unit = 4 * np.spacing(np.abs(knots[column]).max() or 1.0)
            nudges = unit * np.arange(knots.shape[1])
            knots[column] = np.maximum.accumulate(knots[column] - nudges) + nudges
        return knots
