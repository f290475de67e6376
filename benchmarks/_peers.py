"""Other packages' methods behind one interface: fit on X, get a function that embeds each view."""

import logging
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from _common import mismatch, split_views
from cca_zoo.gam import GAMCCA
from cca_zoo.linear import MCCA, RidgeCCA
from cca_zoo.nonparametric import KCCA
from cca_zoo.sparse import SpanCCA
from scipy.linalg import block_diag, eigh
from sklearn.cross_decomposition import CCA
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from sklearn_pnmcca import PostNonlinearCCA

Embed = Callable[[np.ndarray], list[np.ndarray]]

RIDGES = (1e-4, 0.01, 0.1, 0.5, 0.75, 0.9)
KERNEL_ROWS = 2000


def ours(X: np.ndarray, widths: Sequence[int], k: int, **params) -> Embed:
    return PostNonlinearCCA(k, views=widths, **params).fit(X).transform_views


def linear(X: np.ndarray, widths: Sequence[int], k: int) -> Embed:
    model = CCA(k).fit(*split_views(X, widths))
    return lambda new: list(model.transform(*split_views(new, widths)))


def _zoo(model, X: np.ndarray, widths: Sequence[int], scaler=None) -> Embed:
    scaler = scaler or StandardScaler()
    model.fit(split_views(scaler.fit_transform(X), widths))

    def embed(rows: np.ndarray) -> np.ndarray:
        return np.array(model.transform(split_views(scaler.transform(rows), widths)))

    scales = embed(X).std(axis=1, keepdims=True) + 1e-12
    return lambda new: list(embed(new) / scales)


def _scaler(transform: str, n_rows: int):
    if transform == "standardised":
        return StandardScaler()
    output = "uniform" if transform == "ranks" else "normal"
    ranker = QuantileTransformer(
        n_quantiles=min(n_rows, 300), output_distribution=output, subsample=None
    )
    return make_pipeline(ranker, StandardScaler())


def tuned_ridge(X: np.ndarray, widths: Sequence[int], k: int, transform: str) -> Embed:
    """Ridge CCA after one transform of the columns; its ridge matches a quarter of X best."""

    def fit(rows: np.ndarray, ridge: float) -> Embed:
        return _zoo(MCCA(k, shrinkage=ridge), rows, widths, _scaler(transform, len(rows)))

    held = np.random.default_rng(0).permutation(len(X)) % 4 == 0
    return fit(X, min(RIDGES, key=lambda ridge: mismatch(fit(X[~held], ridge)(X[held]))))


def lean_ridge(X: np.ndarray, widths: Sequence[int], k: int) -> Embed:
    """The same search on standardised columns, with one decomposition for all ridges."""

    def for_any_ridge(rows: np.ndarray) -> Callable[[float], Embed]:
        scaler = StandardScaler().fit(rows)
        views = split_views(scaler.transform(rows) / len(rows) ** 0.5, widths)
        parts = [np.linalg.svd(view, full_matrices=False) for view in views]
        scores = np.hstack([part.U * part.S for part in parts])
        sizes = [len(part.S) for part in parts]
        cross = scores.T @ scores * (1 - block_diag(*(np.ones((n, n)) for n in sizes)))

        def fit(ridge: float) -> Embed:
            gain = ((1 - ridge) * (scores**2).sum(axis=0) + ridge) ** -0.5
            top = len(gain) - k, len(gain) - 1
            vectors = eigh(cross * np.outer(gain, gain), subset_by_index=top)[1].T * gain
            maps = [
                part.Vh.T @ own.T / np.linalg.norm(own * part.S, axis=1)
                for part, own in zip(parts, split_views(vectors, sizes), strict=True)
            ]
            return lambda new: list(
                map(np.matmul, split_views(scaler.transform(new), widths), maps)
            )

        return fit

    held = np.random.default_rng(0).permutation(len(X)) % 4 == 0
    inner = for_any_ridge(X[~held])
    return for_any_ridge(X)(min(RIDGES, key=lambda ridge: mismatch(inner(ridge)(X[held]))))


def nystroem(X: np.ndarray, widths: Sequence[int], k: int) -> Embed:
    """RBF kernel CCA of the ranks, as ridge CCA on up to 200 features per view."""
    maps = [
        make_pipeline(
            _scaler("ranks", len(X)),
            Nystroem(gamma=0.25 / view.shape[1], n_components=min(200, len(X)), random_state=0),
        ).fit(view)
        for view in split_views(X, widths)
    ]

    def features(rows: np.ndarray) -> np.ndarray:
        views = zip(maps, split_views(rows, widths), strict=True)
        return np.hstack([each.transform(view) for each, view in views])

    embed = tuned_ridge(features(X), [min(200, len(X))] * len(widths), k, "standardised")
    return lambda new: embed(features(new))


def ridge(X: np.ndarray, widths: Sequence[int], k: int) -> Embed:
    return _zoo(RidgeCCA(k, shrinkage=0.5), X, widths)


def gam(X: np.ndarray, widths: Sequence[int], k: int) -> Embed:
    return _zoo(GAMCCA(k), X, widths)


def sparse(X: np.ndarray, widths: Sequence[int], k: int, count: int) -> Embed:
    return _zoo(SpanCCA(k, span=count, random_state=0), X, widths)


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
