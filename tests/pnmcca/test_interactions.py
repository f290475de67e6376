"""Planted U-shapes and products, crossed with the other features."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca._math.kernel import Kernel
from sklearn_pnmcca.inspection import bootstrap_components, component_significance
from sklearn_pnmcca.plotting import DistortionDisplay

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RELATIONS = {"U": lambda Z: Z[:, 0] ** 2, "product": lambda Z: 2**0.5 * Z[:, 0] * Z[:, 1]}


def planted(relation="product", n_rows=1200):
    """The best correlation is 0.95, and the best R² 0.82."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(n_rows, 3))
    return np.c_[np.exp(Z / 2), RELATIONS[relation](Z)[:, None] + rng.normal(0, 0.66, (n_rows, 2))]


def model_of(n_components=1, **params):
    return PostNonlinearCCA(n_components, **{"views": [3, 2], "interactions": True} | params)


def test_the_features_reproduce_the_kernel_and_no_landmark_is_a_row():
    rows = np.random.default_rng(0).normal(size=(200, 2)).repeat(3, axis=0)
    kernel = Kernel.fit(rows, np.arange(200).repeat(3), 150)
    exact = sum(rbf_kernel(rows, gamma=each * kernel.gamma) for each in (1, 4))
    assert np.abs(kernel.features(rows) @ kernel.features(rows).T - exact).mean() < 1e-3
    assert cdist(kernel.landmarks, rows).min() > 1e-4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("relation", RELATIONS)
def test_a_relation_with_no_monotone_part(relation):
    X = planted(relation)
    model = model_of("auto").fit(X[:800])
    assert model.n_components_ == 1
    assert model.correlations(X[800:])[0] > 0.9
    assert model.interaction_share_[0, 0] > max(0.5, model.interaction_share_[1, 0])
    assert r2_score(X[800:, 3:], model.predict_view(X[800:], 1)) > 0.72
    low, high = model.predict_interval(X[800:], 1)
    assert np.mean((low < X[800:, 3:]) & (X[800:, 3:] < high)) == pytest.approx(0.9, abs=0.04)
    embedding = model.transform(X[:800])
    assert_allclose([embedding.mean(), embedding.std()], [0, 1], atol=1e-8)
    assert_allclose(model.correlations(X[:800]), model.correlations_)


def test_a_product_is_counted_beside_a_stronger_factor_and_its_square_is_not():
    rng = np.random.default_rng(1)
    X = np.insert(
        planted(), [3, 5], np.exp(rng.normal(size=(1200, 1)) + rng.normal(0, 0.1, (1200, 2))), 1
    )
    assert model_of("auto", views=[4, 3]).fit(X).n_components_ == 2
    test = component_significance(model_of(3, views=[4, 3]), X, n_permutations=199, random_state=0)
    assert (test.pvalues <= 0.01).sum() == 2  # a square would get the least there is


def test_an_exact_fit_and_unrelated_series_gain_nothing(paper):
    model = model_of(2, views=2).fit(paper.X)
    assert model.score(paper.X_test, paper.shared_test) > -0.01
    series = lfilter([1], [1, -0.95], np.random.default_rng(0).normal(size=(800, 5)), axis=0)
    with pytest.warns(UserWarning, match="no component agrees"):
        assert not model_of("auto").fit(series).interaction_share_.any()


@pytest.mark.parametrize("feature", ["gaps", "absent view", "weights", "n_nonzero", "three views"])
def test_crossed_with(feature):
    X, rng, weights, params = planted(), np.random.default_rng(1), None, {}
    train = X[:800].copy()
    if feature == "gaps":
        train[rng.random(train.shape) < 0.05] = np.nan
    elif feature == "absent view":
        train[:100, :3] = train[100:200, 3:] = np.nan
    elif feature == "weights":
        train[:200, 3:], weights = -train[:200, 3:], np.where(np.arange(800) < 200, 0.01, 1)
    else:
        params = {"n_nonzero": [3, 1]} if feature == "n_nonzero" else {"views": [3, 1, 1]}
    model = model_of(**params).fit(train, sample_weight=weights)
    assert model.correlations(X[800:])[0] > 0.8
    for lacking in slice(3), slice(3, None):
        partial = X[800:].copy()
        partial[:, lacking] = np.nan
        assert np.corrcoef(model.transform(partial).T, model.transform(X[800:]).T)[0, 1] > 0.9
    assert r2_score(X[800:, 3:], model.impute(partial)[:, 3:]) > 0.5  # without them, about 0


