import numpy as np
import pytest
import scipy.linalg
import torch
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from sklearn_pnmcca._curves.spline import matrix_free
from sklearn_pnmcca._curves.spline.design import Design
from sklearn_pnmcca._curves.spline.knots import KnotGrid
from sklearn_pnmcca._curves.spline.moments import measure
from sklearn_pnmcca._curves.spline.problem import Settings, SplineProblem
from sklearn_pnmcca._curves.spline.solver import is_stuck
from sklearn_pnmcca._curves.spline.training import SplineLayer
from sklearn_pnmcca._data.covariates import CovariateBasis
from sklearn_pnmcca._data.marginals import Marginal
from sklearn_pnmcca._io.rows import Rows
from sklearn_pnmcca._math.cca import LinearCCA
from sklearn_pnmcca._math.sharing import Sharing
from sklearn_pnmcca._utils.plan import Plan
from sklearn_pnmcca.datasets import make_post_nonlinear

CPU = torch.device("cpu")
SETTINGS = Settings(size=6, prior="normal", smoothing=20.0, shrinkage=0.05)
# Two largest sets of views, which hold two components and one; the last view takes no part.
UNEVEN = [[1, 1, 0], [1, 1, 0], [1, 0, 1], [0, 0, 1], [0, 0, 0]]


def make_problem(X, widths, mask=None):
    mask = np.ones((len(widths), 2)) if mask is None else mask
    return SplineProblem(
        KnotGrid([Marginal.of(column) for column in X.T]),
        widths,
        Sharing.given(np.array(mask, dtype=bool)),
        CPU,
        Plan(*X.shape),
        np.zeros(sum(widths), bool),
    )


def both_paths(problem, X, size, weights=None, covariates=None):
    basis, rows = problem.grid.basis(size), Rows.of(X, weights)._replace(basis=covariates)
    free = matrix_free.MatrixFreeCovariance(Design(basis, X), rows, problem.widths, problem.plan)
    return problem.dense_covariance(measure(basis, rows, CPU), size), free


def test_both_paths_regress_covariates_out_and_weigh_as_repeated_rows():
    rng = np.random.default_rng(0)
    X, counts = rng.lognormal(size=(80, 5)), rng.integers(1, 4, 80)
    smooth = np.c_[np.ones(80), X[:, :2] + rng.normal(size=(80, 2))]
    levels = np.eye(8).repeat(10, 0)
    covariates = np.c_[smooth, levels]
    problem, heights = make_problem(X, [3, 2]), rng.uniform(1, 2, (5, 6))
    curves = problem.grid.basis(6).evaluate(heights, X).repeat(counts, axis=0)
    repeated = covariates.repeat(counts, axis=0)
    effects = np.linalg.lstsq(repeated, curves - curves.mean(axis=0))[0]
    expected = np.cov((curves - repeated @ effects).T, bias=True)
    for covariance in both_paths(
        problem, X, 6, 0.1 * counts, CovariateBasis(smooth, csr_array(levels))
    ):
        columns = covariance.columns(heights)
        found = (columns * heights).sum(2) if columns.ndim == 3 else columns @ columns.T
        assert_allclose(found, expected, atol=1e-10)


def pencil(covariance, widths, shrinkage):
    ridged = covariance + shrinkage * covariance.diagonal().diag()
    within = ridged * torch.block_diag(*(torch.ones(width, width) for width in widths))
    return len(widths) * within - ridged, within


def negentropy(log_heights, covariance):
    means = torch.tensor(covariance.means)
    above = torch.tensor(np.pad(covariance.means, ((0, 0), (1, 1)), constant_values=(1, 0)))
    under = above[:, :-2] - above[:, 2:]
    spread = (log_heights.exp() * (means * (1 - means)).sqrt()).sum(1)
    return spread.log() - (under * log_heights).sum(1) / under.sum(1)


