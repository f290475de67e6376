"""Nonlinear canonical correlation analysis for scikit-learn."""

from . import datasets, inspection, metrics, plotting
from ._gradkcca.estimator import GradKCCA
from ._io.stacking import stack_views
from ._pnmcca.estimator import PostNonlinearCCA

__version__ = "0.2.0"

__all__ = [
    "GradKCCA",
    "PostNonlinearCCA",
    "datasets",
    "inspection",
    "metrics",
    "plotting",
    "stack_views",
]
