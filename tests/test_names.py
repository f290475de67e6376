"""Views by name, and labelled results."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_pnmcca import PostNonlinearCCA, stack_views
from sklearn_pnmcca.inspection import component_significance, loadings_table
from sklearn_pnmcca.plotting import DistortionDisplay, EmbeddingDisplay, LoadingsDisplay

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FIXED = {"hidden_size": 6, "smoothing": 30, "prior": "normal", "shrinkage": 0.01}


@pytest.fixture
def tables(table):
    frame = pd.DataFrame(table, columns=list("abcdaef"), index=[f"id{i}" for i in range(200)])
    return {"genes": frame.iloc[:, :4], "$p_1$": frame.iloc[:, 4:]}


def test_names_work_where_indices_do(make_model, tables):
    X, views = stack_views(tables)
    assert views == {"genes": 4, "$p_1$": 3}
    assert list(X) == ["genes_a", *"bcd", "$p_1$_a", *"ef"]
    model = make_model(views=views).fit(X)
    assert model.view_names_ == list(tables)
    found = model.transform_view(tables["$p_1$"], "$p_1$", as_frame=True)
    pd.testing.assert_frame_equal(found, model.transform_views(X, as_frame=True)[1])
    assert found.index.equals(X.index)
    with pytest.raises(ValueError, match=r"one of the names \['genes'"):
        model.transform_view(X, "gene")
    with pytest.raises(ValueError, match="column of view 'genes' is constant"):
        model.fit(X.assign(genes_a=1, b=1, c=1, d=1))
    with pytest.raises(ValueError, match="View 'second' selects the unknown column 'z'"):
        make_model(views={"first": ["b"], "second": ["z"]}).fit(X)


def test_the_loadings_table(make_model, tables):
    X, views = stack_views(tables)
    model = make_model(views=views).fit(X)
    found = pd.DataFrame(loadings_table(model)).set_index(["view", "column", "component"])
    assert len(found) == 14
    assert found.loading["$p_1$", "e", 1] == model.loadings_[1][1, 1]
    weights = model.x_weights_.T if make_model.kind == "gradkcca" else model.components_[0]
    assert found.weight["genes", "d", 0] == weights[0, 3]


def test_frames_carry_the_index_and_the_names(tables):
    X, views = stack_views(tables)
    model = PostNonlinearCCA(2, views=views, **FIXED).set_output(transform="pandas").fit(X)
    for method, arguments, columns in [
        (model.undistort, [X], X),
        (model.predict_view, [X, "genes"], X.iloc[:, :4]),
        (model.inverse_transform, [model.transform(X)], X),
    ]:
        expected = pd.DataFrame(method(*arguments), X.index, columns.columns)
        pd.testing.assert_frame_equal(method(*arguments, as_frame=True), expected)
    assert model.undistort(pl.from_pandas(X), as_frame=True).columns == list(X)


def test_plots_show_the_names_as_text(tables):
    X, views = stack_views(tables)
    model = PostNonlinearCCA(views=views, **FIXED).fit(X)
    for display in DistortionDisplay, EmbeddingDisplay, LoadingsDisplay:
        figure = display.from_estimator(model, X, ax=Figure().subplots()).figure_
        figure.draw_without_rendering()
        shown = figure.findobj(lambda each: getattr(each, "get_text", str)() == "$p_1$")
        assert shown
        assert not any(each.get_parse_math() for each in shown)


@pytest.mark.filterwarnings("ignore:View 'noise' shows no agreement")
def test_pairs_show_a_view_that_takes_no_part(table):
    X = np.c_[table, np.random.default_rng(0).normal(size=(200, 2))]
    model = PostNonlinearCCA(views={"a": 4, "b": 3, "noise": 2}, **FIXED).fit(X)
    expected = np.where(np.eye(3), 1, np.nan)
    expected[:2, :2] = np.corrcoef([each[:, 0] for each in model.transform_views(X)[:2]])
    assert_allclose(model.correlations(X, pairwise=True)[0], expected)
    pvalues = component_significance(model, X, random_state=0).pairwise_pvalues[0]
    assert_array_equal(pvalues < 0.05, [[0, 1, 0], [1, 0, 0], [0, 0, 0]])
