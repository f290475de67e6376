"""This module draws the selected columns of the rows as a heat map.

The "signature" is the set of columns that ``n_nonzero`` selects. A column is "undistorted" once it
has passed through the monotone transformation that the model fitted to it.
"""

from collections.abc import Sequence
from itertools import groupby
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from .._io.views import view_names
from .._utils.wrappers import fitted_model, unwrap
from ..inspection._access import columns_read, has_curves, y_is_view
from ._classes import classes_of, places_among
from ._common import (
    PLAIN_TEXT,
    axes_or_new,
    grouped,
    heat_style,
    mark_views,
    one_per_row,
    pyplot,
    selected_columns,
    shorten,
    strongest,
    view_title,
)

FULL_COLOUR = 2.5  # the limit of the colour scale, in standard deviations
MOST_ROWS = 1500  # the most rows that are drawn; more are thinned evenly


class SignatureDisplay:
    """Show a heat map of the selected columns, with a strip per column.

    The columns are shown undistorted, that is, after the transformations that the model learned.
    Make a display with :meth:`from_estimator`.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_columns)
        The undistorted columns, view by view, with the rows in the order to draw them.
    names : list of str
        The columns' names.
    views : list of str
        Each column's view.
    labels : ndarray of shape (n_samples,), default=None
        Each row's class, or its outcome.
    classes : list of str, default=None
        The classes' names. By default, labels with over 20 distinct numbers are continuous.

    Attributes
    ----------
    image_ : matplotlib AxesImage
        The heat map.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_pnmcca import PostNonlinearClassifier, plotting
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = PostNonlinearClassifier(n_nonzero=4).fit(X, y)
    >>> plotting.SignatureDisplay.from_estimator(model, X, y).values.shape
    (178, 4)
    """

    def __init__(
        self,
        *,
        values: np.ndarray,
        names: Sequence[str],
        views: Sequence[str],
        labels: np.ndarray | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        self.values, self.names, self.views, self.labels = values, names, views, labels
        self.classes = classes

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        max_columns: int = 20,
        ax: Any = None,
        **image_kw: Any,
    ) -> Self:
        """Draw the columns that ``n_nonzero`` has kept, less the effects of any covariates.

        Without ``n_nonzero``, any column with a nonzero loading may be drawn. More than 1500 rows
        are thinned evenly after they are sorted.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator of this package, a search over one, or a Pipeline that ends in one.
        X : array-like of shape (n_samples, n_features)
            The columns that ``fit`` saw in ``X``.
        y : array-like of shape (n_samples,), default=None
            The classes or the outcome. The rows are sorted by it, and then by their first
            component. For a CCA with ``views=None``, it is the second view.
        max_columns : int, default=20
            The most columns to show per view: those with the largest loadings.
        ax, **image_kw
            As for :meth:`plot`.

        Returns
        -------
        SignatureDisplay
            The drawn display.
        """
        pyplot()
        check_scalar(max_columns, "max_columns", Integral, min_val=1)
        model, reached = unwrap(estimator, X)
        if not has_curves(model):
            raise TypeError(
                f"{type(model).__name__} has no undistorted columns. Use LoadingsDisplay."
            )
        labels = None if y_is_view(model) or np.shape(y)[1:] > (1,) else y
        fitted, second = fitted_model(model), y if y_is_view(model) else None
        rows = fitted.reader.cleaning.without_detector.of(
            fitted.reader.as_given(reached, second)
        ).load()
        values, scores = fitted.projection.curves.adjusted(rows), fitted.shared(rows)[:, 0]
        shown = _strongest_kept(model, 1 if y_is_view(model) and y is None else None, max_columns)
        labels, classes = one_per_row(labels, X, len(values)), classes_of(labels, model)
        ranks = 0 * scores if labels is None else labels
        if labels is not None and classes is not None:
            ranks = np.unique(places_among(classes, labels)[0], return_inverse=True)[1]
        order = np.lexsort([scores, ranks])[:: -(-len(values) // MOST_ROWS)]
        is_read = columns_read(model)
        widths = [each.shape[1] for each in model.loadings_]
        names = np.concatenate(model.feature_names_by_view_)
        titles = [view_title(view, view_names(model.views)) for view in range(len(widths))]
        values = values[:, (is_read.cumsum() - 1)[shown]]
        views = np.arange(len(widths)).repeat(widths)
        if classes is not None:  # sort each view's columns by the class with their highest mean
            sums = np.array([np.bincount(ranks, each) for each in np.nan_to_num(values).T])
            by_class = np.lexsort([(sums / np.bincount(ranks)).argmax(axis=1), views[shown]])
            values, shown = values[:, by_class], shown[by_class]
        display = cls(
            values=values[order],
            names=names[shown].tolist(),
            views=np.repeat(titles, widths)[shown].tolist(),
            labels=None if labels is None else labels[order],
            classes=classes,
        )
        return display.plot(ax, **image_kw)

    def plot(self, ax: Any = None, **image_kw: Any) -> Self:
        """Draw the heat map. Missing cells are grey.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, a new figure.
        **image_kw
            Passed to :meth:`matplotlib.axes.Axes.imshow`.

        Returns
        -------
        SignatureDisplay
            This display.
        """
        classes = self.classes or [""]
        for_columns, for_views, for_classes = (
            0.07 * max(len(shorten(name)) for name in each)
            for each in (self.names, self.views, classes)
        )
        width = 1 + for_columns + for_views + np.clip(0.28 * len(classes), 5.5, 12)
        ax = self.ax_ = axes_or_new(ax, width, max(1 + 0.2 * len(self.names), 2.6) + for_classes)
        self.figure_ = ax.figure
        style = {"cmap": "RdBu_r", "vmin": -FULL_COLOUR, "vmax": FULL_COLOUR}
        style |= {"aspect": "auto", "interpolation": "nearest"}
        self.image_ = ax.imshow(self.values.T, **heat_style(style, image_kw))
        ax.set(facecolor="0.6")
        names = list(map(shorten, self.names))
        ax.set_yticks(range(len(names)), names, size="small", **PLAIN_TEXT)
        titles, counts = _runs(self.views)
        if len(titles) > 1:
            mark_views(ax, counts, titles)
        self._mark_rows()
        ax.figure.colorbar(
            self.image_, ax=ax, label="standard deviations", aspect=30, extend="both"
        )
        return self

    def _mark_rows(self) -> None:
        """Label the horizontal axis with the rows' classes or outcome, if they have any."""
        ax, labels = self.ax_, self.labels
        if labels is None:
            ax.set(xticks=[], xlabel="rows, by their first component")
        elif (classes := self.classes or classes_of(labels)) is None:
            places = np.linspace(0, len(labels) - 1, 5).round().astype(int)
            ax.set_xticks(places, [f"{each:.3g}" for each in labels[places]])
            ax.set_xlabel("rows, by their outcome")
        else:
            places, names = places_among(classes, labels)
            names, counts = _runs([names[each] for each in places])
            ends = counts.cumsum() - 0.5
            for end in ends[:-1]:
                ax.axvline(end, color="black", linewidth=1.5)
            slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
            turned = slanted if sum(map(len, names)) > 40 else {}
            ax.set_xticks(ends - counts / 2, list(map(shorten, names)), **turned, **PLAIN_TEXT)
            ax.tick_params(axis="x", length=0)


def _strongest_kept(model: Any, n_views: int | None, max_columns: int) -> np.ndarray:
    """Return the indices, among all views' columns, of the selected columns that load most.

    Up to `max_columns` are taken from each of the first `n_views` views, or from all if it is None.
    """
    marks, shown, start = selected_columns(model), [], 0
    for view, loadings in enumerate(model.loadings_[:n_views]):
        kept = np.flatnonzero(loadings.any(axis=0) if marks is None else marks[view])
        if len(kept):
            shown.append(start + grouped(loadings, kept[strongest(loadings[:, kept], max_columns)]))
        start += loadings.shape[1]
    return np.concatenate(shown)


def _runs(names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the name and the length of each run of equal consecutive names."""
    runs = [(name, len(list(run))) for name, run in groupby(names)]
    return [name for name, _ in runs], np.array([count for _, count in runs])
