"""This module finds the components of a classifier or a regressor.

They are the directions in which its predictions vary, and an embedding is the rows' scores on them.
An undistorted column has had its fitted curve applied, and an undistorted outcome is its class
indicators or normal scores.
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

    columns: ColumnModel  # the curves and the joint model of the selected columns
    terms: list[Term]  # the families of features that `ridge` reads
    ridge: Ridge  # the map from the features to the embedding
    of_outcome: Ridge  # the map from the undistorted outcome to the embedding

    @property
    def curves(self) -> Curves:
        return self.columns.curves

    @property
    def gaussian(self) -> Gaussian:
        """Return the joint model of the undistorted columns, less the covariates' effects."""
        return self.columns.gaussian

    @cached_property
    def design(self) -> Design:
        """Return the map from rows to the features that `ridge` reads."""
        return Design(self.columns, self.terms)

    def consensus(self, block: Rows) -> np.ndarray:
        """Return the embedding of some rows' columns. It is NaN in a row that has no value."""
        embedding = self.design.map(lambda rows: self.ridge(self.design.features(rows)), block)
        return np.where(np.isnan(block.cells).all(axis=1)[:, None], np.nan, embedding)

    def readjusted(self, rows: Rows) -> "OutcomeComponents":
        """Return a copy with any covariates' effects estimated anew on these rows.

        The new effects refer to the covariates' design matrix that the rows carry.
        """
        return replace(self, columns=replace(self.columns, curves=self.curves.readjusted(rows)))


def principal_contrasts(
    predicted: np.ndarray, targets: np.ndarray, weights: np.ndarray, count: int, of_classes: bool
) -> Ridge:
    """Return the map to the `count` combinations of standardised targets that are predicted best.

    `weights` are the rows' weights, and add up to 1. With `of_classes`, the targets are indicators,
    and are divided by the roots of the classes' proportions, which gives the discriminant
    coordinates.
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

    The moments are those on `inputs`, under row `weights` that add up to 1. Each output has only
    the earlier outputs partialled out. An output that is constant becomes 0.
    """
    values = ridge(np.where(np.isnan(inputs), ridge.centre, inputs))
    centred = values - weights @ values
    gram, identity = centred.T @ (centred * weights[:, None]), np.eye(values.shape[1])
    matrix = whiten(identity, gram, gram.diagonal() > 1e-24 * (weights @ values**2))[0]
    return ridge.then(matrix, -(weights @ values) @ matrix)


def agree(predicted: np.ndarray, observed: np.ndarray, rows: Rows) -> bool:
    """Test whether held-out predictions clearly correlate with the targets, over all targets.

    Both arrays must be centred, and 0 where a value is missing.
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

    They include the linear trend of the nonlinear features. The second result is the fraction of
    each component's variance that is not linear in the columns.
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
