"""This module chooses methods by the size of a table, and estimates the memory that they need.

Each switch picks the faster of two methods that give about the same answer.
`tests/test_switches.py` fits a table on both sides of every switch.

The sample is the subset of rows that a fit keeps in memory. A table is long if it has more rows
than its sample, and a curve is the spline fitted to one column.
"""

from dataclasses import dataclass

# The sample has this many rows, divided by the square root of the number of columns, because a wide
# row costs more and carries more information.
SAMPLE_SCALE = 64_000
MANY_COLUMNS = 500  # the most columns, or axes of a view, whose covariance is stored in full
N_FACTORS = 20  # the latent factors that approximate a larger covariance
# A dense step of the spline solver forms the basis functions' covariance in full. It always counts
# as cheap up to `FEW_FUNCTIONS` basis functions in all, or up to `MANY_FUNCTIONS` in a table of at
# most `FEW_COLUMNS` columns. So few columns may be fitted without error, which takes conjugate
# gradients many steps.
FEW_FUNCTIONS, MANY_FUNCTIONS = 500, 1300
FEW_COLUMNS = 40
# A dense step costs the cube of the number of basis functions, and a matrix-free one costs about
# this much per cell.
COST_PER_CELL = 1000
# A row's moments cost the square of its columns, so a table wider than this sums them over only a
# fraction of its rows.
STREAMED_COLUMNS = 50
COLD_START_SIZE = 800  # the most basis functions in all for which a cold start is tried
LEAST_GAIN, GAIN_PER_COLUMN = 5e-3, 2e-5  # the floor and the slope of `Plan.least_gain`
LANDMARKS, ALL_LANDMARKS = 200, 1000  # the most kernel landmarks per view, and in all views
PREDICTING_LANDMARKS = 300  # the landmarks of a single kernel, as used for prediction
MANY_FEATURES = 2500  # the most features whose products are summed over a long table


@dataclass(frozen=True)
class Plan:
    """Choose methods and estimate memory for a table of a given shape.

    In its methods, `size` is the number of spline basis functions per column. Memory is in bytes.
    """

    n_rows: int
    n_columns: int
    n_effects: tuple[int, ...] = ()  # each covariate's number of coefficients

    @property
    def n_sampled(self) -> int:
        """Return the number of rows in the sample, on which the settings are chosen."""
        return min(self.n_rows, round(SAMPLE_SCALE / self.n_columns**0.5))

    def n_factors(self, n_columns: int) -> int | None:
        """Return the number of latent factors that model the covariance of `n_columns` columns.

        None means that the covariance is stored in full.
        """
        return None if n_columns <= MANY_COLUMNS else N_FACTORS

    @property
    def most_axes(self) -> int:
        """Return the highest rank at which a view is used whole, and not through a subspace."""
        return MANY_COLUMNS

    def n_krylov_axes(self, rank: int) -> int:
        """Return the dimension of the Krylov subspace for a view whose rank is above `most_axes`.

        It tapers with the rank, so that neither the answer nor its cost jumps at that limit.
        """
        return round(self.most_axes / 2 * (self.most_axes / rank) ** 2)

    def is_dense(self, n_rows: int, size: int) -> bool:
        """Return whether the basis functions' covariance over `n_rows` rows is formed in full.

        It is if that is cheap, and never if the columns outnumber the rows.
        """
        n_functions = self.n_columns * size
        most = MANY_FUNCTIONS if self.n_columns <= FEW_COLUMNS else FEW_FUNCTIONS
        is_cheap = n_functions <= most or n_functions**3 <= COST_PER_CELL * n_rows * self.n_columns
        return self.n_columns <= n_rows and is_cheap

    @property
    def streamed_share(self) -> float:
        """Return the fraction of a long table's rows on which the curves can afford to train."""
        return min(STREAMED_COLUMNS / self.n_columns, 1) ** 2

    def streams_moments(self, size: int) -> bool:
        """Return whether the curves are trained on moments summed in a pass over the table.

        The pass uses `streamed_share` of the rows. It is made only if those outnumber the sample,
        and `is_dense` holds for them. Otherwise the curves are trained on the sample.
        """
        n_streamed = round(self.streamed_share * self.n_rows)
        return n_streamed > self.n_sampled and self.is_dense(n_streamed, size)

    @property
    def largest_cheap_size(self) -> int:
        """Return the largest `size` at which the solver is cheap enough to restart.

        The spline basis of a long table may also grow up to this size.
        """
        return MANY_FUNCTIONS // self.n_columns

    def affords_cold_start(self, size: int) -> bool:
        """Return whether the search can afford to restart a fit of this `size` from scratch.

        That restart uses the settings that suit noise-free data.
        """
        return size * self.n_columns <= COLD_START_SIZE

    @property
    def least_gain(self) -> float:
        """Return the least relative drop in held-out loss that justifies more training.

        It grows with the columns, because the cost does, and because the errors of many columns'
        curves average out.
        """
        return max(GAIN_PER_COLUMN * self.n_columns, LEAST_GAIN)

    def n_landmarks(self, n_views: int = 1) -> int:
        """Return the number of landmarks of each view's kernel.

        Landmarks are the points at which a Nyström approximation evaluates the kernel. Their number
        does not depend on the rows, which keeps the cost linear in them.
        """
        if n_views == 1:  # a single kernel, over all the columns that a prediction reads
            return PREDICTING_LANDMARKS
        return min(LANDMARKS, max(ALL_LANDMARKS // n_views, 10))

    def affords_sums(self, n_features: int) -> bool:
        """Return whether the products of `n_features` features are summed over a long table."""
        return n_features <= MANY_FEATURES

    def outcome_bytes(self, n_features: int, n_targets: int) -> float:
        """Estimate the memory of an outcome's fit, from its features and each fold's matrices."""
        is_summed = self.n_sampled < self.n_rows and self.affords_sums(n_features)
        order = n_features if is_summed else min(n_features, self.n_sampled)
        return (
            8.0
            * (n_features + 4 * n_targets)
            * (12 * self.n_sampled + 20 * order * (order == n_features))
        )

    def kernel_bytes(self, n_views: int) -> float:
        """Estimate the memory of fitting components on every view's kernel features."""
        n_features = n_views * self.n_landmarks(n_views) + min(
            self.n_columns, n_views * self.most_axes
        )
        return 8.0 * n_features * (4 * self.n_sampled + 10 * n_features)

    def spline_bytes(self, size: int) -> float:
        """Estimate the memory of a spline fit, from the largest arrays that it needs at once."""
        size, n_held = min(size, self.n_rows), self.n_sampled
        n_effects, n_functions = sum(self.n_effects), self.n_columns * size
        # In the factor of the covariates' Gram matrix, all but the largest covariate cause fill-in.
        adjustment = 3 * n_effects * (n_effects - max(self.n_effects, default=0))
        numbers = 24 * n_held * self.n_columns + adjustment
        if self.streams_moments(size) or self.is_dense(n_held, size):
            return 8.0 * (numbers + 8 * n_functions * (n_functions + n_effects))
        numbers += 8 * (n_functions * size + self.n_columns * n_effects)
        return 8.0 * (numbers + 16 * min(n_held, self.n_columns) ** 2)
