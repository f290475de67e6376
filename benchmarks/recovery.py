"""Subspace distance on fresh rows of generated tasks, with default settings."""

import warnings
from functools import partial

import numpy as np
from _common import factor_table, run_sections, show, split_task, split_views, timed, with_gaps
from sklearn.cross_decomposition import CCA
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.pipeline import make_pipeline

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.metrics import subspace_distance

THREE_VIEWS = {
    "n_features": [6, 7, 8],
    "n_shared": 3,
    "shared": "uniform",
    "mixing": "random",
    "distortions": [
        lambda z: np.sinh(z / 2),
        np.arcsinh,
        lambda z: np.logaddexp(0, z) + 0.05 * z,
        lambda z: np.arctan(z) + 0.1 * z,
        lambda z: np.exp(z / 3),
        lambda z: -z - 0.05 * z**3,
        lambda z: z + 0.6 * np.sin(z),
    ],
}
HEADERS = ["Task", "Seeds", "Mean", "Median", "Worst", "Above 0.05"]


def summary(name, distances):
    figures = (float(f"{f(distances):.2g}") for f in (np.mean, np.median, np.max))
    return [name, len(distances), *figures, int(np.sum(np.greater(distances, 0.05)))]


def fit(train, X=None):
    model = PostNonlinearCCA(train.shared.shape[1], views=train.views)
    return model.fit(train.data if X is None else X)


def distances(n_seeds, n_rows=1000, **options):
    tasks = (split_task(n_rows, seed, **options) for seed in range(n_seeds))
    return [-fit(train).score(test.data, test.shared) for train, test in tasks]


def paper():
    reference, oracle = [], []
    for seed in range(20):
        train, test = split_task(1000, seed)
        model = fit(train)
        embeddings = [model.transform(test.data), *model.transform_views(test.data)]
        reference.append([subspace_distance(test.shared, each) for each in embeddings])
        train, test = split_task(1000, seed, noise=0.05)
        linear = CCA(2, tol=1e-10, max_iter=5000).fit(*split_views(train.mixed, train.views))
        views = linear.transform(*split_views(test.mixed, test.views))
        oracle.append(subspace_distance(test.shared, sum(each / each.std(0) for each in views)))
    names = ["Reference mixing", "... first view alone", "... second view alone"]
    rows = [
        *map(summary, names, np.transpose(reference)),
        summary("Reference mixing, 200 rows", distances(20, n_rows=200)),
        summary("Noise of 0.05", distances(20, noise=0.05)),
        summary("... linear CCA given the true inverses", oracle),
    ]
    show("The paper's task", HEADERS, rows)


def random_tasks():
    rows = []
    for name, options, first in [
        ("Random mixings", {"mixing": "random"}, 20),
        ("Three views", THREE_VIEWS, 16),
    ]:
        found = distances(100, **options)
        rows += [summary(name, found[:first]), summary(name, found)]
    show("A new mixing per seed", HEADERS, rows)


def outliers():
    cell, row = [], []
    for seed in range(20):
        train, test = split_task(1000, seed)
        for found, columns, value in [(cell, seed % 10, 1e9), (row, slice(None), 1e4)]:
            X = train.data.copy()
            X[seed, columns] = value
            found.append(-fit(train, X).score(test.data, test.shared))
    rows = [summary("One training cell at 1e9", cell), summary("One training row at 1e4", row)]
    show("Outliers", HEADERS, rows)


def heavy_tails():
    """Student's t on three degrees, judged on the new rows within the training range."""
    found = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        shared, *private = (rng.standard_t(3, (2000, size)) for size in (2, 3, 3))
        X = np.arcsinh(np.hstack([np.c_[shared, own] @ rng.normal(size=(5, 5)) for own in private]))
        new, truth = X[1000:], shared[1000:]
        inside = (new == new.clip(X[:1000].min(axis=0), X[:1000].max(axis=0))).all(axis=1)
        found.append(-PostNonlinearCCA(2, views=2).fit(X[:1000]).score(new[inside], truth[inside]))
    show("Heavy tails", HEADERS, [summary("Within the training range", found)])


def gaps():
    wide = {"mixing": "random", "n_features": 50, "n_private": 20, "noise": 0.05}
    rows = []
    for name, share, n_seeds, options, imputer in [
        ("5% missing", 0.05, 20, {}, IterativeImputer(random_state=0)),
        ("15% missing", 0.15, 5, {}, IterativeImputer(random_state=0)),
        ("30% missing", 0.3, 5, {}, IterativeImputer(random_state=0)),
        ("100 columns, 10% missing", 0.1, 3, wide, SimpleImputer()),
    ]:
        direct, imputed = [], []
        for seed in range(n_seeds):
            train, test = split_task(1000, seed, **options)
            X, new = with_gaps(train.data, share, seed), with_gaps(test.data, share, seed + 100)
            direct.append(-fit(train, X).score(new, test.shared))
            pipeline = make_pipeline(imputer, PostNonlinearCCA(2, views=2)).fit(X)
            imputed.append(-pipeline.score(new, test.shared))
        rows += [summary(name, direct), summary(f"... after {type(imputer).__name__}", imputed)]
    show("Gaps in training and test rows", HEADERS, rows)

    found = []
    for seed in range(20):
        X = with_gaps(np.random.default_rng(seed).lognormal(size=(2000, 10)), 0.3, seed + 100)
        found.extend(PostNonlinearCCA(2, views=2).fit(X[:1000]).correlations(X[1000:]))
    rows = [[np.mean(found), np.std(found), 1000**-0.5]]
    show("Held-out correlations on noise, 30% missing", ["Mean", "Deviation", "By chance"], rows)


def automatic_count():
    found, ratios = [], []
    for seed in range(100):
        rng, count = np.random.default_rng(1000 + seed), seed % 7
        n_rows, widths = int(300 * 10 ** rng.random()), rng.integers(max(count + 2, 5), 15, 2)
        X = factor_table(rng, n_rows, widths, count, noise=rng.uniform(0.3, 0.9))
        seconds, model = timed(partial(PostNonlinearCCA("auto", views=widths).fit, X))
        given = PostNonlinearCCA(model.n_components_, views=widths)
        ratios.append(seconds / timed(partial(given.fit, X))[0])
        found.append(np.sign(model.n_components_ - max(count, 1)))
    headers = ["Too few", "Right", "Too many", "Median time ratio", "Largest"]
    row = [*(found.count(each) for each in (-1, 0, 1)), np.median(ratios), max(ratios[1:])]
    show("n_components='auto' on 100 tables with 0 to 6 factors", headers, [row])


def no_private_part():
    rows = []
    for shared in ("polynomial", "normal"):
        errors = []
        for seed in range(10):
            train, test = split_task(1000, seed, mixing="random", n_private=0, shared=shared)
            model, X = fit(train), test.data
            predicted = np.hstack([model.predict_view(X, view) for view in (0, 1)])
            estimates = np.array([predicted, model.inverse_transform(model.transform(X))])
            errors.append(np.median(np.abs(estimates - X), axis=1) / X.std(axis=0))
        for i, method in enumerate(["predict_view", "inverse_transform"]):
            found = np.array(errors)[:, i]
            rows.append([shared, method, np.median(found), found.max()])
    headers = ["Shared part", "Method", "Median column", "Worst of 100 columns"]
    show("Median error over a column's standard deviation", headers, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sections = [paper, random_tasks, outliers, heavy_tails, gaps, automatic_count, no_private_part]
    run_sections(__doc__, {section.__name__: section for section in sections})
