"""Intervals, filled gaps, residuals and the bootstrap."""

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca._math.gaussian import FactorGaussian, FullGaussian
from sklearn_pnmcca.inspection import bootstrap_components, column_residuals, component_significance
from sklearn_pnmcca.plotting import (
    DistortionDisplay,
    LoadingsDisplay,
    ResidualDisplay,
    SignificanceDisplay,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
both_networks = pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)
FIXED = {"hidden_size": 6, "smoothing": 30, "prior": "normal", "shrinkage": 0.01}


def readings(n_rows, noise=0.4):
    rng = np.random.default_rng(0)
    return np.exp((rng.normal(size=(n_rows, 1)) + noise * rng.normal(size=(n_rows, 7))) / 2)


@both_networks
def test_intervals_cover_with_and_without_dead_sensors(make_model):
    X = readings(4000)
    model, new = make_model(1).fit(X[:1500]), X[1500:].copy()
    for n_dead, coverage in (0, 0.5), (0, 0.9), (3, 0.9):
        new[:, :n_dead] = np.nan
        low, high = model.predict_interval(new, 1, coverage)
        assert np.mean((low <= new[:, 4:]) & (new[:, 4:] <= high)) == pytest.approx(
            coverage, abs=0.025
        )
    assert_allclose(model.predict_interval(da.from_array(new, 1000), 1)[1], high)
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(new, 1, 90)


@both_networks
def test_no_input_no_prediction_and_no_negative_counts(make_model):
    counts = np.random.default_rng(0).poisson(readings(300) ** 3 / 3)
    model, new = make_model(1, outliers="keep").fit(counts), counts.astype(float)
    new[0, :4], new[1, 2] = np.nan, -1000
    found = np.array([model.predict_view(new, 1), *model.predict_interval(new, 1)])
    assert np.isnan(found[:, 0]).all()
    assert found[:, 1:].min() >= 0


@pytest.mark.filterwarnings("ignore:1 extreme cell")
def test_impute_fills_gaps_and_nothing_else():
    truth = pd.DataFrame(readings(400), np.arange(400) + 9).add_prefix("x").assign(id="a", n=2)
    gappy = truth.assign(x1=truth.x1.mask(np.arange(400) % 4 == 0))
    gappy.loc[10, "x5"] = 1e9
    model = PostNonlinearCCA(views=[slice(0, 4), slice(4, 7)], **FIXED).fit(gappy)
    filled, gaps = model.impute(gappy, as_frame=True), gappy.x1.isna()
    pd.testing.assert_frame_equal(filled.assign(x1=filled.x1.mask(gaps)), gappy)
    assert (filled.x1 - truth.x1)[gaps].abs().mean() < 0.5 * (
        truth.x1 - truth.x1.median()
    ).abs().mean()
    assert_array_equal(model.impute(gappy), filled.assign(id=np.nan))


def test_residuals_are_the_textbook_conditionals():
    rng = np.random.default_rng(0)
    factors = rng.uniform(-0.7, 0.7, (6, 2))
    own = 1 - (factors**2).sum(axis=1)
    covariance, rows = factors @ factors.T + np.diag(own), rng.normal(size=(2, 6))
    rows[1, 4:] = np.nan
    for imputer in FullGaussian(covariance, 0), FactorGaussian(factors, 0):
        found = imputer.standardised_residuals(rows)[0]
        assert_array_equal(np.isnan(found), np.isnan(rows))
        for row, residual, rest in zip(rows, found[:, 0], [slice(1, 6), slice(1, 4)], strict=True):
            slopes = np.linalg.solve(covariance[rest, rest], covariance[rest, 0])
            deviation = np.sqrt(covariance[0, 0] - slopes @ covariance[rest, 0])
            assert residual == pytest.approx((row[0] - slopes @ row[rest]) / deviation)


@both_networks
def test_a_drifting_sensor_shows_and_since_when(make_model):
    X = readings(900, noise=0.15)
    model = make_model(1, views=None).fit(X[:500, :4], X[:500, 4:])
    later = pd.DataFrame(X[500:, :4], pd.date_range("2024", periods=400, tz="UTC"))
    later.iloc[200:, 2] += 0.5
    shifts = column_residuals(model, later, as_frame=True)[200:].mean().abs()
    assert shifts.idxmax() == "x2"
    display = ResidualDisplay.from_estimator(model, later[::-1], ax=Figure().subplots())
    assert np.argmax(display.smoothed_[:, 2] > shifts.max() / 2) == pytest.approx(200, abs=10)


