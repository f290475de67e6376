import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles

from sklearn_pnmcca import metrics


@pytest.fixture
def columns():
    return np.random.default_rng(0).normal(size=(50, 6))


def test_distance_is_the_sine_of_the_largest_angle(columns):
    truth, estimate = columns[:, :2] + 5, columns[:, :2] + 0.3 * columns[:, 2:4]
    angles = subspace_angles(truth - truth.mean(axis=0), estimate - estimate.mean(axis=0))
    assert metrics.subspace_distance(truth, estimate) == pytest.approx(np.sin(angles.max()))


def test_distance_ignores_affine_maps_and_extra_true_dimensions(columns):
    estimate = columns[:, :2] @ [[1e9, 1e-9], [-2e9, 1e-9]] + [3, 0]
    assert metrics.subspace_distance(columns[:, :3], estimate) < 1e-12


@pytest.mark.parametrize("second", [lambda first: 2 * first, lambda first: 0 * first + 0.1])
def test_lost_rank_is_the_worst_distance(columns, second):
    estimate = np.c_[columns[:, 0], second(columns[:, 0])]
    assert metrics.subspace_distance(columns[:, :2], estimate) == 1


def test_distance_refuses_too_few_rows(columns):
    with pytest.raises(ValueError, match="at least 4 rows"):
        metrics.subspace_distance(columns[:3, :2], columns[:3, 2:4])


def test_clustering_accuracy_matches_one_to_one():
    # A vote per cluster would give both large clusters to "a", and 6 of 7.
    assert metrics.clustering_accuracy(list("aaaaaab"), [0, 0, 0, 1, 1, 1, 1]) == 4 / 7


def test_leakage_is_the_norm_of_the_planted_private_block(columns):
    shared, private = columns[:, :2], columns[:, 2:5] + 1
    embedding = 7 + shared @ [[1, 2], [3, 4]] + private @ [[0.3, 0], [0, 0.4], [0, 0]]
    assert metrics.private_leakage(embedding, shared, private) == pytest.approx(0.5)


def test_nonlinearity_residual(columns):
    z = columns[:, :3]
    learned = np.c_[3 - 2 * z[:, 0], z[:, 1] ** 3, np.ones(50)]
    bent = np.sqrt(1 - np.corrcoef(z[:, 1], z[:, 1] ** 3)[0, 1] ** 2)
    assert_allclose(metrics.nonlinearity_residual(learned, z), [0, bent, 1], atol=1e-12)
