"""The skorch loop: history, callbacks, stopping and progress."""

import signal

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from skorch.callbacks import Callback, EarlyStopping

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
both_networks = pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)


class Recorder(Callback):
    def __init__(self):
        self.events = []

    def on_train_begin(self, net, **kwargs):
        self.events.append("begin")

    def on_epoch_end(self, net, **kwargs):
        self.events.append(net.history[-1, "train_loss"])

    def on_train_end(self, net, **kwargs):
        self.events.append("end")


class CtrlC(Callback):
    def on_epoch_end(self, net, **kwargs):
        signal.raise_signal(signal.SIGINT)


@both_networks
def test_a_callback_sees_the_whole_history(make_model, table):
    recorder = Recorder()
    model = make_model(callbacks=[recorder]).fit(table)
    assert recorder.events == ["begin", *model.loss_curve_, "end"]
    assert model.history_[:, "train_loss"] == model.loss_curve_
    assert model.n_iter_ == len(model.loss_curve_)


@both_networks
@pytest.mark.parametrize("monitor", ["train_loss", "valid_loss"])
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_early_stopping(make_model, table, monitor):
    stopper = EarlyStopping(
        monitor, patience=2, threshold=1e9, threshold_mode="abs", load_best=True
    )
    params = {"tol": 0, "smoothing": 1, "prior": "rank", "shrinkage": 0}
    model = make_model(callbacks=[stopper], max_iter=50, **params).fit(table)
    assert model.n_iter_ == 3
    assert ("valid_loss" in model.history_[-1]) == (monitor == "valid_loss")
    assert_allclose(model.transform(table).std(axis=0), 1)


def test_early_stopping_restores_the_best_epoch(table):
    stopper = EarlyStopping("train_loss", 2, threshold=1e9, threshold_mode="abs", load_best=True)
    params = {"views": [4, 3], "hidden_size": 8, "smoothing": 1, "prior": "rank", "shrinkage": 0}
    stopped = PostNonlinearCCA(callbacks=[stopper], tol=0, **params).fit_transform(table)
    assert_allclose(stopped, PostNonlinearCCA(max_iter=1, **params).fit_transform(table))


@both_networks
def test_ctrl_c_stops_a_fit_and_loses_nothing(make_model, table):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    model = make_model(callbacks=[EarlyStopping("train_loss"), CtrlC()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(table)
    with pytest.raises(NotFittedError):
        model.transform(table)
    expected = model.set_params(callbacks=None).fit_transform(table)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[CtrlC()]).fit(table[:100])
    signal.signal(signal.SIGINT, handler)
    assert_array_equal(model.transform(table), expected)


def test_the_spline_loss_falls_and_running_out_warns(paper):
    params = {"hidden_size": 16, "smoothing": 10, "prior": "normal", "shrinkage": 0}
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model = PostNonlinearCCA(2, views=2, max_iter=3, **params).fit(paper.X)
    assert (np.diff(model.loss_curve_) < 0).all()


@both_networks
def test_progress_is_shown_only_on_request(make_model, table, capfd):
    make_model().fit(table)
    assert capfd.readouterr() == ("", "")
    make_model(verbose=1).fit(table)
    shown = capfd.readouterr().err
    assert "Training" in shown
    assert ("Choosing settings" in shown) == (make_model.kind == "spline")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@both_networks
@pytest.mark.parametrize("hidden_size", [8, 190])
def test_a_gpu_fit_matches_the_cpu(make_model, table, hidden_size):
    models = (make_model(hidden_size=hidden_size, device=each) for each in ("cpu", "cuda"))
    assert subspace_distance(*(model.fit_transform(table) for model in models)) < 0.01
