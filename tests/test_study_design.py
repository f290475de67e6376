"""Covariates, weights, linear columns and ordered categories."""

import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import EarlyStopping

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca._data.covariates import Adjustment, CovariateBasis
from sklearn_pnmcca._io.rows import Rows
from sklearn_pnmcca._utils.wrappers import unwrap
from sklearn_pnmcca.inspection import bootstrap_components, component_significance, loadings_table
from sklearn_pnmcca.inspection._permutation import HeldOutAgreement, pooled_pvalues

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FIXED = {"hidden_size": 6, "smoothing": 30, "prior": "normal", "shrinkage": 0.01}
ADJUSTED = {"views": [3, 3], "covariates": ["age", "site"]}


def study(n_rows=600, strength=1.0, seed=0):
    """Two skewed views that share a factor, and larger effects of age and site."""
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=n_rows)
    age = rng.uniform(20, 80, n_rows)
    site = rng.integers(3, size=n_rows)
    confounded = np.outer(np.sin(age / 15), rng.uniform(1, 2, 6)) + rng.normal(size=(3, 6))[site]
    mixed = strength * factor[:, None] + confounded + 0.5 * rng.normal(size=(n_rows, 6))
    frame = pd.DataFrame(np.exp(mixed / 3), columns=list("abcdef"))
    frame.insert(2, "age", age)
    return frame.assign(site=np.array(["north", "south", "west"])[site]), factor


def correlation(first, second):
    return abs(np.corrcoef(np.ravel(first), np.ravel(second))[0, 1])


def test_linear_curves_give_partial_cca():
    X = study()[0].assign(age=lambda frame: frame.age > 50)
    model = PostNonlinearCCA(
        3, linear_columns=["view0", "view1"], shrinkage=0, outliers="keep", **ADJUSTED
    )
    design, cells = pd.get_dummies(X[["age", "site"]]).to_numpy(float), X[list("abcdef")].to_numpy()
    residuals = cells - design @ np.linalg.lstsq(design, cells)[0]
    expected = np.cos(subspace_angles(*np.hsplit(residuals, 2)))[::-1]
    assert_allclose(model.fit(X).correlations_, expected, atol=1e-7)


@pytest.mark.parametrize("share_missing", [0, 0.1])
def test_a_factor_behind_confounders_is_found(share_missing):
    (X, factor), gaps = study(1200), np.random.default_rng(1).random((1200, 6)) < share_missing
    X[list("abcdef")] = X[list("abcdef")].mask(gaps)
    model = PostNonlinearCCA("auto", **ADJUSTED).fit(X[:600])
    assert model.n_components_ == 1
    assert correlation(model.transform(X[600:]), factor[600:]) > 0.95


def test_every_method_reads_the_covariates():
    X = study()[0]
    model = PostNonlinearCCA(**ADJUSTED, **FIXED).fit(X)
    assert_allclose(
        model.transform_view(X[[*"def", "age", "site"]], 1), model.transform_views(X)[1]
    )
    with pytest.raises(ValueError, match="then the 2 covariate"):
        model.transform_view(X[list("def")], 1)
    blind = PostNonlinearCCA(views=[list("abc"), list("def")], **FIXED).fit(X)
    scores = [r2_score(X[list("def")], each.predict_view(X, 1)) for each in (blind, model)]
    assert scores[1] > scores[0] + 0.02
    back = model.inverse_transform(model.transform(X), as_frame=True)
    assert (
        correlation(back.a, np.sin(X.age / 15)) < 0.1 < 0.4 < correlation(X.a, np.sin(X.age / 15))
    )
    assert back.age.isna().all()
    apart = PostNonlinearCCA(covariates=["age", "site"], **FIXED)
    apart.fit(X.drop(columns=list("def")), X[list("def")])
    assert_allclose(apart.correlations_, model.correlations_)
    stopped = PostNonlinearCCA(callbacks=[EarlyStopping()], **ADJUSTED, **FIXED).fit(X)
    disagreement = (1 - model.correlations_[0]) / 2
    assert stopped.history_[-1, "valid_loss"] == pytest.approx(disagreement, rel=0.4)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype({"site": "category"}),
        lambda X: X.assign(site=pd.Categorical(X.site.factorize()[0] * 10)),
        lambda X: X.to_numpy(),
        pl.from_pandas,
        lambda X: dd.from_pandas(X, npartitions=3),
    ],
)
def test_covariates_in_any_container(convert):
    X, model = study(200)[0], PostNonlinearCCA(views=2, covariates=[2, 7], **FIXED)
    assert_allclose(np.asarray(model.fit_transform(convert(X))), model.fit_transform(X), atol=1e-6)


