"""This module adds an RBF kernel term to each view's embedding (its scores on the components).

It works on the undistorted columns, which are the columns after their fitted curves, less the
covariates' effects. A term is kept only if it improves the fit on held-out rows. Rows that depend
on each other form a cluster, and are held out together.

The terms come from a few alternating ridge regressions of the other views' embeddings on a view's
columns and kernel features. These regressions start from the linear components, which therefore
keep their meaning, whereas a full kernel CCA would fill up with powers of the strongest one.

Kernel CCA only proposes further components, which finds relations that have no monotone part. It
proposes one at a time, after nonlinear functions of the earlier components are partialled out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..._curves.network import Choice
from ..._curves.spec import FitSpec
from ..._data.checks import most_components, view_ranks
from ..._data.covariates import Adjustment, CovariateBasis
from ..._data.splits import Split
from ..._data.training_set import TrainingSet
from ..._io.rows import Rows
from ..._math.cca import JITTER, LinearCCA, top_eigenvectors, whiten
from ..._math.kernel import Kernel
from ..._math.linalg import principal_axes, unit_columns, view_slices
from ..._math.sharing import Sharing, shared_weights
from ..._selection.comparison import Validation
from ..._selection.criterion import validate
from ..._selection.held_out import HeldOut
from ..._selection.rank import N_LEADING, Embedded, count_further
from ..._selection.sharing import views_taking_part
from .projection import Interaction, Projection, view_shares

# These ridges on the kernel features are tried. Each is a multiple of the features' total variance
# divided by the effective number of rows.
RIDGES = (30.0, 3.0, 0.3, 0.03)
PROPOSING_RIDGE = 1.0  # the ridge with which components, and the views in them, are proposed
CLEARING_LANDMARKS = 40  # the landmarks per earlier component, in the kernel that partials it out
STEPS = (2, 5)  # the numbers of alternating regressions that are tried
# Kernel terms that add no component or view must beat the linear components by this many standard
# errors. It is more than one because they are the best of several candidates.
MARGIN = 2


class _Start(NamedTuple):
    """Hold the features' weights, from which the alternating regressions start.

    `cleared` says what is partialled out of each proposed component. It maps the component's number
    to the covariance of the features with whitened functions, linear and nonlinear, of the earlier
    components.
    """

    weights: np.ndarray  # (n_features, n_components)
    takes_part: np.ndarray  # (n_views, n_components): the mask of the views in each component
    cleared: dict[int, np.ndarray]


@dataclass
class _Features:
    """Hold the features of all views, and their Gram matrix.

    A view's features are its columns on orthonormal axes, and then its kernel features. In a sparse
    fit, its linear components take the place of its columns and must not be mixed.
    """

    values: np.ndarray  # the features less any covariate effects, each row times `roots`
    roots: np.ndarray  # the square roots of the rows' weights; their squares add up to 1
    n_linear: list[int]  # the number of each view's features that are linear
    spans: list[slice]  # each view's slice of the features
    ridge: float  # the ridge on the linear features
    is_sparse: bool
    gram: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.gram = self.values.T @ self.values


class _Problem:
    """Fit components from the features' covariance on some training rows.

    The covariance is decomposed once, and then serves any ridge on the kernel features.
    """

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
        """Decompose the covariance of one view's features, for `whiteners`.

        The first result whitens the linear features. The next two are the principal axes and
        variances of the kernel features' residuals, given the linear ones. The last is the scale of
        a ridge on the kernel features.
        """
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
        """Return the matrix that whitens each view's features, under its ridge on the kernel.

        An infinite ridge drops the kernel features, so that only the linear ones remain.
        """
        return [
            linear if ridge == np.inf else np.c_[linear, axes / np.sqrt(variances + ridge * scale)]
            for (linear, axes, variances, scale), ridge in zip(self._parts, ridges, strict=True)
        ]

    def linear(self, sharing: Sharing) -> np.ndarray:
        """Return the weights of the components that the linear features alone give.

        `sharing` says how many there are, and which views take part in each. In a sparse fit, the
        linear features are those components already, and are only rescaled.
        """
        sizes, count = self.features.n_linear, sharing.n_components
        weights = np.vstack([np.eye(span.stop - span.start, count) for span in self.spans])
        if not self.features.is_sparse:
            read = np.concatenate(
                [a.start + np.arange(b) for a, b in zip(self.spans, sizes, strict=True)]
            )
            cca = LinearCCA(self.gram[np.ix_(read, read)], sizes, np.ones(len(read)))
            weights[:] = 0
            weights[read] = shared_weights(cca, sharing, self.features.ridge)[:, :count]
        return self.white(weights, sharing.takes_part)

    def with_proposal(self, start: _Start) -> _Start:
        """Return `start` with one more component, from kernel CCA, in which all views take part.

        The earlier components, and nonlinear functions of them, are partialled out first.
        """
        values, roots = self.features.values[self.train], self.features.roots[self.train, None]
        cleared = np.zeros((len(self.gram), 0))
        if count := start.weights.shape[1]:
            # Only a kernel can remove all the nonlinear functions that a kernel could find. It must
            # read each view's own components, because a view estimates such a function from them,
            # noise included.
            size = min(CLEARING_LANDMARKS * count, len(values) // (3 * len(self.spans)))
            earlier = [values[:, span] @ start.weights[span] / roots for span in self.spans]
            terms = np.hstack(
                earlier + [Kernel.fit(a, self.train, size).features(a) for a in earlier]
            )
            white = principal_axes(unit_columns(terms, roots[:, 0] ** 2))[0]
            cleared = values.T @ white / np.sqrt(self.weight)
        takes_part = np.c_[start.takes_part, np.ones(len(self.spans), dtype=bool)]
        weights = self.white(np.c_[start.weights, self._kernel_cca(cleared)], takes_part)
        return _Start(weights, takes_part, start.cleared | {count: cleared})

    def _kernel_cca(self, cleared: np.ndarray) -> np.ndarray:
        """Return the features' weights in the leading kernel CCA component.

        Some whitened variables are partialled out first. `cleared` is the features' covariance with
        them.
        """
        whiteners = self.whiteners([PROPOSING_RIDGE] * len(self.spans))
        gram = self.gram - cleared @ cleared.T
        places = view_slices([each.shape[1] for each in whiteners])
        cross = np.zeros((places[-1].stop,) * 2)
        for first, second in combinations(range(len(places)), 2):
            block = gram[self.spans[second], self.spans[first]] @ whiteners[first]
            cross[places[second], places[first]] = whiteners[second].T @ block
        vectors = top_eigenvectors(cross + cross.T, 1)[1]
        return np.vstack([a @ vectors[b] for a, b in zip(whiteners, places, strict=True)])

    def regressed(self, start: _Start, whiteners: Sequence[np.ndarray]) -> np.ndarray:
        """Regress the sum of the other views' embeddings on each view, and return the coefficients.

        The embeddings are those of `start`, and `whiteners` set each view's ridge. What
        `start.cleared` describes is partialled out of a proposed component. In a sparse fit, each
        component keeps only its own linear feature.
        """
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
        """Return `start` after `n_steps` rounds of regression and whitening.

        `ridges` holds each view's ridge on its kernel features.
        """
        whiteners = self.whiteners(ridges)
        for _ in range(n_steps):
            weights = self.white(self.regressed(start, whiteners), start.takes_part)
            start = start._replace(weights=weights)
        return start

    def grams(self, weights: np.ndarray) -> np.ndarray:
        """Return the covariance of each view's embedding, under these weights on the features."""
        return np.array([weights[a].T @ self.gram[a, a] @ weights[a] for a in self.spans])

    def white(self, weights: np.ndarray, takes_part: np.ndarray) -> np.ndarray:
        """Return the weights transformed so that each view's components have unit variance.

        They are made uncorrelated too, unless the fit is sparse. A view's weights become 0 in a
        component that it takes no part in.
        """
        grams = self.grams(weights) * (np.eye(weights.shape[1]) if self.features.is_sparse else 1)
        views = zip(self.spans, grams, takes_part, strict=True)
        return np.vstack([whiten(weights[span], gram, own)[0] for span, gram, own in views])

    def masked(self, start: _Start, takes_part: np.ndarray) -> _Start:
        """Return `start` with a new mask of the views that take part, and whitened under it."""
        return start._replace(weights=self.white(start.weights, takes_part), takes_part=takes_part)


