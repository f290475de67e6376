"""This module fits ReLU layers without gradient steps.

It gives the layers from which training starts, and the final decoders, which invert each column's
curve f. R is the number of hidden units per column, and a hidden unit's breakpoint is the input at
which it switches on.
"""

from math import ceil

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.linear_model import ridge_regression

from .curves import Layers

MAX_ROWS = 2000  # the most rows in one column's least-squares fit
MAX_UNKNOWNS = 128  # the most coefficients in that fit
# The standard deviations of a column's hidden units add up to this. Adam moves every weight by
# about its learning rate, so the scale of the hidden units sets how fast f moves.
TOTAL_GAIN = 16.0
MIN_DEVIATION = 1e-6  # the floor on a hidden unit's standard deviation, before dividing by it
DEEP_NOISE = 0.01  # R times the standard deviation of the noise with which further layers start


def draw_offsets(hidden_size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the relative positions of the breakpoints, between -1 and 1.

    They are evenly spaced with some jitter, and two lie at 0, which stands for a column's median.
    All columns share them, so that the order of the columns does not matter. A lone hidden unit
    gets -inf, which stands for the minimum.
    """
    if hidden_size == 1:
        return np.array([-np.inf])  # a lone hidden unit must be on for every row
    n_left = hidden_size // 2
    sides = [
        (np.arange(size) + rng.uniform(-0.5, 0.5, size)) / size
        for size in (n_left, hidden_size - n_left)
    ]
    for side in sides:
        side[0] = 0.0
    return np.r_[-sides[0][::-1], sides[1]]


def fit_layers(
    inputs: np.ndarray, targets: np.ndarray, offsets: np.ndarray, ridge: float
) -> Layers:
    """Fit a network with one hidden layer per column, which maps `inputs` to `targets`.

    The breakpoints lie at quantiles of the inputs, whose normal scores are proportional to
    `offsets`. The output layer is a ridge regression. `inputs` and `targets` are
    (n_columns, n_rows), with NaN in the same cells.
    """
    fits = [_fit_column(x, y, offsets, ridge) for x, y in zip(inputs, targets, strict=True)]
    names = ("first_weight", "first_bias", "output_weight", "output_bias")
    return dict(zip(names, map(np.array, zip(*fits, strict=True)), strict=True))


def _fit_column(
    x: np.ndarray, y: np.ndarray, offsets: np.ndarray, ridge: float
) -> tuple[np.ndarray, ...]:
    """Return the hidden layer's weights and biases, and the output layer's, for one column.

    The regression uses at most `MAX_ROWS` rows, which favour the tails. If x is constant, all
    weights and biases are 0.
    """
    size = len(offsets)
    order = np.argsort(x)[: np.count_nonzero(~np.isnan(x))]
    if len(order) > MAX_ROWS:
        # Ranks that crowd toward the ends keep all of the tails, where rows are scarce.
        shares = (1 - np.cos(np.linspace(0, np.pi, MAX_ROWS))) / 2
        kept = order[np.unique((shares * (len(order) - 1)).round().astype(int))]
    else:
        kept = order
    if x[order[0]] == x[order[-1]]:
        return np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(1)
    reach = ndtri(1 - 2 / max(len(order), 8))
    breakpoints = np.quantile(x[order], ndtr(reach * offsets))
    x, y = x[kept], y[kept]

    # Hidden units that point away from the median overlap little, and each tail has its own.
    points_left = (np.arange(size) < size // 2) & (breakpoints > x[0]) | (breakpoints >= x[-1])
    directions = np.where(points_left, -1.0, 1.0)
    units = np.maximum(directions * (x[:, None] - breakpoints), 0)
    deviations = units.std(axis=0).clip(min=MIN_DEVIATION)
    units /= deviations
    means = units.mean(axis=0)
    # In a large layer, neighbouring hidden units share a weight, so that the cost is not R cubed.
    firsts = np.arange(0, size, ceil(size / MAX_UNKNOWNS))
    counts = np.diff(firsts, append=size)
    design = np.add.reduceat(units - means, firsts, axis=1) / np.sqrt(counts)
    solution = ridge_regression(design, y - y.mean(), ridge * size * len(x), solver="cholesky")
    slopes = np.repeat(solution / np.sqrt(counts), counts)
    gain = TOTAL_GAIN / size
    weights = directions * gain / deviations
    return weights, -weights * breakpoints, slopes / gain, np.array([y.mean() - means @ slopes])


def pass_through_layers(
    n_layers: int, n_columns: int, hidden_size: int, rng: np.random.Generator
) -> Layers:
    """Return further hidden layers that start near the identity, and so barely change f."""
    noise = rng.normal(0, DEEP_NOISE / hidden_size, (n_layers, 1, hidden_size, hidden_size))
    return {
        "deep_weight": (np.eye(hidden_size) + noise).repeat(n_columns, axis=1),
        "deep_bias": np.zeros((n_layers, n_columns, hidden_size, 1)),
    }
