import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from sklearn_pnmcca import stack_views

FRAME = pd.DataFrame({"a": [1, 2, 3], "b": [4.0, 5.0, 6.0]}, index=["x", "y", "z"])


def test_arrays():
    X, widths = stack_views([[[1, 2], [3, 4]], np.array([5, 6])])
    assert_array_equal(X, [[1, 2, 5], [3, 4, 6]])
    assert widths == [2, 1]


def test_frames_keep_their_names_and_index():
    X, widths = stack_views([FRAME, FRAME.b, np.array([7, 8, 9]), FRAME.a.rename("c")])
    assert list(X.columns) == ["a", "view0_b", "view1_b", "view2_0", "c"]
    assert_array_equal(X.loc["y"], [2, 5, 5, 8, 2])
    assert widths == [2, 1, 1, 1]


def test_polars_stays_polars():
    X, _ = stack_views([pl.DataFrame({"a": [1, 2]}), pl.Series("b", [3, 4]), np.eye(2)])
    assert X.to_dict(as_series=False) == {
        "a": [1, 2],
        "b": [3, 4],
        "view2_0": [1, 0],
        "view2_1": [0, 1],
    }


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([FRAME], "at least two"),
        (FRAME, "list of at least two"),
        ([FRAME, FRAME, FRAME[:2]], "view 2 has 2 rows, but view 0 has 3"),
        ([FRAME, FRAME[::-1]], "index of view 1 is ordered differently"),
        ([np.ones(3), FRAME, FRAME.reset_index(drop=True)], "view 2 differs from that of view 1"),
    ],
)
def test_refusals(tables, message):
    with pytest.raises(ValueError, match=message):
        stack_views(tables)
