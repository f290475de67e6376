"""This module plots one view's embedding against another's."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from .._io.views import view_index, view_names
from .._math.linalg import paired_correlations
from .._utils.wrappers import fitted_model, unwrap
from ._classes import classes_of, legend_width, scatter
from ._common import (
    PLAIN_TEXT,
    axes_or_new,
    one_per_row,
    pyplot,
    view_title,
)


class EmbeddingDisplay:
    """Show a component's scores in one view against its scores in another view.

    Rows on the diagonal are those on which the views agree. Make a display with
    :meth:`from_estimator`.

    Parameters
    ----------
    embeddings : ndarray of shape (n_samples, 2)
        The component in the two views.
    views : pair of int, default=(0, 1)
        Which views those are.
    component : int, default=0
        Which component it is.
    labels : ndarray of shape (n_samples,), default=None
        What colours the rows: classes, or numbers for a colour bar if there are over 20 values.
    view_names : list of str, default=None
        The views' names, if they have any.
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
    >>> import numpy as np
    >>> from sklearn_pnmcca import GradKCCA
    >>> from sklearn_pnmcca.plotting import EmbeddingDisplay
    >>> X = np.random.default_rng(0).standard_normal((200, 3))
    >>> model = GradKCCA(random_state=0).fit(X, X[:, 0] ** 2)
    >>> EmbeddingDisplay.from_estimator(model, X, X[:, 0] ** 2).ax_.get_title()
    'Component 0: correlation 1.00'
    """

    def __init__(
        self,
        *,
        embeddings: np.ndarray,
        views: tuple[int, int] = (0, 1),
        component: int = 0,
        labels: np.ndarray | None = None,
        view_names: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        self.embeddings, self.views, self.component = embeddings, views, component
        self.labels, self.view_names, self.classes = labels, view_names, classes

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        component: int = 0,
        views: tuple[int | str, int | str] | None = None,
        labels: Any = None,
        ax: Any = None,
        **scatter_kw: Any,
    ) -> Self:
        """Draw the rows in which both views are present.

        Pass held-out rows, because training rows overstate the agreement.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator of this package, a search over one, or a Pipeline that ends in one.
        X : array-like of shape (n_samples, n_features)
            The columns that ``fit`` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``, or the outcome of a classifier or a regressor, whose
            two views here are ``X`` and ``y``. It is otherwise ignored.
        component : int, default=0
            The component to draw.
        views : pair of int or str, default=None
            The views on the horizontal and the vertical axis; by default, the first two that take
            part in the component.
        labels : array-like of shape (n_samples,), default=None
            Classes or numbers that colour the rows.
        ax, **scatter_kw
            As for :meth:`plot`.

        Returns
        -------
        EmbeddingDisplay
            The drawn display.
        """
        pyplot()
        given = X
        model, X = unwrap(estimator, X)
        # A classifier or a regressor has no transform_views. Its two sides are X and the outcome.
        has_views = hasattr(model, "transform_views")
        names = view_names(model.views) if has_views else ["X", "y"]
        check_scalar(component, "component", Integral, min_val=0, max_val=model.n_components_ - 1)
        sharers = np.flatnonzero(fitted_model(model).takes_part[:, component]).tolist()
        views = (sharers[0], sharers[1]) if views is None else views
        if np.shape(views) != (2,):
            raise ValueError(f"views must be a pair of view indices, as (0, 1); got {views!r}.")
        first, second = (view_index(view, names or model.view_names_) for view in views)
        if not {first, second} <= set(sharers):
            raise ValueError(
                f"Only the views {[model.view_names_[each] for each in sharers]} take part in "
                f"component {component}, but views={views!r}. Choose two of them."
            )
        if model.views is None and y is None:
            raise ValueError("With views=None the views are X and y, so this display needs y too.")
        if has_views:
            by_view = model.transform_views(X, y, fill_value=np.nan)
        else:
            by_view = fitted_model(model).embed_readjusted(
                fitted_model(model).load_for_testing(X, y)
            )
        embeddings = np.column_stack(
            [np.asarray(by_view[view])[:, component] for view in (first, second)]
        )
        both = ~np.isnan(embeddings).any(axis=1)
        if not both.any():
            raise ValueError(f"No row has both of the views {views}. Choose others, or other rows.")
        labels, classes = one_per_row(labels, given, len(both)), classes_of(labels, model)
        display = cls(
            embeddings=embeddings[both],
            views=(first, second),
            component=component,
            labels=None if labels is None else labels[both],
            view_names=names,
            classes=classes,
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
        EmbeddingDisplay
            This display.
        """
        ax = self.ax_ = axes_or_new(ax, 4.4 + legend_width(self.labels, self.classes), 4.2)
        self.figure_ = ax.figure
        self.scatter_ = scatter(ax, self.embeddings, self.labels, self.classes, scatter_kw)
        middle = self.embeddings.mean()
        ax.axline((middle, middle), slope=1, color="0.6", linewidth=0.8, zorder=0)
        correlation = paired_correlations(self.embeddings[:, :1], self.embeddings[:, 1:])[0]
        ax.set_title(f"Component {self.component}: correlation {correlation:.2f}")
        ax.set_xlabel(view_title(self.views[0], self.view_names), **PLAIN_TEXT)
        ax.set_ylabel(view_title(self.views[1], self.view_names), **PLAIN_TEXT)
        return self
