import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.metrics import r2_score
from sklearn.preprocessing import scale

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca._pnmcca.prediction.ridge import RIDGES, fit_ridge, predict_ridge
from sklearn_pnmcca.datasets import make_post_nonlinear

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
both_networks = pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)


@pytest.mark.parametrize("shared", ["polynomial", "normal"])
def test_views_with_no_private_part_are_recovered(shared):
    X = make_post_nonlinear(1500, n_private=0, shared=shared, random_state=0).data
    model, new = PostNonlinearCCA(2, views=2).fit(X[:1000]), X[1000:]
    predicted = np.hstack([model.predict_view(new, view) for view in (0, 1)])
    for estimate in (predicted, model.inverse_transform(model.transform(new))):
        assert (np.median(np.abs(estimate - new), axis=0) < 0.05 * new.std(axis=0)).all()


def test_on_linear_data_nothing_is_lost_to_least_squares():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 6))
    y = X @ rng.normal(size=(6, 4)) + rng.normal(size=(4000, 4))
    # One component, although four directions of X predict y.
    ours = PostNonlinearCCA().fit(X[:2000], y[:2000]).predict_view(X[2000:], 1)
    best = LinearRegression().fit(X[:2000], y[:2000]).predict(X[2000:])
    assert (r2_score(best, ours, multioutput="raw_values") > 0.99).all()


@pytest.mark.parametrize("n_features", [5, 60])
def test_the_ridge_is_that_of_scikit_learn(n_features):
    rng = np.random.default_rng(0)
    X = scale(rng.normal(size=(40, n_features)))
    y = X[:, :3] + rng.normal(size=(40, 3)) * [0.3, 1, 3]
    state, held_out = fit_ridge(X, y, np.full(40, 1 / 40))
    expected = RidgeCV(40 * RIDGES, alpha_per_target=True).fit(X, y)
    assert_allclose(predict_ridge(state, X + 1), expected.predict(X + 1), atol=1e-5)
    refitted = Ridge(expected.alpha_).fit(X[1:], y[1:]).predict(X[:1])
    assert_allclose(held_out[:1], refitted, atol=1e-3)


@both_networks
def test_the_predicted_view_is_not_read(make_model, table):
    model = make_model().fit(table)
    expected = model.predict_view(table, 1)
    for placeholder in (np.nan, np.inf):
        table[:, 4:] = placeholder
        assert_array_equal(model.predict_view(table, 1), expected)


@both_networks
def test_predictions_far_outside_are_finite(make_model, table):
    model = make_model().fit(table)
    assert np.isfinite(model.predict_view(table * 1e200, 0)).all()
    assert np.isfinite(model.inverse_transform([[1e9, -1e9]])).all()


@both_networks
def test_columns_keep_their_places(make_model, table):
    frame = pd.DataFrame(table, columns=list("abcdefg")).assign(id="x", flat=3.0)
    shuffled = frame[[*"aebfcgd", "id", "flat"]]
    views = [list("abcd"), [*"efg", "flat"]]
    model, reference = (make_model(views=views).fit(X) for X in (shuffled, frame))
    order = [0, 4, 1, 5, 2, 6, 3]
    assert_allclose(model.undistort(shuffled)[:, :7], reference.undistort(frame)[:, order])
    back, expected = (each.inverse_transform([[0.5, -1]])[0] for each in (model, reference))
    assert_allclose(back, [*expected[order], np.nan, 3.0])


def test_refusals(table):
    model = PostNonlinearCCA(2).fit(table[:, :4], table[:, 4:])
    with pytest.raises(ValueError, match="only view=1"):
        model.predict_view(table[:, :4], 0)
    with pytest.raises(ValueError, match="from 0 to 1; got 2"):
        model.predict_view(table[:, :4], 2)
    with pytest.raises(ValueError, match="3 columns, but the model has 2"):
        model.inverse_transform(table[:, :3])


def test_a_flat_tail_does_not_blow_predictions_up():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(3000, 1))
    X = shared + 0.3 * rng.normal(size=(3000, 2))
    # Rare spikes that X does not explain: the curve of y flattens to ignore them.
    y = shared + 0.3 * rng.normal(size=(3000, 1))
    y = y + (y > 1.5) * rng.exponential(5, y.shape)
    model = PostNonlinearCCA(prior="rank").fit(X[:1000], y[:1000])
    assert r2_score(y[1000:], model.predict_view(X[1000:], 1)) > 0.3
    assert model.predict_view([[5.0, 5.0]], 1) < 2 * y.max()
