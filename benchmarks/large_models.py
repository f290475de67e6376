"""Time, peak memory and error of searches over R, and of large R."""

import warnings
from functools import partial

from _common import in_new_process, memory_mib, show, split_task, timed
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import GridSearchCV

from sklearn_pnmcca import PostNonlinearCCA

FIXED = {"smoothing": 10, "prior": "normal", "shrinkage": 0}
SMALL, ALL = [8, 16, 32, 64, 128], [8, 16, 32, 64, 128, 256, 512, 1024]


def search(sizes, n_jobs=None, **params):
    model = PostNonlinearCCA(2, views=2, **params)
    return GridSearchCV(model, {"hidden_size": sizes}, cv=3, n_jobs=n_jobs)


def measure(model, with_truth=False):
    warnings.simplefilter("ignore")
    train, test = split_task(1000, 0)
    seconds = timed(partial(model.fit, train.data, train.shared if with_truth else None))[0]
    get_reusable_executor().shutdown()  # idle workers would keep this process alive
    best = getattr(model, "best_estimator_", model)
    distance = -best.score(test.data, test.shared)
    return [round(seconds, 1), round(memory_mib("VmHWM")), best.hidden_size_, distance]


if __name__ == "__main__":
    cases = {
        "Search R = 8 to 128, truth as y": (search(SMALL), True),
        "Search R = 8 to 128, no y": (search(SMALL),),
        "Search R = 8 to 128, n_jobs=2": (search(SMALL, n_jobs=2),),
        "Search R = 8 to 1024, other settings fixed": (search(ALL, **FIXED),),
        "One fit, R = 256": (PostNonlinearCCA(2, views=2, hidden_size=256),),
        "One fit, R = 1024": (PostNonlinearCCA(2, views=2, hidden_size=1024),),
    }
    rows = [[name, *in_new_process(measure, *case)] for name, case in cases.items()]
    show("Each in a new process", ["Case", "Seconds", "Peak MiB", "R used", "Distance"], rows)
