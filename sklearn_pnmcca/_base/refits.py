"""This module refits an estimator to one table under other row weights, for the bootstrap."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._io.containers import as_columns
from .estimator import TableEstimator


class Refits:
    """Fit one estimator repeatedly to a table, under other row weights.

    The table is read and checked only once, into the `TrainingSet` that is kept as `data`.
    """

    def __init__(
        self, template: TableEstimator, X: Any, y: Any, weights: Any, groups: Any, **settled: Any
    ) -> None:
        """Prepare the table, from the arguments that `template.fit` would take.

        Each refit resolves the estimator's parameters into a record of settings, with `_specify`.
        The keywords in `settled` overwrite fields of that record, which fixes those settings for
        every refit.
        """
        self.X, self.data = as_columns(X, "X"), template._prepare(X, y, weights, groups)[1]
        self.template, self.settled = template, settled

    def fit(self, counts: np.ndarray, **params: Any) -> Any:
        """Return a copy of the estimator, fitted with each row's weight multiplied by its count.

        `counts` has an entry per row of X, such as the number of times that a resample drew it. A
        row of count 0 is left out. `params` are set on the copy before it is fitted.
        """
        draft, data, table = self.template._draft().set_params(**params), self.data, self.data.table
        given = 1.0 if table.weights is None else table.weights
        table = table.weighted(given * counts[table.row_number(slice(None))])
        spec = draft._specify(data.reader.schema, self.X, data.plan)
        spec = replace(spec, **self.settled) if self.settled else spec
        draft._fit(spec, data.part(table, draft._fewest_components))
        return draft