def test_a_long_table_is_adjusted_and_weighted():
    frame, factor = study(40_000)
    X = frame.assign(site=frame.site.factorize()[0]).to_numpy()
    weights = np.r_[np.linspace(1, 2, 39_000), np.zeros(1000)]
    X[-1000:] = np.inf

    lazy = da.from_array(X, (20_000, -1))
    model = PostNonlinearCCA(views=2, covariates=[2, 7], **FIXED)
    found = [model.fit(each, sample_weight=weights).transform(X[:500]) for each in (X, lazy)]
    assert_allclose(*found, atol=1e-6)
    assert correlation(found[0], factor[:500]) > 0.95


@pytest.mark.parametrize("kind", ["batch", "age"])
def test_whole_numbers_lose_their_levels_effects_only_if_they_have_any(kind):
    rng, n_removed = np.random.default_rng(0), 0
    model = PostNonlinearCCA(1, views=2, covariates=[6], cv=[], **FIXED)
    for _ in range(10):
        number = rng.integers(30, size=600)
        effect = rng.normal(size=(30, 6))[number] if kind == "batch" else number[:, None] / 10
        X = np.exp((effect + rng.normal(size=(600, 1)) + rng.normal(size=(600, 6))) / 3)
        X = np.c_[X, 2 * number]
        n_removed += np.abs(np.bincount(number, model.fit_transform(X)[:, 0])).max() < 1e-6
        assert np.isfinite(model.transform(X + np.eye(7)[6])).all()  # values that fit never saw
    # The test for lack of fit raises a false alarm in about one table of 25.
    assert n_removed == 10 if kind == "batch" else n_removed <= 2


def test_a_view_that_the_covariates_explain_is_refused():
    X, subject = study(200)[0], np.arange(200) // 4
    X[list("def")] = X[list("def")].to_numpy()[subject]
    with pytest.raises(ValueError, match="covariates explain all of view 1"):
        PostNonlinearCCA(**ADJUSTED).fit(X.assign(site=subject.astype(str)))


def test_bad_covariates_are_named():
    X = study(100)[0]
    model = PostNonlinearCCA(**ADJUSTED, **FIXED).fit(X)
    for column in "age", "site":
        with pytest.raises(
            ValueError, match=f"missing or infinite in column '{column}' of X, row 7"
        ):
            model.fit(X.assign(**{column: X[column].mask(X.index == 7)}))
    with pytest.warns(UserWarning, match="Row 3 has the level 'east' in column 'site'"):
        model.transform(X.assign(site=X.site.mask(X.index == 3, "east")))
    with pytest.raises(ValueError, match=r"leaves nothing of 100 rows\. Drop column 'site'"):
        model.fit(X.assign(site=X.index.astype(str)))
    with pytest.raises(ValueError, match="'age' of X is in a view too"):
        model.set_params(views=[["a", "age"], ["d"]]).fit(X)
    with pytest.raises(ValueError, match="relu' takes no covariates"):
        PostNonlinearCCA(network="relu", **ADJUSTED).fit(X)


def test_the_test_is_not_fooled_by_confounders_and_survives_a_rare_level():
    X, subjects = study(400, strength=0)[0], np.arange(400) // 2
    blind = PostNonlinearCCA(views=[list("abc"), list("def")], **FIXED)
    assert component_significance(blind, X, random_state=0).pvalues[0] < 0.01
    X.loc[:9, "site"] = [f"rare {i // 2}" for i in range(10)]
    model = PostNonlinearCCA(**ADJUSTED, **FIXED)
    result = component_significance(model, X, groups=subjects, random_state=0)
    assert set(X.site[result.test_rows]) - set(X.site[result.train_rows])
    assert len(result.test_rows) == 200
    assert result.pvalues[0] > 0.05


