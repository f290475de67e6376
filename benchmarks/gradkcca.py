"""GradKCCA on seven planted relations: accuracy, and time beside kernel CCA."""

import argparse
import tracemalloc
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from _common import show, timed

from sklearn_pnmcca import GradKCCA
from sklearn_pnmcca._gradkcca.preimage import kernel_cca, preimages
from sklearn_pnmcca._gradkcca.settings import settings_by_view

TEST_ROWS = 2000
SEEDS = range(10)
BASELINE_ROWS = 500


class Task(NamedTuple):
    n_rows: int
    width: int
    relation: Any
    settings: dict[str, Any]


def of_sum(function):
    return lambda X: function(X[:, 0] + X[:, 1])


def bump(X):
    return np.exp(-0.2 * ((X - [1, -1, 0, 0, 0]) ** 2).sum(axis=1))


SQUARE = {"degree": (2, 1), "coef0": 0}
TASKS = {
    "linear": Task(1000, 20, of_sum(np.positive), {"kernel": "linear"}),
    "quadratic": Task(1000, 20, of_sum(np.square), SQUARE),
    "cubic": Task(1000, 20, of_sum(lambda z: z**3), {"degree": (3, 1), "coef0": 0}),
    "bump": Task(1000, 5, bump, {"kernel": ("rbf", "linear"), "gamma": 0.2}),
    "exp": Task(1000, 10, of_sum(lambda z: np.exp(z / 2)), {"kernel": "rbf", "gamma": 0.01}),
    "large": Task(20_000, 100, of_sum(np.square), SQUARE),
    "wide": Task(500, 200, of_sum(np.square), {**SQUARE, "n_nonzero": 5}),
}


def draw(task: Task, seed: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Training and test views, in which y0 + y1 is the relation plus noise of 0.1."""
    rng, n_rows = np.random.default_rng(seed), task.n_rows + TEST_ROWS
    X, Y = rng.standard_normal((2, n_rows, task.width))
    signal = task.relation(X)
    signal = (signal - signal.mean()) / signal.std() + 0.1 * rng.standard_normal(n_rows)
    Y[:, 0], Y[:, 1] = (signal + Y[:, 0]) / 2, (signal - Y[:, 0]) / 2
    return [X[: task.n_rows], Y[: task.n_rows]], [X[task.n_rows :], Y[task.n_rows :]]


def correlation(scores) -> float:
    return float(np.corrcoef(*map(np.ravel, scores))[0, 1])


def found(model: GradKCCA) -> bool:
    weights = model.x_weights_[:, 0], model.y_weights_[:, 0]
    return all(set(np.argsort(-np.abs(each))[:2]) == {0, 1} for each in weights)


def accuracy() -> None:
    rows = []
    for name, task in TASKS.items():
        matched, default = [], []
        for seed in SEEDS:
            train, test = draw(task, seed)
            sparsity = {"n_nonzero": task.settings.get("n_nonzero")}
            for results, settings in ((matched, task.settings), (default, sparsity)):
                model = GradKCCA(random_state=seed, **settings).fit(*train)
                results.append((model.correlations(*test)[0], found(model)))
        row = [name, task.n_rows, task.width]
        for results in (matched, default):
            scores, hits = np.transpose(results)
            row += [round(scores.mean(), 3), round(scores.min(), 3), int(hits.sum())]
        rows.append(row)
    headers = ["task", "rows", "width", "mean", "worst", "found", "default", "worst", "found"]
    show("Held-out correlation, with matched settings and with the default kernel", headers, rows)


def baseline_scores(task: Task, train, test) -> tuple[float, float]:
    """The held-out correlation of exact kernel CCA, and of its pre-images."""
    views, new_rows = [], []
    pairs = settings_by_view(GradKCCA(**task.settings).get_params())
    for old, new, each in zip(train, test, pairs, strict=True):
        views.append(each.view((old - old.mean(axis=0)) / old.std(axis=0)))
        new_rows.append((new - old.mean(axis=0)) / old.std(axis=0))
    duals = kernel_cca([view.kernel.gram(view.rows) for view in views])
    exact, nearest = [], []
    for view, new, dual, point in zip(views, new_rows, duals, preimages(views), strict=True):
        exact.append(view.kernel.gram(new, view.rows) @ dual)
        nearest.append(view.kernel.gram(new, point))
    return abs(correlation(exact)), abs(correlation(nearest))


def baselines() -> None:
    rows = []
    for name, task in list(TASKS.items())[:5]:
        results = []
        for seed in SEEDS:
            train, test = draw(task._replace(n_rows=BASELINE_ROWS), seed)
            fits = [
                GradKCCA(init=init, random_state=seed, **task.settings).fit(*train)
                for init in ("preimage", "screen")
            ]
            ours = [model.correlations(*test)[0] for model in fits]
            results.append([*baseline_scores(task, train, test), *ours])
        rows.append([name, *np.mean(results, axis=0).round(3)])
    headers = ["task", "kernel CCA", "its pre-image", 'init="preimage"', 'init="screen"']
    show(f"Mean held-out correlation from {BASELINE_ROWS} rows", headers, rows)


def beside_kernel_cca() -> None:
    from cca_zoo.nonparametric import KCCA

    task = TASKS["quadratic"]._replace(n_rows=2000)
    train, test = draw(task, seed=0)
    peer = KCCA(kernel="poly", degree=[2, 1], coef0=0)
    slowest, _ = timed(partial(peer.fit, train))
    rows = [["cca-zoo KCCA, matched", 1e3 * slowest, 1, correlation(peer.transform(test))]]
    for name, settings in (("matched", task.settings), ("default", {})):
        seconds, model = timed(partial(GradKCCA(random_state=0, **settings).fit, *train), repeats=9)
        speed_up = round(slowest / seconds)
        rows.append([f"GradKCCA, {name}", 1e3 * seconds, speed_up, model.correlations(*test)[0]])
    show("The quadratic task with 2000 rows", ["method", "ms", "speed-up", "held-out"], rows)


def growth() -> None:
    rows = []
    for n_rows in (20_000, 50_000, 100_000, 200_000):
        train, _ = draw(TASKS["large"]._replace(n_rows=n_rows), seed=0)
        fit = partial(GradKCCA(random_state=0, **SQUARE).fit, *train)
        seconds, _ = timed(fit, repeats=3)
        tracemalloc.start()
        fit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        size = sum(view.nbytes for view in train)
        rows.append([n_rows, round(seconds, 2), round(peak / 2**20), round(peak / size, 1)])
    show("The large task by rows", ["rows", "seconds", "peak MiB", "peak / data"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "speed"])
    arguments = parser.parse_args()
    if arguments.only != "speed":
        accuracy()
        baselines()
    if arguments.only != "accuracy":
        beside_kernel_cca()
        growth()


if __name__ == "__main__":
    main()
