"""Kinds of outcome, and what the outcome head reads: against planted truth and plain tools."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import norm, rankdata
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

from sklearn_pnmcca import PostNonlinearClassifier, PostNonlinearRegressor, inspection
from sklearn_pnmcca._utils import plan
from sklearn_pnmcca.exceptions import DataWarning, ExtrapolationWarning, WeakFitWarning

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn_pnmcca.exceptions.DataWarning",
    "ignore::sklearn_pnmcca.exceptions.ExtrapolationWarning",
)
both_kinds = pytest.mark.parametrize("kind", [PostNonlinearClassifier, PostNonlinearRegressor])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def covered(model, X, truth):
    low, high = model.predict_interval(X)
    return (low <= truth) & (truth <= high)


@pytest.mark.filterwarnings("ignore::sklearn_pnmcca.exceptions.WeakFitWarning")
@pytest.mark.parametrize("pile", ["few large", "mostly zero", "cap"])
def test_every_outcome_counts_toward_the_total(rng, pile):
    X = rng.normal(size=(1500, 4))
    y = np.exp(0.4 * X[:, 0] + 0.3 * rng.normal(size=1500))
    y = {
        "few large": y * np.where(rng.random(1500) < 0.015, 200, 1),
        "mostly zero": y * (rng.random(1500) < 0.04),
        "cap": np.where(y > 1.8, 999, y),
    }[pile]
    model = PostNonlinearRegressor().fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.1)
    assert covered(model, X, y).mean() > 0.87


@pytest.mark.parametrize("spreads", [(1, 1), (0.3, 1), (0.1, 2)])
def test_intervals_are_as_wide_as_the_rows_own_noise(rng, spreads):
    X = rng.normal(size=(3500, 3))
    spread = np.interp(X[:, 1], [-1, 1], spreads)
    y = X[:, 0] + spread * rng.normal(size=3500)
    low, high = PostNonlinearRegressor().fit(X[:1500], y[:1500]).predict_interval(X[1500:])
    ratios = (high - low) / (2 * norm.ppf(0.95) * spread[1500:])
    for side in X[1500:, 1] < -0.5, X[1500:, 1] > 0.5:
        assert np.median(ratios[side]) == pytest.approx(1, abs=0.25)


def test_targets_with_gaps_beside_a_constant_one(rng):
    Z = rng.normal(size=(900, 5))
    truth = np.c_[Z[:, :3] + 0.3 * rng.normal(size=(900, 3)), np.full(900, 7.0)]
    Y = np.where(rng.random(truth.shape) < 0.4, np.nan, truth)[:400]
    with pytest.warns(DataWarning, match="have no outcome and are left out"):
        model = PostNonlinearRegressor().fit(np.exp(Z[:400] / 2), Y)
    predicted = model.predict(np.exp(Z[400:] / 2))
    assert r2_score(truth[400:, :3], predicted[:, :3], multioutput="raw_values").min() > 0.87
    assert_allclose(predicted[:, 3], 7)
    assert_allclose(covered(model, np.exp(Z[400:] / 2), truth[400:])[:, :3].mean(0), 0.9, atol=0.06)


@both_kinds
def test_a_wide_view_of_noise_drowns_no_narrow_one(rng, kind):
    Z = rng.normal(size=(700, 403))
    signal = Z[:, :3].sum(axis=1) + rng.normal(0, 0.5, 700)
    model = kind(views=[3, 400]).fit(np.exp(Z[:120] / 2), 1 * (signal[:120] > 0))
    assert roc_auc_score(signal[120:] > 0, model.transform(np.exp(Z[120:] / 2))[:, 0]) > 0.93


@pytest.mark.parametrize("n_nonzero", [None, 3, "auto"])
def test_a_u_shape_a_telling_gap_and_a_category_all_count(rng, n_nonzero):
    X = pd.DataFrame(rng.normal(size=(1500, 12))).add_prefix("x")
    is_tested, shop = rng.random(1500) < 0.4, rng.integers(30, size=1500)
    y = X.x0**2 + 2 * is_tested + rng.normal(size=30)[shop] + rng.normal(0, 0.3, 1500)
    X = X.assign(x1=X.x1.where(is_tested), shop=pd.Categorical(shop))
    model = PostNonlinearRegressor(n_nonzero=n_nonzero).fit(X[:700], y[:700])
    assert model.get_support()[[0, 1, 12]].all()
    assert model.score(X[700:], y[700:]) > 0.92  # 0.98 is there


@pytest.mark.parametrize(("n_classes", "n_rows", "offset"), [(2, 1500, -5), (100, 800, 0)])
def test_rare_and_many_classes_do_as_well_as_logistic_regression(rng, n_classes, n_rows, offset):
    X = rng.normal(size=(n_rows + 3000, 10))
    logits = X @ rng.normal(0, 0.6, (10, n_classes)) + offset * np.arange(n_classes)
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    new = n_rows + np.flatnonzero(np.isin(y[n_rows:], y[:n_rows]))
    ours, peer = (
        each.fit(X[:n_rows], y[:n_rows]).predict_proba(X[new])
        for each in (PostNonlinearClassifier(), LogisticRegression(C=0.4))
    )
    labels = np.unique(y[:n_rows])
    assert log_loss(y[new], ours, labels=labels) < 1.05 * log_loss(y[new], peer, labels=labels)
    is_right = labels[ours.argmax(axis=1)] == y[new]
    assert ours.max(axis=1).mean() == pytest.approx(is_right.mean(), abs=0.06)


def test_a_pattern_of_views_that_no_training_row_had(rng):
    y = rng.integers(2, size=3000)
    X = rng.normal(size=(3000, 6)) + 0.7 * y[:, None]
    train = np.where(np.arange(900)[:, None] % 3 == np.arange(6) // 2, np.nan, X[:900])
    model = PostNonlinearClassifier(views=3).fit(train, y[:900])
    for n_seen in 2, 6:
        chances = model.predict_proba(np.where(np.arange(6) < n_seen, X[900:], np.nan))
        best = expit(0.7 * (X[900:, :n_seen] - 0.35).sum(axis=1))
        assert log_loss(y[900:], chances) < log_loss(y[900:], best) + 0.03


@both_kinds
def test_a_site_that_goes_with_the_outcome_leaves_the_signal(rng, kind):
    y = rng.integers(2, size=1500)
    site = np.where(rng.random(1500) < np.r_[[0.9] * 400, [0.5] * 1100], y, 1 - y)
    Z = rng.normal(size=(1500, 6)) + np.outer(y, [2, 2, 0, 0, 0, 0]) + np.outer(site, range(-3, 3))
    X = pd.DataFrame(Z).add_prefix("x").assign(site=site.astype(str))
    model = kind(covariates=["site"]).fit(X[:400], y[:400])
    assert np.mean((model.predict(X[400:]) > 0.5) == y[400:]) > 0.88  # 0.92 is there


def test_class_weights_are_row_weights(rng):
    y = rng.choice(3, 400, p=[0.45, 0.45, 0.1])
    X = rng.normal(size=(400, 4)) + 2 * np.eye(3, 4, -1)[y]
    by_class = PostNonlinearClassifier(n_nonzero=1, class_weight={0: 1, 1: 0.1, 2: 10}).fit(X, y)
    by_row = PostNonlinearClassifier(n_nonzero=1).fit(X, y, np.array([1, 0.1, 10])[y])
    assert_array_equal(by_class.get_support(indices=True), [1])
    assert_allclose(by_class.predict_proba(X), by_row.predict_proba(X))


@both_kinds
@pytest.mark.parametrize("most_features", [2500, 0], ids=["sums", "passes"])
@pytest.mark.parametrize("convert", [np.asarray, lambda X: da.from_array(X, (4000, -1))])
def test_a_long_table_teaches_with_every_row(rng, monkeypatch, kind, most_features, convert):
    monkeypatch.setattr(plan, "SAMPLE_SCALE", 5000)
    monkeypatch.setattr(plan, "MANY_FEATURES", most_features)
    X = rng.normal(size=(20_000, 10))
    signal = X @ rng.normal(0, 0.05, 10)
    y = 1 * (signal + rng.normal(size=20_000) > 0)
    model = kind(interactions=False).fit(convert(X), y)
    ours = getattr(model, "decision_function", model.predict)(X[:2000])
    of_sample = RidgeCV().fit(X[:1600], y[:1600]).predict(X[:2000])
    errors = [1 - np.corrcoef(each, signal[:2000])[0, 1] for each in (ours, of_sample)]
    assert errors[0] < errors[1] / 4


@both_kinds
def test_no_skill_draws_a_warning_and_skill_none(rng, kind):
    X, y = rng.normal(size=(80, 200)), rng.permutation(80) % 2
    with pytest.warns(WeakFitWarning, match="no clear skill"):
        kind(n_nonzero=10).fit(X, y)
    with warnings.catch_warnings(action="error"):
        kind(n_nonzero=10).fit(X + 1.5 * np.outer(y, np.arange(200) < 10), y)


def test_the_warnings_can_be_told_apart_by_class():
    for each in DataWarning, ExtrapolationWarning, WeakFitWarning:
        assert each.__bases__ == (UserWarning,)


@both_kinds
@pytest.mark.parametrize("sign", [1, -1])
def test_the_first_component_rises_with_the_outcome(rng, kind, sign):
    X = rng.normal(size=(150, 4))
    y = np.digitize(sign * X[:, :2].sum(axis=1), [-1, 1])
    assert np.corrcoef(kind().fit_transform(X, y)[:, 0], y)[0, 1] > 0.8


def arrays_in(state):
    if isinstance(state, np.ndarray):
        return [state]
    parts = state.values() if isinstance(state, dict) else state if isinstance(state, list) else ()
    return [array for part in parts for array in arrays_in(part)]


@both_kinds
def test_no_saved_array_resembles_a_patient(rng, kind):
    patients, who = rng.normal(size=(80, 9)), np.arange(80).repeat(5)
    X, y = patients[who] + rng.normal(0, 0.01, (400, 9)), (patients[:, 0] * patients[:, 1] > 0)[who]
    state = pickle.loads(pickle.dumps(kind().fit(X, 1 * y, groups=who))).__getstate__()
    saved = np.vstack([a for a in arrays_in(state) if a.ndim == 2 and a.shape[1] == 9])
    assert len(saved) > 100  # the landmarks are among them
    saved = saved[np.isfinite(saved).all(axis=1) & (saved != saved[:, :1]).any(axis=1)]
    for each in patients, rankdata(patients, axis=0):
        assert np.corrcoef(each, saved)[:80, 80:].max() < 0.995


def study(rng, n_rows=500):
    """Only `a`, `b` and `kind` count: the first by a line, and the second by a U."""
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=[*"abcd"], index=np.arange(n_rows) + 7)
    X["kind"], X["site"] = rng.choice([*"pqr"], n_rows), rng.choice([*"uv"], n_rows)
    terms = np.c_[2 * X.a, X.b**2, 2.0 * (X.kind == "p")]
    y = pd.Series(terms.sum(axis=1) + rng.normal(0, 0.3, n_rows), X.index, name="yield")
    return X, y, terms - terms.mean(axis=0)


@pytest.mark.parametrize("n_nonzero", [None, 3])
def test_contributions_are_the_planted_terms(rng, n_nonzero):
    X, y, terms = study(rng)
    model = PostNonlinearRegressor(covariates=["site"], n_nonzero=n_nonzero).fit(X, y)
    found = inspection.column_contributions(model, X, as_frame=True)
    assert list(found) == [*X, "interactions", "baseline"]
    assert found.index.equals(X.index)
    assert r2_score(terms, found[["a", "b", "kind"]], multioutput="raw_values").min() > 0.9
    assert found[["c", "d", "site", "interactions"]].std().max() < 0.25


@pytest.mark.parametrize("outcome", ["number", "targets", "two", "three"])
def test_contributions_add_up_with_gaps_and_past_the_range(rng, outcome):
    X, y, _ = study(rng, 300)
    y = {
        "number": np.exp(y / 3),
        "targets": np.c_[y, X.c],
        "two": y > 1,
        "three": y.clip(0, 2) // 1,
    }[outcome]
    kind = PostNonlinearClassifier if outcome in ("two", "three") else PostNonlinearRegressor
    model = kind(covariates=["site"]).fit(X, y)
    new = X[:40].assign(a=3 * X.a, b=X.b.where(X.c > 0))
    answer = getattr(model, "decision_function", model.predict)(new)
    found = inspection.column_contributions(model, new)
    assert found.shape == (40, 8, *answer.shape[1:])
    assert_allclose(found.sum(axis=1), answer, atol=1e-8)
    assert_allclose(found[:1], inspection.column_contributions(model, new[:1]), atol=1e-8)


def test_frames_keep_the_index_and_the_names(rng):
    X, y, _ = study(rng, 200)
    regressor = PostNonlinearRegressor().fit(X, y)
    labels = y.gt(1).map({True: "high", False: "low"})
    classifier = PostNonlinearClassifier().fit(X, labels)
    frames = [each.predict(X, as_frame=True) for each in (regressor, classifier)]
    for frame in *frames, *regressor.predict_interval(X, as_frame=True):
        assert list(frame) == ["yield"]
        assert frame.index.equals(X.index)
    chances = classifier.predict_proba(X, as_frame=True)
    assert_array_equal(chances.idxmax(axis=1), frames[1]["yield"])
    assert_allclose(np.exp(classifier.predict_log_proba(X)), chances)
    assert_allclose(expit(classifier.decision_function(X)), chances["low"])


def test_the_class_in_which_each_column_is_highest(rng):
    y = np.array(["oak", "ash", "elm"])[np.arange(150) % 3]
    X = pd.DataFrame(
        rng.normal(size=(150, 3)) + 2 * np.eye(3)[np.arange(150) % 3], columns=[*"abc"]
    )
    table = pd.DataFrame(inspection.loadings_table(PostNonlinearClassifier().fit(X, y)))
    assert table.groupby("column").highest_in.first().equals(X.groupby(y).mean().idxmax())


def two_assays(rng, n_rows):
    """Each shows the class by the sign of a product, which no Gaussian guess of the other has."""
    y, X = rng.integers(2, size=n_rows), rng.normal(size=(n_rows, 4))
    X[:, 1::2] = (2 * y[:, None] - 1) * X[:, ::2] + rng.normal(0, 0.7, (n_rows, 2))
    return X, y


@pytest.mark.parametrize("options", [{}, {"n_nonzero": 2}, {"class_weight": "balanced"}])
def test_a_row_with_one_view_does_as_well_as_with_a_classifier_of_that_view(rng, options):
    X, y = two_assays(rng, 2000)
    model = PostNonlinearClassifier(views=2, **options).fit(X[:500], y[:500])
    alone = PostNonlinearClassifier().fit(X[:500, :2], y[:500]).predict_proba(X[500:, :2])
    rows = X[500:] * [1, 1, np.nan, np.nan]
    assert log_loss(y[500:], model.predict_proba(rows)) < log_loss(y[500:], alone) + 0.02
    mixed = np.vstack([rows[:2], X[:2]])
    assert_allclose(model.predict_proba(mixed), [model.predict_proba([a])[0] for a in mixed])
    contributions = inspection.column_contributions(model, mixed)
    assert_allclose(contributions.sum(axis=1), model.decision_function(mixed))


def test_an_assay_that_is_ordered_mostly_for_the_ill_tells_by_its_absence(rng):
    X, y = rng.normal(size=(2000, 4)), rng.integers(2, size=2000)
    X[rng.random(2000) > np.where(y, 0.9, 0.1), 2:] = np.nan
    chances = PostNonlinearClassifier(views=2).fit(X[:600], y[:600]).predict_proba(X[600:])[:, 1]
    assert np.abs(chances - np.where(np.isnan(X[600:, 2]), 0.1, 0.9)).mean() < 0.04


def test_a_splitter_that_holds_out_whole_classes_is_named(rng):
    y = np.arange(90) // 30
    with pytest.warns(WeakFitWarning) as caught:
        PostNonlinearClassifier(cv=KFold(3)).fit(rng.normal(size=(90, 3)) + y[:, None], y)
    assert any("stratified or a shuffled" in str(each.message) for each in caught)


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), ShuffleSplit(1, test_size=0.3, random_state=0)])
def test_a_splitter_that_never_holds_out_some_rows(rng, cv):
    X = rng.normal(size=(1400, 4))
    y = X[:, 0] + rng.normal(0, 0.3, 1400)
    model = PostNonlinearRegressor(cv=cv).fit(X[:400], y[:400])
    assert covered(model, X[400:], y[400:]).mean() == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("n_paired", [0, 2, 20])
def test_intervals_hold_for_complete_rows_when_few_training_rows_were(rng, n_paired):
    X = rng.normal(size=(2300, 6)) + rng.normal(size=(2300, 1))
    y, train = X[:, 0] + X[:, 3] + rng.normal(0, 0.3, 2300), X[:300].copy()
    train[n_paired:150, 3:] = train[150:, :3] = np.nan
    model = PostNonlinearRegressor(views=2).fit(train, y[:300])
    assert covered(model, X[300:], y[300:]).mean() > 0.75


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("n_nonzero", [None, 1, "auto"])
def test_a_constant_outcome_beside_a_constant_column(rng, n_nonzero):
    X = rng.normal(size=(100, 4)) * [0, 1, 1, 1]
    model = PostNonlinearRegressor(n_nonzero=n_nonzero).fit(X, np.full(100, 3))
    assert_allclose(model.predict(X), 3)


@both_kinds
def test_a_view_that_a_handful_of_rows_have_gets_no_weight(rng, kind):
    X = rng.normal(size=(200, 4))
    X[6:, 2:] = np.nan
    with pytest.warns(DataWarning, match="2 column.*very few"):
        model = kind(views=2).fit(X, 1 * (X[:, 0] > 0))
    assert np.mean((model.predict(X) > 0.5) == (X[:, 0] > 0)) > 0.95


def test_a_weak_signal_in_one_column_is_kept(rng):
    x = 1.0 * rng.integers(2, size=(1000, 1))
    y = rng.random(1000) < 0.38 + 0.24 * x[:, 0]
    rates = [y[x[:, 0] == each].mean() for each in (0, 1)]
    found = PostNonlinearClassifier().fit(x, y).predict_proba([[0.0], [1.0]])[:, 1]
    assert_allclose(found, rates, atol=0.03)
    x = rng.normal(size=(1000, 1))
    y = 0.2 * x[:, 0] + rng.normal(size=1000)
    slope = np.diff(PostNonlinearRegressor().fit(x, y).predict([[-1.0], [1.0]]))[0] / 2
    assert slope == pytest.approx(np.polyfit(x[:, 0], y, 1)[0], abs=0.05)


def test_a_wide_view_of_noise_alone_gives_no_confident_class_in_most_tables():
    """In one such table of about twenty, 60 held-out rows show skill by chance."""
    losses = []
    for rng in map(np.random.default_rng, range(7)):
        y, X = rng.integers(2, size=560), rng.normal(size=(560, 200))
        model = PostNonlinearClassifier(views=2).fit(X[:60], y[:60])
        X[:, 100:] = np.nan
        losses.append(log_loss(y[60:], model.predict_proba(X[60:])))
    assert np.median(losses) < np.log(2) + 0.025


def test_an_exact_relation_is_found_though_most_targets_are_missing(rng):
    X = rng.normal(size=(400, 10))
    Y = X @ rng.normal(size=(10, 3))
    gappy = np.where(rng.random((200, 3)) < 0.8, np.nan, Y[:200])
    assert PostNonlinearRegressor().fit(X[:200], gappy).score(X[200:], Y[200:]) > 1 - 1e-5
