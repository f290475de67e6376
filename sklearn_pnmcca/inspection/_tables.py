"""This module tabulates a model's loadings, components, residuals and column contributions."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

from .._heads.outcome.contributions import contributions
from .._heads.outcome.model import OutcomeModel
from .._io.frames import labelled
from .._supervised.base import output_names, read_for_prediction
from .._utils.wrappers import fitted_model, unwrap
from ._access import has_curves, weights_by_view


def loadings_table(estimator: Any) -> dict[str, np.ndarray]:
    """Return a table of each column's loading and weight in each component, by name.

    A loading is the column's correlation with the component, and a weight is its coefficient.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator of this package, a search over one, or a Pipeline that ends in one.

    Returns
    -------
    dict of ndarray
        Columns for a data frame: ``view``, ``column``, ``component``, ``loading`` and ``weight``.
        A classifier's also has ``highest_in``, the class in which the column is highest.
        Its rows go view by view, within that by column, and within that by component.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn_pnmcca import GradKCCA
    >>> from sklearn_pnmcca.inspection import loadings_table
    >>> X = pd.DataFrame(np.random.default_rng(0).standard_normal((500, 3)), columns=list("abc"))
    >>> X["c"] += 10 * X["a"]
    >>> model = GradKCCA(views={"cheap": 2, "exact": 1}, kernel="linear", n_nonzero=1).fit(X)
    >>> pd.DataFrame(loadings_table(model)).round().query("weight != 0")
        view column  component  loading  weight
    0  cheap      a          0      1.0     1.0
    2  exact      c          0      1.0     1.0
    """
    model = unwrap(estimator, None)[0]
    names, n_components = model.feature_names_by_view_, model.n_components_
    columns = np.concatenate(names)
    table = {
        "view": np.repeat(model.view_names_, [n_components * len(each) for each in names]),
        "column": columns.repeat(n_components),
        "component": np.tile(np.arange(n_components), len(columns)),
        "loading": np.hstack(model.loadings_).T.ravel(),
        "weight": np.hstack(weights_by_view(model)).T.ravel(),
    }
    if hasattr(model, "classes_"):
        table["highest_in"] = model.classes_[fitted_model(model).highest_in].repeat(n_components)
    return table


def components_table(model: Any) -> dict[str, np.ndarray]:
    """Return a table of which views share each component, and how much of each it explains.

    Parameters
    ----------
    model : estimator
        A fitted :class:`~sklearn_pnmcca.PostNonlinearCCA` or :class:`~sklearn_pnmcca.GradKCCA`, a
        search over one, or a Pipeline that ends in one.

    Returns
    -------
    dict of ndarray
        Columns for a data frame: ``component``, ``view``, ``takes_part``,
        ``explained_variance_ratio`` and ``correlation``. The last is the view's held-out
        correlation with the others that take part; it is NaN if the view takes no part, or if the
        fit held no rows out. The rows go component by component, and within that by view.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn_pnmcca import PostNonlinearCCA
    >>> from sklearn_pnmcca.inspection import components_table
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 6)) + rng.normal(size=(2000, 1)) * [3, 3, 0, 0, 3, 0]
    >>> model = PostNonlinearCCA(views={"genes": 2, "diet": 2, "drugs": 2}).fit(X)
    >>> pd.DataFrame(components_table(model)).round(1)
       component   view  takes_part  explained_variance_ratio  correlation
    0          0  genes        True                       0.9          0.9
    1          0   diet       False                       0.0          NaN
    2          0  drugs        True                       0.5          0.9
    """
    estimator = unwrap(model, None)[0]
    if isinstance(fitted := fitted_model(estimator), OutcomeModel):
        raise TypeError(
            f"The components of {type(estimator).__name__} follow the outcome, and are not shared "
            "between views. Use loadings_table, or fit PostNonlinearCCA to the views."
        )
    n_views, n_components = fitted.takes_part.shape
    return {
        "component": np.arange(n_components).repeat(n_views),
        "view": np.tile(estimator.view_names_, n_components),
        "takes_part": fitted.takes_part.T.ravel(),
        "explained_variance_ratio": np.transpose(estimator.explained_variance_ratio_).ravel(),
        "correlation": estimator.held_out_correlations_.flatten(),
    }


def column_residuals(estimator: Any, X: Any, y: Any = None, *, as_frame: bool = False) -> Any:
    """Return each cell's departure from what the rest of its row predicts, in standard deviations.

    On rows like the training ones, each column has a mean near 0 and a standard deviation near 1. A
    sensor that drifts or sticks moves away from that, and sensors that correlate with it move less,
    in the other direction. No other view is needed: give NaN for instruments that are absent.

    Parameters
    ----------
    estimator : estimator
        A fitted :class:`~sklearn_pnmcca.PostNonlinearCCA`, classifier or regressor, a search over
        one, or a Pipeline that ends in one.
    X : array-like of shape (n_samples, n_features)
        The columns that ``fit`` saw in ``X``.
    y : array-like of shape (n_samples, n_targets), default=None
        The second view if ``views=None`` and it is available; otherwise ignored.
    as_frame : bool, default=False
        Whether to return a data frame, with the index of the input and the columns' names.

    Returns
    -------
    ndarray of shape (n_samples, n_used)
        There is a column for each one that the model reads in a view, in input order, with those of
        ``y`` last. Missing cells and outliers are NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import PostNonlinearCCA
    >>> from sklearn_pnmcca.inspection import column_residuals
    >>> rng = np.random.default_rng(0)
    >>> readings = rng.normal(size=(400, 1)) + rng.normal(0, 0.2, (400, 5))
    >>> model = PostNonlinearCCA().fit(readings[:, :4], readings[:, 4])
    >>> int(column_residuals(model, readings[:, :4] + [0, 0, 1, 0]).mean(axis=0).argmax())
    2
    """
    model, reached = unwrap(estimator, X)
    if not has_curves(model):
        raise TypeError(
            f"{type(model).__name__} has no model of single columns. Use PostNonlinearCCA."
        )
    fitted = fitted_model(model)
    residuals, names = fitted.reader.by_column(fitted.residuals, reached, y)
    return labelled(residuals, names, X, as_frame)


def column_contributions(model: Any, X: Any, as_frame: bool = False) -> Any:
    """Split each row's prediction into a term per column, one for interactions, and a baseline.

    The terms add up to a regressor's ``predict``, or to a classifier's ``decision_function``. A
    column's term is its own effect, U-shapes included, relative to an average training row. A
    missing cell's term is that of the value with which it is filled. Covariates, and columns that
    ``n_nonzero`` did not select, get 0. The terms describe the model: correlated columns share an
    effect in a way that is partly chance.

    Parameters
    ----------
    model : estimator
        A fitted classifier or regressor of this package, a search over one, or a Pipeline that
        ends in one. The columns are those that reach its last step.
    X : array-like of shape (n_samples, n_features)
        The columns that ``fit`` saw in ``X``.
    as_frame : bool, default=False
        Whether to return a data frame, with the index of the input. With several targets or
        classes, its columns are pairs of a term and a target or class.

    Returns
    -------
    ndarray of shape (n_samples, n_features + 2) or (n_samples, n_features + 2, n_outputs)
        The columns' terms, then ``interactions``, then ``baseline``. The last axis is there for
        several targets, or for more than two classes.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import PostNonlinearRegressor
    >>> from sklearn_pnmcca.inspection import column_contributions
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> model = PostNonlinearRegressor().fit(X, 10 + 3 * X[:, 0] - X[:, 1])
    >>> column_contributions(model, [[1.0, 2.0]], as_frame=True).round().abs()
        x0   x1  interactions  baseline
    0  3.0  2.0           0.0      10.0
    """
    estimator, reached = unwrap(model, X)
    if not isinstance(fitted := fitted_model(estimator), OutcomeModel):
        raise TypeError(
            f"{type(estimator).__name__} predicts no outcome. Use PostNonlinearClassifier or "
            "PostNonlinearRegressor."
        )
    names = [*fitted.reader.schema.input_names, "interactions", "baseline"]
    outputs = output_names(estimator)
    terms = read_for_prediction(estimator, reached).map(
        partial(contributions, fitted), len(names) * len(outputs)
    )
    if len(outputs) == 1:
        return labelled(terms, names, X, as_frame)
    if as_frame:
        return labelled(terms, list(product(names, outputs)), X, as_frame)
    return terms.reshape(-1, len(names), len(outputs))
