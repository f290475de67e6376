"""Choosing settings, and a way to complete rows, when the table has gaps."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from ..._input.marginals import Marginal
from ..._runtime import Tick
from .completion import Completion
from .curves import SplineCurves
from .placement import Placement
from .selection import Options, choose_settings
from .task import Settings, Task

# From rows and the index of the first, the complete rows to train on.
Completer = Callable[[np.ndarray, int], np.ndarray]

EM_ROUNDS, EM_STEPS = 6, 3
ENOUGH_ROWS, ENOUGH_PER_COLUMN = 100, 5
EXACT = 0.01


def keep_complete(rows: np.ndarray, start: int = 0) -> np.ndarray:
    return rows[~np.isnan(rows).any(axis=1)]


def choose_with_gaps(
    task: Task, sample: np.ndarray, is_whole: bool, options: Options, tick: Tick
) -> tuple[Task, Settings, Tensor, Completer]:
    """Alternate between filling the gaps and fitting the curves.

    `is_whole` says that the sample is the whole table.
    """
    rows, complete = sample[~np.isnan(sample).all(axis=1)], keep_complete(sample)
    wanted = max(ENOUGH_ROWS, ENOUGH_PER_COLUMN * rows.shape[1])
    has_enough = len(complete) >= min(0.9 * len(rows), wanted)
    could_suffice = len(complete) >= wanted and np.array_equal(
        np.ptp(complete, axis=0) == 0, task.placement.is_constant
    )
    filled = complete
    if not has_enough:
        filled = Completion.fit(_normal_scores(task, rows), rows, None).complete(rows)
    for round_ in range(EM_ROUNDS):
        # Filled rows favour the curves that filled them, so complete rows choose if they can.
        if round_ == 0 or (not has_enough and round_ == EM_ROUNDS // 2):
            settings, start = choose_settings(task, filled, options, tick)
        ramps, point = task.fit(filled, settings, start, EM_STEPS if round_ else None)
        start = point.log_heights
        if round_ == 0 and could_suffice and point.solution.errors[-1] < EXACT:
            # Here a filled cell would absorb the curves' error in its row and hold it in place.
            if is_whole:  # knots past the complete rows would pass guesses off as fitted
                task = replace(task, placement=Placement(list(map(Marginal.of, complete.T))))
                start = task.prior(settings.but(size=start.shape[1], prior="normal"))
                start = task.fit(complete, settings, start)[1].log_heights
            return task, settings, start, keep_complete
        curves = task.standardised_curves(ramps, point)
        completion = Completion.fit(curves, rows, task.standardised_covariance(ramps, point))
        tick()
        if len(complete) >= 0.99 * len(rows):
            break
        filled = completion.complete(rows)
    return task, settings, start, completion.complete


def _normal_scores(task: Task, rows: np.ndarray) -> SplineCurves:
    size = min(16, task.placement.most_units)
    basis, log_heights = task.placement.basis(size), task.placement.prior(size, "normal")
    columns = np.ma.masked_invalid(basis.evaluate(np.exp(log_heights), rows))
    inverse_scale = (1 / columns.std(axis=0)).filled(0.0) * ~task.placement.is_constant
    return SplineCurves.of(basis, log_heights, columns.mean(axis=0).filled(0.0), inverse_scale)
