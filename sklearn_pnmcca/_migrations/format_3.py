"""This module upgrades a saved estimator from format 3 to format 4.

In format 4, all the regressions of a target read one list of terms. A format 3 regression is a
special case of that, so complete rows within the training range are predicted as before.

A "term" is one family of features of some columns, such as their raw values, their normal scores,
their "undistorted" values (after each column's fitted transformation) or RBF kernel features. A
`Ridge` is any fitted linear function of such features.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import softmax

from .._data.reader import Reader
from .._heads.columns import ViewRegressions
from .._heads.outcome.absent_views import ViewClassifiers
from .._heads.outcome.components import OutcomeComponents
from .._heads.outcome.model import OutcomeModel
from .._heads.outcome.probabilities import Probabilities
from .._heads.outcome.targets import Classes, Numbers
from .._heads.regression.column_model import ColumnModel
from .._heads.regression.conditional import Conditional
from .._heads.regression.design import Term
from .._heads.regression.numbers import Regression
from .._math.linalg import view_slices
from .._math.ridge import Ridge
from .._utils.persistence import State, from_state

# This maps format 3's names for the kinds of feature to the current ones.
KINDS = {"straight": "raw", "scores": "scores", "curved": "undistorted", "known": "covariates"}


def upgrade(state: State) -> None:
    """Rewrite an estimator's attributes from format 3 to format 4, in place."""
    if "_model" not in state:
        return
    model = state["_model"] = dict(state["_model"])
    schema = {name: each for name, each in model["reader"]["schema"].items() if name != "n_classes"}
    cleaning = dict(model["reader"]["cleaning"])
    cleaning.setdefault("detector", cleaning.pop("screen", None))
    model["reader"] = model["reader"] | {"schema": schema, "cleaning": cleaning}
    if "_cca_attributes" in state:
        state["_model"] = _supervised(state, model)
        return
    if model.get("joint"):
        model["joint"] = {name: each for name, each in model["joint"].items() if name != "draws"}
    shape = len(state["correlations_"]), len(state["views_"])
    state["held_out_correlations_"] = np.full(shape, np.nan)  # format 3 did not save them
    if isinstance(model.get("regressions"), dict):
        model["regressions"] = _view_regressions(model)


