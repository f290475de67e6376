"""What the Displays share: Matplotlib itself, and the user's names as plain text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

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
