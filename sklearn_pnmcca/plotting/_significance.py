"""This module plots held-out correlations against their permutation null distribution."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils import Bunch, check_scalar

from ..inspection import component_significance
from ._common import axes_or_new, pyplot

MAX_ANNOTATED = 12  # the most components for which the p-values are written out
ABOVE_THE_BAND = (
    "An open point above the band repeats an earlier component,\n"
    "follows one that failed, or rests on a few rows."
)


class SignificanceDisplay:
    """Show each component's held-out correlation, over the band that chance alone would give.

    Make a display with :meth:`from_estimator` or :meth:`from_result`.

    Parameters
    ----------
    correlations, pvalues : ndarray of shape (n_components,)
        As :func:`~sklearn_pnmcca.inspection.component_significance` returns them.
    null_correlations : ndarray of shape (n_permutations, n_components)
        The correlations of the shuffled views.

    Attributes
    ----------
    band_ : matplotlib BarContainer
        The null band.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import GradKCCA
    >>> from sklearn_pnmcca.plotting import SignificanceDisplay
    >>> X, Y = np.random.default_rng(0).standard_normal((2, 400, 4))
    >>> Y[:, 0] += X[:, 0] ** 2
    >>> display = SignificanceDisplay.from_estimator(GradKCCA(2), X, Y, random_state=0)
    >>> display.pvalues <= 0.05
    array([ True, False])
    """

    def __init__(
        self, *, correlations: np.ndarray, pvalues: np.ndarray, null_correlations: np.ndarray
    ) -> None:
        self.correlations, self.pvalues = correlations, pvalues
        self.null_correlations = null_correlations

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        alpha: float = 0.05,
        ax: Any = None,
        **test_kw: Any,
    ) -> Self:
        """Run :func:`~sklearn_pnmcca.inspection.component_significance` and draw its result.

        Parameters
        ----------
        estimator, X, y, **test_kw
            Passed to that function, which fits a clone of `estimator`.
        alpha, ax
            As for :meth:`plot`.

        Returns
        -------
        SignificanceDisplay
            The drawn display.
        """
        pyplot()
        _check_alpha(alpha)
        return cls.from_result(
            component_significance(estimator, X, y, **test_kw), alpha=alpha, ax=ax
        )

    @classmethod
    def from_result(cls, result: Bunch, *, alpha: float = 0.05, ax: Any = None) -> Self:
        """Draw the result of a test that has already been run.

        Parameters
        ----------
        result : Bunch
            From :func:`~sklearn_pnmcca.inspection.component_significance`.
        alpha, ax
            As for :meth:`plot`.

        Returns
        -------
        SignificanceDisplay
            The drawn display.
        """
        fields = {name: result[name] for name in ("correlations", "pvalues", "null_correlations")}
        return cls(**fields).plot(ax, alpha=alpha)

    def plot(self, ax: Any = None, *, alpha: float = 0.05) -> Self:
        """Draw the correlations as points, which are filled where they are significant.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, a new figure.
        alpha : float, default=0.05
            The significance level. The band leaves out this share of the permutations on each
            side. Significance follows the p-value and not the band, because the p-value also
            allows for the earlier components.

        Returns
        -------
        SignificanceDisplay
            This display.
        """
        _check_alpha(alpha)
        correlations, pvalues = np.asarray(self.correlations), np.asarray(self.pvalues)
        components, is_significant = np.arange(len(pvalues)), pvalues <= alpha
        ax = self.ax_ = axes_or_new(ax, float(np.clip(1.5 + 0.75 * len(pvalues), 4.8, 10)), 3.8)
        self.figure_ = ax.figure
        low, high = np.quantile(self.null_correlations, [alpha, 1 - alpha], axis=0)
        self.band_ = ax.bar(components, high - low, 1, low, color="0.85", label="shuffled views")
        ax.axhline(0, color="0.5", linewidth=0.8)
        for chosen, fill, label in (
            (is_significant, "C0", f"p ≤ {alpha:g}"),
            (~is_significant, "white", f"p > {alpha:g}"),
        ):
            ax.plot(components[chosen], correlations[chosen], "o", c="C0", mfc=fill, label=label)
        if len(components) <= MAX_ANNOTATED:
            for *point, pvalue in zip(components, correlations, pvalues, strict=True):
                ax.annotate(
                    f"p = {pvalue:.2g}",
                    point,
                    (0, 7),
                    textcoords="offset points",
                    ha="center",
                    size=8,
                )
        if (~is_significant & (correlations > high)).any():
            ax.set_title(ABOVE_THE_BAND, loc="left", size=8, y=0.985, va="top", pad=0, x=0.02)
        ax.set_xticks(components[:: 1 + len(components) // 25])
        ax.set(xlabel="component", ylabel="held-out correlation", xlim=(-0.6, len(pvalues) - 0.4))
        ax.set_ylim(
            min(low.min(), correlations.min(), 0) - 0.06, 1.12 + 0.18 * bool(ax.get_title("left"))
        )
        ax.legend(
            loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small"
        )
        return self


def _check_alpha(alpha: float) -> None:
    """Raise an error unless the significance level lies strictly between 0 and 0.5."""
    check_scalar(alpha, "alpha", Real, min_val=0, max_val=0.5, include_boundaries="neither")
