"""This module gives class probabilities for rows that lack whole views.

It pools classifiers that each read one view. The classifier of all views has to impute an absent
view, and so wastes much of the information in the others. It keeps a weight in proportion to the
number of views that a row has beyond its first.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.special import log_softmax, softmax

from ..._io.rows import Rows
from ..._math.linalg import distinct_rows
from ..._utils.persistence import saved
from ..regression.design import Design
from .probabilities import Probabilities

# Covariances between views are shrunk by this fraction, so that no view is wholly redundant.
OWN_VARIANCE = 0.05
N_SWEEPS = 10  # the sweeps of iterative proportional fitting that estimate the offsets


@saved("ViewClassifiers")
class ViewClassifiers:
    """Hold a classifier for each view, and pool those of the views that a row has."""

    columns: list[np.ndarray]  # each view's columns, as indices into the selected columns
    classifiers: list[Probabilities]
    priors: np.ndarray  # the logarithms of the classes' proportions
    covariance: np.ndarray  # the within-class covariance of the views' log likelihood ratios
    offsets: np.ndarray  # (n_views, n_classes): what a view's absence adds to the logits

    @classmethod
    def fit(
        cls,
        columns: list[np.ndarray],
        classifiers: list[Probabilities],
        logs: Sequence[np.ndarray],
        indicators: np.ndarray,
        rows: Rows,
    ) -> Self:
        """Estimate how to pool the views' classifiers, and what a view's absence predicts.

        `logs` are each view's held-out log probabilities, with NaN in rows that have none.
        `indicators` are the rows' class indicators.
        """
        weights = rows.shares / (rows.shares @ rows.shares)
        shares = rows.shares @ indicators + 1e-300
        ratios, is_held_out = _ratios(np.array(logs), np.log(shares)), ~np.isnan(logs)[..., 0]
        by_class = is_held_out[:, None] * weights * indicators.T
        means = by_class @ ratios / (by_class.sum(axis=2, keepdims=True) + 1e-300)
        errors = (ratios - indicators @ means) * np.sqrt(is_held_out * weights)[..., None]
        products, n_validated = (
            np.tensordot(errors, errors, ([1, 2], [1, 2])),
            is_held_out @ weights,
        )
        covariance = products / np.sqrt(np.outer(n_validated, n_validated) + 1e-300)
        offsets = np.zeros((len(columns), len(shares)))
        fitted = cls(columns, classifiers, np.log(shares), covariance, offsets)

        present = fitted.present(rows)
        lacking = ~present.T * weights * (present == is_held_out.T).all(axis=1)
        logits, prior = fitted._pooled(ratios, present), len(shares) * shares
        for view in np.tile(np.flatnonzero(lacking.any(axis=1)), N_SWEEPS):
            expected = lacking[view] @ softmax(logits + ~present @ offsets, axis=1)
            offsets[view] += np.log((lacking[view] @ indicators + prior) / (expected + prior))
        return fitted

    def present(self, rows: Rows) -> np.ndarray:
        """Return the mask of the views in which each row has a value, (n_rows, n_views)."""
        return np.transpose([~np.isnan(rows.cells[:, a]).all(axis=1) for a in self.columns])

    def logs(self, whole: Probabilities, designs: Sequence[Design], rows: Rows) -> np.ndarray:
        """Return log probabilities that blend the single views' classifiers with that of all views.

        `whole` is the classifier of all views. Its log probabilities get the weight (views present
        - 1) / (views - 1), counting only views that have a classifier, and the `_pooled` logits
        plus the absent views' `offsets` get the rest. So a row with every view uses only `whole`,
        and a row with at most one does not use it.

        `designs` holds the maps from rows to features: one for each view's classifier, and then
        that of `whole`.
        """
        present = self.present(rows)
        whole_share = ((present.sum(axis=1) - 1) / (len(self.columns) - 1)).clip(min=0)
        logs = np.zeros((len(self.columns) + 1, len(whole_share), len(self.priors)))
        for view, (columns, classifier) in enumerate(
            zip(self.columns, self.classifiers, strict=True)
        ):
            if (reads := present[:, view] & (whole_share < 1)).any():
                own = rows.with_cells(rows.cells[:, columns]).take(reads)
                logs[view, reads] = classifier.logs(designs[view], own)
        if whole_share.any():
            logs[-1, whole_share > 0] = whole.logs(designs[-1], rows.take(whole_share > 0))
        pooled = self._pooled(_ratios(logs[:-1], self.priors), present) + ~present @ self.offsets
        return log_softmax(pooled + whole_share[:, None] * (logs[-1] - pooled), axis=1)

    def _pooled(self, ratios: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return the log priors plus a weighted sum of the present views' log likelihood ratios.

        The views' weights are those of linear discriminant analysis, which allow for correlation.
        They need only the covariance, since the class means of a log likelihood ratio differ by as
        much as its variance. The covariances between views are first shrunk by `OWN_VARIANCE`, and
        a negative weight is set to 0.
        """
        variances = self.covariance.diagonal() + 1e-12
        covariance = self.covariance * (1 - OWN_VARIANCE)
        np.fill_diagonal(covariance, variances)
        first, patterns = distinct_rows(present)
        weights = np.zeros((len(first), len(variances)))
        for own, views in zip(weights, present[first], strict=True):
            own[views] = np.linalg.solve(covariance[np.ix_(views, views)], variances[views])
        return self.priors + np.einsum("rv,vrk->rk", weights[patterns].clip(min=0), ratios)


def _ratios(logs: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Turn log probabilities into log likelihood ratios, with 0 in place of NaN.

    `priors` are the logarithms of the classes' proportions. The ratios are centred so that their
    mean over the classes, weighted by those proportions, is 0.
    """
    ratios = np.nan_to_num(logs - priors)
    return ratios - (ratios @ np.exp(priors))[..., None]
