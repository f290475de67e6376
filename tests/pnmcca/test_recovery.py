"""Known functions and sources go in, and the same ones come out."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import nonlinearity_residual, subspace_distance

seeds = st.integers(0, 10_000)


def test_the_papers_task(paper, paper_model):
    assert paper_model.score(paper.X_test, paper.shared_test) > -0.004
    for embedding in paper_model.transform_views(paper.X_test):
        assert subspace_distance(paper.shared_test, embedding) < 0.04
    residuals = nonlinearity_residual(paper_model.undistort(paper.X_test), paper.mixed_test)
    assert np.median(residuals) < 0.02


def test_the_papers_task_from_200_rows(paper):
    model = PostNonlinearCCA(2, views=2).fit(paper.X[:200])
    assert model.score(paper.X_test, paper.shared_test) > -0.08


def test_three_unequal_views():
    bends = [np.arcsinh, lambda z: np.exp(z / 3), lambda z: -z - 0.05 * z**3]
    task = make_post_nonlinear(
        2000, n_features=[6, 7, 8], n_shared=3, shared="uniform", distortions=bends, random_state=0
    )
    model = PostNonlinearCCA(3, views=task.views).fit(task.data[:1000])
    assert model.score(task.data[1000:], task.shared[1000:]) > -0.01


def test_a_hidden_size_past_the_dense_solver(paper):
    model = PostNonlinearCCA(2, views=2, hidden_size=160, smoothing=10, prior="normal", shrinkage=0)
    assert model.fit(paper.X).hidden_size_ == 160
    assert model.score(paper.X_test, paper.shared_test) > -0.01


def test_more_columns_than_rows():
    task = make_post_nonlinear(
        600, n_features=[150, 60], n_private=3, shared="normal", noise=0.5, random_state=0
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*mean nothing")  # held-out rows bear this fit out
        model = PostNonlinearCCA(2, views=task.views).fit(task.data[:100])
    assert model.score(task.data[100:], task.shared[100:]) > -0.15


@pytest.mark.parametrize(
    "params", [{"hidden_size": 1}, {"smoothing": np.inf, "prior": "linear"}, {"smoothing": 1e12}]
)
def test_the_linear_limit_is_classical_cca(table, params):
    model = PostNonlinearCCA(3, views=[4, 3], **{"shrinkage": 0, "prior": "linear", **params})
    first, second = (np.linalg.qr(part)[0] for part in np.hsplit(table - table.mean(axis=0), [4]))
    directions, correlations, _ = np.linalg.svd(first.T @ second, full_matrices=False)
    assert_allclose(model.fit(table).correlations_, correlations, atol=1e-6)
    expected = np.abs(first @ directions) * len(table) ** 0.5
    assert_allclose(np.abs(model.transform_views(table)[0]), expected, atol=1e-4)


def test_an_unrelated_view_does_not_dilute_the_consensus(paper):
    noise = np.random.default_rng(0).normal(size=(2000, 3))
    model = PostNonlinearCCA(2, views=[5, 5, 3]).fit(np.c_[paper.X, noise[:1000]])
    assert model.score(np.c_[paper.X_test, noise[1000:]], paper.shared_test) > -0.2


def test_the_attributes_describe_the_embeddings(paper, paper_model):
    model, undistorted = paper_model, paper_model.undistort(paper.X)
    assert_allclose([undistorted.mean(0), undistorted.std(0)], [[0] * 10, [1] * 10], atol=1e-9)
    embeddings = model.transform_views(paper.X)
    assert_allclose(model.module_(torch.tensor(paper.X)).detach(), embeddings, atol=1e-8)
    for view, embedding in enumerate(embeddings):
        columns = undistorted[:, model.views_[view]]
        assert_allclose(columns @ model.components_[view].T, embedding, atol=1e-8)
        assert_allclose(np.cov(embedding.T, bias=True), np.eye(2), atol=1e-8)
        assert_allclose(model.loadings_[view], np.corrcoef(embedding.T, columns.T)[:2, 2:])
        unexplained = np.linalg.lstsq(embedding, columns)[1].sum() / columns.size
        # The fit is exact, so held-out rows show the same but for their sampling error.
        total = model.explained_variance_ratio_[view].sum()
        assert total == pytest.approx(1 - unexplained, abs=0.01)
    assert_allclose(model.loadings_[0].max(axis=1), np.abs(model.loadings_[0]).max(axis=1))


def noisy_task(seed):
    return make_post_nonlinear(300, n_features=[4, 3, 5], noise=0.2, random_state=seed).data


@settings(max_examples=5)
@given(seeds)
def test_rescaling_shifting_and_negating_columns(seed):
    X, rng = noisy_task(seed), np.random.default_rng(seed)
    factors = rng.choice([-1, 1], 12) * 10.0 ** rng.uniform(-12, 12, 12)
    changed = (X + rng.normal(0, 1e3, 12)) * factors
    model = PostNonlinearCCA(2, views=[4, 3, 5])
    assert subspace_distance(model.fit_transform(X), model.fit_transform(changed)) < 1e-4


@settings(max_examples=5)
@given(seeds, st.permutations([[0, 1, 2, 3], [6, 5, 4], [7, 8, 9, 10, 11]]))
@pytest.mark.slow
def test_reordering_views(seed, views):
    X = noisy_task(seed)
    embeddings = [PostNonlinearCCA(2, views=each).fit_transform(X) for each in ([4, 3, 5], views)]
    assert subspace_distance(*embeddings) < 1e-4


def one_factor(seed):
    """Views that agree about equally well under any bend of their one shared factor."""
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(2300, 1))
    return shared, shared + 0.2 * rng.normal(size=(2300, 4))


@pytest.mark.parametrize("seed", range(6))
def test_a_single_factor_is_not_bent_for_nothing(seed):
    shared, X = one_factor(seed)
    embedding = PostNonlinearCCA(views=2).fit(X[:300]).transform(X[300:])
    assert abs(np.corrcoef(embedding.T, shared[300:].T)[0, 1]) > 0.95


@pytest.mark.slow
def test_flexible_curves_do_not_collapse_onto_a_row_that_is_extreme_in_both_views():
    def largest_share(seed, smoothing):
        model = PostNonlinearCCA(views=2, hidden_size=48, smoothing=smoothing, prior="normal")
        return (
            model.set_params(shrinkage=0).fit_transform(one_factor(seed)[1][:300]) ** 2
        ).max() / 300

    assert max(largest_share(seed, s) for seed in range(6) for s in (10, 0.03)) < 0.2
    assert max(largest_share(seed, 0) for seed in range(6)) > 0.3  # with the charge lifted


def test_tails_that_are_truly_heavy_are_recovered():
    rng = np.random.default_rng(0)
    shared, *private = (rng.standard_t(3, (2000, size)) for size in (2, 3, 3))
    mixings = rng.normal(size=(2, 5, 5))
    X = np.arcsinh(np.hstack([np.c_[shared, a] @ b for a, b in zip(private, mixings, strict=True)]))
    model, new, truth = PostNonlinearCCA(2, views=2).fit(X[:1000]), X[1000:], shared[1000:]
    clipped = new.clip(X[:1000].min(axis=0), X[:1000].max(axis=0))
    inside = (new == clipped).all(axis=1)
    assert model.score(new[inside], truth[inside]) > -0.01
    # Past the training range a line stands in for a curve, and even the true one then errs.
    true_curves = np.array(np.hsplit(np.sinh(clipped) + np.cosh(clipped) * (new - clipped), 2))
    floors = [subspace_distance(a[:, :2], truth) for a in true_curves @ np.linalg.inv(mixings)]
    assert -model.score(new, truth) < max(floors)
