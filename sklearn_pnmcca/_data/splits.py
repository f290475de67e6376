"""The folds on which automatic settings are judged."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from .._runtime import warn

N_FOLDS = 4  # with three, exact fits from a few hundred rows are worse
ENOUGH_HELD_OUT = 500

Split = tuple[np.ndarray, np.ndarray]


@dataclass
class Splitter:
    """The user's `cv`, with what `fit` was given for it."""

    cv: Any
    n_rows: int
    groups: np.ndarray | None = None
    labels: Any = None  # for a stratified splitter
    row_numbers: np.ndarray | None = None  # of the table's rows among those, if it lacks some

    def groups_at(self, positions: np.ndarray) -> np.ndarray | None:
        return None if self.groups is None else self.groups[self._numbers(positions)]

    def split(self, positions: np.ndarray, units: np.ndarray, min_rows: int) -> list[Split]:
        """Folds of the rows at these positions, as indices into them; none if they are too few.

        The held-out rows of each come in random order.
        """
        rng = np.random.default_rng(0)
        if isinstance(self.cv, list) and not self.cv:
            return []
        if self.cv is None or isinstance(self.cv, Integral):
            masks = self._shuffled(units, min_rows, rng)
        else:
            masks = self._given(positions, min_rows)
        return [(np.flatnonzero(a), rng.permutation(np.flatnonzero(b))) for a, b in masks]

    def _numbers(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.row_numbers is None else self.row_numbers[positions]

    def _shuffled(self, units: np.ndarray, min_rows: int, rng: np.random.Generator) -> list[Split]:
        count = min(self.cv or N_FOLDS, units.max() + 1, len(units) // min_rows)
        if self.cv is not None and count < self.cv:
            raise ValueError(
                f"cv={self.cv} asks for more folds than {len(units)} paired rows in "
                f"{units.max() + 1} independent group(s) can fill. Lower cv."
            )
        if self.groups is not None and not units.any():
            warn(
                "All rows are in one group, so none can be held out, and automatic settings keep "
                "their first guess. Pass more groups, or leave `groups` out."
            )
        fold = rng.permutation(units.max() + 1)[units] % max(count, 1)
        if self.cv is None:  # on a long table, fewer folds than would cover it
            count = min(count, 1 + np.searchsorted(np.bincount(fold).cumsum(), ENOUGH_HELD_OUT))
        masks = [(fold != each, fold == each) for each in range(count)]
        return [(train, test) for train, test in masks if train.sum() >= min_rows]

    def _given(self, positions: np.ndarray, min_rows: int) -> list[Split]:
        masks = []
        for parts in check_cv(self.cv).split(np.zeros((self.n_rows, 1)), self.labels, self.groups):
            chosen = np.zeros((2, self.n_rows), dtype=bool)
            try:
                chosen[0, parts[0]] = chosen[1, parts[1]] = True
            except IndexError as error:
                raise ValueError(f"cv does not fit the {self.n_rows} rows: {error}.") from error
            train, test = chosen[:, self._numbers(positions)]
            if train.sum() >= min_rows and test.sum() > 1:
                masks.append((train, test))
        if not masks:
            raise ValueError(
                f"cv gives no fold with {min_rows} paired rows to train on and 2 to match. "
                "Use larger folds."
            )
        return masks
