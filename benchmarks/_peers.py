"""Other packages' methods behind one interface: fit on X, get a function that embeds each view."""

import logging
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from _common import correlation_sum, split_views
from cca_zoo.gam import GAMCCA
from cca_zoo.linear import MCCA
from cca_zoo.nonparametric import KCCA
from sklearn.cross_decomposition import CCA
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from sklearn_pnmcca import PostNonlinearCCA

Embed = Callable[[np.ndarray], list[np.ndarray]]

RIDGES = (1e-6, 1e-3, 0.01, 0.1, 0.3, 0.5, 0.75, 0.9)
KERNEL_ROWS = 2000


def ours(X: np.ndarray, widths: Sequence[int], k: int, **params) -> Embed:
    return PostNonlinearCCA(k, views=widths, **params).fit(X).transform_views


def linear(X: np.ndarray, widths: Sequence[int], k: int) -> Embed:
    model = CCA(k).fit(*split_views(X, widths))
    return lambda new: list(model.transform(*split_views(new, widths)))


def _zoo(model, X: np.ndarray, widths: Sequence[int], scaler=None) -> Embed:
    scaler = scaler or StandardScaler()
    model.fit(split_views(scaler.fit_transform(X), widths))
    return lambda new: model.transform(split_views(scaler.transform(new), widths))


def tuned_ridge(X: np.ndarray, widths: Sequence[int], k: int, transform: str) -> Embed:
    """Ridge CCA after one transform of the columns, with its ridge chosen on three folds."""

    def fit(rows: np.ndarray, ridge: float) -> Embed:
        scaler = StandardScaler()
        if transform != "standardised":
            output = "uniform" if transform == "ranks" else "normal"
            ranker = QuantileTransformer(
                n_quantiles=min(len(rows), 200), output_distribution=output, subsample=None
            )
            scaler = make_pipeline(ranker, scaler)
        return _zoo(MCCA(k, shrinkage=ridge), rows, widths, scaler)

    def held_out(ridge: float) -> float:
        folds = KFold(3, shuffle=True, random_state=0).split(X)
        return sum(correlation_sum(fit(X[train], ridge)(X[test])) for train, test in folds)

    return fit(X, max(RIDGES, key=held_out))


def gam(X: np.ndarray, widths: Sequence[int], k: int) -> Embed:
    return _zoo(GAMCCA(k), X, widths)


def kernel(X: np.ndarray, widths: Sequence[int], k: int) -> Embed:
    """RBF kernel CCA, on evenly spaced rows if there are too many for its cubic cost."""
    return _zoo(KCCA(k, kernel="rbf"), X[:: -(-len(X) // KERNEL_ROWS)], widths)


def deep(X: np.ndarray, widths: Sequence[int], k: int) -> Embed:
    """Two hidden layers of 128 units per view, 100 epochs in batches of 250."""
    import lightning
    from cca_zoo.deep import DCCA, MultiviewDataset
    from torch import nn

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    torch.manual_seed(0)
    scaler = StandardScaler().fit(X)

    def views(rows: np.ndarray) -> list[np.ndarray]:
        return split_views(scaler.transform(rows).astype(np.float32), widths)

    encoders = [
        nn.Sequential(
            nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, k)
        )
        for width in widths
    ]
    model = DCCA(k, encoders)
    loader = torch.utils.data.DataLoader(MultiviewDataset(views(X)), batch_size=250, shuffle=True)
    quiet = dict.fromkeys(
        ["logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary"], False
    )
    with warnings.catch_warnings(action="ignore"):
        lightning.Trainer(max_epochs=100, **quiet).fit(model, loader)

    def encode(rows: np.ndarray) -> np.ndarray:
        return torch.hstack(model(list(map(torch.tensor, views(rows))))).detach().numpy()

    align = linear(encode(X), [k, k], k)
    return lambda new: align(encode(new))
