"""Today's model, from the arrays of one that was saved in format 2, or brought up to it."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from .._curves.curves import Curves
from .._curves.relu.curves import ReluCurves
from .._curves.spline.curves import SplineCurves
from .._data.contradictions import Screen
from .._data.covariates import Terms
from .._data.marginals import MOST_KNOTS, NormalScores, marginals_of
from .._data.reader import Reader
from .._data.splits import Splitter
from .._heads.components.projection import Projection
from .._io.rows import Rows
from .._math.gaussian import FactorGaussian, FullGaussian, Gaussian
from .._math.interpolation import interpolate
from .._utils.persistence import State
from .model import JointEmbedding, Model
from .prediction.evidence import Evidence, Fold
from .prediction.predictor import Conditional, Regressions
from .prediction.regression import Regression
from .prediction.ridge import Ridge
from .prediction.scales import UNDISTORTED, Scales
from .prediction.spread import Spread

N_DRAWN = 5000


def from_format_2(reader: Reader, state: State) -> Model:
    """What it converts is taken out of the estimator's `state`."""
    widths, linear = reader.schema.widths, dict(state.pop("_projection_state"))
    order = _todays_order(reader.cleaning.terms)
    curves = _curves(state.pop("_network"), state.pop("_curves_state"), order, sum(widths))
    ridge = float(linear.pop("ridge"))
    gaussian: Gaussian = (
        FactorGaussian(linear.pop("factors"), ridge)
        if "factors" in linear
        else FullGaussian(linear.pop("covariance"), ridge)
    )
    projection = Projection(curves, widths, gaussian, **linear)
    reader.cleaning.screen = Screen.of(widths, _stand_in_scores(curves), N_DRAWN)
    joint, saved = state.pop("_joint_state"), state.pop("_predictor_state")
    state.pop("_format_1_predictor_state", None)
    is_ordered = np.array([bool(reader.schema.levels_at(at)) for at in reader.schema.positions])
    regressions = (
        _converted(projection, saved, order, is_ordered) if saved else _drawn_evidence(projection)
    )
    return Model(reader, projection, joint and JointEmbedding(**joint, draws=False), regressions)


def _todays_order(terms: Terms) -> np.ndarray:
    """Of the covariates' basis, whose levels then stood among the smooth terms."""
    parts = [[True] * a if isinstance(a, int) else [False] * (len(a) - 1) for a in terms]
    return np.argsort(np.concatenate([[False], *parts]), stable=True)


def _curves(network: str, saved: State, order: np.ndarray, n_columns: int) -> Curves:
    effects = saved["effects"][order] if len(order) > 1 else np.zeros((1, n_columns))
    if network == "spline":
        return SplineCurves(**saved | {"effects": effects})
    layers = (
        {name.removeprefix(prefix): each for name, each in saved.items() if name.startswith(prefix)}
        for prefix in ("encoders.", "decoders.")
    )
    return ReluCurves(effects, saved["centre"], saved["scale"], saved["range"], *layers)


def _stand_in_scores(curves: Curves) -> NormalScores:
    """The curves, on about the same scale, as the columns' own normal scores were not saved."""
    ends = curves.ends
    low, high = curves.at(ends)
    levels = np.linspace(low, np.maximum(low, high), MOST_KNOTS)
    values = np.maximum.accumulate(curves.distort(levels).clip(*ends))
    values[[0, -1]] = ends
    return NormalScores(values.T, np.outer(ends[1] > ends[0], np.linspace(-3, 3, MOST_KNOTS)))


def _drawn_evidence(projection: Projection) -> Evidence:
    """Format 1 predicted through the components. Rows drawn from the model teach better."""
    curves = projection.curves
    noise = np.random.default_rng(0).standard_normal((N_DRAWN, curves.ends.shape[1]))
    undistorted = projection.gaussian.draw(np.full(noise.shape, np.nan), noise)
    rows = Rows.of(np.vstack([curves.distort(undistorted).clip(*curves.ends), curves.ends]))
    marginals, folds = marginals_of(rows.cells), map(Fold, Splitter().for_errors(rows))
    return Evidence(rows, marginals, NormalScores.of(marginals), Splitter(), list(folds), curves)


def _converted(
    projection: Projection, saved: State, order: np.ndarray, is_ordered: np.ndarray
) -> Regressions:
    """Its regressions are a special case of today's, so complete rows are predicted as before."""
    table = _stand_in_scores(projection.curves)
    table = replace(table, values=_within(table.values, saved))
    scales = Scales(projection.curves, table)
    means, spreads, factors = [], [], getattr(projection.gaussian, "factors", None)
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
    limits, inverse = np.where(low < high, by_sign, low), _models(saved["inverse"], ("curved",), [])
    known, steps = np.eye(len(order))[order], 1.0 * is_ordered
    return Regressions(
        table, False, known, limits, steps, list(map(Conditional, means, spreads)), inverse
    )


def _within(values: np.ndarray, saved: State) -> np.ndarray:
    """With the saved range as their ends, which the curves' knots need not span."""
    low, high = saved["range"][..., None]
    return np.hstack([low, values[:, 1:-1].clip(low, high), high])


def _models(state: State, reads: tuple[str, ...], mixing: list[np.ndarray]) -> list[Regression]:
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
        Regression(
            reads, False, Ridge(np.zeros(1), [*mixing, slopes.copy()], intercept), knots, values
        )
        for (knots, values), slopes, intercept in zip(
            lines, np.hsplit(state["slopes"], 2), intercepts, strict=True
        )
    ]


def _spread(state: State, scales: Scales, span: slice) -> Spread:
    """The saved errors lay around the undistorted prediction; today's lie around the mean."""
    knots, _, levels = scales.lines(span)
    shift = np.median(state["levels"] - interpolate(state["means"].T, knots, levels).T, axis=1)
    density = np.exp(-(state["scores"] ** 2) / 2)
    variances = np.average(state["quantiles"].astype(float) ** 2, 1, density) + 1e-24
    errors = state["quantiles"] + shift[:, None]
    return Spread(np.full(len(knots), UNDISTORTED), state["scores"], errors, variances)
