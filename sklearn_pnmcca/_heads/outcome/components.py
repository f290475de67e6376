"""The components of a classifier or a regressor: the directions in which its predictions vary."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._curves.curves import Curves
from ..._io.rows import Rows
from ..._math.cca import top_eigenvectors, whiten
from ..._math.gaussian import Gaussian
from ..._math.linalg import observed_means
from ..._math.ridge import LeastSquares, Ridge, RidgePath
from ..._selection.rank import clearly_agree
from ..._utils.persistence import saved
from ..regression.column_model import ColumnModel
from ..regression.design import Design, Term


@saved("OutcomeComponents")
class OutcomeComponents:
    """The embedding of a row's columns, all views together; and that of its outcome."""

    columns: ColumnModel
    terms: list[Term]
    ridge: Ridge  # of the features
    of_outcome: Ridge  # of the undistorted outcome

    @property
    def curves(self) -> Curves:
        return self.columns.curves

    @property
    def gaussian(self) -> Gaussian:
        return self.columns.gaussian

    @cached_property
    def design(self) -> Design:
        return Design(self.columns, self.terms)

    def consensus(self, block: Rows) -> np.ndarray:
        """Return the embedding; NaN in a row that has no value."""
        embedding = self.design.map(lambda rows: self.ridge(self.design.features(rows)), block)
        return np.where(np.isnan(block.cells).all(axis=1)[:, None], np.nan, embedding)

    def readjusted(self, rows: Rows) -> "OutcomeComponents":
        """Estimate the effects of any covariates on these rows, and on their basis."""
        return replace(self, columns=replace(self.columns, curves=self.curves.readjusted(rows)))


def principal_contrasts(
    predicted: np.ndarray, targets: np.ndarray, weights: np.ndarray, count: int, of_classes: bool
) -> Ridge:
    """Return the combinations of the standardised targets that are predicted best.

    Indicators are scaled by the roots of their shares, which gives the discriminant coordinates.
    """
    mean = observed_means(targets, weights)
    centred = np.nan_to_num(targets - mean)
    deviations = np.sqrt(mean if of_classes else weights @ centred**2)
    gains = 1 / np.where(deviations > 1e-8, deviations, np.inf)
    products = ((predicted - weights @ predicted) * gains).T @ (centred * gains * weights[:, None])
    axes = top_eigenvectors(products + products.T, count)[1] * gains[:, None]
    return Ridge(mean, [axes], np.zeros(count))


def standardised(ridge: Ridge, inputs: np.ndarray, weights: np.ndarray) -> Ridge:
    """Make the outputs uncorrelated, with mean 0 and variance 1, each free of the earlier ones."""
    values = ridge(np.where(np.isnan(inputs), ridge.centre, inputs))
    centred = values - weights @ values
    gram, identity = centred.T @ (centred * weights[:, None]), np.eye(values.shape[1])
    matrix = whiten(identity, gram, gram.diagonal() > 1e-24 * (weights @ values**2))[0]
    return ridge.then(matrix, -(weights @ values) @ matrix)


def agree(predicted: np.ndarray, observed: np.ndarray, rows: Rows) -> bool:
    """Say whether held-out predictions of some targets, taken together, clearly go with them.

    Both are centred, and 0 in a gap.
    """
    values = np.array(
        [a.ravel() / (np.sqrt(rows.shares @ a**2).sum() or 1) for a in (predicted, observed)]
    )
    weights, clusters = (
        a.repeat(predicted.shape[1]) for a in (rows.relative_weights, rows.cluster_numbers)
    )
    return clearly_agree(values, weights, clusters, n_folds=1)


def linear_part(
    components: OutcomeComponents, rows: Rows, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights on the undistorted columns, and the share that is not that linear part."""
    design, (slopes,), shares = components.design, components.ridge.slopes, rows.shares
    columns, weights = design.adjusted(rows), design.linear_weights(slopes)
    rest = features[:, design.is_nonlinear] @ slopes[design.is_nonlinear]
    if rest.any():  # the nonlinear terms may have taken some of the linear effect
        problem = LeastSquares.of(columns, rest, shares)
        trend = RidgePath(problem, np.full(len(weights), 1 / len(weights))).ridge(1.0)
        weights, rest = weights + trend.then(np.eye(rest.shape[1])).slopes[0], rest - trend(columns)
    linear, other = (shares @ (a - shares @ a) ** 2 for a in (columns @ weights, rest))
    return weights.T, other / (linear + other + 1e-300)
