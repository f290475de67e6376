"""Taking a model elsewhere: recalibration on a second spectrometer, and warnings on new rows."""

import argparse
import warnings
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from _common import load_table, show, split_views
from scipy.stats import t
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import GridSearchCV

from sklearn_pnmcca import PostNonlinearRegressor

N_DRAWS = 10  # of the standards, for each fold and instrument
SERIES, N_SPANS = ("air_quality", "turbine", "sarcos"), 12


def mean_difference(model: Any, old: np.ndarray, new: np.ndarray, known: np.ndarray) -> tuple:
    """The standards are the first rows. Return the others' predictions and their 90% margin."""
    k = len(known)
    expected = model.predict(new + (old[:k] - new[:k]).mean(axis=0))
    deviation = (known - expected[:k]).std(ddof=1)
    return expected[k:], deviation * np.sqrt(1 + 1 / k) * t.ppf(0.95, k - 1)


def slope_and_bias(model: Any, _: np.ndarray, new: np.ndarray, known: np.ndarray) -> tuple:
    k, raw = len(known), model.predict(new)[:, None]
    expected, deviation = BayesianRidge().fit(raw[:k], known).predict(raw[k:], return_std=True)
    return expected, deviation * np.sqrt(1 + 1 / k) * t.ppf(0.95, k - 2)


def recalibration(folder: Path) -> None:
    """Five folds. The standards are training samples that are measured again, as is usual."""
    table, found = load_table(folder, "corn"), defaultdict(list)
    (home, *others), oil = split_views(table.X, table.views), table.outcome
    recipes = {"Mean difference": mean_difference, "Slope and bias": slope_and_bias}
    peer = GridSearchCV(PLSRegression(), {"n_components": range(2, 16)})
    for fold, (name, model) in product(
        range(5), {"ours": PostNonlinearRegressor(), "PLS": peer}.items()
    ):
        is_held, rng = table.fold == fold, np.random.default_rng(fold)
        model.fit(home[~is_held], oil[~is_held])
        truth = oil[is_held]
        for spectra in home, *others:
            ends = model.predict_interval(spectra[is_held]) if name == "ours" else (truth, truth)
            case = "The first instrument" if spectra is home else "The others, as they are"
            errors = truth - model.predict(spectra[is_held])
            found[case, name].append([errors, (ends[0] <= truth) & (truth <= ends[1])])
        draws = [rng.permutation(np.flatnonzero(~is_held)) for _ in range(N_DRAWS)]
        for recipe, k, spectra, drawn in product(recipes, (5, 10, 20), others, draws):
            rows = np.r_[drawn[:k], np.flatnonzero(is_held)]
            expected, margin = recipes[recipe](model, home[rows], spectra[rows], oil[rows[:k]])
            errors = oil[rows[k:]] - expected
            found[f"{recipe}, {k} standards", name].append([errors, np.abs(errors) <= margin])
    lines = []
    for case in dict.fromkeys(case for case, _ in found):
        (ours, is_covered), (peers, _) = (np.hstack(found[case, a]) for a in ("ours", "PLS"))
        errors = np.sqrt([np.mean(ours**2), np.mean(peers**2)]).round(3)
        lines.append([case, errors[0], f"{is_covered.mean():.0%}", errors[1]])
    show("Oil in corn", ["Case", "Error", "Coverage", "PLS's error"], lines)


def later_spans(folder: Path) -> None:
    """The last half of each series, span by span, with a model of all the rows before the span."""
    lines = []
    for name in SERIES:
        table, coverage = load_table(folder, name), defaultdict(list)
        X, Y = split_views(table.X, table.views)
        for rows in np.array_split(np.arange(len(X)), N_SPANS)[N_SPANS // 2 :]:
            model = PostNonlinearRegressor().fit(X[: rows[0]], Y[: rows[0]])
            with warnings.catch_warnings(record=True, action="always") as caught:
                low, high = model.predict_interval(X[rows])
            is_named = any("As a batch" in str(each.message) for each in caught)
            coverage[is_named].append(f"{np.mean((low <= Y[rows]) & (Y[rows] <= high)):.0%}")
        lines.append([name, *(", ".join(coverage[each]) or "none" for each in (True, False))])
    show("Coverage of 90% intervals", ["Series", "Spans with the warning", "Without"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    warnings.simplefilter("ignore")
    for section in recalibration, later_spans:
        section(parser.parse_args().data)
