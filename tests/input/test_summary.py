import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_pnmcca._data.summary import summarise_table
from sklearn_pnmcca._io.table import Source, Table
from sklearn_pnmcca._utils.plan import Plan

HONEST_COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2.5, n),
    "student": lambda rng, n: rng.standard_t(3, n),
    "counts": lambda rng, n: rng.negative_binomial(0.5, 0.05, n).astype(float),
    "mostly zero": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.05),
    "binary": lambda rng, n: (rng.random(n) < 0.01).astype(float),
}


def summary(X):
    columns = np.arange(X.shape[1])
    table = Table([Source(X, columns, columns)], [len(columns)], list(map(str, columns)))
    return summarise_table(table, Plan(*X.shape).n_sampled)


@pytest.mark.parametrize("kind", HONEST_COLUMNS)
@pytest.mark.parametrize("n_rows", [30, 1000])
def test_long_tails_are_rarely_taken_for_outliers(kind, n_rows):
    rng = np.random.default_rng(0)
    bounds = summary(
        np.column_stack([HONEST_COLUMNS[kind](rng, n_rows) for _ in range(300)])
    ).bounds
    assert np.isfinite(bounds).any(axis=0).mean() <= 0.01


@pytest.mark.parametrize("kind", HONEST_COLUMNS)
@pytest.mark.parametrize("outliers", [[1e9], [-1e9] * 10, [1e9, 1e20, -1e12]])
def test_outliers_are_fenced_off(kind, outliers):
    cells = HONEST_COLUMNS[kind](np.random.default_rng(0), 1000)
    low, high = summary(np.r_[cells, outliers][:, None]).bounds[:, 0]
    assert low <= cells.min() <= cells.max() <= high
    assert not any(low <= fault <= high for fault in outliers)


def test_a_long_sorted_table_keeps_its_extremes_and_quantiles():
    rng = np.random.default_rng(0)
    X = np.sort(rng.lognormal(0, 1.5, (400_000, 3)), axis=0)
    X[300:, 1] = X[400:, 2] = np.nan
    result = summary(X)
    assert_array_equal(result.census.n_observed, [400_000, 300, 400])
    for column in (1, 2):
        assert_array_equal(
            result.marginals[column].values, X[: result.census.n_observed[column], column]
        )
    values, ranks = result.marginals[0].values, result.marginals[0].ranks
    assert_array_equal(values[[0, -1]], X[[0, -1], 0])
    levels = [1e-5, 0.01, 0.5, 0.99, 1 - 1e-5]
    assert_allclose(np.interp(levels, ranks, values), np.quantile(X[:, 0], levels), rtol=0.1)


@pytest.mark.parametrize("kind", HONEST_COLUMNS)
def test_honest_ties_are_not_taken_for_a_code(kind):
    cells = HONEST_COLUMNS[kind](np.random.default_rng(0), 1000)
    assert np.isinf(summary(cells[:, None]).bounds).all()
