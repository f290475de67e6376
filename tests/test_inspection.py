"""component_significance: its level, its power, and the rows that it uses."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.stats import binom, pearsonr
from sklearn.cluster import KMeans
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca.inspection import component_significance
from sklearn_pnmcca.inspection._permutation import HeldOutAgreement, pooled_pvalues
from sklearn_pnmcca.metrics import match_score

FIXED = {"hidden_size": 4, "smoothing": 10, "prior": "normal", "shrinkage": 0.01}
GROUPS = np.repeat(np.arange(24), np.tile([2, 5, 8, 15], 6))


def quick(n_components=1, views=2):
    return GradKCCA(n_components, views=views, kernel="linear", shrinkage=0, n_init=1, tol=1e-4)


def related(correlation, n_rows=300, seed=0, n_views=2):
    """Views of three columns, whose first columns have this correlation."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 3 * n_views))
    shared = np.sqrt(correlation) * rng.standard_normal((n_rows, 1))
    X[:, ::3] = shared + np.sqrt(1 - correlation) * X[:, ::3]
    return X


def run(estimator, X, y=None, **options):
    options = {"n_permutations": 99, "random_state": 0, **options}
    return component_significance(estimator, X, y, **options)


def count_real(estimator, draw, n_tables, **options):
    results = (
        run(estimator, draw(seed), n_permutations=19, random_state=seed, **options)
        for seed in range(n_tables)
    )
    return sum(result.pvalues[-1] <= 0.05 for result in results)


def most_by_chance(n_tables):
    return binom.ppf(0.995, n_tables, 0.05)


def series(seed):
    return lfilter([1], [1, -0.9], related(0, 400, seed), axis=0)


def subjects(seed):
    return related(0, 24, seed)[GROUPS] + 0.3 * related(0, len(GROUPS), seed + 1000)


@pytest.mark.slow
def test_level_on_independent_skewed_views():
    assert count_real(quick(), lambda seed: np.exp(related(0, 100, seed)), 80) <= most_by_chance(80)


@pytest.mark.slow
def test_level_beyond_the_true_component():
    assert count_real(quick(2), lambda seed: related(0.7, 150, seed), 80) <= most_by_chance(80)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "options"),
    [(series, {}), (series, {"block_size": 25}), (subjects, {"groups": GROUPS})],
)
def test_dependent_rows_hold_the_level_unless_taken_for_independent(draw, options):
    assert count_real(quick(), draw, 40, **options) <= most_by_chance(40)
    assert count_real(quick(), draw, 40, block_size=1) > most_by_chance(40)


def test_power_at_a_correlation_of_one_half():
    assert count_real(quick(), lambda seed: related(0.5, 300, seed), 40) >= 38


def shuffle_test(embeddings, seed=0, n_permutations=19):
    sizes, rng = np.ones(len(embeddings[0]), dtype=int), np.random.default_rng(seed)
    found = HeldOutAgreement(embeddings, 1.0 * sizes, sizes)
    null, correlations = found.shuffled(n_permutations, rng, lambda: 0)
    return pooled_pvalues(found.statistics[None], found.is_redundant[None], null)[0], correlations


def test_a_trace_of_an_earlier_component_is_not_agreement():
    mixing, count = np.array([[1, 0.7], [0, 0.7]]), 0
    for seed in range(100):
        X = related(0.5, 400, seed)
        count += shuffle_test([X[:, :2] @ mixing, X[:, 3:5] @ mixing], seed)[0][1] <= 0.05
    assert count <= most_by_chance(100)


def test_a_common_spread_is_not_agreement():
    spread, count = np.where(np.arange(400) < 40, 2, 0.05)[:, None], 0
    for seed in range(100):
        X = spread * related(0, 400, seed)
        count += shuffle_test([X[:, :1], X[:, 3:4]], seed)[0][0] <= 0.05
    assert count <= most_by_chance(100)


def test_pvalue_and_null_agree_with_normal_theory():
    X = related(0.05, 600, seed=3)
    pvalue, null = shuffle_test([X[:, :1], X[:, 3:4]], n_permutations=3000)
    expected = pearsonr(X[:, 0], X[:, 3], alternative="greater").pvalue
    assert 0.02 < expected < 0.5
    assert_allclose(pvalue, expected, atol=0.025)
    assert_allclose(null.std(), 1 / np.sqrt(600), rtol=0.05)


@pytest.mark.parametrize("options", [{}, {"groups": GROUPS.astype(str)}, {"block_size": 8}])
def test_the_test_rows_never_reach_the_fit(options):
    X = related(0.8, len(GROUPS))
    result, single = run(quick(), X, **options), run(quick(), X, n_splits=1, **options)
    assert not set(result.train_rows) & set(result.test_rows)
    assert_allclose(single.correlations, result.estimator.correlations(X[result.test_rows]))
    X[result.test_rows] = related(0, len(result.test_rows), seed=1)
    assert_array_equal(run(quick(), X, **options).estimator.x_weights_, result.estimator.x_weights_)


