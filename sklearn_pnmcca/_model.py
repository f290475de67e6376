"""A fitted model of any kind: how it reads new rows, and how it embeds them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from ._data.reader import Reader
from ._io.rows import Rows
from ._utils.persistence import saved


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

    def load_apart(self, X: Any, y: Any, units: np.ndarray | None = None) -> Rows:
        """Return new rows as one block, whose covariates have knots and levels of their own."""
        return self.reader.load_apart(X, y, units)

    def embed_apart(self, rows: Rows) -> list[np.ndarray]:
        """Each view's embedding of the rows that `load_apart` gives."""
        n_views = len(self.reader.schema.views)
        return np.hsplit(self.projection.embed_views(range(n_views), rows), n_views)
