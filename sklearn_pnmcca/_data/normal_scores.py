"""Each column's normal scores, as a broken line. Unlike a curve, they see no other column."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from .marginals import Marginal
from .outliers import TAIL_SHARE

MOST_KNOTS = 33
TAIL_SCORE = float(ndtri(1 - TAIL_SHARE))


class NormalScores(NamedTuple):
    """Both are (n_columns, n_knots), from each column's least value to its greatest."""

    values: np.ndarray
    scores: np.ndarray  # evenly spaced; 0 throughout for a constant column

    @classmethod
    def of(cls, marginals: Sequence[Marginal]) -> Self:
        n_values = max(len(each.values) for each in marginals)
        steps = np.linspace(0, 1, min(3 + int(n_values**0.5), MOST_KNOTS))
        values, scores = np.empty((2, len(marginals), len(steps)))
        for column, marginal in enumerate(marginals):
            exact = ndtri(marginal.ranks)
            scores[column] = exact[0] + steps * (exact[-1] - exact[0])
            values[column] = np.interp(scores[column], exact, marginal.values)
            values[column, -1] = marginal.values[-1]
        return cls(values, scores)

    @property
    def ends(self) -> np.ndarray:
        """(2, n_columns): the training range."""
        return self.values[:, [0, -1]].T

    def at(self, cells: np.ndarray) -> np.ndarray:
        """The scores of cells within the range."""
        from .._interpolation import interpolate  # numba is slow to import

        return interpolate(cells, self.values, self.scores)

    def quantiles(self, *scores: float) -> np.ndarray:
        """(n_scores, n_columns): the values with these scores, or the nearest that there are."""
        wanted = np.clip(np.array(scores)[:, None], self.scores[:, 0], self.scores[:, -1])
        return NormalScores(self.scores, self.values).at(wanted)
