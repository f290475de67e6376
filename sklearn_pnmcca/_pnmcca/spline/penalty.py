"""What holds the curves back. Gradients and curvatures here are half those of the value."""

from dataclasses import dataclass

from torch import Tensor

# The roughness is scaled so that a smoothing means the same curve at any hidden size.
REFERENCE_SIZE = 48
TAIL_SHARE, TAIL_ROWS = 0.05, 6
FREE_TAIL_WEIGHT = 0.15  # allowed under any prior; a little less than a normal distribution has
TAIL_PENALTY, FULL_TAIL_SMOOTHING = 20.0, 3.0


class Penalty:
    """Roughness of the departure from the prior, and a charge for tails heavier than the prior's.

    A row that is the extreme of two views becomes an exact component if the curves rise steeply
    over it, and the loss then falls without bound. Roughness is far too weak to stop that. The
    charge does, and yields only to a fit that the other rows support.
    """

    def __init__(self, prior: Tensor, smoothing: float, unit_means: Tensor, n_rows: int) -> None:
        self.prior = prior
        self.roughness = smoothing / n_rows * prior.shape[1] / REFERENCE_SIZE
        self.tail_penalty = min(smoothing / FULL_TAIL_SMOOTHING, 1) ** 2 * TAIL_PENALTY
        # A unit's mean is the share of rows above it, and sets its spread as it does a step's.
        beyond = unit_means.minimum(1 - unit_means).clamp(min=0.1 / n_rows)
        self._spreads = (beyond * (1 - beyond)).sqrt()
        tail = max(TAIL_SHARE, min(TAIL_ROWS / n_rows, 0.2))
        self._bulk_spreads = self._spreads * (beyond / tail).clamp(max=1).square()
        self._allowed = self._tail_weight(prior)[0].clamp(min=FREE_TAIL_WEIGHT)

    def at(self, log_heights: Tensor) -> "LocalPenalty":
        weight, slope = self._tail_weight(log_heights)
        excess = (weight - self._allowed).clamp(min=0) * self.tail_penalty**0.5
        slope = slope * (excess > 0) * self.tail_penalty**0.5
        return LocalPenalty(self.roughness, log_heights - self.prior, excess, slope)

    def _tail_weight(self, log_heights: Tensor) -> tuple[Tensor, Tensor]:
        """The log of each curve's spread over that of its bulk, and the gradient of that."""
        heights = log_heights.exp()
        whole, bulk = heights * self._spreads, heights * self._bulk_spreads
        whole_sum, bulk_sum = whole.sum(1, keepdim=True), bulk.sum(1, keepdim=True)
        return (whole_sum / bulk_sum).log(), whole / whole_sum - bulk / bulk_sum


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
