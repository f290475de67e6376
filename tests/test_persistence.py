"""Saved models open, whole, in this release."""

import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_pnmcca import _persistence

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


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
    np.testing.assert_equal(vars(loaded), vars(model))
    assert_array_equal(loaded.transform(table), model.transform(table))


@pytest.mark.parametrize("version", range(1, _persistence.FORMAT_VERSION + 1))
def test_every_format_still_opens(version):
    path = Path(__file__).parent / "fixtures" / f"format_{version}.pickle"
    for saved in pickle.loads(path.read_bytes()):
        model = saved["model"]
        assert clone(model).get_params() == model.get_params()
        for name, value in saved["attributes"].items():
            np.testing.assert_equal(getattr(model, name), value)
        for method, arguments, expected in saved["calls"]:
            assert_allclose(getattr(model, method)(*arguments), expected, rtol=1e-7, atol=1e-9)
        if hasattr(type(model), "module_"):
            assert model.history_[:, "train_loss"] == model.loss_curve_
            assert_allclose(model.module_.weights.detach(), np.hstack(model.components_).T)
        elif model.kernel != "auto":
            assert (model.kernel_, model.shrinkage_) == (model.kernel, (0, 0))


def test_a_later_format_is_refused(make_model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_persistence, "FORMAT_VERSION", _persistence.FORMAT_VERSION + 1)
        saved = pickle.dumps(make_model())
    with pytest.raises(ValueError, match="Upgrade the package"):
        pickle.loads(saved)
