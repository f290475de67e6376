"""This module imputes missing values and weights the rows that the curves are trained on.

A row gets less weight if missing values make it uncertain, or if its views disagree grossly. The
undistorted value of a cell x is f(x), where f is its column's curve, and a paired row is one that
has at least two views.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .._data.summary import DataSummary, views_present
from .._io.rows import Rows
from .._io.table import Table, add_fields
from .._math.gaussian import Gaussian, fit_gaussian
from .._math.linalg import view_slices
from .._utils.plan import Plan
from .curves import Curves

# A disagreement is gross beyond this many times the median: four standard deviations of a normal.
GROSS_RATIO = 6.0
# A disagreement of fewer standard deviations than this is never gross. In a fit without noise, the
# rows in the tails disagree by less.
MIN_DISAGREEMENT = 0.05
# Beyond the limit, a row's weight falls as this power of its disagreement. The power is above 2, so
# that the worse a row is, the less it adds to the loss.
EXPONENT = 4


class Completion:
    """Impute missing values, so that the solver sees complete rows.

    Each value is drawn from its Gaussian conditional distribution on the undistorted scale, and is
    then mapped back to the original units. This is stochastic EM. Conditional means would
    understate the variance, and overstate the agreement between views.
    """

    def __init__(
        self, curves: Curves, widths: Sequence[int], rows: Rows, plan: Plan, earlier: Rows | None
    ) -> None:
        """Fit a Gaussian model to the undistorted columns of `rows`.

        `rows` must be sorted by their values, not by their place in the table, since their order
        decides each row's random draw. `earlier` holds the same rows as an earlier model imputed
        them, and EM starts from those values.
        """
        self.curves, self.widths, self.plan, self._rows = curves, widths, plan, rows
        self.spans, self.mean = view_slices(widths), np.zeros(sum(widths))
        noise = np.random.default_rng(0).standard_normal(rows.cells.shape)
        self.positions, self.noise = np.sort(rows.positions), noise[np.argsort(rows.positions)]
        self._n_factors, columns = plan.n_factors(sum(widths)), self.centred(rows)
        self._completed = earlier and curves.weighted(earlier)
        present, start = views_present(rows.cells, widths), self._completed
        if start is None and (shares := rows.shares @ present).min() < 1 / 2:
            # EM would take long to learn a view that few rows have, unless those count for more.
            balanced = rows.shares * (present @ (1 / shares.clip(min=1e-300)))
            mean, first = fit_gaussian(columns, balanced / balanced.sum(), self._n_factors)
            start = (mean + first.draw(columns - mean, noise)) * np.sqrt(rows.shares)[:, None]
        self.mean, self.whole = fit_gaussian(columns, rows.shares, self._n_factors, start)

    @cached_property
    def by_view(self) -> list[Gaussian]:
        """Return one Gaussian model per view.

        Each is fitted to its view alone, so that it cannot make held-out views agree.
        """
        columns, start = self.centred(self._rows), self._completed
        return [
            fit_gaussian(
                columns[:, span],
                self._rows.shares,
                self._n_factors,
                None if start is None else start[:, span],
            )[1]
            for span in self.spans
        ]

    def drawn_among(self, train: np.ndarray, earlier: Rows | None) -> Rows:
        """Return the rows at the indices `train`, imputed by a model that is fitted to them alone.

        `earlier` is an earlier result for the same indices, from which EM starts.
        """
        rows = self._rows.take(train)
        return Completion(self.curves, self.widths, rows, self.plan, earlier).drawn(rows)

    @cached_property
    def of_own_rows(self) -> tuple[Rows, Rows]:
        """Return the rows that the model was fitted to, imputed by `drawn` and by `expected`."""
        return self.drawn(self._rows), self.expected(self._rows)

    def centred(self, rows: Rows) -> np.ndarray:
        """Return the rows' undistorted columns, less the effect of any covariates and the mean."""
        low, high = self.curves.ends
        return np.where(low < high, self.curves.adjusted(rows), 0.0) - self.mean

    def drawn(self, rows: Rows) -> Rows:
        """Return the rows with their missing values drawn from the conditional distribution.

        A row always gets the same noise, whichever rows come with it and in any order. All cells
        are clipped to the range on which the curves were fitted.
        """
        noise = self.noise[self.positions[:-1].searchsorted(rows.positions)]
        return self._in_original_units(rows, self.whole.draw(self.centred(rows), noise))

    def expected(self, rows: Rows) -> Rows:
        """Return the rows with each missing value at its mean given the rest of its view.

        The mean is taken on the undistorted scale, and all cells are clipped to the range on which
        the curves were fitted. A view that is absent from a row stays NaN.
        """
        centred = self.centred(rows)
        for model, span in zip(self.by_view, self.spans, strict=True):
            centred[:, span] = model.fill(centred[:, span])
        filled = self._in_original_units(rows, centred)
        for span in self.spans:
            filled.cells[np.isnan(rows.cells[:, span]).all(axis=1), span] = np.nan
        return filled

    def embed(self, rows: Rows, components: np.ndarray) -> np.ndarray:
        """Return each view's embedding from its own cells, and its imputation variance.

        `components` holds the weights on the undistorted columns, (n_columns, n_components). The
        result has shape (2, n_views, n_rows, n_components).
        """
        centred, views = self.centred(rows), zip(self.by_view, self.spans, strict=True)
        parts = [model.project(centred[:, span], components[span]) for model, span in views]
        return np.swapaxes(parts, 0, 1)

    def _in_original_units(self, rows: Rows, centred: np.ndarray) -> Rows:
        """Return the rows with their missing cells taken from `centred`, in the original units.

        All cells are clipped to the range on which the curves were fitted.
        """
        gappy, filled = np.isnan(rows.cells).any(axis=1), rows.cells.copy()
        undistorted = centred[gappy] + self.mean + self.curves.effect(rows.take(gappy))
        gaps = np.isnan(filled[gappy])
        # Observed cells are passed as NaN, which a spline spends no time on inverting.
        distorted = self.curves.distort(np.where(gaps, undistorted, np.nan))
        filled[gappy] = np.where(gaps, distorted, filled[gappy])
        return rows.with_cells(filled.clip(*self.curves.ends))