def test_a_category_that_flips_an_effect_under_a_covariate():
    rng = np.random.default_rng(0)
    dose, flips, site = rng.normal(size=900), rng.integers(2, size=900), rng.integers(3, size=900)
    response = (dose * (2 * flips - 1) + 2 * site)[:, None] + rng.normal(0, 0.4, (900, 2))
    X = pd.DataFrame({"dose": dose + site, "kind": np.array(["a", "b"])[flips]})
    X = X.assign(r1=response[:, 0], r2=response[:, 1], site=site.astype(str))
    model = model_of(views=2, covariates=["site"]).fit(X[:600])
    assert model.correlations(X[600:])[0] > 0.88
    assert_allclose(
        pd.Series(model.transform(X[:600])[:, 0]).groupby(site[:600]).mean(), 0, atol=0.01
    )
    rows = torch.tensor(np.c_[X.dose, 1 - flips, flips, response, site], requires_grad=True)
    found = model.module_(rows)
    assert_allclose(found.detach(), model.transform_views(X), atol=1e-7)
    assert torch.autograd.grad(found[0].sum(), rows)[0][:, 0].std() > 0.5
    assert component_significance(model, X, n_permutations=99, random_state=0).pvalues[0] == 0.01


@pytest.fixture(scope="module")
def fitted():
    return model_of(outliers="keep").fit(planted("U")[:800])


def test_dask_saved_state_and_the_bootstrap(fitted):
    X = planted("U")[:800]
    lazy = model_of(outliers="keep").fit(da.from_array(X, (300, 2)))
    assert_allclose(lazy.transform(da.from_array(X, 300)), fitted.transform(X), atol=1e-7)
    assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_view(X, 1), fitted.predict_view(X, 1)
    )
    result = bootstrap_components(fitted, X, n_resamples=4, random_state=0)
    assert min(*result.correlation_intervals[0], *result.stability) > 0.88


def test_far_rows_get_the_linear_part(fitted):
    far = planted("U")[:2] * [[1e3], [2e3]]
    linear = fitted.undistort(far)[:, :3] @ fitted.components_[0].T
    assert_allclose(np.diff(fitted.transform_views(far)[0], axis=0), np.diff(linear, axis=0))


def test_a_u_looks_like_a_u(fitted):
    options = {"component": 0, "max_columns": 1, "ax": Figure().subplots()}
    display = DistortionDisplay.from_estimator(fitted, planted("U"), **options)
    values, effect = display.curves[0]
    assert display.names[0] == "x0"
    assert abs(spearmanr(effect, np.log(values) ** 2).statistic) > 0.9


def test_the_relu_network_refuses_them():
    with pytest.raises(ValueError, match="takes no interactions"):
        model_of(network="relu").fit(planted())


def test_rows_that_lack_a_view_mix_with_the_others_in_the_joint_embedding():
    rng = np.random.default_rng(0)
    X, lacks = rng.normal(size=(3, 40))[rng.integers(3, size=600)], np.arange(600) % 2 == 0
    X += rng.normal(size=X.shape)
    X[lacks, 25:] = np.nan
    model = PostNonlinearCCA(2, views=[25, 15], embedding="joint").fit(X)
    embedding = model.transform(X)
    assert np.mean(kneighbors_graph(embedding, 10)[lacks] @ lacks) / 10 == pytest.approx(
        0.5, abs=0.1
    )
    assert_allclose(model.transform(X[4::-2]), embedding[4::-2], atol=1e-10)
