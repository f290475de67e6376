"""The Displays draw the model's own numbers, and the user's names as they are."""

import subprocess
import sys
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pnmcca import GradKCCA, PostNonlinearCCA
from sklearn_pnmcca.datasets import make_post_nonlinear
from sklearn_pnmcca.inspection import component_significance
from sklearn_pnmcca.plotting import (
    DistortionDisplay,
    EmbeddingDisplay,
    LoadingsDisplay,
    SignificanceDisplay,
)

FIXED = {"hidden_size": 4, "smoothing": 10, "prior": "normal", "shrinkage": 0.01}
# As mathematics, the first would fail to draw.
NAMES = ["$a__b^$", "_hidden", "cost $ per $", "d", "e", "f"]
VIEWS = [["f", "_hidden", "d"], ["$a__b^$", "e", "cost $ per $"]]
pytestmark = pytest.mark.usefixtures("figures")


@pytest.fixture(scope="module")
def frame():
    return pd.DataFrame(make_post_nonlinear(200, n_features=3, random_state=0).data, columns=NAMES)


@pytest.fixture(scope="module")
def model(frame):
    return PostNonlinearCCA(2, views=VIEWS, **FIXED).fit(frame)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_curves_are_the_undistorted_columns_under_their_own_names(model, frame):
    display = DistortionDisplay.from_estimator(model, frame)
    display.figure_.canvas.draw()
    assert [ax.get_xlabel() for ax in display.axes_] == [*VIEWS[0], *VIEWS[1]]
    undistorted = pd.DataFrame(model.undistort(frame), columns=NAMES)
    for ax, line in zip(display.axes_, display.lines_, strict=True):
        cells, (x, y) = frame[ax.get_xlabel()], line.get_data()
        assert (x[0], x[-1]) == (cells.min(), cells.max())
        assert_allclose(y, np.interp(x, np.sort(cells), np.sort(undistorted[ax.get_xlabel()])))


def test_curves_leave_out_faults_and_gaps(model, frame):
    faulty = frame.assign(e=np.nan)
    faulty.loc[3, "d"], faulty.loc[4, "d"] = 1e9, np.nan
    display = DistortionDisplay.from_estimator(model, faulty, columns=[3, "e"])
    assert display.lines_[0].get_xdata().max() <= frame["d"].max()
    assert len(display.lines_[1].get_xdata()) == 0


def test_curves_go_on_the_given_axes(model, frame):
    _, axes = plt.subplots(1, 3)
    display = DistortionDisplay.from_estimator(model, frame, columns=["d", "e"], ax=axes[:2])
    assert_array_equal(display.axes_, axes[:2])
    assert display.plot(axes[2]).ax_ is axes[2]
    assert len(display.figure_.axes) == 5
    with pytest.raises(ValueError, match="3 Axes, but there are 2 columns"):
        display.plot(axes)


def test_curves_with_y_as_the_second_view(frame):
    X, y = frame.to_numpy()[:, :3], frame.to_numpy()[:, 3]
    model = PostNonlinearCCA(**FIXED).fit(X, y)
    assert DistortionDisplay.from_estimator(model, X).names == ["x0", "x1", "x2"]
    display = DistortionDisplay.from_estimator(model, X, y, max_columns=1)
    assert display.names == [f"x{np.abs(model.loadings_[0]).argmax()}", "y0"]
    assert "2 of 4 columns" in display.axes_[0].get_title("left")


def test_embedding_shows_the_rows_with_both_views_and_their_classes(model, frame):
    gappy, labels = frame.copy(), np.resize(NAMES[:3], 200)
    gappy.loc[:9, VIEWS[0]] = np.nan
    _, ax = plt.subplots()
    display = EmbeddingDisplay.from_estimator(
        model, gappy, component=1, views=(1, 0), labels=labels, ax=ax
    )
    display.figure_.canvas.draw()
    first, second = model.transform_views(frame[10:])
    assert_allclose(display.scatter_.get_offsets(), np.c_[second[:, 1], first[:, 1]], atol=1e-10)
    legend = ax.get_legend()
    assert texts(legend.get_texts()) == sorted(NAMES[:3])
    for name, handle in zip(sorted(NAMES[:3]), legend.legend_handles, strict=True):
        colours = display.scatter_.get_facecolors()[labels[10:] == name, :3]
        assert (colours == handle.get_color()).all()


def test_many_labels_become_a_colour_bar_or_a_short_legend(model, frame):
    display = EmbeddingDisplay.from_estimator(model, frame, labels=frame["d"])
    assert_array_equal(display.scatter_.get_array(), frame["d"])
    display = EmbeddingDisplay.from_estimator(model, frame, labels=frame["d"].astype(str))
    assert texts(display.ax_.get_legend().get_texts())[7:] == ["all others"]


