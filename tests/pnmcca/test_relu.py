"""PostNonlinearCCA(network="relu"): recovery, constraints, methods and the training loop."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from sklearn.exceptions import ConvergenceWarning
from skorch.callbacks import Callback, EarlyStopping, GradientNormClipping, LRScheduler

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca._curves.relu.training import Alternation, SlackSolver
from sklearn_pnmcca._io.rows import Rows
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import nonlinearity_residual, subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TASK = make_post_nonlinear(1000, mixing="reference", random_state=0)
TRAIN, TEST, SHARED = TASK.data[:500], TASK.data[500:], TASK.shared[500:]
SHORT = {"hidden_size": 16, "max_iter": 3, "inner_iter": 10}


def relu(n_components=2, views=2, random_state=0, **params):
    return PostNonlinearCCA(
        n_components, views=views, network="relu", random_state=random_state, **params
    )


@pytest.fixture(scope="module")
def default_fit():
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        return relu().fit(TRAIN)


def test_a_default_fit_converges_and_recovers_the_planted_truth(default_fit):
    assert default_fit.hidden_size_ == 256
    assert default_fit.n_iter_ == len(default_fit.loss_curve_) < 100
    assert subspace_distance(SHARED, default_fit.transform(TEST)) < 0.06
    residuals = nonlinearity_residual(default_fit.undistort(TEST), TASK.mixed[500:])
    assert np.median(residuals) < 0.02


def test_the_constraints_hold_on_the_training_rows(default_fit):
    undistorted = default_fit.undistort(TRAIN)
    assert_allclose(undistorted.mean(axis=0), 0, atol=1e-9)
    assert_allclose(undistorted.std(axis=0), 1, atol=1e-9)
    assert ((undistorted * (TRAIN - TRAIN.mean(axis=0))).sum(axis=0) > 0).all()
    for embedding in default_fit.transform_views(TRAIN):
        assert_allclose(embedding.mean(axis=0), 0, atol=1e-9)
        assert_allclose(embedding.T @ embedding / len(TRAIN), np.eye(2), atol=1e-6)


def test_the_decoder_undoes_the_encoder(default_fit):
    curves = default_fit._model.projection.curves
    errors = np.abs(curves.distort(curves.at(TEST)) - TEST) / TRAIN.std(axis=0)
    assert np.median(errors, axis=0).max() < 0.005


def test_the_module_and_a_pickle_give_the_same_embeddings(default_fit):
    embeddings = default_fit.module_(torch.tensor(TEST)).detach().numpy()
    assert_allclose(embeddings, default_fit.transform_views(TEST), atol=1e-8)
    copy = pickle.loads(pickle.dumps(default_fit))
    assert_array_equal(copy.transform(TEST), default_fit.transform(TEST))


def test_only_cells_outside_the_training_range_count_as_extrapolated(default_fit):
    rows = np.tile(np.median(TRAIN, axis=0), (2, 1))
    rows[:, 3] = TRAIN[:, 3].max() + np.array([0, 2])
    undistorted, beyond = default_fit._model.projection.undistort(Rows.of(rows))
    assert np.flatnonzero(beyond).tolist() == [13]
    assert_allclose(beyond[1], undistorted[1] - undistorted[0], atol=1e-12)


def test_views_without_a_private_part_predict_each_other():
    task = make_post_nonlinear(600, n_features=3, n_private=0, shared="normal", random_state=0)
    model = relu(hidden_size=64, max_iter=4).fit(task.data[:400])
    test, scale = task.data[400:], task.data.std(axis=0)
    errors = np.abs(model.inverse_transform(model.transform(test)) - test) / scale
    assert np.median(errors) < 0.05
    assert np.median(np.abs(model.predict_view(test, 1) - test[:, 3:]) / scale[3:]) < 0.05


@pytest.mark.parametrize(
    "params", [{"hidden_size": 256}, {"n_hidden_layers": 2, "hidden_size": 16}]
)
@pytest.mark.slow
def test_three_views_are_recovered_with_mini_batches_and_depth(params):
    task = make_post_nonlinear(800, n_features=[5, 6, 5], shared="uniform", random_state=1)
    params = {"views": task.views, "batch_size": 250, **params}
    start = relu(**params, max_iter=1, inner_iter=1).fit(task.data[:500])
    model = relu(**params, max_iter=12).fit(task.data[:500])
    before, after = (-fit.score(task.data[500:], task.shared[500:]) for fit in (start, model))
    assert after < min(0.1, before / 2)


def test_the_slack_update_is_linear_cca_with_a_white_target():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(200, 7)) @ rng.normal(size=(7, 7)) + 5
    slack = SlackSolver([3, 4], 2, np.full(200, 1 / 200)).solve(columns, np.zeros((7, 2)))
    assert_allclose(slack.target.mean(axis=0), 0, atol=1e-12)
    assert_allclose(slack.target.T @ slack.target / 200, np.eye(2), atol=1e-12)
    centred = columns - columns.mean(axis=0)
    correlations = np.cos(subspace_angles(centred[:, :3], centred[:, 3:]))[::-1][:2]
    embeddings = [centred[:, span] @ slack.weights[span] for span in (slice(3), slice(3, 7))]
    mismatch = sum(((embedding - slack.target) ** 2).mean(axis=0) for embedding in embeddings)
    assert_allclose(mismatch, 1 - correlations, atol=1e-6)


def test_batches_are_full_and_leave_no_row_out():
    rows, rng = torch.zeros(2, 65, dtype=torch.float64), np.random.default_rng(0)
    batches = Alternation(rows, SlackSolver([1, 1], 1, np.full(65, 1 / 65)), 0.0, rng).batches(64)
    drawn = [next(batches).tolist() for _ in range(5)]
    assert {len(set(batch)) for batch in drawn} == {64}
    assert set().union(*drawn) == set(range(65))


def test_the_reconstruction_weight_scales_the_decoders_share_of_the_loss():
    # So small a rate leaves the networks as they start.
    still = {"hidden_size": 4, "max_iter": 1, "inner_iter": 1, "learning_rate": 1e-15}
    none, one, three = (
        relu(reconstruction_weight=weight, **still).fit(TRAIN).loss_curve_[0]
        for weight in (0, 1, 3)
    )
    assert one > none
    assert_allclose(three - none, 3 * (one - none), rtol=1e-6)


def test_a_fit_that_runs_out_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        relu(hidden_size=8, max_iter=1).fit(TRAIN)


@pytest.mark.parametrize("learning_rate", [0.3, 1, 1e3, 1e300])
def test_an_absurd_learning_rate_stops_the_fit_with_advice(learning_rate):
    model = relu(learning_rate=learning_rate)
    with pytest.raises(ValueError, match="Lower `learning_rate`"):
        model.fit(TRAIN)
    assert not hasattr(model, "components_")


def test_the_seed_fixes_the_model_and_global_generators_are_untouched():
    numpy_state, torch_state = np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    first, again, other, unseeded = (
        relu(random_state=seed, batch_size=100, n_hidden_layers=2, **SHORT).fit_transform(TRAIN)
        for seed in (0, 0, 1, None)
    )
    assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert not np.allclose(first, unseeded)
    np.testing.assert_equal(np.random.get_state(), numpy_state)  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), torch_state)


class Recorder(Callback):
    def __init__(self):
        self.losses, self.curves = [], []

    def on_epoch_end(self, net, **kwargs):
        self.losses.append(net.history[-1, "train_loss"])
        self.curves.append(net.module_.curves(torch.tensor(TEST)).detach().numpy())


def test_a_callback_sees_every_slack_update():
    recorder = Recorder()
    model = relu(callbacks=[recorder], **SHORT).fit(TRAIN)
    assert recorder.losses == model.loss_curve_
    assert len(recorder.losses) == 3


def test_early_stopping_ends_the_fit_and_restores_its_best_weights():
    recorder = Recorder()
    # No epoch gains this much, so the first stays the best.
    stopper = EarlyStopping(patience=2, threshold=10, threshold_mode="abs", load_best=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        model = relu(hidden_size=16, inner_iter=10, callbacks=[recorder, stopper]).fit(TRAIN)
    assert model.n_iter_ == 3
    assert np.isfinite(model.history_[:, "valid_loss"]).all()
    undistorted = model.undistort(TEST)
    assert nonlinearity_residual(undistorted, recorder.curves[0]).max() < 1e-9
    assert nonlinearity_residual(undistorted, recorder.curves[-1]).max() > 1e-3


def test_callbacks_can_set_the_rate_and_clip_the_gradients():
    def gain(callback):
        losses = relu(callbacks=[callback], **SHORT).fit(TRAIN).loss_curve_
        return losses[0] - losses[-1]

    assert gain(Callback()) > 0.01
    assert abs(gain(LRScheduler("ExponentialLR", gamma=0.0))) < 1e-9
    assert abs(gain(GradientNormClipping(1e-20))) < 1e-9


def test_a_fit_works_where_gradients_are_switched_off():
    with torch.no_grad():
        embedding = relu(**SHORT).fit_transform(TRAIN)
    assert_array_equal(embedding, relu(**SHORT).fit_transform(TRAIN))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_fit_matches_the_cpu():
    on_cpu, on_gpu = (relu(device=name, **SHORT).fit_transform(TRAIN) for name in ("cpu", "cuda"))
    assert subspace_distance(on_cpu, on_gpu) < 1e-4
