"""What a spline fit costs in time and memory, and so which form its covariance takes."""

from ..._data.summary import sample_size

ALWAYS_DENSE, MAX_DENSE = 1300, 10_240  # units
# A dense step costs P³ for P units, and a matrix-free one about this much per cell.
COST_PER_CELL = 1000
MAX_CELLS_HELD = 10_000_000


def prefers_dense(n_rows: int, n_columns: int, size: int) -> bool:
    n_units, n_cells = n_columns * size, n_rows * n_columns
    if n_cells > MAX_CELLS_HELD:
        return n_units <= MAX_DENSE
    return n_columns <= n_rows and (
        n_units <= ALWAYS_DENSE or n_units**3 <= COST_PER_CELL * n_cells
    )


def working_memory(n_rows: int, n_columns: int, size: int, is_lazy: bool) -> float:
    """An estimate, in bytes, from the largest arrays that each path holds at once."""
    columns_squared = 5 * n_columns**2
    is_streamed = is_lazy and n_rows > sample_size(n_rows, n_columns)
    if is_streamed or prefers_dense(n_rows, n_columns, size):
        return 8.0 * (5 * (n_columns * size) ** 2 + columns_squared)
    return 8.0 * (25 * n_rows * n_columns + 8 * n_columns * size**2 + columns_squared)
