"""Many columns, sparse tables, a few named columns, and the memory limit."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import block_diag, eigh
from sklearn.metrics import r2_score

from sklearn_pnmcca import PostNonlinearCCA, stack_views
from sklearn_pnmcca._math.gaussian import FactorGaussian, FullGaussian
from sklearn_pnmcca._utils import plan as _plan
from sklearn_pnmcca.inspection import component_significance
from sklearn_pnmcca.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:With .* columns and only"
)
LINEAR = {"hidden_size": 1, "prior": "linear", "shrinkage": 1.0, "outliers": "keep"}


def planted(n_rows, n_columns, k=2, strength=0.5):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(n_rows, k))
    signal = shared @ rng.normal(0, strength, (k, n_columns))
    return signal + rng.normal(size=signal.shape), shared


@pytest.mark.parametrize(
    ("n_rows", "widths"),
    [(60, [520, 30]), (600, [520, 30]), (1200, [250, 260, 20]), (1500, [170, 10])],
    ids=["few rows", "Krylov", "long", "long and under 500 columns"],
)
@pytest.mark.slow
def test_straight_curves_give_partial_ridge_cca(n_rows, widths, monkeypatch):
    monkeypatch.setattr(_plan, "SAMPLE_SCALE", 15_000)  # so that these few rows are long
    X, shared = planted(n_rows, sum(widths), k=3, strength=0.25)
    rng = np.random.default_rng(1)
    weights, design = rng.integers(1, 3, n_rows), np.c_[np.ones(n_rows), shared[:, 0] > 0]
    model = PostNonlinearCCA(2, views=widths, covariates=[-1], **LINEAR)
    model.fit(np.c_[X, design[:, 1]], sample_weight=weights)

    repeated = design.repeat(weights, axis=0), X.repeat(weights, axis=0)
    residuals = X - design @ np.linalg.lstsq(*repeated)[0]
    covariance = np.cov(residuals.T, fweights=weights)
    within = covariance * block_diag(*(np.ones((width, width)) for width in widths))
    vectors = eigh(covariance - within, within + np.diag(np.diag(within)))[1][: widths[0], -2:]
    found = model.transform_views(np.c_[X, design[:, 1]])[0]
    assert subspace_distance(residuals[:, : widths[0]] @ vectors, found) < 0.02
    products = np.corrcoef(np.c_[found, residuals[:, :3]].repeat(weights, axis=0).T)
    assert_allclose(model.loadings_[0][:, :3], products[:2, 2:], atol=1e-6)


@pytest.mark.slow
def test_many_columns_with_gaps_in_every_method_and_a_small_file():
    Z, shared = planted(260, 1600)
    X = np.exp(Z / 3)
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
    model = PostNonlinearCCA(2, views=2, embedding="joint").fit(gappy[:130])
    assert len(pickle.dumps(model)) < 8 * 1600**2 / 5
    embedding = model.transform(gappy[130:])
    assert subspace_distance(shared[130:], embedding[:, :2]) < 0.15
    assert r2_score(X[130:, 800:], model.predict_view(gappy[130:], 1)) > 0.1
    assert r2_score(X[130:], model.inverse_transform(embedding)) > 0.1


def test_the_factor_model_fills_as_the_full_one():
    rng = np.random.default_rng(0)
    factors = rng.uniform(-0.55, 0.55, (12, 3))
    own = 1 - (factors**2).sum(axis=1)
    columns = np.where(rng.random((30, 12)) < 0.2, np.nan, rng.normal(size=(30, 12)))
    weights, full = rng.normal(size=(12, 2)), FullGaussian(factors @ factors.T + np.diag(own), 0)
    assert_allclose(
        FactorGaussian(factors, 0).project(columns, weights),
        full.project(columns, weights),
        atol=1e-6,
    )


@pytest.fixture
def counts():
    return np.random.default_rng(0).poisson(np.exp(planted(200, 7, strength=0.8)[0] / 2 - 0.5))


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csc_matrix,
        sparse.coo_array,
        lambda X: pd.DataFrame(X).astype(dict.fromkeys(range(5), pd.SparseDtype(int, 0))),
    ],
)
def test_sparse_input_gives_the_dense_result(make_model, counts, convert):
    model = make_model()
    assert_array_equal(model.fit_transform(convert(counts)), model.fit_transform(counts))


def test_sparse_views_are_stacked_and_tested(counts):
    first, second = sparse.csr_matrix(counts[:, :4]), pd.DataFrame(counts[:, 4:])
    X, views = stack_views([first, second])
    assert_array_equal(X.toarray(), counts)
    model = PostNonlinearCCA(views=views, **LINEAR)
    found = (component_significance(model, each, random_state=0) for each in (X, counts))
    assert_array_equal(*(each.correlations for each in found))
    assert_array_equal(model.fit(X).transform_view(first, 0), model.transform_views(counts)[0])


@pytest.mark.slow
def test_a_sparse_table_is_never_dense_as_a_whole():
    X = sparse.random_array((400_000, 40), density=0.02, format="csr", rng=0)
    model = PostNonlinearCCA(views=2, **LINEAR).fit(X[:500])  # compiles the kernels
    tracemalloc.start()
    model.fit_transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 8 * np.prod(X.shape)


@pytest.mark.parametrize("widths", [[40, 20], [500, 100]])
def test_n_nonzero_finds_each_components_own_columns(widths):
    rng = np.random.default_rng(0)
    Z, shared = rng.normal(size=(300, sum(widths))), rng.normal(size=(300, 2))
    true = [np.r_[first : first + 4, widths[0] + first : widths[0] + first + 4] for first in (0, 9)]
    for columns, factor in zip(true, shared.T * [[1.5], [1]], strict=True):
        Z[:, columns] += factor[:, None]
    model = PostNonlinearCCA(2, views=widths, n_nonzero=4).fit(np.exp(Z))
    assert_array_equal(list(map(np.flatnonzero, np.hstack(model.components_))), true)
    assert_allclose(model.correlations(np.exp(Z)), model.correlations_)


def test_n_nonzero_per_view(table):
    model = PostNonlinearCCA(2, views=[4, 3], n_nonzero=[2, None], hidden_size=4).fit(table)
    assert [np.count_nonzero(each, axis=1).tolist() for each in model.components_] == [
        [2, 2],
        [3, 3],
    ]
    expected = model.transform(table)
    assert_array_equal(model.set_params(n_nonzero={"view0": 2}).fit_transform(table), expected)
    for params in {"n_nonzero": [2]}, {"n_nonzero": [0, 1]}, {"n_nonzero": 2, "network": "relu"}:
        with pytest.raises(ValueError, match="n_nonzero"):
            model.set_params(**params).fit(table)


def test_the_memory_limit_is_a_parameter(make_model, table):
    with pytest.raises(ValueError, match=r"limit is 1e-05 GiB.*raise memory_limit"):
        make_model(memory_limit=1e-5).fit(table)
