"""This module holds the methods that `PostNonlinearCCA` and `GradKCCA` share.

They embed and score rows. A view's embedding is its canonical variates, one per component, and the
consensus combines the views' embeddings into one.
"""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._data.pairs import (
    Pair,
    by_pair,
    mean_over_pairs,
    pair_correlations,
    paired_rows,
    warn_of_extreme_rows,
)
from .._io.alignment import check_indexes_match
from .._io.containers import is_lazy
from .._io.frames import labelled
from .._io.reading import read_truth
from .._io.rows import read_weights
from .._io.views import view_index
from .._utils.runtime import listed_rows, warn
from ..exceptions import DataWarning
from ..metrics import subspace_distance
from .estimator import TableEstimator


class BaseMultiviewCCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    """Provide the embeddings, correlations and score of a fitted CCA of two or more views."""

    _parameter_constraints: ClassVar[dict] = {
        **TableEstimator._parameter_constraints,
        "random_state": ["random_state"],
    }

    __metadata_request__score: ClassVar[dict] = {"sample_weight": True}

    correlations_: np.ndarray

    def transform(self, X: Any) -> Any:
        """Embed rows in the shared space.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The views' consensus, or the first view's embedding if ``views=None``. It has zero
            mean and unit variance on the training rows. ``embedding="joint"`` scales it and adds
            each view's own components. Dask input gives a lazy array.
        """
        embedding = self._reader_of(X).read(X).map(self._model.embedding, self._n_features_out)
        return self._for_output(fill_absent_rows(embedding, count_them=True), X)

    def transform_views(
        self, X: Any, y: Any = None, *, fill_value: float = 0.0, as_frame: bool = False
    ) -> list[Any]:
        """Embed each view from its own columns alone.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``; otherwise ignored.
        fill_value : float, default=0.0
            The embedding of a row in a view that it lacks. With NaN, such rows can be recognised.
        as_frame : bool, default=False
            Whether to return data frames, with the index of the input.

        Returns
        -------
        list of ndarray of shape (n_samples, n_components)
            One per view given.
        """
        check_is_fitted(self)
        filled = (fill_absent_rows(each, fill_value) for each in self._split(self._embed(X, y)))
        return [labelled(each, self._component_names, X, as_frame) for each in filled]

    def transform_view(self, X_view: Any, view: int | str, *, as_frame: bool = False) -> Any:
        """Embed rows for which only one view is available.

        Parameters
        ----------
        X_view : array-like of shape (n_samples, width)
            That view's columns, in the order of ``views_[view]``, and then any covariates.
        view : int or str
            The view's index or name.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The view's embedding.
        """
        check_is_fitted(self)
        view = view_index(view, self.view_names_)
        embed = partial(self._model.projection.embed_views, [view])
        embedding = self._model.reader.read_view(X_view, view).map(embed, self.n_components_)
        embedding = fill_absent_rows(embedding, count_them=True)
        return labelled(embedding, self._component_names, X_view, as_frame)

    def correlations(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, pairwise: bool = False
    ) -> np.ndarray:
        """Return each component's correlation between the views, on any rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``; otherwise ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's relative weight. A row of weight 0 is absent.
        pairwise : bool, default=False
            Whether to return the correlation of each pair of views, instead of their mean.

        Returns
        -------
        ndarray of shape (n_components,) or (n_components, n_views, n_views)
            The mean over the pairs of views that take part, or a matrix of them. Each pair is taken
            on the rows that have both views. A pair is NaN if it has fewer than three such rows, or
            if either view takes no part in the component. The mean is 0 if every pair is NaN.
        """
        pairs = self._embedding_pairs(X, y, sample_weight, min_rows=3)
        found = pair_correlations(pairs, self._model.takes_part)
        return by_pair(found, len(self.views_), 1) if pairwise else mean_over_pairs(found.values())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the subspace distance, which runs from -1 to 0, where 0 is best.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``. Otherwise the true shared part, if it is known.
            Labels are refused: search with ``scoring=metrics.view_agreement`` instead.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's relative weight. A row of weight 0 is absent.

        Returns
        -------
        float
            Minus the distance from the consensus to the true shared part if that is given;
            else between the views' embeddings, as a mean over pairs. Each pair is scored on the
            components in which both views take part. A pair is left out if fewer than
            ``n_components_ + 2`` rows have both views.
        """
        check_is_fitted(self)
        if y is not None and not self._schema.y_is_view:
            check_indexes_match([X, y, sample_weight], ["X", "y", "sample_weight"], together=False)
            truth = read_truth(y, self._fewest_components)
            shared = self._reader_of(X).read(X).map(self._model.shared, self.n_components_)
            embedding = fill_absent_rows(np.asarray(shared), count_them=True)
            leading = embedding[:, : truth.shape[1]]  # "auto" may have found more
            return -subspace_distance(truth, leading, sample_weight=sample_weight)
        pairs = self._embedding_pairs(X, y, sample_weight, min_rows=self.n_components_ + 2)
        takes_part = self._model.takes_part
        distances = [
            subspace_distance(a[:, both], b[:, both], sample_weight=weights)
            for (i, j), (a, b, weights) in pairs.items()
            if (both := takes_part[i] & takes_part[j]).any()
        ]
        return -float(np.mean(distances or 1))

    @property
    def n_components_(self) -> int:
        check_is_fitted(self)
        return len(self.correlations_)

    @property
    def _n_features_out(self) -> int:
        """Return the number of columns that `transform` gives."""
        return self.n_components_

    @property
    def _component_names(self) -> list[str]:
        """Return the output names of the shared components, without any view's own components."""
        return list(self.get_feature_names_out()[: self.n_components_])

    def _embed(self, X: Any, y: Any) -> Any:
        """Return the views' embeddings side by side, from one pass that keeps their rows aligned.

        If y is the second view and is not given, only the first view is embedded.
        """
        table, projection = self._reader_of(X).read(X, y), self._model.projection
        n_views = 1 if self._schema.y_is_view and y is None else len(self.views_)
        return table.map(
            partial(projection.embed_views, range(n_views)), n_views * self.n_components_
        )

    def _split(self, embeddings: Any) -> list[Any]:
        """Split the result of `_embed` into one array per view."""
        width = self.n_components_
        return [embeddings[:, i : i + width] for i in range(0, embeddings.shape[1], width)]

    def _embedding_pairs(
        self, X: Any, y: Any, sample_weight: Any, min_rows: int
    ) -> dict[tuple[int, int], Pair]:
        """Return each pair of views' embeddings on their common rows, and warn of extreme rows.

        A pair with fewer than `min_rows` common rows is left out.
        """
        check_is_fitted(self)
        check_indexes_match([X, sample_weight], ["X", "sample_weight"], together=False)
        embeddings = np.asarray(self._embed(X, y))
        weights = read_weights(sample_weight, len(embeddings))
        pairs = paired_rows(views := self._split(embeddings), min_rows, weights)
        for embedding, label in zip(views, self._schema.view_labels, strict=True):
            warn_of_extreme_rows(embedding, weights, label)
        return pairs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.views is None
        tags.target_tags.multi_output = tags.input_tags.sparse = True
        return tags


def fill_absent_rows(
    embedding: Any, fill_value: float = 0.0, count_them: bool = False, block_info: Any = None
) -> Any:
    """Return the embedding with `fill_value` in the rows that are NaN.

    With `count_them`, a warning lists those rows. Dask supplies `block_info` for a lazy embedding,
    so that the row numbers refer to the whole array.
    """
    if is_lazy(embedding):
        return embedding.map_blocks(fill_absent_rows, fill_value, count_them, meta=embedding._meta)
    absent = np.isnan(embedding[:, 0])
    if not absent.any():
        return embedding
    if count_them:
        start = block_info[0]["array-location"][0][0] if block_info else 0
        rows = listed_rows(start + np.flatnonzero(absent))
        warn(
            f"{absent.sum()} row(s) have no usable value in any view and are embedded at 0: "
            f"{rows}.",
            DataWarning,
        )
    return np.where(absent[:, None], fill_value, embedding)
