"""The classifier and the regressor on public tables, beside scikit-learn's usual choices."""

import argparse
import warnings
from pathlib import Path

import numpy as np
from _common import load_table, show, split_views, with_medians
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import PostNonlinearClassifier, PostNonlinearRegressor

LABELLED = [
    *["cancer", "citeseq_pbmc", "digits", "halves", "infant_gut", "landuse21", "multidrug"],
    *["patchseq_morph", "pollen_climate", "snareseq", "tcga"],
]
# A name that ends in + is split forward in time.
MEASURED = [
    *["air_quality+", "air_quality", "cite_seq", "halves", "nhanes", "nutrimouse"],
    *["patchseq_morph", "pollen_climate", "river_quality", "sarcos", "snareseq", "tecator"],
    *["turbine+", "turbine"],
]
MOST_ROWS, PER_VIEW = 2000, 10


def with_mean(rows):
    figures = np.array([row[1:] for row in rows])
    names = [*(row[0] for row in rows), "Mean"]
    return zip(names, *np.vstack([figures, figures.mean(0)]).round(3).T, strict=True)


def logistic(*selection):
    cv = KFold(3, shuffle=True, random_state=0)
    model = LogisticRegressionCV(Cs=[0.01, 0.1, 1, 10], cv=cv, class_weight="balanced")
    return make_pipeline(StandardScaler(), *selection, model)


def balanced_accuracy(model, X, table):
    truth, predicted = [], []
    for train, test in table.splits:
        train = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(train))[:MOST_ROWS])
        predicted.extend(model.fit(X[train], table.labels[train]).predict(X[test]))
        truth.extend(table.labels[test])
    return balanced_accuracy_score(truth, predicted)


def classification(folder):
    rows = []
    for name in LABELLED:
        table = load_table(folder, name)
        full, short = (
            PostNonlinearClassifier(views=table.views, class_weight="balanced", n_nonzero=count)
            for count in (None, PER_VIEW)
        )
        forest = RandomForestClassifier(200, class_weight="balanced", random_state=0)
        best = SelectKBest(k=sum(min(PER_VIEW, width) for width in table.views))
        X, filled = table.X, with_medians(table.X)
        fits = [(full, X), (logistic(), filled), (forest, filled), (short, X)]
        fits.append((logistic(best), filled))
        rows.append([name, *(balanced_accuracy(*fit, table) for fit in fits)])
    headers = ["Table", "Ours", "Logistic", "Forest", "Ours, short", "Logistic, short"]
    show("Balanced accuracy", headers, with_mean(rows))


def regression(folder):
    trees = ExtraTreesRegressor(max_features=1 / 3, min_samples_leaf=2, random_state=0)
    models = [
        PostNonlinearRegressor(),
        make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 4, 17), alpha_per_target=True)),
        TransformedTargetRegressor(trees, transformer=StandardScaler()),
    ]
    rows = []
    for name in MEASURED:
        table, errors = load_table(folder, name.rstrip("+")), []
        X, y = split_views(with_medians(table.X), table.views)
        for train, test in TimeSeriesSplit(5).split(X) if name.endswith("+") else table.splits:
            predicted = np.array([each.fit(X[train], y[train]).predict(X[test]) for each in models])
            errors.append(np.mean((predicted - y[test]) ** 2 / y.var(0), axis=(1, 2)))
        rows.append([name, *(1 - np.mean(errors, axis=0))])
    show("R²", ["Table", "Ours", "RidgeCV", "Extra trees"], with_mean(rows))


if __name__ == "__main__":
    sections = {each.__name__: each for each in (classification, regression)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of .npz tables")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for section in arguments.only:
        sections[section](arguments.data)
