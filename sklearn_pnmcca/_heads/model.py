"""What every fitted model with a curve per column can say about single columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._io.rows import Rows
from .._math.linalg import LARGEST
from .._model import FittedModel

E = TypeVar("E", bound=Any)


class CurveModel(FittedModel[E], ABC):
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
        clean = self.reader.cleaning.unscreened.of(table).load().cells
        return table.load().cells[:, given], self.projection.curves.at(clean)[:, given]
