"""Minimising a smooth convex function whose curvature is roughly known."""

from collections.abc import Callable

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the value and the gradient


def minimise(
    objective: Objective,
    precondition: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    most_calls: int,
    least_gain: float,
) -> np.ndarray:
    """Run L-BFGS from the given inverse Hessian, which SciPy's version cannot be told.

    It stops once a further step would lower the value by less than `least_gain`.
    """
    point, (value, gradient) = start, objective(start)
    history: list[tuple[np.ndarray, np.ndarray]] = []
    step = -precondition(gradient)
    for _ in range(most_calls - 1):
        if (promised := -gradient @ step) < 2 * least_gain:
            break
        new_value, new_gradient = objective(point + step)
        if (change := new_gradient - gradient) @ step > 0:
            history.append((step, change))
        if new_value < value:
            point, value, gradient = point + step, new_value, new_gradient
            # The curvature along the last step says how far the given one is off as a whole.
            gain = step @ change / (change @ precondition(change) + 1e-300)
            step = -_inverse_hessian_times(gradient, history, precondition, gain)
        else:  # the least of the parabola along the step
            step = step * max(0.1, promised / (2 * (new_value - value + promised)))
    return point


def _inverse_hessian_times(
    vector: np.ndarray,
    history: list[tuple[np.ndarray, np.ndarray]],
    precondition: Callable[[np.ndarray], np.ndarray],
    gain: float,
) -> np.ndarray:
    """Apply the BFGS updates for the past steps and their changes of the gradient."""
    if not history:
        return gain * precondition(vector)
    step, change = history[-1]
    along = step @ vector / (step @ change)
    inner = _inverse_hessian_times(vector - along * change, history[:-1], precondition, gain)
    return inner + (along - change @ inner / (step @ change)) * step
