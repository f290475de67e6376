"""Factors that only some views share: their count, their views, and the variance they explain."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.stats import ortho_group
from sklearn.metrics import r2_score
from sklearn.utils import Bunch
from skorch.callbacks import EarlyStopping

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA, PostNonlinearRegressor, inspection, plotting
from sklearn_pnmcca._math.sharing import joint_diagonaliser
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.exceptions import WeakFitWarning
from sklearn_pnmcca.metrics import match_score

pytestmark = pytest.mark.filterwarnings("ignore:.*shows no agreement with the others")

PAIRS = [[1, 1, 0], [0, 1, 1], [1, 0, 1]]  # a row per factor
HUB = [[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]]
MIXED = [[1, 1, 1, 0], [1, 1, 0, 0], [0, 1, 1, 0]]  # the last view shares nothing


def study(mask, n_rows=500, width=8, seed=0, strengths=1.0):
    """Each view also has a factor of its own, which is as strong as a shared one."""
    rng, mask = np.random.default_rng(seed), np.array(mask, dtype=bool)
    factors, views, explained = rng.normal(size=(n_rows, len(mask))), [], []
    for own in mask.T:
        loadings = np.linalg.qr(rng.normal(size=(width, len(mask) + 1)))[0].T * (width + 2) ** 0.5
        loadings[:-1] *= (own * strengths)[:, None]
        deviations = np.sqrt(1 + (loadings**2).sum(axis=0))
        sources = np.c_[factors, rng.normal(size=n_rows)]
        views.append((sources @ loadings + rng.normal(size=(n_rows, width))) / deviations)
        explained.append(((loadings[:-1] / deviations) ** 2).mean(axis=1))
    latent = np.hstack(views)
    return Bunch(
        latent=latent,
        X=np.exp(latent / 2),
        factors=factors,
        mask=mask,
        explained=np.array(explained).T,
    )


def assert_recovered(model, data, X=None, least=0.9):
    count = len(data.mask)
    assert model.n_components_ == count
    embedding = np.asarray(model.transform(data.X if X is None else X))[:, :count]
    correlations = np.abs(np.corrcoef(data.factors.T, embedding.T)[:count, count:])
    order = correlations.argmax(axis=1)
    assert correlations.max(axis=1).min() > least
    assert_array_equal(model.view_shares_[order] > 0, data.mask)
    return order


@pytest.mark.parametrize("mask", [PAIRS, HUB, MIXED], ids=["pairs", "hub", "mixed"])
@pytest.mark.parametrize(("n_rows", "width"), [(500, 8), (200, 60)])
def test_each_factor_comes_out_with_its_views_and_its_variance(mask, n_rows, width):
    data = study(mask, n_rows, width)
    model = PostNonlinearCCA(views=len(mask[0])).fit(data.X)
    order = assert_recovered(model, data)
    assert_allclose(np.transpose(model.explained_variance_ratio_)[order], data.explained, atol=0.06)
    assert model.correlations_.min() > 0.8
    for view, embedding in enumerate(model.transform_views(data.X)):
        apart = model.view_shares_[:, view] == 0
        for values in embedding.T, model.components_[view], model.loadings_[view]:
            assert_array_equal(values.any(axis=1), ~apart)


@pytest.mark.parametrize(
    "params",
    [
        {"n_nonzero": 6},
        {"interactions": True},
        {"embedding": "joint"},
        {"network": "relu", "hidden_size": 16, "max_iter": 5, "inner_iter": 5, "random_state": 0},
        {"smoothing": 3.0, "callbacks": [EarlyStopping()]},
        {"cv": []},
    ],
    ids=lambda params: next(iter(params)),
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_with_every_option_and_with_gaps(params):
    data, rng = study(MIXED, 700), np.random.default_rng(0)
    gappy = np.where(rng.random(data.X.shape) < 0.05, np.nan, data.X)
    gappy[rng.integers(12, size=(700, 1)) == np.arange(4).repeat(8)] = np.nan
    model = PostNonlinearCCA(views=4, **params).fit(gappy)
    assert_recovered(pickle.loads(pickle.dumps(model)), data, least=0.85)
    assert np.isfinite(model.transform(gappy)).all()


def test_with_visits_and_a_covariate():
    data, rng = study(HUB, 300), np.random.default_rng(0)
    who, age = np.arange(300).repeat(2), rng.uniform(-1, 1, (600, 1))
    visits = data.latent[who] + 0.3 * rng.normal(size=(600, 32)) + age * rng.normal(size=32) / 2
    X, data.factors = np.c_[np.exp(visits / 2), age], data.factors[who]
    assert_recovered(PostNonlinearCCA(views=4, covariates=[32]).fit(X, groups=who), data, X)


@pytest.mark.parametrize("container", [csr_array, lambda X: da.from_array(X, (9000, -1))])
def test_a_long_table_in_any_container(container):
    data = study(MIXED, 20_000)
    assert_recovered(PostNonlinearCCA(views=4).fit(container(data.X)), data)


def test_views_that_are_too_wide_for_their_covariance():
    data = study(PAIRS, 150, 200)
    assert_recovered(PostNonlinearCCA(views=3).fit(data.X), data)


def test_the_order_of_the_rows_does_not_matter():
    X, model = study(MIXED).X, PostNonlinearCCA(views=4)
    assert_allclose(model.fit(X[::-1]).transform(X), model.fit_transform(X), atol=1e-6)


def test_fewer_components_than_factors_are_not_mixtures():
    data = study(HUB)
    model = PostNonlinearCCA(1, views=4).fit(data.X)
    correlations = np.abs(np.corrcoef(model.transform(data.X).T, data.factors.T)[0, 1:])
    assert correlations.max() > 0.93
    assert_array_equal(model.view_shares_[0] > 0, data.mask[correlations.argmax()])


def test_a_weak_factor_of_all_views_is_not_taken_for_a_strong_one_of_two():
    data = study([[1, 1, 1], [1, 1, 0]], 2000, strengths=np.array([0.3, 1]))
    assert_recovered(PostNonlinearCCA(views=3).fit(data.X), data, least=0.75)


def test_a_view_that_takes_a_faint_part_is_kept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1)) * np.repeat([2, 2, 0.12], 4) + rng.normal(size=(3000, 12))
    model = PostNonlinearCCA(views=3, prior="linear").fit(X)
    assert (model.view_shares_ > 0).all()
    # Only the faint view can tell the other two apart, which it does to about 0.02.
    errors = np.abs(np.ravel(model.explained_variance_ratio_) - [0.8, 0.8, 0.014])
    assert (errors < [0.05, 0.05, 0.01]).all()


def test_an_unrelated_view_is_named_and_changes_nothing():
    data = study([[1, 1, 0]])
    with pytest.warns(WeakFitWarning, match="View 2 shows no agreement"):
        model = PostNonlinearCCA(views=3).fit(data.X)
    pair, alone = data.X[:, :16], PostNonlinearCCA(views=2).fit(data.X[:, :16])
    assert_allclose(model.transform(data.X), alone.transform(pair), atol=0.15)
    gappy = np.where(np.arange(24) < 8, np.nan, data.X)
    assert_allclose(model.transform(gappy), model.transform(np.where(np.arange(24) < 16, gappy, 1)))
    assert_allclose(model.correlations_, alone.correlations_, atol=0.01)
    assert model.score(data.X) == pytest.approx(alone.score(pair), abs=0.01)
    assert match_score(model, data.X) == pytest.approx(match_score(alone, pair), abs=0.01)


@pytest.mark.parametrize("n_unrelated", [1, 3])
def test_the_papers_task_stays_exact_beside_unrelated_views(paper, n_unrelated):
    noise = np.random.default_rng(0).normal(size=(2000, 5 * n_unrelated))
    model = PostNonlinearCCA(views=2 + n_unrelated).fit(np.c_[paper.X, noise[:1000]])
    assert model.n_components_ == 2
    assert model.score(np.c_[paper.X_test, noise[1000:]], paper.shared_test) > -0.01


def test_two_pairs_of_views_are_each_recovered_exactly():
    tasks = [make_post_nonlinear(2000, mixing="reference", random_state=seed) for seed in (0, 1)]
    X, shared = (np.hstack([each[name] for each in tasks]) for name in ("data", "shared"))
    model = PostNonlinearCCA(4, views=4).fit(X[:1000])
    assert model.score(X[1000:], shared[1000:]) > -0.02
    assert sorted((model.view_shares_ > 0).tolist()) == [[0, 0, 1, 1]] * 2 + [[1, 1, 0, 0]] * 2


def test_interactions_bring_in_a_view_that_follows_through_a_u():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(800, 1))
    X = np.c_[factor.repeat(6, axis=1), rng.normal(size=(800, 2))] + 0.3 * rng.normal(size=(800, 8))
    X[:, 7] = factor[:, 0] * np.sign(X[:, 6]) + 0.2 * rng.normal(size=800)
    assert PostNonlinearCCA(1, views=[3, 3, 2]).fit(X).view_shares_[0, 2] == 0
    model = PostNonlinearCCA(1, views=[3, 3, 2], interactions=True).fit(X)
    assert model.held_out_correlations_[0, 2] > 0.6


def test_views_that_meet_only_through_a_third_predict_each_other():
    X = study([[1, 1, 1]] * 2, 1500, 6).X
    truth, X[:500, 12:], X[500:1000, :6], X[1000:, 6:] = (
        X[1000:, 12:].copy(),
        np.nan,
        np.nan,
        np.nan,
    )
    complete = study([[1, 1, 1]] * 2, 1500, 6).X[:1000]
    found, best = (
        r2_score(truth, PostNonlinearCCA(2, views=3).fit(each).predict_view(X[1000:], 2))
        for each in (X[:1000], complete)
    )
    assert found > 0.9 * best > 0


def test_a_view_that_few_rows_have_is_learned_from_all_of_them():
    data = study([[1, 1, 1]], 61_000, width=4)
    X = data.X.copy()
    X[60:, 8:] = np.nan
    model, new = PostNonlinearCCA(views=3).fit(X[:60_000]), data.X[60_000:]
    few = PostNonlinearCCA(views=3).fit(X[:60])
    scores = [r2_score(new[:, 8:], each.predict_view(new, 2)) for each in (model, few)]
    assert scores[0] > scores[1] - 0.05 > 0
    assert abs(np.corrcoef(model.transform_views(new)[2].T, data.factors[60_000:].T)[0, 1]) > 0.85


@pytest.mark.parametrize("make", [PostNonlinearCCA, lambda **p: GradKCCA(kernel="auto", **p)])
@pytest.mark.filterwarnings("ignore::sklearn_pnmcca.exceptions.WeakFitWarning")
def test_the_variance_that_two_views_share_is_that_of_new_rows(make):
    related, unrelated = study([[1, 1]], 1000), study([[0, 0]], 80, 30)
    found = make(n_components=1, views=2).fit(related.latent).explained_variance_ratio_
    assert_allclose(np.transpose(found), related.explained, atol=0.04)
    assert np.max(make(n_components=1, views=2).fit(unrelated.X).explained_variance_ratio_) < 0.02


def test_a_default_fit_does_not_ask_for_fewer_components():
    X = np.random.default_rng(0).normal(size=(30, 300))
    for count in "auto", 2:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            PostNonlinearCCA(count, views=3).fit(X)
        said = " ".join(str(each.message) for each in caught)
        assert "training correlations mean nothing" in said
        assert ("fewer components" in said) == (count == 2)


@pytest.fixture(scope="module")
def mixed():
    data = study(MIXED)
    return PostNonlinearCCA(views={"a": 8, "b": 8, "$c$": 8, "noise": 8}).fit(data.X), data


def test_the_table_of_components(mixed):
    model, new = mixed[0], study(MIXED).X
    table = pd.DataFrame(inspection.components_table(model))
    assert table[["component", "view"]][3:5].to_numpy().tolist() == [[0, "noise"], [1, "a"]]
    assert_array_equal(table["takes_part"], model.view_shares_.ravel() > 0)
    assert_array_equal(table["correlation"].notna(), table["takes_part"])
    assert_array_equal(table["explained_variance_ratio"] > 0, table["takes_part"])
    views = np.array(model.transform_views(new))
    for row in table.query("takes_part").itertuples():
        own = views[model.view_names_.index(row.view), :, row.component]
        expected = np.corrcoef(own, views[..., row.component].sum(axis=0) - own)[0, 1]
        assert row.correlation == pytest.approx(expected, abs=0.03)
    with pytest.raises(TypeError, match="follow the outcome"):
        inspection.components_table(PostNonlinearRegressor().fit(new[:50, :2], new[:50, 2]))


def test_the_displays_read_the_mask(mixed):
    model, takes_part = mixed[0], mixed[0].view_shares_.T > 0
    display = plotting.VarianceDisplay.from_estimator(model, ax=Figure().subplots(), vmax=50)
    display.figure_.draw_without_rendering()
    percent = 100 * np.array(model.explained_variance_ratio_)
    assert_array_equal(display.image_.get_array().mask, ~takes_part)
    assert_allclose(display.image_.get_array().filled(0), percent)
    lengths, totals = display.bars_.datavalues, percent.sum(axis=1)
    assert_allclose(lengths / lengths.max(), totals / totals.max())
    assert display.image_.get_clim() == (0, 50)
    assert not any(each.get_parse_math() for each in display.ax_.get_yticklabels())
    last = int(np.flatnonzero(~takes_part[0])[0])
    draw = plotting.EmbeddingDisplay.from_estimator
    assert draw(model, mixed[1].X, component=last, ax=Figure().subplots()).views == (1, 2)
    with pytest.raises(ValueError, match="take part in component"):
        draw(model, mixed[1].X, component=last, views=(0, 1))


def test_the_test_and_the_bootstrap_read_the_mask(mixed):
    model, X = mixed[0], mixed[1].X
    test = inspection.component_significance(PostNonlinearCCA(4, views=4), X, random_state=0)
    assert (test.pvalues <= 0.05).tolist() == [True, True, True, False]
    assert test.correlations[:3].min() > 0.8
    result = inspection.bootstrap_components(model, X, n_resamples=10, random_state=0)
    table = pd.DataFrame(result.table)
    assert_array_equal(table["high"] > table["low"], table["loading"] != 0)
    assert min(result.stability.min(), result.correlation_intervals.min()) > 0.8


@pytest.mark.parametrize("size", [1, 2, 7])
def test_matrices_with_common_axes_are_diagonalised(size):
    rng = np.random.default_rng(0)
    axes = ortho_group.rvs(size, random_state=rng) if size > 1 else np.eye(1)
    rotation = joint_diagonaliser(axes * rng.uniform(size=(3, 1, size)) @ axes.T)
    assert_allclose(np.abs(axes.T @ rotation).max(axis=0), 1, atol=1e-4)


def test_components_of_different_sets_of_views_do_not_depend_on_the_views_order():
    X = study([[1, 1, 1], [1, 0, 1]], 300).X
    views = np.arange(X.shape[1]).reshape(3, -1).tolist()
    first, second = (PostNonlinearCCA(2, views=each).fit(X) for each in (views, views[::-1]))
    assert (first.view_shares_ == 0).sum() == 1
    assert_allclose(np.abs(first.transform(X)), np.abs(second.transform(X)), atol=1e-4)
