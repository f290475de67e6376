"""Theorem 2 of Lyu and Fu: private leakage against N, with and without Assumption 1."""

import numpy as np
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

from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import nonlinearity_residual, private_leakage

ROW_COUNTS = (200, 500, 1500, 4000)
# Five columns and two shared dimensions meet Assumption 1 with exactly three private ones.
CONDITIONS = {
    3: "Assumption 1 holds\n(3 private dimensions)",
    1: "Too few private dimensions\n(1)",
    4: "Too many private dimensions\n(4)",
}
BOUND_SLOPE = -1 / 8  # the fourth root of a Rademacher complexity of order sqrt(R / N)


def mixing_matrices(n_private: int) -> list[np.ndarray]:
    """The reference mixing, with private columns dropped or added."""
    reference = make_post_nonlinear(1, mixing="reference", random_state=0).mixing
    rng = np.random.default_rng(0)
    return [np.c_[A, rng.standard_normal(A.shape)][:, : 2 + n_private] for A in reference]


def trial(network: str, n_private: int, n_rows: int, seed: int, quick: bool) -> dict[str, float]:
    train, test = split_task(n_rows, seed, n_private=n_private, mixing=mixing_matrices(n_private))
    model = fit_model(train.data, train.views, 2, seed, quick, network=network)
    views = zip(model.transform_views(test.data), test.private, strict=True)
    return {
        "leakage": np.mean([private_leakage(view, test.shared, own) for view, own in views]),
        "distance": -model.score(test.data, test.shared),
        "residual": np.median(nonlinearity_residual(model.undistort(test.data), test.mixed)),
    }


def fitted_slope(means: pd.Series) -> float:
    return np.polyfit(np.log(means.index), np.log(means), 1)[0]


def draw(results: pd.DataFrame) -> Figure:
    figure = Figure((11, 6.4), layout="constrained")
    axes = figure.subplots(2, len(CONDITIONS), sharex=True, sharey="row")
    for (n_private, title), (top, bottom) in zip(CONDITIONS.items(), axes.T, strict=True):
        means = {
            network: fits.groupby("n_rows")[["leakage", "distance"]].mean()
            for network, fits in results[results.n_private == n_private].groupby("network")
        }
        for network, mean in means.items():
            label = f"{NETWORK_NAMES[network]}, slope {fitted_slope(mean.leakage):.2f}"
            top.plot(mean.leakage, "o-", label=label)
            bottom.plot(mean.distance, "o-")
        rows = np.unique(results.n_rows)
        start = max(mean.leakage.iloc[0] for mean in means.values())
        top.plot(rows, start * (rows / rows[0]) ** BOUND_SLOPE, "k:", label="The bound, slope -1/8")
        top.set(title=title, yscale="log")
        top.legend(fontsize="small")
        bottom.set_yscale("log")
        log_ticks(top, rows, "")
        log_ticks(bottom, rows, "Training rows N")
    axes[0, 0].set_ylim(bottom=axes[0, 0].get_ylim()[0] / 4)  # room for the legends
    axes[0, 0].set_ylabel("Private leakage")
    axes[1, 0].set_ylabel("Subspace distance")
    return figure


def main() -> None:
    options = figure_parser(__doc__, trials=5).parse_args()
    rows = ROW_COUNTS[:2] if options.quick else ROW_COUNTS
    settings = grid(network=options.networks, n_private=CONDITIONS, n_rows=rows)
    results = run_trials("figure_4", trial, settings, options)
    for measure, summary in (("leakage", "mean"), ("distance", "mean"), ("residual", "median")):
        table = results.pivot_table(measure, ["network", "n_private"], "n_rows", summary)
        table["slope"] = table.apply(fitted_slope, axis=1)
        show_frame(f"The {summary} {measure} by N, over {results.seed.nunique()} trial(s)", table)
    save_picture(draw(results), "leakage", options)


if __name__ == "__main__":
    main()
