"""Today's predictor, for a model that was saved with an earlier one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ..._data.marginals import Marginal
from ..._data.normal_scores import MOST_KNOTS, NormalScores
from ..._data.splits import Splitter
from ..._interpolation import interpolate
from ..._io.rows import Rows
from ..network import Curves, State
from ..projection import Projection
from .evidence import Evidence
from .predictor import Predictor
from .scales import UNDISTORTED, Scales

N_DRAWN = 5000


def stand_in_scores(curves: Curves) -> NormalScores:
    """The curves, on about the same scale, as the columns' own normal scores were not saved."""
    ends = curves.ends
    low, high = curves.undistort(ends)[0]
    levels = np.linspace(low, np.maximum(low, high), MOST_KNOTS)
    values = np.maximum.accumulate(curves.distort(levels).clip(*ends))
    values[[0, -1]] = ends
    return NormalScores(values.T, np.outer(ends[1] > ends[0], np.linspace(-3, 3, MOST_KNOTS)))


def from_format_1(projection: Projection, embed: Callable[[Rows], np.ndarray]) -> dict[str, Any]:
    """Its regressions went through the components. Rows drawn from the model fit better ones."""
    curves = projection.curves
    noise = np.random.default_rng(0).standard_normal((N_DRAWN, curves.ends.shape[1]))
    undistorted = projection.imputer(slice(None)).draw(np.full(noise.shape, np.nan), noise)
    rows = Rows.of(np.vstack([curves.distort(undistorted).clip(*curves.ends), curves.ends]))
    marginals = list(map(Marginal.of, rows.cells.T))
    evidence = Evidence(rows, marginals, NormalScores.of(marginals), Splitter())
    return Predictor.fit(projection, evidence, embed).state


def from_format_2(projection: Projection, saved: dict[str, Any]) -> dict[str, Any]:
    """Its regressions are a special case of today's, so complete rows are predicted as before."""
    table = stand_in_scores(projection.curves)
    table = table._replace(values=_within(table.values, saved))
    scales = Scales(projection.curves, table)
    means, spreads, factors = [], [], projection.state.get("factors")
    for span, state in zip(projection.spans, saved["by_view"], strict=True):
        if factors is None or len(factors) - (span.stop - span.start) <= 500:
            means.append(_models(state, ("straight", "curved", "known"), []))
        else:  # more columns than that were read through their factors
            n_known = len(state["centre"]) - factors.shape[1]
            mixing = block_diag(np.delete(factors, span, axis=0), np.eye(n_known))
            means.append(_models(state, ("curved", "known"), [mixing]))
        spreads.append(_spread(state, scales, span))
    low, high = saved["range"]
    by_sign = np.where(low < 0, -np.inf, 0), np.where(high > 0, np.inf, 0)
    return {
        "table": table._asdict(),
        "extended": False,
        "limits": np.where(low < high, by_sign, low),
        "means": means,
        "spreads": spreads,
        "inverse": _models(saved["inverse"], ("curved",), []),
    }


def _within(values: np.ndarray, saved: dict[str, Any]) -> np.ndarray:
    """With the saved range as their ends, which the curves' knots need not span."""
    low, high = saved["range"][..., None]
    return np.hstack([low, values[:, 1:-1].clip(low, high), high])


def _models(state: State, reads: tuple[str, ...], mixing: list[np.ndarray]) -> list[dict[str, Any]]:
    """One regression of the targets as they are; and one undistorted, with its binned means."""
    state = {name: each.astype(float) for name, each in state.items()}
    share, levels = state["direct_share"][:, None], state["levels"]
    lines = [
        (np.tile([0.0, 1.0], (len(share), 1)), share * [0, 1]),
        (
            np.hstack([levels[:, :1] - 1, levels, levels[:, -1:] + 1]),
            (1 - share) * np.pad(state["means"], ((0, 0), (1, 1)), mode="edge"),
        ),
    ]
    intercepts = np.split(state["intercept"] - state["centre"] @ state["slopes"], 2)
    return [
        {"reads": reads, "is_curved": False, "knots": knots, "values": values}
        | {"centre": np.zeros(1), "slopes": [*mixing, slopes.copy()], "intercept": intercept}
        for (knots, values), slopes, intercept in zip(
            lines, np.hsplit(state["slopes"], 2), intercepts, strict=True
        )
    ]


def _spread(state: State, scales: Scales, span: slice) -> State:
    """The saved errors lay around the undistorted prediction; today's lie around the mean."""
    knots, _, levels = scales.lines(span)
    shift = np.median(state["levels"] - interpolate(state["means"].T, knots, levels).T, axis=1)
    density = np.exp(-(state["scores"] ** 2) / 2)
    return {
        "scale": np.full(len(knots), UNDISTORTED),
        "scores": state["scores"],
        "quantiles": state["quantiles"] + shift[:, None],
        "variances": np.average(state["quantiles"].astype(float) ** 2, 1, density) + 1e-24,
    }
