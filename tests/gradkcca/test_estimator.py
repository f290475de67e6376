"""GradKCCA as its users see it."""

import pickle
from itertools import combinations, product

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag, eigh, subspace_angles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV

from sklearn_pnmcca import GradKCCA

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

SQUARE = {"degree": (2, 1), "coef0": 0}
SETTINGS = [
    {},
    SQUARE,
    {"kernel": "linear"},
    {"kernel": ("rbf", "linear"), "gamma": 0.05},
    {"n_nonzero": 2},
    {"kernel": "auto", "shrinkage": "auto"},
    {"norm": "l1", "radius": (20, 0.3)},
    {"init": "preimage", **SQUARE},
]
each_setting = pytest.mark.parametrize("settings", SETTINGS, ids=str)


def planted(relation=lambda X: (X[:, 0] + X[:, 1] + 0.5) ** 2, n_rows=300, width=5, seed=0):
    """Views in which y0 + y1 is the relation, with noise of 0.1."""
    rng = np.random.default_rng(seed)
    X, Y = rng.standard_normal((2, n_rows, width))
    signal = relation(X)
    Y[:, 1] = signal / signal.std() + 0.1 * rng.standard_normal(n_rows) - Y[:, 0]
    return X, Y


def fit(X, Y=None, n_components=1, **settings):
    settings = {"kernel": "poly", "shrinkage": 0, **settings}
    return GradKCCA(n_components, random_state=0, **settings).fit(X, Y)


@pytest.mark.parametrize(
    ("relation", "n_rows", "width", "settings"),
    [
        (lambda X: X[:, 0] + X[:, 1], 500, 10, {}),
        (lambda X: (X[:, 0] + X[:, 1]) ** 2, 500, 10, {}),
        (lambda X: (X[:, 0] + X[:, 1]) ** 2, 5000, 10, SQUARE),
        (lambda X: (X[:, 0] + X[:, 1]) ** 2, 300, 100, {"n_nonzero": 3}),
        (lambda X: (X[:, 0] - X[:, 1]) ** 3, 500, 10, {"degree": (3, 1), "coef0": 0}),
        (
            lambda X: np.exp(-0.2 * ((X - [1, -1, 0, 0]) ** 2).sum(axis=1)),
            *(500, 4, {"kernel": ("rbf", "linear"), "gamma": 0.2}),
        ),
    ],
)
def test_planted_relation_and_its_columns_are_found(relation, n_rows, width, settings):
    X, Y = planted(relation, n_rows + 1000, width)
    model = fit(X[:n_rows], Y[:n_rows], **settings)
    assert model.correlations(X[n_rows:], Y[n_rows:])[0] > 0.98
    for weights in (model.x_weights_, model.y_weights_):
        assert set(np.argsort(-np.abs(weights[:, 0]))[:2]) == {0, 1}


def test_linear_kernel_is_ordinary_cca():
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((2, 400, 6))
    Y[:, :3] += X[:, :3] * [2, 1, 0.5]
    X, Y = X @ rng.standard_normal((6, 6)), Y @ rng.standard_normal((6, 6))
    expected = np.cos(subspace_angles(X - X.mean(axis=0), Y - Y.mean(axis=0)))[::-1]
    model = fit(X, Y, 3, kernel="linear", tol=1e-13)
    assert_allclose(model.correlations_, expected[:3], atol=1e-8)
    assert_allclose(np.corrcoef(model.transform(X).T), np.eye(3), atol=1e-10)
    assert fit(X, Y, 3, kernel="linear").n_iter_ < 20


def correlated(n_rows, width, noise, seed=0):
    """Linear views of two factors."""
    rng = np.random.default_rng(seed)
    shared = rng.standard_normal((n_rows, 2))
    return shared @ rng.normal(size=(2, 2, width)) + noise * rng.normal(size=(2, n_rows, width))


