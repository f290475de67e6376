"""The methods of PostNonlinearCCA that return columns: undistorted, predicted or filled in."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_scalar
from sklearn.utils.validation import check_is_fitted

from .._base import BaseMultiviewCCA
from .._data.census import Cells
from .._data.checks import warn_of_wild_cells
from .._data.contradictions import Screen
from .._io.containers import is_lazy
from .._io.frames import labelled, restore_columns
from .._io.rows import Rows
from .._io.table import Table
from .._io.views import view_index
from .prediction.predictor import Predictor
from .projection import Projection


class ColumnwiseCCA(BaseMultiviewCCA):
    """A model with a curve per column."""

    _predictor_state: dict[str, Any]

    @abstractmethod
    def _projection(self) -> Projection: ...

    def undistort(self, X: Any, y: Any = None, *, as_frame: bool = False) -> Any:
        """Apply the learned function to each column.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``; otherwise ignored.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and the columns' names.

        Returns
        -------
        ndarray of shape (n_samples, n_used)
            The standardised f(x) of each column that is in a view, in input order, with those
            of ``y`` last. Missing cells and outliers are NaN, and constant columns give 0.
            The covariates' effect is still in them; the scale is that of what it leaves.
        """
        check_is_fitted(self)
        curves = self._projection().curves
        values, names = self._by_column(lambda block: curves.undistort(block.cells)[0], X, y)
        return labelled(values, names, X, as_frame)

    def inverse_transform(self, Z: Any, *, as_frame: bool = False) -> Any:
        """Go from an embedding back to the columns of ``X``.

        Parameters
        ----------
        Z : array-like of shape (n_samples, n_features_out)
            An embedding, as from :meth:`transform`.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and the columns' names.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The columns in their original units, at the covariates' average effect. Those in no
            view are NaN.
        """
        check_is_fitted(self)
        embedding = check_array(Z, dtype=np.float64, input_name="Z")
        if embedding.shape[1] != self._n_features_out:
            raise ValueError(
                f"Z has {embedding.shape[1]} columns, but the model has {self._n_features_out} "
                "components. Pass an embedding, as from transform."
            )
        positions = self.views_[0] if self._y_is_view else np.concatenate(self.views_)
        result = np.full((len(embedding), self.n_features_in_), np.nan)
        result[:, positions] = self._predictor().from_embedding(embedding)[:, : len(positions)]
        return labelled(result, self._input_names, Z, as_frame)

    def predict_view(self, X: Any, view: int | str, *, as_frame: bool = False) -> Any:
        """The expected values of one view, from every column of the others and the covariates.

        They are means, so those of a skewed column lie above most of its values. They keep a
        column's sign and any bound that its training values show, and otherwise follow the other
        views past the training range.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``. The view's own are not read and may be NaN.
        view : int or str
            The view to predict. With ``views=None`` it must be 1, which predicts ``y``.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and the columns' names.

        Returns
        -------
        ndarray of shape (n_samples, width)
            The view's columns in their original units; NaN in a row that has no other view.
        """
        check_is_fitted(self)
        view, table = self._read_for_prediction(X, view)
        predict, names = partial(self._predictor().mean, view), self._schema.names(view)
        return labelled(table.map(predict, len(names)), names, X, as_frame)

    def predict_interval(
        self, X: Any, view: int | str, coverage: float = 0.9, *, as_frame: bool = False
    ) -> tuple[Any, Any]:
        """Intervals for the values of one view, from the others.

        They come from the errors on held-out units, so they hold on average for new groups and,
        in a series, for the next span of rows. Each holds :meth:`predict_view`, and gaps widen it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``. The view's own are not read and may be NaN.
        view : int or str
            The view to predict. With ``views=None`` it must be 1, which predicts ``y``.
        coverage : float, default=0.9
            The share of values that should lie inside.
        as_frame : bool, default=False
            Whether to return data frames, with the index of the input and the columns' names.

        Returns
        -------
        low, high : ndarray of shape (n_samples, width)
            In original units; NaN in a row that has no other view.
        """
        check_is_fitted(self)
        check_scalar(coverage, "coverage", Real, min_val=0, max_val=1, include_boundaries="neither")
        view, table = self._read_for_prediction(X, view)
        names = self._schema.names(view)
        ends = table.map(partial(self._predictor().interval, view, coverage), 2 * len(names))
        low, high = ends[:, : len(names)], ends[:, len(names) :]
        return labelled(low, names, X, as_frame), labelled(high, names, X, as_frame)

    def impute(self, X: Any, y: Any = None, *, as_frame: bool = False) -> Any:
        """Fill each gap with its median given the rest of its row.

        In a row that lacks the whole view, that is the median behind :meth:`predict_interval`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``; otherwise ignored.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and the columns' names.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The table in original units, followed by any ``y``. Observed cells are unchanged, and
            an ordered category is given by its number. A column in no view is NaN if the input is
            lazy, or if it holds text and the result is no pandas frame.
        """
        check_is_fitted(self)
        predictor, table = self._predictor(), self._read(X, y)
        positions, clean = np.concatenate(self.views_), table.clean
        names = self._input_names + self._schema.names(1) * (self._y_is_view and y is not None)
        given = positions < len(names)

        def fill(block: Rows) -> np.ndarray:
            assert clean is not None
            filled = np.where(np.isnan(block.cells), predictor.filled(clean(block)), block.cells)
            result = np.full((len(filled), len(names)), np.nan)
            result[:, positions[given]] = filled[:, given]
            return result

        result = table.cleaned(None).map(fill, len(names))
        unused = set() if is_lazy(result) else set(range(self.n_features_in_)) - set(positions)
        return restore_columns(result, unused, names, X, as_frame)

    @property
    def _input_names(self) -> list[str]:
        return self._schema.x_labels or [f"x{i}" for i in range(self.n_features_in_)]

    def _by_column(
        self, function: Callable[[Rows], np.ndarray], X: Any, y: Any
    ) -> tuple[Any, list[str]]:
        """A value per cell of the views that are given, in input order; and the columns' names."""
        order = np.argsort(np.concatenate(self.views_))
        if self._y_is_view and y is None:
            order = order[: len(self.views_[0])]
        names = np.concatenate(self.feature_names_by_view_)[order].tolist()
        return self._read(X, y, screened=False).map(
            lambda block: function(block)[:, order], len(order)
        ), names

    def _read_for_prediction(self, X: Any, view: int | str) -> tuple[int, Table]:
        view = view_index(view, self.view_names_)
        if self._y_is_view and view == 0:
            raise ValueError(
                "With views=None, X is view 0, so only view=1 can be predicted from it. To predict "
                "either way, fit on stack_views([X, y]) with `views` set."
            )
        table = self._read(X, skip=view)
        return view, table.cleaned(partial(_warn_if_wild, self._screen, replace(table, sources=[])))

    def _predictor(self) -> Predictor:
        return Predictor(self._projection(), self._predictor_state)


def _warn_if_wild(screen: Screen, table: Table, block: Rows) -> Rows:
    assert table.clean is not None
    block = table.clean(block)
    warn_of_wild_cells(Cells.of(screen.wild(block.cells), block), table)
    return block
