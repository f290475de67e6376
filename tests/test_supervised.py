"""The classifier and the regressor, against planted truth."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import PostNonlinearClassifier, PostNonlinearRegressor, inspection, plotting

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAMES, VIEWS = np.array(["basal", "her2", "lum$a$"]), {"genes": 12, "proteins": 8}
MARKERS = [0, 1, 2, 12, 13, 14]


def subtypes(n_rows, shares=(1 / 3,) * 3):
    """Also each view's log likelihood of each class."""
    rng = np.random.default_rng(0)
    kind, Z = rng.choice(3, n_rows, p=shares), rng.normal(size=(n_rows, 20))
    Z[:, MARKERS] += 1.3 * np.tile(np.eye(3), 2)[kind]
    Z[:, np.r_[6:12, 16:20]] += 2 * rng.normal(size=(n_rows, 1))
    X = pd.DataFrame(np.exp(Z / 2)).add_prefix("x")
    return X, NAMES[kind], 1.3 * np.array([Z[:, :3], Z[:, 12:15]])


@pytest.fixture(scope="module")
def signature():
    X, y, _ = subtypes(1500)
    return PostNonlinearClassifier(views=VIEWS, n_nonzero=3).fit(X[:400], y[:400]), X, y


@pytest.mark.parametrize("lacking_in_training", [False, True])
def test_probabilities_are_near_the_true_ones_given_the_views_that_a_row_has(lacking_in_training):
    X, y, evidence = subtypes(1600)
    train = X[:600].copy()
    if lacking_in_training:
        train.iloc[:150, :12] = train.iloc[150:300, 12:] = np.nan
    model = PostNonlinearClassifier(views=VIEWS).fit(train, y[:600])
    for present in [1, 1], [1, 0], [0, 1], [0, 0]:
        rows = X[600:] * np.repeat(np.where(present, 1, np.nan), [12, 8])
        found = model.predict_proba(rows)
        best = softmax(np.tensordot(present, evidence[:, 600:], 1), axis=1)
        assert log_loss(y[600:], found) < log_loss(y[600:], best) + 0.06
        assert found.max(axis=1).mean() == pytest.approx(model.score(rows, y[600:]), abs=0.05)


def test_no_other_column_is_read(signature):
    model, X, _ = signature
    assert_array_equal(model.get_support(indices=True), MARKERS)
    spoiled = X.assign(x3=np.nan, x4=np.inf, x19="text")
    for method in model.predict_proba, model.transform:
        assert_array_equal(method(spoiled), method(X))
    table = pd.DataFrame(inspection.loadings_table(model))
    assert set(table.query("weight != 0").column) == set(X.columns[MARKERS])


def test_auto_keeps_about_the_true_columns():
    X, y, _ = subtypes(600)
    support = PostNonlinearClassifier(views=VIEWS, n_nonzero="auto").fit(X, y).get_support()
    assert support[MARKERS].all()
    assert support.sum() <= 8


@pytest.mark.parametrize("n_nonzero", [10, "auto"])
@pytest.mark.slow
def test_a_signature_of_noise_promises_nothing(n_nonzero):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1100, 2000)), rng.normal(size=1100)
    model = PostNonlinearClassifier(n_nonzero=n_nonzero).fit(X[:100], y[:100] > 0)
    assert model.score(X[100:], y[100:] > 0) == pytest.approx(0.5, abs=0.05)
    assert log_loss(y[100:] > 0, model.predict_proba(X[100:])) < np.log(2) + 0.05
    model = PostNonlinearRegressor(n_nonzero=n_nonzero).fit(X[:100], y[:100])
    low, high = model.predict_interval(X[100:])
    assert model.score(X[100:], y[100:]) > -0.1
    assert np.mean((low < y[100:]) & (y[100:] < high)) > 0.84


