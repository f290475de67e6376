"""One view's embedding against another's."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from .._io.alignment import check_indexes_match
from .._io.views import view_index, view_names
from .._linalg import paired_correlations
from .._wrappers import unwrap
from ._common import PLAIN_TEXT, axes_or_new, pyplot, shorten, view_title, with_full_names

MAX_CLASSES = 20


class EmbeddingDisplay:
    """A component as one view sees it, against the same component in another view.

    Rows on the diagonal are those on which the views agree. Make one with :meth:`from_estimator`.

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
    ) -> None:
        self.embeddings, self.views, self.component = embeddings, views, component
        self.labels, self.view_names = labels, view_names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        component: int = 0,
        views: tuple[int | str, int | str] = (0, 1),
        labels: Any = None,
        ax: Any = None,
        **scatter_kw: Any,
    ) -> Self:
        """Draw the rows in which both views are present. Held-out rows give the honest picture.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator of this package, a search over one, or a Pipeline that ends in one.
        X : array-like of shape (n_samples, n_features)
            The columns that ``fit`` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``; otherwise ignored.
        component : int, default=0
            The component to draw.
        views : pair of int or str, default=(0, 1)
            The views on the horizontal and the vertical axis.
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
        check_indexes_match([X, labels], ["X", "labels"])
        model, X = unwrap(estimator, X)
        check_scalar(component, "component", Integral, min_val=0, max_val=model.n_components_ - 1)
        if np.shape(views) != (2,):
            raise ValueError(f"views must be a pair of view indices, as (0, 1); got {views!r}.")
        first, second = (view_index(view, model.view_names_) for view in views)
        if model.views is None and y is None:
            raise ValueError("With views=None the views are X and y, so this display needs y too.")
        by_view = model.transform_views(X, y, fill_value=np.nan)
        embeddings = np.column_stack(
            [np.asarray(by_view[view])[:, component] for view in (first, second)]
        )
        both = ~np.isnan(embeddings).any(axis=1)
        if not both.any():
            raise ValueError(f"No row has both of the views {views}. Choose others, or other rows.")
        if labels is not None:
            labels = np.asarray(labels)
            if labels.shape != both.shape:
                raise ValueError(
                    f"labels has shape {labels.shape}, but X has {len(both)} rows. Give one label "
                    "per row."
                )
            labels = labels[both]
        display = cls(
            embeddings=embeddings[both],
            views=(first, second),
            component=component,
            labels=labels,
            view_names=view_names(model.views),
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
        ax = self.ax_ = axes_or_new(ax, 4.4 if self.labels is None else 5.8, 4.2)
        self.figure_ = ax.figure
        style: dict[str, Any] = {
            "s": np.clip(8000 / len(self.embeddings), 2, 25),
            "alpha": 0.7,
            "linewidth": 0,
            "rasterized": len(self.embeddings) > 5000,
        }
        labels = self.labels
        is_scale = (
            labels is not None
            and labels.dtype.kind in "iuf"
            and len(np.unique(labels)) > MAX_CLASSES
        )
        given = with_full_names(scatter_kw, pyplot().matplotlib.collections.Collection)
        if labels is not None and "color" not in given:
            style["c"] = labels if is_scale else _colour_classes(ax, labels)
        self.scatter_ = ax.scatter(*self.embeddings.T, **{**style, **given})
        if is_scale and "color" not in given:
            ax.figure.colorbar(self.scatter_, ax=ax)
        middle = self.embeddings.mean()
        ax.axline((middle, middle), slope=1, color="0.6", linewidth=0.8, zorder=0)
        correlation = paired_correlations(self.embeddings[:, :1], self.embeddings[:, 1:])[0]
        ax.set_title(f"Component {self.component}: correlation {correlation:.2f}")
        ax.set_xlabel(view_title(self.views[0], self.view_names), **PLAIN_TEXT)
        ax.set_ylabel(view_title(self.views[1], self.view_names), **PLAIN_TEXT)
        return self


def _colour_classes(ax: Any, labels: np.ndarray) -> np.ndarray:
    """Each row's colour, and a legend of the commonest classes."""
    plt = pyplot()
    names = [str(label) for label in labels]
    counts, originals = Counter(names), dict(zip(names, labels, strict=True))
    n_named = MAX_CLASSES if len(counts) <= MAX_CLASSES else 7  # the eighth colour is grey too
    named = [name for name, _ in counts.most_common(n_named)]
    named.sort(key=originals.__getitem__ if labels.dtype.kind in "iu" else str)
    palette = plt.get_cmap("tab10" if len(named) <= 10 else "tab20").colors
    colours, grey = dict(zip(named, palette, strict=False)), (0.8, 0.8, 0.8)
    entries = [*colours.items(), *[("all others", grey)] * (len(counts) > len(named))]
    handles = [plt.Line2D([], [], color=colour, marker="o", ls="") for _, colour in entries]
    legend = ax.legend(
        handles,
        ["-"] * len(entries),  # a legend drops names that begin with _, so they are set after
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        handletextpad=0,
        labelspacing=0.3,
    )
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=shorten(name), **PLAIN_TEXT)
    return np.array([colours.get(name, grey) for name in names])