def nested(design, strength, seed=0):
    """A factor under a far larger effect, which the training rows cannot tell for the others."""
    rng, time = np.random.default_rng(seed), np.arange(600)
    if design == "trend":
        covariate, effect = time, np.outer(time / 100 + np.sin(time / 150), rng.uniform(1, 2, 6))
        split, held_out = {"cv": TimeSeriesSplit(3)}, {"block_size": 8}
    else:
        covariate = (time // 6).astype(str)
        effect = np.tile(rng.normal(0, 2, (100, 3)), 2)[time // 6]
        split, held_out = {}, {"groups": time // 6}
    mixed = effect + strength * rng.normal(size=(600, 1)) + rng.normal(size=(600, 6))
    X = pd.DataFrame(np.exp(mixed / 3), columns=list("abcdef")).assign(covariate=covariate)
    return PostNonlinearCCA(views=2, covariates=["covariate"], **split), X, held_out


@pytest.mark.parametrize("design", ["trend", "subject"])
@pytest.mark.parametrize("strength", [0, 1])
def test_held_out_times_and_subjects_are_adjusted_on_their_own(design, strength):
    model, X, held_out = nested(design, strength)
    with warnings.catch_warnings(action="ignore"):  # without a factor, that there is none
        result = component_significance(model.set_params(**FIXED), X, random_state=0, **held_out)
    assert result.correlations[0] == pytest.approx(0.75 * strength, abs=0.15)  # 3 / (3 + 1)
    assert (result.pvalues[0] <= 0.01) == bool(strength)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("design", ["trend", "subject"])
def test_inner_folds_are_not_fooled_by_effects_that_they_hold_out(design):
    for seed in range(3):
        model, X, held_out = nested(design, 1, seed)
        model.set_params(n_components="auto").fit(X, groups=held_out.get("groups"))
        assert model.n_components_ == 1


def test_the_bootstrap_adjusts_the_subjects_that_it_leaves_out():
    model, X, held_out = nested("subject", 1)
    model.set_params(**FIXED)
    result = bootstrap_components(model, X, n_resamples=20, random_state=0, **held_out)
    low, high = result.correlation_intervals[0]
    assert low < 0.75 < high < low + 0.16  # four standard errors, for the rows left out, are 0.13
    assert result.stability[0] > 0.97


def test_shuffles_lose_the_freedom_that_the_adjustment_took():
    """Adjusted within pairs, 60 rows are worth 30."""
    rng, pairs = np.random.default_rng(0), csr_array(np.eye(30).repeat(2, axis=0))
    pairs = Adjustment(
        Rows.of(np.empty((60, 0)))._replace(basis=CovariateBasis(np.ones((60, 1)), pairs))
    )
    views, ones = list(rng.normal(size=(2, 60, 200))), np.ones(60)
    pvalues = []
    for a, b in zip(views[0].T, views[1].T, strict=True):
        found = HeldOutAgreement([a[:, None], b[:, None]], ones, ones.astype(int), pairs)
        null = found.shuffled(19, rng, list)[0]
        pvalues.append(pooled_pvalues(found.statistics[None], found.is_redundant[None], null)[0])
    assert np.mean(np.array(pvalues)[:, 0] <= 0.2) == pytest.approx(0.2, abs=0.06)


def test_a_covariate_past_its_range_warns_and_does_not_run_away():
    model, X, _ = nested("trend", 1)
    model.set_params(cv=None, **FIXED).fit(X[:300])
    with pytest.warns(UserWarning, match="300 row.*'covariate'.*outside its training range, 0 to"):
        later = model.transform(X[300:])
    assert_allclose(later, model.transform(X[300:].assign(covariate=299)))


@pytest.mark.parametrize("model", [PostNonlinearCCA(views=2), GradKCCA(views=2, kernel="auto")])
def test_one_group_leaves_nothing_to_choose_on(model):
    with pytest.warns(UserWarning, match="All rows are in one group"):
        model.fit(study(100)[0][list("abcdef")], groups=np.zeros(100))
    assert not hasattr(model, "cv_results_")


def test_weight_zero_is_absence_and_the_scale_is_free(make_model, table):
    weights = np.random.default_rng(0).uniform(1, 3, 200) * (np.arange(200) % 4 > 0)
    kept, spoiled = weights > 0, np.where(weights[:, None] > 0, table, np.inf)
    model = make_model().fit(spoiled, sample_weight=weights)
    expected = make_model().fit(table[kept], sample_weight=2**20 * weights[kept])
    assert_allclose(model.transform(table), expected.transform(table), atol=1e-8)
    assert model.n_samples_used_ == 150
    assert_allclose(model.correlations(table, sample_weight=weights), model.correlations_)
    embedding = model.transform(table)
    moments = [np.average(embedding**power, 0, weights) for power in (1, 2)]
    assert_allclose(moments, [[0, 0], [1, 1]], atol=1e-8)
    equal = make_model().fit(table, sample_weight=np.full(200, 3.0))
    assert_array_equal(equal.transform(table), make_model().fit_transform(table))


def two_populations():
    """In the first half of the rows columns 0 and 2 agree, and in the second columns 1 and 3."""
    X = np.random.default_rng(0).normal(size=(400, 4))
    X[:200, 2] += 2 * X[:200, 0]
    X[200:, 3] += 2 * X[200:, 1]
    return X, np.repeat([1, 0.01], 200)


@pytest.mark.filterwarnings("error:The views agree far less")
def test_weights_decide_whose_relation_is_found(make_model):
    X, weights = two_populations()
    for column, each in enumerate([weights, weights[::-1]]):
        loadings = make_model(1, views=2).fit(X, sample_weight=each).loadings_[0][0]
        assert loadings[column] > 0.98


def test_linear_gradkcca_with_weights_is_that_of_repeated_rows(table):
    counts = np.random.default_rng(0).integers(1, 5, 200)
    model = GradKCCA(2, views=[4, 3], kernel="linear", shrinkage=0, tol=1e-13, random_state=0)
    expected = model.fit(table.repeat(counts, axis=0)).loadings_[0]
    assert_allclose(model.fit(table, sample_weight=counts).loadings_[0], expected, atol=1e-4)


def test_rows_keep_their_numbers_beside_weights_of_zero(table):
    weights, table[150, 2] = np.arange(200) % 3 != 1, 1e9
    model = PostNonlinearCCA(views=[4, 3], cv=list(KFold(2).split(table)), **FIXED)
    with pytest.warns(UserWarning, match="in row 150, column 2"):
        model.fit(table, sample_weight=weights, groups=np.arange(200))


def searched(model):
    return GridSearchCV(model, {}, cv=2)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "nesting", [[scaled], [searched], [scaled, searched], [searched, scaled] * 2]
)
def test_weights_and_groups_reach_the_model_through_any_nesting(routing, nesting):
    (X, weights), groups = two_populations(), np.arange(400) % 100
    estimator = GradKCCA(views=2, kernel="linear", shrinkage=0, block_size=5)
    for wrap in nesting:
        estimator = wrap(estimator)
    given = {"sample_weight": weights, "groups": groups, "random_state": 0}
    with sklearn.config_context(enable_metadata_routing=routing):
        test = component_significance(estimator, X, n_permutations=9, **given)
        bootstrap = bootstrap_components(estimator, X, n_resamples=2, **given)
    assert test.correlations[0] > 0.8
    for result in test, bootstrap:
        assert loadings_table(result.estimator)["loading"][0] > 0.98
        assert unwrap(result.estimator, None)[0].block_size_ == 1  # groups come first


@sklearn.config_context(enable_metadata_routing=True)
def test_routed_weights_arrive_unless_they_are_declined():
    X, weights = two_populations()
    model = GradKCCA(views=2, kernel="linear", random_state=0)
    search = GridSearchCV(model, {"n_init": [2]}).fit(X, sample_weight=weights)
    assert search.best_score_ > GridSearchCV(model, {"n_init": [2]}).fit(X).best_score_
    later = KMeans(2).set_fit_request(sample_weight=True)
    model.set_fit_request(sample_weight=False)
    passed_by = make_pipeline(model, later).fit(X, sample_weight=weights)[0].correlations_
    assert_array_equal(passed_by, model.fit(X).correlations_)
    assert search.best_estimator_.correlations_[0] > passed_by[0] + 0.1
    assert not PostNonlinearCCA().get_metadata_routing().inverse_transform.requests


@pytest.mark.parametrize("n_columns", [4, 60], ids=["dense", "matrix-free"])
def test_linear_columns_stay_straight_and_the_rest_adapt(n_columns):
    rng = np.random.default_rng(0)
    level = rng.uniform(1, 3, (50, 1))
    X = np.exp(level + 0.02 * rng.normal(size=(50, n_columns)))
    X[:, :2] = np.log(X[:, :2]) ** 0.5
    model = PostNonlinearCCA(views=2, linear_columns=slice(2, None), **FIXED | {"smoothing": 0.1})
    undistorted = model.fit(X).undistort(X)
    assert correlation(undistorted[:, -1], X[:, -1]) > 1 - 1e-12
    assert correlation(undistorted[:, 0], X[:, 0]) < 0.999


def test_a_linear_column_that_both_frames_have_is_ambiguous():
    X = study()[0]
    sensors, analyser = X[list("abc")], X[list("def")].rename(columns={"d": "a"})
    with pytest.raises(ValueError, match="selects 'a', but both X and y have"):
        PostNonlinearCCA(linear_columns=["a"]).fit(sensors, analyser)


@pytest.mark.parametrize("levels", [["never", "rarely", "often"], [30, 10, 20]])
def test_ordered_categories_are_read_by_their_order(make_model, table, levels):
    codes = pd.DataFrame(table).add_prefix("x")
    codes["x0"] = pd.qcut(codes.x0, 3, labels=False)
    frame = codes.assign(x0=pd.Categorical.from_codes(codes.x0, levels, ordered=True))
    model, expected = make_model().fit(frame), make_model().fit_transform(codes)
    assert_array_equal(model.transform(frame), expected)
    fewer = frame[codes.x0 > 0].assign(x0=lambda rows: rows.x0.cat.remove_unused_categories())
    assert_allclose(model.transform(fewer), expected[codes.x0 > 0], atol=1e-10)
    enum = pl.from_pandas(frame.astype({"x0": str})).cast({"x0": pl.Enum(list(map(str, levels)))})
    for other in enum, dd.from_pandas(frame, npartitions=2):
        assert_allclose(np.asarray(make_model().fit_transform(other)), expected, atol=1e-8)
