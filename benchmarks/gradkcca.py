"""GradKCCA on seven planted relations and on public tables, and its time beside kernel CCA."""

import argparse
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from _common import load_table, show, timed

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca._gradkcca.preimage import kernel_cca, preimages
from sklearn_pnmcca._gradkcca.settings import settings_by_view

TEST_ROWS = 2000
SEEDS = range(10)
BASELINE_ROWS = 500
TABLES = ("cancer", "cite_seq", "infant_gut", "river_quality", "snareseq", "tcga", "tecator")


class Task(NamedTuple):
    n_rows: int
    width: int
    relation: Any
    settings: dict[str, Any]


def of_sum(function):
    return lambda X: function(X[:, 0] + X[:, 1])


def bump(X):
    return np.exp(-0.2 * ((X - [1, -1, 0, 0, 0]) ** 2).sum(axis=1))


SQUARE = {"degree": (2, 1), "coef0": 0, "shrinkage": 0}
TASKS = {
    "linear": Task(1000, 20, of_sum(np.positive), {"kernel": "linear", "shrinkage": 0}),
    "quadratic": Task(1000, 20, of_sum(np.square), SQUARE),
    "cubic": Task(1000, 20, of_sum(lambda z: z**3), {**SQUARE, "degree": (3, 1)}),
    "bump": Task(1000, 5, bump, {"kernel": ("rbf", "linear"), "gamma": 0.2, "shrinkage": 0}),
    "exp": Task(
        1000, 10, of_sum(lambda z: np.exp(z / 2)), {"kernel": "rbf", "gamma": 0.01, "shrinkage": 0}
    ),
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


def planted() -> None:
    rows = []
    for name, task in TASKS.items():
        sparsity, results = {"n_nonzero": task.settings.get("n_nonzero")}, []
        for seed in SEEDS:
            train, test = draw(task, seed)
            results.append([])
            for settings in task.settings, sparsity:
                fit = partial(GradKCCA(random_state=seed, **settings).fit, *train)
                seconds, model = timed(fit, repeats=3)
                results[-1].append((model.correlations(*test)[0], seconds, found(model)))
        scores, seconds, hits = np.transpose(results)
        slowdown = seconds[1] / seconds[0]
        accuracy = np.round([*scores.mean(axis=1), scores[1].min()], 3)
        rows.append([name, *accuracy, *np.round([slowdown.mean(), slowdown.max()], 1), hits.mean()])
    headers = ["task", "matched", "default", "worst", "its time", "most", "found"]
    show("Held-out correlation, and time as a multiple of the matched fit's", headers, rows)


def unrelated() -> None:
    rows = []
    for name in ("bump", "linear", "wide"):
        task, results = TASKS[name], []
        for seed in SEEDS:
            views = np.random.default_rng(seed).normal(
                size=(2, task.n_rows + TEST_ROWS, task.width)
            )
            model = GradKCCA(n_nonzero=task.settings.get("n_nonzero"))
            model.set_params(random_state=seed).fit(*views[:, : task.n_rows])
            results.append(
                (model.correlations_[0], model.correlations(*views[:, task.n_rows :])[0])
            )
        training, held_out = np.transpose(results)
        rows.append([task.n_rows, task.width, training.mean(), held_out.mean(), held_out.max()])
    show("Unrelated views", ["rows", "width", "training", "held-out", "most"], rows)


def public_tables(folder: Path) -> None:
    models = {
        "default": GradKCCA(2),
        "linear": GradKCCA(2, kernel="linear"),
        "PostNonlinearCCA": PostNonlinearCCA(2),
    }
    rows = []
    for name in TABLES:
        table = load_table(folder, name)
        rows.append([name])
        for model in models.values():
            model.set_params(views=table.views, random_state=0)
            held_out = [
                model.fit(table.X[table.fold != fold]).correlations(table.X[table.fold == fold])
                for fold in range(3)
            ]
            rows[-1].append(round(np.mean(held_out), 2))
    show("Mean held-out correlation of two components", ["table", *models], rows)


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
    parser.add_argument("--data", type=Path, help="the folder of .npz tables")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for section in planted, unrelated, baselines, beside_kernel_cca, growth:
        section()
    if arguments.data:
        public_tables(arguments.data)


if __name__ == "__main__":
    main()
