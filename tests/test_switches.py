"""One table on both sides of every switch in `_utils/plan.py`."""

import numpy as np
import pandas as pd
import pytest

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca._utils import plan as _plan
from sklearn_pnmcca.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def study(n_rows, width, share_missing=0.0):
    """Two bent views that share two factors, and a site. The last 300 rows are new."""
    rng, n_rows = np.random.default_rng(0), n_rows + 300
    site, shared = rng.integers(3, size=n_rows), rng.normal(size=(n_rows, 2)) * [1.5, 1]
    Z = shared @ rng.normal(size=(2, 2 * width)) + rng.normal(size=(3, 2 * width))[site]
    X = np.exp((Z + rng.normal(size=Z.shape)) / 4)
    X[rng.random(X.shape) < share_missing] = np.nan
    return pd.DataFrame(X).add_prefix("x").assign(site=site.astype(str))


def answers(X, views):
    model = PostNonlinearCCA(2, views=views, covariates=["site"], embedding="joint", n_private=30)
    model.fit(X[:-300])
    intervals = np.array(model.predict_interval(X[-300:], 0))
    return model.transform(X[-300:]), intervals, model.impute(X[-300:])


def assert_agree(first, second, tolerance):
    assert [each.shape for each in first[:2]] == [each.shape for each in second[:2]]
    assert subspace_distance(first[0][:, :2], second[0][:, :2]) < tolerance
    widths = np.diff(first[1], axis=0)
    assert np.mean(np.abs(first[1] - second[1]) / widths) < tolerance


@pytest.mark.parametrize("share_missing", [0, pytest.param(0.05, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("n_rows", "width", "always", "other_side", "tolerance"),
    [
        # Settings and errors then come from half the rows, so sampling noise sets the tolerance.
        (2000, 4, {}, {"SAMPLE_SCALE": 2800}, 0.08),
        (2000, 4, {"SAMPLE_SCALE": 2800}, {"STREAMED_COLUMNS": 0}, 0.03),
        (2000, 4, {"SAMPLE_SCALE": 2800}, {"STREAMED_COLUMNS": 7}, 0.03),
        (400, 4, {}, {"MANY_FUNCTIONS": 0, "COST_PER_CELL": 0}, 0.02),
        (400, 4, {}, {"COLD_START_SIZE": 0}, 0.02),
        (300, 90, {}, {"MANY_COLUMNS": 50}, 0.05),
        (1000, 30, {"SAMPLE_SCALE": 4000}, {"MANY_COLUMNS": 50}, 0.05),
    ],
    ids=[
        "sample",
        "streamed",
        "partly streamed",
        "dense",
        "cold start",
        "factors",
        "factors of a long table",
    ],
)
def test_both_sides_agree(monkeypatch, n_rows, width, always, other_side, tolerance, share_missing):
    X, found = study(n_rows, width, share_missing), []
    for constants in always, other_side:
        for name, value in constants.items():
            monkeypatch.setattr(_plan, name, value)
        found.append(answers(X, 2))
    assert_agree(*found, tolerance)
    assert np.nanmean(np.abs(found[0][2] - found[1][2])) < tolerance / 10


def test_few_paired_rows_among_many_all_train_the_curves(monkeypatch):
    X = study(3000, 4).drop(columns="site").to_numpy(copy=True)
    X[200:, 4:], curves = np.nan, []
    monkeypatch.setattr(_plan, "SAMPLE_SCALE", 1400)
    for n_streamed in 8, 4:
        monkeypatch.setattr(_plan, "STREAMED_COLUMNS", n_streamed)
        curves.append(PostNonlinearCCA(2, views=2, smoothing=3).fit(X).undistort(X[:200]))
    np.testing.assert_allclose(*curves)


@pytest.mark.slow
@pytest.mark.parametrize("width", [500, 501])
def test_a_signal_on_the_weakest_axes_is_found_on_both_sides_of_500(width):
    rng = np.random.default_rng(0)
    shared, noise = rng.normal(size=(2, 2500, 2))
    mixing = np.linalg.qr(rng.normal(size=(width, width))).Q * np.logspace(0, -1.5, width)
    X, y = np.c_[rng.normal(size=(2500, width - 2)), shared] @ mixing.T, shared + noise / 10
    model = PostNonlinearCCA().fit(X[:1500], y[:1500])
    assert model.n_components_ == 2
    assert model.correlations(X[1500:], y[1500:]).min() > 0.95


@pytest.mark.slow
def test_one_more_column_changes_little_at_500():
    X = study(200, 251, 0.02).drop(columns="x501")
    assert_agree(answers(X.drop(columns="x500"), [250, 250]), answers(X, [250, 251]), 0.05)


@pytest.mark.parametrize("n_columns", [500, 502])
def test_the_joint_embedding_is_as_wide_as_asked_even_beyond_the_rank(n_columns):
    X = np.random.default_rng(0).normal(size=(40, n_columns))
    model = PostNonlinearCCA(1, views=2, embedding="joint", n_private=60, smoothing=np.inf)
    embedding = model.fit_transform(X)
    assert embedding.shape[1] == len(model.get_feature_names_out()) == 121
    assert np.linalg.matrix_rank(embedding[:, 1:61]) == 39
