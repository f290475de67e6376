"""This module holds the base classes of fitted models, which read new rows and embed them."""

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
        """Return the embedding from all views together. It is NaN where all are absent."""


E = TypeVar("E", bound=Embedder)


@saved("FittedModel")
class FittedModel(Generic[E]):
    """Hold what any fitted model has: a reader of new rows, and a projection that embeds them."""

    reader: Reader
    projection: E

    @property
    def shared(self) -> Callable[[Rows], np.ndarray]:
        """Return the function that embeds a block in the components that the views share.

        It gives the consensus, or the first view's embedding if y is the second view.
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
        """Mark the embeddings from `embed_readjusted` that take part in each component."""
        return self.projection.takes_part

    def load_for_testing(self, X: Any, y: Any, clusters: np.ndarray | None = None) -> Rows:
        """Load new rows as one block, and choose the covariates' knots and levels from them."""
        return self.reader.load_for_testing(X, y, clusters)

    def embed_readjusted(self, rows: Rows) -> list[np.ndarray]:
        """Return each view's embedding of the rows that `load_for_testing` gives."""
        n_views = len(self.reader.schema.views)
        return np.hsplit(self.projection.embed_views(range(n_views), rows), n_views)


P = TypeVar("P", bound=Any)


class CurveModel(FittedModel[P], ABC):
    """This class is the base of the fitted models that undistort each column by a curve.

    The projection must have `curves`, and a `gaussian` model of the undistorted columns after their
    adjustment for covariates.
    """

    @abstractmethod
    def embedding_with(self, column: int) -> Callable[[Rows], np.ndarray]:
        """Return the embedding that a column takes part in."""

    def residuals(self, block: Rows) -> np.ndarray:
        """Return each cell's standardised residual, given the rest of its row.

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

        The embedding is the one that the column takes part in. The result has the shape (n_rows,
        n_values, n_components).
        """
        varied = rows.take(np.arange(len(rows.cells)).repeat(len(values)))
        varied.cells[:, column] = np.tile(values, len(rows.cells))
        return self.embedding_with(column)(varied).reshape(len(rows.cells), len(values), -1)

    def curves_at(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the given views' columns in view order, first as they are and then undistorted."""
        table, schema = self.reader.as_given(X, y), self.reader.schema
        given = slice(len(schema.input_order(with_y=y is not None)))
        clean = self.reader.cleaning.without_detector.of(table).load().cells
        return table.load().cells[:, given], self.projection.curves.at(clean)[:, given]
