"""Fits on two local Dask workers: beside a local fit, past their memory, and losing a worker."""

import logging
import os
import signal
import threading
import time
from functools import partial

import dask
import dask.array as da
import joblib
import numpy as np
from _common import show, split_task, timed
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.metrics import subspace_distance

CHUNK_ROWS = 250_000
WORKER_GIB = 1
LONG_ROWS = 30_000_000


def make_chunk(seed):
    return make_post_nonlinear(CHUNK_ROWS, mixing="reference", random_state=seed).data


def lazy_table(n_rows):
    chunks = (dask.delayed(make_chunk)(1 + seed) for seed in range(n_rows // CHUNK_ROWS))
    return da.concatenate([da.from_delayed(chunk, (CHUNK_ROWS, 10), float) for chunk in chunks])


def stop_a_worker(client, cluster, delay):
    time.sleep(delay)
    while not any(client.processing().values()):  # strike while there is work to lose
        time.sleep(0.01)
    os.kill(next(iter(cluster.workers.values())).pid, signal.SIGKILL)


def main():
    train, test = split_task(1000, 0)

    def fit(name, X, reference=None):
        seconds, model = timed(partial(PostNonlinearCCA(2, views=2).fit, X))
        embedding = model.transform(test.data)
        apart = None if reference is None else subspace_distance(reference, embedding)
        distance = subspace_distance(test.shared, embedding)
        rows.append([name, f"{len(X):,}", X.nbytes / 2**30, round(seconds, 1), distance, apart])
        print(f"{name}: {seconds:.1f} s", flush=True)
        return embedding

    rows = []
    options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    limits = {"memory_limit": f"{WORKER_GIB}GiB", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, silence_logs=logging.CRITICAL, **options, **limits) as cluster,
        Client(cluster) as client,
    ):
        PostNonlinearCCA(2, views=2).fit(lazy_table(2 * CHUNK_ROWS))  # the workers import torch
        short, long = lazy_table(1_000_000), lazy_table(LONG_ROWS)
        fit("Dask", short, fit("Local", np.asarray(short)))
        undisturbed = fit("Dask, past the workers' memory", long)
        stopper = threading.Thread(target=stop_a_worker, args=(client, cluster, rows[-1][3] / 2))
        stopper.start()
        fit("... and one worker killed half-way", long, undisturbed)
        stopper.join()
        search = GridSearchCV(PostNonlinearCCA(2, views=2), {"hidden_size": [8, 16, 32]}, cv=3)
        with joblib.parallel_config("dask", n_jobs=2):
            seconds = timed(partial(search.fit, train.data))[0]
    headers = ["Fit", "Rows", "GiB", "Seconds", "Distance to truth", "To the row above"]
    show(f"Two workers of {WORKER_GIB} GiB each", headers, rows)
    print(f"\nGridSearchCV on joblib's Dask back end: {search.best_params_} in {seconds:.1f} s")


if __name__ == "__main__":
    main()
