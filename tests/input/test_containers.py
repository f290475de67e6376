"""Every container gives the result of a plain array, with its labels checked."""

import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import PostNonlinearCCA, stack_views
from sklearn_pnmcca.inspection import bootstrap_components, component_significance
from sklearn_pnmcca.plotting import DistortionDisplay, LoadingsDisplay

DAYS = pd.date_range("2020", periods=200)
FRAMES = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, dd.from_pandas]


def quick(views=(4, 3)):
    settings = {"hidden_size": 5, "smoothing": np.inf, "prior": "linear", "shrinkage": 0}
    return PostNonlinearCCA(2, views=views, **settings)


@pytest.fixture
def frame(table):
    return pd.DataFrame(table, columns=list("abcdefg"))


@pytest.fixture
def merged(frame):
    """The same rows, in an order that differs from one computation to the next."""
    left, right = frame.iloc[:, :4].reset_index(), frame.iloc[::-1, 4:].reset_index()
    with dask.config.set({"dataframe.shuffle.method": "disk"}):
        yield dd.from_pandas(left, 4).merge(dd.from_pandas(right, 4), on="index")


@pytest.mark.parametrize("make", FRAMES)
def test_columns_named_like_methods(frame, table, make):
    frame.columns = ["collect", "column_names", "hstack", "iloc", "chunks", "to_frame", "data"]
    assert_allclose(quick().fit_transform(make(frame)), quick().fit_transform(table))


@pytest.mark.parametrize("make", FRAMES)
@pytest.mark.parametrize("column", [DAYS, DAYS - DAYS[0], DAYS.date])
def test_dates_are_not_numbers(frame, make, column):
    with pytest.raises(TypeError, match="column 'b' of X"):
        quick().fit(make(frame.assign(b=column)))


def test_a_lazy_polars_frame_is_refused(frame):
    with pytest.raises(TypeError, match="collect"):
        quick().fit(pl.from_pandas(frame).lazy())


@pytest.mark.parametrize(
    "make",
    [
        lambda X: pd.DataFrame(X).astype("Float64").to_numpy(object),
        lambda X: pa.Table.from_pandas(pd.DataFrame(X)),
        lambda X: da.from_array(np.ma.masked_equal(np.nan_to_num(X), 0), (64, 3)),
        lambda X: xr.DataArray(da.from_array(X, (64, 3))),
        xr.DataArray,
    ],
)
def test_gaps_in_any_form(table, make):
    table[::7, 1] = np.nan
    assert_allclose(quick().fit_transform(make(table)), quick().fit_transform(table), atol=1e-9)


def test_dask_frames_stay_paired_after_a_merge(merged, table):
    X, y, expected = merged[list("abcd")], merged[list("efg")], quick().fit(table).correlations_
    assert_allclose(quick(None).fit(X, y).correlations(X, y), expected)
    stacked, _ = stack_views([X, y])
    assert_allclose(quick().fit(stacked).correlations(stacked), expected)


def test_dask_frames_that_cannot_be_paired_are_refused(merged, frame, table):
    X = merged[list("abcd")]
    for y in table[:, 4:], merged[list("efg")].shuffle("e"):
        with pytest.raises(ValueError, match="no fixed order"):
            quick(None).fit(X, y)
    with pytest.raises(ValueError, match="no fixed order"):
        quick().fit(frame).score(merged[list("abcdefg")], merged[["a", "b"]])
    with pytest.raises(ValueError, match="ordered differently"):
        stack_views([dd.from_pandas(frame, 3), dd.from_pandas(frame[::-1], 2, sort=False)])


def test_parquet_with_unused_columns(frame, table, tmp_path):
    dd.from_pandas(frame.assign(id="x", spare=1.0), 3).to_parquet(tmp_path)
    model = quick([list("dcba"), list("efg")]).fit(dd.read_parquet(tmp_path))
    assert_allclose(model.correlations_, quick().fit(table).correlations_)


def test_significance_with_unknown_chunk_sizes(table):
    lazy = da.from_array(table, (64, -1))
    found, expected = (
        component_significance(quick(), X, n_permutations=9, random_state=0).correlations
        for X in (lazy[lazy[:, 0] < np.inf], table)
    )
    assert_allclose(found, expected)


def test_xarray_coordinates_are_checked(table):
    X = xr.DataArray(table[:, :4], coords={"time": DAYS, "sensor": list("abcd")})
    y = xr.DataArray(table[:, 4:], dims=["time", "reference"], coords={"time": DAYS})
    model = quick(None).fit(X, y)
    assert isinstance(model.transform(X), np.ndarray)
    assert stack_views([X, y])[0].index.equals(DAYS)
    with pytest.raises(ValueError, match="ordered differently"):
        model.score(X, y[::-1])
    with pytest.raises(ValueError, match="'d' in place of 'a'"):
        model.transform(X[:, ::-1])


