import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import fetch_openml
from sklearn.utils import Bunch

from sklearn_pnmcca.datasets import _digits, fetch_multiview_digits, make_post_nonlinear


def test_the_default_is_the_papers_task():
    task = make_post_nonlinear(200_000, mixing="reference", random_state=0)
    rng = np.random.RandomState(7)
    first, second = rng.randn(5, 5) * [[1], [2], [1], [2], [1]], rng.randn(5, 5)
    assert_allclose(task.mixed[:, :5], np.c_[task.shared, task.private[0]] @ first.T)
    assert_allclose(task.mixed[:, 5:], np.c_[task.shared, task.private[1]] @ second.T)
    assert_allclose(task.shared[:, 1], task.shared[:, 0] ** 2)
    moments = [(part.mean(), part.std()) for part in task.private]
    assert_allclose(moments, [(-0.5, 1), (0.8, 1.5)], atol=0.02)
    z = task.mixed
    assert_allclose(task.data[:, 0], 3 / (1 + np.exp(-z[:, 0])) + 0.1 * z[:, 0])
    assert_allclose(task.data[:, 7], 0.1 * z[:, 7] ** 3 + z[:, 7])


def test_sizes_distortions_and_noise():
    task = make_post_nonlinear(
        5000,
        n_features=[2, 3, 4],
        n_shared=1,
        n_private=0,
        distortions=[np.exp],
        noise=0.1,
        random_state=0,
    )
    assert task.views == [2, 3, 4]
    assert_allclose(task.data, np.exp(task.mixed))
    noise = task.mixed - task.shared @ np.vstack(task.mixing).T
    assert noise.std() == pytest.approx(0.1, rel=0.05)


def test_the_seed_sets_the_mixing():
    first, again, other = (make_post_nonlinear(5, random_state=seed) for seed in (0, 0, 1))
    assert_array_equal(first.data, again.data)
    assert not np.allclose(first.mixing, other.mixing)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mixing": "reference", "n_features": 6}, "shapes"),
        ({"n_views": 3, "n_features": [4, 4]}, "2 entries, but there are 3 views"),
        ({"distortions": "wavy"}, "distortions must be"),
        ({"noise": -1}, "noise"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        make_post_nonlinear(**options)


def stand_in(shuffled_id=None):
    def fetch(**arguments):
        inspect.signature(fetch_openml).bind(**arguments)
        assert arguments["data_home"] == "somewhere"
        data_id = arguments["data_id"]
        target = np.arange(1, 11).astype(str).astype(object)
        data = np.full((10, {14: 76, 16: 64, 22: 47}[data_id]), float(data_id))
        return Bunch(data=data, target=target[::-1] if data_id == shuffled_id else target)

    return fetch


def test_digits_are_stacked_in_the_papers_order(monkeypatch):
    monkeypatch.setattr(_digits, "fetch_openml", stand_in())
    digits = fetch_multiview_digits(data_home="somewhere")
    assert digits.views == [76, 64, 47]
    assert_array_equal(digits.data[0], np.repeat([14, 16, 22], digits.views))
    assert_array_equal(digits.target, range(10))


def test_digits_whose_rows_do_not_line_up(monkeypatch):
    monkeypatch.setattr(_digits, "fetch_openml", stand_in(shuffled_id=16))
    with pytest.raises(ValueError, match="do not line up"):
        fetch_multiview_digits(data_home="somewhere")
