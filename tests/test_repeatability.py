"""Counts, tests and intervals that repeat, and held-out rows that nothing has leaked into."""

import warnings

import numpy as np
import pandas as pd
import pytest
from _designs import DESIGNS, make_study
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm, pearsonr
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import (
    GradKCCA,
    PostNonlinearCCA,
    PostNonlinearClassifier,
    PostNonlinearRegressor,
)
from sklearn_pnmcca._data.series import block_size_of
from sklearn_pnmcca.exceptions import DataWarning, WeakFitWarning
from sklearn_pnmcca.inspection import bootstrap_components, component_significance
from sklearn_pnmcca.inspection._permutation import pooled_pvalues
from sklearn_pnmcca.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::sklearn_pnmcca.exceptions.WeakFitWarning")
RIGID = {"hidden_size": 6, "smoothing": np.inf, "prior": "normal", "shrinkage": 1.0}


def two_factors(rng, n_rows, strengths=(1.5, 0.8), width=4):
    shared = (rng.normal(size=(n_rows, 2)) * strengths).repeat(width, axis=1)
    return np.tile(shared, 2) + 0.7 * rng.normal(size=(n_rows, 4 * width))


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_on_noise_held_out_correlations_average_zero(design):
    found = []
    for seed in range(6):
        study = make_study([seed], design, 240, [30, 30], ["gaps", "weights", "covariates"], 0)
        model = PostNonlinearCCA(3, **study.params).fit(study.X, **study.given)
        found += list(model.held_out_correlations_[:, 0])
    assert abs(np.mean(found)) < 3 * np.std(found) / np.sqrt(len(found))


@pytest.mark.parametrize(("n_rows", "width"), [(60, 600), (80, 80)])
def test_filling_many_gaps_does_not_make_noise_agree(n_rows, width):
    rng = np.random.default_rng(0)
    tables = np.where(
        rng.random((4, n_rows, width)) < 0.6, np.nan, rng.normal(size=(4, n_rows, width))
    )
    models = [PostNonlinearCCA(views=2).fit(each) for each in tables]
    assert [each.n_components_ for each in models] == [1] * 4
    assert abs(np.mean([each.held_out_correlations_ for each in models])) < 0.2


@pytest.mark.slow
def test_pooled_splits_vary_less_with_the_seed_than_one():
    X = two_factors(np.random.default_rng(0), 120, (1.5, 0.3))
    model = GradKCCA(2, views=2, kernel="linear")
    spreads = []
    for n_splits in 1, 8:
        tests = [
            component_significance(model, X, n_splits=n_splits, n_permutations=199, random_state=a)
            for a in range(10)
        ]
        assert tests[0].n_splits == n_splits
        spreads.append(np.std([norm.isf(each.uncorrected_pvalues[1]) for each in tests]))
    assert spreads[1] < 0.7 * spreads[0]


@pytest.mark.parametrize("overlap", [0, 0.5, 1])
def test_pooled_pvalues_hold_their_level_however_splits_depend_on_each_other(overlap):
    rng, shape = np.random.default_rng(0), (4, 4000)
    statistics = overlap**0.5 * rng.normal(size=4000) + (1 - overlap) ** 0.5 * rng.normal(
        size=shape
    )
    pvalues = pooled_pvalues(statistics, np.zeros(shape), rng.normal(size=(199, 4000)))
    assert np.mean(pvalues <= 0.05) < 0.06
    assert overlap < 1 or np.mean(pvalues <= 0.05) > 0.04


def test_a_long_table_or_a_clear_result_is_split_once_and_a_series_twice():
    X, model = np.random.default_rng(0).normal(size=(5000, 4)), GradKCCA(views=2, kernel="linear")
    assert component_significance(model, X[:400], n_permutations=9).n_splits > 2
    assert component_significance(model, X[:400, [0, 1, 0, 1]], n_permutations=9).n_splits == 1
    assert component_significance(model, X, n_permutations=9).n_splits == 1
    assert component_significance(model, X[:400], n_permutations=9, block_size=10).n_splits == 2


def test_the_tested_components_are_matched_with_a_fitted_models():
    X = two_factors(np.random.default_rng(0), 400)
    model = PostNonlinearCCA(3, views=2, **RIGID)
    assert component_significance(model, X, n_permutations=9).matched_components is None
    test = component_significance(model.fit(X), X, n_permutations=9, random_state=0)
    assert_array_equal(test.matched_components, [0, 1, 2])
    assert test.match_correlations[:2].min() > 0.95 > test.match_correlations[2]


