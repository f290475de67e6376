"""This package provides nonlinear canonical correlation analysis for scikit-learn."""

from . import datasets, exceptions, inspection, metrics, plotting
from ._gradkcca.estimator import GradKCCA
from ._io.stacking import stack_views
from ._pnmcca.estimator import PostNonlinearCCA
from ._supervised.estimator import PostNonlinearClassifier, PostNonlinearRegressor

__version__ = "0.4.0"

__all__ = [
    "GradKCCA",
    "PostNonlinearCCA",
    "PostNonlinearClassifier",
    "PostNonlinearRegressor",
    "datasets",
    "exceptions",
    "inspection",
    "metrics",
    "plotting",
    "stack_views",
]
