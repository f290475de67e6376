"""The columns that `fit` saw, which every later call must have."""

import re
from collections.abc import Sequence
from dataclasses import field
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from .._persistence import saved
from .._runtime import warn
from .categories import Levels, categorical_columns, covariate_levels
from .containers import column_label, column_names, n_columns
from .views import resolve_covariates, resolve_views, select, view_labels, view_names


@saved
class Schema:
    n_inputs: int  # the columns of X
    views: list[list[int]]  # each view's positions in X; those of y follow X's
    y_is_view: bool
    x_labels: list[str] | None = None  # column labels of any type, as text
    y_labels: list[str] | None = None
    given_names: list[str] | None = None  # of the views
    covariates: list[int] = field(default_factory=list)  # their positions in X
    x_levels: Levels = field(default_factory=dict)  # of covariates and of ordered categories
    y_levels: Levels = field(default_factory=dict)

    @classmethod
    def of(cls, views: Any, X: Any, y: Any, covariates: Any = None) -> Self:
        """From an estimator's parameters, and X and y as `as_columns` gives them."""
        adjusted = resolve_covariates(covariates, X)
        if views is None:
            in_x = [column for column in range(n_columns(X)) if column not in adjusted]
            if not in_x:
                raise ValueError("Every column of X is a covariate, so the first view is empty.")
            resolved = [in_x, [n_columns(X) + column for column in range(n_columns(y))]]
        else:
            resolved = resolve_views(views, X, adjusted)
            in_x = list(chain(*resolved))
        return cls(
            n_columns(X),
            resolved,
            views is None,
            _labels(X),
            _labels(y),
            view_names(views),
            adjusted,
            _ordered_levels(X, in_x, "X") | covariate_levels(X, adjusted),
            {} if y is None else _ordered_levels(y, range(n_columns(y)), "y"),
        )

    @property
    def widths(self) -> list[int]:
        return [len(columns) for columns in self.views]

    @property
    def positions(self) -> np.ndarray:
        """Where each of the views' columns is in X and then y."""
        return np.concatenate(self.views)

    def input_order(self, with_y: bool = True) -> np.ndarray:
        """The views' columns, as they follow each other in X and then y."""
        order = np.argsort(self.positions, stable=True)
        return order[: self.widths[0]] if self.y_is_view and not with_y else order

    def as_input(self, cells: np.ndarray, with_y: bool) -> np.ndarray:
        """From view order to the columns of X, and then of y. Those in no view are NaN."""
        order = self.input_order(with_y)
        n_more = len(self.views[1]) if self.y_is_view and with_y else 0
        result = np.full((len(cells), self.n_inputs + n_more), np.nan)
        result[:, self.positions[order]] = cells[:, order]
        return result

    @cached_property
    def column_names(self) -> list[str]:
        """In view order."""
        return [name for view in range(len(self.views)) for name in self.names(view)]

    @property
    def input_names(self) -> list[str]:
        return self.x_labels or [f"x{i}" for i in range(self.n_inputs)]

    @property
    def view_names(self) -> list[str]:
        return self.given_names or [f"view{view}" for view in range(len(self.views))]

    @property
    def view_labels(self) -> list[str]:
        return view_labels(self.given_names, len(self.views))

    @property
    def n_levels(self) -> list[int | None]:
        """Per covariate; None for a number."""
        return [len(self.x_levels.get(column, ())) or None for column in self.covariates]

    def own_columns(self, view: int) -> tuple[list[str] | None, Levels]:
        """The labels and levels of a table of one view's columns and then the covariates."""
        owner, positions, _ = self._locate(view)
        sources = [(self.x_labels, self.x_levels), (self.y_labels, self.y_levels)]
        columns = [(*sources[owner == "y"], i) for i in positions]
        columns += [(*sources[0], i) for i in self.covariates]
        labels = [labels[i] for labels, _, i in columns if labels]
        levels = {new: levels[i] for new, (_, levels, i) in enumerate(columns) if i in levels}
        return labels if len(labels) == len(columns) else None, levels

    def names(self, view: int) -> list[str]:
        """A view's column names; x0, x1, ... or y0, y1, ... if it has none."""
        owner, positions, named = self._locate(view)
        return [named[i] if named else f"{owner.lower()}{i}" for i in positions]

    def describe_columns(self) -> list[str]:
        """How a message names each used column, in view order, and then each covariate."""
        located = [self._locate(view) for view in range(len(self.views))]
        located.append(("X", self.covariates, located[0][2]))
        return [column_label(named, i, owner) for owner, view, named in located for i in view]

    def selects(self, selector: Any, X: Any, subject: str) -> np.ndarray:
        """Which used columns, in view order, a selector picks. It may name views or y's too."""
        known = dict(zip(self.view_names, self.views, strict=True))
        if self.y_is_view:
            known |= {name: [i] for name, i in zip(self.names(1), self.views[1], strict=True)}
        in_both = set(self.x_labels or ()) & set(self.names(1) if self.y_is_view else ())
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
        """The argument that holds a view, its positions there, and that argument's names."""
        is_y = self.y_is_view and view == 1
        owner, labels = ("y", self.y_labels) if is_y else ("X", self.x_labels)
        positions = range(self.widths[view]) if is_y else self.views[view]
        return owner, positions, None if labels is None or _are_positions(labels) else labels


def _ordered_levels(data: Any, columns: Sequence[int], name: str) -> Levels:
    found = categorical_columns(data, columns)
    if unordered := [column for column, levels in found.items() if levels is None]:
        listed = "; ".join(column_label(column_names(data), i, name) for i in unordered[:10])
        warn(
            f"Categories with no order cannot be bent by a rising curve: {listed}. Any numbers "
            "in them are read as amounts. Give them an order, or a column per level with "
            "OneHotEncoder(sparse_output=False)."
        )
    return {column: levels for column, levels in found.items() if levels is not None}


def describe_mismatch(
    fitted: Sequence[str] | None, data: Any, name: str, *, prefix: str | None = None
) -> str:
    """What is wrong with the column labels of `data`; empty if nothing is.

    They may also be as they were before `stack_views` gave them this `prefix`, or its default one.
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
    names = column_names(data)
    return None if names is None else list(map(str, names))


def _are_positions(labels: Sequence[str]) -> bool:
    """pandas' default 0, 1, 2, ... name nothing."""
    return all(label == str(position) for position, label in enumerate(labels))
