"""Ridge regression with a ridge per target, chosen by leave-one-out.

scikit-learn's RidgeCV gives the held-out predictions only by storing them for every ridge.
"""

import numpy as np

from ..._linalg import principal_axes
from ..network import State

RIDGES = np.logspace(3, -8, 12)  # for features of unit variance


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, shares: np.ndarray
) -> tuple[State, np.ndarray]:
    """The state for `predict_ridge`, and each row's prediction from the other rows.

    `shares` are the rows' weights, and add up to 1.
    """
    roots, centre, intercept = np.sqrt(shares)[:, None], shares @ features, shares @ targets
    scale = np.sqrt(shares @ (features - centre) ** 2)
    scale[scale < 1e-12] = np.inf
    centred = roots * (targets - intercept)
    scores, variances, axes = principal_axes(roots * (features - centre) / scale)
    along = scores.T @ centred
    kept = (variances / (variances + RIDGES[:, None])).T
    left = (1 - shares[:, None] - scores**2 @ kept).clip(min=1e-9)  # by each row's leverage
    # Each ridge's sum of squared held-out errors, expanded so that no residual is written out.
    centred -= scores @ along
    errors = left.T**-2 @ centred**2
    for error, share, rest in zip(errors, kept.T, left.T, strict=True):
        weighted, lost = scores.T / rest**2, (1 - share[:, None]) * along
        error += (lost * (weighted @ scores @ lost + 2 * weighted @ centred)).sum(axis=0)
    chosen = errors.argmin(axis=0)
    centred += scores @ ((1 - kept[:, chosen]) * along)
    held_out = targets - centred / (roots * left[:, chosen])
    along *= kept[:, chosen]
    slopes = axes / scale[:, None] / np.sqrt(variances) @ along
    return {"centre": centre, "slopes": slopes, "intercept": intercept}, held_out


def predict_ridge(state: State, features: np.ndarray) -> np.ndarray:
    return (features - state["centre"]) @ state["slopes"] + state["intercept"]
