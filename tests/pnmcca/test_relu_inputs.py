"""The ReLU network on awkward tables: gaps, faults, odd columns and odd shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TASK = make_post_nonlinear(1000, mixing="reference", random_state=0)
TRAIN, TEST = TASK.data[:500], TASK.data[500:]


def fit(X, n_components=2, views=2, **params):
    params = {"hidden_size": 16, "max_iter": 3, "inner_iter": 10, "random_state": 0, **params}
    return PostNonlinearCCA(n_components, views=views, network="relu", **params).fit(X)


@pytest.mark.parametrize(
    ("factor", "shift"), [(1e12, 0), (1e-12, 0), (1e200, 0), (1, 1e8), (-1, 0)]
)
def test_rescaled_shifted_and_negated_columns_give_the_same_subspace(factor, shift):
    def change(X):
        return np.where(np.arange(10) % 3 == 0, factor * X + shift, X)

    changed = fit(change(TRAIN))
    assert subspace_distance(fit(TRAIN).transform(TEST), changed.transform(change(TEST))) < 1e-4
    expected = fit(TRAIN).undistort(TEST)[:, 0] * np.sign(factor)
    assert_allclose(changed.undistort(change(TEST))[:, 0], expected, atol=1e-3)


def test_the_order_of_the_views_does_not_matter():
    swapped = fit(np.roll(TRAIN, 5, axis=1)).transform(np.roll(TEST, 5, axis=1))
    assert subspace_distance(fit(TRAIN).transform(TEST), swapped) < 1e-4


def one_gap_per_row(X, rng):
    X[np.arange(len(X)), rng.integers(X.shape[1], size=len(X))] = np.nan


def absent_views(X, rng):
    X[:200, :5] = X[200:400, 5:] = np.nan


@pytest.mark.parametrize("remove", [one_gap_per_row, absent_views])
@pytest.mark.slow
def test_the_truth_is_recovered_through_gaps(remove):
    task = make_post_nonlinear(1500, mixing="reference", random_state=0)
    X = task.data[:1000].copy()
    remove(X, np.random.default_rng(0))
    model = fit(X, hidden_size=256, max_iter=20, inner_iter=50)
    assert subspace_distance(task.shared[1000:], model.transform(task.data[1000:])) < 0.1
    assert_array_equal(np.isnan(model.undistort(X)), np.isnan(X))
    assert np.isfinite(model.transform(X)).all()


def test_gaps_do_not_make_unrelated_views_agree():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((2400, 10)) < 0.3, np.nan, rng.normal(size=(2400, 10)))
    assert np.abs(fit(X[:400], inner_iter=50).correlations(X[400:])).max() < 0.08


def test_empty_rows_are_left_out():
    with pytest.warns(UserWarning, match="3 row"):
        model = fit(np.r_[np.full((3, 10), np.nan), TRAIN])
    assert_allclose(model.transform(TEST), fit(TRAIN).transform(TEST), atol=1e-8)


def test_a_faulty_cell_is_treated_as_missing():
    faulty, gappy = TRAIN.copy(), TRAIN.copy()
    faulty[7, 1], gappy[7, 1] = 1e9, np.nan
    with pytest.warns(UserWarning, match="row 7"):
        model = fit(faulty)
    assert_allclose(model.transform(TEST), fit(gappy).transform(TEST), atol=1e-8)


def test_a_column_seen_only_in_a_faulty_row_counts_as_constant():
    X = np.c_[np.full(500, np.nan), TRAIN]
    X[7, [0, 1, 7]] = 3.0, 1e9, 1e9
    with pytest.warns(UserWarning, match="row 7"):
        model = fit(X, views=[6, 5])
    assert np.isfinite(model.transform(np.c_[np.ones(500), TEST])).all()


@pytest.mark.parametrize("n_hidden_layers", [1, 2])
def test_constant_duplicated_binary_and_sparse_columns(n_hidden_layers):
    first = TRAIN[:, 0]
    sparse = np.where(first > np.quantile(first, 0.95), first, 0)
    X = np.c_[np.full(500, 0.1), first, first > np.median(first), sparse, TRAIN]
    model = fit(X, views=[9, 5], n_hidden_layers=n_hidden_layers)
    assert_array_equal(model.components_[0][:, 0], 0)
    assert_array_equal(model.undistort(X + 1)[:, 0], 0)
    assert_array_equal(model.inverse_transform(model.transform(X))[:, 0], 0.1)
    assert_allclose(model.undistort(X)[:, 1:].std(axis=0), 1)
    assert model.correlations_[0] > 0.9


def test_a_nearly_duplicated_column_is_not_taken_for_divergence():
    rng = np.random.default_rng(0)
    X = make_post_nonlinear(300, mixing="reference", noise=0.3, random_state=1).data
    X = np.c_[X[:, 0] + 1e-4 * rng.normal(size=300), X]
    assert fit(X, views=[6, 5], hidden_size=256, inner_iter=2).correlations_[0] > 0.9


def test_identical_views_converge_to_correlations_of_one():
    model = fit(np.tile(TRAIN[:, :5], 2), max_iter=100)
    assert model.n_iter_ < 100
    assert_allclose(model.correlations_, 1, atol=1e-6)


def test_a_wide_table_of_noise_has_no_held_out_correlation():
    X = np.random.default_rng(0).normal(size=(1030, 120))
    with pytest.warns(UserWarning, match="mean nothing"):
        model = fit(X[:30], hidden_size=8)
    assert np.abs(model.correlations(X[30:])).max() < 0.12


@pytest.mark.parametrize("hidden_size", [1, 2, 3, 1024])
def test_ten_rows_of_one_column_per_view(hidden_size):
    X = np.c_[np.arange(10.0), np.exp(np.arange(10.0) / 3)]
    model = fit(X, 1, hidden_size=hidden_size)
    assert model.hidden_size_ == hidden_size
    assert model.correlations_[0] > np.corrcoef(X.T)[0, 1] - 1e-3


@pytest.mark.parametrize("n_hidden_layers", [1, 2])
def test_rows_are_independent_and_finite_however_far_out(n_hidden_layers):
    model = fit(TRAIN, n_hidden_layers=n_hidden_layers)
    rows = np.r_[TEST[:20], 5 * TEST[:5]]
    singly = np.vstack([model.transform(row[None]) for row in rows])
    assert_allclose(model.transform(rows[::-1])[::-1], singly, rtol=0, atol=1e-10)
    far = np.finfo(float).max * np.array([[1.0], [-1.0]]).repeat(10, axis=1)
    assert np.isfinite(model.undistort(far)).all()
    assert np.isfinite(model.transform(far)).all()
    assert np.isfinite(model.inverse_transform([[1e200, -1e200]])).all()


def test_a_long_table_is_fitted_from_all_of_its_range():
    X = make_post_nonlinear(6000, mixing="reference", random_state=0).data
    curves = fit(X, hidden_size=64, max_iter=1)._model.projection.curves
    errors = (curves.distort(curves.at(X)) - X) / X.std(axis=0)
    assert np.quantile(np.abs(errors), 0.99) < 0.02


@pytest.mark.parametrize(
    ("n_columns", "params"), [(20_000, {}), (10, {"hidden_size": 10_000, "n_hidden_layers": 2})]
)
def test_an_oversized_problem_is_refused(n_columns, params):
    with pytest.raises(ValueError, match=r"GiB.*hidden_size"):
        fit(np.zeros((10, n_columns)), **params)
