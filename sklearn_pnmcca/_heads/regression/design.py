"""This module builds a regression's features from columns with missing or out-of-range cells.

A column is undistorted once its fitted curve is applied, adjusted once the covariates' effects are
subtracted, and raw when it is only rescaled to run from 0 to 1 over the training range. A gap is a
missing cell, and a column's shapes are its cosine features, which fit non-monotone effects.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.special import ndtr, softmax
from sklearn.utils import gen_batches

from ..._data.marginals import TAIL_SHARE
from ..._data.summary import DataSummary
from ..._io.rows import Rows
from ..._io.schema import Schema
from ..._io.table import BLOCK_CELLS
from ..._math.kernel import Kernel
from ..._math.linalg import view_slices
from ..._math.ridge import Blocks, Ridge
from ..._utils.persistence import saved
from .column_model import N_DRAWS, ColumnModel
from .scales import NORMAL_SCORES, RAW, UNDISTORTED

SCALES = {"raw": RAW, "scores": NORMAL_SCORES, "undistorted": UNDISTORTED}
NONLINEAR = ("shapes", "kernel")
# The prior variance of a raw column's slope starts in proportion to this power of `_linearity`.
SKEW_EXPONENT = 8
MOST_SHAPES, ALL_SHAPES = 8, 300  # the most shape features per column, and for all columns together


@saved("Term")
class Term:
    """Describe one family of features of some columns.

    The families in `SCALES` are the columns themselves: raw, as normal scores, or undistorted. The
    family "gaps" holds the indicators of missing cells, "shapes" holds cosines along each column,
    "kernel" holds RBF kernel features of all the columns, and "covariates" holds the covariates'
    effects on the columns.
    """

    family: str
    columns: np.ndarray
    detail: Any = None  # the number of shapes, the kernel, or the covariates' coefficients

    @property
    def sources(self) -> np.ndarray:
        """Return the column from which each feature comes, or -1 if it is no single column."""
        if self.family == "kernel":
            return np.full(self.detail.whitener.shape[1], -1)
        if self.family == "covariates":
            return np.full(self.detail.shape[1], -1)
        return self.columns.repeat(self.detail or 1)


def shapes_of(undistorted: np.ndarray, count: int) -> np.ndarray:
    """Return `count` cosines along each column, on a new last axis.

    The first is U-shaped, and the later ones have higher frequencies. Their argument lies between
    the normal score and the rank, so they resolve both the tails and the middle.
    """
    return chebvander(np.cos(np.pi * ndtr(undistorted / np.sqrt(2))), count + 1)[..., 2:]


def shapes_per_column(n_columns: int) -> int:
    """Return how many shape features each column gets, when `ALL_SHAPES` are divided evenly.

    Each column gets at least 1, and at most `MOST_SHAPES`.
    """
    return int(np.clip(ALL_SHAPES // max(n_columns, 1), 1, MOST_SHAPES))


class Layout(NamedTuple):
    """Hold the facts about some columns that decide their features, with an entry per column."""

    views: np.ndarray  # the number of the column's view
    categories: np.ndarray  # a number that one categorical column's indicators share; else -1
    has_gaps: np.ndarray
    is_read: np.ndarray  # False for a column that only helps to fill the others' gaps

    @classmethod
    def of(cls, schema: Schema, summary: DataSummary) -> "Layout":
        """Build the layout of all the training table's columns, each of which is marked as read."""
        views = np.arange(len(schema.widths)).repeat(schema.widths)
        categories = np.where(np.isnan(schema.indicated), -1, schema.positions)
        has_gaps = summary.census.n_observed < summary.n_rows_used
        return cls(views, categories, has_gaps, np.ones(len(views), dtype=bool))

    def take(self, columns: np.ndarray) -> "Layout":
        return Layout._make(each[columns] for each in self)


class _Inputs(NamedTuple):
    """Hold some rows in each of the forms from which their features are computed."""

    rows: Rows  # with gaps filled, and adjusted unless the covariates are predictors
    gaps: np.ndarray  # the mask of the cells that were missing
    raw: np.ndarray
    undistorted: np.ndarray  # the curves' values, held constant past the training range
    adjusted: np.ndarray  # `undistorted`, less the covariates' effects


