import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
both_networks = pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)


@pytest.mark.parametrize("shared", ["polynomial", "normal"])
def test_views_with_no_private_part_are_recovered(shared):
    X = make_post_nonlinear(1500, n_private=0, shared=shared, random_state=0).data
    model, new = PostNonlinearCCA(2, views=2).fit(X[:1000]), X[1000:]
    predicted = np.hstack([model.predict_view(new, view) for view in (0, 1)])
    for estimate in (predicted, model.inverse_transform(model.transform(new))):
        assert (np.median(np.abs(estimate - new), axis=0) < 0.05 * new.std(axis=0)).all()


def test_on_linear_data_nothing_is_lost_to_least_squares():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 6))
    y = X @ rng.normal(size=(6, 4)) + rng.normal(size=(4000, 4))
    # One component, although four directions of X predict y.
    ours = PostNonlinearCCA().fit(X[:2000], y[:2000]).predict_view(X[2000:], 1)
    best = LinearRegression().fit(X[:2000], y[:2000]).predict(X[2000:])
    assert (r2_score(best, ours, multioutput="raw_values") > 0.99).all()


@both_networks
def test_the_predicted_view_is_not_read(make_model, table):
    model = make_model().fit(table)
    expected = model.predict_view(table, 1)
    for placeholder in (np.nan, np.inf):
        table[:, 4:] = placeholder
        assert_array_equal(model.predict_view(table, 1), expected)


@both_networks
def test_predictions_far_outside_are_finite(make_model, table):
    model = make_model().fit(table)
    assert np.isfinite(model.predict_view(table * 1e200, 0)).all()
    assert np.isfinite(model.inverse_transform([[1e9, -1e9]])).all()


@both_networks
def test_columns_keep_their_places(make_model, table):
    frame = pd.DataFrame(table, columns=list("abcdefg")).assign(id="x", flat=3.0)
    shuffled = frame[[*"aebfcgd", "id", "flat"]]
    views = [list("abcd"), [*"efg", "flat"]]
    model, reference = (make_model(views=views).fit(X) for X in (shuffled, frame))
    order = [0, 4, 1, 5, 2, 6, 3]
    assert_allclose(model.undistort(shuffled)[:, :7], reference.undistort(frame)[:, order])
    back, expected = (each.inverse_transform([[0.5, -1]])[0] for each in (model, reference))
    assert_allclose(back, [*expected[order], np.nan, 3.0])


def test_refusals(table):
    model = PostNonlinearCCA(2).fit(table[:, :4], table[:, 4:])
    with pytest.raises(ValueError, match="only view=1"):
        model.predict_view(table[:, :4], 0)
    with pytest.raises(ValueError, match="from 0 to 1; got 2"):
        model.predict_view(table[:, :4], 2)
    with pytest.raises(ValueError, match="3 columns, but the model has 2"):
        model.inverse_transform(table[:, :3])


def test_a_flat_tail_does_not_blow_predictions_up():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(3000, 1))
    X = shared + 0.3 * rng.normal(size=(3000, 2))
    # Rare spikes that X does not explain: the curve of y flattens to ignore them.
    y = shared + 0.3 * rng.normal(size=(3000, 1))
    y = y + (y > 1.5) * rng.exponential(5, y.shape)
    model = PostNonlinearCCA(prior="rank").fit(X[:1000], y[:1000])
    assert r2_score(y[1000:], model.predict_view(X[1000:], 1)) > 0.3
    assert model.predict_view([[5.0, 5.0]], 1) < 2 * y.max()


def covered(model, X, truth):
    low, high = model.predict_interval(X, 1)
    return np.mean((low <= truth) & (truth <= high))


def counts_table(n_rows, rng):
    level = rng.normal(size=(n_rows, 1))
    return level + 0.5 * rng.normal(size=(n_rows, 4)), rng.poisson(np.exp(level + np.r_[-3, 0, 3]))


