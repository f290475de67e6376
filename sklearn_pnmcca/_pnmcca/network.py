"""What the estimator asks of a network, and the torch module that both kinds train."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .._data.covariance import Covariance
from .._data.splits import Split
from .._diagnostics import HeldOut
from .._io.rows import Rows

State = dict[str, np.ndarray]


@contextmanager
def on_cpu_by_default() -> Iterator[None]:
    """Undo `torch.set_default_device`, only where it was called, as a default slows every call."""
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        yield


class Curves(ABC):
    """One fitted function per column. All that is saved of it is `state`.

    With covariates, that holds their `effects` on the curves, (n_basis, n_columns), and what they
    leave of each curve has unit variance.
    """

    def __init__(self, state: State) -> None:
        self.state = state

    def effect(self, rows: Rows) -> np.ndarray | float:
        return 0.0 if rows.covariates is None else rows.covariates @ self.state["effects"]

    def adjusted(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """`undistort`, less the covariates' effect."""
        undistorted, beyond = self.undistort(rows.cells)
        return undistorted if rows.covariates is None else undistorted - self.effect(rows), beyond

    @property
    @abstractmethod
    def ends(self) -> np.ndarray:
        """(2, n_columns): the range on which each curve was fitted."""

    @abstractmethod
    def undistort(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standardised f(x), and the part of it that comes from extrapolation.

        A missing cell is NaN in the first and 0 in the second. A constant column is 0 in both.
        """

    @abstractmethod
    def distort(self, undistorted: np.ndarray) -> np.ndarray:
        """The way back from f(x) to the original units."""

    @abstractmethod
    def to_module(self) -> nn.Module:
        """A float64 torch module on the CPU that computes f(x)."""


class Fold(NamedTuple):
    """A split of the summary's paired rows, and the curves that its training rows gave."""

    split: Split
    curves: Curves | None = None  # None for those of the final fit


@dataclass
class NetworkFit:
    """A trained network, before its components are whitened, ordered and signed."""

    curves: Curves
    weights: np.ndarray  # (n_columns, n_components): every view's B, transposed and stacked
    covariance: Covariance  # of the undistorted columns
    history: list[dict[str, Any]]
    converged: bool
    hidden_size: int
    smoothing: float | None = None
    prior: str | None = None
    shrinkage: float | None = None
    is_sparse: bool = False  # whether the weights' zeros must be kept
    is_exact: bool = False  # whether the covariance is that of the table's rows as they are
    discounted: Sequence[int] | np.ndarray = ()  # the rows on which the views disagree grossly
    cv_results: dict[str, Any] | None = None
    held_out: HeldOut | None = None  # from the inner folds
    folds: Sequence[Fold] = ()


class PostNonlinearModule(nn.Module):
    """A function per column, then a linear map per view.

    Maps complete rows of the used columns, in view order, to the views' embeddings, of shape
    (n_views, n_rows, n_components).
    """

    def __init__(self, curves: nn.Module, widths: Sequence[int], weights: Tensor) -> None:
        super().__init__()
        self.curves = curves
        self.widths = list(widths)
        self.weights = nn.Parameter(weights)

    def project(self, undistorted: Tensor) -> Tensor:
        views = zip(undistorted.split(self.widths, 1), self.weights.split(self.widths), strict=True)
        return torch.stack([columns @ weights for columns, weights in views])

    def forward(self, X: Tensor) -> Tensor:
        return self.project(self.curves(X))
