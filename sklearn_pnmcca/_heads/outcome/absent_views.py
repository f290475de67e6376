"""Class probabilities for rows that lack whole views, from a classifier of each view alone.

The classifier of all views can only guess what an absent one would have held, and so wastes much of
what the others tell. It keeps a say in proportion to the views that a row has beyond its first.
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

OWN_VARIANCE = 0.05  # as a share: no view is taken to repeat the others wholly
N_SWEEPS = 10  # of iterative proportional fitting


@saved("ViewClassifiers")
class ViewClassifiers:
    columns: list[np.ndarray]  # of each view, among those that are read
    classifiers: list[Probabilities]
    priors: np.ndarray  # the logarithms of the classes' shares
    covariance: np.ndarray  # of the views' log likelihood ratios, within the classes
    offsets: np.ndarray  # (n_views, n_classes): what it tells that a view is absent

    @classmethod
    def fit(
        cls,
        columns: list[np.ndarray],
        classifiers: list[Probabilities],
        logs: Sequence[np.ndarray],
        indicators: np.ndarray,
        rows: Rows,
    ) -> Self:
        """`logs` are each view's held-out log probabilities, and NaN in rows that have none."""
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
        return np.transpose([~np.isnan(rows.cells[:, a]).all(axis=1) for a in self.columns])

    def logs(self, whole: Probabilities, designs: Sequence[Design], rows: Rows) -> np.ndarray:
        """Return log probabilities. `designs` are each view's, and then that of the `whole`."""
        present = self.present(rows)
        say = ((present.sum(axis=1) - 1) / (len(self.columns) - 1)).clip(min=0)
        logs = np.zeros((len(self.columns) + 1, len(say), len(self.priors)))
        for view, (columns, classifier) in enumerate(
            zip(self.columns, self.classifiers, strict=True)
        ):
            if (reads := present[:, view] & (say < 1)).any():
                own = rows.with_cells(rows.cells[:, columns]).take(reads)
                logs[view, reads] = classifier.logs(designs[view], own)
        if say.any():
            logs[-1, say > 0] = whole.logs(designs[-1], rows.take(say > 0))
        pooled = self._pooled(_ratios(logs[:-1], self.priors), present) + ~present @ self.offsets
        return log_softmax(pooled + say[:, None] * (logs[-1] - pooled), axis=1)

    def _pooled(self, ratios: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Add up the present views' log likelihood ratios, less what they have in common.

        Such a ratio parts the classes by as much as its variance, which gives these weights.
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
    """Return log likelihood ratios whose mean over the classes is 0, as are those of a NaN."""
    ratios = np.nan_to_num(logs - priors)
    return ratios - (ratios @ np.exp(priors))[..., None]
