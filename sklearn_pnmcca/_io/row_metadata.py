"""What comes with each row besides its cells."""

from typing import Any

import numpy as np
from sklearn.utils import check_array


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Each row's group, as a number from 0 up."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape != (n_rows,):
        raise ValueError(
            f"groups must hold one label per row, but has shape {labels.shape} for {n_rows} rows."
        )
    advice = "groups has missing labels, or mixes text and numbers. Give every row's group."
    try:
        distinct, numbers = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(advice) from error
    if (distinct != distinct).any():
        raise ValueError(advice)
    return numbers


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = check_array(
        sample_weight,
        dtype=np.float64,
        ensure_2d=False,
        ensure_all_finite=False,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but there are {n_rows} rows. "
            "Give one weight per row."
        )
    if len(refused := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(
            f"sample_weight is {weights[refused[0]]} in row {refused[0]}, but weights must be "
            "finite and not negative. Correct it, or give that row weight 0."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero in every row. Give some rows a weight above zero.")
    return weights
