"""The estimators inside scikit-learn's machinery."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.cluster import SpectralClustering
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_pnmcca import (
    GradKCCA,
    PostNonlinearCCA,
    PostNonlinearClassifier,
    PostNonlinearRegressor,
)
from sklearn_pnmcca.metrics import clustering_accuracy, subspace_distance, view_agreement

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FIXED = {"smoothing": 10, "prior": "normal", "shrinkage": 0}
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Weights are relative, and not counts."
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [
        PostNonlinearCCA(),
        PostNonlinearCCA(network="relu", hidden_size=4, max_iter=2, inner_iter=2, random_state=0),
        PostNonlinearClassifier(),
        PostNonlinearRegressor(),
        GradKCCA(),
        GradKCCA(kernel="rbf", init="preimage", n_nonzero=2),
    ],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("with_truth", [True, False])
def test_a_grid_search_finds_that_more_units_help(paper, with_truth):
    search = GridSearchCV(PostNonlinearCCA(2, views=2, **FIXED), {"hidden_size": [4, 32]}, cv=3)
    search.fit(paper.X, paper.shared if with_truth else None)
    assert search.best_params_ == {"hidden_size": 32}
    assert search.best_score_ > -0.1


def test_labels_pass_through_a_search_into_clustering():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=300)
    shared = 3 * np.eye(3)[labels, :2] + 0.4 * rng.normal(size=(300, 2))
    views = [np.c_[shared, 5 * rng.normal(size=300)] @ rng.normal(size=(3, 3)) for _ in range(2)]
    search = GridSearchCV(
        PostNonlinearCCA(2, views=2), {"hidden_size": [8, 16]}, cv=2, scoring=view_agreement
    )
    pipeline = make_pipeline(search, SpectralClustering(3, random_state=0))
    clusters = pipeline.fit_predict(np.exp(np.hstack(views) / 6), labels)
    assert clustering_accuracy(labels, clusters) > 0.95
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_cross_validation_with_y_as_a_view(make_model, table):
    model = clone(make_model(1, views=None))
    X, y = table[:, :4], table[:, 4:]
    correlation = model.fit(X[100:], y[100:]).correlations(X[:100], y[:100])[0]
    assert cross_val_score(model, X, y, cv=2)[0] == pytest.approx(-np.sqrt(1 - correlation**2))


@pytest.mark.parametrize("y_is_view", [True, False])
def test_the_embedding_is_standardised_and_ordered(make_model, table, y_is_view):
    data = (table[:, :4], table[:, 4:]) if y_is_view else (table,)
    model = make_model(views=None if y_is_view else [4, 3])
    embedding = model.fit_transform(*data)
    assert embedding.shape == (200, 2)
    assert_allclose([embedding.mean(axis=0), embedding.var(axis=0)], [[0, 0], [1, 1]], atol=1e-8)
    first, second = model.transform_views(*data)
    expected = [np.corrcoef(first[:, d], second[:, d])[0, 1] for d in range(2)]
    assert_allclose([model.correlations_, model.correlations(*data)], [expected] * 2)
    assert expected[0] >= expected[1]
    assert model.score(*data) == pytest.approx(-subspace_distance(first, second))


def test_both_ways_of_giving_views_agree(make_model, table):
    X, y = table[:, :4], table[:, 4:]
    apart, together = make_model(views=None).fit(X, y), make_model().fit(table)
    expected = together.transform_views(table)
    assert_allclose(apart.transform_views(X, y), expected)
    assert_allclose(apart.transform_views(X), expected[:1])
    assert_allclose(apart.transform(X), expected[0])
    assert_allclose([together.transform_view(X, 0), together.transform_view(y, 1)], expected)


def test_pandas_output_keeps_the_index(make_model, table):
    frame = pd.DataFrame(table, index=np.arange(200)[::-1] * 2).add_prefix("x")
    model = make_model().set_output(transform="pandas")
    embedding = model.fit_transform(frame)
    prefix = type(model).__name__.lower()
    assert list(embedding.columns) == [f"{prefix}0", f"{prefix}1"]
    assert_array_equal(embedding.index, frame.index)
    assert model.score(frame, embedding) == pytest.approx(0, abs=1e-8)
