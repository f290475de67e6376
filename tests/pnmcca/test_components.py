"""The joint embedding, the automatic number of components, and the scorer that can choose it."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.inspection import component_significance
from sklearn_pnmcca.metrics import clustering_accuracy, match_score

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
both_networks = pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)
FIXED = {"hidden_size": 5, "smoothing": 30, "prior": "normal", "shrinkage": 0.01}


def factors(n_rows, count, noise=0.5, draw="normal"):
    rng = np.random.default_rng(count)
    mixing = np.hstack([np.linalg.qr(rng.normal(size=(7, count)))[0].T for _ in range(2)])
    signal = getattr(rng, draw)(size=(n_rows, count)) @ mixing * (7 / count) ** 0.5
    return np.exp((signal + noise * rng.normal(size=signal.shape)) / 2)


@both_networks
def test_joint_is_the_scaled_consensus_and_each_views_principal_components(make_model, table):
    model, plain = make_model(embedding="joint", n_private=2).fit(table), make_model().fit(table)
    shared, *own = np.hsplit(model.transform(table), 3)
    odds = model.correlations_ / (1 - model.correlations_)
    assert_allclose(shared, plain.transform(table) * np.sqrt(odds / odds.sum() / 2))
    for found, columns in zip(own, np.hsplit(model.undistort(table), [4]), strict=True):
        scores = PCA(2).fit_transform(columns)
        assert_allclose(abs(found), abs(scores) / np.sqrt(2 * scores.var(0).sum()), atol=1e-6)
    assert model.score(table, table[:, :2]) == plain.score(table, table[:, :2])
    assert_allclose(model.transform_views(table), plain.transform_views(table))


def test_joint_parts_classes_that_only_one_view_tells_apart():
    rng = np.random.default_rng(0)
    both, first_only = rng.integers(2, size=(2, 400, 1))
    mixed = np.c_[both, both, first_only, first_only, both, both] + 0.1 * rng.normal(size=(400, 6))
    accuracies = [
        clustering_accuracy(
            (2 * both + first_only)[:, 0],
            make_pipeline(
                PostNonlinearCCA(views=[4, 2], embedding=kind), KMeans(4, n_init=5, random_state=0)
            ).fit_predict(np.exp(mixed)),
        )
        for kind in ("shared", "joint")
    ]
    assert accuracies[0] < 0.65 < 0.95 < accuracies[1]


@both_networks
def test_joint_names_gaps_and_the_way_back(make_model, table):
    model = make_model(1, embedding="joint", n_private=9).set_output(transform="pandas")
    embedding = model.fit_transform(pd.DataFrame(table, index=np.arange(200) + 5))
    assert list(embedding)[:2] + list(embedding)[-1:] == [
        "shared0",
        "view0_private0",
        "view1_private2",
    ]
    assert embedding.shape == (200, 1 + 4 + 3)
    assert embedding.index[0] == 5
    assert r2_score(table, model.inverse_transform(embedding)) > 0.95
    gappy = table.copy()
    gappy[::2, 4:] = gappy[1::2, 0] = np.nan
    assert r2_score(embedding, model.transform(gappy), multioutput="variance_weighted") > 0.7
    lazy = model.set_output(transform="default").transform(da.from_array(gappy, 70))
    assert_allclose(lazy.compute(), model.transform(gappy), atol=1e-10)


def test_joint_with_y_as_a_view_has_only_the_first(table):
    model = PostNonlinearCCA(1, embedding="joint", n_private=2, **FIXED).fit(
        table[:, :4], table[:, 4:]
    )
    assert list(model.get_feature_names_out()) == ["shared0", "view0_private0", "view0_private1"]
    assert model.inverse_transform(model.transform(table[:, :4])).shape == (200, 4)


@pytest.mark.parametrize(
    ("count", "noise", "draw"), [(1, 0.3, "exponential"), (2, 0.3, "normal"), (4, 0.7, "normal")]
)
@pytest.mark.filterwarnings("error:.*no component agrees")
def test_auto_counts_factors_and_not_their_powers(count, noise, draw):
    model = PostNonlinearCCA("auto", views=2, hidden_size=8).fit(factors(1000, count, noise, draw))
    assert model.n_components_ == count


def test_auto_finds_both_components_of_the_papers_task(paper):
    model = PostNonlinearCCA("auto", views=2, hidden_size=32).fit(paper.X)
    assert model.n_components_ == 2
    assert model.score(paper.X_test, paper.shared_test) > -0.02


@pytest.mark.parametrize("n_rows", [4, 300])
@pytest.mark.filterwarnings("ignore:With 6 columns")
def test_auto_on_noise_gives_one_component_and_says_so(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 6))
    with pytest.warns(UserWarning, match="no component agrees"):
        assert PostNonlinearCCA("auto", views=2).fit(X).n_components_ == 1


@both_networks
def test_auto_is_the_default_and_leaves_the_private_components_alone(make_model):
    X = np.hstack([factors(500, 2), np.random.default_rng(0).normal(size=(500, 16))])
    model = make_model("auto", views=[7, 23], embedding="joint").fit(X)
    assert PostNonlinearCCA().n_components == "auto"
    assert (model.n_components_, model.transform(X).shape[1]) == (2, 2 + 7 + 20)


def test_gradkcca_cannot_count(table):
    with pytest.raises(ValueError, match="n_components"):
        GradKCCA("auto").fit(table[:, :4], table[:, 4:])


@pytest.mark.parametrize(
    ("n_rows", "params", "given"),
    [
        (1200, {}, {"groups": np.arange(1200) // 100}),
        (40, {"cv": LeaveOneOut()}, {}),
        (400, {"cv": []}, {}),
        (400, {"hidden_size": 1, "prior": "linear"}, {}),
    ],
)
def test_auto_keeps_its_power(n_rows, params, given):
    model = PostNonlinearCCA(views=2, **params).fit(factors(n_rows, 2, 0.3), **given)
    assert model.n_components_ == 2


def test_a_square_that_is_mixed_in_is_a_factor_but_a_bend_is_none():
    """Both are functions of the first factor. The second task needs curves trained for it."""
    for seed in 0, 73:
        X = make_post_nonlinear(2000, random_state=seed).data[:1000]
        assert PostNonlinearCCA(views=2).fit(X).n_components_ == 2
    for noise in 0.05, 0.3:
        X = factors(600, 1, noise)
        assert PostNonlinearCCA(views=2).fit(X).n_components_ == 1
        pvalues = component_significance(PostNonlinearCCA(3, views=2), X, random_state=0).pvalues
        assert (pvalues <= 0.05).tolist() == [True, False, False]


def test_the_default_score_picks_a_hidden_size_under_auto(paper):
    for truth in paper.shared, None:
        search = GridSearchCV(PostNonlinearCCA(views=2), {"hidden_size": [2, 32]}, cv=2)
        best = search.fit(paper.X, truth).best_estimator_
        assert (best.hidden_size, best.n_components_) == (32, 2)
    assert best.score(paper.X_test, paper.shared_test[:, :1]) < 0  # fewer than "auto" found


@both_networks
@pytest.mark.parametrize("share_missing", [0, 0.05])
def test_a_narrow_view_takes_part_in_as_many_components_as_it_can(make_model, share_missing):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(500, 3))
    X = np.exp((shared[:, [0, 1, 2, 0, 1, 2, 1]] + 0.3 * rng.normal(size=(500, 7))) / 2)
    X[rng.random(X.shape) < share_missing] = np.nan
    model = make_model(3, views=[3, 3, 1]).fit(X)
    held = model.view_shares_[:, 2] > 0
    assert held.sum() == 1
    assert_allclose(model.view_shares_.sum(axis=1), 1)
    narrow = model.transform_views(X)[2]
    assert abs(np.corrcoef(narrow[:, held][:, 0], shared[:, 1])[0, 1]) > 0.9
    assert not narrow[:, ~held].any()
    assert np.isnan(model.correlations(X, pairwise=True)[:, 0, 2]).tolist() == (~held).tolist()
    assert_allclose(model.correlations(X), model.correlations_)
    assert model.correlations_.min() > 0.8
    assert min(model.score(X), model.score(X, shared)) > -0.6
    assert match_score(model, X) > 0.8  # two of the three pairs match on one component alone
    assert (component_significance(model, X, random_state=0).pvalues <= 0.05).all()
    assert np.isfinite(model.predict_interval(X, 2)).all()
    with pytest.raises(ValueError, match=r"second widest.*that works is 3"):
        make_model(4, views=[3, 3, 1]).fit(X)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [31, 36, 259])
def test_three_views_with_a_nearly_singular_mixing_do_not_stick(seed):
    task = make_post_nonlinear(2000, n_views=3, random_state=seed)
    model = PostNonlinearCCA(2, views=3).fit(task.data[:1000])
    assert model.score(task.data[1000:], task.shared[1000:]) > -0.05


@pytest.mark.parametrize(("n_rows", "tolerance"), [(100, 1e-12), (1000, 0.003)])
def test_match_score_against_all_distances(n_rows, tolerance):
    X = factors(n_rows, 2, noise=1.5)
    pipeline = make_pipeline(StandardScaler(), GradKCCA(2, views=2, kernel="linear")).fit(X)
    distances = cdist(*pipeline[1].transform_views(pipeline[0].transform(X)))
    own = np.diag(distances)
    farther = (distances > own).sum() + (distances > own[:, None]).sum()
    found = match_score(pipeline, X, ["labels"] * n_rows)
    assert found == pytest.approx(farther / (2 * n_rows * (n_rows - 1)), abs=tolerance)
    assert match_score(pipeline, X[::-1]) == pytest.approx(found)


def test_match_score_chooses_the_number_of_components():
    search = GridSearchCV(
        PostNonlinearCCA(**FIXED), {"n_components": [1, 2, 3]}, scoring=match_score, cv=2
    )
    assert search.fit(*np.hsplit(factors(400, 2), 2)).best_params_ == {"n_components": 2}