class _Folds:
    """Hold a `_Problem` for each fold, and score each fold's components on its held-out rows.

    The methods take a list with an entry for each fold: its weights on the features, or its
    `_Start`.
    """

    def __init__(
        self, features: _Features, seen: np.ndarray, rows: Rows, splits: Sequence[Split]
    ) -> None:
        """Set up the folds. `seen` holds the features to score on, with NaN in an absent view."""
        self.problems = [_Problem(features, train) for train, _ in splits]
        self.held_out = [seen[b] - a.mean for a, (_, b) in zip(self.problems, splits, strict=True)]
        self.weights = [rows.relative_weights[test] for _, test in splits]
        self.clusters, self.spans = (
            [rows.cluster_numbers[test] for _, test in splits],
            features.spans,
        )

    def embed(self, weights: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return each fold's embeddings of its held-out rows, (n_views, n_components, n_rows)."""
        folds = zip(self.held_out, weights, strict=True)
        return [np.array([(rows[:, s] @ own[s]).T for s in self.spans]) for rows, own in folds]

    def validate(self, weights: Sequence[np.ndarray], takes_part: np.ndarray) -> Validation:
        """Return the held-out loss at matching rows across views, under each fold's weights."""
        rows = np.concatenate(self.weights), np.concatenate(self.clusters)
        return validate(self.embed(weights), takes_part, *rows)

    def has_one_more(self, starts: Sequence[_Start]) -> bool:
        """Say whether the last component passes the sequential test of rank.

        It must agree between the views on held-out rows, and be no function of the earlier ones.
        """
        folds = self._embedded([each.weights for each in starts])
        known = len(starts[0].weights.T) - 1
        return count_further(folds, known).n_components > known

    def views_that_follow(self, starts: Sequence[_Start]) -> np.ndarray:
        """Return the mask of the views that predict the others, with the help of their kernels.

        It has the shape (n_views, n_components). With only two views nothing is tested, and the
        mask of `starts` is returned.
        """
        if len(self.spans) == 2:
            return starts[0].takes_part
        folds = list(zip(self.problems, starts, strict=True))
        ridges = [PROPOSING_RIDGE] * len(self.spans)
        weights = [problem.regressed(start, problem.whiteners(ridges)) for problem, start in folds]
        grams = list(map(_Problem.grams, self.problems, weights))
        links = np.ones((len(ridges),) * 2)
        return views_taking_part(self._embedded(weights), grams, links)

    def _embedded(self, weights: Sequence[np.ndarray]) -> list[Embedded]:
        """Return each fold's held-out embeddings, with the weights and clusters of their rows."""
        return list(map(Embedded, self.embed(weights), self.weights, self.clusters))

    def views_that_gain(self, starts: Sequence[_Start], ridge: float) -> np.ndarray:
        """Return the mask of the views whose kernel clearly helps to predict the other views.

        The kernel features, under `ridge`, must lower the held-out absolute error by more than one
        standard error.
        """
        embeddings = np.concatenate(self.embed([each.weights for each in starts]), axis=2)
        targets, errors = np.nansum(embeddings, axis=0) - embeddings, []
        for ridges in [np.inf] * len(self.spans), [ridge] * len(self.spans):
            folds = zip(self.problems, starts, strict=True)
            predicted = self.embed([a.regressed(start, a.whiteners(ridges)) for a, start in folds])
            errors.append(
                (
                    np.abs(np.concatenate(predicted, axis=2) - targets)
                    * starts[0].takes_part[..., None]
                ).sum(axis=1)
            )
        is_held_out = ~np.isnan(errors[0])
        rows = np.concatenate(self.weights), np.concatenate(self.clusters)
        without, with_kernel = (
            Validation.of(np.where(is_held_out, a, np.nan).T, *rows) for a in errors
        )
        return with_kernel.is_better_than(without, least=0)


class _Recipe(NamedTuple):
    """Hold the settings with which the components are fitted, on a fold or on all rows."""

    n_linear: int  # the number of linear components that held-out rows confirm
    refined: np.ndarray  # the views in each component to refit: the confirmed, then the proposed
    takes_part: np.ndarray  # the views in every component, including any that stay linear
    ridges: Sequence[float] = ()  # each view's ridge on its kernel features; infinite drops them
    n_steps: int = 0  # the number of alternating regressions

    def completed(self, problem: _Problem, linear: np.ndarray, start: _Start) -> np.ndarray:
        """Refit the components of `start` with their kernels, and return all components' weights.

        The unconfirmed components of `linear` follow the refitted components, up to the number that
        `takes_part` has. The features' weights are whitened.
        """
        start = start._replace(takes_part=self.refined)
        refined = problem.refined(start, self.ridges, self.n_steps).weights
        weights = np.c_[refined, linear[:, self.n_linear :]][:, : self.takes_part.shape[1]]
        return problem.white(weights, self.takes_part)


def with_interactions(
    projection: Projection, choice: Choice, spec: FitSpec, data: TrainingSet
) -> tuple[Projection, HeldOut | None]:
    """Return the projection with those kernel terms that improve it on held-out rows.

    `choice` gives the linear fit's ridge, row weights and views per component, and `spec` the
    estimator's settings. Only rows that have at least two views are used. Kernel terms may add
    components, up to `spec.n_components`, or up to `N_LEADING` if that is not set.

    The second result holds the embeddings of the held-out rows. If no term helps, or the rows are
    too few for folds, the projection is returned unchanged and the second result is None.
    """
    rows, splitter = data.summary.paired, data.splitter
    if not (splits := splitter.with_folds().folds(rows, choice.sharing.n_components + 2)):
        return projection, None
    training, seen, _ = choice.reweighting.prepare(rows)
    views = _views(projection, training, spec, data)
    roots, values = np.sqrt(training.shares), _features_of(views, projection, training)
    n_linear, is_sparse = [view.axes.shape[1] for view in views], spec.n_nonzero is not None
    spans = view_slices([view.axes.shape[1] + view.kernel.whitener.shape[1] for view in views])
    # If no linear component is confirmed, the search has chosen its ridge on noise alone.
    ridge = (
        0.0
        if is_sparse
        else choice.ridge
        if choice.sharing.n_confirmed
        else sum(n_linear) / len(roots)
    )
    features = _Features(values * roots[:, None], roots, n_linear, spans, ridge, is_sparse)
    in_folds = features
    if data.summary.has_gaps:
        # Gaps that are drawn from the whole row would leak the held-out rows into the folds.
        values = _features_of(views, projection, seen)
        in_folds = replace(features, values=np.nan_to_num(values) * roots[:, None])
    folds = _Folds(in_folds, values, seen, splits)
    most = spec.n_components or min(
        most_components(view_ranks(data.table, data.summary), data.summary), N_LEADING
    )
    if (found := _choose(folds, choice.sharing, most)) is None:
        return projection, None
    recipe, embeddings = found
    whole = _Problem(features, np.arange(len(roots)))
    linear = whole.linear(choice.sharing)
    start = _Start(
        linear[:, : recipe.n_linear], choice.sharing.takes_part[:, : recipe.n_linear], {}
    )
    for own in recipe.refined.T[recipe.n_linear :]:
        start = whole.masked(whole.with_proposal(start), np.c_[start.takes_part, own])
    weights, takes_part = recipe.completed(whole, linear, start), recipe.takes_part
    tests, n_confirmed = [test for _, test in splits], recipe.refined.shape[1]
    held_out = HeldOut(embeddings, tests, rows.relative_weights, takes_part, n_confirmed)
    return _assembled(projection, views, whole, weights, takes_part, training), held_out


def _choose(folds: _Folds, sharing: Sharing, most: int) -> tuple[_Recipe, list[np.ndarray]] | None:
    """Choose a `_Recipe` by cross-validation, and return it with its held-out embeddings.

    `sharing` describes the linear components. Further components are proposed while they pass the
    test of rank and the total is below `most`.

    The result is None if no view gains from its kernel. It is also None unless the recipe clearly
    beats the linear components, has more components, or has more views that take part in them.
    """
    problems, n_views = folds.problems, len(folds.spans)
    linear = [problem.linear(sharing) for problem in problems]
    real, further = np.hsplit(sharing.takes_part, [sharing.n_confirmed])
    starts = [_Start(each[:, : real.shape[1]], real, {}) for each in linear]
    while starts[0].takes_part.shape[1] < most:
        if not folds.has_one_more(proposed := list(map(_Problem.with_proposal, problems, starts))):
            break
        mask = np.c_[starts[0].takes_part, folds.views_that_follow(proposed)[:, -1]]
        starts = [problem.masked(a, mask) for problem, a in zip(problems, proposed, strict=True)]
    if not starts[0].takes_part.size:
        return None

    def fitted(recipe: _Recipe) -> list[np.ndarray]:
        return list(map(recipe.completed, problems, linear, starts))

    # A view may take part in a linear component through a U-shaped relation alone.
    refined = starts[0].takes_part | folds.views_that_follow(starts)
    takes_part = np.c_[refined, further][:, : max(refined.shape[1], sharing.n_components)]
    base = _Recipe(real.shape[1], refined, takes_part)
    recipes = [base._replace(ridges=[a] * n_views, n_steps=b) for a, b in product(RIDGES, STEPS)]
    best = min(recipes, key=lambda recipe: folds.validate(fitted(recipe), takes_part).loss)
    trained = [
        problem.refined(start._replace(takes_part=refined), best.ridges, best.n_steps)
        for problem, start in zip(problems, starts, strict=True)
    ]
    gains = folds.views_that_gain(trained, best.ridges[0])
    best = best._replace(ridges=np.where(gains, best.ridges, np.inf).tolist())
    weights = fitted(best)
    has_more = takes_part.sum() > sharing.takes_part.sum()
    before = folds.validate(linear, sharing.takes_part)
    if gains.any() and (
        has_more or folds.validate(weights, takes_part).is_better_than(before, MARGIN)
    ):
        return best, folds.embed(weights)
    return None


class _View(NamedTuple):
    """Hold what turns one view's undistorted columns into its linear and its kernel features."""

    axes: np.ndarray  # (width, n_axes): the map from the columns to the linear features
    read: np.ndarray  # the columns that the kernel reads
    kernel: Kernel


def _views(projection: Projection, rows: Rows, spec: FitSpec, data: TrainingSet) -> list[_View]:
    """Build each view's linear axes and kernel.

    In a sparse fit, they read only the columns that the fit has selected.
    """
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
            columns[:, span][:, read], rows.cluster_numbers, plan.n_landmarks(len(axes))
        )
        views.append(_View(own, read, kernel))
    return views


