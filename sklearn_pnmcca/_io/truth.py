"""The y of `score`, when it stands for the true shared part."""

from typing import Any

import numpy as np

from .containers import as_columns, n_columns
from .numeric import numeric_columns


def read_truth(y: Any, n_components: int) -> np.ndarray:
    advice = (
        "With `views` set, the y of score must be the true shared part. If y holds labels, "
        "score with `scoring=sklearn_pnmcca.metrics.view_agreement`, which ignores them."
    )
    columns = as_columns(y, "y", allow_1d=True)
    try:
        truth = np.asarray(numeric_columns(columns, np.arange(n_columns(columns)), "y")[0])
    except (TypeError, ValueError) as error:
        raise ValueError(f"y is text. {advice}") from error
    if truth.shape[1] < n_components:
        raise ValueError(
            f"y has {truth.shape[1]} column(s), fewer than n_components={n_components}. {advice}"
        )
    truth = truth.astype(float)
    if (truth == truth.round()).all() and len(np.unique(truth, axis=0)) <= len(truth) / 2:
        raise ValueError(f"y holds a few whole numbers, as labels do. {advice}")
    return truth
