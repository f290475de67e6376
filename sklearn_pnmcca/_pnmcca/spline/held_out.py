"""How well embeddings agree on rows that did not fit them."""

from itertools import combinations

import numpy as np

TRIMMED_SHARE = 0.01
WILD = 7.5  # median absolute deviations: five standard deviations of a normal


def disagreement(embeddings: np.ndarray) -> float:
    """The sum of log(1 - canonical correlation), as a mean over pairs of views.

    `embeddings` is (n_views, n_components, n_rows). A few rows that lie far out or disagree
    wildly are left out, so that neither a lucky nor an unlucky row decides.
    """
    n_views = len(embeddings)
    centred = embeddings - embeddings.mean(axis=2, keepdims=True)
    consensus = centred.mean(axis=0)
    dropped = [*_wild_rows(consensus), *_wild_rows(np.vstack(centred - consensus))]
    centred = np.delete(centred, dropped, axis=2)
    centred -= centred.mean(axis=2, keepdims=True)
    variances, axes = np.linalg.eigh(centred @ centred.mT)
    scale = np.where(variances > 1e-12 * variances[:, -1:], variances, np.inf) ** -0.5
    white = (axes * scale[:, None]).mT @ centred
    cross = [white[i] @ white[j].T for i, j in combinations(range(n_views), 2)]
    correlations = np.linalg.svd(cross, compute_uv=False).mean(axis=0)
    return float(np.log(np.maximum(1 - correlations, 1e-10)).sum())


def _wild_rows(values: np.ndarray) -> np.ndarray:
    middle = values.shape[1] // 2
    distances = np.abs(values - np.partition(values, middle)[:, middle, None])
    extremeness = (distances / (np.partition(distances, middle)[:, middle, None] + 1e-100)).max(0)
    most = max(round(TRIMMED_SHARE * values.shape[1]), 1)
    farthest = np.argpartition(extremeness, -most)[-most:]
    return farthest[extremeness[farthest] > WILD]