@both_networks
def test_mean_interval_and_imputation_are_of_one_distribution(make_model):
    X = np.hstack(counts_table(1500, np.random.default_rng(0)))
    model, new = make_model(1).fit(X[:500]), np.where(np.arange(7) < 4, X[500:], np.nan)
    mean, ends = model.predict_view(new, 1), np.array(model.predict_interval(new, 1, 1e-12))
    median = ends.sum(axis=0) - mean  # the shortest interval reaches from the one to the other
    assert_allclose(ends, np.sort([mean, median], 0), atol=1e-6)
    assert_allclose(model.impute(new)[:, 4:], median.round())  # counts are whole
    narrow, wide = (np.array(model.predict_interval(new, 1, each)) for each in (0.5, 0.9))
    assert (np.diff([wide[0], narrow[0], mean, narrow[1], wide[1]], axis=0) >= 0).all()
    # A skewed count has its mean above its median.
    assert mean[:, 2].mean() == pytest.approx(X[500:, 6].mean(), rel=0.07)
    assert np.mean(X[500:, 6] < median[:, 2]) == pytest.approx(0.5, abs=0.05)
    assert median[:, 2].mean() < mean[:, 2].mean()


def test_a_gap_that_its_row_determines_is_filled_exactly(paper, paper_model):
    gappy = paper.X_test.copy()
    gappy[:, 2] = np.nan
    errors = np.abs(paper_model.impute(gappy) - paper.X_test)[:, 2]
    assert np.median(errors) < 0.005 * paper.X_test[:, 2].std()


@pytest.mark.parametrize(
    ("bend", "low", "high"),
    [
        (lambda z: 100 * expit(3 * z), 0, 100),
        (np.tanh, -1, 1),
        (lambda z: 1.0 * (z > 0.5), 0, 1),
        (lambda z: np.digitize(z, [-1.5, -0.5, 0.5, 1.5]) + 1.0, 1, 5),
        (lambda z: 50 + np.exp(2 * z), 50, np.inf),
    ],
)
def test_predictions_stay_within_a_columns_bounds(bend, low, high):
    rng = np.random.default_rng(0)
    level = np.r_[rng.normal(size=500), np.linspace(-6, 6, 200)][:, None]
    X, Y = level + 0.3 * rng.normal(size=(700, 4)), bend(level + 0.3 * rng.normal(size=(700, 3)))
    model = PostNonlinearCCA(1).fit(X[:500], Y[:500])
    found = np.array([model.predict_view(X[500:], 1), *model.predict_interval(X[500:], 1)])
    assert low <= found.min() < found.max() <= high


@pytest.mark.parametrize(
    ("draw", "bend"), [("normal", np.positive), ("uniform", np.positive), ("normal", np.exp)]
)
@pytest.mark.filterwarnings("ignore:.*far outside")
def test_an_episode_past_the_training_range_is_followed(draw, bend):
    rng = np.random.default_rng(0)
    usual = rng.normal(size=800) if draw == "normal" else rng.uniform(-2, 2, 800)
    X = bend((np.r_[usual, rng.uniform(4, 6, 100)][:, None] + rng.normal(0, 0.1, (900, 6))) / 2)
    model = PostNonlinearCCA(1, views=[4, 2]).fit(X[:800])
    assert np.median(model.predict_view(X[800:], 1) / X[800:, 4:]) == pytest.approx(1, abs=0.08)
    assert covered(model, X[800:], X[800:, 4:]) > 0.85


def test_a_burst_that_is_kept_is_followed_with_a_far_wider_interval():
    rng = np.random.default_rng(0)
    level = rng.normal(size=(400, 1))
    genes, y = rng.poisson(np.exp(level / 2 - 3), (400, 80)), level + rng.normal(0, 0.3, (400, 1))
    model, rows = PostNonlinearCCA(1, outliers="keep").fit(genes, y), genes[[0, 0, 0]]
    rows[:, 5] = 1, 30, 300
    assert (np.diff(model.predict_view(rows, 1).ravel()) > 0).all()
    widths = np.diff(model.predict_interval(rows, 1), axis=0).ravel()
    assert widths[2] > 4 * widths[0]


def test_a_few_wide_spectra_calibrate_as_with_pls():
    rng = np.random.default_rng(0)
    amounts, axis = rng.uniform(0, 1, (214, 3)), np.linspace(0, 1, 1000)
    bands = 1 / (1 + ((axis - np.c_[[0.2, 0.5, 0.55]]) / 0.05) ** 2)
    spectra = (
        amounts @ bands + rng.normal(0, 0.1, (214, 1)) * axis + rng.normal(0, 0.003, (214, 1000))
    )
    y = amounts[:, [1]] + rng.normal(0, 0.005, (214, 1))
    model = PostNonlinearCCA(1).fit(spectra[:14], y[:14])
    pls = PLSRegression(4).fit(spectra[:14], y[:14]).score(spectra[14:], y[14:])
    assert r2_score(y[14:], model.predict_view(spectra[14:], 1)) > pls - 0.005


