"""This module finds starting points from exact, regularised kernel CCA.

Each view's start is the pre-image of the solution: the point u, in the kernel k(x, u), whose
direction in the kernel's feature space is nearest to it.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .ascent import Schedule, ascend, highest
from .domains import TINY
from .objective import View

MAX_ROWS = 1000  # the most rows for exact kernel CCA, whose time is cubic in them
RIDGE = 1e-3  # as a fraction of the centred Gram matrix's trace
N_STARTS = 10  # the number of rows from which the search for a pre-image starts
SCHEDULE = Schedule(max_trials=200, tol=1e-8)


def kernel_cca(grams: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return each view's dual coefficients for the first component of kernel CCA.

    A view's scores are its Gram matrix times its coefficients. All coefficients are 0 if either
    kernel is constant on the rows.
    """
    whitened, duals = [], []
    for gram in grams:
        means = gram.mean(axis=0)
        values, vectors = np.linalg.eigh(gram - means - means[:, None] + means.mean())
        kept = values > max(1e-10 * values[-1], 1e-13 * np.abs(gram).max())
        if not kept.any():  # the kernel sees no difference between the rows
            return [np.zeros(len(gram)) for gram in grams]
        values, vectors = values[kept], vectors[:, kept]
        damped = values + RIDGE * values.sum()
        whitened.append(vectors * np.sqrt(values / damped))
        duals.append(vectors / (np.sqrt(values) * np.sqrt(damped)))
    left, _, right = np.linalg.svd(whitened[0].T @ whitened[1], full_matrices=False)
    return [duals[0] @ left[:, 0], duals[1] @ right[0]]


def alignment(
    view: View, dual: np.ndarray, points: Sequence[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return log(|Σ dual_i k(x_i, u)| / √k(u, u)) for each point u, and its gradient.

    `dual` holds the view's coefficients from `kernel_cca`, and `points` is a list of one array,
    (n_points, width). Up to a constant, the result is the log of the absolute cosine between u and
    the kernel CCA solution in feature space.
    """
    values, slopes, level = view.evaluate(points[0])
    log_factor, own_gradient = view.kernel.to_unit_feature(points[0], level)
    total = values @ dual
    total = np.where(np.abs(total) > TINY, total, np.inf)
    gradient = (slopes * dual) @ view.rows / total[:, None] + own_gradient
    return np.where(np.isinf(total), -1e300, np.log(np.abs(total)) + log_factor), [gradient]


def preimages(views: Sequence[View]) -> list[np.ndarray]:
    """Return each view's allowed point, (1, width), that best matches the kernel CCA solution."""
    duals = kernel_cca([view.kernel.gram(view.rows) for view in views])
    points = []
    for view, dual in zip(views, duals, strict=True):
        objective, domain = partial(alignment, view, dual), view.domain
        rows = domain.to_points(domain.project(domain.from_points(view.rows)))
        starts = rows[np.argsort(-objective([rows])[0], kind="stable")[:N_STARTS]]
        points += highest(ascend(objective, [domain], [starts], SCHEDULE)).points
    return points
