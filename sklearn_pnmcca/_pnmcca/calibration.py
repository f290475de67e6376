"""The last step of a fit: components are whitened, standardised, ordered and signed."""

import operator
from functools import partial
from itertools import combinations

import numpy as np
from scipy.linalg import solve_triangular

from .._input.diagnosis import is_wide
from .._input.survey import Survey
from .._input.table import Table
from .._linalg import view_slices
from .network import NetworkFit, State
from .readout import Readout

CURVE_ERROR = 1e-3  # of a fitted curve at best, in standard deviations


def calibrate(fit: NetworkFit, table: Table, survey: Survey) -> tuple[State, np.ndarray]:
    """The readout's state, and each component's correlation on the training rows."""
    state = _whitened_state(fit, table, survey)
    readout = Readout(fit.curves, table.widths, state)
    n_views = len(table.widths)
    sums = table.reduce(partial(_pair_sums, readout), operator.add)
    count = sums[0].clip(min=1)
    mean, variance = sums[1] / count, sums[2] / count - (sums[1] / count) ** 2
    scale = np.sqrt(np.where(variance > 0, variance, 1.0))
    correlations = np.mean(
        [
            (sums[3, i, j] / count[i, j] - mean[i, j] * mean[j, i]) / (scale[i, j] * scale[j, i])
            for i, j in combinations(range(n_views), 2)
            if count[i, j, 0] > 2
        ],
        axis=0,
    ).clip(-1, 1)

    own = np.arange(n_views + 1)
    mean, scale = mean[own, own], scale[own, own]
    state["view_mean"], state["view_scale"] = mean[:-1], scale[:-1]
    state["consensus_mean"], state["consensus_scale"] = mean[-1], scale[-1]

    order = np.argsort(-correlations, kind="stable")
    if is_wide(survey.n_rows - survey.n_empty_rows, table.n_columns):
        order = np.arange(len(order))  # only the regularised order means anything here
    loadings = readout.loadings()[0]
    signs = np.where(loadings[range(len(order)), np.abs(loadings).argmax(axis=1)] < 0, -1.0, 1.0)
    for name in ("weights", "view_mean", "consensus_mean"):
        state[name] = state[name] * signs
    for name in state.keys() - {"covariance", "ridge", "fences"}:
        state[name] = np.ascontiguousarray(state[name][..., order])
    return state, correlations[order]


def _whitened_state(fit: NetworkFit, table: Table, survey: Survey) -> State:
    n_views, n_components = len(table.widths), fit.weights.shape[1]
    maps = np.zeros((n_views, *fit.weights.shape))
    strengths = np.zeros((n_views, n_components))
    for view, span in enumerate(view_slices(table.widths)):
        weights = fit.weights[span] * ~survey.is_constant[span, None]
        gram = weights.T @ fit.covariance[span, span] @ weights
        jitter = 1e-13 * np.trace(gram) + 1e-200
        # A triangular factor leaves each component free of the earlier ones only.
        factor = np.linalg.cholesky(gram + jitter * np.eye(n_components))
        maps[view, span] = solve_triangular(factor, weights.T, lower=True).T
        # A view that has little part in a component gets little say in its consensus.
        strengths[view] = np.diag(factor)
    deviations = maps - maps.mean(axis=0)
    noise = np.einsum("vcd,vcd->d", deviations, fit.covariance @ deviations) / n_views
    # Large weights, as from a nearly singular mixing, magnify the curves' own errors.
    noise = noise.clip(min=0) + CURVE_ERROR**2 * (maps**2).sum(axis=1).clip(min=1e-6)
    shares = strengths / noise
    return {
        "weights": maps.sum(axis=0),
        "covariance": fit.covariance,
        "ridge": np.array(fit.ridge),
        "fences": survey.fences,
        "view_mean": np.zeros((n_views, n_components)),
        "view_scale": np.ones((n_views, n_components)),
        "view_share": shares / shares.sum(axis=0),
        "noise": noise,
        "consensus_mean": np.zeros(n_components),
        "consensus_scale": np.ones(n_components),
    }


def _pair_sums(readout: Readout, block: np.ndarray, start: int) -> np.ndarray:
    """Sums of 1, a, a² and ab over the rows that have both a and b, for all embeddings a, b."""
    embeddings = np.array([embedding.T for embedding in readout.embed_all(block)])
    values = embeddings.transpose(1, 0, 2)  # (n_components, n_views + 1, n_rows)
    present = ~np.isnan(values)
    values, present = np.where(present, values, 0.0), present.astype(float)
    sums = [present @ present.mT, values @ present.mT, values**2 @ present.mT, values @ values.mT]
    return np.array(sums).transpose(0, 2, 3, 1)
