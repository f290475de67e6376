"""This module holds the Displays' shared helpers for Matplotlib, names and choosing columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._io.alignment import check_indexes_match
from ..inspection._access import is_used

# The user's names may hold characters such as $ and _, which must not be read as TeX.
PLAIN_TEXT = {"parse_math": False, "usetex": False}
LONGEST_NAME = 28  # the most characters of a name that are shown


def pyplot() -> Any:
    """Import and return `matplotlib.pyplot`, or raise an error that says how to install it."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("The Displays need Matplotlib. Run `pip install matplotlib`.") from error
    return plt


def axes_or_new(ax: Any, width: float, height: float) -> Any:
    """Return the given axes, or if `ax` is None those of a new figure of this size in inches."""
    if ax is not None:
        return ax
    return pyplot().subplots(figsize=(width, height), layout="constrained")[1]


def with_full_names(properties: dict[str, Any], artist: type) -> dict[str, Any]:
    """Expand Matplotlib's aliases, such as `lw`, which would otherwise clash with our defaults."""
    return pyplot().matplotlib.cbook.normalize_kwargs(properties, artist)


def shorten(name: Any) -> str:
    """Shorten a long name by cutting out its middle, as long names tend to differ at their ends."""
    text, half = str(name), LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


def view_title(view: int, names: Sequence[str] | None) -> str:
    """Return a view's name, shortened if it is long, or "view 0" and so on without names."""
    return shorten(names[view]) if names else f"view {view}"


def strongest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` columns with the largest absolute values, in table order.

    The components (the rows of `values`) take turns to choose a column, so that a weak component is
    not crowded out.
    """
    rankings = np.argsort(-np.abs(values), axis=1, kind="stable")
    return np.sort(list(dict.fromkeys(rankings.T.ravel().tolist()))[:count])


def heat_style(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Merge a heat map's default keywords with the user's. A `norm` replaces the default limits."""
    has_norm = given.get("norm") is not None
    return {a: b for a, b in defaults.items() if not (has_norm and a in ("vmin", "vmax"))} | given


def one_per_row(labels: Any, X: Any, n_rows: int) -> np.ndarray | None:
    """Check that there is one label per row of X, and return the labels as a 1-D array, or None."""
    if labels is None:
        return None
    check_indexes_match([X, labels], ["X", "labels"])
    if (labels := np.asarray(labels)).shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"labels has shape {labels.shape}, but X has {n_rows} rows. Give one label per row."
        )
    return labels.ravel()


def selected_columns(model: Any) -> list[np.ndarray] | None:
    """Return, per view, a mask of the columns that `n_nonzero` kept, or None if it is not set."""
    if model.n_nonzero is None:
        return None
    return np.split(
        is_used(model).any(axis=0), np.cumsum([a.shape[1] for a in model.loadings_])[:-1]
    )


def grouped(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Sort columns by the component on which they load most, and then by descending loading.

    `values`, (n_components, width), holds the loadings, and `columns` the indices to sort.
    """
    best = np.abs(values[:, columns]).argmax(axis=0)
    return columns[np.lexsort([-values[best, columns], best])]


def mark_views(ax: Any, counts: np.ndarray, titles: Sequence[str]) -> None:
    """Draw lines between the views' rows of a heat map, and write their titles on the right.

    `counts` holds the number of the heat map's rows that each view has.
    """
    ends = np.cumsum(counts) - 0.5
    for end in ends[:-1]:
        ax.axhline(end, color="black", linewidth=1.5)
    side = ax.secondary_yaxis("right")
    side.set_yticks(ends - counts / 2, titles, **PLAIN_TEXT)
    side.tick_params(length=0)
