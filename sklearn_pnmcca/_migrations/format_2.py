"""This module upgrades a saved estimator from format 2 to format 3.

Objects whose layout did not change in format 4 are built directly with the current classes.

A column's "curve" is its fitted transformation, and its "undistorted" values are those after that
transformation. "Knots" are the points of a piecewise linear function.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from .._curves.curves import Curves
from .._curves.relu.curves import ReluCurves
from .._curves.spline.curves import SplineCurves
from .._data.covariates import Terms
from .._data.detector import OutlierDetector
from .._data.marginals import MOST_KNOTS, NormalScores, marginals_of
from .._data.reader import Reader
from .._data.splits import Splitter
from .._heads.columns import ColumnsSample
from .._heads.components.projection import Projection
from .._heads.regression.column_model import ColumnModel
from .._heads.regression.design import Layout
from .._heads.regression.residuals import ResidualQuantiles
from .._heads.regression.scales import UNDISTORTED, Scales
from .._io.rows import Rows
from .._math.gaussian import FactorGaussian, FullGaussian, Gaussian
from .._math.interpolation import interpolate
from .._math.ridge import Ridge
from .._utils.persistence import State, from_state, to_state

N_DRAWN = 5000  # the number of simulated rows that stand in for the unsaved training rows


def upgrade(state: State) -> None:
    """Rewrite an estimator's attributes from format 2 to format 3, in place."""
    state.update({"block_size": "auto"} | ({"interactions": False} if "network" in state else {}))
    # Setting one of these parameters now implies its kernel, so the old defaults become None.
    for name, default in {"degree": 2, "coef0": 1.0}.items():
        if name in state and np.array_equal(state[name], default):
            state[name] = None
    if "views_" not in state:
        return
    schema = {"kind": "Schema", "n_inputs": state["n_features_in_"], **state.pop("_schema_state")}
    cleaning = {"bounds": state.pop("_outlier_bounds"), "terms": state.pop("_covariate_terms")}
    reader: State = {
        "schema": schema,
        "cleaning": {"kind": "Cleaning", "detector": None, **cleaning},
    }
    reader |= {"kind": "Reader", "allows_nan": "network" in state}
    projection = None
    if "_view_states" in state:
        projection = {
            "kind": "KernelProjection",
            "widths": list(map(len, state["views_"])),
            "scalings": state.pop("_scalings"),
            "states": state.pop("_view_states"),
            "consensus_scale": state.pop("_consensus_scale"),
        }
    state["block_size_"] = 1
    state["_model"] = {"kind": "FittedModel", "reader": reader, "projection": projection}
    if "network" in state:
        state["_model"] = _curve_model(from_state(reader), state)


def _curve_model(reader: Reader, state: State) -> State:
    """Build the format 3 model of a PostNonlinearCCA, and remove its old entries from `state`."""
    widths, linear = reader.schema.widths, dict(state.pop("_projection_state"))
    order = _current_order(reader.cleaning.terms)
    curves = _curves(state.pop("_network"), state.pop("_curves_state"), order, sum(widths))
    ridge = float(linear.pop("ridge"))
    gaussian: Gaussian = (
        FactorGaussian(linear.pop("factors"), ridge)
        if "factors" in linear
        else FullGaussian(linear.pop("covariance"), ridge)
    )
    projection = Projection(curves, widths, gaussian, **linear)
    reader.cleaning.detector = OutlierDetector.of(widths, _stand_in_scores(curves), N_DRAWN)
    joint, saved = state.pop("_joint_state"), state.pop("_predictor_state")
    state.pop("_format_1_predictor_state", None)
    is_ordered = np.array([bool(reader.schema.levels_at(at)) for at in reader.schema.positions])
    regressions = (
        _converted_regressions(projection, saved, order, is_ordered)
        if saved
        else _drawn_sample(projection)
    )
    joint = joint and {"kind": "JointEmbedding", **joint}
    parts = {"projection": projection, "joint": joint, "regressions": regressions}
    return {"kind": "Model", "reader": to_state(reader), **parts}


def _current_order(terms: Terms) -> np.ndarray:
    """Return the permutation that puts format 2's covariate basis functions in the current order.

    The basis is the covariates' design matrix. In format 2, the indicators of a categorical
    covariate stood among the smooth terms. They now come last. In `terms`, an int stands for that
    many indicators.
    """
    parts = [[True] * a if isinstance(a, int) else [False] * (len(a) - 1) for a in terms]
    return np.argsort(np.concatenate([[False], *parts]), stable=True)


def _curves(network: str, saved: State, order: np.ndarray, n_columns: int) -> Curves:
    """Rebuild the saved spline or ReLU curves, with the covariates' effects put in `order`.

    `order` is the permutation from `_current_order`. Without covariates, the effects are 0.
    """
    effects = saved["effects"][order] if len(order) > 1 else np.zeros((1, n_columns))
    if network == "spline":
        return SplineCurves(**saved | {"effects": effects})
    layers = (
        {name.removeprefix(prefix): each for name, each in saved.items() if name.startswith(prefix)}
        for prefix in ("encoders.", "decoders.")
    )
    return ReluCurves(effects, saved["centre"], saved["scale"], saved["range"], *layers)


