"""The joint embedding: the shared components by their reliability, then each view's own."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._io.rows import Rows
from .._linalg import sign_of_largest
from .projection import Projection

N_PRIVATE = 20
SHARED_VARIANCE = 0.5  # beside 1 for the views' own components, which hold the shared part too


class JointEmbedding:
    """State: shared_scale (n_components,), and per view embedded, its axes (width, n_private).

    The axes are the undistorted view's leading principal ones. Taking the shared components out
    of them first clusters worse, as it leaves noise with as much say as structure.
    """

    def __init__(self, projection: Projection, state: dict[str, Any]) -> None:
        self.projection, self.state = projection, state
        self._spans = projection.spans[: len(state["axes"])]
        self._read = slice(self._spans[-1].stop)

    @classmethod
    def fit(
        cls, projection: Projection, correlations: np.ndarray, n_private: int | str, n_views: int
    ) -> Self:
        count = N_PRIVATE if n_private == "auto" else int(n_private)
        signal_to_noise = correlations.clip(min=1e-3) / (1 - correlations).clip(min=1e-3)
        axes = []
        for span in projection.spans[:n_views]:
            variances, directions = projection.covariance.part(span).spectrum()
            variances, directions = variances[:count], directions[:, :count]
            signs = sign_of_largest(directions.T) * (variances > 1e-12)
            axes.append(directions * signs / np.sqrt(n_views * variances.sum()))
        shared_scale = np.sqrt(SHARED_VARIANCE * signal_to_noise / signal_to_noise.sum())
        return cls(projection, {"shared_scale": shared_scale, "axes": axes})

    def embed(self, shared: Callable[[Rows], np.ndarray], block: Rows) -> np.ndarray:
        """Gaps, and whole views that a row lacks, are filled from the rest of the row."""
        columns = self.projection.undistort(block)[0][:, self._read]
        if np.isnan(columns).any():
            columns = self.projection.imputer(self._read).fill(columns)
        views = zip(self._spans, self.state["axes"], strict=True)
        own = [columns[:, span] @ axes for span, axes in views]
        return np.hstack([shared(block) * self.state["shared_scale"], *own])
