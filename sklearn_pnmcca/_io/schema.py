"""This module records the columns that `fit` saw, against which later input is checked."""

import re
from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from .._utils.persistence import saved
from .categories import Levels, covariate_levels, find_levels
from .containers import column_label, column_names, is_frame, n_columns
from .views import resolve_covariates, resolve_views, select, view_labels, view_names


@saved("Schema")
class Schema:
    """Record which input columns form each view, with their names and any categories (levels).

    A column's position counts the columns of X, and then those of y. The views' columns are what a
    `Table` makes of the input: they come view by view ("view order"), and each unordered
    categorical column is expanded into one indicator per level.
    """

    n_inputs: int  # the number of columns of X
    views: list[list[int]]  # each view's positions in X; those of y follow X's
    y_is_view: bool  # whether y is the second view
    x_labels: list[str] | None = None  # column labels of any type, as text
    y_labels: list[str] | None = None
    given_names: list[str] | None = None  # the views' names, if they were given
    covariates: list[int] = field(default_factory=list)  # the covariates' positions in X
    x_levels: dict[int, list[str]] = field(default_factory=dict)  # level names, by position in X
    y_levels: dict[int, list[str]] = field(default_factory=dict)  # level names, by position in y
    unordered: list[int] = field(default_factory=list)  # positions that expand into indicators

    @classmethod
    def of(cls, views: Any, X: Any, y: Any, covariates: Any = None, least_views: int = 2) -> Self:
        """Build a schema from an estimator's parameters, and X and y as `as_columns` gives them.

        With `views=None`, the views are X, less its covariates, and y. Otherwise there must be at
        least `least_views` of them.
        """
        covariate_columns, n_inputs = resolve_covariates(covariates, X), n_columns(X)
        if views is None:
            in_x = [column for column in range(n_inputs) if column not in covariate_columns]
            if not in_x:
                raise ValueError("Every column of X is a covariate, so the first view is empty.")
            resolved = [in_x, [n_inputs + column for column in range(n_columns(y))]]
        else:
            resolved = resolve_views(views, X, covariate_columns, least_views)
            in_x = list(chain(*resolved))
        of_x = find_levels(X, in_x, "X")
        of_y = {} if y is None else find_levels(y, range(n_columns(y)), "y")
        by_position = of_x | {n_inputs + column: levels for column, levels in of_y.items()}
        return cls(
            n_inputs,
            resolved,
            views is None,
            _labels(X),
            _labels(y),
            view_names(views),
            covariate_columns,
            {column: each.names for column, each in of_x.items()}
            | covariate_levels(X, covariate_columns),
            {column: each.names for column, each in of_y.items()},
            [position for position, levels in by_position.items() if levels.is_unordered],
        )

    def take(self, is_kept: np.ndarray) -> Self:
        """Return a schema of the views' columns that `is_kept` marks, without any emptied view."""
        kept = set(self.positions[is_kept].tolist())
        views = {
            a: [*filter(kept.__contains__, b)]
            for a, b in zip(self.view_names, self.views, strict=True)
        }
        views = {name: columns for name, columns in views.items() if columns}
        names = list(views) if self.given_names or len(views) < len(self.views) else None
        unordered = [each for each in self.unordered if each in kept]
        return replace(self, views=list(views.values()), given_names=names, unordered=unordered)

    def narrowed_to(self, X: Any) -> Self:
        """Return the schema for a frame X that omits some columns that the model does not read.

        Any other input gets this schema unchanged, except that a narrower frame that lacks a needed
        column is refused.
        """
        known, given = self.x_labels or [], _labels(X) if is_frame(X) else None
        if self.y_is_view or not given or len(given) >= len(known) or _are_positions(given):
            return self
        positions = {name: position for position, name in enumerate(known)}
        places = {positions[name]: place for place, name in enumerate(given) if name in positions}
        read = [*chain(*self.views), *self.covariates]
        if len(places) < len(given) or len(read) == len(known):
            return self
        if lacking := [repr(known[each]) for each in read if each not in places]:
            raise ValueError(f"X lacks columns that the model reads: {', '.join(lacking[:10])}.")
        return replace(
            self,
            n_inputs=len(given),
            views=[[places[each] for each in view] for view in self.views],
            x_labels=given,
            covariates=[places[each] for each in self.covariates],
            x_levels={places[each]: own for each, own in self.x_levels.items() if each in places},
            unordered=[places[each] for each in self.unordered],
        )

    def levels_at(self, position: int) -> list[str] | None:
        """Return the level names of the input column at this position, or None if it has none."""
        return self.x_levels.get(position) or self.y_levels.get(position - self.n_inputs)

    def levels_of(self, positions: Sequence[int]) -> dict[int, Levels]:
        """Return the `Levels` of the columns that have any, keyed by index into `positions`."""
        found = ((place, self.levels_at(each), each) for place, each in enumerate(positions))
        return {
            i: Levels(names, each in self._n_indicators, each in self.covariates)
            for i, names, each in found
            if names
        }

    def expansion(self, positions: Sequence[int]) -> np.ndarray:
        """Return, for each table column made from these input columns, its index in `positions`.

        An unordered column's index is repeated once per level.
        """
        return np.arange(len(positions)).repeat([self._n_indicators.get(a, 1) for a in positions])

    @cached_property
    def _n_indicators(self) -> dict[int, int]:
        """Return each unordered categorical column's number of levels, keyed by its position."""
        return {position: len(self.levels_at(position) or ()) for position in self.unordered}

    @cached_property
    def widths(self) -> list[int]:
        """Return each view's number of columns, counting one indicator per unordered level."""
        return [len(self.expansion(columns)) for columns in self.views]

    @cached_property
    def positions(self) -> np.ndarray:
        """Return the input position from which each of the views' columns comes."""
        used = list(chain(*self.views))
        return np.array(used)[self.expansion(used)]

    @cached_property
    def categories(self) -> list[slice]:
        """Return the slice of the views' columns that holds each unordered column's indicators."""
        starts = (int(np.argmax(self.positions == each)) for each in self._n_indicators)
        return [slice(a, a + n) for a, n in zip(starts, self._n_indicators.values(), strict=True)]

    @cached_property
    def indicated(self) -> np.ndarray:
        """Return the level number that each of the views' columns indicates, or NaN if none."""
        levels = np.full(len(self.positions), np.nan)
        for span in self.categories:
            levels[span] = range(span.stop - span.start)
        return levels

    def input_order(self, with_y: bool = True) -> np.ndarray:
        """Return the indices that sort the views' columns into the order of X and then y.

        If y is a view and `with_y` is false, its columns are left out.
        """
        order = np.argsort(self.positions, stable=True)
        return order[: self.widths[0]] if self.y_is_view and not with_y else order

    def as_input(self, cells: np.ndarray, with_y: bool) -> np.ndarray:
        """Rearrange cells from view order into the columns of X, followed by y's if `with_y`.

        Columns in no view are NaN. An unordered column gets the level number of its highest
        indicator.
        """
        cells, order = cells.copy(), self.input_order(with_y)
        for span in self.categories:
            cells[:, span] = cells[:, span].argmax(axis=1, keepdims=True)
        n_more = len(self.views[1]) if self.y_is_view and with_y else 0
        result = np.full((len(cells), self.n_inputs + n_more), np.nan)
        result[:, self.positions[order]] = cells[:, order]
        return result

    @cached_property
    def column_names(self) -> list[str]:
        """Return the names of all the views' columns, in view order."""
        return [name for view in range(len(self.views)) for name in self.names(view)]

    @property
    def input_names(self) -> list[str]:
        """Return the names of all columns of X, which default to x0, x1 and so on."""
        return self.x_labels or [f"x{i}" for i in range(self.n_inputs)]

    @property
    def view_names(self) -> list[str]:
        """Return the views' names, which default to view0, view1 and so on."""
        return self.given_names or [f"view{view}" for view in range(len(self.views))]

    @property
    def view_labels(self) -> list[str]:
        """Return how a message names each view, as in "view 0" or "view 'genes'"."""
        return view_labels(self.given_names, len(self.views))

    @property
    def n_levels(self) -> list[int | None]:
        """Return each covariate's number of levels, or None for a numeric covariate."""
        return [len(self.x_levels.get(column, ())) or None for column in self.covariates]

    def own_labels(self, view: int) -> list[str] | None:
        """Return the labels of a view's input columns and then of the covariates.

        Return None if any of those columns has no label.
        """
        owner, positions, _ = self._locate(view)
        columns = [(self.y_labels if owner == "y" else self.x_labels, i) for i in positions]
        columns += [(self.x_labels, i) for i in self.covariates]
        labels = [labels[i] for labels, i in columns if labels]
        return labels if len(labels) == len(columns) else None

    def own_names(self, view: int) -> list[str]:
        """Return the names of a view's input columns, which default to x0, y0 and so on."""
        owner, positions, named = self._locate(view)
        return [named[i] if named else f"{owner.lower()}{i}" for i in positions]

    def names(self, view: int) -> list[str]:
        """Return the names of a view's columns, with "column=level" for each indicator."""
        pairs = zip(self.own_names(view), self.views[view], strict=True)
        return [name + each for name, position in pairs for each in self._suffixes(position, "={}")]

    def describe_columns(self) -> list[str]:
        """Return how a message names each of the views' columns, and then each covariate."""
        located = [self._locate(view) for view in range(len(self.views))]
        located.append(("X", self.covariates, located[0][2]))
        labels = [column_label(named, i, owner) for owner, view, named in located for i in view]
        pairs = zip(labels, chain(*self.views, self.covariates), strict=True)
        return [label + each for label, at in pairs for each in self._suffixes(at, ", level {!r}")]

    def _suffixes(self, position: int, pattern: str) -> list[str]:
        """Return `pattern` filled in with each level of an unordered column, or else [""]."""
        levels = self.levels_at(position) if position in self._n_indicators else None
        return list(map(pattern.format, levels)) if levels else [""]

    def selects(self, selector: Any, X: Any, subject: str) -> np.ndarray:
        """Return a mask of the views' columns that a selector picks.

        Besides columns of X, the selector may name whole views or columns of y. `subject` names the
        parameter in error messages. A column of X takes precedence over a view of the same name,
        and a name that both X and y have is refused.
        """
        known = dict(zip(self.view_names, self.views, strict=True))
        if self.y_is_view:
            known |= {name: [i] for name, i in zip(self.own_names(1), self.views[1], strict=True)}
        in_both = set(self.x_labels or ()) & set(self.own_names(1) if self.y_is_view else ())
        known = {name: known[name] for name in known.keys() - set(self.x_labels or ())}
        chosen: list[int] = []
        if np.iterable(selector):
            keys = [selector] if isinstance(selector, str) else list(selector)
            if ambiguous := [key for key in keys if key in in_both]:
                raise ValueError(
                    f"{subject} selects {ambiguous[0]!r}, but both X and y have a column of that "
                    "name. Rename one, or select all of y with 'view1'."
                )
            chosen = [column for key in keys for column in known.get(key, ())]
            selector = [key for key in keys if key not in known] or None
        chosen += [] if selector is None else select(selector, X, subject)
        return np.isin(self.positions, chosen)

    def _locate(self, view: int) -> tuple[str, Sequence[int], list[str] | None]:
        """Return the argument that holds a view ("X" or "y"), and the view's positions in it.

        The third result is that argument's column names, or None if it has none.
        """
        is_y = self.y_is_view and view == 1
        owner, labels = ("y", self.y_labels) if is_y else ("X", self.x_labels)
        positions = range(len(self.views[view])) if is_y else self.views[view]
        return owner, positions, None if labels is None or _are_positions(labels) else labels