@pytest.mark.filterwarnings("ignore:.*training correlations mean nothing")
@pytest.mark.parametrize(("n_rows", "width"), [(200, 6), (30, 50)])
def test_linear_kernel_with_shrinkage_is_ridge_cca(n_rows, width):
    X, Y = correlated(n_rows, width, 2)
    model = fit(X, Y, kernel="linear", shrinkage=(0.5, 3), tol=1e-13)
    joint = np.corrcoef(np.hstack([X, Y]).T)
    within = block_diag(joint[:width, :width], joint[width:, width:])
    ridge = np.diag(np.repeat([0.5, 3], width))
    expected = np.split(eigh(joint - within, within + ridge)[1][:, -1], 2)
    for weights, oracle in zip((model.x_weights_, model.y_weights_), expected, strict=True):
        assert_allclose(abs(oracle @ weights), np.linalg.norm(oracle), rtol=1e-8)
    assert_allclose(model.correlations_, model.correlations(X, Y))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("shape", "settings"),
    [((500, 10, 0.5), {}), ((500, 10, 0.1), {"n_nonzero": 4}), ((100, 30, 1), {"n_components": 3})],
)
def test_linear_data_converges(shape, settings, seed):
    assert GradKCCA(random_state=seed, **settings).fit(*correlated(*shape, seed)).n_iter_ < 200


@pytest.mark.parametrize("seed", range(5))
def test_no_exchange_of_one_column_improves_a_sparse_fit(seed):
    views = correlated(80, 15, 1, seed)
    model = fit(*views, kernel="linear", n_nonzero=4, tol=1e-10)
    partners = model.transform_views(*views)[::-1]
    weights = model.x_weights_, model.y_weights_
    for view, partner, own in zip(views, partners, weights, strict=True):
        centred = view - view.mean(axis=0)
        subsets = product(combinations(np.flatnonzero(own), 3), range(15))
        best = max(
            np.cos(subspace_angles(centred[:, [*kept, new]], partner))[0] for kept, new in subsets
        )
        assert_allclose(model.correlations_, best, atol=1e-7)


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_neither_the_seed_nor_the_order_of_rows_and_columns_picks_the_columns(kernel):
    X, Y = correlated(150, 60, 1.5)
    expected = fit(X, Y, kernel=kernel, n_nonzero=8).x_weights_ != 0
    for seed in range(1, 4):
        rng = np.random.default_rng(seed)
        rows, columns = rng.permutation(150), rng.permutation(60)
        model = GradKCCA(kernel=kernel, shrinkage=0, n_nonzero=8, random_state=seed)
        assert_array_equal(
            model.fit(X[rows][:, columns], Y[rows]).x_weights_ != 0, expected[columns]
        )


def test_two_relations_are_found_with_the_stronger_first():
    X, Y = np.random.default_rng(0).standard_normal((2, 2000, 8))
    squares = np.column_stack([X[:, 0] + X[:, 1], X[:, 2] - X[:, 3]]) ** 2
    Y[:, :2] = squares / squares.std(axis=0) + Y[:, :2] * [0.3, 0.1]
    model = fit(X[:1000], Y[:1000], 2, **SQUARE)
    assert_allclose(model.correlations(X[1000:], Y[1000:]), [0.995, 0.958], atol=0.015)
    assert_array_equal(np.abs(model.y_weights_).argmax(axis=0), [1, 0])


def test_deflation_does_not_bring_a_component_back():
    X, Y = planted(lambda X: X[:, 0])
    model = fit(X, Y, 3, kernel="linear", n_nonzero=1)
    assert_allclose(np.corrcoef(model.transform(X).T), np.eye(3), atol=1e-10)


@pytest.mark.parametrize("settings", [{}, {"kernel": "linear"}, {"kernel": "rbf"}], ids=str)
def test_unrelated_views_agree_only_on_the_training_rows(settings):
    X, Y = np.random.default_rng(0).standard_normal((2, 4500, 15))
    model = fit(X[:500], Y[:500], **settings)
    assert model.correlations_[0] > 0.2
    assert abs(model.correlations(X[500:], Y[500:])[0]) < 3.5 / np.sqrt(4000)


@each_setting
def test_fitted_attributes_describe_the_embeddings(settings):
    views = planted()
    X = np.hstack(views)
    model = fit(X, None, 3, views=2, **settings)
    embeddings = model.transform_views(X)
    for embedding in (model.transform(X), *embeddings):
        assert_allclose(embedding.mean(axis=0), 0, atol=1e-8)
        assert_allclose(embedding.std(axis=0), 1)
    assert_allclose(model.correlations_, (embeddings[0] * embeddings[1]).mean(axis=0))
    assert (np.diff(model.correlations_) <= 0).all()
    for view, (columns, embedding) in enumerate(zip(views, embeddings, strict=True)):
        loadings = np.corrcoef(embedding.T, columns.T)[:3, 3:]
        assert_allclose(model.loadings_[view], loadings, atol=1e-10)
        assert_allclose(model.transform_view(columns, view), embedding)
    assert_array_equal(model.loadings_[0].max(axis=1), np.abs(model.loadings_[0]).max(axis=1))


