"""The algorithm of Lyu and Fu written plainly, with dense batched networks: the baseline."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

BATCH_SIZE = 1000
INNER_STEPS = 100
LEARNING_RATE = 1e-3
RECONSTRUCTION_WEIGHT = 1e-3
WARM_UP_STEPS = 5


def _uniform(shape: tuple[int, ...], fan_in: int, generator: torch.Generator) -> nn.Parameter:
    """What torch.nn.Linear starts from."""
    return nn.Parameter((2 * torch.rand(shape, generator=generator) - 1) / fan_in**0.5)


class DenseNetworks(nn.Module):
    """One network per column, each with one hidden layer, run as a batch."""

    def __init__(self, n_columns: int, hidden_size: int, generator: torch.Generator) -> None:
        super().__init__()
        self.hidden_weight = _uniform((n_columns, 1, hidden_size), 1, generator)
        self.hidden_bias = _uniform((n_columns, 1, hidden_size), 1, generator)
        self.output_weight = _uniform((n_columns, hidden_size, 1), hidden_size, generator)
        self.output_bias = _uniform((n_columns, 1, 1), hidden_size, generator)

    def forward(self, rows: Tensor) -> Tensor:
        hidden = torch.baddbmm(self.hidden_bias, rows.T[:, :, None], self.hidden_weight).relu()
        return torch.baddbmm(self.output_bias, hidden, self.output_weight)[:, :, 0].T


class DenseBaseline(nn.Module):
    """Encoders, decoders and each view's B, trained on the raw columns in float32."""

    def __init__(
        self, widths: Sequence[int], n_components: int, hidden_size: int, seed: int = 0
    ) -> None:
        super().__init__()
        self.widths = list(widths)
        self.generator = torch.Generator().manual_seed(seed)
        self.encoders = DenseNetworks(sum(widths), hidden_size, self.generator)
        self.decoders = DenseNetworks(sum(widths), hidden_size, self.generator)
        self.maps = nn.ParameterList(
            _uniform((width, n_components), width, self.generator) for width in widths
        )
        self.adam = torch.optim.Adam(self.parameters(), lr=LEARNING_RATE)

    def embed(self, undistorted: Tensor) -> Tensor:
        views = undistorted.split(self.widths, dim=1)
        return torch.stack([view @ B for view, B in zip(views, self.maps, strict=True)])

    @torch.no_grad()
    def slack(self, rows: Tensor) -> Tensor:
        total = self.embed(self.encoders(rows)).sum(dim=0)
        left, _, right = torch.linalg.svd(total - total.mean(dim=0), full_matrices=False)
        return len(rows) ** 0.5 * left @ right

    def fit(self, X: np.ndarray, n_steps: int) -> "DenseBaseline":
        rows = torch.tensor(X, dtype=torch.float32)
        for step in range(n_steps):
            if step % INNER_STEPS == 0:
                slack = self.slack(rows)
            chosen = torch.randperm(len(rows), generator=self.generator)[:BATCH_SIZE]
            undistorted = self.encoders(rows[chosen])
            mismatch = (self.embed(undistorted) - slack[chosen]).square().sum()
            reconstruction = (self.decoders(undistorted) - rows[chosen]).square().sum()
            self.adam.zero_grad()
            ((mismatch + RECONSTRUCTION_WEIGHT * reconstruction) / len(chosen)).backward()
            self.adam.step()
        return self

    @torch.no_grad()
    def transform(self, X: np.ndarray) -> np.ndarray:
        """The mean of the views' embeddings."""
        return self.embed(self.encoders(torch.tensor(X, dtype=torch.float32))).mean(dim=0).numpy()


def seconds_per_step(
    X: np.ndarray, widths: Sequence[int], n_components: int, hidden_size: int, n_steps: int
) -> float:
    """The mean wall time of a step, slack updates included, after a few steps to warm up."""
    model = DenseBaseline(widths, n_components, hidden_size).fit(X, WARM_UP_STEPS)
    start = time.perf_counter()
    model.fit(X, n_steps)
    return (time.perf_counter() - start) / n_steps
