"""This module defines the GradKCCA estimator: its parameters and the steps of its fit."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions

from .._base.cca import BaseMultiviewCCA
from .._data.training_set import TrainingSet
from .._heads.model import FittedModel
from .._io.schema import Schema
from .._math.linalg import view_slices
from .._selection.diagnostics import warn_of_overfitting
from .._selection.held_out import report
from .._utils.plan import Plan
from .._utils.runtime import check_memory, own_generator, progress_bar, warn
from . import projection
from .model_selection import Search
from .settings import PER_VIEW_CONSTRAINTS, Pair, kernels_used, settings_by_view
from .solver import Solver, working_bytes


class GradKCCA(BaseMultiviewCCA):
    r"""Sparse kernel canonical correlation analysis, without a kernel matrix.

    For two views with standardised columns, it finds one point per view, :math:`u` and :math:`v`,
    that maximises :math:`|\mathrm{corr}(k(x, u), k(y, v))|` [1]_. The relation need not be
    monotone, the entries of the points are weights that show which columns carry it, and the cost
    is linear in the number of rows. Further components are found after regressing :math:`Xu` and
    :math:`Yv` out of their views. Missing values raise an error. A text or unordered categorical
    column is encoded as one indicator per level, named ``column=level``. For a level that `fit` did
    not see, the indicators take their training means.

    `kernel`, `degree`, `coef0`, `gamma`, `shrinkage`, `norm`, `radius` and `n_nonzero` each take
    one value, or a pair with one value per view.

    Parameters
    ----------
    n_components : int, default=1
        The number of components. Each has one point per view.
    views : int, list of int, list of column selectors, dict or None, default=None
        How ``X`` splits into exactly two views, as for :class:`PostNonlinearCCA`. With ``None``,
        ``X`` is the first view and ``y`` the second.
    kernel : {"auto", "poly", "linear", "rbf"} or pair, default="auto"
        ``"poly"`` is ``(x @ u + coef0) ** degree``, ``"linear"`` is ``x @ u``, and ``"rbf"`` is
        ``exp(-gamma * |x - u|**2)``. ``"auto"`` searches over all three, and over `degree` and
        `gamma`. It takes the simplest kernel that no other clearly beats on held-out rows. With
        ``"auto"``, setting `degree` or `coef0` selects ``"poly"``, and setting `gamma` selects
        ``"rbf"``.
    degree : int, None or pair, default=None
        The polynomial's degree, from 1 to 20. ``None`` means 2, unless ``kernel="auto"`` chooses
        it.
    coef0 : float, None or pair, default=None
        The polynomial's constant; by default 1. With 0 the kernel is a pure power. Otherwise the
        length of the point sets the kernel's shape, from nearly linear when short to nearly a pure
        power when long.
    gamma : float, None or pair, default=None
        The RBF kernel's coefficient; by default, one over the number of columns that vary.
    shrinkage : float, "auto" or pair, default="auto"
        The ridge penalty. This value times the squared length of the point is added to the variance
        of ``x @ u``. With the linear kernel that is ridge CCA. ``"auto"`` chooses it on held-out
        rows.
    cv : int, cross-validation generator or iterable, default=None
        The folds on which the ``"auto"`` settings are chosen, as for :class:`PostNonlinearCCA`.
    block_size : int or "auto", default="auto"
        How many neighbouring rows stay together wherever rows are held out. ``"auto"`` is 1 unless
        neighbours resemble each other, as in a time series. The ``groups`` of `fit`, or a splitter
        given as `cv`, take precedence.
    norm : {"l2", "l1"} or pair, default="l2"
        The norm that `radius` limits.
    radius : float, None or pair, default=None
        The largest norm that the point may have. By default a polynomial has no limit, and an RBF
        kernel of p columns has ``max(1 / (2 * gamma), sqrt(p))``. Linear kernels and pure powers
        ignore the limit, as their scores do not depend on the point's length.
    n_nonzero : int, None or pair, default=None
        The largest number of columns with a non-zero weight. Set it when there are many columns. An
        RBF kernel still depends on a column whose weight is 0.
    init : {"screen", "preimage"}, default="screen"
        How the starting points are found. ``"screen"`` tries the best pairs of single columns and
        the directions of some rows, on a sample of at most 2000 rows. ``"preimage"`` starts from
        the points nearest to the solution of exact kernel CCA on at most 1000 rows. Either way the
        result is refined on all rows.
    n_init : int, default=10
        The number of starting points that ``init="screen"`` tries.
    max_iter : int, default=200
        The largest number of gradient ascent steps in a run on all rows.
    tol : float, default=1e-6
        The ascent stops when its steps raise the correlation by no more than this.
    outliers : {"auto", "keep"}, default="auto"
        ``"auto"`` checks each extreme value against the rest of its row, as
        :class:`PostNonlinearCCA` does. A rejected value is replaced by its column's mean, with a
        warning. ``"keep"`` uses every value as given.
    memory_limit : float, default=4
        The working memory allowed, in GiB. If the estimated need is larger, `fit` raises an error
        before it reads any value.
    random_state : int, RandomState instance or None, default=None
        The seed of the starts and of the sample of rows. A fit with `n_nonzero` does not use it, so
        that the selected columns do not depend on the seed.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    x_weights_, y_weights_ : ndarray of shape (width, n_components)
        Each view's points, in standardised units; 0 for a constant column. For every component but
        the one that was found first, they apply to the view after the earlier projections have been
        regressed out. For a linear kernel or a pure power they have length 1, and the embedding
        rises with ``x @ u`` (odd degree) or the largest weight is positive (even degree).
    kernel_, degree_, coef0_, gamma_, shrinkage_ : tuple
        The settings that were used, one per view. A kernel ignores the parameters of the other
        kernels.
    cv_results_ : dict
        The results of the search, present only if a setting was chosen. ``params`` lists the
        settings tried. ``mean_test_score`` is about the log of how much nearer a held-out row's
        embedding lies to its own in the other view than to those of other rows. ``n_splits`` is the
        number of folds behind each score, as clearly worse settings are dropped early.
    correlations_ : ndarray of shape (n_components,)
        The result of :meth:`correlations` on the training rows, by which the components are
        ordered. It is high even for unrelated views, so score a fit on held-out rows.
    loadings_ : list of ndarray of shape (n_components, width)
        The correlation of each column with each component of its view. A component is signed so
        that its largest loading in the first view is positive. A column that acts through a
        square or a bump can have a large weight and no loading.
    explained_variance_ratio_ : list of ndarray of shape (n_components,)
        The share of each standardised view's variance that each shared factor explains linearly. It
        is 0 if the views do not clearly agree on that factor. It is estimated on held-out rows if
        any setting is ``"auto"``, and else on the training rows.
    held_out_correlations_ : ndarray of shape (n_components, 2)
        The views' correlation on held-out rows, repeated for each view. It is NaN if no rows were
        held out.
    block_size_ : int
        The number of rows per time block. It is 1 unless the rows were treated as a time series.
    n_samples_used_ : int
        The number of training rows that had a usable value.
    outlier_bounds_ : ndarray of shape (2, n_used)
        The lower and upper bound of each column that is in a view, in input order. Every method
        replaces a value beyond them by the column's mean. A bound is infinite on a side where `fit`
        found no outlier.
    n_components_ : int
        The number of components.
    views_ : list of list of int
        The positions of each view's columns. With ``views=None`` those of ``y`` follow those of
        ``X``.
    view_names_ : list of str
        The keys of ``views``; or else view0 and view1.
    n_iter_ : int
        The largest number of steps that any component took in its final ascent on all rows.
    categories_ : dict of list of str
        The levels of each text or categorical column in a view, keyed by the column's name.
    feature_names_by_view_ : list of list of str
        Each view's column names; x0, x1, ... and y0, y1, ... where there were none.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names of ``X``, if they are all strings.

    See Also
    --------
    PostNonlinearCCA : For monotone distortions of each column, more views, and missing values.

    References
    ----------
    .. [1] V. Uurtio, S. Bhadra and J. Rousu, "Large-Scale Sparse Kernel Canonical Correlation
       Analysis", ICML 2019.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import GradKCCA
    >>> X, Y = np.random.default_rng(0).standard_normal((2, 1000, 10))
    >>> Y[:, 4] = (X[:, 2] - X[:, 7]) ** 2 + 0.1 * Y[:, 4]
    >>> model = GradKCCA(n_nonzero=(2, 1)).fit(X[:500], Y[:500])
    >>> model.kernel_, model.degree_
    (('poly', 'linear'), (2, 1))
    >>> model.correlations(X[500:], Y[500:]).round(2)
    array([1.])
    >>> np.flatnonzero(model.x_weights_), np.flatnonzero(model.y_weights_)
    (array([2, 7]), array([4]))
    """

    _parameter_constraints: ClassVar[dict] = {
        **BaseMultiviewCCA._parameter_constraints,
        **{name: [*each, list, tuple, np.ndarray] for name, each in PER_VIEW_CONSTRAINTS.items()},
        "init": [StrOptions({"screen", "preimage"})],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        views: Any = None,
        kernel: Any = "auto",
        degree: Any = None,
        coef0: Any = None,
        gamma: Any = None,
        shrinkage: Any = "auto",
        cv: Any = None,
        block_size: int | str = "auto",
        norm: Any = "l2",
        radius: Any = None,
        n_nonzero: Any = None,
        init: str = "screen",
        n_init: int = 10,
        max_iter: int = 200,
        tol: float = 1e-6,
        outliers: str = "auto",
        memory_limit: float = 4,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.gamma = gamma
        self.shrinkage = shrinkage
        self.cv = cv
        self.block_size = block_size
        self.norm = norm
        self.radius = radius
        self.n_nonzero = n_nonzero
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.outliers = outliers
        self.memory_limit = memory_limit
        self.random_state = random_state
        self.verbose = verbose

    def _specify(self, schema: Schema, X: Any, plan: Plan) -> Pair:
        """Return each view's settings, after checking the number of views and the memory needed."""
        if len(schema.views) != 2:
            raise ValueError(
                f"GradKCCA takes exactly two views, but `views` gives {len(schema.views)}. "
                "Choose two, or use PostNonlinearCCA, which takes any number."
            )
        settings = settings_by_view(self.get_params(deep=False))
        check_memory(
            working_bytes(plan.n_rows, plan.n_columns, self.n_components, self.n_init),
            self.memory_limit,
            f"GradKCCA on {plan.n_rows} rows and {plan.n_columns} columns",
            "Select columns, or fit on a sample of the rows.",
        )
        return settings

    def _fit(self, spec: Pair, data: TrainingSet) -> None:
        """Choose any automatic settings, fit the components, and set the fitted attributes."""
        table, summary = data.table, data.summary
        weights = None if table.weights is None else table.weights / table.weights.mean()
        cells, varies = summary.all_rows(table).cells, ~summary.is_constant
        scaled = [
            projection.fit_scaling(cells[:, s], varies[s], weights)
            for s in view_slices(table.widths)
        ]
        scalings, rows = map(list, zip(*scaled, strict=True))
        settings, starts, held_out = spec, None, None
        with progress_bar(self.verbose, "GradKCCA steps") as tick:
            solver = Solver(
                self.init, self.n_init, self.max_iter, self.tol, self._phase(settings), tick
            )
            if any(each.has_automatic_setting for each in settings):
                search = Search(settings, rows, summary, data.splitter, solver, self.n_components)
                settings = search.guess
                if best := search.run():
                    # The final fit starts from the first fold's points, so that it reaches the
                    # local maximum that was validated.
                    settings, starts = best.settings, best.points[0]
                    self.cv_results_, held_out = search.results(), search.folds.held_out(best)
            views = [each.view(own, weights) for each, own in zip(settings, rows, strict=True)]
            results, slopes = solver.solve(views, self.n_components, starts)
        states = projection.states_of(settings, results, slopes)
        self.n_iter_ = max(result.n_trials for result in results)
        for name, pair in kernels_used(settings, [own.shape[1] for own in rows]).items():
            setattr(self, f"{name}_", pair)
        self.correlations_, loadings, scale = projection.calibrate(states, rows, weights)
        fitted = projection.KernelProjection(list(table.widths), scalings, states, scale)
        self._model = FittedModel(data.reader, fitted)
        sample = summary.paired
        final = fitted.embed_views([0, 1], sample)
        sample = sample.with_cells(np.hstack([own[sample.positions] for own in rows]))
        found = report(held_out, final, fitted.takes_part, sample, [own.shape[1] for own in rows])
        self.explained_variance_ratio_ = list(found.explained)
        self.held_out_correlations_ = found.correlations.T
        self.loadings_ = [fitted.with_constant_columns(*each) for each in enumerate(loadings)]
        self.x_weights_, self.y_weights_ = (
            fitted.with_constant_columns(view, projection.signed_points(state)).T
            for view, state in enumerate(states)
        )
        if not all(result.converged for result in results):
            warn(
                f"The correlation was still rising after max_iter={self.max_iter} steps. "
                "Raise max_iter or tol.",
                ConvergenceWarning,
            )
        warn_of_overfitting(self.correlations_, held_out, (summary.n_rows_used, table.n_columns))

    def _phase(self, settings: Pair) -> float:
        """Return the offset, from 0 to 1, of the solver's systematic samples of rows.

        It is the only use of `random_state`. A sparse fit uses a fixed offset, because sets of
        columns can tie so nearly that the seed would decide between them.
        """
        is_sparse = any(each.n_nonzero for each in settings)
        return 0.5 if is_sparse else own_generator(self.random_state).random()
