"""This module detects whether the rows are a time series, and chooses a block length if so.

A block is a run of consecutive rows that the folds keep together. Autocorrelation does harm where
it makes the views agree by chance, so it is sought in the leading components of a quick CCA. Every
second row is then held out and predicted from the rest. In a series, a moving average predicts
clearly better than the mean. It does so in a sorted table too, but there a few polynomial segments
predict better still.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.signal import lfilter
from scipy.sparse import csr_array
from sklearn.tree import DecisionTreeRegressor

from .._math.cca import LinearCCA
from .._math.linalg import centred_ranks, principal_axes, unit_columns

ENOUGH_COLUMNS = 400  # about the most columns that are read to detect a series
N_COMPONENTS = 10  # the most components that the quick CCA finds
MIN_BLOCKS = 16  # the fewest blocks into which a series is cut
# Autocorrelation is ignored unless it raises the variance of a correlation by this fraction.
LEAST_INFLATION = 0.25
LEAST_Z = 3.5  # the z statistic that the best of several moving averages must reach
# The number of segments is limited so that they average this many training rows, unless the rows
# are few. A table sorted into many smaller classes cannot be distinguished from repeated measures.
SHORTEST_SEGMENT = 16
MOST_DEGREE = 3  # the highest degree of a segment's polynomial
# The autocorrelation has faded once it stays below this fraction of its peak. At 0.1, the
# permutation test is a little liberal.
FADED = 0.05


def block_size_of(views: Sequence[np.ndarray], outcome: np.ndarray | None = None) -> int:
    """Return the lag by which the autocorrelation has faded, or 1 if the rows are not a series.

    The lag is a power of two, but is capped so that the rows fill at least `MIN_BLOCKS` blocks. The
    result is also 1 if the autocorrelation is too weak to matter, by `LEAST_INFLATION`.
    """
    if (longest := len(views[0]) // MIN_BLOCKS) < 2:
        return 1
    if len(views) == 1:  # its two halves then serve as the views
        views = [views[0][:, : -(-views[0].shape[1] // 2)], views[0][:, views[0].shape[1] // 2 :]]
    columns = _components(views, outcome)
    size = next_fast_len(len(columns) + longest, real=True)
    lagged = irfft(np.abs(rfft(columns, size, axis=0)) ** 2, size, axis=0)[1 : longest + 1]
    # By Bartlett's formula, this is the fraction by which autocorrelation raises the variance of a
    # correlation, for each component and each pair of views.
    inflation = 2 * np.einsum("lvk,lwk->kvw", lagged, lagged) * (1 - np.eye(columns.shape[1]))
    if inflation.max() < LEAST_INFLATION or not _is_series(columns.reshape(len(columns), -1)):
        return 1
    lags = 2 ** np.arange(int(np.log2(longest)) + 1)
    sums = np.abs(
        np.einsum("lvk,kv->l", lagged[lags - 1], np.sqrt(inflation.max(axis=2).clip(min=0)))
    )
    # The last lag above the threshold counts, since an autocorrelation may fade and come back.
    lag = 2 * lags[sums >= FADED * sums.max()][-1]
    return int(min(lag, longest))


def _components(views: Sequence[np.ndarray], outcome: np.ndarray | None) -> np.ndarray:
    """Return the components of a ridge CCA of the ranks, (n_rows, n_views, n_components).

    Each has norm 1. An outcome counts as one more view, but if it has classes, their means are
    subtracted instead, because only the variation within a class can leak from a neighbouring row.
    A wide view is thinned to evenly spaced columns, so that all views have about `ENOUGH_COLUMNS`
    at most.
    """
    most = max(ENOUGH_COLUMNS // len(views), 1)
    ranks = [unit_columns(centred_ranks(a[:, :: -(-a.shape[1] // most)])) for a in views]
    if outcome is not None:
        _, classes, counts = np.unique(outcome, return_inverse=True, return_counts=True, axis=0)
        if 2 * len(counts) < len(outcome) and (outcome % 1 == 0).all():
            members = csr_array((1 / counts[classes], (classes, np.arange(len(classes)))))
            ranks = [unit_columns(each - (members @ each)[classes]) for each in ranks]
        else:
            ranks.append(unit_columns(centred_ranks(outcome[:, :most])))
    joined, widths = np.hstack(ranks), [each.shape[1] for each in ranks]
    cca = LinearCCA.from_covariance(joined.T @ joined, 1.0, widths)
    weights = cca.solve(min(N_COMPONENTS, sorted(widths)[-2]), sum(widths) / len(joined)).weights
    return np.stack([unit_columns(joined[:, a] @ weights[a]) for a in cca.spans], axis=1)


def _is_series(columns: np.ndarray) -> bool:
    """Say whether a moving average predicts every second row from the other rows.

    It must do so better than chance, and better than every piecewise polynomial fit.
    """
    train, test = columns[:-1:2], columns[1::2]
    best = max(_moving_averages(train), key=lambda each: _explained_squares(each, test))
    if np.vdot(best, test) < LEAST_Z * np.sqrt((best.T @ best * (test.T @ test)).sum() / len(test)):
        return False
    gain, axis = _explained_squares(best, test), principal_axes(best)[2][:, :1]
    # A table that is sorted by one number, or by its classes, may change along one axis alone.
    sorted_fits = (
        (each, b) for a, b in [(train @ axis, test @ axis), (train, test)] for each in _segmented(a)
    )
    return all(_explained_squares(*each) < gain for each in sorted_fits)


def _moving_averages(train: np.ndarray) -> Iterator[np.ndarray]:
    """Yield two-sided exponential moving averages, of doubling widths.

    Each is evaluated halfway between a training row and the next, where a held-out row lies.
    """
    both = np.c_[train, np.ones(len(train))]
    for width in 2.0 ** np.arange(-1, np.log2(len(train) / 8)):
        kept = np.exp(-1 / width)
        total = lfilter([1], [1, -kept], both, axis=0)
        total[:-1] += lfilter([1], [1, -kept], both[:0:-1], axis=0)[::-1]
        yield total[:, :-1] / total[:, -1:]


def _explained_squares(predicted: np.ndarray, test: np.ndarray) -> float:
    """Return the sum of squares that the best positive multiple of the predictions explains."""
    return float(max(np.vdot(predicted, test), 0) ** 2 / (np.vdot(predicted, predicted) + 1e-300))


def _segmented(train: np.ndarray) -> Iterator[np.ndarray]:
    """Yield piecewise polynomial predictions of the held-out rows, with ever more segments.

    A regression tree on the row number chooses where the segments end.
    """
    places = np.arange(len(train))
    most = max(len(train) // SHORTEST_SEGMENT, min(MIN_BLOCKS, len(train) // 5))
    tree = DecisionTreeRegressor(max_leaf_nodes=most).fit(places[:, None], train).tree_
    inner = np.flatnonzero(tree.children_left >= 0)
    cuts = np.ceil(tree.threshold[inner[np.argsort(tree.children_left[inner])]]).astype(int)
    for count in np.unique(np.geomspace(1, len(cuts) + 1, 16).round().astype(int)) - 1:
        for fitted in _polynomials(train, np.r_[0, np.sort(cuts[:count])]):
            yield (fitted + np.r_[fitted[1:], fitted[-1:]]) / 2  # a held-out row lies between two


def _polynomials(values: np.ndarray, starts: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the least-squares fit of a polynomial per segment, for each degree in turn.

    The segments begin at `starts`. The recurrence is that of Forsythe's orthogonal polynomials.
    """
    sizes = np.diff(starts, append=len(values))

    def totals(terms: np.ndarray) -> np.ndarray:
        return np.add.reduceat(terms, starts).repeat(sizes, axis=0)

    places = (np.arange(len(values)) - (starts + (sizes - 1) / 2).repeat(sizes))[:, None]
    fitted = 0 * values
    term = np.ones(places.shape)
    before = 0 * places
    earlier_norm = 1 + 0 * places
    for _ in range(MOST_DEGREE + 1):
        norm = totals(term**2) + 1e-9
        yield (fitted := fitted + term / norm * totals(term * values))
        term, before, earlier_norm = places * term - norm / earlier_norm * before, term, norm
