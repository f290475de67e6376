"""Fig. 1 of Lyu and Fu: the learned f∘g by hidden size R, at N = 2000."""

from typing import Any

import numpy as np
import pandas as pd
from _common import split_task
from _paper import (
    NETWORK_NAMES,
    figure_parser,
    fit_model,
    grid,
    run_trials,
    save_picture,
    show_frame,
)
from matplotlib.figure import Figure

from sklearn_pnmcca.metrics import nonlinearity_residual

N_ROWS = 2000
HIDDEN_SIZES = (8, 16, 32, 64, 128, 1024)


def trial(network: str, hidden_size: int, seed: int, quick: bool) -> dict[str, Any]:
    train, test = split_task(N_ROWS, seed)
    model = fit_model(
        train.data, train.views, 2, seed, quick, network=network, hidden_size=hidden_size
    )
    undistorted = model.undistort(test.data)
    residuals = nonlinearity_residual(undistorted, test.mixed)
    order = np.argsort(test.mixed[:, 0])
    return {
        "first column": residuals[0],
        "median column": np.median(residuals),
        "z": test.mixed[order, 0].tolist(),
        "composition": undistorted[order, 0].tolist(),
    }


def draw(results: pd.DataFrame) -> Figure:
    by_size = results[results.seed == 0].groupby("hidden_size")
    figure = Figure((11, 4.4), layout="constrained")
    axes = figure.subplots(2, len(by_size), sharex=True, sharey="row", squeeze=False)
    for (size, fits), (top, bottom) in zip(by_size, axes.T, strict=True):
        for fit, style in zip(fits.itertuples(), ("-", "--"), strict=False):
            line = np.polyval(np.polyfit(fit.z, fit.composition, 1), fit.z)
            top.plot(fit.z, fit.composition, style, label=NETWORK_NAMES[fit.network])
            bottom.plot(fit.z, fit.composition - line, style)
        top.set_title(f"R = {size}")
        bottom.set_xlabel("z")
        bottom.grid(alpha=0.25)
    axes[0, 0].set_ylabel("f(g(z))")
    axes[1, 0].set_ylabel("less its best line")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def main() -> None:
    options = figure_parser(__doc__, trials=1).parse_args()
    sizes = HIDDEN_SIZES[::4] if options.quick else HIDDEN_SIZES
    results = run_trials(
        "figure_1", trial, grid(network=options.networks, hidden_size=sizes), options
    )
    table = results.groupby(["network", "hidden_size"])[["first column", "median column"]].mean()
    show_frame("Nonlinearity residual on fresh rows", table)
    save_picture(draw(results), "compositions", options)


if __name__ == "__main__":
    main()
