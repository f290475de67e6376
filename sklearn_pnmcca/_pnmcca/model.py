"""This module holds a fitted PostNonlinearCCA in NumPy arrays.

The model consists of the projection, any joint embedding, and the regressions that predict columns.
The projection passes each column through its fitted transformation, which gives the "undistorted"
columns, and maps those to the shared components. A "block" is a chunk of rows that is processed at
once.
"""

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

# This is the total variance of the shared components in the joint embedding. The views' principal
# components have a total variance of 1, and they contain the shared variation too.
SHARED_VARIANCE = 0.5


@saved("JointEmbedding")
class JointEmbedding:
    """Embed rows by the shared components and then each view's leading principal components.

    The shared components are scaled by their reliability. They are not regressed out of the views
    first: that gives worse clusterings, as it leaves noise with as much weight as structure.
    """

    shared_scale: np.ndarray  # (n_components,)
    axes: list[np.ndarray]  # per view that is embedded, (width, n_private)

    @classmethod
    def fit(
        cls, views: list[np.ndarray], correlations: np.ndarray, n_private: int, plan: Plan
    ) -> Self:
        """Find each view's principal axes, and scale the shared components by signal to noise.

        `views` hold the undistorted columns less any covariate effects, with each row scaled so
        that their cross-products are the weighted covariance. Each view gets `n_private` axes, or
        one per column if that is fewer. A component's signal-to-noise ratio is r / (1 - r) for its
        correlation r, with r and 1 - r each at least 0.001.
        """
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
        """Return the joint embedding of a block of rows. `shared` computes the shared components.

        A missing value is filled with its conditional mean, given the rest of its row. A view that
        is missing altogether, in a row that has another view, is drawn from its conditional
        distribution instead. Conditional means vary less than real values, so with them all such
        rows would become each other's neighbours.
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
    """Return standard normal noise in the shape of `cells`.

    Each row's noise is a hash of its values, so that it is the same in any block of rows.
    """
    bits = np.nan_to_num(cells + 0.0).view(np.int32)
    seeds = _hashed(bits ^ _hashed(np.arange(bits.shape[1]))).sum(axis=1, dtype=np.int32)
    return ndtri((_hashed(seeds[:, None] ^ _hashed(np.arange(cells.shape[1]))) + 0.5) / 2**32 + 0.5)


def _hashed(keys: np.ndarray) -> np.ndarray:
    """Return a pseudo-random signed 32-bit integer for each integer key."""
    return murmurhash3_32(keys.astype(np.int32).ravel()).reshape(keys.shape)


@saved("Model")
class Model(CurveModel[Projection]):
    """Hold the state of a fitted PostNonlinearCCA.

    Many fits never predict a column, so the regressions are fitted only when they are first used or
    the model is saved. Until then, `regressions` holds the training rows kept to fit them.
    """

    joint: JointEmbedding | None
    regressions: ViewRegressions | ColumnsSample

    @property
    def embedding(self) -> Callable[[Rows], np.ndarray]:
        """Return the function that `transform` applies to a block of rows."""
        if self.joint is None:
            return self.shared
        return partial(self.joint.embed, self.projection, self.shared)

    def predictor_of(self, view: int) -> ViewPredictor:
        """Return the predictor of one view, without fitting the other views' regressions."""
        if view not in self._predictors:
            fitted, span = self.regressions.of_view(view), self.projection.spans[view]
            categories = self.reader.schema.categories
            self._predictors[view] = ViewPredictor(fitted, self._column_model, span, categories)
        return self._predictors[view]

    @cached_property
    def _predictors(self) -> dict[int, ViewPredictor]:
        """Return the cache of the predictors that have been built so far, keyed by view."""
        return {}

    @cached_property
    def _column_model(self) -> ColumnModel:
        """Return the columns' transformations, normal scores and joint Gaussian distribution."""
        return ColumnModel(self.projection.curves, self.regressions.table, self.projection.gaussian)

    @cached_property
    def all_columns(self) -> ColumnsHead:
        """Return the predictor of all columns, which imputes them and inverts an embedding."""
        fitted, spans = self.fit_regressions(), self.projection.spans
        predictors = list(map(self.predictor_of, range(len(spans))))
        return ColumnsHead(
            fitted, self._column_model, spans, predictors, self.reader.schema.categories
        )

    def fit_regressions(self) -> ViewRegressions:
        """Return the regressions, after fitting any pending ones and releasing the training rows.

        Threads that get here together each fit the same regressions, and so need no lock.
        """
        if isinstance(regressions := self.regressions, ColumnsSample):
            regressions = regressions.fit(self.embedding, self.projection.weights.shape[1])
            self.regressions = regressions
        return regressions

    def embed_readjusted(self, rows: Rows) -> list[np.ndarray]:
        """Return each view's embedding of new rows, with covariate effects estimated on them.

        The effects from training would not cover a covariate's new categories or later times, and
        their errors would make the rows of a category dependent.
        """
        return FittedModel(self.reader, self.projection.readjusted(rows)).embed_readjusted(rows)

    def embedding_with(self, column: int) -> Callable[[Rows], np.ndarray]:
        """Return the function that embeds the view to which a column belongs."""
        view = int(np.cumsum(self.projection.widths).searchsorted(column, side="right"))
        return partial(self.projection.embed_views, [view])
