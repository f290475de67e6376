"""The ReLU network's subspace distance at N = 1000: our set-up beside the paper's plain one."""

from functools import partial

import numpy as np
from _common import split_task
from _dense_baseline import DenseBaseline, DenseNetworks
from _paper import fit_model, grid, option_parser, run_trials, show_frame
from torch import Tensor

from sklearn_pnmcca._curves.relu.modules import sorted_lookup
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import subspace_distance

N_ROWS = 1000
PLAIN_STEPS = 10_000
FAILED_DISTANCE = 0.2
MIXINGS = ("reference", "random")
SETUPS = ("ours", "plain")


def look_up(networks: DenseNetworks, rows: Tensor) -> Tensor:
    """The values and gradients of `DenseNetworks.forward`, in a fraction of its time."""
    layers = (networks.hidden_weight, networks.hidden_bias, networks.output_weight)
    total = sorted_lookup(rows.T.double(), *(layer.flatten(1).double() for layer in layers))
    return (total.float() + networks.output_bias[:, 0]).T


def trial(setup: str, mixing: str, hidden_size: int, seed: int, quick: bool) -> dict[str, float]:
    train, test = split_task(N_ROWS, seed, mixing=mixing)
    if setup == "plain":
        n_steps = 300 if quick else PLAIN_STEPS
        model = DenseBaseline(train.views, 2, hidden_size, seed)
        for networks in (model.encoders, model.decoders):
            networks.forward = partial(look_up, networks)
        model.fit(train.data, n_steps)
    else:
        model = fit_model(
            train.data, train.views, 2, seed, quick, network="relu", hidden_size=hidden_size
        )
        n_steps = model.n_iter_ * model.inner_iter
    matrices = make_post_nonlinear(1, mixing=mixing, random_state=seed).mixing
    return {
        "distance": subspace_distance(test.shared, model.transform(test.data)),
        "steps": n_steps,
        "condition": max(map(np.linalg.cond, matrices)),
    }


def main() -> None:
    parser = option_parser(__doc__, trials=10)
    parser.add_argument("--hidden-sizes", type=int, nargs="+", default=[256])
    parser.add_argument("--mixings", nargs="+", choices=MIXINGS, default=MIXINGS)
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=SETUPS)
    options = parser.parse_args()
    settings = grid(mixing=options.mixings, hidden_size=options.hidden_sizes, setup=options.setups)
    results = run_trials("relu_accuracy", trial, settings, options)
    table = results.groupby(["mixing", "hidden_size", "setup"], sort=False).agg(
        mean=("distance", "mean"),
        median=("distance", "median"),
        worst=("distance", "max"),
        failures=("distance", lambda distances: (distances > FAILED_DISTANCE).sum()),
        steps=("steps", "mean"),
    )
    show_frame(
        f"Distance on fresh rows over {results.seed.nunique()} seed(s); "
        f"a failure is above {FAILED_DISTANCE}",
        table,
    )
    random = results[results.mixing == "random"]
    if len(random):
        by_seed = random.pivot_table("distance", ["condition", "seed", "hidden_size"], "setup")
        show_frame("Each random mixing, by the larger condition number of its two A", by_seed)


if __name__ == "__main__":
    main()
