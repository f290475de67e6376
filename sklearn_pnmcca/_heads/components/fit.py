"""This module fits the projection onto the components, given each column's fitted curve.

It transforms the columns by their curves, removes the covariates' effects and standardises them. It
then solves for B, the weights that map each view's columns to its embedding (its scores on the
components), and standardises, orders and signs the components.

The sample is the rows that are held in memory, which are a random subset if the table is long. A
gap is a missing cell.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..._curves.curves import Curves, CurveSums, standardised
from ..._curves.fit import FittedCurves
from ..._curves.network import Choice
from ..._curves.reweighting import Reweighting
from ..._curves.spec import FitSpec
from ..._data.checks import is_wide
from ..._data.pairs import mean_over_pairs
from ..._data.training_set import TrainingSet
from ..._io.rows import Rows
from ..._math.cca import LinearCCA, whiten
from ..._math.gaussian import FullGaussian, Gaussian
from ..._math.linalg import leading_axes, sign_of_largest, unit_columns, view_slices
from ..._math.sharing import FINAL_TOLERANCE, shared_weights
from ..._math.sparse import sparse_weights
from ..._math.subspace import Subspace
from ..._selection.held_out import ComponentReport, HeldOut, report
from ..._utils.runtime import single_threaded
from .interactions import with_interactions
from .projection import Projection, view_shares

FILLING_ROUNDS = 8  # the EM iterations that fill gaps, if the curves' fit has left them unfilled


class FittedComponents(NamedTuple):
    """Hold the fitted projection, and the statistics that the estimator reports about it."""

    projection: Projection
    correlations: np.ndarray  # the views' mean correlation in each component, on the training rows
    loadings: list[np.ndarray]  # per view, the correlations of its components with its columns
    report: ComponentReport
    sample: Rows  # the sample, with its gaps filled and its rows weighted as in the fit of B
    discounted: np.ndarray  # the rows that were downweighted because their views disagree grossly
    held_out: HeldOut | None  # the embeddings of held-out rows, if there are any


def fit_components(fitted: FittedCurves, spec: FitSpec, data: TrainingSet) -> FittedComponents:
    """Fit the projection from the curves to the components, with any interaction terms.

    `spec` holds the estimator's settings.
    """
    curves, choice, training, _ = fitted
    passes = _Passes(training, choice.reweighting, curves)
    n_factors = training.plan.n_factors(training.table.n_columns)
    sums, discounted = passes.sum(partial(CurveSums.of, curves, in_pairs=n_factors is None))
    curves, covariance = sums.standardise(curves)
    with single_threaded():
        weights = _solve(curves, covariance, choice, spec, passes)
    gaussian: Gaussian
    if covariance is not None:
        gaussian = FullGaussian.of(covariance, sums.n_rows)
    else:
        subspace = passes.subspace(
            curves, weights, max(n_factors or 0, 2 * choice.sharing.n_solved)
        )
        if spec.n_nonzero is None:
            weights = subspace.best_weights(choice.sharing, choice.ridge)
        gaussian = subspace.gaussian(weights, sums.n_rows)
    takes_part = choice.sharing.takes_part
    weights = weights[:, : takes_part.shape[1]] * ~data.summary.is_constant[:, None]
    projection = _whitened(curves, list(data.table.widths), gaussian, weights, takes_part, spec)
    held_out = None
    if spec.interactions:
        with single_threaded():
            projection, held_out = with_interactions(projection, choice, spec, training)
    is_as_given = passes.reweighting.curves is None and data.table.weights is None
    is_exact = training is data and is_as_given and not projection.interactions
    projection, correlations = _calibrated(projection, data, passes.sample, is_exact)
    held_out = held_out or choice.held_out
    return FittedComponents(
        projection,
        correlations,
        _loadings(projection, passes.sample),
        _report(projection, held_out, training.summary.paired),
        passes.sample,
        training.table.row_number(np.array(discounted, dtype=int)),
        held_out,
    )


class _Passes:
    """Compute sums over a table's rows, after filling their gaps and setting the rows' weights."""

    def __init__(self, data: TrainingSet, reweighting: Reweighting, curves: Curves) -> None:
        if data.summary.has_gaps and reweighting.completion is None:
            rows, completed = data.summary.paired, None
            scaled = standardised(curves, rows)
            for _ in range(FILLING_ROUNDS):
                reweighting = Reweighting.for_gaps(
                    scaled, data.table.widths, rows, data.plan, completed
                )
                completed = reweighting.prepare(rows).training
        self.data, self.reweighting, self.ends = data, reweighting, curves.ends
        with single_threaded():
            self.sample, self.discounted = reweighting.sample(self.ends, data.summary)

    def sum(self, function: Callable[[Rows], Any]) -> tuple[Any, list[int]]:
        """Return the total over the training rows of a function that gives a tuple of sums.

        If the rows are filled or reweighted, those with fewer than two views are left out. The
        second result lists the positions of the rows on which the views disagree grossly.
        """
        if self.data.summary.is_whole:
            return function(self.sample), self.discounted
        return self.reweighting.sum_over(self.data.table, self.ends, function)

    def subspace(self, curves: Curves, weights: np.ndarray, n_axes: int) -> Subspace:
        """Build the `Subspace` of each view's leading axes, for a covariance too large to form.

        It starts from the column `weights` B, and from the first `n_axes` principal axes of each
        view in the sample.
        """

        def times(bases: Sequence[np.ndarray]) -> np.ndarray:
            if self.data.summary.is_whole:
                return _products(columns, bases)
            total, weight = self.sum(partial(_block_products, curves, bases))[0]
            return total / weight

        columns, most = curves.weighted(self.sample), self.data.plan.most_axes
        views = (columns[:, span] for span in view_slices(self.data.table.widths))
        return Subspace(times, [leading_axes(view, n_axes, most)[1] for view in views], weights)


def _products(columns: np.ndarray, bases: Sequence[np.ndarray]) -> np.ndarray:
    """Return `columns.T @ columns` times the block-diagonal matrix of the views' bases.

    `bases` holds a matrix for each view, whose columns span a subspace of that view's columns.
    """
    views = zip(view_slices([len(basis) for basis in bases]), bases, strict=True)
    return columns.T @ np.hstack([columns[:, span] @ basis for span, basis in views])


def _block_products(curves: Curves, bases: Sequence[np.ndarray], rows: Rows) -> tuple:
    """Return `_products` for one chunk of rows times their total weight, and that total weight."""
    weight = rows.relative_weights.sum()
    return weight * _products(curves.weighted(rows), bases), weight


def _solve(
    curves: Curves, covariance: np.ndarray | None, choice: Choice, spec: FitSpec, passes: _Passes
) -> np.ndarray:
    """Solve for the column weights B of all views, which are sparse if `spec.n_nonzero` is set.

    `choice` gives the ridge, and the views that take part in each component. The covariance is used
    if there is one and the sample has at least as many rows as columns. Otherwise the weights are
    solved from the sample, as sparse weights always are.
    """
    widths, sharing = passes.data.table.widths, choice.sharing
    if covariance is not None and len(covariance) <= len(passes.sample.cells):
        cca = LinearCCA.from_covariance(covariance, 1.0, widths)
    else:
        columns = curves.weighted(passes.sample).T
        plan = passes.data.plan
        cca = LinearCCA.from_columns(columns, 1.0, widths, sharing.n_solved, plan, choice.ridge)
    dense = cca.to_columns(
        shared_weights(cca, sharing, choice.ridge, sharing.start, FINAL_TOLERANCE)
    )
    if spec.n_nonzero is None:
        return dense
    columns = curves.weighted(passes.sample)
    return sparse_weights(columns, widths, spec.n_nonzero, dense, sharing.takes_part, choice.ridge)


def _whitened(
    curves: Curves,
    widths: list[int],
    gaussian: Gaussian,
    weights: np.ndarray,
    takes_part: np.ndarray,
    spec: FitSpec,
) -> Projection:
    """Build a projection in which each view's components have unit variance.

    They are made uncorrelated too, unless the column `weights` are sparse. `takes_part` marks the
    views in each component, and the others get weights of 0. The result still needs `_calibrated`.
    """
    maps = np.zeros((len(widths), *weights.shape))
    strengths = np.zeros((len(widths), weights.shape[1]))
    for view, span in enumerate(view_slices(widths)):
        gram = weights[span].T @ gaussian.part(span).times(weights[span])
        if spec.n_nonzero is not None:  # Full whitening would destroy the zero weights.
            gram = np.diag(np.diag(gram))
        maps[view, span], strengths[view] = whiten(weights[span], gram, takes_part[view])
    products = np.einsum("acd,bcd->abd", maps, gaussian.times(maps))
    shares = view_shares(products, (maps**2).sum(axis=1), strengths, takes_part)
    return Projection.uncalibrated(curves, widths, gaussian, maps.sum(axis=0), *shares)


def _loadings(projection: Projection, sample: Rows) -> list[np.ndarray]:
    """Return, for each view, the correlations of its components with its transformed columns.

    Each has the shape (n_components, width). The covariates' effects are removed from the columns.
    """
    found = []
    for view, span in enumerate(projection.spans):
        if projection.interactions:
            columns = unit_columns(projection.curves.adjusted(sample)[:, span], sample.shares)
            embedding = unit_columns(projection.embed_views([view], sample), sample.shares)
            found.append(embedding.T @ columns)
        else:
            gaussian, weights = projection.gaussian.part(span), projection.weights[span]
            cross = gaussian.times(weights).T
            scale = np.sqrt(np.outer((cross * weights.T).sum(axis=1), gaussian.diagonal))
            found.append(cross / np.where(scale > 0, scale, np.inf))
    return found


def _report(projection: Projection, held_out: HeldOut | None, rows: Rows) -> ComponentReport:
    """Return the `ComponentReport` on the components, from held-out embeddings if there are any."""
    final = projection.embed_views(range(len(projection.spans)), rows)
    undistorted = rows.with_cells(projection.curves.adjusted(rows))
    return report(held_out, final, projection.takes_part, undistorted, projection.widths)


def _calibrated(
    projection: Projection, data: TrainingSet, sample: Rows, is_exact: bool
) -> tuple[Projection, np.ndarray]:
    """Standardise, order and sign the components. Return the projection and their correlations.

    A component's correlation is the mean over the pairs of views that take part in it and have more
    than two rows in common. Components are sorted by falling correlation, unless the table has at
    least as many columns as rows. The sign makes the largest loading positive in the first view
    that takes part.

    `is_exact` says that the projection's covariance is that of the table's rows as they are, so
    that no pass over the rows is needed.
    """
    if is_exact:
        sums = _exact_sums(projection)
    else:
        sums = data.table.reduce(partial(_pair_sums, projection), operator.add)
    count, takes_part = sums[0].clip(min=1e-300), projection.takes_part
    mean, variance = sums[1] / count, sums[2] / count - (sums[1] / count) ** 2
    scale = np.sqrt(np.where(variance > 0, variance, 1.0))
    pairwise = (sums[3] / count - mean * mean.swapaxes(0, 1)) / (scale * scale.swapaxes(0, 1))
    correlations = mean_over_pairs(
        np.where(takes_part[i] & takes_part[j], pairwise[i, j], np.nan)
        for i, j in combinations(range(len(takes_part)), 2)
        if data.summary.census.n_together[i, j] > 2
    ).clip(-1, 1)

    order = np.argsort(-correlations, kind="stable")
    if is_wide(data.summary.n_rows_used, data.table.n_columns):
        # The training correlations of a wide table mean nothing, so the regularised order is kept.
        order = np.arange(len(order))
    by_view = np.array(list(map(sign_of_largest, _loadings(projection, sample))))
    signs = by_view[takes_part.argmax(axis=0), np.arange(len(order))]
    mean, scale = mean.diagonal().T * signs, scale.diagonal().T
    parts = {
        "weights": projection.weights * signs,
        "view_mean": mean[:-1],
        "view_scale": scale[:-1],
        "view_share": projection.view_share,
        "noise": projection.noise,
        "consensus_mean": mean[-1],
        "consensus_scale": scale[-1],
    }
    ordered: dict[str, Any] = {name: each.take(order, axis=-1) for name, each in parts.items()}
    ordered["interactions"] = [
        each and each.taken(order, signs) for each in projection.interactions
    ]
    return replace(projection, **ordered), correlations[order]


def _exact_sums(projection: Projection) -> np.ndarray:
    """Return what `_pair_sums` would give, as means, from the covariance and not from the rows."""
    weights, spans = projection.weights, projection.spans
    maps = np.zeros((len(spans) + 1, *weights.shape))
    for view, span in enumerate(spans):
        maps[view, span] = weights[span]
    maps[-1] = projection.mixture
    products = np.einsum("ack,bck->abk", maps, projection.gaussian.times(maps))
    squares = np.broadcast_to(products.diagonal().T[:, None], products.shape)
    return np.array([np.ones_like(products), np.zeros_like(products), squares, products])


def _pair_sums(projection: Projection, block: Rows) -> np.ndarray:
    """Return the row-weighted sums of 1, a, a² and ab for each pair of embeddings, a and b.

    The embeddings are each view's, and then the one from all views together. A sum runs over the
    rows that have both. The result has the shape (4, n_views + 1, n_views + 1, n_components).
    """
    views = np.hsplit(
        projection.embed_views(range(len(projection.spans)), block), len(projection.spans)
    )
    embeddings = np.array([embedding.T for embedding in (*views, projection.consensus(block))])
    values = embeddings.transpose(1, 0, 2)  # (n_components, n_views + 1, n_rows)
    present = ~np.isnan(values)
    values, present = np.where(present, values, 0.0), present.astype(float)
    counted = (present if block.weights is None else present * block.weights).mT
    sums = [
        present @ counted,
        values @ counted,
        values**2 @ counted,
        values @ (values.mT * counted),
    ]
    return np.array(sums).transpose(0, 2, 3, 1)
