"""This module holds the base classes of fitted models, which read new rows and embed them.

A view is a group of columns, and an embedding is the rows' scores on the components. A block is a
chunk of a table's rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from .._data.reader import Reader
from .._io.rows import Rows
from .._math.linalg import LARGEST
from .._utils.persistence import saved


class Embedder(Protocol):
    """This protocol describes a map from blocks of rows to their embeddings."""

    @property
    def takes_part(self) -> np.ndarray:
        """Return which views take part in each component, as a mask (n_views, n_components)."""

    def embed_views(self, views: Sequence[int], block: Rows) -> np.ndarray:
        """Return the embeddings of the given views, side by side.

        Each view is embedded from its own columns of the block, and is NaN where it is absent.
        """

    def consensus(self, block: Rows) -> np.ndarray:
        """Return the embedding from all views together. It is NaN in a row that has no view."""


E = TypeVar("E", bound=Embedder)


@saved("FittedModel")
class FittedModel(Generic[E]):
    """Hold what any fitted model has: a reader of new rows, and a projection that embeds them."""

    reader: Reader
    projection: E

    @property
    def shared(self) -> Callable[[Rows], np.ndarray]:
        """Return the function that embeds a block in the components that the views share.

        It gives the embedding from all views together. If y is the second view, it gives the first
        view's embedding instead.
        """
        if self.reader.schema.y_is_view:
            return partial(self.projection.embed_views, [0])
        return self.projection.consensus

    @property
    def embedding(self) -> Callable[[Rows], np.ndarray]:
        """Return the function that `transform` applies to each block of rows."""
        return self.shared

    @property
    def takes_part(self) -> np.ndarray:
        """Return which of the embeddings from `embed_readjusted` take part in each component.

        The result is a mask of shape (n_embeddings, n_components).
        """
        return self.projection.takes_part

    def load_for_testing(self, X: Any, y: Any, clusters: np.ndarray | None = None) -> Rows:
        """Load new rows as one block, on which the covariates' effects can be estimated anew.

        The covariates' spline knots and categories are chosen from these rows, and not taken from
        training. `clusters` gives one label to rows that depend on each other.
        """
        return self.reader.load_for_testing(X, y, clusters)

    def embed_readjusted(self, rows: Rows) -> list[np.ndarray]:
        """Return each view's embedding of the rows that `load_for_testing` gives.

        A subclass that allows for covariates first estimates their effects anew on these rows.
        """
        n_views = len(self.reader.schema.views)
        return np.hsplit(self.projection.embed_views(range(n_views), rows), n_views)


P = TypeVar("P", bound=Any)


class CurveModel(FittedModel[P], ABC):
    """This class is the base of the fitted models that transform each column by a fitted curve.

    The projection must have `curves`, and a `gaussian` model of the transformed columns less the
    covariates' effects.
    """

    @abstractmethod
    def embedding_with(self, column: int) -> Callable[[Rows], np.ndarray]:
        """Return the function that computes the embedding to which this column contributes."""

    def residuals(self, block: Rows) -> np.ndarray:
        """Return each cell's standardised residual after its curve, given the rest of its row.

        An indicator of a categorical column is not conditioned on that column's other indicators,
        because they would determine it.
        """
        columns = self.projection.curves.adjusted(block).clip(-LARGEST, LARGEST)
        gaussian = self.projection.gaussian
        residuals = gaussian.standardised_residuals(columns)[0]
        for span in self.reader.schema.categories:
            others = columns.copy()
            others[:, span] = np.nan
            errors = (columns - gaussian.fill(others))[:, span]
            residuals[:, span] = errors / np.sqrt(gaussian.variances(np.isnan(others))[:, span])
        return residuals

    def partial_dependence(self, rows: Rows, column: int, values: np.ndarray) -> np.ndarray:
        """Return the rows' embedding with one column set to each of the values in turn.

        The embedding is the one to which the column contributes. The result has the shape (n_rows,
        n_values, n_components).
        """
        varied = rows.take(np.arange(len(rows.cells)).repeat(len(values)))
        varied.cells[:, column] = np.tile(values, len(rows.cells))
        return self.embedding_with(column)(varied).reshape(len(rows.cells), len(values), -1)

    def curves_at(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the given views' columns in view order, as given and then after their curves.

        The curves are applied to the cleaned cells. The covariates' effects are not removed.
        """
        table, schema = self.reader.as_given(X, y), self.reader.schema
        given = slice(len(schema.input_order(with_y=y is not None)))
        clean = self.reader.cleaning.without_detector.of(table).load().cells
        return table.load().cells[:, given], self.projection.curves.at(clean)[:, given]
