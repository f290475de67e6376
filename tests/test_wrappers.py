"""Inspection sees through scikit-learn's wrappers, however they are nested."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import PostNonlinearClassifier
from sklearn_pnmcca.inspection import (
    bootstrap_components,
    column_contributions,
    component_significance,
)
from sklearn_pnmcca.metrics import match_score

X = np.random.default_rng(0).normal(size=(150, 4))
Y = X[:, 0] + 0.3 * np.random.default_rng(1).normal(size=150) > 0


def scaled(model):
    return make_pipeline(StandardScaler(), model)


WRAPPERS = {
    "tuned threshold": lambda model: TunedThresholdClassifierCV(model, cv=2),
    "fixed threshold of a pipeline": lambda model: FixedThresholdClassifier(scaled(model)),
    "frozen pipeline": lambda model: FrozenEstimator(scaled(model).fit(X, Y)),
    "search in a pipeline": lambda model: scaled(GridSearchCV(model, {}, cv=2)),
    "search for a step": lambda model: GridSearchCV(
        Pipeline([("last", LogisticRegression())]), {"last": [model]}, cv=2
    ),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapped_model_is_read_as_the_plain_one(wrap):
    plain, wrapped = PostNonlinearClassifier().fit(X, Y), wrap(PostNonlinearClassifier()).fit(X, Y)
    assert_allclose(column_contributions(wrapped, X), column_contributions(plain, X), atol=1e-4)
    assert match_score(wrapped, X, Y) == pytest.approx(match_score(plain, X, Y), abs=1e-3)


def test_a_wrapper_without_one_model_is_refused_by_name():
    several = CalibratedClassifierCV(PostNonlinearClassifier(), cv=2).fit(X, Y)
    with pytest.raises(TypeError, match="CalibratedClassifierCV"):
        column_contributions(several, X)
    unfitted = GridSearchCV(PostNonlinearClassifier(), {}, cv=2, refit=False).fit(X, Y)
    with pytest.raises(ValueError, match="refit=False"):
        column_contributions(unfitted, X)


def test_weights_reach_a_search_that_names_its_score():
    search = GridSearchCV(PostNonlinearClassifier(), {}, scoring="roc_auc", cv=2)
    options = {"n_permutations": 99, "n_splits": 1, "random_state": 0}
    assert component_significance(search, X, Y, sample_weight=1 + Y, **options).pvalues[0] == 0.01


def test_a_pipeline_may_start_from_a_list_of_texts():
    texts = [f"{'sick' if a else 'well'} ward{i % 5} bed{i % 7}" for i, a in enumerate(Y)]
    pipeline = make_pipeline(CountVectorizer(), PostNonlinearClassifier()).fit(texts, Y)
    assert component_significance(pipeline, texts, Y, n_permutations=99).pvalues[0] == 0.01
    assert bootstrap_components(pipeline, texts, Y, n_resamples=3).stability[0] > 0.9
