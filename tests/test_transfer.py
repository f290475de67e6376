"""A fitted model at a new site: unseen levels, narrow frames, and unusual batches."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.frozen import FrozenEstimator

from sklearn_pnmcca import (
    PostNonlinearCCA,
    PostNonlinearClassifier,
    PostNonlinearRegressor,
)
from sklearn_pnmcca.exceptions import ExtrapolationWarning
from sklearn_pnmcca.inspection import column_contributions, column_residuals, component_significance

FIXED = {"hidden_size": 4, "smoothing": 10, "prior": "normal", "shrinkage": 0.01}


def readings(n_rows, seed=0, own=0.0):
    """Eight columns that follow two factors, and an outcome. `own` is added to their noise."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(9).uniform(0.3, 1, (2, 8))
    factors = rng.normal(size=(n_rows, 2))
    cells = factors @ mixing + 0.3 * rng.normal(size=(n_rows, 8)) + own
    return pd.DataFrame(cells, columns=list("abcdefgh")), factors.sum(axis=1)


def batch_warnings(method, X):
    with warnings.catch_warnings(record=True, action="always") as caught:
        np.asarray(method(X))
    return [str(each.message) for each in caught if "As a batch" in str(each.message)]


@pytest.fixture(scope="module")
def regressor():
    return PostNonlinearRegressor().fit(*readings(500))


@pytest.mark.parametrize("names", [list("pqrst"), [1, 2, 4, 5, 3]], ids=["text", "numbers"])
@pytest.mark.parametrize("kind", ["cca", "regressor"])
def test_an_unseen_level_gives_the_mean_of_the_known_levels_results(kind, names):
    """Components are linear in a level's effect; the regressor's nearly so."""
    site = np.arange(400) % 4
    X, y = readings(400, own=np.random.default_rng(1).normal(size=(4, 8))[site])
    X["site"] = np.array(names)[site]
    model = {
        "cca": PostNonlinearCCA(1, views=2, **FIXED),
        "regressor": PostNonlinearRegressor(1),
    }[kind].set_params(covariates=["site"], outliers="keep")
    model.fit(X, y)
    known = [model.transform(X.assign(site=each)) for each in names[:4]]
    with pytest.warns(ExtrapolationWarning, match="'site'.*average level"):
        found = model.transform(X.assign(site=names[4]))
    assert np.abs(found - np.mean(known, axis=0)).mean() < (0.02 if kind == "regressor" else 1e-8)
    assert np.ptp(np.mean(known, axis=1)) > 0.3


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_the_signature_and_the_covariates_are_enough(container):
    X, y = readings(300)
    X = X.assign(site=["p", "q"] * 150, kind=np.where(y > 0.5, "high", "low"))
    model = PostNonlinearClassifier(n_nonzero=3, covariates=["site"]).fit(X, y > 0)
    needed = X.columns[model.get_support() | (X.columns == "site")][::-1]
    assert len(needed) < 6
    narrow = container(X[needed])
    assert_allclose(model.predict_proba(narrow), model.predict_proba(X))
    assert_allclose(model.transform(narrow), model.transform(X))
    assert_allclose(column_contributions(model, narrow), column_contributions(model, X))
    for lacking in needed[:2]:
        with pytest.raises(ValueError, match=f"lacks columns that the model reads: {lacking!r}.$"):
            model.predict(X[needed.drop(lacking)])


def test_a_cohort_that_measured_only_the_signature_can_be_tested():
    (X, y), (new, outcome) = readings(200), readings(100, 1)
    model = PostNonlinearRegressor(views=[list("abcd"), list("efgh")], n_nonzero=1).fit(X, y)
    frozen, kept = FrozenEstimator(model), model.get_support()
    narrow, whole = (component_significance(frozen, a, outcome) for a in (new.loc[:, kept], new))
    assert_allclose(narrow.correlations, whole.correlations)
    assert narrow.pvalues[0] == 0.001
    with pytest.raises(ValueError, match="rows that fitted the frozen model"):
        component_significance(frozen, X.loc[:, kept], y)


