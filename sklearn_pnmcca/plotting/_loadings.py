"""This module draws a table of each column's loading or weight in each component."""

from collections.abc import Sequence
from itertools import compress
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from .._io.views import view_names
from .._utils.wrappers import unwrap
from ..inspection._access import weights_by_view
from ._common import (
    PLAIN_TEXT,
    axes_or_new,
    grouped,
    heat_style,
    mark_views,
    pyplot,
    selected_columns,
    shorten,
    strongest,
    view_title,
)

SCALE_LABELS = {"loadings": "loading", "weights": "weight, as a share of the view's largest"}
MOST_NUMBERED = 20  # the most components for which the values are written in the cells


class LoadingsDisplay:
    """Show a coloured table of the columns' loadings on the components, view by view.

    Make a display with :meth:`from_estimator`.

    Parameters
    ----------
    values : list of ndarray of shape (n_components, width)
        Per view, numbers from -1 to 1.
    names : list of list of str
        Per view, the column names.
    label : str, default="loading"
        What the numbers are.
    intervals : list of ndarray of shape (2, n_components, width), default=None
        Per view, the low and high ends of each value's interval.
    view_names : list of str, default=None
        The views' names, if they have any.
    selected : list of ndarray of shape (width,), default=None
        Per view, a mask of the columns that ``n_nonzero`` has kept. They are in bold, and take
        priority if not all columns are shown.

    Attributes
    ----------
    image_ : matplotlib AxesImage
        The table.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import GradKCCA
    >>> from sklearn_pnmcca.plotting import LoadingsDisplay
    >>> X = np.random.default_rng(0).standard_normal((200, 3))
    >>> model = GradKCCA(n_nonzero=1, random_state=0).fit(X, X[:, 1] ** 2)
    >>> abs(LoadingsDisplay.from_estimator(model, kind="weights").values[0])
    array([[0., 1., 0.]])
    """

    def __init__(
        self,
        *,
        values: Sequence[np.ndarray],
        names: Sequence[Sequence[str]],
        label: str = "loading",
        intervals: Sequence[np.ndarray] | None = None,
        view_names: Sequence[str] | None = None,
        selected: Sequence[np.ndarray] | None = None,
    ) -> None:
        self.selected = selected
        self.values, self.names, self.label = values, names, label
        self.intervals, self.view_names = intervals, view_names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any = None,
        y: Any = None,
        *,
        kind: str = "loadings",
        max_columns: int = 12,
        ax: Any = None,
        **image_kw: Any,
    ) -> Self:
        """Draw a fitted model's loadings or weights.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator of this package, a search over one, or a Pipeline that ends in one.
        X, y : ignored
            The model holds all that is drawn; they are accepted as in the other Displays.
        kind : {"loadings", "weights"}, default="loadings"
            Each column's correlation with the component, or its weight in it, divided by the
            largest absolute weight in that view and component. Use the weights for
            :class:`~sklearn_pnmcca.GradKCCA`, where a column can affect a component without being
            correlated with it.
        max_columns, ax, **image_kw
            As for :meth:`plot`.

        Returns
        -------
        LoadingsDisplay
            The drawn display.
        """
        pyplot()
        if kind not in SCALE_LABELS:
            raise ValueError(f"kind must be 'loadings' or 'weights'; got {kind!r}.")
        model: Any = unwrap(estimator, None)[0]
        values = model.loadings_
        if kind == "weights":
            weights = weights_by_view(model)
            values = [
                each / np.abs(each).max(axis=1, keepdims=True).clip(1e-300) for each in weights
            ]
        display = cls(
            values=values,
            names=model.feature_names_by_view_,
            label=SCALE_LABELS[kind],
            view_names=view_names(model.views),
            selected=selected_columns(model),
        )
        return display.plot(ax, max_columns=max_columns, **image_kw)

    @classmethod
    def from_result(
        cls, result: Any, *, max_columns: int = 12, ax: Any = None, **image_kw: Any
    ) -> Self:
        """Draw the loadings with their bootstrap intervals, in bold where those exclude 0.

        Parameters
        ----------
        result : Bunch
            From :func:`~sklearn_pnmcca.inspection.bootstrap_components`.
        max_columns, ax, **image_kw
            As for :meth:`plot`.

        Returns
        -------
        LoadingsDisplay
            The drawn display.
        """
        model = unwrap(result["estimator"], None)[0]
        ends = np.reshape(
            [result["table"][end] for end in ("low", "high")], (2, -1, model.n_components_)
        )
        display = cls(
            values=model.loadings_,
            names=model.feature_names_by_view_,
            intervals=np.split(
                ends.mT, np.cumsum([a.shape[1] for a in model.loadings_])[:-1], axis=2
            ),
            view_names=view_names(model.views),
            selected=selected_columns(model),
        )
        return display.plot(ax, max_columns=max_columns, **image_kw)

    def plot(self, ax: Any = None, *, max_columns: int = 12, **image_kw: Any) -> Self:
        """Draw the table, with each view's columns grouped by the component that they load on most.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, a new figure.
        max_columns : int, default=12
            The most columns to show per view. Any that ``n_nonzero`` has kept are chosen first, and
            then those with the largest absolute values, for each component in turn.
        **image_kw
            Passed to :meth:`matplotlib.axes.Axes.imshow`.

        Returns
        -------
        LoadingsDisplay
            This display.
        """
        check_scalar(max_columns, "max_columns", Integral, min_val=1)
        marks = self.selected or [np.zeros(each.shape[1], dtype=bool) for each in self.values]
        shown = [
            grouped(values, strongest(np.abs(values) + 2 * marked, max_columns))
            for values, marked in zip(self.values, marks, strict=True)
        ]
        table = np.vstack([values.T[rows] for values, rows in zip(self.values, shown, strict=True)])
        names = [
            shorten(each[i]) for each, rows in zip(self.names, shown, strict=True) for i in rows
        ]
        n_rows, n_components = table.shape
        width = (
            2.8
            + 0.08 * max(map(len, names))
            + (0.55 if self.intervals is None else 1.5) * n_components
        )
        ax = self.ax_ = axes_or_new(ax, width, max(0.9 + 0.24 * n_rows, 3.2))
        self.figure_ = ax.figure
        style = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1, "aspect": "auto", "interpolation": "none"}
        self.image_ = ax.imshow(table, **heat_style(style, image_kw))
        if n_components <= MOST_NUMBERED:
            self._write_numbers(table, shown)
        ax.set_yticks(range(n_rows), names, size="small", **PLAIN_TEXT)
        is_marked = np.concatenate([a[rows] for a, rows in zip(marks, shown, strict=True)])
        for label in compress(ax.get_yticklabels(), is_marked):
            label.set(weight="bold")
        if self.selected:
            ax.set_title("Selected columns are in bold", loc="left", size="small")
        ax.set(xticks=range(n_components), xlabel="component")
        self._mark_views(np.array([len(rows) for rows in shown]))
        ax.figure.colorbar(self.image_, ax=ax, label=self.label, aspect=30, ticks=[-1, 0, 1])
        return self

    def _write_numbers(self, table: np.ndarray, shown: list[np.ndarray]) -> None:
        """Write each value, with any interval, in its cell.

        Cells stay empty where a view takes no part in a component, so that all its values are 0.
        `shown` holds the indices of each view's columns that are in the table.
        """
        views = zip(self.intervals or [], shown, strict=False)
        intervals = [each.T[row] for each, rows in views for row in rows]
        takes_part = [
            np.abs(a).sum(axis=1) > 0
            for a, rows in zip(self.values, shown, strict=True)
            for _ in rows
        ]
        for (row, component), value in np.ndenumerate(table):
            is_dark = np.mean(self.image_.to_rgba(value)[:3]) < 0.5
            if not takes_part[row][component]:
                continue
            text, style = f"{value:z.2f}", {"c": "white" if is_dark else "black"}
            if intervals:
                low, high = intervals[row][component]
                text += f" ({low:z.2f}, {high:z.2f})"
                style["weight"] = "bold" if low * high > 0 else "normal"
            self.ax_.text(component, row, text, ha="center", va="center", size=8, **style)

    def _mark_views(self, counts: np.ndarray) -> None:
        """Separate and name the views, and say how many columns are shown if some are not."""
        labels = [
            view_title(view, self.view_names)
            + f"\n{count} of {len(names)}" * int(count < len(names))
            for view, (count, names) in enumerate(zip(counts, self.names, strict=True))
        ]
        mark_views(self.ax_, counts, labels)
