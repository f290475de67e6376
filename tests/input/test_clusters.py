"""Which rows stay together, and the folds that follow."""

import dask.array as da
import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.model_selection import KFold, LeaveOneOut

from sklearn_pnmcca import GradKCCA
from sklearn_pnmcca._data.clusters import with_clusters
from sklearn_pnmcca._data.splits import Splitter
from sklearn_pnmcca._io.rows import Rows


def series(rng, n_rows, phi, width=8):
    return lfilter([(1 - phi**2) ** 0.5], [1, -phi], rng.normal(size=(n_rows + 500, width)), 0)[
        500:
    ]


def block_size(cells):
    return with_clusters(Rows.of(cells), "auto")[1]


NO_SERIES = {
    "independent": lambda rng, n: np.zeros((n, 8)),
    "sorted by class": lambda rng, n: 3 * rng.normal(size=(6, 8))[np.arange(n) * 6 // n],
    "sorted by a number": lambda rng, n: 5 * np.sort(rng.normal(size=(n, 1)), axis=0),
}


@pytest.mark.parametrize("kind", NO_SERIES)
@pytest.mark.parametrize("n_rows", [12, 100, 600, 5000])
def test_sorted_tables_are_no_series(kind, n_rows):
    rng = np.random.default_rng(0)
    tables = (NO_SERIES[kind](rng, n_rows) + rng.normal(size=(n_rows, 8)) for _ in range(20))
    assert sum(block_size(each) > 1 for each in tables) <= 1


@pytest.mark.parametrize(
    ("phi", "noise"), [(0.5, 0), (0.8, 0), (0.95, 0), (0.95, 1.5), (0.99, 0.7)]
)
def test_a_block_spans_most_of_the_autocorrelation_also_under_noise(phi, noise):
    rng = np.random.default_rng(0)
    cells = np.exp(series(rng, 4000, phi) + noise * rng.normal(size=(4000, 8)))
    cells[rng.random(cells.shape) < 0.1] = np.nan
    assert 1e-4 < phi ** block_size(cells) < 0.3


def test_copies_are_no_series_and_stay_in_their_originals_block():
    rng = np.random.default_rng(0)
    assert block_size(rng.normal(size=(200, 5)).repeat(4, axis=0)) == 1
    rows, size = with_clusters(Rows.of(np.tile(series(rng, 500, 0.8), (2, 1))), "auto")
    assert rows.clusters.tolist() == 2 * (np.arange(500) // size).tolist()


def test_copies_and_groups_stay_on_one_side():
    rng = np.random.default_rng(0)
    cells, groups = (
        rng.normal(size=(60, 4))[rng.integers(60, size=100)],
        rng.integers(200, size=100),
    )
    rows = with_clusters(Rows.of(cells)._replace(clusters=groups), "auto")[0]
    for train, test in [*Splitter().folds(rows, 3), *Splitter().regression_folds(rows)]:
        assert not set(groups[train]) & set(groups[test])
        assert not set(cells[train, 0]) & set(cells[test, 0])
    for train, test in Splitter(KFold(3), 100).folds(rows, 3):
        assert not set(cells[train, 0]) & set(cells[test, 0])
    coarse = Rows.of(1.0 * rng.integers(3, size=(500, 3)))
    assert with_clusters(coarse, 1)[0].cluster_numbers.max() == 499


def test_later_spans_follow_their_training_rows_and_lie_within_a_fold():
    rows = with_clusters(Rows.of(np.random.default_rng(0).normal(size=(500, 2))), 7)[0]
    splitter = Splitter(block_size=7)
    spans, folds = splitter.later_spans(rows), splitter.folds(rows, 3)
    assert sum(len(test) for _, test in spans) > 350
    for train, test in spans:
        assert train.tolist() == list(range(test.min()))
        assert test.min() % 7 == 0
        assert sum(set(test) <= set(fold.test) for fold in folds) == 1


def test_leave_one_out_holds_out_every_row_once():
    folds = Splitter(LeaveOneOut(), 25).folds(Rows.of(np.arange(25.0)[:, None]), 3)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(25))
    assert all(sorted([*train, *test]) == list(range(25)) for train, test in folds)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_block_size_says_what_was_used(make_model):
    X = series(np.random.default_rng(0), 400, 0.8, width=7)
    assert make_model().fit(X).block_size_ in (8, 16, 25)
    assert make_model(block_size=5).fit(X).block_size_ == 5
    assert make_model().fit(X, groups=np.arange(400) % 20).block_size_ == 1
    with pytest.raises(ValueError, match="block_size"):
        make_model(block_size=0).fit(X)


def test_a_long_series_is_seen_in_its_sample():
    X = series(np.random.default_rng(0), 200_000, 0.98)
    models = (GradKCCA(views=2, kernel="linear", shrinkage=0) for _ in range(2))
    local, lazy = (
        m.fit(x).block_size_ for m, x in zip(models, (X, da.from_array(X, 70_000)), strict=True)
    )
    assert 100 < local == lazy < 400
