"""Each view's kernel term, fitted once the curves are, and kept as far as held-out units gain.

A few alternating ridge regressions, of the other views' embeddings on a view's columns and its
kernel features, start from the linear components. So these keep their meaning, where a whole kernel
CCA would fill up with powers of the strongest. Kernel CCA only proposes further components, one at
a time and cleared of the earlier ones' bends, which finds relations that have no monotone part.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..._curves.network import Choice
from ..._curves.spec import FitSpec
from ..._data.checks import most_components
from ..._data.covariates import Adjustment, CovariateBasis
from ..._data.splits import Split
from ..._data.training_set import TrainingSet
from ..._io.rows import Rows
from ..._math.cca import JITTER, LinearCCA, components_held, top_eigenvectors, whiten
from ..._math.kernel import Kernel
from ..._math.linalg import principal_axes, unit_columns, view_slices
from ..._selection.comparison import Verdict
from ..._selection.criterion import judge
from ..._selection.diagnostics import HeldOut
from ..._selection.rank import N_BENT, Embedded, count_new
from .projection import Interaction, Projection, view_shares

RIDGES = (30.0, 3.0, 0.3, 0.03)  # on the kernel features, in their total variance per row
PROPOSING_RIDGE = 1.0
CLEARING_LANDMARKS = 40  # per earlier component
STEPS = (2, 5)
MARGIN = 2  # standard errors, as the best of several candidates is judged


class _Start(NamedTuple):
    """Weights on the features, and for each proposed component what it must stay clear of."""

    weights: np.ndarray  # (n_features, n_components)
    cleared: dict[int, np.ndarray]  # the features' covariance with white bends of the earlier ones


@dataclass
class _Features:
    """Per view, its columns on orthonormal axes and then its kernel features."""

    values: np.ndarray  # adjusted for any covariates, and times the root of each row's share
    roots: np.ndarray
    n_linear: list[int]
    spans: list[slice]
    ridge: float  # on the columns
    is_sparse: bool  # then a view's "columns" are its linear components, and must not be mixed
    gram: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.gram = self.values.T @ self.values


class _Problem:
    """The features' covariance on some training rows, which serves any ridge on the kernel."""

    def __init__(self, features: _Features, train: np.ndarray) -> None:
        self.features, self.train, self.spans = features, train, features.spans
        others, roots = np.delete(features.values, train, axis=0), np.zeros(len(features.roots))
        roots[train] = features.roots[train]
        self.weight = roots @ roots
        self.mean = roots @ features.values / self.weight
        self.gram = (features.gram - others.T @ others) / self.weight - np.outer(
            self.mean, self.mean
        )
        self.n_rows = self.weight**2 / (roots**4).sum()
        self._parts = list(map(self._decompose, self.spans, features.n_linear))

    def _decompose(
        self, span: slice, n_linear: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The columns' whitener, and the principal axes of what they leave of the kernel's."""
        gram = self.gram[span, span]
        variances, axes = np.linalg.eigh(gram[:n_linear, :n_linear])
        linear = axes / np.sqrt(variances.clip(min=0) + self.features.ridge + JITTER)
        slopes, own = linear.T @ gram[:n_linear, n_linear:], gram[n_linear:, n_linear:]
        variances, axes = np.linalg.eigh(own - slopes.T @ slopes)
        linear, axes = (
            np.pad(linear, ((0, len(own)), (0, 0))),
            np.vstack([-linear @ slopes @ axes, axes]),
        )
        return linear, axes, variances.clip(min=0), np.trace(own) / self.n_rows + JITTER

    def whiteners(self, ridges: Sequence[float]) -> list[np.ndarray]:
        """Per view. An infinite ridge leaves the columns alone."""
        return [
            linear if ridge == np.inf else np.c_[linear, axes / np.sqrt(variances + ridge * unit)]
            for (linear, axes, variances, unit), ridge in zip(self._parts, ridges, strict=True)
        ]

    def linear(self, count: int) -> np.ndarray:
        if not self.features.is_sparse:
            return self._cca([np.inf] * len(self.spans), count, np.zeros((len(self.gram), 0)))
        return np.vstack([np.eye(span.stop - span.start, count) for span in self.spans])

    def with_proposal(self, start: _Start) -> _Start:
        """With one more component."""
        values, roots = self.features.values[self.train], self.features.roots[self.train, None]
        cleared = np.zeros((len(self.gram), 0))
        if count := start.weights.shape[1]:
            # Only a kernel clears all the bends that a kernel could find; and only each view's own
            # components do, as it estimates a bend through their noise.
            size = min(CLEARING_LANDMARKS * count, len(values) // (3 * len(self.spans)))
            earlier = [values[:, span] @ start.weights[span] / roots for span in self.spans]
            terms = np.hstack(
                earlier + [Kernel.fit(a, self.train, size).features(a) for a in earlier]
            )
            white = principal_axes(unit_columns(terms, roots[:, 0] ** 2))[0]
            cleared = values.T @ white / np.sqrt(self.weight)
        proposal = self._cca([PROPOSING_RIDGE] * len(self.spans), 1, cleared)
        return _Start(self.white(np.c_[start.weights, proposal]), start.cleared | {count: cleared})

    def _cca(self, ridges: Sequence[float], count: int, cleared: np.ndarray) -> np.ndarray:
        whiteners, gram = self.whiteners(ridges), self.gram - cleared @ cleared.T
        places = view_slices([each.shape[1] for each in whiteners])
        cross = np.zeros((places[-1].stop,) * 2)
        for first, second in combinations(range(len(places)), 2):
            block = gram[self.spans[second], self.spans[first]] @ whiteners[first]
            cross[places[second], places[first]] = whiteners[second].T @ block
        vectors = top_eigenvectors(cross + cross.T, count)[1]
        return self.white(
            np.vstack([a @ vectors[b] for a, b in zip(whiteners, places, strict=True)])
        )

    def regressed(self, start: _Start, whiteners: Sequence[np.ndarray]) -> np.ndarray:
        """Each view's regression of the sum of the others' embeddings."""
        weights, parts = start.weights, []
        total = self.gram @ weights
        for span, whitener in zip(self.spans, whiteners, strict=True):
            target = total[span] - self.gram[span, span] @ weights[span]
            for k, cleared in start.cleared.items():
                others = cleared.T @ weights[:, k] - cleared[span].T @ weights[span, k]
                target[:, k] -= cleared[span] @ others
            parts.append(whitener @ (whitener.T @ target))
        for part, count in (
            zip(parts, self.features.n_linear, strict=True) if self.features.is_sparse else ()
        ):
            part[:count] *= np.eye(count, part.shape[1])
        return np.vstack(parts)

    def refined(self, start: _Start, ridges: Sequence[float], n_steps: int) -> _Start:
        whiteners = self.whiteners(ridges)
        for _ in range(n_steps):
            start = start._replace(weights=self.white(self.regressed(start, whiteners)))
        return start

    def white(self, weights: np.ndarray) -> np.ndarray:
        parts = []
        for span in self.spans:
            gram = weights[span].T @ self.gram[span, span] @ weights[span]
            held = components_held(gram, len(self.spans))
            gram = np.diag(np.diag(gram)) if self.features.is_sparse else gram
            parts.append(whiten(weights[span], gram, held)[0])
        return np.vstack(parts)


class _Folds:
    def __init__(
        self, features: _Features, seen: np.ndarray, rows: Rows, splits: Sequence[Split]
    ) -> None:
        """`seen` are the features for judging, which are NaN in an absent view."""
        self.problems = [_Problem(features, train) for train, _ in splits]
        self.held_out = [seen[b] - a.mean for a, (_, b) in zip(self.problems, splits, strict=True)]
        self.weights = [rows.relative_weights[test] for _, test in splits]
        self.units, self.spans = [rows.unit_numbers[test] for _, test in splits], features.spans

    def embed(self, weights: Sequence[np.ndarray]) -> list[np.ndarray]:
        folds = zip(self.held_out, weights, strict=True)
        return [np.array([(rows[:, s] @ own[s]).T for s in self.spans]) for rows, own in folds]

    def judge(self, weights: Sequence[np.ndarray]) -> Verdict:
        return judge(self.embed(weights), np.concatenate(self.weights), np.concatenate(self.units))

    def count(self, weights: Sequence[np.ndarray], known: int) -> int:
        folds = list(map(Embedded, self.embed(weights), self.weights, self.units))
        return count_new(folds, known).n_components

    def views_that_gain(self, starts: Sequence[_Start], ridge: float) -> np.ndarray:
        """Those whose kernel clearly helps to predict the other views."""
        embeddings = np.concatenate(self.embed([each.weights for each in starts]), axis=2)
        targets, errors = np.nansum(embeddings, axis=0) - embeddings, []
        for ridges in [np.inf] * len(self.spans), [ridge] * len(self.spans):
            folds = zip(self.problems, starts, strict=True)
            predicted = self.embed([a.regressed(start, a.whiteners(ridges)) for a, start in folds])
            errors.append(np.abs(np.concatenate(predicted, axis=2) - targets).sum(axis=1))
        is_judged = ~np.isnan(errors[0])
        rows = np.concatenate(self.weights), np.concatenate(self.units)
        without, with_kernel = (Verdict.of(np.where(is_judged, a, np.nan).T, *rows) for a in errors)
        return with_kernel.beats(without, least=0)


class _Recipe(NamedTuple):
    n_linear: int  # the real linear components, which are refined
    n_proposed: int
    n_components: int  # any others stay linear
    ridges: Sequence[float] = ()
    n_steps: int = 0

    def completed(self, problem: _Problem, linear: np.ndarray, start: _Start) -> np.ndarray:
        refined = problem.refined(start, self.ridges, self.n_steps).weights
        return problem.white(np.c_[refined, linear[:, self.n_linear :]][:, : self.n_components])


def with_interactions(
    projection: Projection, choice: Choice, spec: FitSpec, data: TrainingSet
) -> tuple[Projection, HeldOut | None]:
    """The projection with whatever terms gain; and if any do, its embeddings of held-out rows."""
    rows, splitter = data.summary.paired, data.splitter
    splitter = replace(splitter, cv=None) if splitter.holds_nothing_out else splitter
    if not (splits := splitter.folds(rows, choice.n_components + 2)):
        return projection, None
    training, seen, _ = choice.reweighting.prepare(rows)
    views = _views(projection, training, spec, data)
    roots, values = np.sqrt(training.shares), _features_of(views, projection, training)
    n_linear, is_sparse = [view.axes.shape[1] for view in views], spec.n_nonzero is not None
    spans = view_slices([view.axes.shape[1] + view.kernel.whitener.shape[1] for view in views])
    # Without a linear component, the search has chosen its ridge on noise.
    ridge = 0.0 if is_sparse else choice.ridge if choice.n_real else sum(n_linear) / len(roots)
    features = _Features(values * roots[:, None], roots, n_linear, spans, ridge, is_sparse)
    values = _features_of(views, projection, seen) if data.summary.has_gaps else values
    folds = _Folds(features, values, seen, splits)
    most = spec.n_components or min(most_components(data.table, data.summary), N_BENT)
    if (found := _choose(folds, choice, most)) is None:
        return projection, None
    recipe, embeddings = found
    whole = _Problem(features, np.arange(len(roots)))
    linear = whole.linear(choice.n_components)
    start = _Start(linear[:, : recipe.n_linear], {})
    for _ in range(recipe.n_proposed):
        start = whole.with_proposal(start)
    weights = recipe.completed(whole, linear, start)
    held_out = HeldOut(np.concatenate(embeddings, axis=2), np.concatenate(folds.weights))
    return _assembled(projection, views, whole, weights, training), held_out


def _choose(folds: _Folds, choice: Choice, most: int) -> tuple[_Recipe, list[np.ndarray]] | None:
    """None unless it clearly beats the linear components, or has more of them."""
    problems, n_views = folds.problems, len(folds.spans)
    linear = [problem.linear(choice.n_components) for problem in problems]
    n_real = count = choice.n_real
    starts = [_Start(each[:, :n_real], {}) for each in linear]
    while count < most:
        proposed = list(map(_Problem.with_proposal, problems, starts))
        if folds.count([each.weights for each in proposed], count) == count:
            break
        starts, count = proposed, count + 1
    if not count:
        return None

    def fitted(recipe: _Recipe) -> list[np.ndarray]:
        return list(map(recipe.completed, problems, linear, starts))

    base = _Recipe(n_real, count - n_real, max(count, choice.n_components))
    recipes = [base._replace(ridges=[a] * n_views, n_steps=b) for a, b in product(RIDGES, STEPS)]
    best = min(recipes, key=lambda recipe: folds.judge(fitted(recipe)).loss)
    refined = [
        a.refined(b, best.ridges, best.n_steps) for a, b in zip(problems, starts, strict=True)
    ]
    gains = folds.views_that_gain(refined, best.ridges[0])
    best = best._replace(ridges=np.where(gains, best.ridges, np.inf).tolist())
    weights = fitted(best)
    has_more = count > choice.n_components
    if gains.any() and (has_more or folds.judge(weights).beats(folds.judge(linear), MARGIN)):
        return best, folds.embed(weights)
    return None


class _View(NamedTuple):
    axes: np.ndarray  # (width, n_axes)
    read: np.ndarray  # the columns of the kernel
    kernel: Kernel


def _views(projection: Projection, rows: Rows, spec: FitSpec, data: TrainingSet) -> list[_View]:
    """A sparse fit's kernels read only the columns that it has selected."""
    columns, plan, views = projection.curves.adjusted(rows), data.plan, []
    axes = [projection.weights[span] for span in projection.spans]
    if spec.n_nonzero is None:
        scaled = columns.T * np.sqrt(rows.shares)
        cca = LinearCCA.from_columns(scaled, 1.0, projection.widths, axes[0].shape[1], plan)
        axes = list(map(cca.axes_of, range(len(axes))))
    for span, own in zip(projection.spans, axes, strict=True):
        own = own * ~data.summary.is_constant[span, None]
        read = np.flatnonzero(own.any(axis=1))
        kernel = Kernel.fit(
            columns[:, span][:, read], rows.unit_numbers, plan.n_landmarks(len(axes))
        )
        views.append(_View(own, read, kernel))
    return views


def _features_of(views: Sequence[_View], projection: Projection, rows: Rows) -> np.ndarray:
    columns, parts = projection.curves.adjusted(rows), []
    for view, span in zip(views, projection.spans, strict=True):
        parts += [
            columns[:, span] @ view.axes,
            view.kernel.features(columns[:, span][:, view.read]),
        ]
    values = np.hstack(parts)
    return values if rows.basis is None else Adjustment(rows).residuals(values)


def _assembled(
    projection: Projection, views: Sequence[_View], whole: _Problem, weights: np.ndarray, rows: Rows
) -> Projection:
    columns, linear, terms = projection.curves.adjusted(rows), [], []
    rows = rows if rows.basis else rows._replace(basis=CovariateBasis.constant(len(columns)))
    for view, span, place in zip(views, projection.spans, whole.spans, strict=True):
        parts = np.vsplit(weights[place], [view.axes.shape[1]])
        linear.append(view.axes @ parts[0])
        apart = block_diag(*parts)
        sizes = (apart * (whole.gram[place, place] @ apart)).sum(axis=0).reshape(2, -1).clip(min=0)
        kernel = replace(view.kernel, whitener=view.kernel.whitener @ parts[1])
        term = Interaction(view.read, kernel, np.empty(0), sizes[1] / (sizes.sum(axis=0) + 1e-300))
        terms.append(term.readjusted(columns[:, span], rows) if parts[1].any() else None)
    maps = np.zeros((len(views), *weights.shape))
    for own, place in zip(maps, whole.spans, strict=True):
        own[place] = weights[place]
    products = np.einsum("acd,bcd->abd", maps, whole.gram @ maps)
    # How far a view follows the others takes the place of its part in the eigenvector.
    strengths = maps.any(axis=1) * (products.sum(axis=1) - products.diagonal().T).clip(min=1e-3)
    shares = view_shares(products, np.array([(each**2).sum(axis=0) for each in linear]), strengths)
    return Projection.uncalibrated(
        projection.curves, projection.widths, projection.gaussian, np.vstack(linear), *shares, terms
    )
