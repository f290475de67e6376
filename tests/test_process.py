"""A fit works in any process, and leaves it as it was."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import dask.array as da
import pytest
import torch
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import sklearn_pnmcca
from sklearn_pnmcca._utils.runtime import single_threaded

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_a_fit_leaves_the_thread_limits(make_model, table):
    make_model().fit(table)
    before = threadpool_info(), torch.get_num_threads()
    make_model().fit(da.from_array(table, (50, -1)))
    assert (threadpool_info(), torch.get_num_threads()) == before


def test_threads_that_overlap_leave_the_limits():
    entered, may_leave = threading.Event(), threading.Event()

    def second():
        with single_threaded():
            entered.set()
            may_leave.wait()

    before, thread = threadpool_info(), threading.Thread(target=second)
    with single_threaded():
        thread.start()
        entered.wait()
    may_leave.set()
    thread.join()
    assert threadpool_info() == before


@pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)
def test_another_default_device(make_model, table):
    expected = make_model().fit(table).predict_view(table, 0)
    torch.set_default_device("meta")
    try:
        model = make_model().fit(table)
        found, module = model.predict_view(table, 0), model.module_
    finally:
        torch.set_default_device(None)
    assert_array_equal(found, expected)
    assert module.weights.device.type == "cpu"


@pytest.mark.slow
def test_an_installation_where_nothing_can_be_written(tmp_path):
    """A file in the place of each cache folder stops even root from writing there."""
    package = tmp_path / "sklearn_pnmcca"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(sklearn_pnmcca.__file__).parent, package, ignore=ignore)
    for path in [each.parent / "__pycache__" for each in package.rglob("__init__.py")]:
        path.touch()
    home = str(package / "__pycache__")
    environment = {**os.environ, "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    program = (
        "import numpy, sklearn_pnmcca as package;"
        f"assert package.__file__.startswith({str(package)!r});"
        "rows = numpy.random.default_rng(0).random((50, 2));"
        "model = package.PostNonlinearCCA(1, smoothing=numpy.inf);"
        "assert model.fit(rows, rows).correlations_ > 0.99"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path, env=environment)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="torch has no MKL")
def test_the_limit_holds_a_count_that_was_set_through_torch():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with single_threaded():
            assert "mkl_get_max_threads() : 1" in torch.__config__.parallel_info()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