def test_groups_stay_whole_and_series_keep_a_gap():
    X, groups = related(0.8, len(GROUPS)), np.random.default_rng(0).permutation(GROUPS)
    result = run(quick(), X, groups=groups)
    assert not set(groups[result.train_rows]) & set(groups[result.test_rows])
    assert result.pvalues[0] <= 0.05
    result = run(quick(), X, block_size=8)
    assert result.test_rows.min() - result.train_rows.max() > 8
    assert result.pvalues[0] <= 0.05


def test_three_views_with_gaps_and_absent_views():
    X = related(0.8, 400, n_views=3)
    X[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
    X[:60, :3] = X[60:120, 6:] = np.nan
    result = run(PostNonlinearCCA(2, views=3, **FIXED), np.exp(X))
    assert_array_equal(result.pvalues <= 0.05, [True, False])
    assert_allclose(result.correlations[0], 0.75, atol=0.1)
    assert np.isfinite(result.null_correlations).all()


def test_pvalues_never_fall():
    result = run(quick(3), related(0, seed=2))
    assert (np.diff(result.uncorrected_pvalues) < 0).any()
    assert_array_equal(result.pvalues, np.maximum.accumulate(result.uncorrected_pvalues))


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, pl.DataFrame, lambda X: pd.DataFrame(X, index=-np.arange(300))]
)
def test_both_ways_of_giving_views_agree(convert):
    X = related(0.3)
    stacked, apart = run(quick(2), convert(X)), run(quick(2, None), convert(X[:, :3]), X[:, 3:])
    assert_allclose(stacked.correlations, apart.correlations)
    assert_array_equal(stacked.pvalues, apart.pvalues)


def test_a_pipeline_and_a_search_are_looked_into():
    X, search = related(0.6), GridSearchCV(quick(2), {"n_init": [1]}, cv=2)
    wrapped = run(make_pipeline(StandardScaler(), search), X)
    assert_allclose(wrapped.correlations, run(quick(2), X).correlations)


def test_the_callers_objects_are_untouched_and_a_seed_repeats():
    X, model = related(0), GradKCCA(views=2)
    before = pickle.dumps((X, model, np.random.get_state()))  # noqa: NPY002
    run(model, X, random_state=None)
    assert_array_equal(run(model, X).null_correlations, run(model, X).null_correlations)
    assert pickle.dumps((X, model, np.random.get_state())) == before  # noqa: NPY002


@pytest.mark.parametrize("verbose", [0, 1])
def test_only_verbose_shows_bars(verbose, capsys):
    run(quick(), related(0.5), verbose=verbose)
    shown = "".join(capsys.readouterr())
    assert ("GradKCCA" in shown and "99/99" in shown) if verbose else not shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.arange(300), "block_size": 5}, "not both"),
        ({"groups": np.arange(299)}, "groups has 299 rows"),
        ({"groups": np.arange(300) % 4}, r"2 group\(s\)"),
        ({"groups": [np.nan, *range(299)]}, "missing labels"),
        ({"groups": [None, *"a" * 299]}, "missing labels"),
        ({"groups": np.zeros((300, 2))}, "one label per row"),
        ({"block_size": 50}, "Lower block_size"),
        ({"test_size": 0.9999}, "no row to fit on"),
        ({"n_permutations": 0}, "n_permutations"),
        ({"y": np.zeros(301)}, "y has 301 rows"),
        ({"y": pd.Series(0, index=range(299, -1, -1))}, "index of y is ordered differently"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(quick(), pd.DataFrame(related(0)), **options)


def test_other_estimators_and_lists_of_views_are_refused():
    X = related(0)
    with pytest.raises(TypeError, match="got KMeans"):
        run(make_pipeline(quick(), KMeans()), X)
    with pytest.raises(ValueError, match="stack_views"):
        run(quick(), [X[:, :3], X[:, 3:]])


@pytest.mark.filterwarnings("error:Row .* standard deviations out")
def test_only_a_score_that_one_wild_row_decides_warns_of_it(table):
    model = GradKCCA(views=[4, 3], kernel="linear", outliers="keep", random_state=0).fit(table)
    clean, table[5, 0] = match_score(model, table), 1e6
    assert match_score(model, table) == pytest.approx(clean, abs=0.01)
    others = np.arange(200) != 5
    expected = model.correlations(table[others])
    assert model.correlations(table, sample_weight=others) == pytest.approx(expected)
    with pytest.warns(UserWarning, match="Row 5 lies .* in view 0, and dominates"):
        assert model.correlations(table)[0] < 0.3


@pytest.mark.filterwarnings("error:Row .* standard deviations out")
def test_a_faulty_held_out_cell_does_not_hide_a_real_correlation(table):
    model = PostNonlinearCCA(1, views=[4, 3], prior="linear")
    clean = component_significance(model, table, n_permutations=19, random_state=0)
    table[clean.test_rows[0], 0] = -9999
    faulty = component_significance(model, table, n_permutations=19, random_state=0)
    assert faulty.correlations[0] > clean.correlations[0] - 0.25
