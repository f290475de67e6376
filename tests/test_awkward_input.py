"""Tables as users hold them give the same result as clean ones."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from joblib import Parallel, delayed
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_selector
from sklearn.model_selection import cross_val_score

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NAMES = list("abcdefg")


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


CONTAINERS = {
    "float32": lambda X: X.astype(np.float32),
    "integers": lambda X: X.astype(np.int32),
    "objects": lambda X: X.astype(object),
    "lists": lambda X: X.tolist(),
    "nullable": lambda X: pd.DataFrame(X, columns=NAMES).astype("Int64"),
    "arrow": lambda X: pd.DataFrame(X, columns=NAMES).astype("float64[pyarrow]"),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES),
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "reversed strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_give_the_float64_result(make_model, table, container):
    X = (table * 1000).round()
    held = CONTAINERS[container](X)
    assert_allclose(make_model().fit_transform(held), make_model().fit_transform(X), atol=1e-9)


def test_booleans_give_the_float64_result(make_model, table):
    X = table > np.median(table, axis=0)
    assert_allclose(make_model().fit_transform(X), make_model().fit_transform(X * 1.0), atol=1e-9)


def test_every_way_to_write_a_gap_gives_the_same_result(table):
    table[::7, 1] = np.nan
    frame = pd.DataFrame(table, columns=NAMES)
    nullable = frame.astype("Float64")
    expected = PostNonlinearCCA(2, views=[4, 3]).fit_transform(table)
    masked = np.ma.array(np.nan_to_num(table), mask=np.isnan(table))
    polars = pl.DataFrame(table, schema=NAMES).fill_nan(None)
    for held in (nullable, nullable.astype(object), masked, polars):
        assert_allclose(PostNonlinearCCA(2, views=[4, 3]).fit_transform(held), expected, atol=1e-9)


@pytest.mark.parametrize(("factor", "shift"), [(1e12, 0), (1e-12, 0), (1, 1e8), (-1, 0)])
def test_units_do_not_matter(make_model, table, factor, shift):
    changed = table.copy()
    changed[:, [1, 5]] = changed[:, [1, 5]] * factor + shift
    embeddings = [make_model().fit_transform(X) for X in (table, changed)]
    assert subspace_distance(*embeddings) < 1e-3


@pytest.mark.parametrize(
    "views",
    [
        [["a", "b", "c", "d"], ["e", "f", "g"]],
        [[1, 3, 5, 7], slice(2, None, 2)],
        [make_column_selector("^[a-d]$"), np.array([0, 0, 1, 0, 1, 0, 1, 0], dtype=bool)],
    ],
)
def test_interleaved_views_and_a_text_column(make_model, table, views):
    frame = pd.DataFrame(table, columns=NAMES).assign(id=[f"row {i}" for i in range(len(table))])
    frame = frame[["id", *"aebfcgd"]]
    model = make_model(views=views).fit(frame)
    assert model.views_ == [[1, 3, 5, 7], [2, 4, 6]]
    assert_allclose(model.transform(frame), make_model().fit_transform(table), atol=1e-9)


def test_a_slice_of_names_includes_its_end(make_model, table):
    model = make_model(views=[slice("a", "d"), slice("e", None)])
    assert model.fit(pd.DataFrame(table, columns=NAMES)).views_ == [[0, 1, 2, 3], [4, 5, 6]]


def test_degenerate_columns(make_model, table):
    rng, n = np.random.default_rng(0), len(table)
    rare = rng.exponential(size=n) * (rng.random(n) < 0.05)
    extra = [np.full(n, 0.1), table[:, 0], rng.integers(2, size=n), rare, np.arange(n) == 3]
    X = np.column_stack([*extra, table])
    model = make_model(views=[9, 3]).fit(X)
    weights = model.x_weights_.T if make_model.kind == "gradkcca" else model.components_[0]
    assert_array_equal(weights[:, 0], 0)
    assert np.isfinite(model.transform(X)).all()
    assert np.isfinite(
        cross_val_score(make_model(views=[9, 3]), X, cv=2, error_score="raise")
    ).all()


def test_values_that_differ_by_rounding_alone(table):
    table[:, 0] = np.where(table[:, 0] > 0, 0.3, 7.0) + 1e-15 * (np.arange(len(table)) % 9)
    model = PostNonlinearCCA(2, views=[4, 3]).fit(table)
    assert model.correlations(table)[0] > 0.8


def test_extreme_cells_are_named(make_model, table):
    table[17, 5] = 1e9
    with pytest.warns(UserWarning, match=r"1e\+09 in row 17, column 'f' of X"):
        make_model().fit(pd.DataFrame(table, columns=NAMES))


@pytest.mark.parametrize(("columns", "value"), [(0, 1e9), (2, 1e9), (8, -1e9), (slice(None), 1e4)])
def test_a_fault_does_not_spoil_the_spline(paper, columns, value):
    X = paper.X.copy()
    X[17, columns] = value
    with pytest.warns(UserWarning, match="treated as missing"):
        model = PostNonlinearCCA(2, views=2).fit(X)
    assert model.score(paper.X_test, paper.shared_test) > -0.01


@pytest.mark.parametrize("deviations", [8, 30, 1e4])
@pytest.mark.filterwarnings("ignore:.*extreme cell")
def test_an_extreme_row_does_not_become_a_component(deviations):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(1400, 1))
    X = 0.4 * shared * [1, -1, 1, -1, 1, -1] + rng.normal(size=(1400, 6))
    X[0] = deviations
    model = PostNonlinearCCA(views=2).fit(X[:400])
    assert abs(np.corrcoef(model.transform(X[400:])[:, 0], shared[400:, 0])[0, 1]) > 0.6


@pytest.mark.parametrize("value", [1e6, -1e300])
def test_far_rows_give_finite_output(make_model, table, value):
    model = make_model().fit(table)
    table[0, 0] = table[1] = value
    assert np.isfinite([model.transform(table), *model.transform_views(table)]).all()


def test_the_consensus_leans_on_the_view_in_range(paper, paper_model):
    X = paper.X_test[:50].copy()
    X[:, 1] = 1e6
    assert_allclose(paper_model.transform(X), paper_model.transform(paper.X_test[:50]), atol=0.1)


def test_sorted_rows(paper):
    model = PostNonlinearCCA(2, views=2).fit(paper.X[paper.shared[:, 0].argsort()])
    assert model.score(paper.X_test, paper.shared_test) > -0.005


def test_sorted_rows_match_shuffled_ones(make_model, table):
    models = [make_model().fit(X) for X in (table, table[table[:, 0].argsort()])]
    assert subspace_distance(*(model.transform(table) for model in models)) < 0.1


def test_rows_are_embedded_one_by_one(make_model, table):
    model = make_model().fit(table)
    new = table[:20] * 1.5
    if make_model.kind != "gradkcca":
        new[np.random.default_rng(0).random(new.shape) < 0.15] = np.nan
    batch = model.transform(new)
    assert_allclose(np.vstack([model.transform(row[None]) for row in new]), batch, atol=1e-10)
    assert_allclose(model.transform(new[::-1])[::-1], batch, atol=1e-10)


@pytest.mark.slow
def test_wide_noise(make_model):
    X = np.random.default_rng(0).normal(size=(530, 1000))
    with pytest.warns(UserWarning, match="training correlations mean nothing"):
        model = make_model(1, views=2).fit(X[:30])
    assert abs(model.correlations(X[30:])[0]) < 0.15


def test_identical_views(make_model, table):
    X = np.hstack([table[:, :4]] * 2)
    model = make_model(views=2).fit(X)
    # The ReLU networks of the two copies are trained apart, and only briefly here.
    assert_allclose(model.correlations(X), 1, atol=0.02 if make_model.kind == "relu" else 1e-6)
    assert np.isfinite(model.transform(X)).all()


def test_hidden_size_above_the_distinct_values(table):
    X = np.digitize(table, np.quantile(table, [0.2, 0.4, 0.6, 0.8]))
    assert PostNonlinearCCA(views=[4, 3], hidden_size=1024).fit(X).hidden_size_ == 4
    assert PostNonlinearCCA(views=[4, 3], hidden_size=1024).fit(table[:20]).hidden_size_ == 19


@pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)
def test_empty_rows_are_counted_and_left_out(make_model, table):
    X = np.vstack([table, np.full((3, 7), np.nan)])
    with pytest.warns(UserWarning, match="3 row.* left out.*rows 200, 201, 202"):
        model = make_model().fit(X)
    with pytest.warns(UserWarning, match="3 row.* embedded at 0: rows 200, 201, 202"):
        embedding = model.transform(X)
    assert_array_equal(embedding[-3:], 0)
    assert subspace_distance(make_model().fit_transform(table), embedding[:-3]) < 0.02


@pytest.mark.parametrize("make_model", ["relu"], indirect=True)
def test_a_short_last_batch(make_model, table):
    short, even = (make_model(batch_size=size).fit(table[:65]) for size in (64, 65))
    assert_allclose(short.correlations(table[65:]), even.correlations(table[65:]), atol=0.02)


@pytest.mark.slow
def test_fits_repeat_and_leave_the_global_generators_alone(make_model, table):
    before = np.random.get_bit_generator().state["state"], torch.get_rng_state()
    here = make_model().fit_transform(table)
    assert_array_equal(make_model().fit_transform(table), here)
    np.testing.assert_equal(np.random.get_bit_generator().state["state"], before[0])
    assert torch.equal(torch.get_rng_state(), before[1])
    jobs = (delayed(make_model().fit_transform)(table) for _ in range(2))
    assert_allclose(Parallel(n_jobs=2)(jobs), [here, here], atol=1e-10)


def test_inputs_are_not_changed(make_model, table):
    original = table.copy()
    model = make_model().fit(table)
    for method in (model.transform, model.transform_views, model.correlations, model.score):
        method(table)
    assert_array_equal(table, original)
    assert table.flags.writeable


def test_scattered_faults_cost_their_cells_and_not_their_rows(paper):
    faulty = np.random.default_rng(0).random(paper.X.shape) < 0.01
    faulty[5, [0, 9]] = True
    with pytest.warns(UserWarning, match=f"^{faulty.sum()} extreme cell"):
        coded = PostNonlinearCCA(2, views=2).fit_transform(np.where(faulty, -999, paper.X))
    clean = PostNonlinearCCA(2, views=2).fit_transform(np.where(faulty, np.nan, paper.X))
    assert_allclose(coded, clean, atol=1e-9)


@pytest.mark.parametrize("deviations", [18, 20, 22])
@pytest.mark.filterwarnings("ignore:.*(extreme cell|embedded at 0)")
def test_a_row_that_is_only_partly_fenced_is_still_set_aside(table, deviations):
    table = table - table.mean(axis=0)
    clean = PostNonlinearCCA(2, views=[4, 3]).fit(table[1:])
    table[0] = deviations * table.std(axis=0) * [1, -1, 1, -1, 1, -1, 1]
    model = PostNonlinearCCA(2, views=[4, 3]).fit(table)
    assert_allclose(model.correlations_, clean.correlations_, atol=0.03)


FAR_CODES = [
    (lambda x: x, [-999]),
    (lambda x: x, [1e20]),
    (lambda x: x, [-999, -998]),
    (lambda x: np.digitize(x, np.quantile(x, [0.2, 0.5, 0.8])), [99]),
    (lambda x: 1.0 * (x > np.median(x)), [-9]),
]


@pytest.mark.parametrize(
    ("column", "codes", "n_coded"),
    [
        *((*each, n_coded) for each in FAR_CODES for n_coded in (6, 20, 140)),
        # Beside incomes this code is not far, so in most rows it would pass for a true floor.
        *((lambda x: 3e4 * np.exp(x), [-999], n_coded) for n_coded in (6, 20, 90)),
    ],
)
def test_a_code_for_missing_is_missing_however_common(table, column, codes, n_coded):
    model, table[:, 2] = PostNonlinearCCA(2, views=[4, 3], smoothing=np.inf), column(table[:, 2])
    table[:n_coded, 2] = np.nan
    expected = model.fit_transform(table)
    table[:n_coded, 2] = np.resize(codes, n_coded)
    with pytest.warns(UserWarning, match=f"^{n_coded} extreme cell.*codes.*outliers='keep'"):
        assert_allclose(model.fit_transform(table), expected, atol=1e-9)


@pytest.mark.parametrize(
    "column",
    [
        lambda x: np.where(x < 0, 0, 1000 + x),
        lambda x: x.clip(max=np.median(x)),
        lambda x: np.where(x > 0, 100, 30 + 3 * x / x.std()),
        lambda x: np.array([9, 19, 99])[np.digitize(x, np.quantile(x, [0.3, 0.6]))],
        lambda x: 10.0 ** np.digitize(x, np.quantile(x, [0.3, 0.6])),
        lambda x: np.round(90 + 9 * x / x.std()).clip(max=99),
    ],
    ids=["true zeros", "a ceiling", "a far ceiling", "prices", "doses", "top-coded ages"],
)
def test_a_pile_of_true_values_is_no_code(table, column):
    table[:, 2] = column(table[:, 2] - np.median(table[:, 2]))
    assert np.isinf(GradKCCA(views=[4, 3], kernel="linear").fit(table).outlier_bounds_).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("outliers", ["auto", "keep"])
def test_a_column_that_varies_only_by_rounding_is_constant(make_model, table, dtype, outliers):
    volume = np.linspace(1, 9, 200, dtype=dtype)
    table[:, 1] = 0.3
    expected = make_model(outliers=outliers).fit_transform(table)
    table[:, 1] = volume * dtype(0.1) * 3 / volume
    assert np.ptp(table[:, 1]) > 0
    model = make_model(outliers=outliers).fit(table)
    table[:, 1] = 0.4
    assert_allclose(model.transform(table), expected, atol=1e-6)


def test_a_wild_new_row_is_named_when_it_decides_a_score(table):
    model = PostNonlinearCCA(2, views=[4, 3], prior="linear", outliers="keep").fit(table)
    table[7, 0] = -9999
    with pytest.warns(UserWarning, match=r"Row 7 lies .* out in view 0"):
        model.score(table)


def test_an_unnamed_nullable_series_as_a_view(table):
    flags = pd.Series(table[:, 4] > 1, dtype="boolean").mask(table[:, 0] > 2)
    held, plain = (
        PostNonlinearCCA().fit_transform(table[:, :4], y)
        for y in (flags, flags.to_numpy(float, na_value=np.nan))
    )
    assert_array_equal(held, plain)