def _features_of(views: Sequence[_View], projection: Projection, rows: Rows) -> np.ndarray:
    """Return the linear and kernel features of all views, less any covariates' effects."""
    columns, parts = projection.curves.adjusted(rows), []
    for view, span in zip(views, projection.spans, strict=True):
        parts += [
            columns[:, span] @ view.axes,
            view.kernel.features(columns[:, span][:, view.read]),
        ]
    values = np.hstack(parts)
    return values if rows.basis is None else Adjustment(rows).residuals(values)


def _assembled(
    projection: Projection,
    views: Sequence[_View],
    whole: _Problem,
    weights: np.ndarray,
    takes_part: np.ndarray,
    rows: Rows,
) -> Projection:
    """Build a projection with `Interaction` terms, from `weights` on the features.

    `whole` is the problem on all rows. The components are not yet standardised, ordered or signed.
    """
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
    # There is no eigenvector here, so a view's strength is its covariance with the other views.
    strengths = (products.sum(axis=1) - products.diagonal().T).clip(min=1e-3)
    shares = view_shares(
        products, np.array([(each**2).sum(axis=0) for each in linear]), strengths, takes_part
    )
    return Projection.uncalibrated(
        projection.curves, projection.widths, projection.gaussian, np.vstack(linear), *shares, terms
    )
