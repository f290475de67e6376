"""This module defines the PostNonlinearCCA estimator: its parameters, attributes and methods.

Whatever needs torch is imported where it is used, so that a saved model predicts without it.
"""

from copy import deepcopy
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags, check_array, check_scalar
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from .._base.cca import BaseMultiviewCCA
from .._data.training_set import TrainingSet
from .._io.containers import is_lazy
from .._io.frames import filled_input, in_memory, labelled, with_level_names
from .._io.rows import Rows
from .._io.schema import Schema
from .._utils.plan import Plan
from .model import Model

if TYPE_CHECKING:
    import torch
    from skorch.history import History

    from .._curves.spec import FitSpec


class PostNonlinearCCA(BaseMultiviewCCA):
    r"""Canonical correlation analysis that undoes an unknown distortion of every column.

    Each view is taken to be :math:`x = g(A [s; c])`: a shared part :math:`s` and a private part
    :math:`c` are mixed linearly, and then every column is distorted by its own invertible function.
    The model learns a function :math:`f` per column, called its curve, and a matrix :math:`B` per
    view so that the whitened :math:`B f(x)` agree across views; they then span :math:`s` [1]_. The
    values :math:`f(x)` are called the undistorted columns. With three or more views, a component
    may be shared by only some of them; ``view_shares_`` shows which.

    Missing values and missing views are accepted in every method. A text or unordered categorical
    column is encoded as one indicator per level, named ``column=level`` in the results. In the
    shapes below, "width" is a view's number of columns, with each indicator counted as one.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The dimension of the shared part, up to the rank of the second widest view. ``"auto"`` keeps
        the components on which the views agree in held-out rows, and which are not nonlinear
        functions of the earlier components. If there is none, it fits one and warns.
    views : int, list of int, list of column selectors, dict or None, default=None
        How ``X`` splits into views: a number of equally wide views, their widths, or one selector
        per view as :class:`~sklearn.compose.ColumnTransformer` takes them. A dict of widths or
        selectors names the views, and a name then works wherever a view's index does. With
        ``None``, ``X`` is the first view and ``y`` the second.
    covariates : column selector, default=None
        Spline only. Columns of ``X`` whose effects are removed from the undistorted columns. They
        belong to no view, so widths in `views` count only the other columns. A numeric covariate
        has a smooth effect, and a text or categorical one has an effect per level.
    linear_columns : column selector or list of view names, default=None
        Spline only. Columns whose curve stays a straight line, as for a reference instrument.
    n_nonzero : int, list, dict or None, default=None
        Spline only. How many columns of a view each component may use. Give one number, or one per
        view as a list or a dict by name, where None means all columns. The other weights are
        exactly 0. Such components are not made uncorrelated.
    interactions : bool, default=False
        Spline only. Whether each view's embedding, and each prediction, may include a smooth
        function of all its undistorted input columns. That covers U-shapes and products. A view
        keeps the term only if it improves the fit to held-out rows. In a prediction, a ridge
        penalty shrinks it as far as the rows do not support it.
    embedding : {"shared", "joint"}, default="shared"
        What :meth:`transform` returns. ``"joint"`` is for clustering: the shared components, scaled
        by their reliability, and then each undistorted view's leading principal components, which
        include the variation that is private to that view. With ``views=None``, only the first
        view's are included. No other method's embedding or score changes.
    n_private : int or "auto", default="auto"
        The number of principal components per view for ``embedding="joint"``, up to the view's
        width. ``"auto"`` is 20.
    hidden_size : int or "auto", default="auto"
        The size of each column's curve (R in [1]_): the number of spline basis functions, or of
        hidden units in the ReLU network. ``"auto"`` chooses it on held-out rows for the spline
        network, and is 256 for the ReLU network.
    network : {"spline", "relu"}, default="spline"
        The form of the curves. ``"spline"`` fits monotone cubic splines with a second-order solver.
        ``"relu"`` uses the network and the algorithm of [1]_.
    smoothing : float or "auto", default="auto"
        Spline only. The strength of the penalty that shrinks each curve toward `prior`;
        ``numpy.inf`` fixes the curves at the prior. Below 3, a curve may also stretch its tails
        more freely.
    prior : {"auto", "linear", "normal", "rank"}, default="auto"
        Spline only. The curve that `smoothing` shrinks toward: the column itself, its normal scores
        or its ranks. A column in which a rare group of rows lies far from the rest always has the
        linear prior.
    shrinkage : float or "auto", default="auto"
        Spline only. The ridge added to the correlation matrix of the undistorted columns.
    cv : int, cross-validation generator or iterable, default=None
        Spline only. The folds on which automatic settings are chosen and intervals are calibrated.
        An int is the number of folds, and None means up to four. Rows, or whole ``groups`` or
        blocks, are then assigned to folds deterministically. A splitter, or pairs of train and test
        indices, are used as given. Duplicate rows always stay together. An empty list skips the
        cross-validation of the settings, which is quicker if all are fixed. Rows are still held out
        to choose the number of components, or the views that take part in each. With under 100
        independent rows, a regression may use up to ten folds whatever the int.
    block_size : int or "auto", default="auto"
        How many neighbouring rows stay together wherever rows are held out. ``"auto"`` is 1 unless
        neighbours resemble each other, as in a time series. The ``groups`` of `fit`, or a splitter
        given as `cv`, take precedence.
    outliers : {"auto", "keep"}, default="auto"
        ``"auto"`` checks each value that lies far from the rest of its column, such as -999,
        against the other values in its row. The value is kept if they support it, and treated as
        missing if they contradict it. If they do neither, it is treated as missing in `fit`, and
        used as given in new rows. The spline network also gives less weight to rows on which the
        views disagree grossly. Warnings report these values and rows. ``"keep"`` uses every value
        as given.
    n_hidden_layers : int, default=1
        ReLU only. The depth of each column's network; the decoders, which map f(x) back to x, keep
        one hidden layer.
    learning_rate : float, default=1e-3
        ReLU only. The peak learning rate of the Adam optimiser.
    batch_size : int, default=1000
        ReLU only. The number of rows per gradient step.
    inner_iter : int, default=100
        ReLU only. The number of gradient steps between updates of the slack variable, which is the
        common embedding that every view is fitted to.
    reconstruction_weight : float, default=1e-3
        ReLU only. The weight of the decoders' error, which promotes invertibility.
    max_iter : int, default=None
        The largest number of solver steps (spline), or of updates of the slack variable (ReLU); 100
        by default.
    tol : float, default=None
        The fit stops when an iteration lowers the loss by less than this share of it. The default
        is 1e-3 for the spline. For the ReLU network it is 0.02, and the decrease is averaged over
        three iterations.
    callbacks : list of skorch callbacks, default=None
        They are called once per iteration of the final training. If one monitors ``"valid_loss"``,
        as ``EarlyStopping()`` does, or scores held-out rows, every fifth row is held out for it. A
        warning names any callback that can have no effect.
    device : str or torch.device, default="cpu"
        The device on which training processes the rows. The fitted model holds NumPy arrays and
        needs no GPU.
    memory_limit : float, default=4
        The working memory allowed, in GiB. If the estimated need is larger, `fit` raises an error
        before it reads any value.
    random_state : int, RandomState instance or None, default=None
        The seed of the ReLU network. The spline fit is deterministic without one.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    components_ : list of ndarray of shape (n_components, width)
        Each view's matrix :math:`B`. Its row is 0 for a component in which the view takes no part.
        Components are ordered by ``correlations_``, or by their regularised strength if there are
        no more rows than columns. Each is signed so that its largest loading in the first view that
        takes part is positive.
    loadings_ : list of ndarray of shape (n_components, width)
        The correlation of each undistorted column with each component of its view.
    explained_variance_ratio_ : list of ndarray of shape (n_components,)
        The share of each undistorted view's variance that the latent factor behind each component
        explains beyond the earlier factors, on held-out rows. It is 0 where the view takes no part,
        and for a component on which the views do not clearly agree in those rows. A fit that holds
        no rows out uses its training rows.
    held_out_correlations_ : ndarray of shape (n_components, n_views)
        Each view's correlation, on held-out rows, with the other views that take part. It is NaN
        where the view takes no part, or if no rows were held out.
    correlations_ : ndarray of shape (n_components,)
        The result of :meth:`correlations` on the training rows.
    view_shares_ : ndarray of shape (n_components, n_views)
        Each view's weight in the mean of the views' embeddings, per component; a row adds up to 1.
        Held-out rows decide which views take part in a component, and at least two always do. For
        any other view, both the weight and the embedding are exactly 0.
    interaction_share_ : ndarray of shape (n_views, n_components)
        The variance of each view's interaction term, divided by the sum of that variance and the
        linear part's. It is 0 where there is no such term. ``components_`` are the linear part.
    block_size_ : int
        The number of rows per block. It is 1 unless the rows were treated as a time series.
    n_samples_used_ : int
        The number of training rows that had a usable value.
    n_samples_discounted_ : int
        The number of training rows that were given less weight because the views disagree grossly
        on them.
    discounted_rows_ : ndarray of int
        The positions of those rows in the training data. A model saved by 0.2.0 or earlier lacks
        this attribute.
    outlier_bounds_ : ndarray of shape (2, n_used)
        The lower and upper bound of each column that is in a view, in input order. Every method
        treats a value beyond them as missing. A bound is infinite on a side where `fit` found no
        outlier.
    n_components_ : int
        The number of components.
    views_ : list of list of int
        The positions of each view's columns. With ``views=None`` those of ``y`` follow those of
        ``X``.
    view_names_ : list of str
        The keys of ``views``; or else view0, view1 and so on.
    hidden_size_ : int
        The `hidden_size` that was used. For the spline it is always below the largest number of
        distinct values in any column.
    smoothing_, prior_, shrinkage_ : float, str, float
        The settings that were used; ``None`` for the ReLU network.
    cv_results_ : dict
        The results of the search, present only if a setting was chosen: ``params``, ``param_*``,
        ``mean_test_score`` and ``rank_test_score``. A near tie goes to the settings that were tried
        first. Settings that were dropped after the first folds have a score that is estimated from
        those folds.
    n_iter_ : int
        The number of iterations of the final training.
    loss_curve_ : list of float
        The loss at each iteration of the final training. It is positive.
    history_ : skorch.history.History
        The full record of the final training.
    module_ : torch.nn.Module
        A copy of the model that maps complete rows to embeddings of shape (n_views, n_samples,
        n_components). An input row has the views' columns in view order, and then any covariates. A
        level is coded by its position in sorted order.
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
        **BaseMultiviewCCA._parameter_constraints,
        "n_components": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "covariates": "no_validation",
        "linear_columns": "no_validation",
        "n_nonzero": [None, Interval(Integral, 1, None, closed="left"), dict, "array-like"],
        "interactions": ["boolean"],
        "embedding": [StrOptions({"shared", "joint"})],
        "n_private": [StrOptions({"auto"}), Interval(Integral, 0, None, closed="left")],
        "hidden_size": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "network": [StrOptions({"spline", "relu"})],
        "smoothing": [StrOptions({"auto"}), Interval(Real, 0, np.inf, closed="both")],
        "prior": [StrOptions({"auto", "linear", "normal", "rank"})],
        "shrinkage": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "n_hidden_layers": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "inner_iter": [Interval(Integral, 1, None, closed="left")],
        "reconstruction_weight": [Interval(Real, 0, None, closed="left")],
        "max_iter": [None, Interval(Integral, 1, None, closed="left")],
        "tol": [None, Interval(Real, 0, None, closed="left")],
        "callbacks": [None, list, tuple],
        "device": "no_validation",
    }
    __metadata_request__inverse_transform: ClassVar[dict] = {"Z": UNUSED, "as_frame": UNUSED}
    _model: Model

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        views: Any = None,
        covariates: Any = None,
        linear_columns: Any = None,
        n_nonzero: Any = None,
        interactions: bool = False,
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
        device: "str | torch.device" = "cpu",
        memory_limit: float = 4,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.covariates = covariates
        self.linear_columns = linear_columns
        self.n_nonzero = n_nonzero
        self.interactions = interactions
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

    def _specify(self, schema: Schema, X: Any, plan: Plan) -> "FitSpec":
        """Resolve the parameters, and check that the network can handle a table of this size."""
        from .._curves.fit import NETWORKS, FitSpec

        spec = FitSpec.of(self.get_params(deep=False), schema, X)
        NETWORKS[spec.network].check_size(spec, plan)
        return spec

    def _fit(self, spec: "FitSpec", data: TrainingSet) -> None:
        """Fit the model, and set the fitted attributes from it."""
        from .fit import fit_model

        self._model, (_, choice, _, self._history), components = fit_model(spec, data)
        projection = components.projection
        self.correlations_ = components.correlations
        self.components_, self.loadings_ = projection.components(), components.loadings
        self.explained_variance_ratio_ = list(components.report.explained)
        self.held_out_correlations_ = components.report.correlations.T
        self.discounted_rows_ = components.discounted
        self.n_samples_discounted_ = len(components.discounted)
        self.loss_curve_ = [float(epoch["train_loss"]) for epoch in self._history]
        self.n_iter_ = len(self._history)
        for name in "hidden_size", "prior", "smoothing", "shrinkage":
            setattr(self, f"{name}_", choice.reported.get(name))
        if choice.cv_results is not None:
            self.cv_results_ = choice.cv_results

    def undistort(self, X: Any, y: Any = None, *, as_frame: bool = False) -> Any:
        """Apply the learned function to each column.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``; otherwise ignored.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and the columns' names.

        Returns
        -------
        ndarray of shape (n_samples, n_used)
            The standardised f(x) of each column that is in a view, in input order, with those of
            ``y`` last. Missing values and outliers are NaN, and constant columns give 0. The
            effects of any covariates are not removed, but each column is scaled to have unit
            variance once they are.
        """
        reader, curves = self._reader_of(X), self._model.projection.curves
        values, names = reader.by_column(lambda block: curves.at(block.cells), X, y)
        return labelled(values, names, X, as_frame)

    def inverse_transform(self, Z: Any, *, as_frame: bool = False) -> Any:
        """Map an embedding back to the columns of ``X``.

        Parameters
        ----------
        Z : array-like of shape (n_samples, n_features_out)
            An embedding, as from :meth:`transform`.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and the columns' names.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The columns in their original units, at the covariates' average effect. Those in no view
            are NaN. A categorical column has its most likely level, which an array codes by its
            position in ``categories_``.
        """
        check_is_fitted(self)
        embedding = check_array(Z, dtype=np.float64, input_name="Z")
        if embedding.shape[1] != self._n_features_out:
            raise ValueError(
                f"Z has {embedding.shape[1]} columns, but the model has {self._n_features_out} "
                "components. Pass an embedding, as from transform."
            )
        columns = self._model.all_columns.from_embedding(embedding, self.n_components_)
        schema = self._schema
        result = labelled(schema.as_input(columns, False), schema.input_names, Z, as_frame)
        return with_level_names(result, schema) if as_frame else result

    def predict_view(self, X: Any, view: int | str, *, as_frame: bool = False) -> Any:
        """Predict the columns of one view from those of the other views and the covariates.

        The predictions are conditional means, so for a right-skewed column they lie above most of
        its values. They respect a column's sign, and any floor or cap that its training values
        show. Otherwise they extrapolate beyond the training range. A categorical column gives each
        level's probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``. Those of `view` are ignored and may be NaN.
        view : int or str
            The view to predict. With ``views=None`` it must be 1, which predicts ``y``.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and the columns' names.

        Returns
        -------
        ndarray of shape (n_samples, width)
            The view's columns in their original units; NaN in a row that has no other view.
        """
        view, table = self._reader_of(X).read_for_prediction(X, view)
        predict, names = self._model.predictor_of(view).mean, self._schema.names(view)
        return labelled(table.map(predict, len(names)), names, X, as_frame)

    def predict_interval(
        self, X: Any, view: int | str, coverage: float = 0.9, *, as_frame: bool = False
    ) -> tuple[Any, Any]:
        """Return prediction intervals for the columns of one view, given the other views.

        The intervals come from the errors on held-out rows, groups or blocks. So the coverage holds
        on average for new groups and, in a time series, for the next span of rows. Each interval
        contains the result of :meth:`predict_view`, and is wider in a row with missing values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``. Those of `view` are ignored and may be NaN.
        view : int or str
            The view to predict. With ``views=None`` it must be 1, which predicts ``y``.
        coverage : float, default=0.9
            The share of values that should lie inside.
        as_frame : bool, default=False
            Whether to return data frames, with the index of the input and the columns' names.

        Returns
        -------
        low, high : ndarray of shape (n_samples, width)
            The ends of the intervals in the original units; NaN in a row that has no other view.
        """
        check_scalar(coverage, "coverage", Real, min_val=0, max_val=1, include_boundaries="neither")
        view, table = self._reader_of(X).read_for_prediction(X, view)
        names = self._schema.names(view)
        ends = table.map(partial(self._model.predictor_of(view).interval, coverage), 2 * len(names))
        low, high = ends[:, : len(names)], ends[:, len(names) :]
        return labelled(low, names, X, as_frame), labelled(high, names, X, as_frame)

    def impute(self, X: Any, y: Any = None, *, as_frame: bool = False) -> Any:
        """Fill each missing value with its conditional median, given the rest of its row.

        In a row that lacks the whole view, that is the median of the distribution that
        :meth:`predict_interval` uses. Only possible values are filled in: a category's most likely
        level, one of a binary column's two values, and whole numbers where `fit` saw no others.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The columns that `fit` saw in ``X``.
        y : array-like of shape (n_samples, n_targets), default=None
            The second view if ``views=None``; otherwise ignored.
        as_frame : bool, default=False
            Whether to return a data frame, with the index of the input and the columns' names.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The table in original units, followed by any ``y``. Observed values are unchanged. In a
            frame, text and categories keep their type. In an array, a level is coded by its
            position in ``categories_``, and a column in no view is NaN if it holds text or the
            input is lazy, as with Dask.
        """
        check_is_fitted(self)
        schema, predictor = self._schema, self._model.all_columns
        with_y = schema.y_is_view and y is not None
        tables = [X, y] if with_y else [X]
        tables = in_memory(**dict(zip("Xy", tables, strict=False))) if as_frame else tables
        table = self._reader_of(tables[0]).read(*tables)

        def fill(block: Rows) -> np.ndarray:
            assert table.clean is not None
            filled = predictor.filled(table.clean(block))
            return schema.as_input(np.where(np.isnan(block.cells), filled, block.cells), with_y)

        result = table.cleaned(None).map(fill, schema.n_inputs + len(schema.views[1]) * with_y)
        if is_lazy(result) and not as_frame:
            return result
        return filled_input(np.asarray(result), schema, tables, as_frame)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of :meth:`transform`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            These names are only checked against the names that `fit` saw.

        Returns
        -------
        ndarray of str
            ``postnonlinearcca0`` and so on; or for the joint embedding, ``shared0`` and so on,
            then ``view0_private0`` and so on, with each view's name.
        """
        names = super().get_feature_names_out(input_features)
        if self._model.joint is not None:
            names[:] = [f"shared{i}" for i in range(self.n_components_)] + [
                f"{self.view_names_[view]}_private{i}"
                for view, axes in enumerate(self._model.joint.axes)
                for i in range(axes.shape[1])
            ]
        return names

    @property
    def _n_features_out(self) -> int:
        """Return the number of columns of `transform`: shared and any private components."""
        n_shared, joint = self.n_components_, self._model.joint
        return n_shared + sum(axes.shape[1] for axes in (joint.axes if joint else ()))

    @property
    def view_shares_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._model.projection.view_share.T.copy()

    @property
    def interaction_share_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._model.projection.interaction_shares

    @property
    def module_(self) -> "torch.nn.Module":
        check_is_fitted(self)
        from .module import to_module

        return to_module(self._model)

    @property
    def history_(self) -> "History":
        check_is_fitted(self)
        from skorch.history import History

        return History(self._history)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to save, after fitting the regressions that still need training rows."""
        if hasattr(self, "_model"):
            self._model.fit_regressions()
        return {**super().__getstate__(), "callbacks": self._bare_callbacks()}

    def __sklearn_clone__(self) -> Self:
        fresh = super().__sklearn_clone__()
        # scikit-learn's clone would drop what a callback takes as **kwargs, such as a step_size.
        fresh.callbacks = deepcopy(self._bare_callbacks())
        return fresh

    def _bare_callbacks(self) -> Any:
        """Return the callbacks without any tensors that they hold, for saving or cloning."""
        if not self.callbacks:
            return self.callbacks
        from .._curves.callbacks import without_tensors

        return without_tensors(self.callbacks)
