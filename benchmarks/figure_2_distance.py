"""Fig. 2 of Lyu and Fu: subspace distance against hidden size R, for several N."""

import pandas as pd
from _common import split_task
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

ROW_COUNTS = (200, 1000, 4000)
HIDDEN_SIZES = (8, 16, 64, 256, 1024)
PAPER_DISTANCES = {16: 0.23, 256: 0.04}  # at N = 1000; the only two that its text states


def trial(network: str, n_rows: int, hidden_size: int, seed: int, quick: bool) -> dict[str, float]:
    train, test = split_task(n_rows, seed)
    model = fit_model(
        train.data, train.views, 2, seed, quick, network=network, hidden_size=hidden_size
    )
    return {"distance": -model.score(test.data, test.shared), "iterations": model.n_iter_}


def draw(results: pd.DataFrame) -> Figure:
    by_network = results.groupby("network")
    figure = Figure((10, 4), layout="constrained")
    axes = figure.subplots(1, len(by_network), sharey=True, squeeze=False)[0]
    for (network, fits), ax in zip(by_network, axes, strict=True):
        for n_rows, same_rows in fits.groupby("n_rows"):
            distances = same_rows.groupby("hidden_size").distance
            ax.plot(distances.mean(), "o-", label=f"N = {n_rows}")
            ax.fill_between(distances.min().index, distances.min(), distances.max(), alpha=0.15)
        ax.plot(pd.Series(PAPER_DISTANCES), "k*", markersize=10, label="The paper, N = 1000")
        ax.set(title=NETWORK_NAMES[network], yscale="log")
        log_ticks(ax, fits.hidden_size, "Hidden size R")
    axes[0].set_ylabel("Subspace distance on fresh rows")
    axes[0].legend(loc="lower left")
    return figure


def main() -> None:
    options = figure_parser(__doc__, trials=5).parse_args()
    rows, sizes = (ROW_COUNTS[:2], (16, 64)) if options.quick else (ROW_COUNTS, HIDDEN_SIZES)
    settings = grid(network=options.networks, n_rows=rows, hidden_size=sizes)
    results = run_trials("figure_2", trial, settings, options)
    table = results.pivot_table("distance", ["network", "n_rows"], "hidden_size")
    show_frame(f"Mean distance by R, over {results.seed.nunique()} trial(s)", table)
    save_picture(draw(results), "distance", options)


if __name__ == "__main__":
    main()