@pytest.mark.parametrize("design", ["groups", "copies"])
def test_repeated_subjects_are_not_memorised(design):
    rng, subject = np.random.default_rng(0), np.arange(200) // 4
    X, y = rng.normal(size=(550, 60)), rng.integers(2, size=550)
    visits = X[subject] + rng.normal(0, 0.1, (200, 60)) * (design == "groups")
    order, groups = rng.permutation(200), subject if design == "groups" else None
    model = PostNonlinearClassifier(views=2, n_nonzero=8)
    model.fit(visits[order], y[subject][order], groups=groups if groups is None else groups[order])
    assert log_loss(y[50:], model.predict_proba(X[50:])) < 0.8


def test_rare_classes_sorted_rows_and_class_weights():
    X, y, _ = subtypes(3000, (0.85, 0.1, 0.05))
    train, labels = X[:400], np.where(np.arange(400) < 1, "single", y[:400])
    order, recalls = np.argsort(labels, stable=True), []
    for weight in None, "balanced":
        model = PostNonlinearClassifier(views=VIEWS, class_weight=weight)
        predicted = model.fit(train.iloc[order], labels[order]).predict(X[400:])
        recalls.append(recall_score(y[400:], predicted, labels=NAMES, average="macro"))
    assert recalls[1] > max(recalls[0], 0.65)
    assert model.predict_proba(X[:2]).shape == (2, 4)


def test_weights_decide_whose_labels_count():
    X, y, _ = subtypes(900)
    weights, labels = (
        np.repeat([1, 0.01], 300),
        np.r_[y[:300], np.roll(NAMES, 1)[NAMES.searchsorted(y[300:600])]],
    )
    model = PostNonlinearClassifier(n_nonzero=6).fit(X[:600], labels, sample_weight=weights)
    assert model.score(X[600:], y[600:]) > 0.75


@pytest.mark.parametrize("kind", [PostNonlinearClassifier, PostNonlinearRegressor])
def test_a_batch_is_no_signature_and_predicts_nothing(kind):
    rng = np.random.default_rng(0)
    batch, Z = rng.integers(2, size=900), rng.normal(size=(900, 4))
    y = 1 * (Z[:, 0] + 2 * batch + rng.normal(0, 0.5, 900) > 1)
    X = pd.DataFrame(np.exp((Z + np.c_[batch] * [0, 8, 0, 0]) / 2)).add_prefix("x")
    assert kind(n_nonzero=1).fit(X, y).get_support()[1]
    model = kind(n_nonzero=1, covariates=["batch"]).fit(X.assign(batch=batch.astype(str)), y)
    assert_array_equal(model.get_support(indices=True), [0, 4])
    predict = getattr(model, "predict_proba", model.predict)
    # Rows with the same outcome get the same prediction in either batch.
    predicted = pd.DataFrame(predict(X.assign(batch=batch.astype(str))))
    by_batch = predicted.groupby([batch, y]).mean()
    assert_allclose(by_batch.loc[0], by_batch.loc[1], atol=0.06)


def test_classes_that_only_an_interaction_with_a_category_parts():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(size=700), "sex": rng.choice(["f", "m"], 700)})
    y = (X.dose > 0) == (X.sex == "f")
    scores = [
        PostNonlinearClassifier(interactions=a).fit(X[:400], y[:400]).score(X[400:], y[400:])
        for a in (False, True)
    ]
    assert scores[0] < 0.8 < 0.93 < scores[1]


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, lambda X: dd.from_pandas(X, 3), lambda X: sparse.csr_array(X.to_numpy())],
)
def test_containers(signature, convert):
    model, X, y = signature
    other = PostNonlinearClassifier(views=VIEWS, n_nonzero=3).fit(
        convert(X[:400]), y[:400].tolist()
    )
    assert_allclose(np.asarray(other.predict_proba(convert(X))), model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: np.where(np.arange(100) == 7, None, y), "label of row 7 is missing"),
        (lambda y: pd.Series(y, dtype="category").mask(np.arange(100) == 7), "row 7 is missing"),
        (lambda y: np.full(100, "a"), "only one class"),
        (lambda y: pd.Series(y)[::-1], "ordered differently"),
    ],
)
def test_bad_labels(spoil, message):
    X, y, _ = subtypes(100)
    with pytest.raises(ValueError, match=message):
        PostNonlinearClassifier().fit(X, spoil(y))


