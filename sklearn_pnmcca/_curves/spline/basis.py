"""This module defines the monotone basis functions (I-splines) that make up a spline curve."""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_banded

from . import _compiled
from ._compiled import frozen


class Basis:
    """Hold `size` I-splines per column, each of which rises from 0 to 1.

    I-spline j is the sum of the B-splines after the j-th. A curve is the sum of its I-splines times
    positive coefficients, its heights, so it rises strictly. The splines are cubic, or of degree
    `size` if that is less than 3, and continue as lines beyond the knots.
    """

    def __init__(self, knots: np.ndarray, size: int) -> None:
        self.knots, self.size, self.degree = frozen(knots), size, min(size, 3)

    @cached_property
    def pieces(self) -> np.ndarray:
        """Return, for each interval between knots, the cubics of the four B-splines not 0 in it.

        The shape is (n_columns, n_intervals, 4, 4). The last axis holds the coefficients of 1, t,
        t² and t³, where t runs from 0 to 1 across the interval.
        """
        degree, knots = self.degree, self._padded(self.knots, self.degree)
        n_intervals, left, width = self.knots.shape[1] - 1, self.knots[:, :-1], np.diff(self.knots)
        splines = np.zeros((4, 4, *width.shape))
        splines[0, 0] = 1
        for order in range(1, degree + 1):  # the Cox-de Boor recursion, on coefficients
            for j in reversed(range(order)):
                low = knots[:, degree + j + 1 - order :][:, :n_intervals]
                span = knots[:, degree + j + 1 :][:, :n_intervals] - low
                rising = splines[j] * ((left - low) / span)
                rising[1:] += splines[j, :-1] * (width / span)
                splines[j + 1] += rising
                splines[j] -= rising
        return frozen(splines.transpose(2, 3, 0, 1))

    def values(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of the first of the four non-zero B-splines at each cell, and all four.

        `block` is (n_rows, n_columns). The indices are (n_columns, n_rows), and the values are
        (n_columns, n_rows, 4).
        """
        first, positions = _compiled.locate(frozen(block), self.knots)
        return first, _compiled.basis_values(first, positions, self.pieces)

    def curve_pieces(self, heights: np.ndarray) -> np.ndarray:
        """Return the cubics, (n_columns, n_intervals, 4), of the curves with these heights."""
        n_columns, n_intervals = self.pieces.shape[:2]
        steps = np.zeros((n_columns, n_intervals + 2))
        steps[:, : self.size] = heights
        # Summing from each interval's own start keeps small heights from drowning in a large one.
        local = np.lib.stride_tricks.sliding_window_view(steps, 3, axis=1).cumsum(axis=2)
        pieces = np.einsum("mkj,mkjp->mkp", local, self.pieces[:, :, 1:])
        pieces[:, 1:, 0] += steps[:, : n_intervals - 1].cumsum(axis=1)
        return pieces

    def follow(self, at_knots: np.ndarray) -> np.ndarray:
        """Return the log heights of curves that approximate these rising values at the knots.

        The curves match them up to a shift and a scale.
        """
        return _normalised(np.log(self._spans(at_knots)))

    def evaluate(self, heights: np.ndarray, block: np.ndarray) -> np.ndarray:
        """Evaluate the curves with these heights at the cells of `block`, (n_rows, n_columns)."""
        return _compiled.evaluate(block, self.knots, self.curve_pieces(heights))

    def refit(self, other: "Basis", log_heights: np.ndarray) -> np.ndarray:
        """Return log heights in this basis for the curves that have `log_heights` in `other`.

        The new curves interpolate the old, up to a shift and a scale. So that they rise, each
        height is clipped to within a factor of 20 of the old curve's rise at that place.
        """
        if other is self:
            return log_heights
        steps = np.pad(self._spans(self.knots), ((0, 0), (1, 0))) / self.degree
        sites = (self.knots[:, :1] + steps.cumsum(axis=1)).T  # the Greville points
        targets = other.evaluate(np.exp(log_heights), sites).T
        first, values = self.values(sites)
        # All columns' collocation matrices form one banded matrix, whose unused slots are zero.
        bands = np.zeros((9, targets.size + 3))
        offsets = (first - np.arange(self.size + 1))[..., None] + np.arange(4)
        own = np.arange(targets.size).reshape(*targets.shape, 1)
        bands[4 - offsets.clip(-4, 4), own + offsets] = values
        bands[4] += 1e-12  # knots that differ by rounding alone make it singular
        coefficients = solve_banded((4, 4), bands[:, :-3], targets.ravel()).reshape(targets.shape)
        rises = np.diff(targets).clip(min=1e-14 * targets[:, -1:])
        return _normalised(np.log(np.diff(coefficients).clip(rises / 20, rises * 20)))

    def _spans(self, at_knots: np.ndarray) -> np.ndarray:
        """Return how much the values `at_knots` rise over the support of each I-spline's slope."""
        padded = self._padded(at_knots, self.degree - 1)
        return padded[:, self.degree :] - padded[:, : -self.degree]

    @staticmethod
    def _padded(at_knots: np.ndarray, repeats: int) -> np.ndarray:
        """Return the values with each column's first and last repeated `repeats` more times."""
        last = at_knots.shape[1] - 1
        return at_knots[:, np.arange(-repeats, last + repeats + 1).clip(0, last)]


def _normalised(log_heights: np.ndarray) -> np.ndarray:
    """Shift each column's log heights so that the largest is 0, which only rescales its curve."""
    return np.ascontiguousarray(log_heights - log_heights.max(axis=1, keepdims=True))
