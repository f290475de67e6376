"""A model's loadings and weights as one long table."""

from typing import Any

import numpy as np

from .._wrappers import unwrap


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
