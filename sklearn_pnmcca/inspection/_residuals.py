"""Which cells disagree with the rest of their row."""

from typing import Any

from .._inputs import fitted_model
from .._io.frames import labelled
from .._wrappers import unwrap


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
    model, reached = unwrap(estimator, X)
    if not hasattr(model, "undistort"):
        raise TypeError(
            f"{type(model).__name__} has no model of single columns. Use PostNonlinearCCA."
        )
    fitted = fitted_model(model)
    residuals, names = fitted.reader.by_column(fitted.projection.residuals, reached, y)
    return labelled(residuals, names, X, as_frame)
