"""Nonlinear canonical correlation analysis for scikit-learn."""

from typing import TYPE_CHECKING, Any

from . import datasets, inspection, metrics, plotting
from ._gradkcca.estimator import GradKCCA
from ._io.stacking import stack_views

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    """Import torch, which takes seconds, only for the estimator that needs it."""
    if name != "PostNonlinearCCA":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._pnmcca.estimator import PostNonlinearCCA

    return PostNonlinearCCA


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