def test_the_regressor_with_two_targets_and_an_absent_view():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(1500, 6))
    X, Y = np.exp(Z), np.c_[Z[:, 0] + Z[:, 3], Z[:, 1] * Z[:, 2]] + rng.normal(0, 0.3, (1500, 2))
    model = PostNonlinearRegressor(views=2).fit(X[:700], Y[:700])
    assert model.score(X[700:], Y[700:]) > 0.85  # 0.94 is there
    for rows in X[700:], X[700:] * np.repeat([1, np.nan], 3):
        low, high = model.predict_interval(rows)
        assert np.mean((low < Y[700:]) & (Y[700:] < high), axis=0) == pytest.approx(0.9, abs=0.06)


def test_in_a_pipeline_a_search_and_a_calibrator(signature):
    _, X, y = signature
    model = PostNonlinearClassifier(views=VIEWS, interactions=False)
    pipeline = make_pipeline(StandardScaler(), model)
    search = GridSearchCV(pipeline, {"postnonlinearclassifier__n_nonzero": [1, 3]}, cv=2)
    assert list(search.fit(X[:300], y[:300]).best_params_.values()) == [3]
    assert CalibratedClassifierCV(model, cv=2).fit(X[:300], y[:300]).score(X, y) > 0.75


def test_saved_state_names_only_the_estimator_and_holds_no_row(signature):
    model, X, _ = signature
    loaded = skops.io.loads(skops.io.dumps(model), trusted=[type(model)])
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert X.to_numpy()[0, :3].tobytes() not in pickle.dumps(model)


def test_the_bootstrap_and_the_test(signature):
    model, X, y = signature
    result = inspection.bootstrap_components(model, X[:400], y[:400], n_resamples=8, random_state=0)
    assert_array_equal(np.flatnonzero(result.table["selection_frequency"][::2] > 0.8), MARKERS)
    assert (result.correlation_intervals > 0.5).all()
    display = plotting.LoadingsDisplay.from_result(result, ax=Figure().subplots())
    bold = [
        each.get_text() for each in display.ax_.get_yticklabels() if each.get_weight() == "bold"
    ]
    assert set(bold) == set(X.columns[MARKERS])
    test = inspection.component_significance(
        model, X[:400], y[:400], n_permutations=99, random_state=0
    )
    assert test.pvalues[0] == 0.01


def test_the_displays(signature):
    model, X, y = signature
    scores = plotting.ScoresDisplay.from_estimator(model, X, y, n_arrows=4, ax=Figure().subplots())
    assert_allclose(scores.scatter_.get_offsets(), model.transform(X))
    assert set(scores.arrows) < set(X.columns[MARKERS])
    heat = plotting.SignatureDisplay.from_estimator(model, X, y, ax=Figure().subplots())
    assert [each.get_text() for each in heat.ax_.get_xticklabels()] == list(NAMES)
    assert heat.views == ["genes"] * 3 + ["proteins"] * 3
    highest = pd.DataFrame(heat.values, columns=heat.names).groupby(heat.labels).mean().idxmax()
    assert_array_equal(highest[X.columns[MARKERS]], np.tile(NAMES, 2))
    heat.figure_.canvas.draw()
    for kind in plotting.DistortionDisplay, plotting.ResidualDisplay:
        assert kind.from_estimator(model, X, ax=Figure().subplots()).names == list(
            X.columns[MARKERS]
        )
    agreement = plotting.EmbeddingDisplay.from_estimator(model, X, y, ax=Figure().subplots())
    assert len(np.unique(agreement.embeddings[:, 1].round(6))) == 3


def test_the_displays_of_one_component_and_of_a_cca(table, make_model):
    model = PostNonlinearRegressor(n_nonzero=2).fit(table[:, :4], y := table[:, 4])
    scores = plotting.ScoresDisplay.from_estimator(model, table[:, :4], y, ax=Figure().subplots())
    assert_allclose(scores.scatter_.get_offsets(), np.c_[model.transform(table[:, :4]), y])
    heat = plotting.SignatureDisplay.from_estimator(model, table[:, :4], y, ax=Figure().subplots())
    assert_array_equal(heat.labels, np.sort(y))
    cca = make_model().fit(table)
    assert (
        len(
            plotting.ScoresDisplay.from_estimator(
                cca, table, n_arrows=3, ax=Figure().subplots()
            ).arrows
        )
        == 3
    )
    if make_model.kind != "gradkcca":
        assert plotting.SignatureDisplay.from_estimator(
            cca, table, ax=Figure().subplots()
        ).values.shape == (200, 7)