@pytest.mark.parametrize("wrap", [FrozenEstimator, lambda a: make_pipeline(FrozenEstimator(a))])
def test_a_frozen_model_is_tested_on_all_of_a_new_cohort(wrap):
    rng = np.random.default_rng(0)
    model = make_pipeline(StandardScaler(), PostNonlinearCCA(2, views=2)).fit(two_factors(rng, 300))
    new = two_factors(rng, 80)
    new[:, 12:] = rng.permutation(new[:, 12:])
    test = component_significance(wrap(model), new, n_permutations=1999, random_state=0)
    assert (len(test.train_rows), len(test.test_rows), test.n_splits) == (0, 80, 1)
    first, second = model[1].transform_views(model[0].transform(new))
    expected = pearsonr(first, second, alternative="greater")
    assert_allclose(test.correlations, expected.statistic)
    assert test.pvalues[0] <= 0.001
    assert test.pvalues[1] == pytest.approx(expected.pvalue[1], abs=0.03)


@pytest.mark.parametrize("kind", [PostNonlinearClassifier, PostNonlinearRegressor])
def test_a_frozen_model_of_an_outcome_replicates_only_where_it_should(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 5))).assign(site=list("ab") * 150 + list("cd") * 50)
    X.columns, y = X.columns.astype(str), 1 * (X[0] + 0.5 * rng.normal(size=400) > 0).to_numpy()
    frozen = FrozenEstimator(kind(covariates=["site"]).fit(X[:300], y[:300]))
    pvalues = [
        component_significance(frozen, X[300:], each, random_state=0).pvalues[0]
        for each in (y[300:], rng.permutation(y[300:]))
    ]
    assert pvalues[0] <= 0.001 < 0.05 < pvalues[1]


@pytest.mark.parametrize(("step", "n_drifting"), [(0.04, 10), (0.15, 2)])
def test_drift_is_found_if_it_is_faint_or_in_a_few_columns(step, n_drifting):
    rng, drifts = np.random.default_rng(0), np.arange(10) < n_drifting
    tables = rng.normal(size=(20, 2, 600, 10)) + step * drifts * rng.normal(
        size=(20, 2, 600, 10)
    ).cumsum(axis=2)
    assert sum(block_size_of(list(each)) > 1 for each in tables) >= 18
    assert not any(block_size_of(list(rng.permutation(each, axis=1))) > 1 for each in tables)


def test_drift_in_one_view_alone_needs_no_blocks():
    views = np.random.default_rng(0).normal(size=(2, 5000, 4))
    assert block_size_of([views[0].cumsum(axis=0), views[1]]) == 1


def test_blocks_that_leave_no_component_are_named():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 24)).repeat(8, axis=0) + 0.5 * rng.normal(size=(800, 24))
    with pytest.warns(WeakFitWarning, match="no component agrees.*set block_size=1"):
        PostNonlinearCCA(views=2).fit(X)


def test_a_covariates_curve_follows_a_step_if_the_rows_are_many():
    rng = np.random.default_rng(0)
    age = rng.uniform(40, 90, (10_000, 1))
    X = np.c_[np.exp((rng.normal(size=(10_000, 8)) + 2 * (age > 65)) / 2), age]
    model = PostNonlinearCCA(1, views=2, covariates=[8]).fit(X[:5000])
    assert model.correlations(X[5000:])[0] < 0.07


def test_ages_in_whole_years_do_not_absorb_the_patients():
    rng, who = np.random.default_rng(0), np.arange(40).repeat(8)
    shared, age = rng.normal(size=(40, 1)), rng.integers(20, 80, (40, 1))
    levels = (2 * shared + age / 20 + rng.normal(size=(40, 8)))[who]
    X = np.c_[levels + 0.2 * rng.normal(size=(320, 8)), age[who]]
    model = PostNonlinearCCA(1, views=2, covariates=[8])
    assert subspace_distance(shared[who], model.fit(X, groups=who).transform(X)) < 0.5
    assert component_significance(model, X, groups=who, random_state=0).pvalues[0] <= 0.01


@pytest.mark.parametrize(("width", "n_strong"), [(520, 0), (40, 1)])
def test_a_relation_along_the_faintest_direction_is_found(width, n_strong):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(1500, width))
    X = (
        parts
        * np.r_[np.geomspace(3, 0.3, width - 1), 0.01]
        @ np.linalg.qr(rng.normal(size=(width, width))).Q
    )
    y = parts[:, [-1, 0][: 1 + n_strong]] + 0.3 * rng.normal(size=(1500, 1 + n_strong))
    found = PostNonlinearCCA().fit(X[:1000], y[:1000]).correlations(X[1000:], y[1000:])
    assert len(found) == 1 + n_strong
    assert found.min() > 0.8


@pytest.mark.slow
def test_intervals_hold_zero_for_unrelated_views_with_factors_of_their_own():
    rng, shares = np.random.default_rng(0), []
    for _ in range(12):
        X = rng.normal(size=(60, 2)).repeat(10, axis=1) + 0.4 * rng.normal(size=(60, 20))
        table = bootstrap_components(
            PostNonlinearCCA(1, views=2, **RIGID), X, n_resamples=40, random_state=0
        ).table
        shares.append(np.mean(table["low"] * table["high"] > 0))
    assert np.mean(shares) < 0.1