@pytest.mark.parametrize(
    ("n_rows", "widths"), [(150, [3, 4]), (150, [3, 2, 4]), (20, [30, 8]), (150, [3, 2, 4, 2, 3])]
)
def test_loss_and_gradient_match_autograd(n_rows, widths):
    X = make_post_nonlinear(n_rows, n_features=widths, noise=0.2, random_state=0).data
    problem = make_problem(X, widths, UNEVEN if len(widths) == 5 else None)
    sets = {(0, 1, 2): 2, (2, 3): 1} if len(widths) == 5 else {tuple(range(len(widths))): 2}
    prior = problem.prior(SETTINGS)
    start = prior + 0.3 * np.random.default_rng(0).normal(size=prior.shape)
    start[0, -1] += 3  # a spike, so that its charge is in play

    layer = SplineLayer(problem.grid.basis(6), start)
    by_view, eigenvalues = layer(torch.tensor(X)).split(widths, dim=1), []
    for views, count in sets.items():
        covariance = torch.hstack([by_view[each] for each in views]).T.cov()
        laplacian, within = pencil(covariance, [widths[a] for a in views], SETTINGS.shrinkage)
        whitener = torch.linalg.inv(torch.linalg.cholesky(within))
        eigenvalues.append(torch.linalg.eigvalsh(whitener @ laplacian @ whitener.T)[:count])
    eigenvalues = torch.cat(eigenvalues)
    roughness = (layer.log_heights - torch.tensor(prior)).diff().square().sum()
    paths = both_paths(problem, X, 6)
    excess = negentropy(layer.log_heights, paths[0]) - negentropy(torch.tensor(prior), paths[0])
    spikes = 20**0.5 * excess.clamp(min=0)
    assert spikes.max() > 0
    loss = eigenvalues.log().sum() + 20 / n_rows * 6 / 48 * roughness + spikes.square().sum()
    loss.backward()

    for covariance in paths:
        objective = problem.objective(covariance, SETTINGS)
        iterate = objective.at(start)
        assert iterate.loss == pytest.approx(loss.item(), abs=1e-7)
        assert_allclose(2 * objective.gradient(iterate), layer.log_heights.grad, atol=1e-7)


@pytest.mark.parametrize("widths", [[3, 4], [3, 2, 4], [3, 2, 4, 2, 3]])
def test_both_paths_take_the_same_step(monkeypatch, widths):
    monkeypatch.setattr(matrix_free, "RESIDUAL_REDUCTION", 1e-10)
    X = make_post_nonlinear(150, n_features=widths, noise=0.2, random_state=0).data
    problem, steps = make_problem(X, widths, UNEVEN if len(widths) == 5 else None), []
    for covariance in both_paths(problem, X, 6):
        objective = problem.objective(covariance, SETTINGS)
        iterate = objective.at(objective.prior + 3 * np.eye(6)[-1])
        steps.append(objective.step_solver(iterate)(objective.gradient(iterate), 0.01))
    assert np.abs(steps[0]).max() > 0.1
    assert_allclose(*steps, atol=1e-6)


def test_weights_equal_repeated_rows(monkeypatch, table):
    monkeypatch.setattr(matrix_free, "RESIDUAL_REDUCTION", 1e-10)
    problem, counts, found = make_problem(table, [4, 3]), np.arange(200) % 4, []
    repeated = both_paths(problem, table.repeat(counts, axis=0), 6)[0]
    for covariance in repeated, *both_paths(problem, table, 6, counts / 7):
        objective = problem.objective(covariance, SETTINGS.but(smoothing=0))
        iterate = objective.at(objective.prior)
        step = objective.step_solver(iterate)(objective.gradient(iterate), 0.01)
        found.append(np.r_[iterate.loss, step.ravel()])
    assert_allclose(found[1:], [found[0]] * 2, atol=1e-6)


@pytest.mark.parametrize("widths", [[3, 4], [40, 30], [30, 90], [20, 90, 15]])
def test_the_linear_problem_matches_a_general_eigensolver(widths):
    columns = torch.tensor(np.random.default_rng(0).normal(size=(sum(widths), 80)))
    columns = (columns - columns.mean(1, keepdim=True)) / 80**0.5
    problem = LinearCCA.from_columns(columns.numpy(), 1.0, widths, 2, Plan(80, len(columns)))
    solution = problem.solve(3, 0.2)
    eigenvalues, weights = scipy.linalg.eigh(*pencil(columns @ columns.T, widths, 0.2))
    assert_allclose(solution.eigenvalues, eigenvalues[:3], atol=1e-8)
    assert_allclose(np.abs(solution.weights), np.abs(weights[:, :3]), atol=1e-6)


def test_the_solver_reaches_a_stationary_point_in_few_steps(paper):
    problem, settings = make_problem(paper.X, [5, 5]), Settings(24, "normal", 10.0, 0.0)
    for covariance in both_paths(problem, paper.X, 24):
        solver = problem.solver(covariance, settings, problem.prior(settings), tol=1e-7)
        initial = np.linalg.norm(solver.objective.gradient(solver.iterate))
        iterate = solver.run(40)
        assert solver.has_converged
        assert np.linalg.norm(solver.objective.gradient(iterate)) < 0.02 * initial


def test_restarts_escape_a_stuck_fit():
    X = make_post_nonlinear(2000, random_state=66).data[:1000]
    problem, settings = make_problem(X, [5, 5]), Settings(48, "normal", 10.0, 0.0)
    covariance = problem.basis_covariance(Rows.of(X), 48)
    start = problem.prior(settings.but(prior="linear"))
    assert is_stuck(problem.solver(covariance, settings, start, 1e-3).run(100))
    escaped = problem.solver(covariance, settings, start, 1e-3, n_restarts=3).run(100)
    assert escaped.eigenvalues.max() < 1e-3
