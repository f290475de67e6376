"""The fitted PostNonlinearCCA, in NumPy: its projection, its joint embedding and its predictor."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.special import ndtri
from sklearn.utils import murmurhash3_32

from .._data.summary import views_present
from .._heads.columns import ColumnsHead, ColumnsSample, ViewPredictor, ViewRegressions
from .._heads.components.projection import Projection
from .._heads.model import CurveModel, FittedModel
from .._heads.regression.column_model import ColumnModel
from .._io.rows import Rows
from .._math.linalg import leading_axes, sign_of_largest
from .._utils.persistence import saved
from .._utils.plan import Plan

SHARED_VARIANCE = 0.5  # beside 1 for the views' own components, which hold the shared part too


@saved("JointEmbedding")
class JointEmbedding:
    """The shared components by their reliability, then each view's leading principal ones.

    Taking the former out of the latter first clusters worse, as it leaves noise with as much say as
    structure.
    """

    shared_scale: np.ndarray  # (n_components,)
    axes: list[np.ndarray]  # per view that is embedded, (width, n_private)

    @classmethod
    def fit(
        cls, views: list[np.ndarray], correlations: np.ndarray, n_private: int, plan: Plan
    ) -> Self:
        """`views` hold the columns of `Curves.weighted`."""
        signal_to_noise = correlations.clip(min=1e-3) / (1 - correlations).clip(min=1e-3)
        axes = [np.zeros((view.shape[1], min(n_private, view.shape[1]))) for view in views]
        for view, own in zip(views, axes, strict=True) if n_private else ():
            variances, found = leading_axes(view, n_private, plan.most_axes)
            signs = sign_of_largest(found.T)
            own[:, : len(signs)] = found * signs / np.sqrt(len(views) * variances.sum())
        return cls(np.sqrt(SHARED_VARIANCE * signal_to_noise / signal_to_noise.sum()), axes)

    def embed(
        self, projection: Projection, shared: Callable[[Rows], np.ndarray], block: Rows
    ) -> np.ndarray:
        """Gaps are filled from the rest of the row. A whole view that it lacks is drawn given that.

        Its mean has less spread, so such rows would become each other's neighbours.
        """
        spans = projection.spans[: len(self.axes)]
        read = slice(spans[-1].stop)
        columns = projection.undistort(block)[0][:, read]
        if np.isnan(columns).any():
            gaussian = projection.model_of(read)
            present = views_present(columns, projection.widths[: len(spans)])
            rows = np.flatnonzero(present.any(axis=1) & ~present.all(axis=1))
            drawn = gaussian.draw(columns[rows], _noise_of(block.cells[rows, read]))
            columns = gaussian.fill(columns)
            for span, is_present in zip(spans, present[rows].T, strict=True):
                columns[rows[~is_present], span] = drawn[~is_present, span]
        own = [columns[:, span] @ axes for span, axes in zip(spans, self.axes, strict=True)]
        return np.hstack([shared(block) * self.shared_scale, *own])


def _noise_of(cells: np.ndarray) -> np.ndarray:
    """Standard normal, and set by each row's content, so that it is the same in any batch."""
    bits = np.nan_to_num(cells + 0.0).view(np.int32)
    seeds = _hashed(bits ^ _hashed(np.arange(bits.shape[1]))).sum(axis=1, dtype=np.int32)
    return ndtri((_hashed(seeds[:, None] ^ _hashed(np.arange(cells.shape[1]))) + 0.5) / 2**32 + 0.5)


def _hashed(keys: np.ndarray) -> np.ndarray:
    return murmurhash3_32(keys.astype(np.int32).ravel()).reshape(keys.shape)


@saved("Model")
class Model(CurveModel[Projection]):
    """Many fits never predict, so the regressions wait until they are used or saved."""

    joint: JointEmbedding | None
    regressions: ViewRegressions | ColumnsSample

    @property
    def embedding(self) -> Callable[[Rows], np.ndarray]:
        if self.joint is None:
            return self.shared
        return partial(self.joint.embed, self.projection, self.shared)

    def predictor_of(self, view: int) -> ViewPredictor:
        """Return the predictor of one view. The other views' regressions go on waiting."""
        if view not in self._predictors:
            fitted, span = self.regressions.of_view(view), self.projection.spans[view]
            categories = self.reader.schema.categories
            self._predictors[view] = ViewPredictor(fitted, self._column_model, span, categories)
        return self._predictors[view]

    @cached_property
    def _predictors(self) -> dict[int, ViewPredictor]:
        return {}

    @cached_property
    def _column_model(self) -> ColumnModel:
        return ColumnModel(self.projection.curves, self.regressions.table, self.projection.gaussian)

    @cached_property
    def all_columns(self) -> ColumnsHead:
        fitted, spans = self.settle(), self.projection.spans
        predictors = list(map(self.predictor_of, range(len(spans))))
        return ColumnsHead(
            fitted, self._column_model, spans, predictors, self.reader.schema.categories
        )

    def settle(self) -> ViewRegressions:
        """Fit the regressions, and let go of the training rows.

        Threads that get here together each fit the same regressions, and so need no lock.
        """
        if isinstance(regressions := self.regressions, ColumnsSample):
            regressions = regressions.fit(self.embedding, self.projection.weights.shape[1])
            self.regressions = regressions
        return regressions

    def embed_apart(self, rows: Rows) -> list[np.ndarray]:
        """Covariates are adjusted for on these rows alone.

        The fit's own effects would miss new levels and later times, and their errors would tie the
        rows of a level together.
        """
        return FittedModel(self.reader, self.projection.readjusted(rows)).embed_apart(rows)

    def embedding_with(self, column: int) -> Callable[[Rows], np.ndarray]:
        view = int(np.cumsum(self.projection.widths).searchsorted(column, side="right"))
        return partial(self.projection.embed_views, [view])
