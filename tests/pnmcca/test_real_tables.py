"""What real tables hold: skewed tails, rare groups, wrong values, gaps and dependent rows."""

import warnings

import dask.array as da
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca._selection.matching import match_ranks
from sklearn_pnmcca.inspection import component_significance
from sklearn_pnmcca.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FIXED = {"hidden_size": 5, "smoothing": 30, "prior": "normal", "shrinkage": 0.01}


def factor_table(n_rows, n_columns=6, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(n_rows, 1))
    return shared + noise * rng.normal(size=(n_rows, n_columns)), shared


@pytest.mark.parametrize("seed", [0, 7])
def test_no_component_of_the_cancer_table_is_a_spike(seed):
    X = np.random.default_rng(seed).permutation(load_breast_cancer().data[:, :20])[:455]
    squares = PostNonlinearCCA(3, views=2).fit_transform(X) ** 2
    assert (np.sort(squares, axis=0)[-5:].sum(axis=0) / squares.sum(axis=0)).max() < 0.3


@pytest.mark.parametrize("n_members", [10, 20, 21, 80])
@pytest.mark.filterwarnings("error:.*extreme cell")
def test_a_rare_group_that_two_views_confirm_is_a_component(n_members):
    X, member = factor_table(1000)[0], np.arange(1000) < n_members
    X[:, [0, 3]] = member[:, None] + 0.02 * np.random.default_rng(1).normal(size=(1000, 2))
    embedding = PostNonlinearCCA(2, views=2).fit_transform(X)
    assert np.abs(np.corrcoef(member, embedding.T)[0, 1:]).max() > 0.9


@pytest.mark.parametrize("n_rows", [1000, 60_000])
def test_only_extremes_that_no_other_view_confirms_are_outliers(n_rows):
    X, heights = factor_table(n_rows)[0], np.linspace(200, 400, 12)
    X[:12, 0] = X[:12, 4] = X[20:32, 1] = X[20:32, 2] = heights
    X[40:52, [3, 5]], X[60, 0] = -999, 1e9
    with pytest.warns(UserWarning, match="^49 extreme cell"):
        low, high = PostNonlinearCCA(views=2, **FIXED).fit(X).outlier_bounds_
    assert 400 < high[0] < 1e9
    assert_array_equal(high < 200, [0, 1, 1, 0, 0, 0])
    assert_array_equal(low > -999, [0, 0, 0, 1, 0, 1])


def test_an_episode_is_predicted_at_its_height():
    rng = np.random.default_rng(0)
    level = np.r_[rng.gamma(6, 1.5, 990), rng.uniform(200, 400, 20)]
    X = level[:, None] * rng.lognormal(0, 0.05, (1010, 3))
    predicted = PostNonlinearCCA(views=[2, 1]).fit(X[:1000]).predict_view(X[1000:], 1)
    assert_allclose(predicted[:, 0], X[1000:, 2], rtol=0.25)


def test_one_rule_in_every_method(make_model, table):
    table[5, 2] = 1e9
    with pytest.warns(UserWarning, match="outliers='keep'"):
        model = make_model().fit(table)
    calls = [model.transform, model.transform_views, model.correlations, model.score]
    calls += [lambda X: model.transform_view(X[:, :4], 0)]
    calls += [lambda X: model.transform(da.from_array(X)).compute(scheduler="synchronous")]
    if make_model.kind != "gradkcca":
        calls += [lambda X: model.predict_view(X, 1), model.undistort]
    for call in calls:
        with pytest.warns(UserWarning, match="^1 extreme cell.*outliers='keep'"):
            result = call(table)
        assert np.nanmax(np.abs(result)) < 100
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*extreme cell")
        assert np.isinf(make_model(outliers="keep").fit(table).outlier_bounds_).all()


def test_wrong_values_inside_the_range(paper):
    rng = np.random.default_rng(0)
    X = np.where(rng.random(paper.X.shape) < 0.01, rng.permutation(paper.X), paper.X)
    with pytest.warns(UserWarning, match=r"On \d+ row.* disagree grossly.*outliers='keep'"):
        model = PostNonlinearCCA(2, views=2).fit(X)
    assert model.score(paper.X_test, paper.shared_test) > -0.03
    assert (X != paper.X)[model.discounted_rows_].any(axis=1).mean() > 0.8
    kept = PostNonlinearCCA(2, views=2, outliers="keep").fit(X)
    assert kept.score(paper.X_test, paper.shared_test) < -0.1


@pytest.mark.parametrize("n_rows", [600, 50_000])
def test_unpaired_rows_do_no_harm(n_rows):
    X = np.exp(factor_table(n_rows, 12, noise=1.5)[0] / 2)
    new = X[-300:].copy()
    X[60:, 6:] = np.nan
    models = [PostNonlinearCCA(views=2).fit(rows) for rows in (X, X[:60])]
    assert subspace_distance(*(model.transform(new) for model in models)) < 0.02
    assert models[0].n_samples_used_ == n_rows


@pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)
def test_views_must_be_linked(make_model):
    X, shared = factor_table(300, 8)
    X[:150, 4:] = X[150:, :2] = np.nan
    chained = make_model(1, views=4).fit(X)
    assert subspace_distance(shared, chained.transform(X)) < 0.4
    X[150:, 2:4] = np.nan
    with pytest.raises(ValueError, match=r"\[0, 1\] and \[2, 3\] are never seen together"):
        make_model(1, views=4).fit(X)


@pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)
@pytest.mark.parametrize("n_values", [0, 5])
def test_a_column_with_a_handful_of_values_has_weight_0(make_model, table, n_values):
    X = np.c_[table, np.arange(200.0)]
    gappy = X.copy()
    gappy[n_values:, 7] = np.nan
    with pytest.warns(UserWarning, match="weight 0: column 7 of X"):
        model = make_model(views=[4, 4]).fit(gappy)
    assert_array_equal(model.components_[1][:, 3], 0)
    assert_allclose(model.correlations(X), make_model().fit(table).correlations_, atol=0.02)


def test_a_view_that_shares_nothing_is_named():
    X = factor_table(400, 9)[0]
    with warnings.catch_warnings(action="error"):
        PostNonlinearCCA(views=3).fit(X)
    X[:, 3:6] = X[::-1, 3:6]
    with pytest.warns(UserWarning, match="View 1 shows no agreement"):
        PostNonlinearCCA(views=3).fit(X)


@pytest.mark.parametrize("n_nonzero", [None, 10])
def test_overfitting_is_pointed_out_on_a_table_that_is_not_wide(n_nonzero):
    with pytest.warns(UserWarning, match="far less on held-out rows"):
        PostNonlinearCCA(1, views=2, n_nonzero=n_nonzero, **FIXED).fit(
            np.random.default_rng(0).normal(size=(120, 40))
        )


def test_match_ranks_equal_a_count():
    first, second = np.random.default_rng(0).integers(3, size=(2, 2, 30)).astype(float)
    distances = ((first.T[:, None] - second.T) ** 2).sum(axis=2)
    own = np.diag(distances)[:, None]
    nearer = sum(
        (each < own).sum(1) + ((each == own).sum(1) - 1) / 2 for each in (distances, distances.T)
    )
    assert_allclose(match_ranks(first, second), nearer / 58)


def test_repeated_visits_need_groups():
    X, subject = factor_table(2050, 20, noise=2.5)[0], np.arange(250) % 50
    visits = X[subject] + 0.01 * np.random.default_rng(1).normal(size=(250, 20))
    fits = [PostNonlinearCCA(1, views=2).fit(visits, groups=each) for each in (subject, None)]
    assert fits[0].correlations(X[50:]) > fits[1].correlations(X[50:]) + 0.1


def test_copied_noise_is_not_significant():
    X = np.random.default_rng(0).normal(size=(100, 20)).repeat(2, axis=0)
    result = component_significance(PostNonlinearCCA(views=2, **FIXED), X, random_state=0)
    assert not set(result.train_rows // 2) & set(result.test_rows // 2)
    assert result.pvalues[0] > 0.05


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_a_search_in_a_pipeline(table, routing):
    search = GridSearchCV(
        PostNonlinearCCA(views=[4, 3], **FIXED), {"hidden_size": [4]}, cv=GroupKFold(2)
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        result = component_significance(
            make_pipeline(StandardScaler(), search),
            table,
            groups=np.arange(200) // 4,
            random_state=0,
        )
    assert result.pvalues[0] < 0.05


def test_cv_and_its_results(table):
    splitter = TimeSeriesSplit(3)
    forms = splitter, list(splitter.split(table)), 2
    models = [PostNonlinearCCA(2, views=[4, 3], hidden_size=5, cv=cv).fit(table) for cv in forms]
    scores = [model.cv_results_["mean_test_score"][0] for model in models]
    assert scores[0] == scores[1] != scores[2]
    model = models[0]
    chosen = {name: getattr(model, f"{name}_") for name in FIXED}
    assert chosen in model.cv_results_["params"]
    assert (model.cv_results_["param_prior"] == model.prior_).any()
    assert not hasattr(model.set_params(**FIXED).fit(table), "cv_results_")


@pytest.mark.parametrize(
    ("params", "groups", "message"),
    [
        ({"cv": 5}, np.arange(200) % 3, "more folds than"),
        ({"cv": GroupKFold(2)}, None, "groups"),
        ({"cv": [([0], [1])]}, None, "no fold"),
        ({"cv": 3, "network": "relu"}, None, "takes no cv"),
        ({}, np.arange(10), "one label per row"),
    ],
)
def test_bad_folds(table, params, groups, message):
    with pytest.raises(ValueError, match=message):
        PostNonlinearCCA(views=[4, 3], **params).fit(table, groups=groups)


def test_warnings_from_training_point_at_the_caller(table):
    with pytest.warns(UserWarning, match="still improving") as caught:
        PostNonlinearCCA(views=[4, 3], max_iter=1, tol=0, **FIXED).fit(table)
    assert {each.filename for each in caught} == {__file__}
