"""The fitted ReLU networks, as the estimator reads them."""

import numpy as np
import torch

from ..network import Curves, on_cpu_by_default
from .modules import ColumnAutoencoders


class ReluCurves(Curves):
    """`state` holds the arrays of `ColumnAutoencoders`, and each column's training `range`."""

    @property
    def ends(self) -> np.ndarray:
        return self.state["range"]

    @torch.no_grad()
    @on_cpu_by_default()
    def undistort(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        module = self.to_module()
        undistorted = np.ascontiguousarray(module(_tensor(block)).numpy())
        beyond = np.zeros_like(undistorted)
        low, high = self.ends
        outside = (block < low) | (block > high)
        rows = np.flatnonzero(outside.any(axis=1))
        if len(rows):
            at_edge = module(_tensor(block[rows].clip(low, high))).numpy()
            beyond[rows] = np.where(outside[rows], undistorted[rows] - at_edge, 0.0)
        return undistorted, beyond

    @torch.no_grad()
    @on_cpu_by_default()
    def distort(self, undistorted: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.to_module().decode(_tensor(undistorted)).numpy())

    def to_module(self) -> ColumnAutoencoders:
        return ColumnAutoencoders(self.state)


def _tensor(array: np.ndarray) -> torch.Tensor:
    """A copy, as torch takes neither read-only arrays nor negative strides."""
    return torch.from_numpy(np.array(array, dtype=np.float64, order="F"))
