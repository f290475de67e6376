"""The torch modules: a ReLU network per column, and a decoder per column."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ..._linalg import LARGEST
from ..network import State
from .lookup import sorted_lookup

FLOAT_MAX = torch.finfo(torch.float64).max
BLOCK_CELLS = 2**21


class ColumnNetworks(nn.Module):
    """One network from a number to a number per column, on inputs of shape (n_columns, n_rows).

    The first and the output layer have shape (n_columns, R), and the output bias (n_columns, 1).
    Further hidden layers, if any, are stacked: (n_layers - 1, n_columns, R, R or 1).
    """

    def __init__(self, layers: Mapping[str, np.ndarray]) -> None:
        super().__init__()

        def parameter(name: str) -> nn.Parameter:
            return nn.Parameter(torch.tensor(layers[name], dtype=torch.float64))

        self.first_weight, self.first_bias = parameter("first_weight"), parameter("first_bias")
        self.output_weight, self.output_bias = parameter("output_weight"), parameter("output_bias")
        self.is_deep = "deep_weight" in layers
        if self.is_deep:
            self.deep_weight, self.deep_bias = parameter("deep_weight"), parameter("deep_bias")

    def forward(self, x: Tensor) -> Tensor:
        n_rows = max(BLOCK_CELLS // (self.first_weight.numel() if self.is_deep else len(x)), 64)
        if x.shape[1] <= n_rows:
            return self._forward_block(x)
        return torch.cat([self._forward_block(block) for block in x.split(n_rows, dim=1)], dim=1)

    def _forward_block(self, x: Tensor) -> Tensor:
        if not self.is_deep:
            total = sorted_lookup(x, self.first_weight, self.first_bias, self.output_weight)
            return total + self.output_bias
        hidden = torch.addcmul(self.first_bias[..., None], self.first_weight[..., None], x[:, None])
        for weight, bias in zip(self.deep_weight, self.deep_bias, strict=True):
            hidden = torch.baddbmm(bias, weight, hidden.relu())
        return (self.output_weight[:, None] @ hidden.relu())[:, 0] + self.output_bias


class ColumnAutoencoders(nn.Module):
    """f and its way back. Maps rows in their original units to f(x); NaN stays NaN.

    The encoders read, and the decoders write, ``(x - centre) / scale``.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, state: State) -> None:
        super().__init__()
        self.register_buffer("centre", torch.tensor(state["centre"]))
        self.register_buffer("scale", torch.tensor(state["scale"]))
        self.encoders = ColumnNetworks(_without_prefix("encoders.", state))
        self.decoders = ColumnNetworks(_without_prefix("decoders.", state))

    def forward(self, X: Tensor) -> Tensor:
        return self.encoders(((X - self.centre) / self.scale).clamp(-LARGEST, LARGEST).T).T

    def decode(self, undistorted: Tensor) -> Tensor:
        scaled = self.decoders(undistorted.clamp(-LARGEST, LARGEST).T).T
        return (scaled * self.scale + self.centre).clamp(-FLOAT_MAX, FLOAT_MAX)


def with_prefix(prefix: str, layers: State) -> State:
    return {prefix + name: array for name, array in layers.items()}


def _without_prefix(prefix: str, state: State) -> State:
    return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}
