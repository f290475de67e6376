"""What a spline fit costs in time and memory, and so which form its covariance takes."""

from ..._data.summary import sample_size

ALWAYS_DENSE = 1300  # units
# A dense step costs the cube of the units, and a matrix-free one about this much per cell.
COST_PER_CELL = 1000
MAX_STREAMED_COLUMNS = 160  # the moments of a row cost its columns squared


def prefers_dense(n_rows: int, n_columns: int, size: int) -> bool:
    n_units = n_columns * size
    return n_columns <= n_rows and (
        n_units <= ALWAYS_DENSE or n_units**3 <= COST_PER_CELL * n_rows * n_columns
    )


def streams_moments(n_rows: int, n_columns: int, size: int) -> bool:
    """Whether the curves of a long table are trained on all of it, and not on its sample."""
    return n_columns <= MAX_STREAMED_COLUMNS and prefers_dense(n_rows, n_columns, size)


def working_memory(n_rows: int, n_columns: int, size: int) -> float:
    """An estimate, in bytes, from the largest arrays that each path holds at once."""
    n_held = sample_size(n_rows, n_columns)
    cells = 24 * n_held * n_columns
    if streams_moments(n_rows, n_columns, size) or prefers_dense(n_held, n_columns, size):
        return 8.0 * (cells + 8 * (n_columns * size) ** 2)
    return 8.0 * (cells + 8 * n_columns * size**2 + 16 * min(n_held, n_columns) ** 2)
