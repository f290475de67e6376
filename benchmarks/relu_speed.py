"""The ReLU network's speed: a whole fit beside dense steps, and a step's cost by hidden size."""

import warnings

import numpy as np
from _common import show, split_task, timed
from _dense_baseline import seconds_per_step
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch

from sklearn_pnmcca import PostNonlinearCCA

N_ROWS = 1000
PAPER_STEPS = 10_000
TIMED_DENSE_STEPS = 200
HIDDEN_SIZES = (16, 256, 1024)
ROUNDS = 3


def fit(train: Bunch, **params: int) -> PostNonlinearCCA:
    model = PostNonlinearCCA(2, views=train.views, network="relu", random_state=0, **params)
    return model.fit(train.data)


def step_seconds(train: Bunch, hidden_size: int) -> float:
    """The median over a few iterations, with the slack update's share."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = fit(train, hidden_size=hidden_size, max_iter=5)
    return np.median(model.history_[:, "dur"]) / model.inner_iter


def main() -> None:
    train, test = split_task(N_ROWS, seed=0)
    # Sizes take turns, so that a busy moment does not fall on one. The median drops the warm-up.
    rounds = [[step_seconds(train, size) for size in HIDDEN_SIZES] for _ in range(ROUNDS)]
    steps = np.median(rounds, axis=0)
    show(
        f"One step on {N_ROWS} rows",
        ["R", "ms", f"Ratio to R = {HIDDEN_SIZES[0]}"],
        zip(HIDDEN_SIZES, 1000 * steps, steps / steps[0], strict=True),
    )

    seconds, model = timed(lambda: fit(train, hidden_size=256), repeats=3)
    dense = PAPER_STEPS * seconds_per_step(train.data, train.views, 2, 256, TIMED_DENSE_STEPS)
    show(
        f"A whole fit at R = 256, which reached {-model.score(test.data, test.shared):.3f}",
        ["Fit", "Steps", "Seconds", "Ratio"],
        [
            ["Default, with the look-up", model.n_iter_ * model.inner_iter, seconds, 1],
            [f"Dense, from {TIMED_DENSE_STEPS} timed steps", PAPER_STEPS, dense, dense / seconds],
        ],
    )


if __name__ == "__main__":
    main()