@pytest.mark.parametrize("names", [range(400, 470, 10), [("probe", i) for i in range(7)]])
def test_names_that_are_not_text(frame, names):
    frame.columns = pd.Index(names)
    model = quick().fit(frame)
    with pytest.raises(ValueError, match="renamed or reordered"):
        model.transform_view(frame.iloc[:, [1, 0, 2, 3]], 0)
    assert LoadingsDisplay.from_estimator(model).names[0][0] == str(names[0])
    assert DistortionDisplay.from_estimator(model, frame, columns=[1]).names == [str(names[1])]


def test_tuples_select_columns(frame):
    frame.columns = pd.MultiIndex.from_tuples([("probe", i) for i in range(7)])
    views = [list(frame.columns[3:]), list(frame.columns[:3])]
    assert quick(views).fit(frame).views_ == [[3, 4, 5, 6], [0, 1, 2]]


@pytest.mark.parametrize("names", [list("wxyz"), [10, 20, 30, 40]])
def test_a_view_as_it_was_before_stacking(table, names):
    views = pd.DataFrame(table[:, :4], columns=names), pd.DataFrame(table[:, 4:], columns=names[:3])
    X, _ = stack_views(views)
    model = quick().fit(X)
    assert_array_equal(model.transform_view(views[1], 1), model.transform_views(X)[1])
    with pytest.raises(ValueError, match="renamed or reordered"):
        model.transform_view(views[1].iloc[:, ::-1], 1)


def test_a_pipeline_scores_with_metadata_routing(table):
    pipeline = make_pipeline(StandardScaler(), quick())
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(pipeline, table, cv=2, error_score="raise")
    assert_array_equal(routed, cross_val_score(pipeline, table, cv=2))


def test_weights_in_a_score_equal_repeated_rows(table):
    model, counts = quick().fit(table), np.arange(200) % 4
    repeated = table.repeat(counts, axis=0)
    assert model.score(table, sample_weight=counts / 7) == pytest.approx(model.score(repeated))
    assert_allclose(model.correlations(table, sample_weight=counts), model.correlations(repeated))
    assert model.score(table, table[:, :2], counts) == pytest.approx(
        model.score(repeated, repeated[:, :2])
    )


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1] * 100, "row 1"), ([np.inf] * 200, "row 0"), ([0] * 200, "zero"), ([1], "200 rows")],
)
def test_bad_weights(table, weights, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(table).score(table, sample_weight=weights)


def test_an_index_with_ties_fixes_no_order_until_it_is_persisted(frame):
    frame = frame.assign(day=np.arange(200) % 7, id=np.arange(200)[::-1], w=1.0 * (frame.a > 0))
    columns, lazy = list("abcdefg"), dd.from_pandas(frame, 4)
    expected = quick().fit(frame[columns], sample_weight=frame.w).correlations_
    with pytest.raises(ValueError, match=r"key with ties.*persist"):
        quick().fit(lazy.set_index("day")[columns], sample_weight=lazy.set_index("day").w)
    for fixed in lazy.set_index("day").persist(), lazy.set_index("id"):
        model = quick().set_params(block_size=1).fit(fixed[columns], sample_weight=fixed.w)
        assert_allclose(model.correlations_, expected)


@pytest.mark.parametrize("make", [lambda X: dd.from_pandas(X, 3), xr.DataArray])
def test_set_output_keeps_the_index(frame, make):
    frame.index += 1000
    model = quick().fit(frame.to_numpy()).set_output(transform="pandas")
    with warnings.catch_warnings(action="ignore"):  # that fit saw no names
        expected = model.transform(frame)
        pd.testing.assert_frame_equal(model.transform(make(frame)), expected, check_names=False)
        found = model.set_output(transform="polars").transform(make(frame))
    assert found.columns == list(expected.columns)
    assert_allclose(found, expected)


@pytest.mark.parametrize("make", [*FRAMES, xr.DataArray, sparse.coo_matrix])
def test_the_test_and_the_bootstrap_take_what_fit_takes(frame, make):
    def answers(X, y):
        test = component_significance(quick(None), X, y, n_permutations=9, random_state=0)
        bootstrap = bootstrap_components(quick(None), X, y, n_resamples=2, random_state=0)
        return np.c_[test.correlations, bootstrap.correlation_intervals]

    X, y = frame[list("abcd")], frame[list("efg")]
    assert_allclose(answers(make(X), make(y)), answers(X, y))
