"""Long tables: blocks, threads, memory maps and Dask."""

import threading
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA, stack_views
from sklearn_pnmcca._io.reading import read_table
from sklearn_pnmcca._io.schema import Schema
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import subspace_distance

FIXED = {"views": 2, "hidden_size": 32, "smoothing": 10, "prior": "normal", "shrinkage": 0}


@pytest.fixture(scope="module")
def long_task():
    return make_post_nonlinear(120_000, mixing="reference", random_state=0)


@pytest.fixture(scope="module")
def local(long_task):
    return PostNonlinearCCA(2, **FIXED).fit(long_task.data)


def test_more_rows_give_more_units_and_less_error(long_task, paper, paper_model):
    model = PostNonlinearCCA(2, views=2).fit(long_task.data[long_task.shared[:, 0].argsort()])
    assert model.hidden_size_ > paper_model.hidden_size_
    test = paper.X_test, paper.shared_test
    assert -model.score(*test) < -paper_model.score(*test) / 2


@pytest.mark.slow
def test_a_memory_map_is_never_copied_whole(long_task, tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (2_400_000, 10))
    X.reshape(20, -1, 10)[:] = long_task.data
    PostNonlinearCCA(2, **FIXED).fit(X[:100])  # compiles the kernels
    tracemalloc.start()
    with threadpool_limits(2):
        model = PostNonlinearCCA(2, **FIXED).fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * X.nbytes
    in_memory = PostNonlinearCCA(2, **FIXED).fit(np.array(X, dtype=float))
    assert_allclose(model.components_, in_memory.components_)


def test_threads_follow_threadpoolctl_and_do_not_change_the_result(long_task, local):
    table = read_table(Schema.of([5, 5], long_task.data, None), long_task.data)
    for limit in (1, 2):
        with threadpool_limits(limit):
            used = table.reduce(lambda block: {threading.get_ident()}, set.union)
            model = PostNonlinearCCA(2, **FIXED).fit(long_task.data)
        assert (used == {threading.get_ident()}) == (limit == 1)
        assert len(used) <= limit
        assert_allclose(model.components_, local.components_, rtol=1e-6)


@pytest.mark.parametrize("chunks", [(50_000, 3), ((1, 0, 70_000, 49_999), (10,)), (7000, -1)])
def test_any_chunking_gives_the_local_fit(long_task, local, chunks):
    X = da.from_array(long_task.data, chunks=chunks)
    embedding = PostNonlinearCCA(2, **FIXED).fit(X).transform(X)
    assert isinstance(embedding, da.Array)
    assert_allclose(embedding.compute(), local.transform(long_task.data), atol=1e-4)


def test_transform_reads_no_chunk_until_it_is_computed(long_task, local):
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    X = da.from_array(long_task.data, chunks=(60_000, -1)).map_blocks(read, meta=np.empty((0, 0)))
    embedding = local.transform(X)
    assert not reads
    assert_allclose(embedding[:5].compute(), local.transform(long_task.data[:5]))


def test_a_dask_frame_with_text_gaps_and_a_fault(long_task):
    frame = pd.DataFrame(long_task.data[:30_000]).add_prefix("x").assign(id="text")
    frame.loc[::50, "x1"] = np.nan
    frame.loc[29_000, "x7"] = 1e9
    params = {**FIXED, "views": [slice("x0", "x4"), slice("x5", "x9")]}
    embeddings = []
    for X in (frame, dd.from_pandas(frame, npartitions=4)):
        with pytest.warns(UserWarning, match="row 29000, column 'x7'"):
            embeddings.append(np.asarray(PostNonlinearCCA(2, **params).fit_transform(X)))
    assert subspace_distance(*embeddings) < 1e-4


@pytest.mark.parametrize("estimator", [PostNonlinearCCA, GradKCCA])
def test_dask_views_given_as_x_and_y(table, estimator):
    X, y = da.from_array(table[:, :4], 70), da.from_array(table[:, 4:], 45)
    expected = estimator(random_state=0).fit(table[:, :4], table[:, 4:])
    model = estimator(random_state=0).fit(X, y)
    assert_allclose(model.correlations(X, y), expected.correlations_)
    assert_array_equal(stack_views([X, y])[0].compute(), table)


def test_infinity_in_a_chunk_is_named(long_task):
    X = long_task.data.copy()
    X[100_000, 3] = np.inf
    with pytest.raises(ValueError, match="column 3 of X, row 100000"):
        PostNonlinearCCA(2, **FIXED).fit(da.from_array(X, chunks=(30_000, 4)))


@pytest.mark.slow
def test_worker_processes(long_task, local, paper):
    options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        X = da.from_array(long_task.data, chunks=(10_000, -1))
        embedding = PostNonlinearCCA(2, **FIXED).fit(X).transform(X).compute()
        search = GridSearchCV(PostNonlinearCCA(2, **FIXED), {"hidden_size": [4, 32]}, cv=2)
        with joblib.parallel_config("dask", n_jobs=2):
            search.fit(paper.X)
    assert subspace_distance(local.transform(long_task.data), embedding) < 1e-4
    assert search.best_params_ == {"hidden_size": 32}


def test_a_dask_series_as_a_view(table):
    frame = pd.DataFrame(table).add_prefix("x")
    lazy, names = dd.from_pandas(frame, npartitions=3), ["x0", "x1", "x2"]
    fits = [PostNonlinearCCA().fit(each[names], each.x5) for each in (frame, lazy)]
    assert_allclose(fits[1].correlations_, fits[0].correlations_)