def test_loadings_stand_beside_their_names(model, frame):
    display = LoadingsDisplay.from_estimator(model, frame)
    display.figure_.canvas.draw()
    expected = pd.DataFrame(np.hstack(model.loadings_).T, [*VIEWS[0], *VIEWS[1]])
    shown = expected.loc[texts(display.ax_.get_yticklabels())]
    assert_allclose(display.image_.get_array(), shown)
    assert len(display.ax_.texts) == expected.size
    for view, names in zip(np.split(np.arange(len(shown)), [len(VIEWS[0])]), VIEWS, strict=True):
        assert set(shown.index[view]) == set(names)
        assert shown.iloc[view].abs().idxmax(axis=1).is_monotonic_increasing
    weights = LoadingsDisplay.from_estimator(model, kind="weights").values[1][0]
    assert_allclose(weights * np.abs(model.components_[1][0]).max(), model.components_[1][0])


def test_of_200_columns_the_strongest_are_shown_without_overlap():
    X = pd.DataFrame(np.random.default_rng(0).standard_normal((300, 200))).add_prefix("c")
    X["c150"] = X["c42"] ** 2
    model = GradKCCA(views=2, n_nonzero=2, random_state=0)
    pipeline = make_pipeline(StandardScaler(), model).set_output(transform="pandas").fit(X)
    display = LoadingsDisplay.from_estimator(pipeline, kind="weights")
    display.figure_.canvas.draw()
    labels = display.ax_.get_yticklabels()
    assert len(labels) == 24
    assert {"c42", "c150"} <= set(texts(labels))
    assert not any(
        a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(labels)
    )


@pytest.mark.parametrize("n_components", [1, 3])
def test_significance_draws_the_test(n_components):
    X = np.random.default_rng(0).standard_normal((200, 6))
    X[:, 3] += 2 * X[:, 0]
    model, options = GradKCCA(n_components, views=2), {"n_permutations": 99, "random_state": 0}
    result = component_significance(model, X, **options)
    display = SignificanceDisplay.from_estimator(model, X, **options)
    points = {line.get_label(): line.get_ydata() for line in display.ax_.lines}
    assert_allclose(points["p ≤ 0.05"], result.correlations[:1])
    assert_allclose(points["p > 0.05"], result.correlations[1:])
    tops = [bar.get_y() + bar.get_height() for bar in display.band_]
    assert_allclose(tops, np.quantile(result.null_correlations, 0.95, axis=0))


@pytest.mark.parametrize(
    ("display", "options", "message"),
    [
        (DistortionDisplay, {"columns": ["z"]}, "'z' is not a column"),
        (DistortionDisplay, {"columns": []}, "columns is empty"),
        (EmbeddingDisplay, {"component": 2}, "component == 2, must be <= 1"),
        (EmbeddingDisplay, {"views": (0, 2)}, "an index from 0 to 1"),
        (EmbeddingDisplay, {"labels": [1, 2]}, "one label per row"),
        (LoadingsDisplay, {"kind": "scores"}, "'loadings' or 'weights'"),
        (SignificanceDisplay, {"alpha": 5}, "alpha == 5"),
    ],
)
def test_bad_options_are_refused_before_a_figure_opens(model, frame, display, options, message):
    with pytest.raises(ValueError, match=message):
        display.from_estimator(model, frame, **options)
    assert not plt.get_fignums()


def test_unsuitable_models_are_refused(frame):
    with pytest.raises(NotFittedError):
        LoadingsDisplay.from_estimator(GradKCCA())
    with pytest.raises(TypeError, match="no curve per column"):
        DistortionDisplay.from_estimator(GradKCCA(views=2, kernel="linear").fit(frame), frame)


def test_matplotlib_is_needed_only_to_draw():
    script = (
        "import sys; sys.modules['matplotlib'] = None; import sklearn_pnmcca; print('imported');"
        "sklearn_pnmcca.plotting.LoadingsDisplay.from_estimator(None)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "imported"
    assert "pip install matplotlib" in result.stderr.splitlines()[-1]


def test_short_property_names_override_the_defaults(table):
    model = PostNonlinearCCA(views=[4, 3]).fit(table)
    assert DistortionDisplay.from_estimator(model, table, c="k").lines_[0].get_color() == "k"
    display = EmbeddingDisplay.from_estimator(model, table, labels=table[:, 0], lw=1, color="k")
    assert list(display.scatter_.get_linewidths()) == [1]
