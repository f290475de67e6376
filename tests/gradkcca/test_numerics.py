"""Gradients, projections, starts and the kernel CCA baseline, each against an oracle."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import eigh
from scipy.optimize import minimize
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from sklearn_pnmcca import GradKCCA
from sklearn_pnmcca._gradkcca import preimage, starts
from sklearn_pnmcca._gradkcca.cross_validation import validate
from sklearn_pnmcca._gradkcca.domains import (
    Polar,
    Sphere,
    keep_largest,
    make_domain,
    project_l1,
    project_l2,
    whiten,
)
from sklearn_pnmcca._gradkcca.kernels import Polynomial, RadialBasis
from sklearn_pnmcca._gradkcca.objective import View, correlation
from sklearn_pnmcca._gradkcca.projection import fit_scaling

# Not gamma=0.5 or coef0=1, at which a dropped factor would pass.
KERNELS = [Polynomial(1, 0.0), Polynomial(2, 0.0), Polynomial(3, 0.7), RadialBasis(0.3)]


def plain_kernel(kernel, rows, point):
    rows = torch.as_tensor(rows)
    if isinstance(kernel, RadialBasis):
        return torch.exp(-kernel.gamma * ((rows - point) ** 2).sum(axis=1))
    return (rows @ point + kernel.coef0) ** kernel.degree


def make_view(rows, kernel):
    return View(rows, kernel, make_domain(kernel, rows.shape[1], "l2", None, None))


def standardised(rows):
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


@pytest.mark.parametrize("first", KERNELS, ids=str)
@pytest.mark.parametrize("second", KERNELS, ids=str)
def test_correlation_and_gradients_match_autograd(first, second):
    rng = np.random.default_rng(0)
    views = [make_view(rng.normal(size=(40, n)), kernel) for n, kernel in ((3, first), (4, second))]
    points = [rng.normal(size=(6, 3)), rng.normal(size=(6, 4))]
    values, gradients = correlation(views, points)
    for start in range(6):
        leaves = [torch.tensor(each[start], requires_grad=True) for each in points]
        scores = [plain_kernel(v.kernel, v.rows, u) for v, u in zip(views, leaves, strict=True)]
        expected = torch.corrcoef(torch.stack(scores))[0, 1].abs()
        expected.backward()
        assert_allclose(values[start], expected.item(), atol=1e-12)
        for gradient, leaf in zip(gradients, leaves, strict=True):
            assert_allclose(gradient[start], leaf.grad, atol=1e-11)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_the_ridge_and_its_gradient_match_autograd(kernel):
    rng = np.random.default_rng(6)
    weights, shrinkages = rng.uniform(0.2, 2, 40), (0.3, 2.0)
    tables = [rows - np.average(rows, 0, weights) for rows in rng.normal(size=(2, 40, 3))]
    views = [
        View(x, kernel, Sphere(None), weights, s) for x, s in zip(tables, shrinkages, strict=True)
    ]
    points = rng.normal(size=(2, 1, 3))
    values, gradients = correlation(views, points)
    leaves, aweights = torch.tensor(points[:, 0], requires_grad=True), torch.tensor(weights)
    scores = [plain_kernel(kernel, x, u) for x, u in zip(tables, leaves, strict=True)]
    covariance = torch.cov(torch.stack(scores), aweights=aweights)
    expected = covariance[0, 1].abs() / covariance.diag().prod().sqrt()
    for x, u, s in zip(tables, leaves, shrinkages, strict=True):
        variance = torch.cov(torch.tensor(x) @ u, correction=0, aweights=aweights)
        expected = expected * ((1 + s) * variance / (variance + s * u @ u)).sqrt()
    expected.backward()
    assert_allclose(values, expected.item(), atol=1e-12)
    assert_allclose(np.vstack(gradients), leaves.grad, atol=1e-11)


def test_the_criterions_standard_error_is_the_spread_over_samples():
    rng, differences, errors = np.random.default_rng(7), [], []
    for _ in range(300):
        shared, noise = rng.normal(size=(1, 200)), rng.normal(size=(2, 2, 1, 200))
        first, second = (validate([shared + 0.3 * e], np.ones(200), np.arange(200)) for e in noise)
        differences.append(first.loss - second.loss)
        errors.append(np.linalg.norm(first.influence - second.influence))
    assert_allclose(np.mean(errors), np.std(differences), rtol=0.15)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_preimage_objective_and_gradient_match_autograd(kernel):
    rng = np.random.default_rng(1)
    rows, dual, point = rng.normal(size=(30, 3)), rng.normal(size=30), rng.normal(size=(1, 3))
    value, (gradient,) = preimage.alignment(make_view(rows, kernel), dual, [point])
    leaf = torch.tensor(point[0], requires_grad=True)
    own = plain_kernel(kernel, leaf[None], leaf)[0]
    expected = ((torch.tensor(dual) @ plain_kernel(kernel, rows, leaf)).abs() / own.sqrt()).log()
    expected.backward()
    assert_allclose(value, expected.item(), atol=1e-12)
    assert_allclose(gradient[0], leaf.grad, atol=1e-11)


@pytest.mark.parametrize("inner", [Sphere(None), Polar(None, 0.7)], ids=str)
def test_gradient_in_whitened_coordinates_matches_central_differences(inner):
    rng = np.random.default_rng(2)
    rows = standardised(rng.normal(size=(50, 3)) @ rng.normal(size=(3, 3)))
    kernel = Polynomial(2, getattr(inner, "coef0", 0.0))
    views, domain = [make_view(rows, kernel), make_view(rows**3, kernel)], whiten(inner, rows)
    u, v = rng.normal(size=(2, 1, 3))

    def at(coordinates):
        return correlation(views, [domain.to_points(domain.project(coordinates)), v])

    position = domain.project(domain.from_points(u))
    assert_allclose(at(position)[0], correlation(views, [u, v])[0])
    moves = 1e-6 * np.eye(position.shape[1])
    expected = [(at(position + move)[0] - at(position - move)[0])[0] / 2e-6 for move in moves]
    assert_allclose(domain.pull_back(position, at(position)[1][0])[0], expected, atol=1e-7)


@pytest.mark.parametrize(("norm", "order"), [("l1", 1), ("l2", 2)])
def test_a_polynomial_in_a_ball_ends_where_a_general_solver_cannot_improve(norm, order):
    X, Y = map(standardised, np.random.default_rng(0).normal(size=(2, 200, 3)))
    Y = standardised(Y + 3 * (X[:, :1] + X[:, 1:2] + 0.5) ** 2)
    model = GradKCCA(
        degree=(2, 1), norm=norm, radius=0.8, shrinkage=0, tol=1e-12, random_state=0
    ).fit(X, Y)
    solution = minimize(
        lambda both: -abs(np.corrcoef((X @ both[:3] + 1) ** 2, Y @ both[3:])[0, 1]),
        np.r_[model.x_weights_[:, 0], model.y_weights_[:, 0]],
        constraints={"type": "ineq", "fun": lambda both: 0.8 - np.linalg.norm(both[:3], order)},
        tol=1e-10,
    )
    assert_allclose(np.linalg.norm(model.x_weights_[:, 0], order), 0.8)
    assert_allclose(model.correlations_[0], -solution.fun, atol=1e-7)


@pytest.mark.parametrize("radius", [0.3, 2.0, 50.0])
@pytest.mark.parametrize(("project", "order"), [(project_l1, 1), (project_l2, 2)])
def test_projections_match_a_general_solver(project, order, radius):
    points = np.random.default_rng(3).normal(size=(4, 6))
    for point, projected in zip(points, project(points, radius), strict=True):
        # The nearest point keeps the signs, and in the sizes the problem is smooth.
        sizes = minimize(
            lambda sizes, target: ((sizes - target) ** 2).sum() / 2,
            np.zeros(6),
            args=(np.abs(point),),
            jac=lambda sizes, target: sizes - target,
            bounds=[(0, None)] * 6,
            constraints={"type": "ineq", "fun": lambda x: radius**order - (x**order).sum()},
            method="SLSQP",
            tol=1e-13,
        ).x
        assert_allclose(projected, np.sign(point) * sizes, atol=1e-6)


def test_l1_projection_keeps_its_radius_after_a_huge_step():
    assert_allclose(project_l1(np.array([[1e18, -3e18, 2.0]]), 0.5), [[0, -0.5, 0]])


def test_keep_largest_keeps_exactly_that_many_among_ties():
    kept = keep_largest(np.array([[1.0, -4, 2, 0], [1, 1, 1, 1]]), 2)
    assert_array_equal(kept[0], [0, -4, 2, 0])
    assert kept[1].sum() == 2


@pytest.mark.parametrize("cells", [1, 10**6])
def test_screening_finds_the_best_pairs_of_axes(cells, monkeypatch):
    monkeypatch.setattr("sklearn_pnmcca._math.linalg.SLAB_CELLS", cells)
    X, Y = np.random.default_rng(4).normal(size=(2, 60, 5))
    u, v = starts.screened_starts(
        [make_view(X, Polynomial(3, 0.7)), make_view(Y, RadialBasis(0.3))], 4
    )
    axes = np.vstack([np.eye(5), -np.eye(5)])
    first = polynomial_kernel(0.7 * axes, X, degree=3, gamma=1, coef0=0.7)
    table = np.corrcoef(first, rbf_kernel(axes / (4 * 0.3), Y, gamma=0.3))[:10, 10:]
    rows, columns = np.divmod(np.argsort(-np.abs(table).ravel())[:4], 10)
    assert_allclose(u, 0.7 * axes[rows])
    assert_allclose(v, axes[columns] / (4 * 0.3))


def test_kernel_cca_matches_ridge_cca_on_explicit_features():
    rng = np.random.default_rng(5)
    X, Y = rng.normal(size=(2, 80, 3))
    Y[:, 0] += X[:, 0] * X[:, 1]
    features = [np.einsum("ni,nj->nij", X, X).reshape(80, 9), Y]  # those of (x·u)² and y·v
    centred = np.hstack(features) - np.hstack(features).mean(axis=0)
    between, within = centred.T @ centred, np.zeros((12, 12))
    for span in (slice(9), slice(9, 12)):
        block = between[span, span]
        within[span, span] = block + 1e-3 * np.trace(block) * np.eye(len(block))
        between[span, span] = 0
    weights = eigh(between, within)[1][:, -1]
    grams = [(X @ X.T) ** 2, Y @ Y.T]
    expected = centred[:, :9] @ weights[:9], centred[:, 9:] @ weights[9:]
    for gram, dual, scores in zip(grams, preimage.kernel_cca(grams), expected, strict=True):
        assert abs(np.corrcoef(gram @ dual, scores)[0, 1]) > 1 - 1e-10


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("settings", "kernel"),
    [
        ({"kernel": "linear"}, Polynomial(1, 0.0)),
        ({}, Polynomial(2, 1.0)),
        ({"degree": 3, "coef0": 0}, Polynomial(3, 0.0)),
        ({"kernel": "rbf", "gamma": 0.2}, RadialBasis(0.2)),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_started_at_the_preimage_it_does_at_least_as_well(settings, kernel, seed):
    X, Y = np.random.default_rng(seed).normal(size=(2, 150, 4))
    Y[:, 0] = 0.5 * Y[:, 0] + X[:, 0] + (X[:, 0] + X[:, 1]) ** 2
    # Scaled to the bit as the estimator does, or the pre-images would differ by rounding.
    views = [make_view(fit_scaling(rows, np.ones(4, bool), None)[1], kernel) for rows in (X, Y)]
    scores = [
        plain_kernel(kernel, view.rows, torch.tensor(point[0]))
        for view, point in zip(views, preimage.preimages(views), strict=True)
    ]
    at_preimage = abs(np.corrcoef(*scores)[0, 1])
    one_step, whole = (
        GradKCCA(
            init="preimage", max_iter=max_iter, **{"kernel": "poly", "shrinkage": 0} | settings
        )
        .fit(X, Y)
        .correlations_[0]
        for max_iter in (1, 200)
    )
    assert at_preimage - 1e-12 <= one_step <= whole + 1e-12
    assert one_step < at_preimage + 0.05  # so it did start there
    assert whole > at_preimage
