"""This module draws a biplot: the rows on two components, with arrows for the columns."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from .._utils.wrappers import unwrap
from ..inspection._access import y_is_view
from ._classes import classes_of, legend_width, places_among, scatter
from ._common import (
    PLAIN_TEXT,
    axes_or_new,
    one_per_row,
    pyplot,
    selected_columns,
    shorten,
    strongest,
)

LINE_HEIGHT = 0.045  # the least gap between the arrows' names, as a share of the axes' height


class ScoresDisplay:
    """Show the rows' scores on two components, coloured by a class or a number.

    If there is only one component, its scores are plotted against the labels. Make a display with
    :meth:`from_estimator`.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, 2) or (n_samples, 1)
        The rows' scores on the components.
    components : sequence of int, default=(0, 1)
        Which components those are.
    labels : ndarray of shape (n_samples,), default=None
        What colours the rows: classes, or numbers for a colour bar if there are over 20 values.
    arrows : dict of ndarray of shape (2,), default=None
        Columns' loadings, by name.
    classes : list of str, default=None
        The classes' names, in the order that also sets their colours. By default they are sorted.

    Attributes
    ----------
    scatter_ : matplotlib PathCollection
        The points.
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
    >>> len(plotting.ScoresDisplay.from_estimator(model, X, y, n_arrows=3).arrows)
    3
    """

    def __init__(
        self,
        *,
        scores: np.ndarray,
        components: Sequence[int] = (0, 1),
        labels: np.ndarray | None = None,
        arrows: dict[str, np.ndarray] | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        self.scores, self.components, self.labels, self.arrows = scores, components, labels, arrows
        self.classes = classes

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        components: Sequence[int] = (0, 1),
        labels: Any = None,
        n_arrows: int = 0,
        ax: Any = None,
        **scatter_kw: Any,
    ) -> Self:
        """Draw the rows' scores on two components.

        Pass held-out rows, because training rows separate more cleanly than new rows will.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator of this package, a search over one, or a Pipeline that ends in one.
        X : array-like of shape (n_samples, n_features)
            The columns that ``fit`` saw in ``X``.
        y : array-like of shape (n_samples,), default=None
            The outcome, which colours the rows. A second view is ignored.
        components : pair of int, default=(0, 1)
            The components on the horizontal and the vertical axis.
        labels : array-like of shape (n_samples,), default=None
            Classes or numbers that colour the rows in place of `y`.
        n_arrows : int, default=0
            How many columns to draw as arrows: those that load most, among any that ``n_nonzero``
            has kept. A model with one component gets no arrows.
        ax, **scatter_kw
            As for :meth:`plot`.

        Returns
        -------
        ScoresDisplay
            The drawn display.
        """
        pyplot()
        model, reached = unwrap(estimator, X)
        check_scalar(n_arrows, "n_arrows", Integral, min_val=0)
        if np.shape(components) != (2,):
            raise ValueError(f"components must be a pair, as (0, 1); got {components!r}.")
        drawn = list(components[: model.n_components_])
        for each in drawn:
            check_scalar(each, "components", Integral, min_val=0, max_val=model.n_components_ - 1)
        scores = np.asarray(model.transform(reached))[:, drawn]
        if labels is None and not y_is_view(model) and np.shape(y)[1:] in ((), (1,)):
            labels = y
        loadings = np.hstack(model.loadings_)[drawn]
        kept = np.flatnonzero(
            np.concatenate(selected_columns(model) or [np.abs(loadings).sum(axis=0) > 0])
        )
        names = np.concatenate(model.feature_names_by_view_).tolist()
        longest = (
            kept[strongest(loadings[:, kept], n_arrows)] if n_arrows and len(drawn) > 1 else ()
        )
        display = cls(
            scores=scores,
            components=drawn,
            labels=one_per_row(labels, X, len(scores)),
            arrows={names[column]: loadings[:, column] for column in longest},
            classes=classes_of(labels, model),
        )
        return display.plot(ax, **scatter_kw)

    def plot(self, ax: Any = None, **scatter_kw: Any) -> Self:
        """Draw the rows as points.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, a new figure.
        **scatter_kw
            Passed to :meth:`matplotlib.axes.Axes.scatter`.

        Returns
        -------
        ScoresDisplay
            This display.
        """
        ax = self.ax_ = axes_or_new(
            ax,
            5 + (1 + (self.scores.shape[1] == 1) / 2) * legend_width(self.labels, self.classes),
            4.6,
        )
        self.figure_, points = ax.figure, self.scores
        if points.shape[1] == 1:
            points = np.c_[points, self._heights()]
        else:
            ax.set_ylabel(f"component {self.components[1]}")
        self.scatter_ = scatter(ax, points, self.labels, self.classes, scatter_kw)
        ax.set_xlabel(f"component {self.components[0]}")
        ax.spines[["top", "right"]].set_visible(False)
        if self.arrows:
            self._draw_arrows(self.arrows)
        return self

    def _heights(self) -> np.ndarray:
        """Return the vertical coordinates for a plot of one component, and label that axis.

        They are the outcome if it is continuous, and otherwise a jittered strip per class.
        """
        labels = np.full(len(self.scores), " ") if self.labels is None else self.labels
        if (classes := self.classes or classes_of(labels)) is None:
            self.ax_.set_ylabel("outcome")
            return labels
        places, names = places_among(classes, labels)
        present, strips = np.unique(places, return_inverse=True)
        self.ax_.set_yticks(range(len(present)), [shorten(names[a]) for a in present], **PLAIN_TEXT)
        return strips + np.random.default_rng(0).uniform(-0.3, 0.3, len(strips))

    def _draw_arrows(self, arrows: dict[str, np.ndarray]) -> None:
        """Draw each column's loadings as a named arrow, keeping the names on each side apart.

        A loading of 1 reaches as far from the origin as 95% of the rows do.
        """
        ax, reach = self.ax_, np.quantile(np.linalg.norm(self.scores, axis=1), 0.95)
        tips = reach * np.array(list(arrows.values()))
        ax.update_datalim(np.r_[tips * [1.6, 1.15]])
        ax.autoscale_view()
        lowest = dict.fromkeys((False, True), -np.inf)
        for name, tip in sorted(zip(arrows, tips, strict=True), key=lambda each: each[1][1]):
            ax.annotate(
                "", tip, (0, 0), arrowprops={"arrowstyle": "->", "color": "0.25", "lw": 0.9}
            )
            is_left = tip[0] < 0
            lowest[is_left] = max(
                1.05 * tip[1], lowest[is_left] + LINE_HEIGHT * np.ptp(ax.get_ylim())
            )
            box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
            style = {
                "ha": "right" if is_left else "left",
                "va": "center",
                "size": "small",
                "bbox": box,
            }
            ax.text(1.05 * tip[0], lowest[is_left], shorten(name), **style, **PLAIN_TEXT)