class PreparedRows(NamedTuple):
    """Hold the same rows in two forms, with their weights: for training, and for validation."""

    training: Rows  # the rows with every missing value drawn, as the solver takes them
    seen: Rows  # the rows to validate on: no view is imputed from another; an absent one is NaN
    discounted: Sequence[int] = ()  # the positions of rows downweighted as their views disagree


@dataclass(frozen=True)
class Reweighting:
    """Impute a table's missing values and weight its rows, by means of a preliminary fit."""

    widths: Sequence[int]
    curves: Curves | None = None  # the preliminary curves; None leaves the rows as they are
    completion: Completion | None = None  # None if no value is missing
    components: np.ndarray | None = None  # weights on the columns; if None, no row is reweighted
    takes_part: np.ndarray | None = None  # (n_views, n_components): each component's views
    median_disagreement: np.ndarray | None = None  # each component's median squared disagreement
    # This is the result of `_disagreement` for the rows that gave `median_disagreement`.
    disagreement: tuple[np.ndarray, ...] = ()
    is_robust: bool = False  # whether rows on which the views disagree grossly are downweighted

    @classmethod
    def for_gaps(
        cls,
        curves: Curves,
        widths: Sequence[int],
        rows: Rows,
        plan: Plan,
        earlier: Rows | None = None,
    ) -> Self:
        """Build a reweighting that imputes missing values, and does not yet change any weight."""
        return cls(widths, curves, Completion(curves, widths, rows, plan, earlier))

    def with_components(self, components: np.ndarray, takes_part: np.ndarray, rows: Rows) -> Self:
        """Return a copy that weights each row by how the views agree on these components.

        `components` holds the weights on the undistorted columns, and `takes_part`,
        (n_views, n_components), marks each component's views. The median disagreement between the
        views on each component is estimated on `rows`.
        """
        fitted = replace(self, components=components, takes_part=takes_part)
        squares, gap_variance, _ = disagreement = fitted._disagreement(rows)
        row_weights = rows.relative_weights
        is_compared = 1 * views_present(rows.cells, self.widths) @ takes_part > 1
        # With missing values, the weighted median and the row weights depend on each other.
        for _ in range(4 if self.completion else 1):
            weights = row_weights[:, None] * (is_compared | ~is_compared.any(axis=0))
            median_disagreement = (
                np.quantile(squares, 0.5, 0, weights=weights, method="inverted_cdf") + 1e-12
            )
            row_weights = rows.relative_weights * _inverse_variance_weights(
                gap_variance, median_disagreement
            )
        return replace(fitted, median_disagreement=median_disagreement, disagreement=disagreement)

    def prepare(self, rows: Rows) -> PreparedRows:
        """Impute and weight `rows`, which must be the paired rows that this was fitted on.

        Without preliminary curves, the rows are returned as they are.
        """
        if self.curves is None:
            return PreparedRows(rows, rows)
        training, seen = self.completion.of_own_rows if self.completion else (rows, rows)
        weights, row_weights, discounted = self._weights(rows, self.disagreement)
        return PreparedRows(
            training.with_weights(weights), seen.with_weights(row_weights), discounted
        )

    def sample(self, ends: np.ndarray, summary: DataSummary) -> tuple[Rows, list[int]]:
        """Return the rows that `summary` holds, ready for training, and the downweighted positions.

        This does the work of `_for_training`, but reuses the draws and disagreements that are known
        already for those rows.
        """
        if self.curves is None:
            return summary.rows, []
        training, _, discounted = self.prepare(summary.paired)
        training = training.take(np.argsort(training.positions))
        return training.with_cells(training.cells.clip(*ends)), sorted(discounted)

    def _for_training(self, ends: np.ndarray, block: Rows) -> tuple[Rows, list[int]]:
        """Return a chunk's paired rows ready for training, and the positions of those downweighted.

        The rows are imputed, weighted and clipped to `ends`, which is each column's range. Without
        preliminary curves, the chunk of rows is returned as it is.
        """
        if self.curves is None:
            return block, []
        paired = block.take(views_present(block.cells, self.widths).sum(axis=1) > 1)
        weights, _, discounted = self._weights(paired)
        cells = (self.completion.drawn(paired) if self.completion else paired).cells.clip(*ends)
        return paired._replace(cells=cells, weights=weights), discounted

    def sum_over(
        self, table: Table, ends: np.ndarray, function: Callable[[Rows], Any]
    ) -> tuple[Any, list[int]]:
        """Add up `function`, which returns a tuple of sums, over the table's chunks of rows.

        Each chunk first passes through `_for_training`. Return the total, and the positions of the
        rows that are downweighted because the views disagree grossly.
        """

        def summarise(block: Rows) -> tuple[Any, list[int]]:
            rows, discounted = self._for_training(ends, block)
            return function(rows), discounted

        return table.reduce(summarise, lambda a, b: (add_fields(a[0], b[0]), a[1] + b[1]))

    def _weights(
        self, rows: Rows, known: tuple[np.ndarray, ...] = ()
    ) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """Return the rows' weights for training and for validation, and the downweighted positions.

        Both kinds of weight fall with a row's imputation variance. Only the training weights also
        fall for absent views and, if `is_robust`, for a gross disagreement; the positions are those
        of the rows with such a disagreement. `known` is the result of `_disagreement` for these
        rows, if it is at hand.
        """
        given = rows.relative_weights
        if self.median_disagreement is None:
            return given, given, []
        squares, gap_variance, with_absent_views = known or self._disagreement(rows)
        robust_weights = np.ones(len(given))
        if self.is_robust:
            limits = _limits(self.median_disagreement + gap_variance)
            robust_weights = (squares / limits).max(axis=1).clip(min=1) ** (-EXPONENT / 2)
        weights = (
            given
            * robust_weights
            * _inverse_variance_weights(with_absent_views, self.median_disagreement)
        )
        return (
            weights,
            given * _inverse_variance_weights(gap_variance, self.median_disagreement),
            rows.positions[robust_weights < 1].tolist(),
        )

    def _disagreement(self, rows: Rows) -> tuple[np.ndarray, ...]:
        """Return the views' disagreement and two imputation variances, per row and component.

        The disagreement is the variance between the embeddings of the views that take part in the
        component and are present in the row. The first imputation variance is a mean over those
        views. The second is a mean over all views that take part, including absent ones.
        """
        assert self.curves is not None
        assert self.components is not None
        assert self.takes_part is not None
        if self.completion is None:
            undistorted, spans = self.curves.adjusted(rows), view_slices(self.widths)
            embeddings = np.array([undistorted[:, span] @ self.components[span] for span in spans])
            gap_variances = np.zeros_like(embeddings)
        else:
            embeddings, gap_variances = self.completion.embed(rows, self.components)
        takes_part = self.takes_part[:, None]
        counted = takes_part & views_present(rows.cells, self.widths).T[..., None]
        return (
            _variance_between(embeddings, counted),
            gap_variances.sum(axis=0, where=counted) / counted.sum(axis=0).clip(min=1),
            gap_variances.mean(axis=0, where=takes_part),
        )


