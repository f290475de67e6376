"""This module splits each row's prediction into additive contributions.

There is a term for each column of X, one for the interactions, and a baseline.
"""

from functools import partial, reduce

import numpy as np
from scipy.sparse import csr_array

from ..._io.rows import Rows
from ..._math.ridge import Ridge
from ..regression.conditional import Conditional
from .model import OutcomeModel
from .probabilities import decision_scores


def contributions(model: OutcomeModel, block: Rows) -> np.ndarray:
    """Return the terms that add up to each row's prediction, (n_rows, (n_inputs + 2) * n_outputs).

    The `n_inputs` columns of X come first, then the interactions, and then the baseline. A
    classifier's terms add up to its `decision_scores`. What the regression's own terms leave over
    is divided evenly among a row's missing columns.
    """
    width = (model.reader.schema.n_inputs + 2) * len(model.outcome.mean)
    return model.design.map(partial(_of_batch, model), block, width)


def _of_batch(model: OutcomeModel, rows: Rows) -> np.ndarray:
    """Return the `contributions` of one batch of rows."""
    schema, features = model.reader.schema, model.design.features(rows)
    by_column = partial(_linear_terms, model, rows, features)
    if isinstance(model.fitted, Conditional):
        prediction, scales = model.mean(rows), model.predictor.scales
        terms = np.zeros((len(prediction), schema.n_inputs + 1, prediction.shape[1]))
        baseline = 0 * prediction[:1]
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
        prediction, terms, baseline = (decision_scores(a).reshape(*a.shape[:-1], -1) for a in parts)
    # Any remainder comes from the uncertainty about a row's missing cells, so they share it evenly.
    gaps = np.zeros(terms.shape[:2])
    gaps[:, schema.positions] = np.isnan(rows.cells)
    shares = gaps / gaps.sum(axis=1, keepdims=True).clip(min=1)
    terms = terms + shares[..., None] * (prediction - baseline - terms.sum(axis=1))[:, None]
    baselines = np.broadcast_to(baseline, prediction.shape)[:, None]
    return np.concatenate([terms, baselines], axis=1).reshape(len(terms), -1)


def _linear_terms(
    model: OutcomeModel, rows: Rows, features: np.ndarray, ridge: Ridge
) -> np.ndarray:
    """Split a ridge's centred predictions into a term per column of X, and one for interactions.

    The result has the shape (n_rows, n_inputs + 1, n_outputs). The interactions are the part that
    comes from the RBF kernel features, less each column's main effect within it, which goes to that
    column's term.
    """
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
    """Rescale each row's terms so that they add up to `total` and keep their proportions.

    This passes them through a monotone function by its secant. Terms that add up to 0 become 0.
    """
    sums = terms.sum(axis=1)
    return terms * (total / np.where(sums != 0, sums, np.inf))[:, None]
