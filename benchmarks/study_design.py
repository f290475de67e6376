"""Adjusting for covariates: error rates, cost, and two public tables."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _common import factor_table, load_table, show, skewed, split_views, timed
from clustering import nmi_and_purity
from scipy.signal import lfilter
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, normalize

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.inspection import component_significance

N_ROWS, WIDTH, LEVEL = 600, 4, 0.05


def sources(rng, correlation):
    """Two views of standard normal columns, with this canonical correlation."""
    white = rng.normal(size=(2, N_ROWS, WIDTH))
    white[1, :, 0] = correlation * white[0, :, 0] + (1 - correlation**2) ** 0.5 * white[1, :, 0]
    return np.hstack(white @ np.linalg.qr(rng.normal(size=(2, WIDTH, WIDTH))).Q)


def age_effect(rng, age):
    return np.outer((age - 50) / 20 + ((age - 50) / 25) ** 2, rng.uniform(0.4, 1, 2 * WIDTH))


def curved_age(rng, own):
    age = rng.uniform(20, 80, N_ROWS)
    return skewed(0.7 * (own + age_effect(rng, age))), {"age": age}


def site(rng, own):
    sites = rng.integers(4, size=N_ROWS)
    return skewed(0.7 * (own + rng.normal(size=(4, 2 * WIDTH))[sites])), {"site": sites.astype(str)}


def depth(rng, own):
    depths = rng.lognormal(0, 0.8, N_ROWS)
    rates = np.exp(rng.normal(2.5, 0.7, 2 * WIDTH) + 0.6 * own)
    return rng.poisson(depths[:, None] * rates), {"depth": depths}


def ordinal_items(rng, own):
    age, sex = rng.uniform(20, 80, N_ROWS), rng.integers(2, size=N_ROWS)
    latent = own + age_effect(rng, age) + np.outer(sex, rng.uniform(0.3, 1, 2 * WIDTH))
    return np.digitize(latent, [-0.5, 0.4, 1.2, 2.1]), {"age": age, "sex": sex.astype(str)}


def subjects(rng, own):
    """Three visits each, with age and site as traits of the subject."""
    X, covariates = curved_age(rng, own)
    visits = np.arange(N_ROWS) // 3
    sites = rng.integers(4, size=N_ROWS)[visits]
    X = X[visits] + 0.1 * rng.normal(size=X.shape)
    return X, {"age": covariates["age"][visits], "site": sites.astype(str), "groups": visits}


def trend(rng, own):
    """Series with a memory of about ten rows, and a curved trend."""
    time = np.arange(N_ROWS)
    memory = lfilter([0.6], [1, -0.8], own, axis=0)
    return skewed(0.7 * (memory + age_effect(rng, 20 + time / 10))), {"time": time}


def own_levels(rng, own):
    """Sixty subjects with ten visits, each at levels of its own."""
    visits = np.arange(N_ROWS) // 10
    X = skewed(0.5 * (own + 1.5 * rng.normal(size=own.shape)[visits]))
    return X, {"subject": visits.astype(str), "groups": visits}


def regressed_out(X, covariates):
    numbers, text = (
        list(covariates.select_dtypes(**{how: "number"})) for how in ("include", "exclude")
    )
    basis = make_column_transformer(
        (SplineTransformer(knots="quantile"), numbers), (OneHotEncoder(sparse_output=False), text)
    ).fit_transform(covariates)
    return X - LinearRegression().fit(basis, X).predict(basis)


def called_real(confounder, correlation, inside, seed):
    rng = np.random.default_rng(seed)
    X, covariates = confounder(rng, sources(rng, correlation))
    groups, covariates = covariates.pop("groups", None), pd.DataFrame(covariates)
    X = pd.DataFrame(X).add_prefix("x").join(covariates) if inside else regressed_out(X, covariates)
    model = PostNonlinearCCA(1, views=2, covariates=list(covariates) if inside else None)
    design = {"block_size": 20} if confounder is trend else {"groups": groups}
    result = component_significance(model, X, n_permutations=199, random_state=seed, **design)
    return result.pvalues[0] <= LEVEL


def error_rates(arguments):
    rows = []
    for confounder in curved_age, site, depth, ordinal_items, subjects, own_levels, trend:
        rates = [
            np.mean([called_real(confounder, *case, seed) for seed in range(arguments.tables)])
            for case in [(0, True), (0.5, True), (0, False), (0.5, False)]
        ]
        rows.append([confounder.__name__, *(100 * np.array(rates))])
    headers = ["Shared", "False, %", "Power, %", "Regressed out first: false", "power"]
    show(f"Called real, of {arguments.tables} tables", headers, rows)


def cost(arguments):
    rows, rng = [], np.random.default_rng(0)
    for n_rows, width in (2000, 5), (2000, 30), (500_000, 5):
        X = pd.DataFrame(factor_table(rng, n_rows, [width] * 2, 2, 0.5)).add_prefix("x")
        wider = X.assign(
            age=rng.uniform(20, 80, n_rows), site=pd.Categorical(rng.integers(4, size=n_rows))
        )
        fits = [
            partial(PostNonlinearCCA(2, views=2).fit, X),
            partial(PostNonlinearCCA(2, views=2, covariates=["age", "site"]).fit, wider),
            partial(PostNonlinearCCA(2, views=2).fit, X, sample_weight=rng.uniform(1, 3, n_rows)),
        ]
        plain, *others = (timed(fit, repeats=3)[0] for fit in fits)
        rows.append([n_rows, 2 * width, plain, *np.round(np.array(others) / plain, 2)])
    show("Time", ["Rows", "Columns", "Seconds", "Ratio with covariates", "With weights"], rows)


def nhanes(arguments):
    table, rows = load_table(arguments.data, "nhanes"), []
    X, train = np.c_[table.X, table.covariates[:, :2]], table.fold > 1
    for name, columns, covariates in [("Plain", table.X, None), ("Adjusted", X, [-2, -1])]:
        model = PostNonlinearCCA(3, views=table.views, covariates=covariates)
        embedding = model.fit(columns[train], groups=table.groups[train]).transform(columns[~train])
        rows.append([name, *np.corrcoef(X[~train, -2], embedding.T)[0, 1:].round(3)])
    show("nhanes: held-out correlation with age", ["Fit", "Component 0", "1", "2"], rows)


def counts(arguments):
    table, rows = load_table(arguments.data, "citeseq_pbmc"), []
    views = split_views(table.X, table.views)
    shares = np.hstack([normalize(view, "l1") for view in views])
    for name, X, covariates in [
        ("As they are", table.X, None),
        ("Depth as a covariate", np.c_[table.X, table.covariates], [-1]),
        ("Normalizer per view", shares, None),
    ]:
        model = PostNonlinearCCA(6, views=table.views, covariates=covariates)
        embedding = model.fit(X[table.fold > 1]).transform(X[table.fold <= 1])
        log_depth = np.log(table.covariates[table.fold <= 1, 0])
        explained = LinearRegression().fit(embedding, log_depth).score(embedding, log_depth)
        found = nmi_and_purity(embedding, table.labels[table.fold <= 1])
        rows.append([name, *np.round([explained, *found], 3)])
    show("citeseq_pbmc, held-out cells", ["Counts", "R² of log depth", "NMI", "Purity"], rows)


if __name__ == "__main__":
    sections = {each.__name__: each for each in (error_rates, cost, nhanes, counts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of .npz tables")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--tables", type=int, default=200, help="per error rate")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for section in arguments.only:
        sections[section](arguments)
