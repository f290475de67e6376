"""What the benchmark scripts share: tasks, data sets, clocks and tables."""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations, cycle
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.cluster import SpectralClustering
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.utils import Bunch
from tabulate import tabulate

from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import clustering_accuracy

TEST_ROWS = 1000


def split_task(n_train: int, seed: int, **options: Any) -> tuple[Bunch, Bunch]:
    """Training rows and fresh test rows of one task; the reference mixing unless stated."""
    options = {"mixing": "reference", **options}
    task = make_post_nonlinear(n_train + TEST_ROWS, random_state=seed, **options)
    train, test = (
        Bunch(
            data=task.data[rows],
            shared=task.shared[rows],
            mixed=task.mixed[rows],
            private=[part[rows] for part in task.private],
            views=task.views,
        )
        for rows in (slice(n_train), slice(n_train, None))
    )
    return train, test


def skewed(columns: np.ndarray) -> np.ndarray:
    """The columns, each bent by one of four rising curves."""
    bends = cycle([np.exp, np.tanh, lambda z: np.exp(z / 2), lambda z: z + z**3 / 4])
    return np.column_stack([bend(column) for column, bend in zip(columns.T, bends, strict=False)])


def factor_table(
    rng: np.random.Generator, n_rows: int, widths: Sequence[int], count: int, noise: float
) -> np.ndarray:
    """Skewed views that share `count` equally strong normal factors."""
    mixings = [np.linalg.qr(rng.normal(size=(w, count)))[0].T * w**0.5 for w in widths]
    signal = rng.normal(size=(n_rows, count)) @ np.hstack(mixings) / max(count, 1) ** 0.5
    return skewed(signal + noise * rng.normal(size=signal.shape))


def load_table(folder: Path, name: str) -> Bunch:
    """One of the public data sets; see README.rst here for the format."""
    if name == "cancer":
        X, labels = load_breast_cancer(return_X_y=True)
        table = Bunch(X=X[:, :20], views=[10, 10], labels=labels)
    elif name == "halves":
        halves = [half.reshape(len(half), -1) for half in np.dsplit(load_digits().images, 2)]
        halves = [half[:, np.ptp(half, axis=0) > 0] for half in halves]
        table = Bunch(X=np.hstack(halves), views=[half.shape[1] for half in halves])
        table.labels = load_digits().target
    else:
        with np.load(folder / f"{name}.npz") as file:
            table = Bunch(**file)
    table.X, table.views = table.X.astype(float), list(map(int, table.views))
    table.setdefault("fold", np.random.default_rng(0).permutation(len(table.X)) % 5)
    # A short table needs every fold for a steady figure, and a very wide one can afford only one.
    n_folds = 5 if len(table.X) < 100 else 1 if table.X.shape[1] > 600 else 3
    table.splits = [(table.fold != fold, table.fold == fold) for fold in range(n_folds)]
    return table


def with_medians(X: np.ndarray) -> np.ndarray:
    """For peers that take no gaps."""
    return np.where(np.isnan(X), np.nanmedian(X, axis=0), X)


def split_views(X: np.ndarray, widths: Sequence[int]) -> list[np.ndarray]:
    return np.split(X, np.cumsum(widths)[:-1], axis=1)


def mismatch(embeddings: Sequence[np.ndarray]) -> float:
    """The percentage of other rows that lie nearer to a row, across views, than its true match.

    It is taken on the first 1000 rows, with each component weighted by its reliability.
    """
    found = []
    for first, second in combinations(embeddings, 2):
        r = np.array([np.corrcoef(*two)[0, 1] for two in zip(first.T, second.T, strict=True)])
        r = np.nan_to_num(r).clip(0.01, 0.999)
        distances = cdist(first[:TEST_ROWS], second[:TEST_ROWS], w=r / (1 - r**2))
        ranks = [rankdata(distances, axis=axis).diagonal() for axis in (0, 1)]
        found.append((np.mean(ranks) - 1) / (len(distances) - 1))
    return 100 * float(np.mean(found))


def digit_accuracy(features: np.ndarray, labels: np.ndarray, test: np.ndarray) -> float:
    """Cluster all rows and score the test rows."""
    clusterer = SpectralClustering(10, affinity="nearest_neighbors", n_neighbors=10, random_state=0)
    return clustering_accuracy(labels[test], clusterer.fit_predict(features)[test])


def timed(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median wall time in seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def show(title: str, headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table that can be pasted into the manual."""
    print(f"\n{title}\n\n{tabulate(rows, headers, tablefmt='rst', floatfmt='.4g')}", flush=True)


def with_gaps(X: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A copy with about this share of its cells missing at random."""
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a function where no earlier work has raised the peak memory or warmed a cache."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def memory_mib(field: str) -> float:
    """A figure from Linux's account of this process: VmHWM is its peak, RssAnon its own pages."""
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def run_sections(description: str, sections: dict[str, Callable[[], None]]) -> None:
    """Run the sections named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    for name in parser.parse_args().only:
        sections[name]()
