"""Cells of new rows that the rest of their view contradicts."""

import warnings

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_pnmcca import PostNonlinearCCA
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
    ("columns", "reading"), [([1], 0), ([1], 4), ([1], 999), ([0, 2], -999), ([0, 1, 2, 3], -999)]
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
    message = f"^{17 * len(columns)} cell.*row 3, column {columns[0]} of X.*outliers='keep'"
    for call in calls:
        with pytest.warns(UserWarning, match=message):
            found = call(faulty)
        assert_allclose(found, call(gappy))


def test_every_estimator_names_the_cell_unless_told_to_keep_it(make_model):
    X, new = sensors(600), sensors(5)
    new[2, 5] = -999
    with pytest.warns(UserWarning, match="contradicted.*-999 in row 2, column 5"):
        assert np.abs(make_model(1).fit(X).transform_view(new[:, 4:], 1)).max() < 5
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*contradicted")
        assert np.abs(make_model(1, outliers="keep").fit(X).transform_view(new[:, 4:], 1)).max() > 5


def test_a_wide_view_with_gaps_is_screened_too():
    X = sensors(300, widths=(600, 3))
    X[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
    model, X[250, 7] = PostNonlinearCCA(1, views=[600, 3]).fit(X[:200]), -999
    with pytest.warns(UserWarning, match="^1 cell.*row 50, column 7"):
        model.transform(X[200:])


def test_a_loosely_related_column_may_move_to_a_new_regime_but_not_to_a_code():
    rng = np.random.default_rng(0)
    X = 3 + rng.normal(size=(600, 1)) / 2 + rng.normal(size=(600, 6)) / 4
    model, new = PostNonlinearCCA(1, views=2, **RIGID).fit(X), np.full((2, 6), 3.0)
    new[:, 0] = -0.9, -1
    with pytest.warns(UserWarning, match="^1 cell.*-1 in row 1, column 0"):
        model.transform(new)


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
