"""Tables of a fitted model: its loadings, and each cell's residual."""

from typing import Any

import numpy as np

from .._inputs import fitted_model
from .._io.frames import labelled
from .._supervised.inspected import unwrap_cca
from .._utils.wrappers import unwrap


def loadings_table(estimator: Any) -> dict[str, np.ndarray]:
    """Each column's loading and weight in each component, by name.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator of this package, a search over one, or a Pipeline that ends in one.

    Returns
    -------
    dict of ndarray
        Columns for a data frame: ``view``, ``column``, ``component``, ``loading`` and ``weight``.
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
    return {
        "view": np.repeat(model.view_names_, [n_components * len(each) for each in names]),
        "column": columns.repeat(n_components),
        "component": np.tile(np.arange(n_components), len(columns)),
        "loading": np.hstack(model.loadings_).T.ravel(),
        "weight": np.hstack(weights_by_view(model)).T.ravel(),
    }


def weights_by_view(model: Any) -> list[np.ndarray]:
    return getattr(model, "components_", None) or [model.x_weights_.T, model.y_weights_.T]


def column_residuals(estimator: Any, X: Any, y: Any = None, *, as_frame: bool = False) -> Any:
    """Each cell's departure from what the rest of its row predicts, in standard deviations.

    On rows like the training ones, each column has a mean near 0 and a deviation near 1. A sensor
    that drifts or sticks moves away from that, and those that resemble it move less, the other
    way. No other view is needed: give NaN for the instruments that have left.

    Parameters
    ----------
    estimator : estimator
        A fitted :class:`~sklearn_pnmcca.PostNonlinearCCA`, a search over one, or a Pipeline that
        ends in one.
    X : array-like of shape (n_samples, n_features)
        The columns that ``fit`` saw in ``X``.
    y : array-like of shape (n_samples, n_targets), default=None
        The second view if ``views=None`` and it is at hand; otherwise ignored.
    as_frame : bool, default=False
        Whether to return a data frame, with the index of the input and the columns' names.

    Returns
    -------
    ndarray of shape (n_samples, n_used)
        The columns are those of ``undistort``. Missing cells and outliers are NaN.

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
    model, reached, y = unwrap_cca(estimator, X, y)
    if not hasattr(model, "undistort"):
        raise TypeError(
            f"{type(model).__name__} has no model of single columns. Use PostNonlinearCCA."
        )
    fitted = fitted_model(model)
    residuals, names = fitted.reader.by_column(fitted.residuals, reached, y)
    return labelled(residuals, names, X, as_frame)
