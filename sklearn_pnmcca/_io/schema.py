"""The columns that `fit` saw, which every later call must have."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from .._linalg import view_slices
from .containers import column_label, column_names, n_columns
from .views import resolve_views


@dataclass(frozen=True)
class Schema:
    """Its fields are plain containers, so that `vars` of it can be saved."""

    views: list[list[int]]  # each view's positions in X; those of y follow X's
    y_is_view: bool
    x_labels: list[str] | None = None  # column labels of any type, as text
    y_labels: list[str] | None = None

    @classmethod
    def of(cls, views: Any, X: Any, y: Any) -> Self:
        """From an estimator's `views`, and X and y as `as_columns` gives them."""
        if views is not None:
            return cls(resolve_views(views, X), False, _labels(X))
        spans = view_slices([n_columns(X), n_columns(y)])
        return cls([list(range(s.start, s.stop)) for s in spans], True, _labels(X), _labels(y))

    @property
    def widths(self) -> list[int]:
        return [len(columns) for columns in self.views]

    def view_labels(self, view: int) -> list[str] | None:
        if self._is_y(view):
            return self.y_labels
        return self.x_labels and [self.x_labels[column] for column in self.views[view]]

    def names(self, view: int) -> list[str]:
        """A view's column names; x0, x1, ... or y0, y1, ... if it has none."""
        owner, positions, named = self._locate(view)
        return [named[i] if named else f"{owner.lower()}{i}" for i in positions]

    def describe_columns(self) -> list[str]:
        """How a message names each used column, in view order."""
        located = map(self._locate, range(len(self.views)))
        return [column_label(named, i, owner) for owner, view, named in located for i in view]

    def _is_y(self, view: int) -> bool:
        return self.y_is_view and view == 1

    def _locate(self, view: int) -> tuple[str, Sequence[int], list[str] | None]:
        """The argument that holds a view, its positions there, and that argument's names."""
        owner, labels = ("y", self.y_labels) if self._is_y(view) else ("X", self.x_labels)
        positions = range(self.widths[view]) if self._is_y(view) else self.views[view]
        return owner, positions, None if labels is None or _are_positions(labels) else labels


def describe_mismatch(
    fitted: Sequence[str] | None, data: Any, name: str, *, unstacked: bool = False
) -> str:
    """What is wrong with the column labels of `data`; empty if nothing is.

    With `unstacked`, they may also be as they were before `stack_views` gave them a prefix.
    """
    given = _labels(data)
    if fitted is None or given is None:
        return ""
    if unstacked and [label or "0" for label in given] == [_unprefixed(each) for each in fitted]:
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


def _unprefixed(label: str) -> str:
    return re.sub(r"^view\d+_", "", label)


def _labels(data: Any) -> list[str] | None:
    names = column_names(data)
    return None if names is None else list(map(str, names))


def _are_positions(labels: Sequence[str]) -> bool:
    """pandas' default 0, 1, 2, ... name nothing."""
    return all(label == str(position) for position, label in enumerate(labels))
