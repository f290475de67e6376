"""Row weights, which are lower where gaps make a row uncertain or its views disagree grossly."""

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

GROSS = 6.0  # median disagreements; four standard deviations of a normal
HARMLESS = 0.05  # in standard deviations. Tail rows of an exact fit disagree by less.
EXPONENT = 4  # above 2, so that the worse a row is, the less it adds to the loss


class Completion:
    """Fills gaps, so that the solver sees complete rows.

    Each is drawn from its Gaussian conditional on the undistorted scale and bent back: stochastic
    EM. Conditional means would understate the spread and overstate the agreement.
    """

    def __init__(
        self, curves: Curves, widths: Sequence[int], rows: Rows, plan: Plan, earlier: Rows | None
    ) -> None:
        """`rows` are in an order that their content sets; `earlier` is a completion of them."""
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
        """Each is fitted to its view alone, so that it cannot make held-out views agree."""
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
        """Return some of its rows, with their gaps drawn by a model that has seen no others."""
        rows = self._rows.take(train)
        return Completion(self.curves, self.widths, rows, self.plan, earlier).drawn(rows)

    @cached_property
    def of_own_rows(self) -> tuple[Rows, Rows]:
        """Drawn, and expected."""
        return self.drawn(self._rows), self.expected(self._rows)

    def centred(self, rows: Rows) -> np.ndarray:
        low, high = self.curves.ends
        return np.where(low < high, self.curves.adjusted(rows), 0.0) - self.mean

    def drawn(self, rows: Rows) -> Rows:
        """The rows with their gaps drawn. A row keeps its noise, in any block and any order."""
        noise = self.noise[self.positions[:-1].searchsorted(rows.positions)]
        return self._in_original_units(rows, self.whole.draw(self.centred(rows), noise))

    def expected(self, rows: Rows) -> Rows:
        """The rows with each gap at its mean given its own view. An absent view stays NaN."""
        centred = self.centred(rows)
        for model, span in zip(self.by_view, self.spans, strict=True):
            centred[:, span] = model.fill(centred[:, span])
        filled = self._in_original_units(rows, centred)
        for span in self.spans:
            filled.cells[np.isnan(rows.cells[:, span]).all(axis=1), span] = np.nan
        return filled

    def embed(self, rows: Rows, components: np.ndarray) -> np.ndarray:
        """Each view's embedding from its own cells, and the variance that its gaps leave in it."""
        centred, views = self.centred(rows), zip(self.by_view, self.spans, strict=True)
        parts = [model.project(centred[:, span], components[span]) for model, span in views]
        return np.swapaxes(parts, 0, 1)

    def _in_original_units(self, rows: Rows, centred: np.ndarray) -> Rows:
        gappy, filled = np.isnan(rows.cells).any(axis=1), rows.cells.copy()
        undistorted = centred[gappy] + self.mean + self.curves.effect(rows.take(gappy))
        gaps = np.isnan(filled[gappy])
        bent = self.curves.distort(np.where(gaps, undistorted, np.nan))  # which a spline skips
        filled[gappy] = np.where(gaps, bent, filled[gappy])
        return rows.with_cells(filled.clip(*self.curves.ends))


class PreparedRows(NamedTuple):
    training: Rows  # complete, as the solver takes them
    seen: Rows  # to judge on: no view is filled from another, and an absent one is NaN
    discounted: Sequence[int] = ()  # the rows that count for less because their views disagree


