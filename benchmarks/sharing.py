"""Factors that only some views share, beside MOFA: recovery, views and time."""

import argparse
import warnings
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from _common import load_table, show, skewed, split_views, timed
from _mofa import mofa
from scipy.optimize import linear_sum_assignment
from sklearn.preprocessing import quantile_transform
from threadpoolctl import threadpool_limits

from sklearn_pnmcca import PostNonlinearCCA

SHAPES = {"narrow": (500, [10, 12, 16, 20]), "wide": (250, [40, 80, 150, 300])}
SETS = [each for size in (2, 3, 4) for each in combinations(range(4), size)]
N_PRIVATE, SPARE_FACTORS = 2, 3
ACTIVE = 0.02  # of a view's variance, from which a factor of MOFA's is read as being in it


def make_table(rng, n_rows, widths):
    """Two to four factors, each in another set of views, and private ones of the same strength."""
    chosen = rng.choice(len(SETS), rng.integers(2, 5), replace=False)
    mask = np.array([np.isin(range(4), SETS[each]) for each in chosen])
    factors, views = rng.normal(size=(n_rows, len(mask))), []
    for own, width in zip(mask.T, widths, strict=True):
        sources = np.c_[factors[:, own], rng.normal(size=(n_rows, N_PRIVATE))]
        loadings = rng.normal(size=(sources.shape[1], width)) * max(10 / width, 0.2) ** 0.5
        latent = sources @ loadings + rng.normal(size=(n_rows, width))
        views.append(skewed(0.7 * latent / latent.std(axis=0)))
    return np.hstack(views), factors, mask


def ours(X, widths, n_factors=None):
    model = PostNonlinearCCA(views=widths).fit(X)
    return model.transform(X), model.view_shares_ > 0


def of_mofa(X, widths, n_factors):
    """On normal scores. Only the factors that are active in two views or more are shared ones."""
    scores = quantile_transform(X, n_quantiles=len(X), output_distribution="normal").clip(-3, 3)
    fit = mofa(split_views(scores, widths), n_factors)
    is_shared = (active := fit.explained > ACTIVE).sum(axis=1) > 1
    return fit.scores[:, is_shared], active[is_shared]


def generated(n_seeds):
    rows = []
    for seed, (number, shape) in product(range(n_seeds), enumerate(SHAPES)):
        X, factors, mask = make_table(np.random.default_rng([seed, number]), *SHAPES[shape])
        count, widths = len(mask), SHAPES[shape][1]
        for name, fit in ("PostNonlinearCCA", ours), ("MOFA", of_mofa):
            asked = count + 4 * N_PRIVATE + SPARE_FACTORS
            seconds, (scores, found) = timed(partial(fit, X, widths, asked))
            correlations = np.abs(np.corrcoef(factors.T, scores.T)[:count, count:])
            factor, component = linear_sum_assignment(correlations, maximize=True)
            recovery = correlations[factor, component].sum() / count
            is_right = len(factor) == count and (found[component] == mask).all()
            rows.append([shape, name, len(found) == count, is_right, recovery, seconds])
    headers = ["Shape", "Method", "Count right", "Views right", "Correlation", "Seconds"]
    means = pd.DataFrame(rows, columns=headers).groupby(headers[:2], sort=False).mean().round(3)
    show("Generated tables", headers, means.reset_index().to_numpy())


def kirc(folder):
    table = load_table(folder, "kirc")
    seconds, (_, mask) = timed(lambda: ours(table.X, table.views))
    theirs, (_, active) = timed(lambda: of_mofa(table.X, table.views, len(mask)))
    rows = [["PostNonlinearCCA", len(mask), seconds], ["MOFA", len(active), theirs]]
    show(f"kirc, with {len(mask)} factors asked of MOFA", ["Method", "Shared", "Seconds"], rows)


def kirc_in_two_halves(folder):
    """Two assays' rows are shuffled together, so that no factor can span the two pairs."""
    table, rows = load_table(folder, "kirc"), []
    views = split_views(table.X, table.views)
    order = np.random.default_rng(0).permutation(len(table.X))
    X = np.hstack([*views[:2], *(each[order] for each in views[2:])])
    for name, fit in ("PostNonlinearCCA", ours), ("MOFA", of_mofa):
        mask = fit(X, table.views, 30)[1]
        first, second = mask[:, :2].any(axis=1), mask[:, 2:].any(axis=1)
        rows.append(
            [name, np.sum(first & ~second), np.sum(second & ~first), np.sum(first & second)]
        )
    show(
        "kirc in two unrelated halves",
        ["Method", "First pair", "Second pair", "Falsely both"],
        rows,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    ours(make_table(np.random.default_rng(0), *SHAPES["narrow"])[0], SHAPES["narrow"][1])  # imports
    with threadpool_limits(1):
        generated(arguments.seeds)
        if arguments.data:
            kirc(arguments.data)
            kirc_in_two_halves(arguments.data)
