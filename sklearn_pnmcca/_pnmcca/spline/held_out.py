"""How well embeddings agree on rows that did not fit them."""

from itertools import combinations

import numpy as np

TRIMMED_SHARE = 0.01


def disagreement(embeddings: np.ndarray) -> float:
    """The sum of log(1 - canonical correlation), as a mean over pairs of views.

    `embeddings` is (n_views, n_components, n_rows). The row farthest out and the rows that
    disagree most are left out, so that neither a lucky nor an unlucky row decides.
    """
    n_views, n_components, n_rows = embeddings.shape
    centred = embeddings - embeddings.mean(axis=2, keepdims=True)
    if n_rows > 2 * n_components + 6:
        consensus = centred.mean(axis=0)
        kept = np.ones(n_rows, dtype=bool)
        kept[_extremeness(consensus**2).argmax()] = False
        n_trimmed = max(round(TRIMMED_SHARE * n_rows), 1)
        misfit = _extremeness(((centred - consensus) ** 2).sum(axis=0))
        kept[np.argpartition(misfit, -n_trimmed)[-n_trimmed:]] = False
        centred = centred[:, :, kept]
        centred -= centred.mean(axis=2, keepdims=True)
    variances, axes = np.linalg.eigh(centred @ centred.mT)
    scale = np.where(variances > 1e-12 * variances[:, -1:], variances, np.inf) ** -0.5
    white = (axes * scale[:, None]).mT @ centred
    cross = [white[i] @ white[j].T for i, j in combinations(range(n_views), 2)]
    correlations = np.linalg.svd(cross, compute_uv=False).mean(axis=0)
    return float(np.log(np.maximum(1 - correlations, 1e-10)).sum())


def _extremeness(squares: np.ndarray) -> np.ndarray:
    return (1 / (squares.mean(axis=1) + 1e-300)) @ squares
