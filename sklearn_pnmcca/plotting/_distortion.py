"""This module plots each column's learned curve over a rug of its data.

A "curve" is the transformation that the model fits to a column, and its results are the column's
"undistorted" values. The "prior" is the default curve toward which the fit shrinks it.
"""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from textwrap import fill
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from .._data.marginals import MIN_COUNT, Marginal
from .._data.outliers import find_far_values
from .._io.rows import Rows
from .._utils.wrappers import fitted_model, unwrap
from ..inspection._access import columns_read, has_curves, y_is_view
from ._common import (
    PLAIN_TEXT,
    axes_or_new,
    pyplot,
    shorten,
    strongest,
    view_title,
    with_full_names,
)

PRIORS = {"rank": "ranks", "normal": "normal scores", "linear": "a straight line"}
LABEL_WIDTH = 15  # characters per line of a view's name, so that it stays clear of the curve
N_POINTS = 150  # the number of points on a curve that are spaced by rank, and again by value
# A column's effect on a component is computed for at most so many rows, at so many values.
N_VARIED_ROWS, N_VARIED_POINTS = 100, 40
# Wider tables are ranked by loadings, as the cost of ranking by effects is quadratic in the width.
MOST_VARIED_COLUMNS = 500


class DistortionDisplay:
    """Show the function that :class:`~sklearn_pnmcca.PostNonlinearCCA` learned for each column.

    A straight line means that the column needed no correction. The title says so if the curves
    were not trained, and only show the prior. Make a display with :meth:`from_estimator`.

    Parameters
    ----------
    curves : list of ndarray of shape (2, n_points)
        Per panel, increasing values of the column and their undistorted values.
    rugs : list of ndarray
        Per panel, the values to mark along the axis.
    names : list of str
        Per panel, the column's name.
    views : list of int
        Per panel, the column's view, which sets the colour.
    title : str, default=""
        Shown above the panels.
    bands : list of ndarray of shape (2, n_points), default=None
        Per panel, the low and high ends of a band around the curve.
    view_names : list of str, default=None
        The views' names, if they have any.
    ylabel : str, default="undistorted"
        What the curves show.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes of shape (n_panels,)
        The panels.
    lines_ : list of matplotlib Line2D
        Their curves.
    ax_ : matplotlib Axes
        The axes that bound the panels, or the first panel if each was given.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn_pnmcca import PostNonlinearCCA
    >>> from sklearn_pnmcca.datasets import make_post_nonlinear
    >>> from sklearn_pnmcca.plotting import DistortionDisplay
    >>> X = make_post_nonlinear(300, random_state=0).data
    >>> model = PostNonlinearCCA(2, views=2).fit(X)
    >>> DistortionDisplay.from_estimator(model, X, columns=[0, 7]).names
    ['x0', 'x7']
    """

    def __init__(
        self,
        *,
        curves: Sequence[np.ndarray],
        rugs: Sequence[np.ndarray],
        names: Sequence[str],
        views: Sequence[int],
        title: str = "",
        bands: Sequence[np.ndarray] | None = None,
        view_names: Sequence[str] | None = None,
        ylabel: str = "undistorted",
    ) -> None:
        self.ylabel = ylabel
        self.curves, self.rugs, self.names, self.views = curves, rugs, names, views
        self.title, self.bands, self.view_names = title, bands, view_names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        component: int | None = None,
        columns: Sequence[int | str] | None = None,
        max_columns: int = 10,
        ax: Any = None,
        n_cols: int | None = None,
        **line_kw: Any,
    ) -> Self:
        """Draw the curves over the range of the given rows, without their extreme cells.

        Parameters
        ----------
        estimator : estimator
            A fitted :class:`~sklearn_pnmcca.PostNonlinearCCA`, a search over one, or a Pipeline
            that ends in one.
        X : array-like of shape (n_samples, n_features)
            The columns that ``fit`` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``; without it only the first is drawn.
        component : int, default=None
            Draw each column's whole effect on this component of its view, in place of its curve.
            With ``interactions=True`` that need not be monotone. The line is the mean over up to
            100 evenly spaced rows, and the band holds 80% of them: it is wide where the effect
            depends on other columns, as in a product.
        columns : list of int or str, default=None
            The columns to draw, by name or by position in ``X``; those of ``y`` follow.
        max_columns : int, default=10
            Without `columns`, the most to draw per view: those with the largest loadings. With a
            `component` and up to 500 columns, they are those with the largest effects on it.
            Categorical columns are skipped.
        ax, n_cols, **line_kw
            As for :meth:`plot`.

        Returns
        -------
        DistortionDisplay
            The drawn display.
        """
        pyplot()
        model, X = unwrap(estimator, X)
        n_views = (
            1 if y_is_view(model) and y is None else len(fitted_model(model).reader.schema.views)
        )
        shown, labels = _choose_columns(model, n_views, columns, max_columns)
        cells, undistorted = fitted_model(model).curves_at(X, y)
        if component is not None:
            check_scalar(
                component, "component", Integral, min_val=0, max_val=model.n_components_ - 1
            )
            effect = partial(_partial_dependence, model, _some_rows(model, X, y), component)
            if columns is None and cells.shape[1] <= MOST_VARIED_COLUMNS:
                sizes = [
                    [effect(i, _low_middle_high(each))[1].std() for i, each in enumerate(cells.T)]
                ]
                shown, labels = _choose_columns(model, n_views, None, max_columns, np.array(sizes))
        curves, rugs = map(
            list, zip(*(_curve_and_rug(cells[:, i], undistorted[:, i]) for i in shown), strict=True)
        )
        if component is not None:
            points = [a[0, :: a.shape[1] // N_VARIED_POINTS + 1] for a in curves]
            effects = list(map(effect, shown, points))
            curves = [np.array([a, mean]) for a, (mean, _) in zip(points, effects, strict=True)]
            bands = [np.quantile(by_row, [0.1, 0.9], axis=0) for _, by_row in effects]
            labels |= {"bands": bands, "ylabel": f"effect on component {component}"}
        else:
            labels["title"] = _with_prior_named(model, labels["title"], labels["views"])
        display = cls(curves=curves, rugs=rugs, **labels)
        return display.plot(ax, n_cols=n_cols, **line_kw)

    @classmethod
    def from_result(
        cls,
        result: Any,
        *,
        columns: Sequence[int | str] | None = None,
        max_columns: int = 10,
        ax: Any = None,
        n_cols: int | None = None,
        **line_kw: Any,
    ) -> Self:
        """Draw the curves inside the bands of a bootstrap.

        Parameters
        ----------
        result : Bunch
            From :func:`~sklearn_pnmcca.inspection.bootstrap_components`.
        columns, max_columns, ax, n_cols, **line_kw
            As for :meth:`from_estimator`.

        Returns
        -------
        DistortionDisplay
            The drawn display.
        """
        model, bands = unwrap(result["estimator"], None)[0], result["curve_bands"]
        if bands is None:
            raise TypeError(f"The bootstrap of a {type(model).__name__} has no curves.")
        shown, labels = _choose_columns(model, len(model.views_), columns, max_columns)
        labels["title"] = _with_prior_named(model, labels["title"], labels["views"])
        display = cls(
            curves=[np.array([bands["values"][i], bands["curves"][i]]) for i in shown],
            rugs=[bands["values"][i] for i in shown],
            bands=[np.array([bands["low"][i], bands["high"][i]]) for i in shown],
            **labels,
        )
        return display.plot(ax, n_cols=n_cols, **line_kw)

    def plot(self, ax: Any = None, *, n_cols: int | None = None, **line_kw: Any) -> Self:
        """Draw one panel per column.

        Parameters
        ----------
        ax : matplotlib Axes or array of them, default=None
            One subplot to divide into panels, or one Axes per panel. By default, a new figure.
        n_cols : int, default=None
            The panels per row; by default at most 5, in rows of about equal length.
        **line_kw
            Passed to :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        DistortionDisplay
            This display.
        """
        count = len(self.curves)
        if n_cols is None:
            n_cols = -(-count // -(-count // 5))
        n_cols = min(check_scalar(n_cols, "n_cols", Integral, min_val=1), count)
        n_rows = -(-count // n_cols)
        ax = axes_or_new(ax, 1.2 + 2.1 * n_cols, 0.8 + 1.8 * n_rows)
        self.axes_ = _panels(ax, count, n_rows, n_cols)
        self.ax_ = self.axes_[0] if np.ndim(ax) else ax
        self.figure_, self.lines_ = self.ax_.figure, []
        size = "medium" if max(map(len, self.names)) <= 20 else 8
        line_kw = with_full_names(line_kw, pyplot().Line2D)
        for i, panel in enumerate(self.axes_):
            (line,) = panel.plot(*self.curves[i], **{"color": f"C{self.views[i]}", **line_kw})
            self.lines_.append(line)
            if self.bands is not None:
                panel.fill_between(
                    self.curves[i][0], *self.bands[i], color=line.get_color(), alpha=0.25, lw=0
                )
            along_the_axis = panel.get_xaxis_transform()
            panel.vlines(self.rugs[i], 0, 0.06, "0.3", lw=0.5, alpha=0.5, transform=along_the_axis)
            panel.set_xlabel(shorten(self.names[i]), size=size, **PLAIN_TEXT)
            panel.locator_params(nbins=4)
            panel.margins(y=0.12)
            panel.tick_params(labelsize="small")
            label = fill(view_title(self.views[i], self.view_names), LABEL_WIDTH)
            inside = panel.transAxes
            panel.text(0.04, 0.96, label, va="top", size="small", transform=inside, **PLAIN_TEXT)
            if i % n_cols == 0:
                panel.set_ylabel(self.ylabel)
        for panel in self.axes_[1:] if self.ylabel != "undistorted" else ():
            panel.sharey(self.axes_[0])  # so that a small effect looks small
            panel.autoscale(axis="y")
        if self.title:
            self.axes_[0].set_title(self.title, loc="left", size="medium")
        return self


def _choose_columns(
    model: Any, n_views: int, columns: Any, max_columns: int, sizes: np.ndarray | None = None
) -> tuple[list[int], dict[str, Any]]:
    """Return the indices in view order of the columns to draw, and the arguments that label them.

    Unless `columns` names them, each of the first `n_views` views gets up to `max_columns`: those
    with the largest loadings, or with the largest `sizes` of effect if these are given. The
    indicators of a categorical column have no curve, and are then skipped.
    """
    check_scalar(max_columns, "max_columns", Integral, min_val=1)
    if not has_curves(model):
        raise TypeError(
            f"{type(model).__name__} learns no curve per column. To see which columns carry "
            "its components, use LoadingsDisplay with kind='weights'."
        )
    schema, title = fitted_model(model).reader.schema, ""
    views = np.repeat(np.arange(n_views), schema.widths[:n_views])
    names, has_curve = schema.column_names[: len(views)], np.isnan(schema.indicated[: len(views)])
    if columns is None:
        shown: list[int] = []
        kind = "loadings" if sizes is None else "effects"
        loadings = np.hstack(model.loadings_)[:, columns_read(model)] if sizes is None else sizes
        for own in (np.flatnonzero((views == view) & has_curve) for view in range(n_views)):
            shown += own[strongest(loadings[:, own], max_columns)].tolist() if len(own) else []
        if not shown:
            raise ValueError("Every column is a category, which has no curve. Use LoadingsDisplay.")
        if len(shown) < has_curve.sum():
            title = f"The {len(shown)} of {has_curve.sum()} columns with the largest {kind}"
    else:
        shown = _find_columns(columns, names, schema.positions[: len(views)].tolist())
    labels = {"names": [names[i] for i in shown], "views": views[shown].tolist(), "title": title}
    return shown, labels | {"view_names": schema.given_names}


def _with_prior_named(model: Any, title: str, views: Sequence[int]) -> str:
    """Add a note to the title if any of these views' curves were not trained.

    Such a curve shows only the prior, and should not be read as a finding.
    """
    prior = f"the prior ({PRIORS[getattr(model, 'prior_', None) or 'normal']})"
    if getattr(model, "smoothing_", np.inf) == np.inf:
        return f"{title}\nNot trained: each curve is {prior}".strip()
    apart = [each for each in sorted(set(views)) if not fitted_model(model).takes_part[each].any()]
    if apart and model.network == "spline":
        return f"{title}\nA view that takes no part is not trained: it keeps {prior}".strip()
    return title


def _some_rows(model: Any, X: Any, y: Any) -> Rows:
    """Return at most `N_VARIED_ROWS` evenly spaced rows of the data."""
    table = fitted_model(model).reader.read(X, y)
    return table.take(np.arange(0, table.n_rows, table.n_rows // N_VARIED_ROWS + 1)).load()


def _low_middle_high(cells: np.ndarray) -> np.ndarray:
    """Return the 10%, 50% and 90% quantiles of a column's observed cells, or [0] if it has none."""
    seen = cells[~np.isnan(cells)]
    return np.quantile(seen, [0.1, 0.5, 0.9]) if len(seen) else np.zeros(1)


def _partial_dependence(
    model: Any, rows: Rows, component: int, column: int, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a component's partial dependence on a column, and the curve of each row.

    The column is set to each of the `values` while the others stay as they are. Each row's curve is
    centred on its own mean. The shapes are (n_values,) and (n_rows, n_values).
    """
    by_row = fitted_model(model).partial_dependence(rows, column, values)[..., component]
    by_row = by_row - by_row.mean(axis=1, keepdims=True)
    return by_row.mean(axis=0), by_row


def _find_columns(columns: Any, names: list[str], positions: list[int]) -> list[int]:
    """Return the indices in view order of columns that are given by name or by input position."""
    found = []
    for column in [columns] if np.isscalar(columns) else columns:
        column = str(column) if isinstance(column, tuple) else column
        known: list[Any] = names if isinstance(column, str) else positions
        if column not in known:
            raise ValueError(
                f"{column!r} is not a column of the views given. Choose from {known[:20]}"
                f"{' and so on' * (len(known) > 20)}."
            )
        found.append(known.index(column))
    if not found:
        raise ValueError("columns is empty. Name at least one, or leave it as None.")
    return found


def _curve_and_rug(cells: np.ndarray, undistorted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's curve, of shape (2, n_points), and its rug, both thinned for drawing.

    A few values far beyond the column's tail are left out, because one outlier would squeeze the
    rest into a corner.
    """
    rows = np.flatnonzero(~np.isnan(cells + undistorted))
    if not len(rows):
        return np.empty((2, 0)), np.empty(0)
    for each in find_far_values(0, Marginal.of(cells[rows])):
        if each.is_beyond_tail and each.values.counts.sum() < MIN_COUNT:
            rows = rows[~np.isin(cells[rows], each.values.values)]
    rows = rows[np.argsort(cells[rows])]
    values = cells[rows]
    by_rank = np.unique(np.linspace(0, len(rows) - 1, N_POINTS).round().astype(int))
    by_value = np.searchsorted(values, np.linspace(values[0], values[-1], N_POINTS)[:-1])
    drawn = rows[np.union1d(by_rank, by_value.clip(max=len(rows) - 1))]
    return np.array([cells[drawn], undistorted[drawn]]), values[by_rank]


def _panels(ax: Any, count: int, n_rows: int, n_cols: int) -> np.ndarray:
    """Return `count` axes: those given, or the cells of a grid that divides one subplot."""
    if np.ndim(ax) or count == 1 or ax.get_subplotspec() is None:
        panels = np.ravel(ax)
        if len(panels) != count:
            raise ValueError(
                f"ax holds {len(panels)} Axes, but there are {count} columns to draw. Give one "
                "per column, or a single subplot to divide."
            )
        return panels
    ax.set_axis_off()
    grid = ax.get_subplotspec().subgridspec(n_rows, n_cols)
    return np.array([ax.figure.add_subplot(grid[i]) for i in range(count)])
