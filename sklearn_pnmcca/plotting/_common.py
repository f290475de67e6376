"""What the Displays share: Matplotlib, coloured points, and the user's names as plain text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._io.alignment import check_indexes_match
from ..inspection._access import is_used

PLAIN_TEXT = {"parse_math": False, "usetex": False}
LONGEST_NAME = 28


def pyplot() -> Any:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("The Displays need Matplotlib. Run `pip install matplotlib`.") from error
    return plt


def axes_or_new(ax: Any, width: float, height: float) -> Any:
    """The given axes, or those of a new figure of this size in inches."""
    if ax is not None:
        return ax
    return pyplot().subplots(figsize=(width, height), layout="constrained")[1]


def with_full_names(properties: dict[str, Any], artist: type) -> dict[str, Any]:
    """Properties without aliases such as `lw`, which would clash with our defaults."""
    return pyplot().matplotlib.cbook.normalize_kwargs(properties, artist)


def shorten(name: Any) -> str:
    """Cut from the middle, as long names tend to differ at their ends."""
    text, half = str(name), LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


def view_title(view: int, names: Sequence[str] | None) -> str:
    return shorten(names[view]) if names else f"view {view}"


def strongest(values: np.ndarray, count: int) -> np.ndarray:
    """The `count` columns with the largest values, in table order.

    The components (rows) take turns to choose, so that a weak one is not crowded out.
    """
    rankings = np.argsort(-np.abs(values), axis=1, kind="stable")
    return np.sort(list(dict.fromkeys(rankings.T.ravel().tolist()))[:count])


def heat_style(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Join the keywords of a heat map. A `norm` takes the place of our limits."""
    has_norm = given.get("norm") is not None
    return {a: b for a, b in defaults.items() if not (has_norm and a in ("vmin", "vmax"))} | given


def one_per_row(labels: Any, X: Any, n_rows: int) -> np.ndarray | None:
    if labels is None:
        return None
    check_indexes_match([X, labels], ["X", "labels"])
    if (labels := np.asarray(labels)).shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"labels has shape {labels.shape}, but X has {n_rows} rows. Give one label per row."
        )
    return labels.ravel()


def selected_columns(model: Any) -> list[np.ndarray] | None:
    """Per view, those that `n_nonzero` has kept; None if it is not set."""
    if model.n_nonzero is None:
        return None
    return np.split(
        is_used(model).any(axis=0), np.cumsum([a.shape[1] for a in model.loadings_])[:-1]
    )


def grouped(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """By the component that they load on most, and then from the highest loading to the lowest."""
    best = np.abs(values[:, columns]).argmax(axis=0)
    return columns[np.lexsort([-values[best, columns], best])]


def mark_views(ax: Any, counts: np.ndarray, titles: Sequence[str]) -> None:
    """Lines between the views' strips, and their titles on the right."""
    ends = np.cumsum(counts) - 0.5
    for end in ends[:-1]:
        ax.axhline(end, color="black", linewidth=1.5)
    side = ax.secondary_yaxis("right")
    side.set_yticks(ends - counts / 2, titles, **PLAIN_TEXT)
    side.tick_params(length=0)
