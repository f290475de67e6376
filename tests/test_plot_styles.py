"""All Displays order and colour classes alike, and Matplotlib's keywords keep their meaning."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import SymLogNorm, to_hex
from numpy.testing import assert_array_equal

from sklearn_pnmcca import PostNonlinearCCA, PostNonlinearClassifier, plotting

FIXED = {"hidden_size": 4, "smoothing": 10, "prior": "normal", "shrinkage": 0.01}
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 1)) + 0.5 * RNG.normal(size=(300, 8))).add_prefix("x")
STAGES = ["mild", "grave", "critical"]
STAGE = pd.qcut(X.x0, 3, labels=STAGES)
pytestmark = pytest.mark.usefixtures("figures")


@pytest.fixture(scope="module")
def model():
    return PostNonlinearCCA(2, views=2, **FIXED).fit(X)


def texts(artists):
    return [each.get_text() for each in artists]


def legend_of(display):
    legend = display.ax_.get_legend()
    colours = [to_hex(each.get_color()) for each in legend.legend_handles]
    return dict(zip(texts(legend.get_texts()), colours, strict=True))


@pytest.mark.parametrize(
    ("labels", "order"),
    [
        (STAGE, STAGES),
        (np.resize([10, 9, 100], 300), ["9", "10", "100"]),
        (pd.Series(np.arange(300) % 25, dtype="category"), list(map(str, range(25)))),
    ],
)
def test_classes_have_one_order_and_one_colour_each(model, labels, order):
    scores = plotting.ScoresDisplay.from_estimator(model, X, labels=labels)
    legend = legend_of(scores)
    assert list(legend) == order
    assert len(set(legend.values())) == len(order)
    assert list(map(to_hex, scores.scatter_.get_facecolor())) == [legend[str(a)] for a in labels]
    assert legend_of(plotting.EmbeddingDisplay.from_estimator(model, X, labels=labels)) == legend
    single = PostNonlinearCCA(1, views=2, **FIXED).fit(X)
    strips = plotting.ScoresDisplay.from_estimator(single, X, labels=labels)
    assert texts(strips.ax_.get_yticklabels()) == order
    signature = plotting.SignatureDisplay.from_estimator(model, X, labels)
    assert texts(signature.ax_.get_xticklabels()) == order


@pytest.mark.parametrize("labels", [STAGE, STAGE.astype(str)])
def test_a_class_keeps_its_colour_where_another_is_absent(labels):
    model, rows = PostNonlinearClassifier().fit(X, labels), labels != "grave"
    every = legend_of(plotting.ScoresDisplay.from_estimator(model, X, labels))
    del every["grave"]
    assert legend_of(plotting.ScoresDisplay.from_estimator(model, X[rows], labels[rows])) == every


def test_colour_and_marker_keywords_act_as_in_scatter(model):
    def draw(**style):
        return plotting.ScoresDisplay.from_estimator(model, X, labels=STAGE, **style)

    for keyword in "c", "color", "facecolors":
        display = draw(**{keyword: "red"})
        assert set(map(to_hex, display.scatter_.get_facecolor())) == {"#ff0000"}
        assert display.ax_.get_legend() is None
    expected = list(map(to_hex, plt.get_cmap("Dark2").colors[:3]))
    assert list(legend_of(draw(cmap="Dark2")).values()) == expected
    rings = draw(facecolors="none")
    assert set(map(to_hex, rings.scatter_.get_edgecolor())) == set(legend_of(rings).values())
    assert min(*rings.scatter_.get_linewidth(), *draw(marker="+").scatter_.get_linewidth()) > 0


@pytest.mark.parametrize("name", ["Loadings", "Signature", "Residual", "Variance"])
def test_a_heat_map_takes_a_norm(model, name):
    norm = SymLogNorm(0.1, vmin=-9, vmax=9)
    display = getattr(plotting, f"{name}Display").from_estimator(model, X, norm=norm)
    assert (display.mesh_ if name == "Residual" else display.image_).norm is norm


@pytest.mark.parametrize("smoothing", [10, np.inf])
def test_curves_that_are_only_the_prior_are_called_so(smoothing):
    model = PostNonlinearCCA(1, views=2, **FIXED | {"smoothing": smoothing}).fit(X)
    title = plotting.DistortionDisplay.from_estimator(model, X, max_columns=2).title
    assert ("the prior (normal scores)" in title) == (smoothing == np.inf)


def test_residuals_mark_faulty_columns_along_arrow_dates_with_a_gap(model):
    days = pd.date_range("2022-01-01", periods=300)
    index = days.where(days != days[7]).astype("timestamp[s][pyarrow]")
    new = X.assign(x1=0.2, x6=X.x6 + 0.8).set_axis(index)
    display = plotting.ResidualDisplay.from_estimator(model, new)
    assert_array_equal(display.times, days.delete(7))
    assert {"x0", "x1 (stuck)", "x6 (shifted)"} <= set(texts(display.ax_.get_yticklabels()))