def test_a_notebook_can_show_every_attribute(signature):
    assert signature[0].categories_ == {}
    assert signature[0].outlier_bounds_.shape == (2, 6)
    assert "n_nonzero" in signature[0]._repr_html_()


def test_a_gap_in_the_telling_column_makes_both_less_sure():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2500, 4)), rng.integers(2, size=2500)
    product, new = 3 * X[:, 0] * X[:, 1] + rng.normal(0, 0.3, 2500), [np.nan, 1, 1, 1]
    low, high = PostNonlinearRegressor().fit(X[:500], product[:500]).predict_interval(X[500:] * new)
    assert np.mean((low < product[500:]) & (product[500:] < high)) == pytest.approx(0.9, abs=0.06)
    X[:, :2] += np.outer(y, [4, 0.7])
    model = PostNonlinearClassifier().fit(X[:500], y[:500])
    assert log_loss(y[500:], model.predict_proba(X[500:] * new)) < np.log(2)


@pytest.mark.parametrize("marker", ["extreme", "level"])
def test_the_marker_of_a_small_class_is_kept(marker):
    rng, y = np.random.default_rng(0), np.arange(400) % 100 == 0
    X = pd.DataFrame(rng.normal(size=(400, 3))).add_prefix("x")
    X["x0"] = X.x0 + y * 80 if marker == "extreme" else np.where(y, "yes", "no")
    assert PostNonlinearClassifier().fit(X, y).score(X, y) == 1


def test_a_class_that_lies_in_one_group_or_is_lost_in_a_long_table():
    X, groups = np.random.default_rng(0).normal(size=(60_000, 6)), np.arange(200) // 10
    X[30:40, :3] += 6
    model = PostNonlinearClassifier().fit(X[:200], groups == 3, groups=groups)
    assert_allclose(model.predict_proba(X[:200]).sum(axis=1), 1)
    model = PostNonlinearClassifier(interactions=False).fit(X, np.arange(60_000) // 10 == 3)
    assert np.flatnonzero(model.predict(X)).tolist() == list(range(30, 40))


def test_balanced_classes_allow_for_the_rows_weights():
    X, y = np.random.default_rng(0).normal(size=(300, 3)), np.arange(300) % 2
    model = PostNonlinearClassifier(class_weight="balanced").fit(X, y, sample_weight=1 + 9 * y)
    assert_allclose(model.predict_proba(X).mean(axis=0), 0.5, atol=0.05)


def test_a_row_or_a_view_with_no_value(table):
    X, y = table[:, :4], table[:, 4]
    model = PostNonlinearRegressor(views=2).fit(X, y)
    with pytest.warns(UserWarning, match="1 row.*no value"):
        found = model.predict([[np.nan] * 4]), *model.predict_interval([[np.nan] * 4], 0.5)
    assert_allclose(
        np.ravel(found), [y.mean(), *np.quantile(y, [0.25, 0.75])], atol=0.1 * y.std()
    )  # quantiles lie on a broken line
    with pytest.raises(ValueError, match="view 1 is constant or missing"):
        model.fit(X * [1, 1, np.nan, np.nan], y)


def test_refits_may_select_a_narrower_signature():
    rng, y = np.random.default_rng(1), np.arange(90) % 3
    X = pd.DataFrame({"a": y + rng.normal(size=90)})
    X["kind"] = NAMES[np.where(rng.random(90) < 0.55, y, rng.choice(3, 90))]
    model = PostNonlinearClassifier(n_nonzero=1).fit(X, y)
    result = inspection.bootstrap_components(model, X, y, n_resamples=15, random_state=0)
    assert 0 < result.table["selection_frequency"][0] < 1