def has_outlying_rows(embeddings: np.ndarray, takes_part: np.ndarray) -> bool:
    """Say whether the views disagree grossly on any row, as a cheap check before reweighting.

    The embeddings must be complete, and have shape (n_views, n_components, n_rows).
    """
    squares = _variance_between(embeddings, takes_part[..., None]).T
    return bool((squares > _limits(np.median(squares, axis=0))).any())


def _variance_between(embeddings: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Return the variance between the `counted` views, or 0 where they are fewer than two."""
    count = counted.sum(axis=0)
    mean = embeddings.sum(axis=0, where=counted) / count.clip(min=1)
    return ((embeddings - mean) ** 2).sum(axis=0, where=counted) / (count - 1).clip(min=1)


def _limits(expected: np.ndarray) -> np.ndarray:
    """Return the squared disagreement beyond which a row is downweighted.

    `expected` is the typical squared disagreement. The limit is never below the square of
    `MIN_DISAGREEMENT`.
    """
    return np.maximum(GROSS_RATIO**2 * expected, MIN_DISAGREEMENT**2)


def _inverse_variance_weights(
    gap_variance: np.ndarray, median_disagreement: np.ndarray
) -> np.ndarray:
    """Return row weights that fall as the imputation variance outgrows the typical disagreement.

    Where the views agree exactly, only rows with no missing value get any weight. In a noisy fit,
    all rows get about the same.
    """
    return 1 / (1 + (gap_variance / median_disagreement).mean(axis=1))
