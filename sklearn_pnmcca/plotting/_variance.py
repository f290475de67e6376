"""This module plots which views share each component, and how much variance it explains."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..inspection import components_table
from ._common import PLAIN_TEXT, axes_or_new, pyplot, shorten

# These are the largest widths, in inches, of one cell, of the heat map and of the totals' bars.
CELL_WIDTH, TABLE_WIDTH, TOTALS_WIDTH = 0.6, 11.0, 1.3
NARROWEST_NUMBERED = 0.2  # the least width, in inches, of a cell in which a number is written


class VarianceDisplay:
    """Show a heat map of the variance that each component explains in each view, with totals.

    A cell is blank where the view takes no part in the component. Make a display with
    :meth:`from_estimator`.

    Parameters
    ----------
    explained_variance_ratio, takes_part : ndarray of shape (n_components, n_views)
        As :func:`~sklearn_pnmcca.inspection.components_table` lists them.
    view_names : list of str
        The views' names.

    Attributes
    ----------
    image_ : matplotlib AxesImage
        The heat map, in percent, with a row per view.
    bars_ : matplotlib BarContainer
        Each view's total, relative to the largest.
    ax_ : matplotlib Axes
        The axes of the heat map.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import PostNonlinearCCA
    >>> from sklearn_pnmcca.plotting import VarianceDisplay
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 6)) + rng.normal(size=(500, 1)) * [2, 2, 0, 0, 2, 2]
    >>> VarianceDisplay.from_estimator(PostNonlinearCCA(views=3).fit(X)).takes_part
    array([[ True, False,  True]])
    """

    def __init__(
        self,
        *,
        explained_variance_ratio: np.ndarray,
        takes_part: np.ndarray,
        view_names: Sequence[str],
    ) -> None:
        self.explained_variance_ratio, self.takes_part = explained_variance_ratio, takes_part
        self.view_names = view_names

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any = None, y: Any = None, *, ax: Any = None, **image_kw: Any
    ) -> Self:
        """Draw the :func:`~sklearn_pnmcca.inspection.components_table` of a fitted model.

        Parameters
        ----------
        estimator : estimator
            A fitted :class:`~sklearn_pnmcca.PostNonlinearCCA` or :class:`~sklearn_pnmcca.GradKCCA`,
            a search over one, or a Pipeline that ends in one.
        X, y : ignored
            The model holds all that is drawn; they are accepted as in the other Displays.
        ax, **image_kw
            As for :meth:`plot`.

        Returns
        -------
        VarianceDisplay
            The drawn display.
        """
        pyplot()
        table = components_table(estimator)
        names = table["view"][table["component"] == 0].tolist()
        fields = {
            name: table[name].reshape(-1, len(names))
            for name in ("explained_variance_ratio", "takes_part")
        }
        return cls(**fields, view_names=names).plot(ax, **image_kw)

    def plot(self, ax: Any = None, **image_kw: Any) -> Self:
        """Draw the heat map, by default on a square-root colour scale to show weak components.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, a new figure.
        **image_kw
            Passed to :meth:`matplotlib.axes.Axes.imshow`.

        Returns
        -------
        VarianceDisplay
            This display.
        """
        shares = np.transpose(self.explained_variance_ratio)
        takes_part = np.transpose(self.takes_part)
        percent = np.ma.array(100 * shares, mask=~takes_part)
        names = list(map(shorten, self.view_names))
        n_views, n_components = percent.shape
        width = min(CELL_WIDTH * max(n_components, 3), TABLE_WIDTH)
        margins = TOTALS_WIDTH + 1.3 + 0.08 * max(map(len, names))
        ax = self.ax_ = axes_or_new(ax, width + margins, 1.0 + 0.42 * n_views)
        self.figure_ = ax.figure
        style = {"cmap": "Blues", "aspect": "auto", "interpolation": "none"}
        if "norm" not in image_kw:
            limits = image_kw.pop("vmin", 0), image_kw.pop("vmax", max(percent.max(), 1))
            style["norm"] = pyplot().matplotlib.colors.PowerNorm(0.5, *limits)
        self.image_ = ax.imshow(percent, **style | image_kw)
        if (cell_width := width / n_components) >= NARROWEST_NUMBERED:
            self._write_numbers(percent, size=min(9, 29 * cell_width))
        ax.set_yticks(range(n_views), names, **PLAIN_TEXT)
        ax.set_xticks(range(0, n_components, 1 + n_components // 25))
        ax.set_xlabel("component", x=width / (width + TOTALS_WIDTH) / 2)
        ax.vlines(np.arange(1, n_components) - 0.5, -0.5, n_views - 0.5, "white", linewidth=1)
        ax.hlines(np.arange(1, n_views) - 0.5, -0.5, n_components - 0.5, "white", linewidth=1)
        self._draw_totals(percent.filled(0).sum(axis=1), n_components, TOTALS_WIDTH / cell_width)
        ax.figure.colorbar(self.image_, ax=ax, label="variance explained (%)", pad=0.01, aspect=15)
        if not takes_part.all():
            ax.set_title("Blank: the view takes no part", loc="left", size="small")
        return self

    def _write_numbers(self, percent: np.ma.MaskedArray, size: float) -> None:
        """Write each unmasked percentage in its cell, in a font of `size` points."""
        for (view, component), value in np.ma.ndenumerate(percent):
            colour = "white" if np.mean(self.image_.to_rgba(value)[:3]) < 0.5 else "black"
            text = f"{value:.{int(value < 9.95)}f}"
            self.ax_.text(component, view, text, ha="center", va="center", size=size, color=colour)

    def _draw_totals(self, totals: np.ndarray, n_components: int, room: float) -> None:
        """Draw each view's total as a bar, in a space `room` cells wide right of the heat map."""
        ax, edge, bottom = self.ax_, n_components - 0.5, len(totals) - 0.5
        lengths, left = 0.6 * room * totals / max(totals.max(), 1), edge + 0.08 * room
        self.bars_ = ax.barh(range(len(totals)), lengths, 0.6, left, color="0.65")
        ax.bar_label(self.bars_, [f"{each:.0f}%" for each in totals], padding=2, size="small")
        ax.annotate("total", (left, -0.5), (0, 4), textcoords="offset points", size="small")
        ax.plot(
            [-0.5, edge, edge, -0.5, -0.5],
            [-0.5, -0.5, bottom, bottom, -0.5],
            "k",
            lw=0.8,
            clip_on=False,
        )
        ax.set(xlim=(-0.5, edge + room), ylim=(bottom, -0.5), frame_on=False)
