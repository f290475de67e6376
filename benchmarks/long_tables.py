"""How time, error and memory grow with the rows, beside scikit-learn's linear CCA."""

import tempfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import torch
from _common import in_new_process, memory_mib, run_sections, show, split_task, split_views, timed
from sklearn.cross_decomposition import CCA

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca._curves.spline.knots import KnotGrid
from sklearn_pnmcca._curves.spline.moments import measure, torch_products
from sklearn_pnmcca._data.marginals import Marginal
from sklearn_pnmcca._io.rows import Rows


def growth():
    rows, model = [], PostNonlinearCCA(2, views=2).fit(split_task(1000, 0)[0].data)
    for power in range(3, 8):
        train, test = split_task(10**power, 0)
        X, views, linear = train.data, split_views(train.data, train.views), CCA(2)
        calls = [
            partial(model.fit, X),
            partial(linear.fit, *views),
            partial(model.transform, X),
            partial(linear.transform, *views),
        ]
        seconds = [float(f"{timed(call, 1 if power > 6 else 3)[0]:.3g}") for call in calls]
        distance = float(f"{-model.score(test.data, test.shared):.2g}")
        rows.append([f"{10**power:,}", *seconds, model.hidden_size_, distance])
    headers = ["Rows", "fit", "CCA.fit", "transform", "CCA.transform", "R", "Distance"]
    show("Seconds, with default settings", headers, rows)


def own_memory(path):
    """The rise in the process's own pages; those of the file belong to the system's cache."""
    X, model = np.load(path, mmap_mode="r"), PostNonlinearCCA(2, views=2)
    model.fit(X[:500])
    seen, done = [memory_mib("RssAnon")], threading.Event()

    def watch():
        while not done.wait(0.005):
            seen.append(memory_mib("RssAnon"))

    threading.Thread(target=watch).start()
    model.fit(X)
    done.set()
    return round(X.nbytes / 2**20), round(max(seen) - seen[0])


def memory():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "X.npy")
        for n_rows, dtype in [(10**6, "float64"), (10**7, "float64"), (10**7, "float32")]:
            np.save(path, split_task(n_rows, 0)[0].data.astype(dtype))
            rows.append([f"{n_rows:,}", dtype, *in_new_process(own_memory, path)])
    show("A default fit from a memory map", ["Rows", "Type", "File MiB", "Fit's peak MiB"], rows)


def moment_pass():
    X, cpu = split_task(10**6, 0)[0].data, torch.device("cpu")
    basis = KnotGrid(list(map(Marginal.of, X.T))).basis(48)
    measure(basis, Rows.of(X[:10]), cpu)
    rows = [
        ["Compiled, one thread", timed(partial(measure, basis, Rows.of(X), cpu))[0]],
        ["torch on the CPU", timed(partial(torch_products, basis, X, cpu))[0]],
    ]
    show("The moments of 1,000,000 rows at R = 48", ["Path", "Seconds"], rows)


if __name__ == "__main__":
    run_sections(__doc__, {each.__name__: each for each in (growth, memory, moment_pass)})