def test_weights_are_points_of_scikit_learns_kernels_on_standardised_columns():
    X, Y = planted()
    model = fit(3 * X + 1, Y, kernel=("poly", "rbf"), degree=3, coef0=2, gamma=0.1)
    x, y = ((view - view.mean(axis=0)) / view.std(axis=0) for view in (X, Y))
    expected = (
        polynomial_kernel(x, model.x_weights_.T, degree=3, gamma=1, coef0=2),
        rbf_kernel(y, model.y_weights_.T, gamma=0.1),
    )
    for scores, embedding in zip(expected, model.transform_views(3 * X + 1, Y), strict=True):
        assert_allclose(abs(np.corrcoef(scores.T, embedding.T)[0, 1]), 1)


@pytest.mark.parametrize("sign", [1, -1])
def test_scale_free_weights_follow_the_sign_rule(sign):
    X, Y = planted()
    model = fit(sign * X, sign * Y, **SQUARE)
    assert model.x_weights_.max() == np.abs(model.x_weights_).max()
    projection = sign * (Y - Y.mean(axis=0)) / Y.std(axis=0) @ model.y_weights_
    assert_allclose(projection / projection.std(), model.transform_view(sign * Y, 1))
    assert_allclose(np.linalg.norm([model.x_weights_, model.y_weights_], axis=1), 1)


def test_constraints_hold():
    X, Y = planted(width=12)
    model = fit(X, Y, norm=("l1", "l2"), radius=(1.5, 0.1), n_nonzero=(None, 3))
    assert np.abs(model.x_weights_).sum() <= 1.5 + 1e-12
    assert np.count_nonzero(model.x_weights_) < 12
    assert np.linalg.norm(model.y_weights_) <= 0.1 + 1e-12
    assert np.count_nonzero(model.y_weights_) == 3


@each_setting
def test_units_signs_and_constant_columns_do_not_matter(settings):
    X, Y = planted()
    changed = np.column_stack([X * [1e12, -1e-12, -1, 1e200, 1] + [0, 0, 0, 0, 1e8], np.ones(300)])
    plain, model = fit(X, Y, **settings), fit(changed, -Y, **settings)
    # The shift of 1e8 rounds the data, so the ascent may stop a step sooner or later.
    assert_allclose(np.abs(model.transform(changed)), np.abs(plain.transform(X)), atol=0.02)
    assert model.x_weights_[-1, 0] == model.loadings_[0][0, -1] == 0


@each_setting
def test_duplicated_binary_and_rare_columns_leave_the_relation(settings):
    X, Y = planted()
    awkward = np.column_stack([X, X[:, 0], X[:, 2] > 0, X[:, 3] * (X[:, 3] > 1.64)])
    model = fit(awkward, Y, 2, **settings)
    assert np.isfinite(model.transform(awkward)).all()
    if "gamma" not in settings:  # an RBF kernel's distance holds every column, so it does suffer
        assert model.correlations_[0] > fit(X, Y, **settings).correlations_[0] - 0.01


@each_setting
@pytest.mark.parametrize("far", [50, -1e12, 1e308])
def test_far_rows_stay_finite_and_the_consensus_leans_on_the_other_view(settings, far):
    X = np.hstack(planted())
    model = fit(X / 10, None, 2, views=2, **settings)
    new = X[:20] / 10
    new[:, :5] = far * np.array([1, 0.5, -0.3, 0.2, 1])
    assert np.isfinite(model.transform_views(new)).all()
    expected = model.transform_view(new[:, 5:], 1) / np.sqrt((1 + model.correlations_) / 2)
    assert_allclose(model.transform(new), expected, atol=0.01, rtol=0.01)


@each_setting
def test_a_row_is_embedded_alike_alone_and_in_a_batch(settings):
    X = np.hstack(planted())
    model = fit(X, None, 2, views=2, **settings)
    assert_allclose(model.transform(X[7:8]), model.transform(X)[7:8], atol=1e-10)


