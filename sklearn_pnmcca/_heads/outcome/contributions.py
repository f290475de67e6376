"""Why a row got its prediction: a term per column of X, one for interactions, and a baseline."""

from functools import partial, reduce

import numpy as np
from scipy.sparse import csr_array

from ..._io.rows import Rows
from ..._math.ridge import Ridge
from ..regression.conditional import Conditional
from .model import OutcomeModel
from .probabilities import decision_scores


def contributions(model: OutcomeModel, block: Rows) -> np.ndarray:
    """Return the terms, (n_rows, (n_inputs + 2) * n_outputs), which add up to the answer."""
    width = (model.reader.schema.n_inputs + 2) * len(model.outcome.mean)
    return model.design.map(partial(_of_batch, model), block, width)


def _of_batch(model: OutcomeModel, rows: Rows) -> np.ndarray:
    schema, features = model.reader.schema, model.design.features(rows)
    by_column = partial(_linear_terms, model, rows, features)
    if isinstance(model.fitted, Conditional):
        answer, scales = model.mean(rows), model.predictor.scales
        terms = np.zeros((len(answer), schema.n_inputs + 1, answer.shape[1]))
        baseline = 0 * answer[:1]
        for each in model.fitted.means:
            own, start = by_column(each.ridge), each.link(each.ridge.intercept[None], scales)
            terms += _scaled_to(each.link(each.ridge(features), scales) - start, own)
            baseline += start
        baseline = scales.original(baseline).clip(*model.fitted.limits)
        terms = _scaled_to(model.predictor.mean(rows) - baseline, terms)
    else:
        assert model.fitted is not None
        logits = model.fitted.logits
        parts = model.log_probabilities(rows), by_column(logits), logits.intercept[None]
        answer, terms, baseline = (decision_scores(a).reshape(*a.shape[:-1], -1) for a in parts)
    # What is left is the doubt that a row's gaps cause, which they share evenly.
    gaps = np.zeros(terms.shape[:2])
    gaps[:, schema.positions] = np.isnan(rows.cells)
    shares = gaps / gaps.sum(axis=1, keepdims=True).clip(min=1)
    terms = terms + shares[..., None] * (answer - baseline - terms.sum(axis=1))[:, None]
    baselines = np.broadcast_to(baseline, answer.shape)[:, None]
    return np.concatenate([terms, baselines], axis=1).reshape(len(terms), -1)


def _linear_terms(
    model: OutcomeModel, rows: Rows, features: np.ndarray, ridge: Ridge
) -> np.ndarray:
    """Return the part of each column of X, and what is left: (n_rows, n_inputs + 1, n_outputs)."""
    schema, design, slopes = model.reader.schema, model.design, ridge.slopes[0]
    count, owners = schema.n_inputs + 1, np.r_[schema.positions, schema.n_inputs][design.sources]
    places = (count * np.arange(len(features))[:, None] + owners).ravel()
    cells = places, np.tile(np.arange(len(owners)), len(features))
    by_owner = csr_array(
        ((features - ridge.centre).ravel(), cells), (count * len(features), len(owners))
    )
    terms = (by_owner @ slopes).reshape(len(features), count, -1)
    own = design.main_effects(slopes, rows)
    np.add.at(terms.swapaxes(0, 1), schema.positions, own.swapaxes(0, 1))
    terms[:, -1] -= own.sum(axis=1)
    return reduce(np.matmul, ridge.slopes[1:], terms)


def _scaled_to(total: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Pass terms through a monotone function, by its secant: they keep their proportions."""
    sums = terms.sum(axis=1)
    return terms * (total / np.where(sums != 0, sums, np.inf))[:, None]
