"""What the reproductions of the paper share: options, resumable trials and pictures."""

import argparse
import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from _common import show
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from sklearn_pnmcca import PostNonlinearCCA

RESULTS = Path(__file__).parent / "results"
NETWORK_NAMES = {"relu": "ReLU network", "spline": "Spline network"}
QUICK_ITERATIONS = 3


def option_parser(description: str, trials: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--trials", type=int, default=trials, help="seeds per setting")
    parser.add_argument(
        "--quick", action="store_true", help="one trial of a few short fits, saved apart"
    )
    parser.add_argument("--fresh", action="store_true", help="discard the saved trials first")
    return parser


def figure_parser(description: str, trials: int) -> argparse.ArgumentParser:
    parser = option_parser(description, trials)
    parser.add_argument("--networks", nargs="+", choices=NETWORK_NAMES, default=[*NETWORK_NAMES])
    parser.add_argument("--output", type=Path, default=RESULTS, help="the picture's folder")
    return parser


def grid(**axes: Iterable[Any]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def run_trials(
    name: str,
    trial: Callable[..., dict[str, Any]],
    settings: Sequence[dict[str, Any]],
    options: argparse.Namespace,
) -> pd.DataFrame:
    """One row per setting and seed. Each is saved as it ends, and is not run again."""
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"{name}{'_quick' * options.quick}.jsonl"
    if options.fresh:
        path.unlink(missing_ok=True)
    path.touch()
    saved = {_key(case): result for case, result in map(json.loads, path.read_text().splitlines())}
    seeds = range(1 if options.quick else options.trials)
    cases = [{"seed": seed, **setting} for seed in seeds for setting in settings]
    for case in tqdm([case for case in cases if _key(case) not in saved], desc=name):
        saved[_key(case)] = trial(**case, quick=options.quick)
        with path.open("a") as file:
            print(json.dumps([case, saved[_key(case)]]), file=file)
    return pd.DataFrame([case | saved[_key(case)] for case in cases])


def _key(case: dict[str, Any]) -> str:
    return json.dumps(case, sort_keys=True)


def fit_model(
    X: Any, views: Any, n_components: int, seed: int, quick: bool, **params: Any
) -> PostNonlinearCCA:
    """A fit with default settings, or a cut-short one in quick mode."""
    model = PostNonlinearCCA(n_components, views=views, random_state=seed, **params)
    with warnings.catch_warnings():
        if quick:
            model.set_params(max_iter=QUICK_ITERATIONS)
            warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(X)


def show_frame(title: str, frame: pd.DataFrame) -> None:
    frame = frame.reset_index()
    show(title, [str(name) for name in frame.columns], frame.astype(object).to_numpy())


def log_ticks(ax: Axes, values: Iterable[int], label: str) -> None:
    """A logarithmic x axis that names exactly the values that were run."""
    values = sorted(set(values))
    ax.set(xscale="log", xlabel=label)
    ax.set_xticks(values, map(str, values))
    ax.set_xticks([], minor=True)
    ax.grid(alpha=0.25)


def save_picture(figure: Figure, name: str, options: argparse.Namespace) -> None:
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / f"paper_{name}{'_quick' * options.quick}.png"
    figure.savefig(path, dpi=100)
    print(f"\nSaved {path}")
