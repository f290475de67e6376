"""The one ridge regression, and its refinements, against scikit-learn and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge

from sklearn_pnmcca._heads.regression import refinement
from sklearn_pnmcca._math.descent import minimise
from sklearn_pnmcca._math.ridge import Blocks, LeastSquares, RidgePath


def effective(weights):
    return weights * weights.sum() / (weights @ weights)


@pytest.mark.parametrize("n_features", [5, 60])
def test_the_ridge_is_that_of_scikit_learn(n_features):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(40, n_features)), rng.uniform(1, 3, 30)
    y, variances = X[:, :3] + rng.normal(size=(40, 3)), rng.uniform(0, 2, n_features)
    variances[-1], factors = 0, np.array([0.01, 1, 30])
    path, scaled = (
        RidgePath(LeastSquares.of(X[10:], y[10:], weights), variances),
        X * variances**0.5,
    )
    expected = Ridge(factors).fit(scaled[10:], y[10:], effective(weights)).predict(scaled[:10])
    assert_allclose(path.predict(X[:10], factors), expected, atol=1e-8)
    assert_allclose(path.ridge(factors)(X[:10]), expected, atol=1e-8)


def test_sums_over_blocks_give_the_same_problem():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(3, size=(90, 4)), rng.normal(size=(90, 2)), rng.uniform(1, 3, 90)
    blocks = (slice(30), slice(30, None))
    summed = LeastSquares.from_sums(
        sum(LeastSquares.sums_of(X[a], y[a], weights[a]) for a in blocks), 2
    )
    whole = LeastSquares.of(X, y, weights)
    for name in "centre", "mean", "n_rows", "cross", "squares", "gram":
        assert_allclose(getattr(summed, name), getattr(whole, name))


@pytest.mark.parametrize("n_rows", [30, 2000])
def test_a_target_with_gaps_is_regressed_on_the_rows_that_have_it(n_rows):
    rng = np.random.default_rng(0)
    X, seen = rng.normal(size=(n_rows, 40)), rng.random(n_rows) < 0.6
    y = X @ rng.normal(size=(40, 1)) + rng.normal(size=(n_rows, 1))
    problem = LeastSquares.of(X, np.where(seen[:, None], y, np.nan), np.ones(n_rows))
    expected = Ridge(10).fit(X[seen], y[seen]).predict(X)
    found = RidgePath(problem, np.full(40, 0.1)).predict(X, 1.0)
    assert np.std(found.ravel() - expected.ravel()) < 0.02 * expected.std()


def test_one_block_gets_the_penalty_of_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 50))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = X @ rng.normal(0, 0.1, 50) + rng.normal(size=300)
    path = RidgePath.fit(LeastSquares.of(X, y[:, None], np.ones(300)), Blocks.single(50))
    bayesian = BayesianRidge().fit(X, y)
    assert_allclose(path.variances, bayesian.alpha_ / bayesian.lambda_, rtol=0.05)
    assert_allclose(path.noise(), 1 / bayesian.alpha_, rtol=0.02)


@pytest.mark.parametrize("n_noisy", [50, 600])
def test_a_block_of_noise_gets_a_far_higher_penalty(n_noisy):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4 + n_noisy))
    y = X[:, :4].sum(axis=1, keepdims=True) + rng.normal(size=(200, 1))
    block = 1 * (np.arange(X.shape[1]) >= 4)
    blocks = Blocks.single(len(block))._replace(block=block)
    variances = RidgePath.fit(LeastSquares.of(X, y, np.ones(200)), blocks).variances
    assert variances[4:].max() < 0.01 < 0.5 < variances[:4].min()  # 0 and 1 are planted


def test_the_logistic_loss_is_that_of_scikit_learn(monkeypatch):
    monkeypatch.setattr(refinement, "LEAST_GAIN", 1e-12)
    monkeypatch.setattr(refinement, "MOST_PASSES", 100)
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(200, 6)), rng.uniform(1, 3, 200)
    y = 1 * (X[:, 0] + rng.logistic(size=200) > 1)
    path = RidgePath(LeastSquares.of(X, np.eye(2)[y], weights), np.full(6, 0.1))
    objective = refinement.Objective.of(refinement.logistic_loss, path, np.ones(2), weights)
    (ridge,) = refinement.refined(
        [objective],
        lambda a: [refinement.loss_sums(refinement.logistic_loss, *a, X, np.eye(2)[y], weights)],
    )
    # The two classes' slopes are each half of the one that scikit-learn penalises.
    peer = LogisticRegression(C=2 * 0.1 / objective.curvature[0], tol=1e-10)
    expected = peer.fit(X, y, effective(weights)).predict_proba(X)
    assert_allclose(softmax(ridge(X), axis=1), expected, atol=1e-5)


@pytest.mark.parametrize("error", [0.01, 1, 100])
def test_the_descent_solves_a_quadratic_whatever_the_scale_of_its_guide(error):
    rng = np.random.default_rng(0)
    root, target = rng.normal(size=(30, 8)), rng.normal(size=8)
    hessian = root.T @ root

    def objective(x):
        return x @ hessian @ x / 2 - target @ x, hessian @ x - target

    found = minimise(objective, lambda a: error * a / hessian.diagonal(), np.zeros(8), 40, 1e-16)
    assert_allclose(found, np.linalg.solve(hessian, target), atol=1e-6)
