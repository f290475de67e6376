"""The one rule for odd values, in training and in new rows."""

import warnings
from functools import partial

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_pnmcca import PostNonlinearCCA, PostNonlinearClassifier, PostNonlinearRegressor
from sklearn_pnmcca.exceptions import DataWarning, ExtrapolationWarning
from sklearn_pnmcca.inspection import column_residuals

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
both_networks = pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)
RIGID = {"hidden_size": 8, "smoothing": np.inf}


def sensors(n_rows, widths=(4, 3), level=None):
    rng = np.random.default_rng(0)
    level = rng.normal(size=(n_rows, 1)) if level is None else level
    return 10 * np.exp((level + 0.1 * rng.normal(size=(n_rows, sum(widths)))) / 2)


@both_networks
@pytest.mark.parametrize(
    ("columns", "reading"), [([1], 0), ([1], 999), ([0, 2], -999), ([0, 1, 2], -998.5)]
)
def test_a_code_or_a_dead_sensor_is_a_gap(make_model, columns, reading):
    model = make_model(1).fit(sensors(600))
    faulty = sensors(20, level=np.linspace(0, 2, 20)[:, None])
    gappy = faulty.copy()
    faulty[3:, columns], gappy[3:, columns] = reading, np.nan
    calls = [model.transform, model.transform_views, lambda X: model.predict_view(X, 1)]
    calls += [
        lambda X: model.predict_interval(X, 1),
        lambda X: model.impute(X * np.r_[[1] * 6, np.nan])[:, 6],
    ]
    calls += [lambda X: model.transform(da.from_array(X)).compute(scheduler="synchronous")]
    message = f"^{17 * len(columns)} extreme.*row 3, column {columns[0]} of X, and 16 more.*'keep'"
    for call in calls:
        with pytest.warns(DataWarning, match=message) as caught:
            found = call(faulty)
        assert len(caught) == 1
        assert_allclose(found, call(gappy))


def test_every_estimator_names_the_cell_unless_told_to_keep_it(make_model):
    X, new = sensors(600), sensors(5)
    new[2, 5] = -999
    with pytest.warns(UserWarning, match="not support them: -999 in row 2, column 5"):
        assert np.abs(make_model(1).fit(X).transform_view(new[:, 4:], 1)).max() < 5
    model = make_model(1, outliers="keep").fit(X)
    with warnings.catch_warnings(action="error"):
        assert np.abs(model.transform_view(new[:, 4:], 1)).max() > 5


def test_a_wide_view_with_gaps_is_screened_too():
    X = sensors(300, widths=(600, 3))
    X[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
    model, X[250, 7] = PostNonlinearCCA(1, views=[600, 3]).fit(X[:200]), -999
    with pytest.warns(UserWarning, match="^1 extreme cell.*row 50, column 7"):
        model.transform(X[200:])


@pytest.mark.parametrize(
    ("noise", "columns"), [(3.0, [0]), (0.1, [0, 1, 2, 3])], ids=["loose", "only copies"]
)
def test_a_far_value_that_nothing_contradicts_is_followed_with_a_warning(noise, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1)) + noise * rng.normal(size=(600, 4))
    model, new = PostNonlinearRegressor().fit(X, X.sum(axis=1)), np.zeros((2, 4))
    new[1, columns] = -999
    with pytest.warns(ExtrapolationWarning, match=f"^{len(columns)} cell.*-999 in row 1, column 0"):
        assert model.predict(new)[1] == pytest.approx(new[1].sum(), rel=0.25)
    with pytest.warns(ExtrapolationWarning):
        low, high = model.predict_interval(new)
    assert low[1] < new[1].sum() < high[1]


def test_a_cell_inside_its_range_is_used_as_it_is():
    X, new = sensors(600), sensors(20)
    new[:, 1] = X[:, 1].min()
    screened, kept = (
        PostNonlinearRegressor(outliers=a).fit(X[:, :4], X[:, 5]) for a in ("auto", "keep")
    )
    with pytest.warns(ExtrapolationWarning, match=r"repeat one value \('x1'\)") as caught:
        assert_array_equal(screened.predict(new[:, :4]), kept.predict(new[:, :4]))
    assert len(caught) == 1


def test_an_episode_with_a_dead_sensor_is_followed_by_the_others():
    X, new = sensors(600), sensors(10, level=np.full((10, 1), 5.0))
    model, truth = PostNonlinearCCA(1, views=[4, 3], **RIGID).fit(X), new[:, 4:].copy()
    new[:, 2] = 0
    with pytest.warns(DataWarning, match="^10 extreme cell"):
        assert np.median(model.predict_view(new, 1) / truth) == pytest.approx(1, abs=0.1)


