"""This module finds the components of a classifier or a regressor.

They are the directions in which its predictions vary.
"""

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
    """Embed a row's columns, from all views together, and embed its outcome in the same space."""

    columns: ColumnModel
    terms: list[Term]
    ridge: Ridge  # the map from the features to the embedding
    of_outcome: Ridge  # the map from the undistorted outcome to the embedding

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
        """Return the embedding of the block's columns. It is NaN in a row that has no value."""
        embedding = self.design.map(lambda rows: self.ridge(self.design.features(rows)), block)
        return np.where(np.isnan(block.cells).all(axis=1)[:, None], np.nan, embedding)

    def readjusted(self, rows: Rows) -> "OutcomeComponents":
        """Return a copy with any covariate effects estimated on these rows, and on their basis."""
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
    """Return the ridge with outputs that are uncorrelated and have mean 0 and variance 1.

    The moments are those on `inputs`. Each output has only the earlier ones partialled out.
    """
    values = ridge(np.where(np.isnan(inputs), ridge.centre, inputs))
    centred = values - weights @ values
    gram, identity = centred.T @ (centred * weights[:, None]), np.eye(values.shape[1])
    matrix = whiten(identity, gram, gram.diagonal() > 1e-24 * (weights @ values**2))[0]
    return ridge.then(matrix, -(weights @ values) @ matrix)


def agree(predicted: np.ndarray, observed: np.ndarray, rows: Rows) -> bool:
    """Test whether held-out predictions clearly correlate with the targets, over all targets.

    Both arrays must be centred, and 0 in a gap.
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
    """Return the components' linear weights on the undistorted columns, (n_components, n_columns).

    The second result is the share of each component's variance that is not linear in them.
    """
    design, (slopes,), shares = components.design, components.ridge.slopes, rows.shares
    columns, weights = design.adjusted(rows), design.linear_weights(slopes)
    rest = features[:, design.is_nonlinear] @ slopes[design.is_nonlinear]
    if rest.any():
        # The nonlinear terms may have absorbed some of the linear effect.
        problem = LeastSquares.of(columns, rest, shares)
        trend = RidgePath(problem, np.full(len(weights), 1 / len(weights))).ridge(1.0)
        weights, rest = weights + trend.then(np.eye(rest.shape[1])).slopes[0], rest - trend(columns)
    linear, other = (shares @ (a - shares @ a) ** 2 for a in (columns @ weights, rest))
    return weights.T, other / (linear + other + 1e-300)
