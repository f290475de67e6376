"""The summary sorts only doubtful columns, which keeps it cheaper than a GradKCCA fit."""

import numpy as np
import pytest

from sklearn_pnmcca._data.marginals import Marginal
from sklearn_pnmcca._data.outliers import MAX_OUTLIER_SHARE, find_breaks, plainly_regular


def has_a_break(column):
    return bool(list(find_breaks(0, Marginal.of(column), MAX_OUTLIER_SHARE)))


@pytest.mark.parametrize("n_rows", [2, 5, 30, 200, 3000])
def test_a_column_passed_as_regular_varies_and_has_no_bound(n_rows):
    rng = np.random.default_rng(n_rows)
    normal = rng.standard_normal((n_rows, 100))
    spikes = np.where(rng.random(normal.shape) < 0.01, rng.uniform(1, 30, 100), 1)
    cells = np.hstack(
        [normal * spikes, np.exp(normal) * spikes, normal.round() * spikes, spikes, normal**5]
    )
    regular = plainly_regular(cells)
    for column in cells.T[regular]:
        assert np.ptp(column) > 0
        assert not has_a_break(column)
    if n_rows >= 200:
        assert plainly_regular(normal).mean() > 0.95
        assert any(map(has_a_break, cells.T))


@pytest.mark.parametrize("n_rows", [6, 7, 8, 9])
def test_a_few_normal_cells_seldom_hold_an_outlier(n_rows):
    columns = np.random.default_rng(0).normal(size=(300, n_rows))
    breaks = [find_breaks(0, Marginal.of(column), MAX_OUTLIER_SHARE) for column in columns]
    assert sum(each.is_wild for found in breaks for each in found) <= 3
