from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from sklearn_pnmcca._curves.spline.curves import SplineCurves
from sklearn_pnmcca._curves.spline.design import Design, TorchDesign
from sklearn_pnmcca._curves.spline.fit import to_module
from sklearn_pnmcca._curves.spline.knots import KnotGrid
from sklearn_pnmcca._curves.spline.moments import measure, torch_products
from sklearn_pnmcca._data.marginals import Marginal
from sklearn_pnmcca._io.rows import Rows
from sklearn_pnmcca._io.table import add_fields

CPU = torch.device("cpu")
seeds, sizes = st.integers(0, 1000), st.sampled_from([1, 2, 3, 4, 9, 40])


def random_curves(seed, size):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=80), rng.lognormal(0, 2, 80), rng.poisson(1, 80)]
    basis = KnotGrid([Marginal.of(column) for column in X.T]).basis(size)
    return X, basis, rng.normal(size=(3, size))


def scipy_isplines(basis, X):
    isplines = []
    for knots, x in zip(basis.knots, X.T, strict=True):
        padded = np.pad(knots, basis.degree, mode="edge")
        spline = BSpline(padded, np.tri(basis.size + 1, basis.size, -1), basis.degree)
        inside = x.clip(knots[0], knots[-1])
        isplines.append(spline(inside) + (x - inside)[:, None] * spline(inside, nu=1))
    return np.stack(isplines, axis=1)


@given(seeds, sizes)
def test_curves_match_scipy_inside_and_outside_the_data(seed, size):
    X, basis, log_heights = random_curves(seed, size)
    X = 2 * X - 1
    curves = SplineCurves.of(basis, log_heights).rescaled(np.ones(3), np.full(3, 2.0))
    expected, inside = (
        2 * ((scipy_isplines(basis, cells) * np.exp(log_heights)).sum(axis=2) - 1)
        for cells in (X, X.clip(basis.knots[:, 0], basis.knots[:, -1]))
    )
    found = curves.at(X), curves.beyond(X, curves.at(X))
    assert_allclose(found, [expected, expected - inside], atol=1e-8)
    assert_allclose(to_module(curves)(torch.tensor(X)).detach(), expected, atol=1e-8)


@given(seeds, sizes)
def test_curves_rise_strictly_and_have_an_exact_inverse(seed, size):
    X, basis, log_heights = random_curves(seed, size)
    curves = SplineCurves.of(basis, 2 * log_heights)
    grid = np.sort(np.r_[np.linspace(X.min(0) - 3, X.max(0) + 3, 300), X[:1] + 1e-3], axis=0)
    undistorted = curves.at(grid)
    assert (np.diff(undistorted, axis=0) > 0).all()
    assert_allclose(curves.distort(undistorted), grid, rtol=1e-6, atol=1e-6)


@given(seeds, sizes, st.integers(0, 80))
def test_moments_match_the_dense_basis_however_the_rows_are_split(seed, size, cut):
    X, basis, _ = random_curves(seed, size)
    moments = add_fields(*(measure(basis, Rows.of(part), CPU) for part in np.split(X, [cut])))
    means, covariance = moments.mean_and_covariance(size)
    isplines = scipy_isplines(basis, X)
    assert_allclose(means, isplines.mean(axis=0), atol=1e-12)
    assert_allclose(covariance, np.cov(isplines.reshape(80, -1).T, bias=True), atol=1e-12)
    assert_allclose(torch_products(basis, X, CPU), moments.products, atol=1e-10)
    weighted = measure(basis, Rows.of(X, np.arange(80.0)), CPU).products
    assert_allclose(torch_products(basis, X, CPU, np.arange(80) ** 0.5), weighted, atol=1e-8)


@pytest.mark.parametrize("make", [Design, partial(TorchDesign, device=CPU)])
@given(seeds, sizes)
def test_the_design_acts_as_the_dense_basis(make, seed, size):
    X, basis, heights = random_curves(seed, size)
    isplines, design = scipy_isplines(basis, X), make(basis, X)
    means, shares, views = isplines.mean(axis=0), np.linspace(1, 2, 80), np.array([0, 0, 1])
    curves = design.curves(heights, means)
    assert_allclose(curves, np.einsum("nmr,mr->mn", isplines - means, heights), atol=1e-10)
    assert_allclose(design.basis_sums(curves), np.einsum("nmr,mn->mr", isplines, curves), atol=1e-9)
    expected = np.einsum("n,nmr,nms->mrs", shares, isplines, isplines)
    assert_allclose(design.own_products(shares), expected, atol=1e-9)

    weights = np.random.default_rng(seed).normal(size=(3, 2))
    embeddings = design.embed(heights, means, weights, views)
    expected = [weights[:2].T @ curves[:2], weights[2:].T @ curves[2:]]
    assert_allclose(embeddings, expected, atol=1e-9)
    expected = np.einsum("nmr,mk,mkn->mr", isplines, weights, embeddings[views])
    assert_allclose(design.pull_back(embeddings, weights, views), expected, atol=1e-8)


@pytest.mark.parametrize("size", [1, 2, 3, 20])
def test_the_linear_prior_is_a_straight_line(size):
    X = random_curves(0, size)[0]
    grid = KnotGrid([Marginal.of(column) for column in X.T])
    curves = grid.basis(size).evaluate(np.exp(grid.prior(size, "linear")), X)
    assert_allclose(curves / curves.max(axis=0), (X - X.min(0)) / np.ptp(X, axis=0), atol=1e-12)


def test_refining_keeps_the_curves():
    X = random_curves(0, 9)[0]
    grid = KnotGrid([Marginal.of(column) for column in X.T])
    coarse, fine = grid.basis(9), grid.basis(16)  # each interval is halved
    log_heights = grid.prior(9, "rank")
    before = coarse.evaluate(np.exp(log_heights), X)
    after = fine.evaluate(np.exp(fine.refit(coarse, log_heights)), X)
    assert_allclose(after / after.max(axis=0), before / before.max(axis=0), atol=1e-9)
