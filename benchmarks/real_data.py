"""Held-out correlations, clustering and prediction on public tables, beside other methods."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import _peers
import numpy as np
from _common import correlation_sum, digit_accuracy, load_table, show, split_views, timed
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from sklearn_pnmcca import PostNonlinearCCA

TABLES = ["air_quality", "turbine", "cite_seq", "tcga"]
FOLDS = range(5)


def repetition(embedding):
    """The largest share of a component that curves of the earlier ones explain."""
    curves = make_pipeline(SplineTransformer(knots="quantile"), LinearRegression())
    pairs = [(embedding[:, :d], embedding[:, d]) for d in range(1, embedding.shape[1])]
    return max(curves.fit(*pair).score(*pair) for pair in pairs)


def correlations(arguments):
    methods = {"PostNonlinearCCA": _peers.ours}
    for transform in ("standardised", "ranks", "normal scores"):
        methods[f"Tuned ridge, {transform}"] = partial(_peers.tuned_ridge, transform=transform)
    methods |= {"GAMCCA": _peers.gam, "KCCA": _peers.kernel}
    results = {method: [] for method in methods}
    for name in TABLES:
        table = load_table(arguments.data, name)
        for method, fit in methods.items():
            figures = []
            for fold in FOLDS:
                train = table.X[table.fold != fold]
                seconds, embed = timed(partial(fit, train, table.views, 3))
                held_out = correlation_sum(embed(table.X[table.fold == fold]))
                figures.append([held_out, seconds, repetition(embed(train)[0])])
            results[method].append(np.mean(figures, axis=0))
    for i, title in enumerate(["Held-out correlation sum", "Seconds per fit", "Repetition"]):
        rows = [[method, *np.round(found, 3)[:, i]] for method, found in results.items()]
        show(title, ["Method", *TABLES], rows)


def digit_rows(table, fold):
    return (table.fold != fold) & (table.fold != (fold + 1) % 5), table.fold == fold


def digits(arguments):
    table, figures = load_table(arguments.data, "digits"), []
    for fold in FOLDS:
        train, test = digit_rows(table, fold)
        model = PostNonlinearCCA(10, views=table.views).fit(table.X[train])
        ridge = _peers.tuned_ridge(table.X[train], table.views, 10, "standardised")(table.X)
        ours = model.transform_views(table.X)
        figures.append(
            [
                [
                    *(digit_accuracy(each, table.labels, test) for each in [*views, consensus]),
                    correlation_sum([each[test] for each in views]),
                ]
                for views, consensus in [(ours, model.transform(table.X)), (ridge, sum(ridge))]
            ]
        )
    headers = ["Method", "Fourier", "Karhunen-Loève", "Zernike", "Consensus", "Correlation sum"]
    means = zip(["PostNonlinearCCA", "Tuned ridge"], np.mean(figures, axis=0).round(3), strict=True)
    show("Digits: clustering accuracy", headers, [[name, *row] for name, row in means])


def gaps(arguments):
    table, figures = load_table(arguments.data, "air_quality_gaps"), []
    complete = ~np.isnan(table.X).any(axis=1)
    for fold in FOLDS:
        train, test = table.fold != fold, table.X[(table.fold == fold) & complete]
        embeds = (_peers.ours(table.X[rows], table.views, 3) for rows in (train, train & complete))
        figures.append([correlation_sum(embed(test)) for embed in embeds])
    headers = ["Fitted as it is", "Fitted on complete rows"]
    show("air_quality_gaps: correlation sum on complete test rows", headers, [np.mean(figures, 0)])


def prediction(arguments):
    rows = []
    for name in ("air_quality", "turbine"):
        table = load_table(arguments.data, name)
        X, y = split_views(table.X, table.views)
        predictions = {}
        for fold in FOLDS:
            train, test = table.fold != fold, table.fold == fold
            boosting = MultiOutputRegressor(HistGradientBoostingRegressor(random_state=0))
            for method, predict in {
                "predict_view": partial(
                    PostNonlinearCCA(3).fit(X[train], y[train]).predict_view, view=1
                ),
                "PLSRegression(3)": PLSRegression(3).fit(X[train], y[train]).predict,
                "PLSRegression(8)": PLSRegression(8).fit(X[train], y[train]).predict,
                "Gradient boosting": boosting.fit(X[train], y[train]).predict,
            }.items():
                predictions.setdefault(method, np.empty_like(y))[test] = predict(X[test])
        for method, predicted in predictions.items():
            error = np.median(np.abs(predicted - y) / y.std(axis=0), axis=0).mean()
            rows.append([name, method, round(r2_score(y, predicted), 3), round(error, 3)])
    show("The second view from the first", ["Table", "Method", "R²", "Median error / sd"], rows)


if __name__ == "__main__":
    sections = {each.__name__: each for each in (correlations, digits, gaps, prediction)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of .npz tables")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    PostNonlinearCCA().fit(*np.random.default_rng(0).random((2, 50, 2)))  # loads the kernels
    for section in arguments.only:
        sections[section](arguments)
