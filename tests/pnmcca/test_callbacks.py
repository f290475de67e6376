"""skorch's callbacks act as they do on any net, or say that they cannot."""

import pickle
from functools import partial

import numpy as np
import pytest
import skops.io
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone
from skorch.callbacks import (
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    Freezer,
    GradientNormClipping,
    Initializer,
    InputShapeSetter,
    LoadInitState,
    LRScheduler,
    PrintLog,
    Unfreezer,
)

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
both_networks = pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)
FIXED = {"hidden_size": 8, "smoothing": 1, "prior": "rank", "shrinkage": 0, "max_iter": 6}


def spline(*callbacks, **params):
    return PostNonlinearCCA(2, views=[4, 3], callbacks=list(callbacks), **FIXED | params)


def heights(model):
    return model.module_.curves.log_heights.detach().numpy()


@pytest.mark.parametrize("callback", [Freezer("curves.*"), GradientNormClipping(1e-12)])
def test_curves_that_are_held_stay_at_the_prior(table, callback):
    expected = spline(smoothing=np.inf).fit_transform(table)
    assert_allclose(spline(callback).fit_transform(table), expected, atol=1e-6)
    assert np.abs(spline().fit_transform(table) - expected).max() > 0.1


@both_networks
def test_training_goes_on_once_the_curves_are_unfrozen(make_model, table):
    callbacks = [Freezer("curves.*"), Unfreezer("curves.*", at=4)]
    losses = make_model(callbacks=callbacks, **FIXED).fit(table).loss_curve_
    assert losses[2] == pytest.approx(losses[0], rel=1e-6)
    assert losses[4] < losses[2] * (1 - 1e-4)


def test_the_rate_scales_the_step(table):
    start = heights(spline(smoothing=np.inf).fit(table))
    full = heights(spline(max_iter=1).fit(table))
    half = heights(
        spline(LRScheduler(torch.optim.lr_scheduler.ConstantLR, factor=0.5), max_iter=1).fit(table)
    )
    assert_allclose(half - start, (full - start) / 2, atol=1e-12)


def test_a_fit_resumes_from_a_checkpoint(table, tmp_path):
    checkpoint = Checkpoint(monitor=None, dirname=tmp_path)
    spline(checkpoint, max_iter=2, tol=0).fit(table)
    resumed = spline(LoadInitState(checkpoint), max_iter=2, tol=0).fit(table)
    assert_allclose(resumed.loss_curve_, spline(max_iter=4, tol=0).fit(table).loss_curve_)


@both_networks
def test_a_pickled_checkpoint_is_the_model(make_model, table, tmp_path):
    checkpoint = Checkpoint(monitor=None, dirname=tmp_path, f_pickle="net.pkl")
    model = make_model(callbacks=[checkpoint], verbose=1).fit(table)
    net = pickle.loads((tmp_path / "net.pkl").read_bytes())
    assert subspace_distance(net.forward(table)[0], model.transform_views(table)[0]) < 1e-3


def test_a_relative_threshold_on_the_training_loss(paper):
    params = FIXED | {"hidden_size": 16, "tol": 0, "max_iter": 40}
    stopper = EarlyStopping("train_loss", threshold=0.05, patience=2)
    losses = PostNonlinearCCA(2, views=2, callbacks=[stopper], **params).fit(paper.X).loss_curve_
    assert len(losses) < 40
    assert 0.95 * losses[-3] < losses[-1] < losses[-3]


@both_networks
def test_a_class_and_a_named_class(make_model, table):
    for callbacks in [EarlyStopping], [("stop", EarlyStopping)]:
        assert "valid_loss" in make_model(callbacks=callbacks).fit(table).history_[-1]


@both_networks
@pytest.mark.parametrize(("on_train", "rows"), [(True, slice(None)), (False, slice(4, None, 5))])
def test_epoch_scoring(make_model, table, on_train, rows):
    def distance(net, X, y):
        return torch.tensor(subspace_distance(*net.forward(X)))

    model = make_model(callbacks=[EpochScoring(distance, on_train=on_train)]).fit(table)
    recorded = model.history_[-1, "distance"]
    assert isinstance(recorded, float)
    assert recorded == pytest.approx(-model.score(table[rows]), abs=0.01)


def test_the_validation_loss_reads_a_gap_as_the_mean(table):
    def with_means(net, X, y):
        undistorted = net.module_.curves(X).detach()
        centred = np.nan_to_num(undistorted.numpy() - np.nanmean(undistorted, axis=0))
        first, second = net.module_.project(torch.tensor(centred)).detach().numpy()
        return np.mean(((first - second) ** 2).sum(0) / 2 / (first**2 + second**2).sum(0))

    table[4::10, 0] = np.nan
    last = spline(EpochScoring(with_means)).fit(table).history_[-1]
    assert last["valid_loss"] == pytest.approx(last["with_means"])


@pytest.mark.parametrize(
    ("callback", "params"),
    [
        (Freezer("*"), {}),
        (Initializer("weights", torch.nn.init.zeros_), {}),
        (InputShapeSetter(), {}),
        (EpochScoring("r2"), {}),
        (GradientNormClipping(1), {"smoothing": np.inf}),
    ],
)
def test_a_callback_that_cannot_act_is_named(table, callback, params):
    with pytest.warns(UserWarning, match=f"{type(callback).__name__} cannot act"):
        spline(callback, **params).fit(table)


@both_networks
def test_no_tensor_is_saved_and_the_callbacks_stay_readable(make_model, table):
    scheduler = LRScheduler("StepLR", step_size=2, gamma=0.5)
    callbacks = [("rate", scheduler), EarlyStopping(load_best=True), Freezer("curves.*", at=3)]
    model = make_model(callbacks=callbacks).fit(table)
    assert b"_rebuild_tensor" not in pickle.dumps(model)
    saved = skops.io.dumps(model)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert model.callbacks is callbacks
    assert scheduler.lr_scheduler_.last_epoch == model.n_iter_
    for other in loaded, clone(model):
        assert_allclose(other.fit_transform(table), model.transform(table))


def test_a_clone_keeps_a_callbacks_tensors_if_they_are_arguments(table):
    scoring = partial(lambda net, X, y, offset: float(offset), offset=torch.tensor(2.0))
    model = clone(spline(EpochScoring(scoring, name="offset", on_train=True)))
    assert model.fit(table).history_[-1, "offset"] == 2


@both_networks
def test_the_log_shows_the_last_epoch(make_model, table):
    lines = []
    model = make_model(callbacks=[PrintLog(sink=lines.append)], max_iter=50, tol=0.5).fit(table)
    assert len(lines) - 2 == model.n_iter_ < 50  # two are the header
