"""What comes with each row besides its cells."""

from typing import Any

import numpy as np
from sklearn.utils import check_array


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