def _view_regressions(model: State) -> ViewRegressions:
    """Convert the regressions of each view on the others, and of all columns on the embedding."""
    saved, schema = model["regressions"], from_state(model["reader"]["schema"])
    known = [Term("covariates", np.arange(0), saved["known"])] * bool(schema.covariates)
    views = [
        _conditional(each, sum(schema.widths) - width, known, saved["limits"][:, span])
        for each, width, span in zip(
            saved["views"], schema.widths, view_slices(schema.widths), strict=True
        )
    ]
    # Format 3 read the embedding ("straight"), and the embedding with its products ("curved").
    ridges = [from_state(each["ridge"]) for each in saved["inverse"]]
    joint = from_state(model["joint"])
    n_components = from_state(model["projection"]).weights.shape[1]
    width = n_components + sum(each.shape[1] for each in (joint.axes if joint else ()))
    places = {
        "straight": np.arange(width),
        "curved": np.arange(width + n_components * (n_components + 1) // 2),
    }
    inverse = [
        _regression(each, _on_all_features(ridge, each["reads"], places, len(places["curved"])))
        for each, ridge in zip(saved["inverse"], ridges, strict=True)
    ]
    return ViewRegressions(from_state(saved["table"]), saved["steps"], views, inverse)


def _conditional(saved: State, n_read: int, known: list[Term], limits: np.ndarray) -> Conditional:
    """Convert one view's regressions on `n_read` other columns and the covariate terms `known`.

    `limits` holds the lowest and the highest value that a prediction of each column may take.
    """
    terms = [Term(kind, np.arange(n_read)) for kind in ("raw", "scores", "undistorted")] + known
    if saved["kernel"] is not None:
        terms.append(Term("kernel", np.arange(n_read), from_state(saved["kernel"])))
    places = _places(terms)
    by_kind = {term.family: own for term, own in zip(terms, places, strict=True)}
    named = {
        old: by_kind[new] for old, new in (KINDS | {"kernel": "kernel"}).items() if new in by_kind
    }
    means = [
        _regression(
            each,
            _on_all_features(
                from_state(each["ridge"]), each["reads"], named, sum(map(len, places))
            ),
        )
        for each in saved["means"]
    ]
    return Conditional(terms, means, from_state(saved["spread"]), limits)


def _regression(saved: State, ridge: Ridge) -> Regression:
    """Combine a converted linear function with its saved scale and piecewise linear calibration."""
    return Regression(ridge, saved["is_curved"], saved["knots"], saved["values"])


def _places(terms: Sequence[Term]) -> list[np.ndarray]:
    """Return the positions of each term's features among the features of all the terms."""
    return [np.r_[span] for span in view_slices([len(term.sources) for term in terms])]


def _on_all_features(
    ridge: Ridge, reads: Sequence[str], places: dict[str, np.ndarray], size: int
) -> Ridge:
    """Rewrite a ridge that read only some features as the same function of all `size` features.

    `reads` names the kinds that it read, and `places` gives each kind's positions among all the
    features.
    """
    own = np.concatenate([places[kind] for kind in reads if kind in places])
    centre, slopes = np.zeros(size), np.zeros((size, ridge.slopes[0].shape[1]))
    centre[own] = ridge.centre
    np.add.at(slopes, own, ridge.slopes[0])
    shift = reduce(np.matmul, ridge.slopes, centre[own] - ridge.centre)
    return Ridge(centre, [slopes, *ridge.slopes[1:]], ridge.intercept + shift)


def _supervised(state: State, model: State) -> OutcomeModel:
    """Convert the model of a classifier or a regressor, and update the estimator's `state`.

    In format 3 the model was a CCA of two views: the selected columns of X, and the outcome.
    """
    projection, reader = from_state(model["projection"]), from_state(model["reader"])
    read, targets = (np.r_[span] for span in projection.spans)
    saved = model.get("probabilities") or model["regressions"]
    whole = ColumnModel(projection.curves, from_state(saved["table"]), projection.gaussian)
    weights = projection.weights[targets]
    mean = projection.view_mean[1]
    scale = projection.view_scale[1]
    of_outcome = Ridge(np.zeros(len(targets)), [weights / scale], -mean / scale)
    outcome: Any
    fitted: Any
    if "probabilities" in model:
        offsets = np.log(saved["class_weights"] + 1e-300)
        fitted = _probabilities(saved, saved["softmaxes"][0], np.flatnonzero(saved["widths"]))
        outcome = Classes(softmax(saved["softmaxes"][-1]["intercept"] + offsets), state["classes_"])
        by_view = _view_classifiers(saved, np.log(outcome.mean + 1e-300))
        by_class = of_outcome(projection.curves.take(targets).at(np.eye(len(targets))))
        of_outcome = Ridge(np.zeros(len(targets)), [by_class], np.zeros(len(scale)))
        highest_in = (by_class @ np.hstack(state["loadings_"])).argmax(axis=0)
        n_factors = len(targets)
    else:
        fitted = _conditional(saved["views"][0], len(read), [], saved["limits"][:, targets])
        outcome = Numbers(state.pop("_mean"), whole.table.take(targets), whole.scales.take(targets))
        highest_in, by_view, n_factors = None, None, 2 * len(targets)
    components = OutcomeComponents(whole.take(read), *_embedding(projection, reader), of_outcome)
    is_flat = "probabilities" in model or state["_is_flat"]
    state["_n_targets"] = len(targets)
    state["_target_names"] = ["y"] if is_flat else [f"y{each}" for each in range(len(targets))]
    reader = _reader(reader, state.pop("_views"), state["_view_names"])
    is_read = state.pop("_is_kept")
    for name in "_cca_attributes", "_kept_widths", "_class_weights":
        state.pop(name, None)
    return OutcomeModel(
        reader, components, outcome, fitted, is_read, np.ones(n_factors), highest_in, by_view
    )


def _reader(reader: Reader, views: list[list[int]], names: list[str]) -> Reader:
    """Convert the reader of the two-view CCA to one of the selected columns of X alone.

    Those columns are regrouped into the user's `views`.
    """
    schema = reader.schema
    unordered = [each for each in schema.unordered if each < schema.n_inputs]
    own = replace(
        schema, views=views, given_names=names, y_is_view=False, y_levels={}, unordered=unordered
    )
    cleaning = reader.cleaning.take(schema.positions < schema.n_inputs)
    return Reader(own.take(np.isin(own.positions, schema.views[0])), cleaning, reader.allows_nan)


def _embedding(projection: Any, reader: Reader) -> tuple[list[Term], Ridge]:
    """Return the first view's embedding as a list of terms, and a linear function of them.

    That view holds the selected columns of X. Any interaction is included, and the effects of any
    covariates are subtracted.
    """
    read, identity = np.r_[projection.spans[0]], np.eye(projection.weights.shape[1])
    terms, slopes = [Term("undistorted", read)], [projection.weights[read]]
    effects, mean = projection.curves.effects[:, read] @ slopes[0], projection.view_mean[0]
    if projection.interactions and (interaction := projection.interactions[0]):
        terms.append(Term("kernel", interaction.columns, interaction.kernel))
        slopes.append(identity)
        effects = effects + interaction.effects
        mean = mean + interaction.effects[0] * (not reader.schema.covariates)
    if reader.schema.covariates:
        terms.append(Term("covariates", read[:0], effects))
        slopes.append(-identity)
    stacked, scale = np.vstack(slopes), projection.view_scale[0]
    return terms, Ridge(np.zeros(len(stacked)), [stacked / scale], -mean / scale)


def _view_classifiers(saved: State, log_priors: np.ndarray) -> ViewClassifiers | None:
    """Build the classifiers that each read one view, or return None if there are under two.

    `log_priors` are the logarithms of the class proportions. The correlation between the views' log
    likelihood ratios was not saved, so it is taken as 0.5.
    """
    views = np.arange(len(saved["widths"])).repeat(saved["widths"])
    alone = {a["views"][0]: a for a in saved["softmaxes"] if len(a["views"]) == 1}
    if (count := len(alone)) < 2:
        return None
    return ViewClassifiers(
        [np.flatnonzero(views == view) for view in alone],
        [_probabilities(saved, each, np.array([view])) for view, each in alone.items()],
        log_priors,
        (np.eye(count) + 1) / 2,
        np.zeros((count, len(log_priors))),
    )


def _probabilities(saved: State, classifier: State, read: np.ndarray) -> Probabilities:
    """Convert one saved softmax, `classifier`, to a linear classifier on the views in `read`.

    Format 3 had two steps: "scorers" ran ridge regressions on the features of some views, and a
    softmax combined their outputs. Both steps are linear, so they merge into one. The logarithms of
    the class weights are added to the intercept.
    """
    views = read.repeat(np.take(saved["widths"], read))
    terms = [Term(kind, np.arange(len(views))) for kind in ("raw", "scores", "undistorted")]
    parts = []
    for scorer in (each for each in saved["scorers"] if {*each["views"]} <= {*classifier["views"]}):
        columns = np.flatnonzero(np.isin(views, scorer["views"]))
        places = {kind: own[columns] for kind, own in zip(KINDS, _places(terms[:3]), strict=False)}
        if scorer["kernel"] is not None:
            terms.append(Term("kernel", columns, from_state(scorer["kernel"])))
            places["kernel"] = _places(terms)[-1]
        parts += [
            (from_state(a), b, places)
            for a, b in zip(scorer["ridges"], scorer["reads"], strict=True)
        ]
    size = sum(len(term.sources) for term in terms)
    ridges = [
        _on_all_features(*part, size).then(a)
        for part, a in zip(parts, classifier["slopes"], strict=True)
    ]
    centre = reduce(lambda found, each: np.where(found, found, each.centre), ridges, np.zeros(size))
    slopes = sum(
        (each.slopes[0] for each in ridges), np.zeros((size, len(classifier["intercept"])))
    )
    intercept = classifier["intercept"] + np.log(saved["class_weights"] + 1e-300)
    return Probabilities(terms, Ridge(centre, [slopes], intercept + sum(a(centre) for a in ridges)))
