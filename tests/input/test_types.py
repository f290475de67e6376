"""The types that Arrow, Dask, Polars and plain lists give a table change no result."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from sklearn_pnmcca import PostNonlinearCCA, stack_views

FIXED = {"hidden_size": 4, "smoothing": 10, "prior": "normal", "shrinkage": 0.01}
GRADES = ["poor", "fair", "good"]


@pytest.fixture
def frame(table):
    return pd.DataFrame(table, columns=list("abcdefg"))


def fit(X):
    return PostNonlinearCCA(2, views=[4, 3], **FIXED).fit(X)


def arrow_backed(frame):
    return pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)


def with_gaps(column):
    return column.mask(column.index % 9 == 0)


COLUMNS = {
    "bins": lambda a: with_gaps(pd.qcut(a, 4)),
    "grades": lambda a: with_gaps(pd.qcut(a, 3, labels=GRADES)),
    "text": lambda a: with_gaps(pd.qcut(a, 3, labels=GRADES).astype(object)),
    "booleans": lambda a: with_gaps((a > a.median()).astype(object)),
    "nanoseconds": lambda a: (a * 1e17).astype(int),
}


@pytest.mark.parametrize("container", [pa.table, arrow_backed, lambda X: dd.from_pandas(X, 2)])
@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_a_column_reads_the_same_from_any_library(frame, column, container):
    X = frame.assign(b=column(frame.b))
    assert_allclose(fit(container(X)).transform(container(X)), fit(X).transform(X), atol=1e-5)


def test_nested_lists_keep_their_numbers_and_gaps_beside_text(frame):
    X = frame.assign(b=COLUMNS["text"](frame.b), c=with_gaps(frame.c))
    assert_allclose(fit(X.to_numpy().tolist()).correlations_, fit(X).correlations_)


def test_impute_keeps_arrow_types_and_fills_a_column_of_nulls(frame):
    X = frame.assign(b=COLUMNS["grades"](frame.b))
    model, given = fit(X), arrow_backed(X)
    filled, expected = model.impute(given, as_frame=True), model.impute(X, as_frame=True)
    assert filled.b.dtype == given.b.dtype
    pd.testing.assert_series_equal(pa.table(filled)["b"].to_pandas(), expected.b, check_names=False)
    row = arrow_backed(X[:1].assign(b=None))
    assert model.impute(row, as_frame=True).b[0] == expected.b[0]


def test_impute_gives_labels_that_align_with_the_input(frame):
    X = frame.assign(c=with_gaps(frame.c)).set_axis(np.arange(7) * 0.5, axis=1)
    assert X.fillna(fit(X).impute(X, as_frame=True)).notna().all(axis=None)


def test_a_name_that_two_polars_views_have_is_kept_apart(table):
    X, y = pl.DataFrame(table[:, :4]), pl.DataFrame(table[:, 4:])
    filled = PostNonlinearCCA(2, **FIXED).fit(X, y).impute(X, y, as_frame=True)
    assert filled.columns[3:5] == ["column_3", "column_0_right"]
    assert_allclose(filled.to_numpy(), table)


DAYS = pd.date_range("2021-01-01", periods=200, tz="UTC")


@pytest.mark.parametrize(
    ("labels", "same"),
    [
        (DAYS, DAYS.tz_convert("Asia/Tokyo").as_unit("s")),
        (pd.Index(range(5, 205)), pd.Index(range(5, 205), dtype="uint16[pyarrow]")),
        (DAYS.astype(str).astype(object), DAYS.astype(str).astype("string[pyarrow]")),
    ],
)
def test_row_labels_are_compared_by_value(frame, labels, same):
    first, second = frame.iloc[:, :4].set_axis(labels), frame.iloc[:, 4:]
    assert_allclose(stack_views([first, second.set_axis(same)])[0], frame)
    with pytest.raises(ValueError, match="index"):
        stack_views([first, second.set_axis(same[::-1])])
