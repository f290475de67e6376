"""Text and categories in a view, in every container and through every method."""

import dask.dataframe as dd
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LinearRegression

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA, plotting, stack_views
from sklearn_pnmcca.inspection import (
    bootstrap_components,
    column_residuals,
    component_significance,
    loadings_table,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
GRADES, SOILS = ["low", "mid", "high"], np.array(["clay", "peat", "sand"])
VIEWS = {"site": ["soil", "grade", "wet", "ph"], "plants": ["a", "b", "count"]}


def survey(n_rows=400, share_missing=0.1, seed=0):
    """Soil decides the plants, with a known probability given them. `zone` is in no view."""
    rng = np.random.default_rng(seed)
    soil, level = rng.integers(3, size=n_rows), rng.normal(size=n_rows)
    centres = np.array([[0, 2], [2, 0], [-1, -1]])
    plants = centres[soil] + rng.normal(size=(n_rows, 2))
    frame = pd.DataFrame(
        {
            "soil": SOILS[soil],
            "grade": pd.qcut(level + 0.3 * rng.normal(size=n_rows), 3, labels=GRADES),
            "wet": pd.array(level + rng.normal(size=n_rows) > 0, "boolean"),
            "ph": level + rng.normal(size=n_rows),
            "a": plants[:, 0],
            "b": plants[:, 1],
            "count": pd.array(rng.poisson(np.exp(2 + level / 2)), "Int64"),
        }
    )
    chances = softmax(-((plants[:, None] - centres) ** 2).sum(axis=2) / 2, axis=1)
    gappy = frame.mask(rng.random(frame.shape) < share_missing)
    return gappy.assign(zone=pd.Categorical(["north", "south"] * (n_rows // 2))), frame, chances


def quick(**params):
    return PostNonlinearCCA(3, **{"views": VIEWS, "smoothing": np.inf, "shrinkage": 0.01} | params)


def written(frame, folder, n_parts=1):
    dd.from_pandas(frame, n_parts).to_parquet(folder, write_index=False)
    return folder


CONTAINERS = {
    "pandas, category": lambda X, _: X.astype({"soil": pd.CategoricalDtype([*SOILS[::-1], "bog"])}),
    "pandas, Arrow": lambda X, _: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": lambda X, _: pl.from_pandas(X).cast({"grade": pl.Enum(GRADES)}),
    "Arrow": lambda X, _: pa.table(X),
    "Dask": lambda X, _: dd.from_pandas(X, 7),
    "Parquet, pandas": lambda X, to: pd.read_parquet(written(X, to, 3)),
    "Parquet, Arrow-backed": lambda X, to: pd.read_parquet(written(X, to), dtype_backend="pyarrow"),
    "Parquet, Polars": lambda X, to: pl.read_parquet(written(X, to)).cast(
        {"grade": pl.Enum(GRADES)}
    ),
    "Parquet, Arrow": lambda X, to: pq.read_table(written(X, to, 3)),
    "Parquet, Dask": lambda X, to: dd.read_parquet(written(X, to, 8)),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_one_result_in_every_container(container, tmp_path):
    X = survey()[0]
    given, expected = CONTAINERS[container](X, tmp_path), quick(covariates=["zone"]).fit(X)
    model = quick(covariates=["zone"]).fit(given)
    assert model.categories_ == {"soil": list(SOILS), "grade": GRADES}
    assert_allclose(np.hstack(model.loadings_), np.hstack(expected.loadings_), atol=1e-8)
    assert_allclose(np.asarray(expected.transform(given)), expected.transform(X), atol=1e-8)
    filled, wanted = model.impute(given, as_frame=True), expected.impute(X, as_frame=True)
    for name in "soil", "grade", "wet", "count", "zone":
        assert list(filled[name]) == list(wanted[name])


def test_indicators_are_one_hot_columns(make_model):
    X = survey(share_missing=0)[0]
    one_hot = pd.concat(
        [pd.get_dummies(X.soil, prefix="soil", prefix_sep="="), X[["a", "b"]]], axis=1
    )
    params = {"smoothing": np.inf, "shrinkage": 0.01} if make_model.kind == "spline" else {}
    model = make_model(views=[1, 2], **params).fit(X[["soil", "a", "b"]])
    expected = make_model(views=[3, 2], **params).fit(one_hot)
    pd.testing.assert_frame_equal(
        *(pd.DataFrame(loadings_table(a)) for a in (model, expected)), atol=1e-6
    )
    assert_allclose(model.transform_view(X.soil, 0), expected.transform_views(one_hot)[0])


def test_levels_get_probabilities_and_gaps_the_likeliest():
    (X, _, _), (new, truth, chances) = survey(1000), survey(seed=1)
    model = quick().fit(X)
    predicted = model.predict_view(new.assign(**truth[["a", "b"]]), "site", as_frame=True)
    assert list(predicted)[:4] == ["soil=clay", "soil=peat", "soil=sand", "grade"]
    assert_allclose(predicted.iloc[:, :3].sum(axis=1), 1)
    known = X[["soil", "a", "b"]].dropna()
    linear = LinearRegression().fit(known[["a", "b"]], pd.get_dummies(known.soil))
    errors = (
        predicted.to_numpy()[:, :3] - chances,
        linear.predict(truth[["a", "b"]]).clip(0, 1) - chances,
    )
    assert np.abs(errors[0]).mean() < np.abs(errors[1]).mean()
    low, high = model.predict_interval(new, "site")
    assert ((low <= (mean := model.predict_view(new, "site"))) & (mean <= high)).all()
    filled = model.impute(new.assign(**truth[["a", "b"]], soil=None), as_frame=True)
    assert np.mean(filled.soil == SOILS[chances.argmax(axis=1)]) > 0.93
    back = model.inverse_transform(model.transform(new.assign(soil=truth.soil)), as_frame=True)
    assert np.mean(back.soil == truth.soil) > 0.9


def test_impute_keeps_types_and_observed_cells():
    X = survey()[0].assign(ph=lambda frame: 0.1 + 0.2 * np.sign(frame.ph))
    filled = quick().fit(X).impute(X, as_frame=True)
    pd.testing.assert_frame_equal(filled.mask(X.isna()), X)
    assert filled.notna().all(axis=None)
    assert set(filled.ph) == set(X.ph.dropna())
    fewer = X[X.grade != "mid"].assign(grade=lambda rows: rows.grade.cat.remove_unused_categories())
    assert quick().fit(X).impute(fewer, as_frame=True).grade.dtype == X.grade.dtype


def test_a_new_level_is_a_gap(make_model):
    X = survey(share_missing=0)[0]
    model = make_model(views=VIEWS).fit(X)
    with pytest.warns(UserWarning, match="Row 3 has the level 'bog' in column 'soil'.*as gaps"):
        found = model.transform(X.assign(soil=X.soil.mask(X.index == 3, "bog")))
    assert np.isfinite(found).all()
    if make_model.kind != "gradkcca":
        assert_array_equal(found, model.transform(X.assign(soil=X.soil.mask(X.index == 3))))


def test_rare_levels_that_coincide_are_no_component():
    X = survey(share_missing=0)[0].assign(tree=lambda rows: np.where(rows.ph > 0, "oak", "ash"))
    X.loc[:1, ["soil", "tree"]] = "bog", "alder"
    with pytest.warns(UserWarning, match="2 level.*too few rows.*'soil' of X, level 'bog'"):
        model = PostNonlinearCCA(1, views=[["soil", "b"], ["tree", "a"]]).fit(X)
    assert model.correlations_[0] < 0.9
    assert_allclose(model.predict_view(X, 0)[:, 0], 2 / 400, rtol=0.3)


def test_bins_and_unordered_numbers():
    X = survey()[0]
    bins, numbers = pd.cut(X.ph, [-9, -1, 0, 1, 9]), pd.Categorical(X.soil.factorize()[0] * 5 + 5)
    model = quick().fit(X.assign(ph=bins, soil=numbers.remove_categories(0)))
    assert model.feature_names_by_view_[0][:3] == ["soil=5", "soil=10", "soil=15"]
    expected = quick().fit(X.assign(ph=bins.cat.codes.mask(bins.isna())))
    assert_allclose(model.correlations_, expected.correlations_, atol=0.02)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, lambda X: dd.from_pandas(X, 3)])
def test_ids_and_stray_words_are_refused_by_name(make):
    X = survey()[0]
    with pytest.raises(TypeError, match="column 'soil' of X have 400 levels in 400 rows"):
        quick().fit(make(X.assign(soil=[f"id{row}" for row in X.index])))
    with pytest.raises(ValueError, match="'ph' of X are numbers mixed with text, such as 'low'"):
        quick().fit(make(X.assign(ph=X.ph.astype(str).mask(X.index == 9, "low"))))


def test_chunks_whose_orders_leave_a_doubt_are_refused():
    def chunks(*orders):
        parts = [pa.array(pd.Categorical(each * 50, each, ordered=True)) for each in orders]
        return pa.table({"grade": pa.chunked_array(parts), "x": np.arange(200.0) % 7})

    model = GradKCCA(views=2, kernel="linear").fit(chunks(GRADES[1:], GRADES[:2]))
    assert model.categories_ == {"grade": GRADES}
    with pytest.raises(ValueError, match="do not agree on one order"):
        model.fit(chunks(["low", "high"], ["mid", "high"]))


@pytest.mark.parametrize("make", [pl.from_pandas, pa.table, lambda X: dd.from_pandas(X, 3)])
def test_stacking_keeps_categories_and_their_gaps(make):
    X = survey()[0].drop(columns="grade").astype({"soil": "category"})
    parts = {"site": X[["soil", "wet", "ph"]], "plants": X[VIEWS["plants"]]}
    stacked, views = stack_views({name: make(part) for name, part in parts.items()})
    assert str(nw.from_native(stacked).collect_schema()["soil"]) == "Categorical"
    expected = quick(views=views).fit_transform(stack_views(parts)[0])
    assert_allclose(np.asarray(quick(views=views).fit_transform(stacked)), expected, atol=1e-8)
    with pytest.raises(TypeError, match="cannot hold the categories in column 'soil'"):
        stack_views([parts["site"], sparse.eye_array(400)])


def test_a_text_series_as_the_second_view():
    X, truth, _ = survey()
    model = PostNonlinearCCA(2).fit(truth[["a", "b"]], X.soil)
    assert model.feature_names_by_view_[1] == [f"soil={each}" for each in SOILS]
    assert np.mean(model.impute(truth[["a", "b"]], X.soil, as_frame=True).soil == truth.soil) > 0.97


def test_categories_reach_the_test_the_bootstrap_the_plots_and_the_module():
    (X, truth, _), model = survey(), quick(n_nonzero=[4, None], embedding="joint")
    assert (
        component_significance(model, X, n_permutations=99, random_state=0).pvalues < 0.05
    ).all()
    result = bootstrap_components(model.fit(X), X, n_resamples=3, random_state=0)
    displays = [
        plotting.LoadingsDisplay.from_result(result, ax=Figure().subplots()),
        plotting.ResidualDisplay.from_estimator(model, X, ax=Figure().subplots()),
    ]
    for display in displays:
        assert "soil=peat" in [each.get_text() for each in display.ax_.get_yticklabels()]
    curves = plotting.DistortionDisplay.from_result(result, ax=Figure().subplots())
    assert curves.names == ["grade", "wet", "ph", "a", "b", "count"]
    assert_allclose(np.nanstd(column_residuals(model, X)[:, :3], axis=0), 1, atol=0.15)
    rows = np.c_[pd.get_dummies(truth.soil), truth.grade.cat.codes, truth.iloc[:, 2:]].astype(float)
    expected = model.transform_views(truth.assign(zone=X.zone))
    assert_allclose(model.module_(torch.tensor(rows)).detach(), expected, atol=1e-8)