@pytest.mark.parametrize("columns", [slice(1), slice(None)], ids=["cell", "row"])
def test_a_fault_is_named_and_does_not_become_a_component(columns):
    X = np.hstack(planted())
    faulty = X.copy()
    faulty[17, columns] = 1e9
    with pytest.warns(UserWarning, match="row 17, column 0 of X"):
        model = fit(faulty, views=2)
    assert model.correlations(np.delete(X, 17, axis=0))[0] > 0.99
    assert_allclose(model.transform(faulty).std(), 1)


@pytest.mark.parametrize("settings", [{}, {"kernel": "linear"}, {"kernel": "rbf"}], ids=str)
def test_identical_views_correlate_fully(settings):
    X, _ = planted()
    assert_allclose(fit(X, X, 3, **settings).correlations_, 1, atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_wide_noise_warns_and_does_not_carry_over():
    X, Y = np.random.default_rng(0).standard_normal((2, 1030, 500))
    with pytest.warns(UserWarning, match="training correlations mean nothing"):
        model = fit(X[:30], Y[:30], 2)
    assert np.abs(model.correlations(X[30:], Y[30:])).max() < 0.12


@pytest.mark.parametrize("init", ["screen", "preimage"])
def test_a_kernel_that_sees_no_difference_scores_worst(init):
    signs = np.tile([-1.0, 1.0], 20)
    model = fit(signs[:, None], np.arange(40), coef0=0, init=init)
    assert model.correlations_[0] == 0
    assert model.score(signs[:, None], np.arange(40)) == -1


def test_a_search_chooses_the_planted_degree():
    X, Y = planted(lambda X: (X[:, 0] + X[:, 1]) ** 3)
    grid = {"degree": [(1, 1), (2, 1), (3, 1)]}
    search = GridSearchCV(GradKCCA(coef0=0, random_state=0), grid, cv=3).fit(X, Y)
    assert search.best_params_ == {"degree": (3, 1)}


def test_seeds_repeat_and_the_global_generator_is_untouched():
    X, Y = np.random.default_rng(0).standard_normal((2, 2100, 4))
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    GradKCCA().fit(X, Y)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002
    assert_array_equal(fit(X, Y).x_weights_, fit(X, Y).x_weights_)


def test_a_saved_model_ignores_later_changes_of_parameters():
    X, Y = planted()
    model = fit(X, Y, 2, kernel=("rbf", "poly"))
    expected = model.transform_views(X, Y)
    saved = skops.io.dumps(model.set_params(kernel="linear"))
    assert_array_equal(skops.io.loads(saved, trusted=[GradKCCA]).transform_views(X, Y), expected)


def test_dask_input_gives_the_same_model():
    da = pytest.importorskip("dask.array")
    X = np.hstack(planted())
    lazy = da.from_array(X, chunks=(70, 3))
    assert_allclose(fit(lazy, views=2).transform(lazy).compute(), fit(X, views=2).transform(X))


def test_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert fit(*planted(), max_iter=2).n_iter_ == 2


@pytest.mark.parametrize("verbose", [0, 1])
def test_only_verbose_shows_a_bar(verbose, capsys):
    fit(*planted(), verbose=verbose)
    assert ("GradKCCA" in "".join(capsys.readouterr())) == verbose


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"views": 3}, "exactly two views.*PostNonlinearCCA"),
        ({"degree": (1, 2, 3)}, r"degree=\(1, 2, 3\) is not a pair"),
        ({"kernel": ("rbf", "cosine")}, "'kernel' parameter.*cosine"),
        ({"n_nonzero": [0, 2]}, "'n_nonzero' parameter"),
        ({"degree": 2.5}, "'degree' parameter"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(np.hstack(planted(width=3)), **{"views": 2, **settings})


def test_a_gap_is_refused_by_name():
    X, Y = planted()
    Y[4, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in column 2 of y, row 4"):
        fit(X, Y)


def test_a_table_past_the_memory_limit_is_refused_unread():
    with pytest.raises(ValueError, match=r"20000 columns.*limit is 4 GiB.*Select columns"):
        fit(np.broadcast_to(np.nan, (5000, 20_000)), views=2)
