"""What a model reports, its torch module and its saved form are all the same model."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca._heads.columns import ColumnsSample
from sklearn_pnmcca.inspection import bootstrap_components, column_residuals
from sklearn_pnmcca.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
both_networks = pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)


def with_a_rare_group(n_rare):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1)) + 0.5 * rng.normal(size=(600, 6))
    X[:, [1, 4]] = np.c_[rng.permutation(600) < n_rare] + 0.01 * rng.normal(size=(600, 2))
    return X


def test_the_reported_settings_give_the_same_fit():
    X = with_a_rare_group(25)
    model = PostNonlinearCCA(views=2).fit(X)
    names = "n_components", "hidden_size", "prior", "smoothing", "shrinkage", "block_size"
    refit = clone(model).set_params(**{name: getattr(model, f"{name}_") for name in names})
    assert subspace_distance(model.transform(X), refit.fit_transform(X)) < 0.02


def test_resamples_keep_a_rare_group_that_they_would_not_find_alone():
    X = with_a_rare_group(12)
    model = PostNonlinearCCA(2, views=2).fit(X)
    result = bootstrap_components(model, X, n_resamples=10, random_state=0)
    assert min(model.correlations_[0], *result.correlation_intervals[0], *result.stability) > 0.95


def test_cv_results_list_the_size_that_was_asked_for(table):
    model = PostNonlinearCCA(2, views=[4, 3], hidden_size=60).fit(table)
    assert set(model.cv_results_["param_hidden_size"]) == {60}


def test_the_order_of_rows_with_gaps_does_not_matter(table):
    table[np.random.default_rng(0).random(table.shape) < 0.2] = np.nan
    model = PostNonlinearCCA(2, views=[4, 3])
    assert_allclose(model.fit(table[::-1]).transform(table), model.fit_transform(table), atol=1e-6)


def test_correlated_components_explain_no_variance_twice():
    rng = np.random.default_rng(0)
    X = 2 * rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 12))
    model = PostNonlinearCCA(3, views=2, n_nonzero=2).fit(X)
    assert_allclose(np.sum(model.explained_variance_ratio_, axis=1), 0.8, atol=0.06)


def test_the_module_adjusts_for_covariates_as_the_model_does(table):
    site, age = np.arange(200) % 3, np.random.default_rng(0).normal(size=200)
    gappy = np.where(np.eye(200, 7, dtype=bool), np.nan, table + np.c_[site + age])
    X = pd.DataFrame(gappy).add_prefix("x").assign(site=np.array(list("abc"))[site], age=age)
    model = PostNonlinearCCA(2, views=[4, 3], covariates=["site", "age"]).fit(X)
    found = model.module_(torch.tensor(np.c_[gappy, site, age][7:])).detach()
    assert_allclose(found, model.transform_views(X[7:]), atol=1e-9)
    with pytest.raises(ValueError, match="7 columns and then 2 covariate"):
        model.module_(torch.tensor(table))


@both_networks
def test_the_module_in_float32(make_model, table):
    table[:, 1] = 3
    model, rows = make_model().fit(table), torch.tensor(table, dtype=torch.float32)
    found = model.module_.float()(rows.requires_grad_())
    found.square().sum().backward()
    assert found.dtype == rows.grad.dtype == torch.float32
    assert rows.grad.isfinite().all()
    assert_allclose(found.detach(), model.transform_views(table), atol=1e-3)


@pytest.mark.slow
def test_saved_models_predict_without_torch(table):
    relu = {"network": "relu", "hidden_size": 8, "max_iter": 1, "inner_iter": 1}
    settings = {"embedding": "joint"}, relu, relu | {"n_hidden_layers": 2}
    models = [PostNonlinearCCA(2, views=[4, 3], **each).fit(table) for each in settings]
    program = (
        "import pickle, sys; models, X, residuals = pickle.load(sys.stdin.buffer)\n"
        "for m in models: m.inverse_transform(m.transform(X)); m.impute(X); residuals(m, X)\n"
        "pickle.dumps(models); assert 'torch' not in sys.modules"
    )
    given = pickle.dumps((models, table, column_residuals))
    subprocess.run([sys.executable, "-c", program], input=given, check=True)


def test_regressions_wait_for_their_first_use_and_keep_no_row(table, monkeypatch):
    expected = PostNonlinearCCA(2, views=[4, 3]).fit(table).predict_view(table, 1)
    with monkeypatch.context() as patch:
        patch.delattr(ColumnsSample, "fit")
        model = PostNonlinearCCA(2, views=[4, 3]).fit(given := table.copy())
        model.score(table)
    given[:] = 0
    assert table[0].tobytes() not in pickle.dumps(model)
    assert_allclose(model.predict_view(table, 1), expected)


def subjects(n_subjects):
    rng, subject = np.random.default_rng(0), np.arange(n_subjects).repeat(4)
    within = rng.normal(size=(len(subject), 1)) + 0.5 * rng.normal(size=(len(subject), 4))
    X = pd.DataFrame(np.exp((within + rng.normal(size=(n_subjects, 4))[subject]) / 3))
    return X.add_prefix("x").assign(subject=pd.Categorical(subject))


def test_memory_is_linear_in_the_levels_of_a_covariate():
    model, peaks = PostNonlinearCCA(1, views=2, covariates=["subject"], hidden_size=8), []
    for X in subjects(20), subjects(250), subjects(1000):  # the first loads the kernels
        tracemalloc.start()
        model.fit(X).predict_interval(X, 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 5 * peaks[1]
    assert model.correlations_[0] == pytest.approx(1 / (1 + 0.25 / 2), abs=0.02)


def test_levels_count_toward_the_memory_limit():
    X = subjects(1000)
    model = PostNonlinearCCA(1, views=2, covariates=["subject"], memory_limit=0.004, cv=[])
    with pytest.raises(ValueError, match=r"1,000 effects of covariates.*fewer columns or levels"):
        model.fit(X)
    model.fit(X.assign(subject=np.arange(4000) % 2))