@pytest.mark.filterwarnings("ignore::sklearn_pnmcca.exceptions.ExtrapolationWarning")
@pytest.mark.parametrize("kind", ["regressor", "classifier", "view"])
@pytest.mark.parametrize("seed", range(6))
def test_more_extreme_never_gives_more_average(kind, seed):
    rng = np.random.default_rng(seed)
    Z, sign = rng.normal(size=(320, 4)), rng.choice([-1, 1])
    X = [np.positive, np.exp, np.tanh][seed % 3](Z)
    y = sign * Z[:, 0] + 0.5 * Z[:, 1] + rng.normal(0, 0.4, 320)
    predict = {
        "regressor": lambda: PostNonlinearRegressor().fit(X[20:], y[20:]).predict,
        "classifier": lambda: PostNonlinearClassifier().fit(X[20:], y[20:] > 0).decision_function,
        "view": lambda: partial(PostNonlinearCCA(1).fit(X[20:], y[20:]).predict_view, view=1),
    }[kind]()
    for end, outward in (X[20:, 0].min(), -1), (X[20:, 0].max(), 1):
        values = end + outward * X[:, 0].std() * np.r_[0, np.geomspace(0.01, 1e6, 25)]
        rows = np.c_[np.tile(values, 20), X[:20, 1:].repeat(len(values), axis=0)]
        rises = np.diff(predict(rows).reshape(20, -1), axis=1) * sign * outward
        assert rises.min() > -1e-9


@pytest.mark.parametrize("value", [4095, 99, 1234.5])
@pytest.mark.parametrize("kind", ["outcome", "second view"])
@pytest.mark.parametrize(
    ("rows", "is_gap"),
    [("highest", False), ("lowest", True), ("random", True), ("of one site", True)],
)
def test_the_row_decides_whether_a_far_pile_is_believed(kind, value, rows, is_gap):
    rng = np.random.default_rng(0)
    level, other = rng.normal(size=(2, 1000))
    X = np.c_[level + rng.normal(0, 0.4, 1000), other]
    order = {
        "highest": -X[:, 0],
        "lowest": X[:, 0],
        "random": np.arange(1000),
        "of one site": other,
    }
    X[order[rows].argsort()[:120], 0] = value
    model = PostNonlinearRegressor() if kind == "outcome" else PostNonlinearCCA(1, **RIGID)
    with warnings.catch_warnings(record=True, action="always") as caught:
        bound = model.fit(X, level + rng.normal(0, 0.4, 1000)).outlier_bounds_[1, 0]
    assert (bound < value) == is_gap == any("120 extreme" in str(a.message) for a in caught)


def test_a_code_that_fills_whole_rows_does_not_bear_itself_out():
    X = sensors(600)
    X[::10] = -999
    with pytest.warns(DataWarning) as caught:
        model = PostNonlinearCCA(1, views=[4, 3], **RIGID).fit(X)
    assert any(str(each.message).startswith("420 extreme") for each in caught)
    assert model.n_samples_used_ == 540


def test_the_outcome_head_sees_that_a_cell_was_set_aside():
    """Those with the highest values withhold them, which the code for that gives away."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    y = X[:, 0] + rng.normal(0, 0.3, 1500)
    X[X[:, 0] > 1, 0] = -999
    with pytest.warns(DataWarning, match="extreme cell"):
        assert PostNonlinearRegressor().fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.85


def test_residuals_and_curves_still_show_the_cell():
    model, new = PostNonlinearCCA(1, views=[4, 3], **RIGID).fit(sensors(600)), sensors(5)
    new[:, 1] = 0
    assert (column_residuals(model, new)[:, 1] < -6).all()
    assert np.isfinite(model.undistort(new)).all()


CLEAN = {
    "sensors": lambda rng: sensors(2600, (6, 6)),
    "an episode": lambda rng: sensors(
        2600, (6, 6), np.r_[rng.normal(size=600), 2000 * [4.5]][:, None]
    ),
    "long tails": lambda rng: rng.standard_t(4, (2600, 1)) + rng.standard_t(4, (2600, 12)),
    "sparse counts": lambda rng: rng.poisson(
        np.exp(rng.normal(-3, 1.5, 120) + rng.normal(0, 0.5, (2600, 1)))
    ),
}


@pytest.mark.parametrize("kind", CLEAN)
def test_clean_rows_pay_nothing(kind):
    X = CLEAN[kind](np.random.default_rng(0))
    with warnings.catch_warnings(action="ignore"):
        screened, kept = (
            PostNonlinearCCA(
                1, views=2, prior="normal", shrinkage=0.1, cv=[], outliers=each, **RIGID
            ).fit(X[:600])
            for each in ("auto", "keep")
        )
    with warnings.catch_warnings(action="error"):
        assert_array_equal(screened.transform(X[600:]), kept.transform(X[600:]))
        screened.predict_view(X[600:], 1)


@pytest.mark.parametrize("n_extreme", [1, 2, 3])
def test_a_far_outcome_bears_out_the_far_cells_of_its_row(n_extreme):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(1300, 6))
    X[:n_extreme, [0, 3]] = rng.uniform(40, 50, (n_extreme, 2))
    y = X[:, 0] + X[:, 3] + rng.normal(0, 0.3, 1300)
    model = PostNonlinearRegressor(views=2).fit(X[:300], y[:300])
    assert np.isinf(model.outlier_bounds_).all()
    assert model.score(X[300:], y[300:]) > 0.8
