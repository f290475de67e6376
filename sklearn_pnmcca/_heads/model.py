"""A fitted model of any kind: how it reads new rows, and how it embeds them."""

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
    """The map from blocks to embeddings."""

    @property
    def takes_part(self) -> np.ndarray:
        """(n_views, n_components): which views share each component."""

    def embed_views(self, views: Sequence[int], block: Rows) -> np.ndarray:
        """Side by side, each from its own columns of the block; NaN where it is absent."""

    def consensus(self, block: Rows) -> np.ndarray:
        """The embedding from all views; NaN where all are absent."""


E = TypeVar("E", bound=Embedder)


@saved("FittedModel")
class FittedModel(Generic[E]):
    reader: Reader
    projection: E

    @property
    def shared(self) -> Callable[[Rows], np.ndarray]:
        """The consensus, or the first view's embedding if y is the second."""
        if self.reader.schema.y_is_view:
            return partial(self.projection.embed_views, [0])
        return self.projection.consensus

    @property
    def embedding(self) -> Callable[[Rows], np.ndarray]:
        """What `transform` makes of a block."""
        return self.shared

    @property
    def takes_part(self) -> np.ndarray:
        """Return the mask of the embeddings that `embed_apart` gives."""
        return self.projection.takes_part

    def load_apart(self, X: Any, y: Any, clusters: np.ndarray | None = None) -> Rows:
        """Return new rows as one block, whose covariates have knots and levels of their own."""
        return self.reader.load_apart(X, y, clusters)

    def embed_apart(self, rows: Rows) -> list[np.ndarray]:
        """Each view's embedding of the rows that `load_apart` gives."""
        n_views = len(self.reader.schema.views)
        return np.hsplit(self.projection.embed_views(range(n_views), rows), n_views)


P = TypeVar("P", bound=Any)


class CurveModel(FittedModel[P], ABC):
    """Its projection has `curves`, and a `gaussian` of the undistorted, adjusted columns."""

    @abstractmethod
    def embedding_with(self, column: int) -> Callable[[Rows], np.ndarray]:
        """Return the embedding that a column takes part in."""

    def residuals(self, block: Rows) -> np.ndarray:
        """An indicator's is given the other columns, as its own category would give it away."""
        columns = self.projection.curves.adjusted(block).clip(-LARGEST, LARGEST)
        gaussian = self.projection.gaussian
        residuals = gaussian.given_rest(columns)[0]
        for span in self.reader.schema.categories:
            others = columns.copy()
            others[:, span] = np.nan
            errors = (columns - gaussian.fill(others))[:, span]
            residuals[:, span] = errors / np.sqrt(gaussian.variances(np.isnan(others))[:, span])
        return residuals

    def whole_effect(self, rows: Rows, column: int, values: np.ndarray) -> np.ndarray:
        """(n_rows, n_values, n_components): its embedding, with the column at each value."""
        varied = rows.take(np.arange(len(rows.cells)).repeat(len(values)))
        varied.cells[:, column] = np.tile(values, len(rows.cells))
        return self.embedding_with(column)(varied).reshape(len(rows.cells), len(values), -1)

    def curves_at(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """The columns of the views given, in view order: as they are, and undistorted."""
        table, schema = self.reader.as_given(X, y), self.reader.schema
        given = slice(len(schema.input_order(with_y=y is not None)))
        clean = self.reader.cleaning.without_detector.of(table).load().cells
        return table.load().cells[:, given], self.projection.curves.at(clean)[:, given]