@dataclass(eq=False)
class Design:
    """Map rows to the features of a regression, which are the columns of its design matrix.

    A gap is filled from the rest of its row, and the nonlinear features are averaged over draws of
    it. Past the training range, the features are extrapolated linearly.
    """

    model: ColumnModel
    terms: list[Term]

    @property
    def adjusts(self) -> bool:
        """Say whether the covariates' effects are removed from the columns.

        They are, unless a term has the covariates as predictors.
        """
        return all(term.family != "covariates" for term in self.terms)

    @classmethod
    def linear(cls, model: ColumnModel, layout: Layout, scales: Sequence[str]) -> "Design":
        """Build a design of each column on the given scales, and of the indicators of its gaps.

        `scales` are keys of `SCALES`. A column that is constant, or not `layout.is_read`, gives at
        most its gap indicator. The indicators of a categorical column need only the raw scale.
        """
        low, high = model.curves.ends
        varies, is_number = (low < high) & layout.is_read, layout.categories < 0
        terms = [Term(a, np.flatnonzero(varies & (is_number | (a == "raw")))) for a in scales]
        return cls(model, [*terms, Term("gaps", np.flatnonzero(layout.has_gaps))])

    def nonlinear_terms(
        self, layout: Layout, rows: Rows, n_shapes: int, n_landmarks: int
    ) -> list[Term]:
        """Return the terms for U-shapes and interactions.

        Each numeric column that varies and is read gets `n_shapes` cosines. If at least two columns
        vary and are read, a kernel term follows, with at most `n_landmarks` landmarks drawn from
        `rows`.
        """
        model, is_number = self.model, layout.categories < 0
        low, high = model.curves.ends
        varies = (low < high) & layout.is_read
        terms = [Term("shapes", np.flatnonzero(varies & is_number), n_shapes)]
        if len(read := np.flatnonzero(varies)) > 1:
            # A categorical column's indicators together weigh about as much as one numeric column,
            # and each view weighs as much as any other.
            jumps = np.diff(model.curves.at(np.array([low, high])), axis=0)[0]
            variances, views = np.where(is_number, 1, jumps)[read] ** -2.0, layout.views[read]
            scales = np.sqrt(variances / np.bincount(views, variances)[views])
            columns = self._inputs(rows).adjusted[:, read]
            kernel = Kernel.fit(columns, rows.cluster_numbers, n_landmarks, scales)
            terms.append(Term("kernel", read, kernel))
        return terms

    def blocks(self, layout: Layout) -> Blocks:
        """Group the features into blocks that share a penalty.

        There is a block for each family of features in each view, and for each categorical column.
        The kernel features form one block across all views, and so do the covariates.
        """
        parts, n_owners = [], layout.views.max() + layout.categories.max() + 2
        for number, term in enumerate(self.terms):
            column, category = term.sources, layout.categories[term.sources]
            owner, scale = layout.views[column], np.full(len(column), np.nan)
            start = np.ones(len(column))
            if term.family == "raw":
                # A few extreme values would decide a skewed column's slope, so its prior variance
                # starts low unless the data clearly support it.
                start = np.where(category < 0, self._linearity[column] ** SKEW_EXPONENT, 1)
                owner = np.where(category < 0, owner, layout.views.max() + 1 + category)
                column, scale = np.where(category < 0, column, 0), np.where(category < 0, np.nan, 1)
            elif term.family == "gaps":
                scale[:] = 1
            elif term.family == "shapes":
                scale = np.resize(np.arange(2.0, term.detail + 2) ** -2.0, len(column))
            elif term.family == "kernel":
                # Its features run from smooth to rough, so they are grouped in runs of 1, 2, 4, ...
                column, scale[:] = np.log2(np.arange(len(column)) + 1).astype(int), 1
            parts.append((number * n_owners + owner * (term.sources >= 0), column, scale, start))
        return Blocks._make(map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def linear_part(self) -> "Design":
        """Return the design without its nonlinear terms."""
        return replace(self, terms=[each for each in self.terms if each.family not in NONLINEAR])

    @cached_property
    def sources(self) -> np.ndarray:
        """Return the column from which each feature comes, or -1 if it is no single column."""
        return np.concatenate([term.sources for term in self.terms])

    @cached_property
    def is_nonlinear(self) -> np.ndarray:
        """Return the mask of the features that are shapes or kernel features."""
        return np.concatenate([np.full(len(a.sources), a.family in NONLINEAR) for a in self.terms])

    def batches(self, rows: Rows, width: int = 0) -> Iterator[Rows]:
        """Split rows into batches whose features, and `width` more numbers a row, fit in memory."""
        n_cells = (len(self.sources) + width) * (N_DRAWS if np.isnan(rows.cells).any() else 1)
        size = max(2 * BLOCK_CELLS // max(n_cells, 1), N_DRAWS)
        if len(rows.cells) <= size:
            return iter([rows])
        return map(rows.take, gen_batches(len(rows.cells), size))

    def map(self, function: Callable[[Rows], np.ndarray], rows: Rows, width: int = 0) -> np.ndarray:
        """Apply a function to each of the `batches`, and concatenate the results.

        `width` is how many numbers per row the function needs in memory, beside the features.
        """
        return np.concatenate(list(map(function, self.batches(rows, width))))

    def features(self, rows: Rows) -> np.ndarray:
        """Return the features, (n_rows, n_features)."""
        return self.map(self._features, rows)

    def adjusted(self, rows: Rows) -> np.ndarray:
        """Return the undistorted columns, with their gaps filled and adjusted for covariates."""
        return self._inputs(rows).adjusted

    def gap_errors(self, ridge: Ridge, rows: Rows) -> np.ndarray:
        """Draw the errors that the rows' gaps cause in a regression's predictions.

        The result has the shape (N_DRAWS, n_rows, n_outputs). So few draws would estimate the
        variance of the linear part poorly, so they are rescaled to its exact value.
        """
        inputs, slopes = self._inputs(rows), ridge.slopes[0]
        errors, weights = self.model.gap_errors(inputs.gaps), self.linear_weights(slopes)
        variances = self.model.gaussian.project(np.where(inputs.gaps, np.nan, 0.0), weights)[1]
        found = errors @ weights
        found *= np.sqrt(variances.clip(min=0) / (found.var(axis=0) + 1e-300))
        for term, span in zip(self.terms, self._spans, strict=True):
            if term.family in NONLINEAR and slopes[span].any():
                values = self._nonlinear(term, inputs.adjusted + errors, slopes[span])
                found += values - values.mean(axis=0)
        return reduce(np.matmul, ridge.slopes[1:], found)

    def main_effects(self, slopes: np.ndarray, rows: Rows) -> np.ndarray:
        """Return each column's main effect within the kernel term, (n_rows, n_columns, n_outputs).

        `slopes` are a regression's coefficients on all the features. The effects are zero if there
        is no kernel term.
        """
        adjusted = self.adjusted(rows)
        effects = np.zeros((*adjusted.shape, slopes.shape[1]))
        for term, span in zip(self.terms, self._spans, strict=True):
            if term.family == "kernel" and slopes[span].any():
                weights = term.detail.whitener @ slopes[span]
                by_column = term.detail.main_effects(adjusted[:, term.columns])
                effects[:, term.columns] += np.stack([each @ weights for each in by_column], axis=1)
        return effects

    def linear_weights(self, slopes: np.ndarray) -> np.ndarray:
        """Turn a regression's `slopes` on the features into slopes on the undistorted columns.

        Only the terms of `SCALES` count, and each scale is replaced by its best linear
        approximation. The result has the shape (n_columns, n_outputs).
        """
        weights = np.zeros((len(self._gains[RAW]), slopes.shape[1]))
        for term, span in zip(self.terms, self._spans, strict=True):
            if term.family in SCALES:
                gains = self._gains[SCALES[term.family], term.columns]
                weights[term.columns] += gains[:, None] * slopes[span]
        return weights

    @cached_property
    def _spans(self) -> list[slice]:
        """Return each term's slice of the features."""
        return view_slices([len(term.sources) for term in self.terms])

    def _slopes_on(self, scale: int, trimmed: float) -> np.ndarray:
        """Return the slope of each column's three scales regressed on `scale`, (3, n_columns).

        The regression runs over the knots of the conversion between scales, weighted by the normal
        density. The fraction `trimmed` of the knots is left out at each end.
        """
        scores = self.model.table.scores
        kept = np.arange(first := round(trimmed * scores.shape[1]), scores.shape[1] - first)
        lines = self.model.scales.lines[..., 1 + kept]
        density = softmax(-(scores[:, kept] ** 2) / 2, axis=1)
        centred = lines - (lines * density).sum(axis=2, keepdims=True)
        products = (centred * centred[scale] * density).sum(axis=2) + 1e-150
        return products / products[scale]

    @cached_property
    def _gains(self) -> np.ndarray:
        """Return the slope of each scale on the undistorted one, (3, n_columns)."""
        return self._slopes_on(UNDISTORTED, 0)

    @cached_property
    def _linearity(self) -> np.ndarray:
        """Return each column's squared correlation with its undistorted form, tails left out."""
        forth, back = (self._slopes_on(each, TAIL_SHARE) for each in (UNDISTORTED, RAW))
        return forth[RAW] * back[UNDISTORTED]

    def _inputs(self, given: Rows) -> _Inputs:
        """Fill the rows' gaps, and return the rows in each form that the features need."""
        model = self.model
        rows = model.adjusted(model.completed(given)) if self.adjusts else model.completed(given)
        undistorted, raw = model.undistorted(rows.cells), model.scales.raw(rows.cells)
        adjusted = undistorted - model.curves.effect(rows)
        return _Inputs(rows, np.isnan(given.cells), raw, undistorted, adjusted)

    def _features(self, rows: Rows) -> np.ndarray:
        """Return the features of one batch of rows."""
        inputs = self._inputs(rows)
        gappy = np.flatnonzero(inputs.gaps.any(axis=1) & self.is_nonlinear.any())
        if len(gappy):
            draws = inputs.adjusted[gappy] + self.model.gap_errors(inputs.gaps[gappy])
        features = np.empty((len(rows.cells), len(self.sources)))
        for term, span in zip(self.terms, self._spans, strict=True):
            features[:, span] = self._of_term(term, inputs)
            if term.family in NONLINEAR and len(gappy):
                features[gappy, span] = self._nonlinear(term, draws).mean(axis=0)
        if len(past := np.flatnonzero(((inputs.raw < 0) | (inputs.raw > 1)).any(axis=1))):
            features[past] += self._extension(inputs.raw[past], inputs.adjusted[past])
        return features

    def _of_term(self, term: Term, inputs: _Inputs) -> np.ndarray | float:
        """Return one term's features, before any averaging over gaps or extrapolation."""
        if term.family == "covariates":
            return 0.0 if inputs.rows.basis is None else inputs.rows.basis @ term.detail
        if term.family in NONLINEAR:
            return self._nonlinear(term, inputs.adjusted)
        if term.family == "scores":
            return self.model.scales.converted(inputs.raw.clip(0, 1), RAW, NORMAL_SCORES)[
                :, term.columns
            ]
        return getattr(inputs, term.family)[:, term.columns]

    def _nonlinear(
        self, term: Term, adjusted: np.ndarray, slopes: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the features of a shapes or kernel term, times `slopes` if those are given.

        `adjusted` has the undistorted, adjusted columns on its last axis, and any axes before it.
        """
        columns = adjusted.reshape(-1, adjusted.shape[-1])[:, term.columns]
        if term.family == "shapes":
            values = shapes_of(columns, term.detail).reshape(len(columns), -1)
            values = values if slopes is None else values @ slopes
        else:
            whitener = term.detail.whitener
            values = term.detail.at(columns) @ (whitener if slopes is None else whitener @ slopes)
        return values.reshape(*adjusted.shape[:-1], values.shape[1])

    def _extension(self, raw: np.ndarray, adjusted: np.ndarray) -> np.ndarray:
        """Return what linear extrapolation adds to the features past the training range.

        Each feature follows its chord over the outer part of the range. A chord spans at least half
        the range and a tenth of the rows, or its slope would be mostly noise. Nothing is added to
        the raw columns, which are linear already, or to gap indicators and covariates.
        """
        scales, is_high = self.model.scales, raw > 1
        inner = scales.inner_ends(self.model.table).clip([[0.5], [0.0]], [[1.0], [0.5]])
        lengths = np.where(is_high, (raw - 1) / (1 - inner[1]), (-raw).clip(min=0) / inner[0])
        found = np.zeros((len(raw), len(self.sources)))
        for term, span in zip(self.terms, self._spans, strict=True):
            if term.family in ("raw", "gaps", "covariates") or not len(term.columns):
                continue
            scale = SCALES.get(term.family, UNDISTORTED)
            ends, within = (
                scales.converted(a, RAW, scale) for a in (np.indices(inner.shape)[0], inner)
            )
            if term.family == "kernel":  # One chord per row serves all the kernel's columns.
                most = lengths.max(axis=1, keepdims=True)
                steps = np.where(is_high, *(ends - within)[::-1]) * lengths / most
                values = [self._nonlinear(term, each) for each in (adjusted, adjusted - steps)]
                found[:, span] = np.subtract(*values) * most
                continue
            rises = (ends - within)[..., None]
            if term.family == "shapes":
                rises = shapes_of(ends, term.detail) - shapes_of(within, term.detail)
            gains = np.where(is_high[..., None], *rises[::-1]) * lengths[..., None]
            found[:, span] = gains[:, term.columns].reshape(len(raw), -1)
        return found