@pytest.mark.parametrize("n_rows", [1, 3, 10, 100, 20_000])
def test_ordinary_batches_of_any_size_draw_no_warning(regressor, n_rows):
    for seed in range(1, 6):
        X, y = readings(n_rows, seed)
        for rows in X, X.iloc[y.argsort()], X.iloc[[0] * n_rows]:
            assert not batch_warnings(regressor.predict, rows)


@pytest.mark.parametrize("n_rows", [8, 300, 20_000])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda c: c + 1, r"shifted against the others \('c'\)"),
        (lambda c: 0 * c + 0.1, r"repeat one value \('c'\)"),
    ],
    ids=["shifted", "stuck"],
)
def test_a_faulty_column_is_named_and_no_row_changes(regressor, n_rows, change, words):
    X = readings(n_rows, 1)[0].clip(-2, 2)
    X["c"] = change(X["c"])
    with pytest.warns(ExtrapolationWarning, match=words):
        together = regressor.predict(X)
    assert_allclose(together[:8], [regressor.predict(X[i : i + 1])[0] for i in range(8)])


def test_the_check_reaches_other_methods_containers_and_saved_models(regressor):
    X = readings(300, 1)[0].mask(np.random.default_rng(0).random((300, 8)) < 0.1)
    shifted, cca = X.assign(c=X.c + 0.8), PostNonlinearCCA(2, views=2).fit(readings(500)[0])
    opened = pickle.loads(pickle.dumps(regressor))
    for method in opened.predict, regressor.predict_interval, cca.transform:
        assert not batch_warnings(method, X)
        assert len(batch_warnings(method, shifted)) == 1
    assert batch_warnings(cca.transform, dd.from_pandas(shifted, 1))
    assert np.nanmean(column_residuals(regressor, shifted), axis=0).argmax() == 2


def test_one_new_subject_may_differ_as_much_as_the_training_subjects_did():
    levels, subject = 0.4 * np.random.default_rng(1).normal(size=(60, 8)), np.arange(1000) // 20
    X, y = readings(1000, own=levels[subject])
    grouped = PostNonlinearRegressor().fit(X, y, groups=subject)
    batches = [readings(20, seed, own=levels[seed])[0] for seed in range(50, 60)]
    assert not any(batch_warnings(grouped.predict, each) for each in batches)
    shuffled = X.assign(y=y).sample(frac=1, random_state=0)
    ungrouped = PostNonlinearRegressor().fit(shuffled.iloc[:, :8], shuffled.y)
    assert sum(bool(batch_warnings(ungrouped.predict, each)) for each in batches) >= 5
    assert batch_warnings(grouped.predict, readings(1000, 1, own=np.eye(8)[2])[0])


def test_a_later_span_may_drift_as_much_as_the_training_spans_did():
    rng = np.random.default_rng(1)
    slow = lfilter([0.2], [1, -0.98], rng.normal(size=(3000, 10)), axis=0)
    X, y = readings(3000, own=0.3 * slow[:, :8] + slow[:, 8:9])
    model = PostNonlinearRegressor().fit(X[:2000], (y + slow[:, 8])[:2000])
    assert model.block_size_ > 1
    assert not any(batch_warnings(model.predict, X[a : a + 100]) for a in range(2000, 3000, 100))
    assert batch_warnings(model.predict, X[2000:] + 1.5 * np.eye(8)[2])


def test_a_column_outside_the_signature_is_not_checked():
    X, y = readings(400)
    model = PostNonlinearRegressor(n_nonzero=3).fit(X, y)
    new = readings(200, 1)[0]
    changed = new.assign(**{X.columns[~model.get_support()][0]: 0.1})
    assert not batch_warnings(model.predict, changed)
    assert_array_equal(model.predict(changed), model.predict(new))


def test_a_small_calibration_has_no_ceiling_by_chance():
    """Predictions that stop at the training range could not be recalibrated."""
    for seed in range(20):
        X, y = readings(60, seed)
        far = 3 * X.iloc[[y.argmin(), y.argmax()]]
        low, high = PostNonlinearRegressor(outliers="keep").fit(X, y).predict(far)
        assert low < y.min() < y.max() < high
