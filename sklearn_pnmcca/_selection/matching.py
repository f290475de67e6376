"""This module ranks each row's true match, which is the same row in another view, by distance.

The cost is linear in the rows.
"""

import numpy as np

from .._utils.runtime import compiled

N_COMPARED = 128  # the non-matching rows compared with each; a fixed number keeps the cost linear


@compiled
def match_ranks(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return, for each row, the fraction of non-matching rows that lie nearer than its true match.

    `first` and `second` are the two views' embeddings, (n_components, n_rows), with the rows in
    random order. A row is compared only with the `N_COMPARED` rows next to it in that order, once
    from each view. A tie counts half.
    """
    n_components, n_rows = first.shape
    n_compared = min(N_COMPARED, n_rows - 1)
    own, distances, nearer = np.zeros(n_rows), np.empty(n_rows), np.zeros(n_rows)
    for k in range(n_components):
        for row in range(n_rows):
            own[row] += (first[k, row] - second[k, row]) ** 2
    for number in range(n_compared):
        shift = n_rows - 1 - number // 2 if number % 2 else 1 + number // 2
        for start, stop, offset in (
            (0, n_rows - shift, shift),
            (n_rows - shift, n_rows, shift - n_rows),
        ):
            here, there = slice(start, stop), slice(start + offset, stop + offset)
            squares = distances[: stop - start]
            squares[:] = 0
            for k in range(n_components):
                a, b = first[k, here], second[k, there]
                for i in range(len(squares)):
                    squares[i] += (a[i] - b[i]) ** 2
            for side in here, there:
                counts, matching = nearer[side], own[side]
                for i in range(len(squares)):
                    counts[i] += 0.5 * (squares[i] < matching[i]) + 0.5 * (
                        squares[i] <= matching[i]
                    )
    return nearer / (2 * n_compared)