def test_a_classifier_is_stable_only_with_a_signal():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    X = rng.normal(size=(60, 80))
    noise, signal = (
        bootstrap_components(
            PostNonlinearClassifier(), each, y, n_resamples=8, random_state=0
        ).stability[0]
        for each in (X, X + y[:, None])
    )
    assert noise < 0.6 < 0.9 < signal


@pytest.mark.parametrize(
    "model",
    [
        PostNonlinearCCA(1, views=2),
        GradKCCA(views=2, kernel="linear"),
        PostNonlinearRegressor(n_nonzero=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_bootstrap_takes_only_the_models_own_rows(model):
    rng = np.random.default_rng(0)
    X, weights = two_factors(rng, 200), rng.uniform(0.5, 2, 100)
    model.fit(X[:100], y := X[:100, 0] + rng.normal(size=100), sample_weight=weights)
    bootstrap_components(model, X[99::-1], y[::-1], n_resamples=2, sample_weight=weights[::-1])
    with pytest.raises(ValueError, match="rows that fitted the frozen model"):
        component_significance(FrozenEstimator(model), X[:100], y, sample_weight=weights)
    for rows in slice(100, None), slice(99):
        with pytest.raises(ValueError, match="needs the training rows"):
            bootstrap_components(
                model, X[rows], y[: len(X[rows])], sample_weight=weights[: len(X[rows])]
            )


@pytest.mark.parametrize("n_carriers", [4, 40])
def test_a_short_list_that_is_mostly_chance_is_named(n_carriers):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1)) * (np.arange(80) % 40 < n_carriers) + 0.7 * rng.normal(
        size=(100, 80)
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        bootstrap_components(
            PostNonlinearCCA(1, views=2, n_nonzero=4), X, n_resamples=20, random_state=0
        )
    assert any("selected again" in str(each.message) for each in caught) == (n_carriers == 40)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_bootstrap_that_leaves_too_few_rows_out_gives_nan():
    X = np.random.default_rng(0).normal(size=(5, 2))
    result = bootstrap_components(PostNonlinearCCA(1, views=2), X, n_resamples=20, random_state=0)
    assert np.isnan([*result.correlation_intervals[0], *result.stability]).all()


def test_a_new_cohort_of_the_same_size_is_not_taken_for_the_training_rows():
    rng = np.random.default_rng(0)
    X = 1.0 * rng.integers(2, size=(400, 9))
    y = X[:, 0] + 0.5 * rng.normal(size=400)
    frozen = FrozenEstimator(PostNonlinearRegressor(views=3).fit(X[:200], y[:200]))
    for new in X[200:], np.where(np.arange(9) < 6, X[200:], np.nan):
        assert component_significance(frozen, new, y[200:], n_permutations=99).pvalues[0] == 0.01


def test_a_pipeline_whose_transform_is_approximate_keeps_its_own_rows():
    X = two_factors(np.random.default_rng(0), 550, width=30)
    pipeline = make_pipeline(PCA(4, random_state=0), PostNonlinearClassifier(interactions=False))
    result = bootstrap_components(pipeline.fit(X, X[:, 0] > 0), X, X[:, 0] > 0, n_resamples=2)
    assert result.stability[0] > 0.9


def test_resamples_that_lack_a_rare_view_are_left_out():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1)) + 0.4 * rng.normal(size=(200, 9))
    model = PostNonlinearCCA(2, views=3)
    X[17:, 6:] = np.nan
    with pytest.warns(WeakFitWarning, match="of the 30 resamples could not be fitted"):
        result = bootstrap_components(model, X, n_resamples=30, random_state=0)
    assert result.stability[0] > 0.9


def test_a_component_whose_views_a_cohort_lacks_is_not_tested():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(400, 2)) * [1, 2]).repeat(4, axis=1) + 0.5 * rng.normal(size=(400, 8))
    frozen, new = FrozenEstimator(PostNonlinearCCA(views=[2, 4, 2]).fit(X[:200])), X[200:].copy()
    new[:, 6:] = np.nan
    with pytest.warns(DataWarning, match=r"component\(s\) \[0\]"):
        assert_array_equal(component_significance(frozen, new).pvalues, [np.nan, 0.001])


@pytest.mark.slow
def test_unrelated_random_walks_are_seldom_called_related():
    rng, model = np.random.default_rng(0), GradKCCA(views=2, kernel="linear")
    walks = rng.normal(size=(30, 400, 6)).cumsum(axis=1)
    tests = [
        component_significance(model, each, n_permutations=99, random_state=0) for each in walks
    ]
    assert sum(each.pvalues[0] <= 0.05 for each in tests) <= 4


@pytest.mark.parametrize("n_contrasts", [1, 2])
def test_a_classifiers_test_counts_the_contrasts_that_part_its_classes(n_contrasts):
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    X = rng.normal(size=(300, 6))
    X[:, :n_contrasts] += [3, 2][:n_contrasts] * (y[:, None] == np.arange(n_contrasts))
    result = component_significance(PostNonlinearClassifier(), X, y, random_state=0)
    assert (result.pvalues <= 0.05).sum() == n_contrasts
