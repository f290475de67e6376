import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import settings
from sklearn.utils import Bunch

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("seeded")

QUICK_RELU = {"network": "relu", "hidden_size": 16, "max_iter": 3, "inner_iter": 5}


@pytest.fixture(scope="session")
def paper():
    """The paper's task: 1000 training rows, and 1000 fresh ones."""
    task = make_post_nonlinear(2000, mixing="reference", random_state=0)
    for array in (task.data, task.shared):
        array.flags.writeable = False
    return Bunch(
        X=task.data[:1000],
        shared=task.shared[:1000],
        X_test=task.data[1000:],
        shared_test=task.shared[1000:],
        mixed_test=task.mixed[1000:],
    )


@pytest.fixture(scope="session")
def paper_model(paper):
    return PostNonlinearCCA(2, views=[5, 5]).fit(paper.X)


@pytest.fixture
def figures():
    """Draws without a window, and closes the figures afterwards."""
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def table():
    """200 rows of two mildly bent, noisy views, 4 and 3 columns wide, that share 2 dimensions."""
    return make_post_nonlinear(
        200,
        n_features=[4, 3],
        shared="normal",
        distortions=[np.arcsinh, lambda z: np.exp(z / 5), np.positive],
        noise=0.3,
        random_state=1,
    ).data


@pytest.fixture(params=["spline", "relu", "gradkcca"])
def make_model(request):
    """Builds each estimator in turn, with settings that make it quick."""

    def make(n_components=2, views=(4, 3), **params):
        params = {"views": views, "random_state": 0, **params}
        if request.param == "gradkcca":
            return GradKCCA(
                n_components, **{"kernel": "linear", "shrinkage": 0, "tol": 1e-12, **params}
            )
        defaults = QUICK_RELU if request.param == "relu" else {"hidden_size": 8}
        return PostNonlinearCCA(n_components, **{**defaults, **params})

    make.kind = request.param
    return make
