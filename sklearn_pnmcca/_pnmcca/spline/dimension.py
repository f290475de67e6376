"""How many components agree on held-out rows."""

from collections.abc import Sequence

import numpy as np

from ..._diagnostics import is_clearly_positive
from ..._linalg import principal_axes, with_products


def count_components(
    folds: Sequence[np.ndarray], weights: np.ndarray, units: np.ndarray, known: int = 0
) -> int:
    """The leading components whose agreement is clear, and is no bend of the earlier ones.

    The arguments are those of `criterion.judge`. The first `known` components are not tested.
    """
    by_fold = np.split(weights, np.cumsum([fold.shape[2] for fold in folds])[:-1])
    for component in range(known, folds[0].shape[1]):
        pairs = zip(folds, by_fold, strict=True)
        products = np.concatenate([_new_agreement(fold, component, w) for fold, w in pairs])
        if not is_clearly_positive(weights * products, units):
            return component
    return folds[0].shape[1]


def _new_agreement(fold: np.ndarray, component: int, weights: np.ndarray) -> np.ndarray:
    """Per row, the products of the views' residuals, given a cubic in the earlier components.

    Wherever curves are not exact, the powers of a factor are shared too.
    """
    shares, present = weights / weights.sum(), ~np.isnan(fold[:, 0])
    embeddings = np.nan_to_num(fold[:, : component + 1])
    residuals = embeddings[:, component].T
    residuals = residuals - shares @ residuals
    if component:
        earlier = (embeddings[:, :component].sum(axis=0) / present.sum(axis=0)).T
        cubic = (earlier[:, None] * earlier[..., None] ** 2).reshape(len(earlier), -1)
        terms = np.hstack([with_products(earlier), cubic])
        roots = np.sqrt(shares)[:, None]
        scores = principal_axes(roots * (terms - shares @ terms))[0]
        residuals = residuals - scores @ (scores.T @ (roots * residuals)) / roots
    residuals = residuals * present.T
    return residuals.sum(axis=1) ** 2 - (residuals**2).sum(axis=1)
