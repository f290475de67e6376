"""Every choice that depends on a table's size, and the memory that follows from it.

Each switch picks the faster of two ways to about the same answer. `tests/test_switches.py` crosses
them all.
"""

from dataclasses import dataclass

SAMPLE_SCALE = 64_000  # rows, over the root of the columns: wide rows cost more, and tell more
MANY_COLUMNS = 500
N_FACTORS = 20
FEW_FUNCTIONS, MANY_FUNCTIONS = 500, 1300
FEW_COLUMNS = 40  # these may be fitted exactly, which takes conjugate gradients many steps
# A dense step costs the cube of the units, and a matrix-free one about this much per cell.
COST_PER_CELL = 1000
STREAMED_COLUMNS = 50  # the moments of a row cost its columns squared
COLD_START_SIZE = 800
LEAST_GAIN, GAIN_PER_COLUMN = 5e-3, 2e-5
LANDMARKS, ALL_LANDMARKS = 200, 1000  # per view, and for all views
PREDICTING_LANDMARKS = 300
MANY_FEATURES = 2500


@dataclass(frozen=True)
class Plan:
    """In its methods, `size` is the number of units per column."""

    n_rows: int
    n_columns: int
    n_effects: tuple[int, ...] = ()  # per covariate

    @property
    def n_sampled(self) -> int:
        """The rows that are held in memory, and on which settings are chosen."""
        return min(self.n_rows, round(SAMPLE_SCALE / self.n_columns**0.5))

    def n_factors(self, n_columns: int) -> int | None:
        """Those that stand in for the covariance of so many columns; None if it is held whole."""
        return None if n_columns <= MANY_COLUMNS else N_FACTORS

    @property
    def most_axes(self) -> int:
        """Up to this rank a view is taken whole; past it, a subspace stands in for it."""
        return MANY_COLUMNS

    def n_krylov_axes(self, rank: int) -> int:
        """Of that subspace. They taper, so that neither the answer nor its cost jumps."""
        return round(self.most_axes / 2 * (self.most_axes / rank) ** 2)

    def is_dense(self, n_rows: int, size: int) -> bool:
        """Whether the units' covariance over so many rows is written out."""
        n_functions = self.n_columns * size
        most = MANY_FUNCTIONS if self.n_columns <= FEW_COLUMNS else FEW_FUNCTIONS
        is_cheap = n_functions <= most or n_functions**3 <= COST_PER_CELL * n_rows * self.n_columns
        return self.n_columns <= n_rows and is_cheap

    @property
    def streamed_share(self) -> float:
        """Of the rows of a long table, those that its curves can afford."""
        return min(STREAMED_COLUMNS / self.n_columns, 1) ** 2

    def streams_moments(self, size: int) -> bool:
        """Whether the curves are trained on those, in a pass over the table, or on its sample."""
        n_streamed = round(self.streamed_share * self.n_rows)
        return n_streamed > self.n_sampled and self.is_dense(n_streamed, size)

    @property
    def largest_cheap_size(self) -> int:
        """Up to this size a descent is cheap enough to restart, and a long table may grow to it."""
        return MANY_FUNCTIONS // self.n_columns

    def affords_cold_start(self, size: int) -> bool:
        """Whether the search also tries the settings of an exact fit from a cold start."""
        return size * self.n_columns <= COLD_START_SIZE

    @property
    def least_gain(self) -> float:
        """What more training must gain on held-out rows, as a share of their mismatch.

        It grows with the columns, as does the cost; and the errors of their curves average out.
        """
        return max(GAIN_PER_COLUMN * self.n_columns, LEAST_GAIN)

    def n_landmarks(self, n_views: int = 1) -> int:
        """Of each view's kernel. A fixed number keeps its cost linear in the rows."""
        if n_views == 1:  # what a prediction reads
            return PREDICTING_LANDMARKS
        return min(LANDMARKS, max(ALL_LANDMARKS // n_views, 10))

    def affords_sums(self, n_features: int) -> bool:
        """Whether the products of so many features are summed over a long table."""
        return n_features <= MANY_FEATURES

    def outcome_bytes(self, n_features: int, n_targets: int) -> float:
        """An estimate, for the sample's features and each fold's matrices."""
        is_summed = self.n_sampled < self.n_rows and self.affords_sums(n_features)
        order = n_features if is_summed else min(n_features, self.n_sampled)
        return (
            8.0
            * (n_features + 4 * n_targets)
            * (12 * self.n_sampled + 20 * order * (order == n_features))
        )

    def kernel_bytes(self, n_views: int) -> float:
        n_features = n_views * self.n_landmarks(n_views) + min(
            self.n_columns, n_views * self.most_axes
        )
        return 8.0 * n_features * (4 * self.n_sampled + 10 * n_features)

    def spline_bytes(self, size: int) -> float:
        """An estimate, from the largest arrays that each path holds at once."""
        size, n_held = min(size, self.n_rows), self.n_sampled
        n_effects, n_functions = sum(self.n_effects), self.n_columns * size
        # The levels of all but the largest covariate fill the factor of the basis's Gram matrix.
        adjustment = 3 * n_effects * (n_effects - max(self.n_effects, default=0))
        numbers = 24 * n_held * self.n_columns + adjustment
        if self.streams_moments(size) or self.is_dense(n_held, size):
            return 8.0 * (numbers + 8 * n_functions * (n_functions + n_effects))
        numbers += 8 * (n_functions * size + self.n_columns * n_effects)
        return 8.0 * (numbers + 16 * min(n_held, self.n_columns) ** 2)
