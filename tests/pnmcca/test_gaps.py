import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca._math.gaussian import FullGaussian, estimate_by_em
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore:.*row.s. have no")
seeds = st.integers(0, 1000)


def with_gaps(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


@given(seeds)
def test_filling_matches_the_textbook_conditional(seed):
    rng = np.random.default_rng(seed)
    covariance = np.cov(rng.normal(size=(10, 30)))
    columns = with_gaps(rng.normal(size=(40, 10)), 0.3, seed)
    filled, spread = FullGaussian(covariance, 0.0).fill_with_covariance(
        columns, np.ones(len(columns))
    )
    for row, result in zip(columns, filled, strict=True):
        gap = np.isnan(row)
        slopes = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap][:, gap])
        assert_allclose(result[gap], row[~gap] @ slopes, atol=1e-6)
        assert_array_equal(result[~gap], row[~gap])
        spread[np.ix_(gap, gap)] -= covariance[gap][:, gap] - covariance[gap][:, ~gap] @ slopes
    assert_allclose(spread, 0, atol=1e-5)


def test_em_and_draws_recover_a_planted_gaussian_when_gaps_depend_on_values():
    rng = np.random.default_rng(0)
    covariance = np.array([[1, 0.8], [0.8, 1]])
    columns = rng.multivariate_normal([0, 0], covariance, 20_000)
    columns[columns[:, 0] > 0.5, 1] = np.nan
    mean, estimate = estimate_by_em(columns, 0.0)
    assert_allclose(mean, 0, atol=0.03)
    assert_allclose(estimate, covariance, atol=0.04)
    drawn = FullGaussian(covariance, 0.0).draw(columns, rng.normal(size=columns.shape))
    assert_allclose(np.cov(drawn.T), covariance, atol=0.04)


def test_the_papers_task_with_scattered_gaps(paper):
    model = PostNonlinearCCA(2, views=2).fit(with_gaps(paper.X, 0.05))
    assert model.score(paper.X_test, paper.shared_test) > -0.01
    assert model.score(with_gaps(paper.X_test, 0.05, 1), paper.shared_test) > -0.15


@pytest.mark.slow
def test_no_complete_row_beats_imputing_first():
    task = make_post_nonlinear(700, n_features=20, n_private=5, noise=0.05, random_state=0)
    X = with_gaps(task.data, 0.1)
    X[np.arange(700), np.arange(700) % 40] = np.nan
    ours, imputed = (
        PostNonlinearCCA(2, views=2, hidden_size=12).fit(Z[:400]).score(Z[400:], task.shared[400:])
        for Z in (X, SimpleImputer().fit_transform(X))
    )
    assert -ours < -imputed / 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)
def test_gappy_noise_stays_at_chance(make_model):
    X = with_gaps(np.random.default_rng(0).lognormal(size=(2300, 7)), 0.3)
    assert np.abs(make_model().fit(X[:300]).correlations(X[300:])).max() < 3 / 2000**0.5


@settings(max_examples=6)
@given(seeds, st.floats(0.02, 0.4))
def test_any_pattern_of_gaps_keeps_the_promises(seed, share):
    task = make_post_nonlinear(200, n_features=[4, 3, 3], noise=0.2, random_state=seed)
    X = with_gaps(task.data, share, seed + 1)
    X[:20, 4:7] = np.nan
    model = PostNonlinearCCA(2, views=task.views, hidden_size=8).fit(X)
    embedding = model.transform(X)[~np.isnan(X).all(axis=1)]
    assert_allclose([embedding.mean(axis=0), embedding.std(axis=0)], [[0, 0], [1, 1]], atol=1e-8)
    assert_allclose(model.correlations(X), model.correlations_)
    assert_array_equal(np.isnan(model.undistort(X)), np.isnan(X))
    assert np.isfinite(model.predict_view(X, 1)).all()
    # No view's embedding may depend on another view.
    views = model.transform_views(X)
    assert_allclose(model.transform_view(X[:, :4], 0), views[0], atol=1e-10)
    assert_array_equal(views[1][:20], 0)


def test_rows_that_lack_a_view_are_embedded_from_the_other(paper):
    X, X_test = paper.X.copy(), paper.X_test.copy()
    X[:300, :5] = X[300:600, 5:] = X_test[:500, :5] = np.nan
    model = PostNonlinearCCA(2, views=2).fit(X)
    assert subspace_distance(paper.shared_test, model.transform(X_test)) < 0.04
    assert model.score(X_test) == model.score(X_test[500:])
