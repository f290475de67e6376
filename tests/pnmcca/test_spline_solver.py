import numpy as np
import pytest
import scipy.linalg
import torch
from numpy.testing import assert_allclose

from sklearn_pnmcca._input.marginals import Marginal
from sklearn_pnmcca._pnmcca.spline import matrix_free
from sklearn_pnmcca._pnmcca.spline.curves import SplineLayer
from sklearn_pnmcca._pnmcca.spline.design import Design
from sklearn_pnmcca._pnmcca.spline.linear import LinearProblem
from sklearn_pnmcca._pnmcca.spline.moments import measure
from sklearn_pnmcca._pnmcca.spline.placement import Placement
from sklearn_pnmcca._pnmcca.spline.solver import is_stuck
from sklearn_pnmcca._pnmcca.spline.task import Settings, Task
from sklearn_pnmcca.datasets import make_post_nonlinear

CPU = torch.device("cpu")
SETTINGS = Settings(size=6, prior="normal", smoothing=20.0, shrinkage=0.05)


def make_task(X, widths, n_components=2):
    return Task(Placement([Marginal.of(column) for column in X.T]), widths, n_components, CPU)


def both_paths(task, X, size):
    basis = task.placement.basis(size)
    rows = matrix_free.RowRamps(Design(basis, X, CPU), task.widths)
    return task.dense_ramps(measure(basis, X, CPU), size), rows


def pencil(covariance, widths, shrinkage):
    ridged = covariance + shrinkage * covariance.diagonal().diag()
    within = ridged * torch.block_diag(*(torch.ones(width, width) for width in widths))
    return len(widths) * within - ridged, within


@pytest.mark.parametrize(("n_rows", "widths"), [(150, [3, 4]), (150, [3, 2, 4]), (20, [30, 8])])
def test_loss_and_gradient_match_autograd(n_rows, widths):
    X = make_post_nonlinear(n_rows, n_features=widths, noise=0.2, random_state=0).data
    task = make_task(X, widths)
    prior = task.prior(SETTINGS)
    start = prior + 0.3 * torch.tensor(np.random.default_rng(0).normal(size=prior.shape))
    start[0, -1] += 3  # a spike, so that its charge is in play

    layer = SplineLayer(task.placement.basis(6), start.numpy())
    laplacian, within = pencil(layer(torch.tensor(X)).T.cov(), widths, SETTINGS.shrinkage)
    whitener = torch.linalg.inv(torch.linalg.cholesky(within))
    errors = torch.linalg.eigvalsh(whitener @ laplacian @ whitener.T)[:2]
    roughness = (layer.log_heights - prior).diff().square().sum()
    paths = both_paths(task, X, 6)
    spikes = task.objective(paths[0], SETTINGS).penalty.at(layer.log_heights).excess
    assert spikes.max() > 0
    loss = errors.log().sum() + 20 / n_rows * 6 / 48 * roughness + spikes.square().sum()
    loss.backward()

    for ramps in paths:
        objective = task.objective(ramps, SETTINGS)
        point = objective.at(start)
        assert point.loss == pytest.approx(loss.item(), abs=1e-7)
        assert_allclose(2 * objective.gradient(point), layer.log_heights.grad, atol=1e-7)


@pytest.mark.parametrize("widths", [[3, 4], [3, 2, 4]])
def test_both_paths_take_the_same_step(monkeypatch, widths):
    monkeypatch.setattr(matrix_free, "RESIDUAL_REDUCTION", 1e-10)
    X = make_post_nonlinear(150, n_features=widths, noise=0.2, random_state=0).data
    task, steps = make_task(X, widths), []
    for ramps in both_paths(task, X, 6):
        objective = task.objective(ramps, SETTINGS)
        point = objective.at(objective.prior + torch.tensor([0, 0, 0, 0, 0, 3]))
        steps.append(objective.step_solver(point)(objective.gradient(point), 0.01))
    assert steps[0].abs().max() > 0.1
    assert_allclose(*steps, atol=1e-6)


@pytest.mark.parametrize("widths", [[3, 4], [40, 30], [30, 90], [20, 90, 15]])
def test_the_linear_problem_matches_a_general_eigensolver(widths):
    columns = torch.tensor(np.random.default_rng(0).normal(size=(sum(widths), 80)))
    columns = (columns - columns.mean(1, keepdim=True)) / 80**0.5
    problem = LinearProblem.from_columns(columns, torch.ones(len(columns)), widths)
    solution = problem.solve(3, 0.2)
    errors, weights = scipy.linalg.eigh(*pencil(columns @ columns.T, widths, 0.2))
    assert_allclose(solution.errors, errors[:3], atol=1e-8)
    assert_allclose(solution.weights.abs(), np.abs(weights[:, :3]), atol=1e-6)


def test_the_solver_reaches_a_stationary_point_in_few_steps(paper):
    task, settings = make_task(paper.X, [5, 5]), Settings(24, "normal", 10.0, 0.0)
    for ramps in both_paths(task, paper.X, 24):
        descent = task.descent(ramps, settings, task.prior(settings), tol=1e-7)
        initial = descent.objective.gradient(descent.point).norm()
        point = descent.run(40)
        assert descent.has_converged
        assert descent.objective.gradient(point).norm() < 0.02 * initial


def test_restarts_escape_a_stuck_fit():
    X = make_post_nonlinear(2000, random_state=66).data[:1000]
    task, settings = make_task(X, [5, 5]), Settings(48, "normal", 10.0, 0.0)
    ramps, start = task.ramps(X, 48), task.prior(settings.but(prior="linear"))
    assert is_stuck(task.descent(ramps, settings, start, 1e-3).run(100))
    escaped = task.descent(ramps, settings, start, 1e-3, n_restarts=3).run(100)
    assert escaped.solution.errors.max() < 1e-3
