"""Fig. 3 of Lyu and Fu: spectral clustering of each view of the digits, by hidden size R."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _common import digit_accuracy, load_table, split_views
from _paper import (
    NETWORK_NAMES,
    figure_parser,
    fit_model,
    grid,
    log_ticks,
    run_trials,
    save_picture,
    show_frame,
)
from matplotlib.figure import Figure
from sklearn.utils import Bunch

from sklearn_pnmcca.datasets import fetch_multiview_digits

VIEW_NAMES = ("Fourier", "Karhunen-Loève", "Zernike")
HIDDEN_SIZES = (64, 128, 256, 512)
N_FOLDS = 5
N_COMPONENTS = 10


def load_digits(folder: Path | None) -> Bunch:
    if folder is not None:
        return load_table(folder, "digits")
    digits = fetch_multiview_digits()
    fold = np.arange(len(digits.data)) % N_FOLDS
    return Bunch(X=digits.data, views=digits.views, labels=digits.target, fold=fold)


def trial(digits: Bunch, network: str, hidden_size: int, seed: int, quick: bool) -> dict:
    """Test on one fold and set the next aside, which leaves the paper's 1200 training rows."""
    test = digits.fold == seed % N_FOLDS
    train = ~test & (digits.fold != (seed + 1) % N_FOLDS)
    if network == "raw":
        features = {"raw": split_views(digits.X, digits.views)}
    else:
        params = {"network": network, "hidden_size": hidden_size}
        model = fit_model(digits.X[train], digits.views, N_COMPONENTS, seed, quick, **params)
        features = {
            "undistorted": split_views(model.undistort(digits.X), digits.views),
            "embedding": model.transform_views(digits.X),
        }
    return {
        "accuracies": [
            {"features": kind, "view": name, "accuracy": digit_accuracy(view, digits.labels, test)}
            for kind, views in features.items()
            for name, view in zip(VIEW_NAMES, views, strict=True)
        ]
    }


def draw(results: pd.DataFrame) -> Figure:
    figure = Figure((11, 4), layout="constrained")
    axes = figure.subplots(1, len(VIEW_NAMES), sharey=True)
    for name, ax in zip(VIEW_NAMES, axes, strict=True):
        of_view = results[results.view == name]
        is_raw = of_view.network == "raw"
        ax.axhline(of_view[is_raw].accuracy.mean(), color="k", linestyle=":", label="Raw features")
        for (network, kind), fits in of_view[~is_raw].groupby(["network", "features"]):
            ax.plot(
                fits.groupby("hidden_size").accuracy.mean(),
                "o-" if kind == "embedding" else "s--",
                color=f"C{list(NETWORK_NAMES).index(network)}",
                label=f"{NETWORK_NAMES[network]}, {kind}",
            )
        ax.set_title(name)
        log_ticks(ax, of_view[~is_raw].hidden_size, "Hidden size R")
    axes[0].set_ylabel("Clustering accuracy on test rows")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def main() -> None:
    parser = figure_parser(__doc__, trials=N_FOLDS)
    parser.add_argument("--data", type=Path, help="the folder of digits.npz; else use OpenML")
    options = parser.parse_args()
    sizes = HIDDEN_SIZES[:1] if options.quick else HIDDEN_SIZES
    settings = [
        {"network": "raw", "hidden_size": 0},
        *grid(network=options.networks, hidden_size=sizes),
    ]
    trials = run_trials("figure_3", partial(trial, load_digits(options.data)), settings, options)
    results = pd.DataFrame(
        fit | accuracy for fit in trials.to_dict("records") for accuracy in fit["accuracies"]
    )
    table = results.pivot_table("accuracy", ["network", "features", "hidden_size"], "view")
    show_frame(f"Mean accuracy over {results.seed.nunique()} split(s)", table)
    save_picture(draw(results), "digits", options)


if __name__ == "__main__":
    main()
