"""This module plots each column's residuals over time, to show which sensor fails and when."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.utils import check_scalar

from .._io.alignment import row_labels
from .._utils.wrappers import fitted_model, unwrap
from ..inspection import column_residuals
from ._common import PLAIN_TEXT, axes_or_new, heat_style, pyplot, shorten, strongest

FULL_COLOUR = 3  # the least limit of the colour scale, in standard deviations
CAP = 10 * FULL_COLOUR  # the largest absolute residual that enters a moving mean
MAX_STEPS = 1000  # the most time points that are drawn


class ResidualDisplay:
    """Show the moving mean of each column's residuals as a coloured strip.

    The residuals are those of :func:`~sklearn_pnmcca.inspection.column_residuals`. A drifting
    sensor takes on one colour, a stuck one swings between red and blue, and one with no values is
    grey. Suspect the darkest strip first, since columns that are correlated with a faulty one are
    tinted too. Make a display with :meth:`from_estimator`.

    Parameters
    ----------
    residuals : ndarray of shape (n_samples, n_columns)
        The residuals, with the rows in time order.
    names : list of str
        The columns' names.
    times : ndarray of shape (n_samples,), default=None
        Increasing dates or numbers; by default, the row numbers.
    findings : list of str, default=None
        Per column, ``"stuck"``, ``"shifted"`` or ``""``, as in the warning about unusual new data.

    Attributes
    ----------
    smoothed_ : ndarray of shape (n_samples, n_columns)
        The moving means over the observed cells, or NaN where a window has none. Any row with a
        residual beyond 30 standard deviations is first scaled down as a whole to that limit.
    mesh_ : matplotlib QuadMesh
        The strips.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn_pnmcca import PostNonlinearCCA
    >>> from sklearn_pnmcca.datasets import make_post_nonlinear
    >>> from sklearn_pnmcca.plotting import ResidualDisplay
    >>> X = make_post_nonlinear(300, noise=0.3, random_state=0).data
    >>> model = PostNonlinearCCA(2, views=2, hidden_size=4).fit(X)
    >>> ResidualDisplay.from_estimator(model, X).smoothed_.shape
    (300, 10)
    """

    def __init__(
        self,
        *,
        residuals: np.ndarray,
        names: Sequence[str],
        times: np.ndarray | None = None,
        findings: Sequence[str] | None = None,
    ) -> None:
        self.residuals, self.names, self.times = residuals, names, times
        self.findings = findings

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        window: int | None = None,
        max_columns: int = 20,
        ax: Any = None,
        **mesh_kw: Any,
    ) -> Self:
        """Draw the residuals of these rows, along their index if that holds dates.

        A row whose date is missing is left out.

        Parameters
        ----------
        estimator : estimator
            A fitted :class:`~sklearn_pnmcca.PostNonlinearCCA`, classifier or regressor, a search
            over one, or a Pipeline that ends in one.
        X : array-like of shape (n_samples, n_features)
            The columns that ``fit`` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None`` and it is available; otherwise ignored.
        window, max_columns, ax, **mesh_kw
            As for :meth:`plot`.

        Returns
        -------
        ResidualDisplay
            The drawn display.
        """
        pyplot()
        residuals = np.asarray(column_residuals(estimator, X, y))
        (model, reached), index, times = unwrap(estimator, X), row_labels(X), None
        reader = fitted_model(model).reader
        columns = reader.schema.input_order()[: residuals.shape[1]].tolist()
        found = reader.cleaning.unusual_columns_of(reader.as_given(reached, y))
        if index is not None and index.dtype.kind == "M":
            import pandas as pd

            times = pd.DatetimeIndex(index).tz_localize(None).to_numpy()
            order = np.argsort(times, stable=True)[: np.count_nonzero(~np.isnat(times))]
            residuals, times = residuals[order], times[order]
        display = cls(
            residuals=residuals,
            names=[reader.schema.column_names[each] for each in columns],
            times=times,
            findings=[found.get(each, "") for each in columns],
        )
        return display.plot(ax, window=window, max_columns=max_columns, **mesh_kw)

    def plot(
        self, ax: Any = None, *, window: int | None = None, max_columns: int = 20, **mesh_kw: Any
    ) -> Self:
        """Draw the strips.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, a new figure.
        window : int, default=None
            The number of rows in the moving mean; by default, the square root of the number of
            rows.
        max_columns : int, default=20
            The most columns to show. Those found to be stuck or shifted are chosen first, and then
            those whose moving mean gets furthest from 0. They are drawn in table order.
        **mesh_kw
            Passed to :meth:`matplotlib.axes.Axes.pcolormesh`.

        Returns
        -------
        ResidualDisplay
            This display.
        """
        n_rows, seen = len(self.residuals), ~np.isnan(self.residuals)
        window = round(n_rows**0.5) if window is None else window
        check_scalar(window, "window", Integral, min_val=1)
        check_scalar(max_columns, "max_columns", Integral, min_val=1)
        # One outlier would colour its whole window, so residuals are capped. The whole row is
        # scaled down, so that the outlier's column stays the darkest.
        capped = np.nan_to_num(self.residuals)
        capped = capped / (np.abs(capped).max(axis=1, keepdims=True) / CAP).clip(1)
        total, coverage = (uniform_filter1d(1.0 * each, window, 0) for each in (capped, seen))
        self.smoothed_ = total / np.where(coverage > 0.5 / window, coverage, np.nan)
        peaks = np.abs(np.nan_to_num(self.smoothed_)).max(axis=0, keepdims=True)
        findings = self.findings or [""] * len(self.names)
        shown = strongest(peaks + peaks.max() * np.array(list(map(bool, findings))), max_columns)
        times = np.arange(n_rows) if self.times is None else self.times

        ax = self.ax_ = axes_or_new(ax, 8, max(1.1 + 0.3 * len(shown), 2.4))
        self.figure_ = ax.figure
        limit = peaks.max(initial=FULL_COLOUR)  # so that only the worst column is darkest
        style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "rasterized": True}
        steps, values = _at_even_steps(times, self.smoothed_[:, shown], window)
        strips = steps, np.arange(len(shown)), values.T
        self.mesh_ = ax.pcolormesh(*strips, **heat_style(style, mesh_kw))
        names = [shorten(self.names[i]) + f" ({findings[i]})" * bool(findings[i]) for i in shown]
        ax.set_yticks(range(len(shown)), names, **PLAIN_TEXT)
        for label, column in zip(ax.get_yticklabels(), shown, strict=True):
            label.set(weight="bold" if findings[column] else "normal")
        ax.set(facecolor="0.6", ylim=(len(shown) - 0.5, -0.5), xlabel="row" * (self.times is None))
        ax.set_title(
            f"Mean residual over {window} rows; grey where there is no value", size="medium"
        )
        if times.dtype.kind == "M":
            dates = pyplot().matplotlib.dates
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
        ax.figure.colorbar(self.mesh_, ax=ax, label="standard deviations")
        return self


def _at_even_steps(
    times: np.ndarray, values: np.ndarray, window: int
) -> tuple[np.ndarray, np.ndarray]:
    """Resample rows at evenly spaced times, and return those times and the nearest rows' values.

    There are at most `MAX_STEPS` times. Of rows with the same time, the first is used. The values
    are NaN during an outage, where no row lies within half a window, at the rows' median spacing.
    """
    distinct, first = np.unique(times, return_index=True)
    if len(distinct) < 2:
        return distinct, values[first]
    span = distinct[-1] - distinct[0]
    places, steps = (distinct - distinct[0]) / span, np.linspace(0, 1, min(len(first), MAX_STEPS))
    nearest = np.interp(steps, places, np.arange(len(places))).round().astype(int)
    is_near = np.abs(places[nearest] - steps) <= (window + 1) / 2 * np.median(np.diff(places))
    return distinct[0] + span * steps, np.where(is_near[:, None], values[first[nearest]], np.nan)
