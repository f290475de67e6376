"""Time and accuracy on the paper's task (2000 rows), beside the paper's algorithm and peers."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial

import _peers
from _common import show, split_task, timed, with_gaps
from _dense_baseline import seconds_per_step

from sklearn_pnmcca import PostNonlinearCCA
from sklearn_pnmcca.metrics import subspace_distance

PAPER_STEPS, TIMED_STEPS = 20_000, 300
FIXED = {"hidden_size": 48, "smoothing": 10, "prior": "normal", "shrinkage": 0}
FIRST_CALL = """
import time
start = time.perf_counter()
import sklearn_pnmcca
imported = time.perf_counter()
X = sklearn_pnmcca.datasets.make_post_nonlinear(2000, mixing="reference", random_state=0).data
sklearn_pnmcca.PostNonlinearCCA(2, views=2).fit(X)
print([imported - start, time.perf_counter() - imported])
"""


def main():
    train, test = split_task(2000, 0)
    baseline = PAPER_STEPS * seconds_per_step(train.data, train.views, 2, 128, TIMED_STEPS)
    rows = [[f"The paper's algorithm, extrapolated from {TIMED_STEPS} steps", baseline, 1, None]]
    for name, params in [("fixed settings", FIXED), ("default", {})]:
        model = PostNonlinearCCA(2, views=2, **params).fit(train.data)
        seconds = timed(lambda model=model: model.fit(train.data).transform(test.data), 9)[0]
        distance = -model.score(test.data, test.shared)
        rows.append([f"PostNonlinearCCA, {name}", seconds, round(baseline / seconds), distance])
    gappy = with_gaps(train.data, 0.05, 0)
    seconds = timed(partial(PostNonlinearCCA(2, views=2).fit, gappy), repeats=5)[0]
    rows.append(["PostNonlinearCCA, 5% gaps", seconds, round(baseline / seconds), None])
    for name, fit, repeats in [
        ("scikit-learn CCA", _peers.linear, 9),
        ("cca-zoo GAMCCA", _peers.gam, 3),
        ("cca-zoo KCCA, RBF", _peers.kernel, 1),
        ("cca-zoo DCCA", _peers.deep, 3),
    ]:
        seconds, views = timed(lambda fit=fit: fit(train.data, train.views, 2)(test.data), repeats)
        consensus = sum(each / each.std(axis=0) for each in views)
        distance = subspace_distance(test.shared, consensus)
        rows.append([name, seconds, round(baseline / seconds), distance])

    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        command = [sys.executable, "-c", FIRST_CALL]
        cold, warm = (json.loads(subprocess.check_output(command, env=environment)) for _ in "12")
    rows += [
        ["Importing the package, with torch and skorch", warm[0], None, None],
        ["First default fit of a process", warm[1], None, None],
        ["First default fit after installing (compiles)", cold[1], None, None],
    ]
    show("The paper's task, 2000 rows", ["Method", "Seconds", "Speed-up", "Distance"], rows)


if __name__ == "__main__":
    main()
