"""What holds the curves back. Gradients and curvatures here are half those of the value."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import pad

# The roughness is scaled so that a smoothing means the same curve at any hidden size.
REFERENCE_SIZE = 48
ENTROPY_WEIGHT = 20.0  # without it, curves leap at one row and components collapse


class Penalty:
    """Roughness of the departure from the prior, and a charge for less entropy than the prior has.

    The loss is a Gaussian estimate of mutual information, which overrates a curve that flattens
    most rows and stretches a few. Such a curve has a high negentropy: the log of its spread less
    the mean log of its slope, which is the Jacobian term of the likelihood.
    """

    def __init__(self, prior: Tensor, smoothing: float, unit_means: Tensor, n_rows: float) -> None:
        self.prior = prior
        self.roughness = smoothing / n_rows * prior.shape[1] / REFERENCE_SIZE
        self._root_weight = ENTROPY_WEIGHT**0.5 if smoothing else 0.0
        # A unit's mean is the share of rows above it, and sets its spread as it does a step's.
        self._spreads = (unit_means * (1 - unit_means)).clamp(min=1e-12).sqrt()
        above = pad(pad(unit_means, (1, 0), value=1.0), (0, 1))
        under = (above[:, :-2] - above[:, 2:]).clamp(min=1e-12)
        self._shares = under / under.sum(1, keepdim=True)
        self._allowed = self._negentropy(prior)[0]

    def at(self, log_heights: Tensor) -> "LocalPenalty":
        negentropy, slope = self._negentropy(log_heights)
        excess = (negentropy - self._allowed).clamp(min=0) * self._root_weight
        slope = slope * (excess > 0) * self._root_weight
        return LocalPenalty(self.roughness, log_heights - self.prior, excess, slope)

    def _negentropy(self, log_heights: Tensor) -> tuple[Tensor, Tensor]:
        """Of each curve, up to a constant; and its gradient."""
        parts = log_heights.exp() * self._spreads
        spread = parts.sum(1, keepdim=True)
        mean_log_slope = (self._shares * log_heights).sum(1, keepdim=True)
        return spread.log() - mean_log_slope, parts / spread - self._shares


@dataclass
class LocalPenalty:
    """The penalty around one point: roughness * |differences of deviation|² + |excess|²."""

    roughness: float
    deviation: Tensor  # (n_columns, size)
    excess: Tensor  # (n_columns, 1)
    slope: Tensor  # (n_columns, size): of the excess

    @property
    def value(self) -> float:
        rough = self.deviation.diff().square().sum().item()
        return self.roughness * rough + self.excess.square().sum().item()

    def add_gradient(self, total: Tensor) -> Tensor:
        return self._add_roughness(total.addcmul_(self.slope, self.excess), self.deviation)

    def add_curvature_times(self, total: Tensor, direction: Tensor) -> Tensor:
        along = (self.slope * direction).sum(1, keepdim=True)
        return self._add_roughness(total.addcmul_(self.slope, along), direction)

    def add_curvature(self, blocks: Tensor) -> Tensor:
        """Add the Gauss-Newton matrix of each column to `blocks`, (n_columns, size, size)."""
        diagonal = blocks.diagonal(0, 1, 2)
        diagonal[:, 1:].add_(self.roughness)
        diagonal[:, :-1].add_(self.roughness)
        blocks.diagonal(1, 1, 2).sub_(self.roughness)
        blocks.diagonal(-1, 1, 2).sub_(self.roughness)
        return blocks.addcmul_(self.slope[:, None], self.slope[..., None])

    def _add_roughness(self, total: Tensor, values: Tensor) -> Tensor:
        differences = values.diff()
        total[:, 1:].add_(differences, alpha=self.roughness)
        total[:, :-1].sub_(differences, alpha=self.roughness)
        return total
