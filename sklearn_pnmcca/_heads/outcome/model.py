"""This module holds the fitted model of a classifier or a regressor.

An embedding is the rows' scores on the components, and a block is a chunk of rows. A design maps
rows to a regression's features.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..._data.covariates import Adjustment
from ..._io.alignment import check_lengths_match
from ..._io.reading import read_outcome
from ..._io.rows import Rows
from ..._utils.persistence import saved
from ..._utils.runtime import listed_rows, warn
from ...exceptions import DataWarning
from ..model import CurveModel
from ..regression.conditional import Conditional, Predictor
from ..regression.design import Design
from .absent_views import ViewClassifiers
from .components import OutcomeComponents
from .probabilities import Probabilities
from .targets import Numbers, Outcome, undistorted


@saved("OutcomeModel")
class OutcomeModel(CurveModel[OutcomeComponents]):
    """Read new rows, predict their outcome, and embed them.

    The reader knows only the columns that were selected for prediction, which are called the
    signature.
    """

    outcome: Outcome
    fitted: Conditional | Probabilities | None  # None in a refit that is only inspected
    is_read: np.ndarray  # per column of the views, whether it is in the signature
    factors: np.ndarray  # per target, the cross-validated multiplier of the ridge penalties
    highest_in: np.ndarray | None  # per column of the views, the class with the highest mean
    by_view: ViewClassifiers | None = None  # a classifier per view, if several views are read

    @cached_property
    def design(self) -> Design:
        """Return the map from rows to the features of the predictor that reads all views."""
        assert self.fitted is not None
        return Design(self.projection.columns, self.fitted.terms)

    @cached_property
    def view_designs(self) -> list[Design]:
        """Return, for each view's own classifier, the map from that view to its features."""
        assert self.by_view is not None
        pairs = zip(self.by_view.columns, self.by_view.classifiers, strict=True)
        return [Design(self.design.model.take(a), b.terms) for a, b in pairs]

    @cached_property
    def predictor(self) -> Predictor:
        """Return the predictor of a numeric outcome's mean and quantiles."""
        assert isinstance(self.fitted, Conditional)
        assert isinstance(self.outcome, Numbers)
        return Predictor(self.fitted, self.design, self.outcome.scales)

    def mean(self, block: Rows) -> np.ndarray:
        """Predict a numeric outcome. A row without any value gets the outcome's training mean."""
        return _predict_or_marginal(self.outcome.mean, self.predictor.mean, block)

    def interval(self, coverage: float, block: Rows) -> np.ndarray:
        """Return the low ends of the prediction intervals, and beside them the high ends.

        A row without any value gets the outcome's training quantiles.
        """
        assert isinstance(self.outcome, Numbers)
        score = float(ndtri((1 + coverage) / 2))
        marginal = self.outcome.table.quantiles(-score, score).ravel()
        return _predict_or_marginal(marginal, partial(self.predictor.interval, coverage), block)

    def log_probabilities(self, block: Rows) -> np.ndarray:
        """Return the logarithms of the class probabilities, (n_rows, n_classes).

        For a row that lacks whole views, the classifiers of single views are blended in, if there
        are any. A row without any value gets the classes' training proportions.
        """
        assert isinstance(self.fitted, Probabilities)
        logs = partial(self.fitted.logs, self.design)
        if self.by_view:
            logs = partial(self.by_view.logs, self.fitted, [*self.view_designs, self.design])
        return _predict_or_marginal(np.log(self.outcome.mean + 1e-300), logs, block)

    @property
    def takes_part(self) -> np.ndarray:
        """Return a mask of all True: both the columns and the outcome are in every component."""
        return np.ones((2, len(self.projection.ridge.intercept)), dtype=bool)

    def load_for_testing(self, X: Any, y: Any, clusters: np.ndarray | None = None) -> Rows:
        """Load new rows and their outcome as one block, to test the components on.

        The covariates' spline knots and categories are chosen from these rows, and not taken from
        training.
        """
        if y is None:
            raise ValueError("The components are compared with the outcome, so y is needed too.")
        rows = self.reader.load_for_testing(X, None, clusters)
        outcome = read_outcome(y, getattr(self.outcome, "labels", None))
        check_lengths_match([rows.cells, outcome], ["X", "y"])
        return rows._replace(outcome=outcome)

    def embed_readjusted(self, rows: Rows) -> list[np.ndarray]:
        """Return the embedding of the columns, and that of the outcome.

        The covariates' effects are estimated on these rows alone, and removed from both. A missing
        part of an outcome is set to its training mean, and a wholly missing outcome gives NaN.
        """
        assert rows.outcome is not None
        components, targets = self.projection, undistorted(self.outcome, rows.outcome)
        of_outcome = components.of_outcome(
            np.where(np.isnan(targets), components.of_outcome.centre, targets)
        )
        of_outcome[np.isnan(targets).all(axis=1)] = np.nan
        if rows.basis is None:
            return [components.consensus(rows), of_outcome]
        of_columns = components.readjusted(rows).consensus(
            rows if components.design.adjusts else rows._replace(basis=None)
        )
        return list(map(Adjustment(rows).residuals, (of_columns, of_outcome)))

    def embedding_with(self, column: int) -> Callable[[Rows], np.ndarray]:
        return self.projection.consensus


def _predict_or_marginal(
    marginal: np.ndarray, predict: Callable[[Rows], np.ndarray], block: Rows
) -> np.ndarray:
    """Predict a block. Rows without any value get the `marginal` prediction, with a warning."""
    predicted = predict(block)
    if len(empty := np.flatnonzero(np.isnan(block.cells).all(axis=1))):
        warn(
            f"{len(empty)} row(s) have no value in any column that is read, and get the "
            f"marginal distribution of y: {listed_rows(block.positions[empty])}.",
            DataWarning,
        )
        predicted[empty] = marginal
    return predicted
