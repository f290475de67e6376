"""PostNonlinearCCA: its parameters, and a fit as a short list of steps."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted
from skorch.history import History

from .._data.contradictions import Screen
from .._data.splits import Splitter
from .._data.summary import DataSummary
from .._diagnostics import warn_of_overfitting, warn_of_unrelated_views
from .._io.containers import as_columns
from .._io.rows import Rows
from .._io.table import Table
from .._io.views import resolve_counts
from .._linalg import view_slices
from .._runtime import listed_rows, warn
from .calibration import fit_projection
from .callbacks import needs_validation_rows, usable_callbacks, without_tensors
from .columns import ColumnwiseCCA
from .joint import JointEmbedding
from .network import Curves, NetworkFit, PostNonlinearModule, on_cpu_by_default
from .prediction import migration
from .prediction.evidence import Evidence
from .prediction.predictor import Predictor
from .projection import Projection
from .relu import fit as relu
from .spline import fit as spline
from .training import TrainingLoop, resolve_device
from .validation import hold_out

# Each has MAX_ITER, TOL, CURVES, check_problem and fit_network.
NETWORKS: dict[str, Any] = {"spline": spline, "relu": relu}


class PostNonlinearCCA(ColumnwiseCCA):
    r"""Canonical correlation analysis that undoes an unknown bend in every column.

    Each view is taken to be :math:`x = g(A [s; c])`: a shared part :math:`s` and a private part
    :math:`c` are mixed linearly, and then every column is bent by its own invertible function.
    The model learns a function :math:`f` per column and a matrix :math:`B` per view so that the
    whitened :math:`B f(x)` agree across views; they then span :math:`s` [1]_.

    Missing cells and missing views are accepted in every method.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The dimension of the shared part, up to the rank of the second widest view. ``"auto"`` takes
        the components that agree on held-out rows and are no bend of the earlier ones; if there is
        none, one, with a warning.
    views : int, list of int, list of column selectors, dict or None, default=None
        How ``X`` splits into views: a number of equally wide views, their widths, or one
        selector per view as :class:`~sklearn.compose.ColumnTransformer` takes them. A dict of
        widths or selectors gives the views names, which work wherever an index does. With
        ``None``, ``X`` is the first view and ``y`` the second.
    covariates : column selector, default=None
        Spline only. Columns of ``X`` to adjust for, after the curves. They belong to no view,
        and widths split the columns that remain. A number acts through a smooth curve, and text
        or a category through one effect per level.
    linear_columns : column selector or list of view names, default=None
        Spline only. Columns whose curve stays a straight line, as for a reference instrument.
    n_nonzero : int, list, dict or None, default=None
        Spline only. The columns that each component may use: one number, or one per view, in order
        or by name, with None for all. The other weights are exactly 0. Such components are not
        made uncorrelated.
    embedding : {"shared", "joint"}, default="shared"
        What :meth:`transform` returns. ``"joint"`` is for clustering: the shared components,
        scaled by their reliability, and then each undistorted view's leading principal
        components, which hold what that view alone knows. With ``views=None``, only the first
        view's. No other method's embedding or score changes.
    n_private : int or "auto", default="auto"
        The principal components per view for ``"joint"``, up to its width. ``"auto"`` is 20.
    hidden_size : int or "auto", default="auto"
        R, the hidden units of each column's network. ``"auto"`` chooses it on held-out rows for
        the spline network, and is 256 for the ReLU network.
    network : {"spline", "relu"}, default="spline"
        Monotone cubic units with a second-order solver, or the paper's network and algorithm.
    smoothing : float or "auto", default="auto"
        Spline only. The pull toward the prior; ``numpy.inf`` keeps the curves at the prior.
    prior : {"auto", "linear", "normal", "rank"}, default="auto"
        Spline only. The curve to pull toward: the column itself, its normal scores or its ranks.
    shrinkage : float or "auto", default="auto"
        Spline only. The ridge added to the correlation matrix of the undistorted columns.
    cv : int, cross-validation generator or iterable, default=None
        Spline only. The folds behind automatic settings and intervals. A number, or None for up
        to four, deals out the rows, or whole ``groups`` or blocks, in one fixed way. A splitter or
        pairs of indices are used as they are. Copies of a row always stay together. An empty list
        skips the folds for the settings, which is quicker if all are fixed, but checks nothing.
    block_size : int or "auto", default="auto"
        How many neighbouring rows stay together wherever rows are held out. ``"auto"`` is 1
        unless neighbours resemble each other, as in a time series. ``groups`` and a splitter as
        `cv` come first.
    outliers : {"auto", "keep"}, default="auto"
        ``"auto"`` treats as missing any isolated wild cell and, in new rows, any that the rest of
        its view flatly contradicts. It also lets the spline network give less weight to rows on
        which the views disagree grossly. Each comes with a warning. ``"keep"`` takes every value
        as given.
    n_hidden_layers : int, default=1
        ReLU only. The depth of each column's network; the decoders keep one hidden layer.
    learning_rate : float, default=1e-3
        ReLU only. The peak of Adam's rate.
    batch_size : int, default=1000
        ReLU only. Rows per step.
    inner_iter : int, default=100
        ReLU only. Steps between updates of the slack variable.
    reconstruction_weight : float, default=1e-3
        ReLU only. The weight of the decoders' error, which promotes invertibility.
    max_iter : int, default=None
        The most solver steps (spline), or updates of the slack variable (ReLU); 100 by default.
    tol : float, default=None
        The fit stops when an iteration gains less than this. It is a share of the loss: 1e-3
        by default for the spline, and 0.02, averaged over three iterations, for the ReLU network.
    callbacks : list of skorch callbacks, default=None
        Called once per iteration of the final training. If one monitors ``"valid_loss"``, as
        ``EarlyStopping()`` does, or scores held-out rows, every fifth row is held out for it.
        One that cannot act is named in a warning.
    device : str or torch.device, default="cpu"
        Where to train. The fitted model holds NumPy arrays and needs no GPU.
    memory_limit : float, default=4
        GiB of working memory. A fit whose estimate passes it is refused before any cell is read.
    random_state : int, RandomState instance or None, default=None
        The seed of the ReLU network. The spline fit is deterministic without one.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    components_ : list of ndarray of shape (n_components, width)
        Each view's :math:`B`. Components are ordered by ``correlations_``, or by their
        regularised strength if there are no more rows than columns. Each is signed so that its
        largest loading in the first view that holds it is positive.
    loadings_ : list of ndarray of shape (n_components, width)
        The correlation of each undistorted column with each component of its view.
    explained_variance_ratio_ : list of ndarray of shape (n_components,)
        The share of each undistorted view's variance that each component explains.
    correlations_ : ndarray of shape (n_components,)
        :meth:`correlations` on the training rows.
    view_shares_ : ndarray of shape (n_components, n_views)
        Each view's share of each component; a row adds up to 1. It is near 0 for a view that takes
        no part, and exactly 0, like its embedding, for one that is too narrow to.
    block_size_ : int
        The rows per block; 1 unless the rows were held out as a series.
    n_samples_used_ : int
        The training rows that had a usable value.
    n_samples_discounted_ : int
        Those that count for less, because their views disagree grossly.
    discounted_rows_ : ndarray of int
        Their positions in the training table. A model saved by 0.2.0 or earlier lacks it.
    outlier_bounds_ : ndarray of shape (2, n_used)
        Low and high, for the views' columns in input order. Every method sets aside the cells
        beyond them. They are infinite on a side where `fit` met no outlier.
    n_components_ : int
        The number of components.
    views_ : list of list of int
        Each view's columns. With ``views=None`` those of ``y`` follow those of ``X``.
    view_names_ : list of str
        The keys of ``views``; or else view0, view1 and so on.
    hidden_size_ : int
        The R that was used. A spline has fewer units than the columns have distinct values.
    smoothing_, prior_, shrinkage_ : float, str, float
        The settings that were used; ``None`` for the ReLU network.
    cv_results_ : dict
        The settings tried, where any were chosen: ``params``, ``param_*``, ``mean_test_score``
        and ``rank_test_score``. A near tie goes to the settings that were tried first.
    n_iter_ : int
        The iterations of the final training.
    loss_curve_ : list of float
        Its loss per iteration, which is positive.
    history_ : skorch.history.History
        Its full record.
    module_ : torch.nn.Module
        A copy of the model that maps complete float64 rows, with the used columns in view order,
        to embeddings of shape (n_views, n_samples, n_components). It does not adjust for
        covariates.
    feature_names_by_view_ : list of list of str
        Each view's column names; x0, x1, ... and y0, y1, ... where there were none.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had names that are all strings.

    See Also
    --------
    GradKCCA : For relations that are not monotone, or not column by column.

    References
    ----------
    .. [1] Q. Lyu and X. Fu, "Finite-Sample Analysis of Deep CCA-Based Unsupervised
       Post-Nonlinear Multimodal Learning".

    Examples
    --------
    >>> from sklearn_pnmcca import PostNonlinearCCA
    >>> from sklearn_pnmcca.datasets import make_post_nonlinear
    >>> task = make_post_nonlinear(2000, mixing="reference", random_state=0)
    >>> model = PostNonlinearCCA(2, views=task.views).fit(task.data[:1000])
    >>> model.score(task.data[1000:], task.shared[1000:]) > -0.01
    True
    """

    _parameter_constraints: ClassVar[dict] = {
        **ColumnwiseCCA._parameter_constraints,
        "n_components": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "covariates": "no_validation",
        "linear_columns": "no_validation",
        "n_nonzero": [None, Interval(Integral, 1, None, closed="left"), dict, "array-like"],
        "embedding": [StrOptions({"shared", "joint"})],
        "n_private": [StrOptions({"auto"}), Interval(Integral, 0, None, closed="left")],
        "hidden_size": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "network": [StrOptions(set(NETWORKS))],
        "smoothing": [StrOptions({"auto"}), Interval(Real, 0, np.inf, closed="both")],
        "prior": [StrOptions({"auto", "linear", "normal", "rank"})],
        "shrinkage": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "cv": ["cv_object"],
        "n_hidden_layers": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "inner_iter": [Interval(Integral, 1, None, closed="left")],
        "reconstruction_weight": [Interval(Real, 0, None, closed="left")],
        "max_iter": [None, Interval(Integral, 1, None, closed="left")],
        "tol": [None, Interval(Real, 0, None, closed="left")],
        "callbacks": [None, list, tuple],
        "device": [str, torch.device],
        "verbose": ["verbose"],
    }
    _outlier_consequence = "They are treated as missing."
    _joint_state: dict[str, Any] | None

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        views: Any = None,
        covariates: Any = None,
        linear_columns: Any = None,
        n_nonzero: Any = None,
        embedding: str = "shared",
        n_private: int | str = "auto",
        hidden_size: int | str = "auto",
        network: str = "spline",
        smoothing: float | str = "auto",
        prior: str = "auto",
        shrinkage: float | str = "auto",
        cv: Any = None,
        block_size: int | str = "auto",
        outliers: str = "auto",
        n_hidden_layers: int = 1,
        learning_rate: float = 1e-3,
        batch_size: int = 1000,
        inner_iter: int = 100,
        reconstruction_weight: float = 1e-3,
        max_iter: int | None = None,
        tol: float | None = None,
        callbacks: list[Any] | None = None,
        device: str | torch.device = "cpu",
        memory_limit: float = 4,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.covariates = covariates
        self.linear_columns = linear_columns
        self.n_nonzero = n_nonzero
        self.embedding = embedding
        self.n_private = n_private
        self.hidden_size = hidden_size
        self.network = network
        self.smoothing = smoothing
        self.prior = prior
        self.shrinkage = shrinkage
        self.cv = cv
        self.block_size = block_size
        self.outliers = outliers
        self.n_hidden_layers = n_hidden_layers
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.inner_iter = inner_iter
        self.reconstruction_weight = reconstruction_weight
        self.max_iter = max_iter
        self.tol = tol
        self.callbacks = callbacks
        self.device = device
        self.memory_limit = memory_limit
        self.random_state = random_state
        self.verbose = verbose

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of :meth:`transform`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names that `fit` saw.

        Returns
        -------
        ndarray of str
            ``postnonlinearcca0`` and so on; or for the joint embedding, ``shared0`` and so on,
            then ``view0_private0`` and so on, with each view's name.
        """
        names = super().get_feature_names_out(input_features)
        if self._joint_state is not None:
            names[:] = [f"shared{i}" for i in range(self.n_components_)] + [
                f"{self.view_names_[view]}_private{i}"
                for view, axes in enumerate(self._joint_state["axes"])
                for i in range(axes.shape[1])
            ]
        return names

    @property
    def _n_features_out(self) -> int:
        n_shared = self.n_components_
        if self._joint_state is None:
            return n_shared
        return n_shared + sum(axes.shape[1] for axes in self._joint_state["axes"])

    @property
    def view_shares_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._projection_state["view_share"].T.copy()

    @property
    def _holds(self) -> np.ndarray:
        return self.view_shares_.T > 0

    @property
    @on_cpu_by_default()
    def module_(self) -> PostNonlinearModule:
        check_is_fitted(self)
        weights = torch.tensor(np.hstack(self.components_).T)
        return PostNonlinearModule(self._curves().to_module(), self._schema.widths, weights)

    @property
    def history_(self) -> History:
        check_is_fitted(self)
        return History(self._history)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read_training_table(self, X: Any, y: Any) -> Table:
        table = super()._read_training_table(X, y)
        schema, columns = self._schema, as_columns(X, "X")
        self._resolved = {  # for `_fit_network`, which takes it away again
            "n_nonzero": resolve_counts(self.n_nonzero, schema.widths, schema.view_names),
            "linear_columns": schema.selects(self.linear_columns, columns, "linear_columns"),
        }
        return table

    def _check_problem(self, table: Table) -> None:
        resolve_device(self.device)
        NETWORKS[self.network].check_problem(table, self.get_params(deep=False))

    def __getstate__(self) -> dict[str, Any]:
        callbacks = self.callbacks and without_tensors(self.callbacks)
        return {**super().__getstate__(), "callbacks": callbacks}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state["_format_version"] > 2 or "views_" not in state:
            return
        projection, saved = self._projection(), self._predictor_state
        table = migration.stand_in_scores(projection.curves)
        self._screen_state = Screen.of(self._schema.widths, table, migration.N_DRAWN).state
        if saved is None:  # also in format 2, if a model of format 1 was saved again
            self.__dict__.pop("_format_1_predictor_state", None)
            self._predictor_state = migration.from_format_1(projection, self._embedding())
        else:
            self._predictor_state = migration.from_format_2(projection, saved)

    def __sklearn_clone__(self) -> Self:
        fresh = super().__sklearn_clone__()
        # scikit-learn's clone would drop what a callback takes as **kwargs, such as a step_size.
        fresh.callbacks = self.callbacks and deepcopy(without_tensors(self.callbacks))
        return fresh

    def _fit(self, table: Table, summary: DataSummary, splitter: Splitter) -> None:
        with on_cpu_by_default():
            fit, evidence = self._fit_network(table, summary, splitter)
        self._record_training(fit)
        self._projection_state, self.correlations_ = fit_projection(fit, table, summary)
        projection = self._projection()
        self._joint_state = None
        if self.embedding == "joint":
            n_views = 1 if self._y_is_view else len(table.widths)
            joint = JointEmbedding.fit(projection, self.correlations_, self.n_private, n_views)
            self._joint_state = joint.state
        self._predictor_state = Predictor.fit(projection, evidence, self._embedding()).state
        self.components_, self.loadings_ = projection.components(), projection.loadings()
        self.explained_variance_ratio_ = [
            (loadings**2).sum(axis=1) / (~summary.is_constant[span]).sum()
            for loadings, span in zip(self.loadings_, view_slices(table.widths), strict=True)
        ]
        if self.n_samples_discounted_:
            warn(
                f"On {self.n_samples_discounted_} row(s) the views disagree grossly, so these "
                f"count for less in the fit: {listed_rows(self.discounted_rows_)}; see "
                "discounted_rows_. Set outliers='keep' to give them their full weight."
            )
        if fit.held_out is not None:
            warn_of_unrelated_views(fit.held_out, table.view_labels)
        warn_of_overfitting(self.correlations_, fit.held_out, summary.n_rows_used, table.n_columns)

    def _fit_network(
        self, table: Table, summary: DataSummary, splitter: Splitter
    ) -> tuple[NetworkFit, Evidence]:
        network, callbacks = NETWORKS[self.network], usable_callbacks(self.callbacks or [])
        training, training_summary, held_out = table, summary, None
        if needs_validation_rows(callbacks):
            training, training_summary, held_out = hold_out(table, summary, self._fewest_components)
            splitter = replace(splitter, row_numbers=training.row_numbers)
        loop = TrainingLoop(
            max_iter=network.MAX_ITER if self.max_iter is None else self.max_iter,
            tol=network.TOL if self.tol is None else self.tol,
            callbacks=callbacks,
            device=resolve_device(self.device),
            verbose=self.verbose,
            training_rows=training_summary.rows,
            validation_rows=held_out,
        )
        params = self.get_params(deep=False) | self.__dict__.pop("_resolved")
        if self.n_components == "auto" and network is not spline:
            params["n_components"] = spline.count(
                training, training_summary, params, loop, splitter
            )
        fit = network.fit_network(training, training_summary, params, loop, splitter)
        if not fit.converged:
            warn(
                f"The fit was still improving after max_iter={loop.max_iter} iterations. "
                "Raise max_iter or tol.",
                ConvergenceWarning,
            )
        evidence = Evidence.of(summary, training_summary.paired, splitter, fit.folds)
        return fit if held_out is None else replace(fit, is_exact=False), evidence

    def _record_training(self, fit: NetworkFit) -> None:
        self._network, self._curves_state = self.network, fit.curves.state
        self._history, self.n_samples_discounted_ = fit.history, len(fit.discounted)
        self.discounted_rows_ = np.array(fit.discounted, dtype=int)
        self.hidden_size_, self.prior_ = fit.hidden_size, fit.prior
        self.smoothing_, self.shrinkage_ = fit.smoothing, fit.shrinkage
        self.loss_curve_ = [float(epoch["train_loss"]) for epoch in fit.history]
        self.n_iter_ = len(fit.history)
        self.__dict__.pop("cv_results_", None)
        if fit.cv_results is not None:
            self.cv_results_ = fit.cv_results

    def _curves(self) -> Curves:
        return NETWORKS[self._network].CURVES(self._curves_state)

    def _projection(self) -> Projection:
        return Projection(self._curves(), self._schema.widths, self._projection_state)

    def _embedding(self) -> Callable[[Rows], np.ndarray]:
        if self._joint_state is None:
            return self._shared_embedding()
        joint = JointEmbedding(self._projection(), self._joint_state)
        return partial(joint.embed, self._shared_embedding())
