"""This module minimises a smooth convex function whose Hessian is roughly known."""

from collections.abc import Callable

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]  # gives the value and the gradient


def minimise(
    objective: Objective,
    precondition: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    most_calls: int,
    least_gain: float,
) -> np.ndarray:
    """Return the minimiser of `objective`, found by preconditioned L-BFGS.

    `precondition` multiplies by an approximate inverse Hessian, which SciPy's L-BFGS cannot be
    given. The search stops after `most_calls` evaluations of `objective`, or once the next step is
    predicted to lower the value by less than `least_gain`.
    """
    point, (value, gradient) = start, objective(start)
    history: list[tuple[np.ndarray, np.ndarray]] = []
    step = -precondition(gradient)
    for _ in range(most_calls - 1):
        if (decrement := -gradient @ step) < 2 * least_gain:
            break
        new_value, new_gradient = objective(point + step)
        if (change := new_gradient - gradient) @ step > 0:
            history.append((step, change))
        if new_value < value:
            point, value, gradient = point + step, new_value, new_gradient
            # The preconditioner may be off by a common factor, which the last step estimates.
            gain = step @ change / (change @ precondition(change) + 1e-300)
            step = -_inverse_hessian_times(gradient, history, precondition, gain)
        else:  # Backtrack to the minimum of a parabola fitted along the step.
            step = step * max(0.1, decrement / (2 * (new_value - value + decrement)))
    return point


def _inverse_hessian_times(
    vector: np.ndarray,
    history: list[tuple[np.ndarray, np.ndarray]],
    precondition: Callable[[np.ndarray], np.ndarray],
    gain: float,
) -> np.ndarray:
    """Multiply `vector` by the L-BFGS estimate of the inverse Hessian.

    The estimate is `gain` times the preconditioner, with a BFGS update for each pair in `history`
    of a step and the change in the gradient over it.
    """
    if not history:
        return gain * precondition(vector)
    step, change = history[-1]
    along = step @ vector / (step @ change)
    inner = _inverse_hessian_times(vector - along * change, history[:-1], precondition, gain)
    return inner + (along - change @ inner / (step @ change)) * step
