"""Input that is refused, with a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from skorch.callbacks import EarlyStopping

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def frame(table):
    return pd.DataFrame(table, columns=list("abcdefg"))


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_list_of_views(make_model, table, kind):
    with pytest.raises(ValueError, match=r"stack_views.*views="):
        make_model().fit(kind([table[:, :4], table[:, 4:]]))


def test_a_missing_y_shows_both_forms(make_model, table):
    with pytest.raises(ValueError, match=r"requires y.*fit\(X, y\).*views=\[3, 2\]"):
        make_model(views=None).fit(table)
    with pytest.raises(ValueError, match="needs y"):
        make_model(views=None).fit(table[:, :4], table[:, 4:]).score(table[:, :4])


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ([4, 4], r"\[4, 4\] add up to 8, but X has 7"),
        (2, "7 columns.*2 views of equal width"),
        ([7, 0], "View 1 is empty"),
        ([["a", "b"], []], "View 1 is empty"),
        ([[0, 1], [1, 2]], r"overlap: column 'b'.*views \[0, 1\]"),
        ([7], "1 view.*at least two"),
        (1, "1 view.*at least two"),
        ([["a", "z"], ["c", "d"]], "View 0 selects the unknown column 'z'"),
        ([[0, 1], [2, 9]], r"View 1 selects \[2, 9\].*7 columns"),
        ([[0, 1], [True, False]], "View 1 selects.*7 columns"),
        ([3.5, 3.5], "View 0 selects 3.5"),
    ],
)
def test_bad_views(make_model, frame, views, message):
    with pytest.raises(ValueError, match=message):
        make_model(views=views).fit(frame)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y[:-1], r"view 1\) has 199 rows, but X has 200.*align"),
        (lambda y: y[::-1], r"index of y.*ordered differently.*reindex"),
        (lambda y: y.set_axis(y.index + 1), r"index of y.*differs.*reindex"),
    ],
)
def test_rows_that_do_not_line_up(make_model, frame, change, message):
    X, y = frame.iloc[:, :4], frame.iloc[:, 4:]
    model = make_model(views=None).fit(X, y)
    for method in (model.fit, model.score, model.transform_views):
        with pytest.raises(ValueError, match=message):
            method(X, change(y))


def test_renamed_or_reordered_columns(make_model, frame):
    X, y = frame.iloc[:, :4], frame.iloc[:, 4:]
    model = make_model(views=None).fit(X, y)
    with pytest.raises(ValueError, match="'b' in place of 'a'"):
        model.transform(X[list("bacd")])
    with pytest.raises(ValueError, match=r"columns of y.*'z' in place of 'f'"):
        model.correlations(X, y.rename(columns={"f": "z"}))
    with pytest.raises(ValueError, match="'g' in place of 'e'"):
        model.transform_view(y[list("gfe")], 1)
    with pytest.raises(ValueError, match="y has 2 columns, but view 1 had 3"):
        model.score(X, y.iloc[:, :2])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"f": lambda X: X.f.where(X.index != 9, np.inf)}, "infinity in column 'f' of X, row 9"),
        (
            {"f": lambda X: X.f.astype(object).mask(X.index == 9, "low")},
            "column 'f' of X are numbers",
        ),
        ({"f": pd.Timestamp("2020-01-01")}, "column 'f' of X are text or otherwise not numbers"),
        (dict.fromkeys("efg", np.nan), "view 1 is missing|NaN in column 'e' of X"),
        ({"e": 1.0, "f": 2.0, "g": 0.0}, "view 1 is constant"),
        ({"f": lambda X: 2 * X.e, "g": 1.0}, "view 1 has rank 1.*largest .* works is 1"),
    ],
)
def test_bad_columns(make_model, frame, columns, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_model().fit(frame.assign(**columns))


def test_too_many_components(make_model, table):
    with pytest.raises(ValueError, match=r"view 1 has only 3.*largest .* works is 3"):
        make_model(4).fit(table)
    with pytest.raises(ValueError, match=r"4 row.*largest .* works is 2"):
        make_model(3).fit(table[:4])


def test_views_that_are_never_seen_together(table):
    table[:100, :4] = table[100:, 4:] = np.nan
    with pytest.raises(ValueError, match="View 0 is seen with another view in 0 row"):
        PostNonlinearCCA(views=[4, 3]).fit(table)


def test_gradkcca_refuses_gaps_by_name(frame):
    frame.loc[5, "b"] = np.nan
    with pytest.raises(ValueError, match="NaN in column 'b' of X, row 5"):
        GradKCCA(views=[4, 3]).fit(frame)


def test_score_on_too_few_rows(make_model, table):
    model = make_model().fit(table)
    with pytest.raises(ValueError, match="at least 4 rows"):
        model.score(table[:3])
    with pytest.raises(ValueError, match="at least 7 rows"):
        model.score(table[:6], table[:6, :5])


@pytest.mark.parametrize("n_components", [1, 2])
@pytest.mark.parametrize(
    "labels",
    [np.arange(200) % 3, np.arange(200.0) % 3, ["a", "b"] * 100, pd.Categorical(["a", "b"] * 100)],
)
def test_score_refuses_labels(make_model, table, n_components, labels):
    with pytest.raises(ValueError, match=r"true shared part.*view_agreement"):
        make_model(n_components).fit(table).score(table, labels)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_device_that_is_not_there(table):
    with pytest.raises(ValueError, match="device='cuda' is not available"):
        PostNonlinearCCA(views=[4, 3], device="cuda").fit(table)


@pytest.mark.parametrize("make_model", ["relu"], indirect=True)
def test_a_wild_learning_rate(make_model, table):
    with pytest.raises(ValueError, match="learning_rate"):
        make_model(learning_rate=1e30).fit(table)


@pytest.mark.parametrize("make_model", ["spline", "relu"], indirect=True)
def test_the_size_limit_is_checked_before_any_cell(make_model):
    X = np.broadcast_to(np.inf, (500, 400_000))  # reading a cell would give another error
    with pytest.raises(ValueError, match=r"400,?000 columns.*GiB.*limit is 4 GiB.*fewer columns"):
        make_model(views=2).fit(X)


def test_a_failed_fit_changes_nothing(make_model, frame):
    bad = frame.assign(a=np.inf).add_prefix("new_")
    model = make_model()
    with pytest.raises(ValueError, match="infinity"):
        model.fit(bad)
    with pytest.raises(NotFittedError):
        model.transform(frame)
    expected = model.fit_transform(frame)
    with pytest.raises(ValueError, match="infinity"):
        model.fit(bad)
    assert_array_equal(model.transform(frame), expected)


def test_reordered_columns_whose_labels_are_not_text(make_model, table):
    X, y = pd.DataFrame(table[:, :4]), pd.DataFrame(table[:, 4:])
    model = make_model(views=None).fit(X, y)
    with pytest.raises(ValueError, match=r"columns of X.*'3' in place of '0'"):
        model.transform(X.iloc[:, ::-1])
    with pytest.raises(ValueError, match=r"columns of y.*'2' in place of '0'"):
        model.score(X, y.iloc[:, ::-1])


def test_polars_dates_and_lazy_frames(frame):
    frame = pl.from_pandas(frame)
    with pytest.raises(TypeError, match=r"Dates.*\n.*column 'f' of X"):
        PostNonlinearCCA(views=[4, 3]).fit(frame.with_columns(f=pl.date(2020, 1, 1)))
    with pytest.raises(TypeError, match="collect"):
        PostNonlinearCCA(views=[4, 3]).fit(frame.lazy())


def test_a_validation_split_that_leaves_too_little(table):
    model = PostNonlinearCCA(views=[4, 3], callbacks=[EarlyStopping()])
    with pytest.raises(ValueError, match=r"every fifth row.*4 rows, groups or blocks are too few"):
        model.fit(table[:4])
    table[:, 4:] = (np.arange(200) == 4)[:, None]
    with pytest.raises(ValueError, match=r"every fifth row.*view 1 is constant"):
        model.fit(table)