def describe_mismatch(
    fitted: Sequence[str] | None, data: Any, name: str, *, prefix: str | None = None
) -> str:
    """Return a message on how the column labels of `data` differ from `fitted`, or "" if they fit.

    Labels also fit if they are as they were before `stack_views` added this `prefix`, or its
    default such as "view0". Missing labels, and pandas' default 0, 1, 2 and so on, fit any other
    names. The number of columns is not checked.
    """
    given = _labels(data)
    if fitted is None or given is None:
        return ""
    pattern = rf"^(view\d+|{re.escape(prefix or '')})_"
    if prefix and [label or "0" for label in given] == [re.sub(pattern, "", a) for a in fitted]:
        return ""
    if set(given) != set(fitted) and (_are_positions(given) or _are_positions(fitted)):
        return ""
    changed = [(new, old) for new, old in zip(given, fitted, strict=False) if new != old]
    if not changed:
        return ""
    listed = ", ".join(f"{new!r} in place of {old!r}" for new, old in changed[:10])
    return (
        f"The columns of {name} were renamed or reordered since fit: it has {listed}. "
        "Select the columns in the order, and with the names, that fit saw."
    )


def _labels(data: Any) -> list[str] | None:
    """Return the data's column labels as text, or None if it has none."""
    names = column_names(data)
    return None if names is None else list(map(str, names))


def _are_positions(labels: Sequence[str]) -> bool:
    """Return whether the labels are just pandas' default 0, 1, 2, ..., which name nothing."""
    return all(label == str(position) for position, label in enumerate(labels))
