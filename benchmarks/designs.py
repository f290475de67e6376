"""Predictions, intervals and counts, for every study design and table shape."""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from _common import show
from _designs import DESIGNS, make_study, r2_and_coverage, ridge_r2

from sklearn_pnmcca import PostNonlinearCCA

SHAPES = {
    "240 x 16": (240, [10, 6]),
    "400 x 110": (400, [100, 10]),
    "400 x 710": (400, [700, 10]),
    "8000 x 16": (8000, [10, 6]),
}


def measure(seed, shape, design):
    key = [seed, list(SHAPES).index(shape), DESIGNS.index(design)]
    rng = np.random.default_rng([1, *key])
    extras = [name for name in ("gaps", "weights", "covariates") if rng.random() < 1 / 3]
    count = int(rng.integers(1, 4))
    study = make_study(key, design, *SHAPES[shape], extras, count)
    model = PostNonlinearCCA(**study.params).fit(study.X, **study.given)
    r2, coverage = r2_and_coverage(model, study)
    return {
        "Design": design,
        "Shape": shape,
        "Coverage": coverage,
        "R² over ridge": r2 - ridge_r2(study),
        "Count right": model.n_components_ == count,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    warnings.simplefilter("ignore")
    cases = product(range(parser.parse_args().seeds), SHAPES, DESIGNS)
    tables = pd.DataFrame(measure(*case) for case in cases)
    wanted = {"Coverage": ["mean", "min", "max"], "R² over ridge": ["mean", "min"]}
    for by in "Design", "Shape":
        summary = tables.groupby(by, sort=False).agg(wanted | {"Count right": ["mean"]}).round(3)
        show(by, [by, *map(" ".join, summary.columns)], summary.reset_index().to_numpy())