@dataclass(frozen=True)
class Reweighting:
    """From a table's rows to those that the solver takes, by a preliminary fit."""

    widths: Sequence[int]
    curves: Curves | None = None  # without them, the rows are taken as they are
    completion: Completion | None = None  # if there are gaps
    components: np.ndarray | None = None  # (n_columns, n_components); without, all count alike
    takes_part: np.ndarray | None = None
    typical: np.ndarray | None = None  # each component's median squared disagreement
    disagreement: tuple[np.ndarray, ...] = ()  # in the rows that those were found on
    is_robust: bool = False

    @classmethod
    def for_gaps(
        cls,
        curves: Curves,
        widths: Sequence[int],
        rows: Rows,
        plan: Plan,
        earlier: Rows | None = None,
    ) -> Self:
        return cls(widths, curves, Completion(curves, widths, rows, plan, earlier))

    def with_components(self, components: np.ndarray, takes_part: np.ndarray, rows: Rows) -> Self:
        fitted = replace(self, components=components, takes_part=takes_part)
        squares, gap_variance, _ = disagreement = fitted._disagreement(rows)
        row_weights = rows.relative_weights
        is_compared = 1 * views_present(rows.cells, self.widths) @ takes_part > 1
        for _ in range(4 if self.completion else 1):  # each depends on the other
            weights = row_weights[:, None] * (is_compared | ~is_compared.any(axis=0))
            typical = np.quantile(squares, 0.5, 0, weights=weights, method="inverted_cdf") + 1e-12
            row_weights = rows.relative_weights * _inverse_variance_weights(gap_variance, typical)
        return replace(fitted, typical=typical, disagreement=disagreement)

    def prepare(self, rows: Rows) -> PreparedRows:
        """For the paired rows that it was fitted on."""
        if self.curves is None:
            return PreparedRows(rows, rows)
        training, seen = self.completion.of_own_rows if self.completion else (rows, rows)
        weights, row_weights, discounted = self._weights(rows, self.disagreement)
        return PreparedRows(
            training.with_weights(weights), seen.with_weights(row_weights), discounted
        )

    def sample(self, ends: np.ndarray, summary: DataSummary) -> tuple[Rows, list[int]]:
        """`_for_training` of the sample, from what is known of it already."""
        if self.curves is None:
            return summary.rows, []
        training, _, discounted = self.prepare(summary.paired)
        training = training.take(np.argsort(training.positions))
        return training.with_cells(training.cells.clip(*ends)), sorted(discounted)

    def _for_training(self, ends: np.ndarray, block: Rows) -> tuple[Rows, list[int]]:
        """The paired rows of any block, within the curves' ends, and the discordant ones."""
        if self.curves is None:
            return block, []
        paired = block.take(views_present(block.cells, self.widths).sum(axis=1) > 1)
        weights, _, discounted = self._weights(paired)
        cells = (self.completion.drawn(paired) if self.completion else paired).cells.clip(*ends)
        return paired._replace(cells=cells, weights=weights), discounted

    def sum_over(
        self, table: Table, ends: np.ndarray, function: Callable[[Rows], Any]
    ) -> tuple[Any, list[int]]:
        """The total of a tuple of sums over the training rows, and the discordant ones."""

        def summarise(block: Rows) -> tuple[Any, list[int]]:
            rows, discounted = self._for_training(ends, block)
            return function(rows), discounted

        return table.reduce(summarise, lambda a, b: (add_fields(a[0], b[0]), a[1] + b[1]))

    def _weights(
        self, rows: Rows, known: tuple[np.ndarray, ...] = ()
    ) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """The weights for training, those for judging, and the discordant rows' positions."""
        given = rows.relative_weights
        if self.typical is None:
            return given, given, []
        squares, gap_variance, with_absent_views = known or self._disagreement(rows)
        robust_weights = np.ones(len(given))
        if self.is_robust:
            limits = _limits(self.typical + gap_variance)
            robust_weights = (squares / limits).max(axis=1).clip(min=1) ** (-EXPONENT / 2)
        weights = (
            given * robust_weights * _inverse_variance_weights(with_absent_views, self.typical)
        )
        return (
            weights,
            given * _inverse_variance_weights(gap_variance, self.typical),
            rows.positions[robust_weights < 1].tolist(),
        )

    def _disagreement(self, rows: Rows) -> tuple[np.ndarray, ...]:
        """Per row and component, the variance between the views that take part and are present;
        and what gaps add to it, as a mean over those views and over all that take part.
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
    """A first look, at complete embeddings of shape (n_views, n_components, n_rows)."""
    squares = _variance_between(embeddings, takes_part[..., None]).T
    return bool((squares > _limits(np.median(squares, axis=0))).any())


def _variance_between(embeddings: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Over the views that are counted; 0 if they are fewer than two."""
    count = counted.sum(axis=0)
    mean = embeddings.sum(axis=0, where=counted) / count.clip(min=1)
    return ((embeddings - mean) ** 2).sum(axis=0, where=counted) / (count - 1).clip(min=1)


def _limits(expected: np.ndarray) -> np.ndarray:
    return np.maximum(GROSS**2 * expected, HARMLESS**2)


def _inverse_variance_weights(gap_variance: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """In an exact fit these let only complete rows count, and in a noisy one all rows."""
    return 1 / (1 + (gap_variance / typical).mean(axis=1))
