"""This module sets the classes' order and colours for all Displays, and draws coloured points."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._io.categories import declared_levels, factorized, in_natural_order, text_of
from ._common import PLAIN_TEXT, pyplot, shorten, with_full_names

MOST_NUMBERS = 20  # numeric labels with more distinct values are continuous, and not classes
# With more than MOST_COLOURS classes, only the N_NAMED commonest get a colour and a legend entry.
MOST_COLOURS, N_NAMED = 40, 7
LEGEND_ROWS = 20  # the most entries in one column of a legend
MISSING, OTHERS, GREY = "missing", "all others", (0.8, 0.8, 0.8)


def classes_of(labels: Any, model: Any = None) -> list[str] | None:
    """Return the classes' names in order, or None if the labels are absent or continuous.

    Declared categories are listed even if these rows lack them, so that a class has the same colour
    in every plot. So are a classifier's classes, if they include all the labels. Other numeric
    labels are continuous if they have more than `MOST_NUMBERS` distinct values.
    """
    if labels is None:
        return None
    if (declared := declared_levels(labels)) is not None:
        return declared
    values = factorized(np.asarray(labels).reshape(-1, 1), 0)[1]
    known = list(map(text_of, getattr(model, "classes_", np.empty(0)).tolist()))
    if (names := set(map(text_of, values))) <= set(known):
        return known
    is_scale = np.asarray(labels).dtype.kind in "iuf" and len(names) > MOST_NUMBERS
    return None if is_scale else in_natural_order(names)


def places_among(classes: Sequence[str], labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return each label's index into a list of names, and that list.

    The list holds the classes and then `MISSING`, which stands for any missing or unknown label.
    """
    codes, values = factorized(np.asarray(labels).reshape(-1, 1), 0)
    places = {name: place for place, name in enumerate(classes)}
    found = [places.get(text_of(each), len(classes)) for each in values]
    return np.array([*found, len(classes)])[codes], [*classes, MISSING]


def scatter(
    ax: Any, points: np.ndarray, labels: Any, classes: Sequence[str] | None, given: dict[str, Any]
) -> Any:
    """Draw points, coloured by class with a legend, or by a continuous label with a colour bar.

    `given` holds the user's keywords for Matplotlib. A colour among them overrides the labels.
    """
    given = with_full_names(given, pyplot().matplotlib.collections.Collection)
    style: dict[str, Any] = {"s": np.clip(8000 / len(points), 2, 25), "alpha": 0.7}
    style["rasterized"] = len(points) > 5000
    if not given.keys() & {"marker", "facecolor", "edgecolor"}:
        style["linewidth"] = 0
    is_hollow = isinstance(given.get("facecolor"), str) and given["facecolor"] == "none"
    if labels is None or given.keys() & {"c", "color", "edgecolor" if is_hollow else "facecolor"}:
        if is_hollow and not given.keys() & {"c", "color"}:
            style["edgecolor"] = "C0"
        return ax.scatter(*points.T, **style | given)
    if (classes := classes or classes_of(labels)) is None:
        drawn = ax.scatter(*points.T, c=labels, **style | given)
        ax.figure.colorbar(drawn, ax=ax)
        return drawn
    colours = _with_legend(ax, *places_among(classes, labels), given.pop("cmap", None))
    return ax.scatter(*points.T, **{"edgecolor" if is_hollow else "c": colours}, **style | given)


def _with_legend(ax: Any, places: np.ndarray, names: list[str], cmap: Any) -> np.ndarray:
    """Return each row's colour, and draw a legend of the classes that occur.

    `places` and `names` are as `places_among` returns them. Missing labels are grey. With more than
    `MOST_COLOURS` classes, so are all but the `N_NAMED` commonest.
    """
    plt, counts = pyplot(), np.bincount(places, minlength=len(names))
    named = np.arange(len(names) - 1)
    if len(named) > MOST_COLOURS:
        named = np.sort(np.argsort(-counts[:-1], kind="stable")[:N_NAMED])
    colours = np.tile(GREY, (len(names), 1))
    colours[named] = _palette(len(named), cmap)
    entries = [(names[each], colours[each]) for each in named if counts[each]]
    if counts[named].sum() < len(places):
        entries.append((OTHERS if counts[named].sum() < counts[:-1].sum() else MISSING, GREY))
    legend = ax.legend(
        [plt.Line2D([], [], color=colour, marker="o", ls="") for _, colour in entries],
        ["-"] * len(entries),  # placeholders, as a legend drops names that begin with _
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=-(-len(entries) // LEGEND_ROWS),
        frameon=False,
        fontsize="small",
        handletextpad=0,
        labelspacing=0.3,
        columnspacing=0.5,
    )
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=shorten(name), **PLAIN_TEXT)
    return colours[places]


def legend_width(labels: Any, classes: Sequence[str] | None) -> float:
    """Return the width in inches that a legend or a colour bar needs beside the points."""
    if (classes := classes or classes_of(labels)) is None:
        return 0 if labels is None else 1.2
    n_columns = -(-len(classes) // LEGEND_ROWS) if len(classes) <= MOST_COLOURS else 1
    return n_columns * (0.5 + 0.07 * max((len(shorten(each)) for each in classes), default=0))


def _palette(count: int, cmap: Any) -> np.ndarray:
    """Return `count` RGB colours from a colour map, or from Matplotlib's tab maps by default.

    A discrete map with enough colours gives its first ones. Any other is sampled at even steps.
    """
    plt = pyplot()
    if cmap is None:
        names = ["tab10"] if count <= 10 else ["tab20", "tab20b"]
        return np.vstack([plt.get_cmap(each).colors for each in names])[:count]
    cmap = plt.get_cmap(cmap)
    return cmap(np.arange(count) if count <= cmap.N <= MOST_COLOURS else np.linspace(0, 1, count))[
        :, :3
    ]
