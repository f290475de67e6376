"""Every study design crossed with every feature, so that a stage that misses either one fails.

The tables have about as many columns as independent rows, where any leak shows.
"""

import numpy as np
import pytest
from _designs import DESIGNS, make_study, r2_and_coverage, ridge_r2
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from skorch.callbacks import EarlyStopping

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.inspection import component_significance

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = {"hidden_size": 5, "smoothing": 30, "prior": "normal"}
FEATURES = {
    "plain": {},
    "gaps": {"extras": ["gaps"]},
    "weights": {"extras": ["weights"]},
    "covariates": {"extras": ["covariates"]},
    "all three": {"extras": ["gaps", "weights", "covariates"]},
    "three views": {"widths": [35, 35, 6]},
    "wide": {"widths": [560, 6], "params": {"smoothing": np.inf}},
    "few columns kept": {"params": {"n_nonzero": 5}},
    "no folds": {"params": {"cv": []}},
    "validation": {"params": {"callbacks": [EarlyStopping()]}},
}


def study_of(design, feature):
    options = {"widths": [70, 6]} | FEATURES[feature]
    params, seed = options.pop("params", {}), [DESIGNS.index(design), list(FEATURES).index(feature)]
    study = make_study(seed, design, 360, **options)
    study.params |= QUICK | params
    return study


@pytest.mark.parametrize(
    "feature",
    [
        a if a in ("all three", "wide") else pytest.param(a, marks=pytest.mark.slow)
        for a in FEATURES
    ],
)
@pytest.mark.parametrize("design", DESIGNS)
def test_predictions_and_intervals_hold(design, feature):
    study = study_of(design, feature)
    model = PostNonlinearCCA(2, **study.params).fit(study.X, **study.given)
    r2, coverage = r2_and_coverage(model, study)
    assert r2 > ridge_r2(study) - 0.03
    assert 0.84 < coverage < 0.96
    assert (model.block_size_ > 1) == (design == "series")


@pytest.mark.parametrize(
    "extras",
    [[], pytest.param(["gaps", "weights", "covariates"], marks=pytest.mark.slow)],
    ids=["plain", "all three"],
)
@pytest.mark.parametrize("design", DESIGNS)
def test_the_count_and_the_test_find_the_factors(design, extras):
    study = make_study([DESIGNS.index(design), len(extras)], design, 480, [20, 6], extras)
    model = PostNonlinearCCA(**study.params, **QUICK)
    assert model.fit(study.X, **study.given).n_components_ == 2
    model.set_params(n_components=3)
    result = component_significance(
        model, study.X, n_permutations=1999, random_state=0, **study.given
    )
    assert (result.block_size > 1) == (design == "series")
    assert (result.pvalues[:2] <= 0.05).all()
    assert result.pvalues[2] > 0.005


@pytest.mark.parametrize("design", ["copies", "visits", "series"])
def test_a_users_splitter_reaches_the_predictor(design):
    study = study_of(design, "plain")
    cv = {
        "copies": KFold(4, shuffle=True, random_state=0),
        "visits": list(GroupKFold(4).split(study.X, groups=study.units)),
        "series": TimeSeriesSplit(4),
    }[design]
    r2, coverage = r2_and_coverage(PostNonlinearCCA(2, cv=cv, **study.params).fit(study.X), study)
    assert r2 > ridge_r2(study) - 0.05
    assert 0.84 < coverage < 0.97


@pytest.mark.parametrize("design", ["visits", "series"])
def test_the_sweep_can_tell_when_units_are_ignored(design):
    study = study_of(design, "plain")
    model = PostNonlinearCCA(2, block_size=1, **study.params).fit(study.X)
    assert r2_and_coverage(model, study)[1] < 0.8


@pytest.mark.parametrize("design", ["copies", "visits"])
def test_the_relu_network_holds_out_units_too(design):
    study = make_study([0], design, 360, [40, 6])
    relu = {"network": "relu", "hidden_size": 8, "max_iter": 2, "inner_iter": 5, "random_state": 0}
    model = PostNonlinearCCA(2, **study.params, **relu).fit(study.X, **study.given)
    assert 0.84 < r2_and_coverage(model, study)[1] < 0.96
