"""From a trained network to components that are whitened, standardised, ordered and signed."""

import operator
from functools import partial
from itertools import combinations

import numpy as np

from .._data.checks import is_wide
from .._data.pairs import mean_over_pairs
from .._data.summary import DataSummary
from .._io.rows import Rows
from .._io.table import Table
from .._linalg import sign_of_largest, view_slices
from .consensus import view_shares
from .linear import components_held, whiten
from .network import NetworkFit, State
from .projection import Projection


def fit_projection(fit: NetworkFit, table: Table, summary: DataSummary) -> tuple[State, np.ndarray]:
    """The projection's state, and each component's correlation on the training rows."""
    state = _whitened_state(fit, table, summary)
    projection = Projection(fit.curves, table.widths, state)
    n_views = len(table.widths)
    if fit.is_exact:
        sums = _exact_sums(projection)
    else:
        sums = table.reduce(partial(_pair_sums, projection), operator.add)
    count = sums[0].clip(min=1e-300)
    mean, variance = sums[1] / count, sums[2] / count - (sums[1] / count) ** 2
    scale = np.sqrt(np.where(variance > 0, variance, 1.0))
    holds = state["view_share"] > 0
    pairwise = (sums[3] / count - mean * mean.swapaxes(0, 1)) / (scale * scale.swapaxes(0, 1))
    correlations = mean_over_pairs(
        np.where(holds[i] & holds[j], pairwise[i, j], np.nan)
        for i, j in combinations(range(n_views), 2)
        if summary.census.n_together[i, j] > 2
    ).clip(-1, 1)

    own = np.arange(n_views + 1)
    mean, scale = mean[own, own], scale[own, own]
    state["view_mean"], state["view_scale"] = mean[:-1], scale[:-1]
    state["consensus_mean"], state["consensus_scale"] = mean[-1], scale[-1]

    order = np.argsort(-correlations, kind="stable")
    if is_wide(summary.n_rows_used, table.n_columns):
        order = np.arange(len(order))  # only the regularised order means anything here
    by_view = np.array(list(map(sign_of_largest, projection.loadings())))
    signs = by_view[holds.argmax(axis=0), np.arange(len(order))]
    for name in ("weights", "view_mean", "consensus_mean"):
        state[name] = state[name] * signs
    for name in state.keys() - vars(fit.covariance).keys():
        state[name] = np.ascontiguousarray(state[name][..., order])
    return state, correlations[order]


def _whitened_state(fit: NetworkFit, table: Table, summary: DataSummary) -> State:
    n_views, n_components = len(table.widths), fit.weights.shape[1]
    maps = np.zeros((n_views, *fit.weights.shape))
    strengths = np.zeros((n_views, n_components))
    for view, span in enumerate(view_slices(table.widths)):
        weights = fit.weights[span] * ~summary.is_constant[span, None]
        gram = weights.T @ fit.covariance.part(span).times(weights)
        held = components_held(gram, n_views)
        if fit.is_sparse:  # whitening would mix the zeros away
            gram = np.diag(np.diag(gram))
        maps[view, span], strengths[view] = whiten(weights, gram, held)
    shares, noise = view_shares(maps, strengths, fit.covariance)
    return {
        "weights": maps.sum(axis=0),
        **vars(fit.covariance),
        "view_mean": np.zeros((n_views, n_components)),
        "view_scale": np.ones((n_views, n_components)),
        "view_share": shares,
        "noise": noise,
        "consensus_mean": np.zeros(n_components),
        "consensus_scale": np.ones(n_components),
    }


def _exact_sums(projection: Projection) -> np.ndarray:
    """What `_pair_sums` would give, as means, without a pass over the rows."""
    weights, spans = projection.state["weights"], projection.spans
    maps = np.zeros((len(spans) + 1, *weights.shape))
    for view, span in enumerate(spans):
        maps[view, span] = weights[span]
    maps[-1] = projection.views_mean.mixture(projection.state["view_share"])
    products = np.einsum("ack,bck->abk", maps, projection.covariance.times(maps))
    squares = np.broadcast_to(products.diagonal().T[:, None], products.shape)
    return np.array([np.ones_like(products), np.zeros_like(products), squares, products])


def _pair_sums(projection: Projection, block: Rows) -> np.ndarray:
    """Weighted sums of 1, a, a² and ab over the rows that have both embeddings, a and b."""
    embeddings = np.array([embedding.T for embedding in projection.embed_all(block)])
    values = embeddings.transpose(1, 0, 2)  # (n_components, n_views + 1, n_rows)
    present = ~np.isnan(values)
    values, present = np.where(present, values, 0.0), present.astype(float)
    counted = (present if block.weights is None else present * block.weights).mT
    sums = [
        present @ counted,
        values @ counted,
        values**2 @ counted,
        values @ (values.mT * counted),
    ]
    return np.array(sums).transpose(0, 2, 3, 1)
