"""GradKCCA's choice of kernels and shrinkage, against planted relations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

from sklearn_pnmcca import GradKCCA
from sklearn_pnmcca.inspection import bootstrap_components

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*training correlations mean nothing")


def planted(relation, n_rows=1800, width=4):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((2, n_rows, width))
    signal = relation(X)
    Y[:, 1] = signal / signal.std() + 0.1 * rng.standard_normal(n_rows) - Y[:, 0]
    return X, Y


def power(degree):
    return lambda X: (X[:, 0] + X[:, 1]) ** degree


def auto(n_components=1, **settings):
    return GradKCCA(n_components, **{"kernel": "auto", "random_state": 0, **settings})


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_the_planted_power_is_chosen_in_the_view_that_has_it(degree, order):
    views = planted(power(degree))[::order]
    model = auto().fit(*(view[:800] for view in views))
    assert model.degree_[::order] == (degree, 1)
    assert model.kernel_[::order] == ("poly" if degree > 1 else "linear", "linear")
    assert model.correlations(*(view[800:] for view in views))[0] > 0.99


@pytest.mark.parametrize("gamma", [0.1, 0.35, 0.7])
def test_a_peak_gets_an_rbf_kernel_of_its_width(gamma):
    X, Y = planted(lambda X: np.exp(-gamma * ((X - [0.5, -0.5, 0]) ** 2).sum(axis=1)), width=3)
    # With both kernels free, a power in the second view can stand in for the width.
    model = auto(kernel=("auto", "linear")).fit(X[:800], Y[:800])
    assert model.kernel_[0] == "rbf"
    assert_allclose(model.gamma_[0], gamma, rtol=0.35)
    assert model.correlations(X[800:], Y[800:])[0] > 0.985


def test_the_kernel_suits_every_component():
    X, Y = np.random.default_rng(0).standard_normal((2, 1600, 5))
    Y[:, :2] = Y[:, :2] * [0.05, 0.3] + np.c_[X[:, 0], X[:, 1] ** 2]
    assert auto(2).fit(X[:600], Y[:600]).correlations(X[600:], Y[600:]).min() > 0.95


def test_unrelated_views_stay_at_chance_with_a_warning():
    X, Y = np.random.default_rng(0).standard_normal((2, 4200, 15))
    with pytest.warns(UserWarning, match="agree far less on held-out rows"):
        model = auto().fit(X[:200], Y[:200])
    assert abs(model.correlations(X[200:], Y[200:])[0]) < 3.5 / np.sqrt(4000)


def test_what_was_used_can_be_asked_for():
    X, Y = planted(power(3), 600)
    model = auto(kernel=("auto", "linear"), shrinkage=("auto", 0.01)).fit(X, Y)
    used = {name: getattr(model, f"{name}_") for name in model.cv_results_["params"][0]}
    assert set(used) == {"kernel", "degree", "coef0", "gamma", "shrinkage"}
    assert used in model.cv_results_["params"]
    assert {each[1] for each in model.cv_results_["param_kernel"]} == {"linear"}
    assert {each[1] for each in model.cv_results_["param_shrinkage"]} == {0.01}
    expected = model.transform(X)
    assert_allclose(model.set_params(**used).fit(X, Y).transform(X), expected, atol=0.01)
    assert not hasattr(model, "cv_results_")


@pytest.mark.parametrize("is_skewed", [False, True])
def test_automatic_settings_stop_a_wide_table_from_overfitting(is_skewed):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(1100, 1)) + 3 * rng.normal(size=(2, 1100, 80))
    X, Y = (np.exp(X / 4), np.exp(Y / 4)) if is_skewed else (X, Y)
    plain, model = (
        each.set_params(outliers="keep").fit(X[:100], Y[:100])
        for each in (auto(kernel="poly", shrinkage=0), GradKCCA(random_state=0))
    )
    assert plain.correlations(X[100:], Y[100:])[0] < 0.4
    assert model.correlations(X[100:], Y[100:])[0] > 0.75
    assert min(model.shrinkage_) >= 1


def test_a_relation_in_a_narrow_direction_gets_no_ridge():
    rng = np.random.default_rng(0)
    signal, common, noise = rng.normal(size=(3, 400))
    X = np.c_[common + 0.02 * signal, common]
    model = auto(kernel="linear", shrinkage="auto").fit(X, signal + 0.1 * noise)
    assert model.correlations_[0] > 0.99


def test_groups_keep_a_subject_on_one_side():
    rng, groups = np.random.default_rng(0), np.arange(300) % 30
    X, Y = rng.normal(size=(2, 30, 20))[:, groups] + 0.05 * rng.normal(size=(2, 300, 20))
    assert auto().fit(X, Y).cv_results_["mean_test_score"].max() > 2
    with pytest.warns(UserWarning, match="agree far less on held-out rows"):
        assert auto().fit(X, Y, groups=groups).cv_results_["mean_test_score"].max() < 1


def test_cv_decides_which_rows_judge():
    X, Y = planted(power(2), 600)
    assert max(auto(cv=TimeSeriesSplit(3)).fit(X, Y).cv_results_["n_splits"]) == 3
    Y[500:] = Y[500:][::-1]
    assert auto(cv=[(np.arange(400), np.arange(400, 500))]).fit(X, Y).degree_[0] == 2
    assert auto(cv=[(np.arange(400), np.arange(500, 600))]).fit(X, Y).degree_[0] == 1


def test_rows_of_small_weight_do_not_choose_the_kernel():
    (X, squares), (_, lines) = planted(power(2), 900), planted(power(1), 900)
    is_square = np.arange(900) < 450
    Y = np.where(is_square[:, None], squares, lines)
    assert auto().fit(X, Y, sample_weight=np.where(is_square, 1, 1e-6)).degree_ == (2, 1)
    assert auto().fit(X, Y, sample_weight=np.where(is_square, 1e-6, 1)).degree_ == (1, 1)


def test_a_table_too_short_to_split_stays_linear():
    model = auto(shrinkage="auto").fit(*planted(power(2), 4))
    assert model.kernel_ == ("linear", "linear")
    assert not hasattr(model, "cv_results_")


def test_a_bootstrap_keeps_the_chosen_kernel(monkeypatch):
    X, Y = planted(power(3), 400)
    model = auto().fit(X, Y)
    monkeypatch.delattr("sklearn_pnmcca._gradkcca.estimator.Search")
    result = bootstrap_components(model, X, Y, n_resamples=5, random_state=0)
    assert result.correlation_intervals.min() > 0.97


@pytest.mark.parametrize(
    ("given", "kernel"), [({"degree": 3}, "poly"), ({"coef0": 0}, "poly"), ({"gamma": 0.3}, "rbf")]
)
def test_a_kernels_own_parameter_stays_and_implies_it(table, given, kernel):
    model = GradKCCA(views=[4, 3], random_state=0, **given).fit(table)
    assert model.kernel_ == (kernel, kernel)
    assert all(getattr(model, f"{name}_") == (value, value) for name, value in given.items())
