"""Saved models open, whole, in this release."""

import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score

from sklearn_pnmcca._utils import persistence as _persistence
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.inspection import (
    column_contributions,
    column_residuals,
    components_table,
    loadings_table,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PREDICTIONS = "predict_view", "predict_interval", "impute"
ORDINARY_ROW = 6  # of those in the fixtures: complete, and within the training range


def through_joblib(model):
    file = io.BytesIO()
    joblib.dump(model, file)
    file.seek(0)
    return joblib.load(file)


def through_skops(model):
    # Trusting the estimator alone shows that its state holds no other class.
    return skops.io.loads(skops.io.dumps(model), trusted=[type(model)])


@pytest.mark.parametrize(
    "round_trip", [lambda model: pickle.loads(pickle.dumps(model)), through_joblib, through_skops]
)
def test_round_trip(make_model, table, round_trip):
    model = make_model().fit(table)
    loaded = round_trip(model)
    np.testing.assert_equal(loaded.__getstate__(), model.__getstate__())
    assert_array_equal(loaded.transform(table), model.transform(table))


def fixture_of(version):
    return pickle.loads((Path(__file__).parent / f"fixtures/format_{version}.pickle").read_bytes())


@pytest.mark.parametrize("version", range(1, _persistence.FORMAT_VERSION + 1))
def test_every_format_still_opens(version):
    for saved in fixture_of(version):
        model = saved["model"]
        assert clone(model).get_params() == model.get_params()
        for name, value in saved["attributes"].items():
            np.testing.assert_equal(getattr(model, name), value)
        for method, arguments, expected in saved["calls"]:
            found = getattr(model, method)(*arguments)
            if version == 1 and method in ("predict_view", "inverse_transform"):
                continue  # its predictor is refitted, and has a test of its own
            if version < 4 and (method in PREDICTIONS or hasattr(model, "get_support")):
                # Rows with gaps, or past the training range, are predicted by today's rules.
                assert np.isfinite(found).all()
                found, expected = (np.array(each) for each in (found, expected))
                axis = int(method == "predict_interval")
                found, expected = found.take(ORDINARY_ROW, axis), expected.take(ORDINARY_ROW, axis)
            assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
        if hasattr(type(model), "module_"):
            assert model.history_[:, "train_loss"] == model.loss_curve_
            assert_allclose(model.module_.weights.detach(), np.hstack(model.components_).T)
        elif version < 3 and model.kernel != "auto":
            assert (model.kernel_, model.shrinkage_) == (model.kernel, (0, 0))


@pytest.mark.parametrize(
    ("version", "as_released"),
    [
        (1, [[0.533, 0.280, 0.455], [0.593, 0.210, 0.465], [0.592, 0.220, 0.466]]),
        (2, [[0.628, 0.293, 0.513], [0.627, 0.259, 0.528], [0.627, 0.261, 0.522]]),
    ],
)
def test_an_earlier_model_has_todays_predictor(version, as_released):
    """`as_released` holds each model's R² for its two views and for the way back, in 0.2.0."""
    X = make_post_nonlinear(210, n_features=[3, 3], noise=0.1, random_state=0).data
    gappy = np.where(np.arange(6) == 4, np.nan, X)
    for saved, expected in zip(fixture_of(version), as_released, strict=False):
        model = pickle.loads(pickle.dumps(saved["model"]))
        found = [r2_score(part, model.predict_view(X, i)) for i, part in enumerate(np.hsplit(X, 2))]
        found.append(r2_score(X, model.inverse_transform(model.transform(X))))
        assert_allclose(found, expected, atol=0.02 if version == 1 else 0.001)
        low, high = model.predict_interval(X, 1)
        assert np.mean((low <= X[:, 3:]) & (X[:, 3:] <= high)) == pytest.approx(0.9, abs=0.03)
        error, naive = (
            np.abs(a - X[:, 4]).mean() for a in (model.impute(gappy)[:, 4], np.median(X[:, 4]))
        )
        assert error < 0.7 * naive
        assert np.isfinite(column_residuals(model, X)).all()


def test_a_later_format_is_refused(make_model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_persistence, "FORMAT_VERSION", _persistence.FORMAT_VERSION + 1)
        saved = pickle.dumps(make_model())
    with pytest.raises(ValueError, match="Upgrade the package"):
        pickle.loads(saved)


def test_format_2_with_covariates_categories_and_the_joint_embedding():
    """Saved by 0.2.0, with its answers for the same rows."""
    saved = fixture_of("2_study")
    model, X = saved["model"], pd.DataFrame(saved["rows"])
    X = X.astype({"a": pd.CategoricalDtype(["low", "mid", "high"], ordered=True)})
    assert_allclose(model.transform(X), saved["embedding"], atol=1e-9)
    assert_allclose(model.predict_view(X, "lab"), saved["predicted"], rtol=1e-5)
    assert_allclose(model.inverse_transform(saved["embedding"])[:, :6], saved["back"], rtol=1e-5)


@pytest.mark.parametrize("number", range(3), ids=["classifier", "regressor", "CCA"])
def test_format_3_with_covariates_categories_and_a_signature(number):
    """Saved by 0.3.0, with its answers for complete rows within the training range."""
    saved = fixture_of("3_study")[number]
    X = pd.DataFrame(saved["rows"])
    for model in saved["model"], through_skops(saved["model"]):
        for method, expected in saved["results"].items():
            view = [1] if hasattr(model, "predict_view") and method != "transform" else []
            found = np.array(getattr(model, method)(X, *view))
            if found.dtype == float:
                assert_allclose(found, expected, atol=1e-9)
            else:
                assert_array_equal(found, expected)
        assert np.isfinite(column_residuals(model, X)).any()
        if hasattr(model, "get_support"):
            answer = getattr(model, "decision_function", model.predict)(X)
            assert_allclose(column_contributions(model, X).sum(axis=1), answer, atol=1e-8)
            assert len(loadings_table(model)["column"])


@pytest.mark.parametrize("number", range(2), ids=["an unrelated view", "a narrow view"])
def test_format_3_with_four_views_keeps_its_components(number):
    """Saved by 0.3.0, in which every view took part in all the components that it could hold."""
    saved = fixture_of("3_views")[number]
    model, X = saved["model"], saved["rows"]
    for method, expected in saved["results"].items():
        assert_allclose(getattr(model, method)(X), expected, atol=1e-9)
    table = components_table(model)
    assert_array_equal(table["takes_part"], saved["view_shares"].ravel() > 0)
    assert_array_equal(table["explained_variance_ratio"], saved["explained"].T.ravel())
    assert np.isnan(table["correlation"]).all()