def test_an_outage_is_left_blank():
    days = np.datetime64("2024-01-01T00") + 24 * np.r_[0:40, 70:100]
    display = ResidualDisplay(residuals=np.ones((70, 1)), names=["a"], times=days)
    strip = display.plot(Figure().subplots(), window=1).mesh_.get_array()[0]
    assert strip.mask.mean() == pytest.approx(0.3, abs=0.03)
    assert strip.mask[30:47].all()


def test_a_wild_sensor_stays_the_darkest():
    display = ResidualDisplay(residuals=np.tile([-400.0, 1000], (9, 1)), names=["a", "b"])
    tinted, wild = display.plot(Figure().subplots()).smoothed_.T
    assert_allclose(tinted / wild, -0.4)


def two_factors(strengths, n_rows=300):
    rng = np.random.default_rng(0)
    mixing = np.tile(np.diag(strengths), 2)
    return rng.normal(size=(n_rows, 2)) @ mixing + rng.normal(size=(n_rows, 4))


@pytest.mark.filterwarnings("error:Components")
@pytest.mark.parametrize(
    "model", [GradKCCA(2, views=2, kernel="linear"), PostNonlinearCCA(2, views=2, **FIXED)]
)
def test_the_bootstrap_brackets_the_truth(model):
    X = two_factors([3, 1])
    result = bootstrap_components(model, X, n_resamples=40, random_state=0)
    truth, table = np.tile([1, 0, 0, 1], 2), result.table
    assert ((table["low"] < truth + 0.01) & (truth - 0.01 < table["high"])).all()
    assert (table["high"] - table["low"]).max() < 0.5
    low, high = result.correlation_intervals.T
    assert ((low < [0.9, 0.5]) & (high > [0.9, 0.5])).all()
    assert result.stability.min() > 0.95
    display = LoadingsDisplay.from_result(result, ax=Figure().subplots())
    cells = zip(table["loading"], table["low"], table["high"], strict=True)
    expected = [f"{value:z.2f} ({low:z.2f}, {high:z.2f})" for value, low, high in cells]
    assert [text.get_text() for text in display.ax_.texts] == expected


def test_components_that_are_too_close_are_named():
    X = two_factors([1, 1])
    X = np.vstack([X, X[:, [1, 0, 3, 2]] * [1, -1, 1, -1]])  # so that they tie in this sample too
    with pytest.warns(UserWarning, match="Components 0 and 1 are too close"):
        bootstrap_components(
            GradKCCA(2, views=2, kernel="linear"),
            X,
            n_resamples=30,
            random_state=0,
        )


def test_dependent_rows_are_drawn_together():
    X = two_factors([1, 0], 40).repeat(10, axis=0) + np.random.default_rng(1).normal(
        0, 0.1, (400, 4)
    )
    model, widths = GradKCCA(views=2, kernel="linear", shrinkage=0, random_state=0).fit(X), []
    for options in {"block_size": 1}, {"groups": np.arange(400) // 10}, {"block_size": 20}, {}:
        table = bootstrap_components(model, X, n_resamples=40, random_state=0, **options).table
        widths.append((table["high"] - table["low"])[1])
    assert min(widths[1:]) > 2 * widths[0]


def test_bands_and_selection_in_any_number_of_jobs():
    X = two_factors([2, 0])
    model = PostNonlinearCCA(views=2, n_nonzero=1, **FIXED).fit(np.exp(X / 2))
    result = bootstrap_components(model, np.exp(X / 2), n_resamples=12, random_state=0)
    assert_array_equal(result.table["selection_frequency"], [1, 0, 1, 0])
    display = DistortionDisplay.from_result(result, columns=[0], ax=Figure().subplots())
    (values, _), (low, high) = display.curves[0], display.bands[0]
    truth = (2 * np.log(values) - X[:, 0].mean()) / X[:, 0].std()
    assert np.mean((low < truth) & (truth < high)) > 0.8
    assert np.median(high - low) < 0.4
    with joblib.parallel_config("threading"):
        again = bootstrap_components(model, np.exp(X / 2), n_resamples=12, random_state=0, n_jobs=2)
    assert_allclose(again.table["low"], result.table["low"])


def test_the_test_does_not_tell_the_user_to_run_it(recwarn):
    X = np.random.default_rng(0).normal(size=(40, 50))
    component_significance(PostNonlinearCCA(views=2, **FIXED), X, n_permutations=9)
    assert not [each for each in recwarn if "component_significance" in str(each.message)]


def test_an_open_point_above_the_band_is_explained():
    null = np.random.default_rng(0).normal(0, 0.05, (99, 2))
    for second, is_explained in (0.5, True), (0.0, False):
        display = SignificanceDisplay(
            correlations=[0.8, second], pvalues=[0.01, 0.4], null_correlations=null
        )
        assert bool(display.plot(Figure().subplots()).ax_.get_title("left")) == is_explained