def _stand_in_scores(curves: Curves) -> NormalScores:
    """Approximate the columns' normal scores, which format 2 did not save, from their curves.

    Each curve is stretched to run from -3 to 3, which is about the scale of normal scores. A
    constant column gets scores of 0.
    """
    ends = curves.ends
    low, high = curves.at(ends)
    levels = np.linspace(low, np.maximum(low, high), MOST_KNOTS)
    values = np.maximum.accumulate(curves.distort(levels).clip(*ends))
    values[[0, -1]] = ends
    return NormalScores(values.T, np.outer(ends[1] > ends[0], np.linspace(-3, 3, MOST_KNOTS)))


def _drawn_sample(projection: Projection) -> ColumnsSample:
    """Simulate rows from the fitted model, on which to fit the regressions between the views.

    Format 1 had no such regressions, and predicted through the components. Regressions fitted to
    simulated rows predict better. The rows are clipped to the training range, and two more rows
    hold that range's ends.
    """
    curves = projection.curves
    noise = np.random.default_rng(0).standard_normal((N_DRAWN, curves.ends.shape[1]))
    undistorted = projection.gaussian.draw(np.full(noise.shape, np.nan), noise)
    rows = Rows.of(np.vstack([curves.distort(undistorted).clip(*curves.ends), curves.ends]))
    marginals = marginals_of(rows.cells)
    views = np.arange(len(projection.widths)).repeat(projection.widths)
    model = ColumnModel(curves, NormalScores.of(marginals), projection.gaussian)
    layout, splitter = Layout(views, np.full(len(views), -1), views < 0, views >= 0), Splitter()
    return ColumnsSample(
        rows, marginals, model, layout, splitter, splitter.regression_folds(rows), [], 0
    )


def _converted_regressions(
    projection: Projection, saved: State, order: np.ndarray, is_ordered: np.ndarray
) -> State:
    """Convert format 2's regressions between the views to format 3.

    They are a special case of the later regressions, so complete rows are predicted as before.
    `order` is the permutation from `_current_order`. `is_ordered` marks the columns that hold
    category codes, whose values lie 1 apart.
    """
    table = _stand_in_scores(projection.curves)
    table = replace(table, values=_within(table.values, saved))
    scales = ColumnModel(projection.curves, table, projection.gaussian).scales
    means, error_tables, factors = [], [], getattr(projection.gaussian, "factors", None)
    for span, state in zip(projection.spans, saved["by_view"], strict=True):
        if factors is None or len(factors) - (span.stop - span.start) <= 500:
            means.append(_mean_regressions(state, ("straight", "curved", "known"), []))
        else:  # format 2 read more than 500 predictor columns through their latent factors
            n_known = len(state["centre"]) - factors.shape[1]
            mixing = block_diag(np.delete(factors, span, axis=0), np.eye(n_known))
            means.append(_mean_regressions(state, ("curved", "known"), [mixing]))
        error_tables.append(_residual_quantiles(state, scales.take(span)))
    low, high = saved["range"]
    by_sign = np.where(low < 0, -np.inf, 0), np.where(high > 0, np.inf, 0)
    limits, inverse = (
        np.where(low < high, by_sign, low),
        _mean_regressions(saved["inverse"], ("curved",), []),
    )
    known, steps = np.eye(len(order))[order], 1.0 * is_ordered
    views = [
        {"means": a, "spread": b, "kernel": None} for a, b in zip(means, error_tables, strict=True)
    ]
    return {
        "table": table,
        "known": known,
        "limits": limits,
        "steps": steps,
        "views": views,
        "inverse": inverse,
    }


def _within(values: np.ndarray, saved: State) -> np.ndarray:
    """Return the knots `values`, (n_columns, n_knots), fitted into the saved training range.

    The inner knots are clipped to that range, and the outer two become its ends. The curves' own
    knots need not span it.
    """
    low, high = saved["range"][..., None]
    return np.hstack([low, values[:, 1:-1].clip(low, high), high])


def _mean_regressions(
    state: State, reads: tuple[str, ...], mixing: list[np.ndarray]
) -> list[State]:
    """Split one view's saved regression into the two whose predictions format 3 adds up.

    The first predicts the raw targets. The second predicts the undistorted targets, and maps them
    back through their binned means. They are weighted by the saved `direct_share` and its
    complement.

    `reads` names the kinds of feature that both use: "straight" (raw columns), "curved"
    (undistorted columns) and "known" (covariates). `mixing` is empty, or holds one matrix that
    first reduces those features to the inputs of the saved slopes: latent factors and covariates.
    """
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
        {
            "reads": reads,
            "is_curved": False,
            "ridge": Ridge(
                np.zeros(len((mixing or [slopes])[0])), [*mixing, slopes.copy()], intercept
            ),
            "knots": knots,
            "values": values,
        }
        for (knots, values), slopes, intercept in zip(
            lines, np.hsplit(state["slopes"], 2), intercepts, strict=True
        )
    ]


def _residual_quantiles(state: State, scales: Scales) -> ResidualQuantiles:
    """Convert one view's saved residual quantiles to `ResidualQuantiles`.

    The saved errors were centred on the undistorted prediction, and errors are now centred on the
    predicted mean. They are therefore shifted by the median difference between the two. `scales`
    converts the view's columns between their raw and undistorted values.
    """
    knots, _, levels = scales.lines
    shift = np.median(state["levels"] - interpolate(state["means"].T, knots, levels).T, axis=1)
    density = np.exp(-(state["scores"] ** 2) / 2)
    variances = np.average(state["quantiles"].astype(float) ** 2, 1, density) + 1e-24
    errors = state["quantiles"] + shift[:, None]
    return ResidualQuantiles(np.full(len(knots), UNDISTORTED), state["scores"], errors, variances)
