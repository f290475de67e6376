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
    errors = [
        rest**-2 @ np.square(centred - scores * share @ along)
        for share, rest in zip(kept.T, left.T, strict=True)
    ]
    chosen = np.argmin(errors, axis=0)
    along *= kept[:, chosen]
    held_out = targets - (centred - scores @ along) / (roots * left[:, chosen])
    slopes = axes / scale[:, None] / np.sqrt(variances) @ along
    return {"centre": centre, "slopes": slopes, "intercept": intercept}, held_out


def predict_ridge(state: State, features: np.ndarray) -> np.ndarray:
    return (features - state["centre"]) @ state["slopes"] + state["intercept"]