@pytest.mark.parametrize("width", [20, 520])
def test_gaps_widen_intervals_at_any_width(width):
    rng = np.random.default_rng(0)
    noise = np.r_[[0.8] * 4, [0.2] * width] * rng.normal(size=(1500, 4 + width))
    X = np.exp((rng.normal(size=(1500, 1)) + noise) / 2)
    model, new = PostNonlinearCCA(1, views=[4, width], smoothing=np.inf).fit(X[:700]), X[700:]
    for n_gaps in 0, 3:
        new[:, :n_gaps] = np.nan
        assert covered(model, new, new[:, 4:]) == pytest.approx(0.9, abs=0.04)


def test_a_drifting_series_gets_intervals_for_later_rows():
    """The reference's offset wanders, so rows between known ones are easier than later ones."""
    rng, found = np.random.default_rng(0), []
    for _ in range(6):
        level = lfilter([0.6], [1, -0.8], rng.normal(size=(660, 1)), axis=0)
        X = level + rng.normal(0, 0.1, (660, 8))
        X[:, 4:] += rng.normal(0, 0.03, (660, 4)).cumsum(axis=0)
        models = (PostNonlinearCCA(1, views=2, smoothing=np.inf, block_size=b) for b in ("auto", 1))
        found.append([covered(each.fit(X[:600]), X[600:], X[600:, 4:]) for each in models])
    in_blocks, shuffled = np.mean(found, axis=0)
    assert shuffled < 0.8 < in_blocks


def test_a_column_that_few_rows_have_still_gets_honest_intervals():
    rng = np.random.default_rng(0)
    truth = np.exp((rng.normal(size=(5000, 1)) + 0.4 * rng.normal(size=(5000, 7))) / 2)
    X = truth.copy()
    X[120:, 6] = np.nan
    model = PostNonlinearCCA(1, views=[4, 3], smoothing=np.inf).fit(X[:3000])
    low, high = (end[:, 2] for end in model.predict_interval(X[3000:], 1))
    assert 0.85 <= np.mean((low < truth[3000:, 6]) & (truth[3000:, 6] < high)) <= 0.95
    assert r2_score(truth[3000:, 6], model.predict_view(X[3000:], 1)[:, 2]) > 0.65


@pytest.mark.parametrize(
    ("case", "columns"),
    [("one group", [4]), ("one group", [4, 5, 6]), ("giant group", []), ("died early", [4])],
)
def test_a_column_that_no_unit_can_judge_is_judged_by_its_rows(case, columns):
    rng, groups = np.random.default_rng(0), np.arange(400) // 100
    level = rng.normal(size=(1400, 1))
    if case == "died early":
        level, groups = lfilter([0.6], [1, -0.8], level, axis=0), None
    elif case == "giant group":
        groups = np.r_[np.zeros(397), 1:4]
    truth = np.exp((level + 0.3 * rng.normal(size=(1400, 10))) / 3)
    X, new = truth[:400].copy(), truth[400:]
    X[95:, columns] = np.nan
    model = PostNonlinearCCA(1, views=[4, 3, 3]).fit(X, groups=groups)
    low, high = model.predict_interval(new, 1)
    assert_allclose(((low < new[:, 4:7]) & (new[:, 4:7] < high)).mean(axis=0), 0.9, atol=0.07)
    assert r2_score(new[:, 4:7], model.predict_view(new, 1), multioutput="raw_values").min() > 0.8


def test_folds_may_be_a_generator(table):
    models = (
        PostNonlinearCCA(1, views=[4, 3], smoothing=np.inf, cv=cv).fit(table)
        for cv in (KFold(3), KFold(3).split(table))
    )
    assert_array_equal(*(model.predict_interval(table, 1) for model in models))


def test_a_view_is_predicted_alike_before_and_after_the_other_regressions_are_fitted():
    X = np.random.default_rng(0).normal(size=(200, 6)).cumsum(axis=1)
    alone, saved = (PostNonlinearCCA(1, views=3).fit(X) for _ in range(2))
    first, saved = alone.predict_view(X, 1), pickle.loads(pickle.dumps(saved))
    assert_allclose(first, saved.predict_view(X, 1))
    assert_allclose(pickle.loads(pickle.dumps(alone)).predict_view(X, 2), saved.predict_view(X, 2))
