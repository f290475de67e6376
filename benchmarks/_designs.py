"""Generated studies that cross how rows depend on each other with what else a table holds.

The tests run a small sweep of them, and `designs.py` a full one.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import quantile_transform
from sklearn.utils import Bunch

DESIGNS = ("independent", "sorted", "copies", "visits", "sites", "series")
N_NEW = 1500
BENDS = (np.exp, np.arctan, np.sinh, np.positive, lambda z: np.logaddexp(0, 2 * z))


def sources(rng: np.random.Generator, design: str, n_rows: int, width: int) -> tuple:
    """Standard normal columns, and each row's true unit. Only a series keeps a unit together."""
    values, units = rng.standard_normal((n_rows, width)), np.arange(n_rows)
    if design == "series":
        for row in range(1, n_rows):
            values[row] = 0.85 * values[row - 1] + np.sqrt(1 - 0.85**2) * values[row]
        return values, units * 8 // n_rows
    if design == "sorted":  # into five classes, by the first factor
        return values[np.argsort(np.digitize(values[:, 0], [-1, -0.3, 0.3, 1]), stable=True)], units
    n_units, common = {
        "independent": (n_rows, 0.0),
        "copies": (n_rows // 3, 1.0),
        "visits": (n_rows // 4, 0.9),
        "sites": (14, 0.06),
    }[design]
    units = rng.permutation(n_rows) % n_units
    shared = rng.standard_normal((n_units, width))[units]
    return np.sqrt(common) * shared + np.sqrt(1 - common) * values, units


def make_study(
    seed: Sequence[int],
    design: str,
    n_rows: int,
    widths: Sequence[int],
    extras: Sequence[str] = (),
    count: int = 2,
) -> Bunch:
    """Training rows, and new independent ones. `extras` are gaps, weights and covariates.

    `given` is what a user would pass to `fit`: groups for visits and sites, but no other units.
    """
    rng, n_columns = np.random.default_rng(seed), sum(widths)
    drawn, units = sources(rng, design, n_rows, count + n_columns)
    drawn = np.vstack([drawn, rng.standard_normal((N_NEW, count + n_columns))])
    like = np.r_[units if design == "copies" else np.arange(n_rows), n_rows + np.arange(N_NEW)]
    mixings = [np.linalg.qr(rng.normal(size=(w, count))).Q * max(10, w / 6) ** 0.5 for w in widths]
    latent = drawn[:, :count] @ np.vstack(mixings).T + drawn[:, count:]
    known = pd.DataFrame(index=range(len(latent)))
    if "covariates" in extras:
        dose, lab = rng.uniform(-1, 1, len(like))[like], rng.integers(3, size=len(like))[like]
        latent += np.c_[dose, np.eye(3)[lab]] @ rng.normal(0, 0.8, (4, n_columns))
        known = known.assign(dose=dose, lab=np.array(list("abc"))[lab])
    columns = (0.6 * latent / latent[n_rows:].std(axis=0)).T
    cells = np.column_stack([bend(z) for z, bend in zip(columns, cycle(BENDS))])
    truth = cells[n_rows:, -widths[-1] :].copy()
    if "gaps" in extras:
        cells[(rng.random(cells.shape) < 0.1)[like]] = np.nan
    given = {"groups": units} if design in ("visits", "sites") else {}
    if "weights" in extras:
        given["sample_weight"] = rng.gamma(3, size=n_rows)
    X = pd.DataFrame(cells).add_prefix("x").join(known)
    params = {"views": list(widths), "covariates": list(known) or None}
    return Bunch(X=X[:n_rows], new=X[n_rows:], truth=truth, units=units, given=given, params=params)


def ridge_r2(study: Bunch) -> float:
    """That of a ridge regression on normal scores, which is told the true units."""
    table = pd.get_dummies(pd.concat([study.X, study.new]), dtype=float).to_numpy()
    n_rows, widths = len(study.X), study.params["views"]
    last = np.s_[sum(widths[:-1]) : sum(widths)]
    features, targets = np.delete(table, last, axis=1), table[:n_rows, last]
    read = features[:, : last.start]
    scores = quantile_transform(read, n_quantiles=200, output_distribution="normal")
    read[:] = np.nan_to_num(scores).clip(-3, 3)
    targets = np.where(np.isnan(targets), np.nanmean(targets, axis=0), targets)
    folds = list(GroupKFold(5).split(targets, groups=study.units))
    ridge = RidgeCV(np.logspace(0, 4, 9), cv=folds).fit(features[:n_rows], targets)
    return r2_score(study.truth, ridge.predict(features[n_rows:]))


def r2_and_coverage(model, study: Bunch) -> tuple[float, float]:
    """Of the last view in the new rows, with 90% intervals."""
    view = len(study.params["views"]) - 1
    low, high = model.predict_interval(study.new, view)
    coverage = np.mean((low <= study.truth) & (study.truth <= high))
    return r2_score(study.truth, model.predict_view(study.new, view)), coverage
