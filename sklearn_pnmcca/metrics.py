"""These metrics measure how well an embedding, a clustering or a learned curve fits the truth.

Two of them, `view_agreement` and `match_score`, need no truth and serve as scorers in a search.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from ._data.pairs import paired_rows
from ._io.rows import read_weights
from ._math.linalg import orthonormal_basis, unit_columns
from ._utils.wrappers import fitted_model, unwrap

__all__ = [
    "clustering_accuracy",
    "match_score",
    "nonlinearity_residual",
    "private_leakage",
    "subspace_distance",
    "view_agreement",
]


def _columns(**arrays: ArrayLike) -> list[np.ndarray]:
    """Check that the arrays are finite and of equal length, and return each as 2-D floats."""
    checked = [
        check_array(array, dtype=np.float64, ensure_2d=False, input_name=name)
        for name, array in arrays.items()
    ]
    check_consistent_length(*checked)
    return [array.reshape(len(array), -1) for array in checked]


def subspace_distance(
    truth: ArrayLike, estimate: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    r"""Return the sine of the largest angle from an estimated subspace to the true one.

    This is the measure of Lyu and Fu. After centring both, an orthonormal basis of `estimate` is
    regressed on `truth`, and the result is the spectral norm of the residuals.

    Parameters
    ----------
    truth : array-like of shape (n_samples, n_true)
        The true shared part.
    estimate : array-like of shape (n_samples, n_components)
        An embedding of the same rows.
    sample_weight : array-like of shape (n_samples,), default=None
        Each row's relative weight. A row of weight 0 is left out.

    Returns
    -------
    float
        The distance, from 0 (when `truth` spans every estimated direction) to 1. A rank-deficient
        estimate is at distance 1.

    Examples
    --------
    >>> from sklearn_pnmcca.metrics import subspace_distance
    >>> round(subspace_distance([1, 2, 3, 4], [1, 3, 2, 4]), 3)
    0.6
    """
    true, estimated = _columns(truth=truth, estimate=estimate)
    weights = read_weights(sample_weight, len(true))
    if weights is not None:
        true, estimated, weights = (each[weights > 0] for each in (true, estimated, weights))
    width = max(true.shape[1], estimated.shape[1])
    if len(true) <= width + 1:
        raise ValueError(
            f"Comparing subspaces of {width} dimension(s) needs at least {width + 2} rows, but "
            f"there are {len(true)}: on so few, any subspaces agree. Score on more rows."
        )
    true_basis, basis = orthonormal_basis(true, weights), orthonormal_basis(estimated, weights)
    if basis.shape[1] < estimated.shape[1]:
        return 1.0
    return min(float(np.linalg.norm(basis - true_basis @ (true_basis.T @ basis), 2)), 1.0)


def view_agreement(estimator: Any, X: Any, y: Any = None) -> float:
    """Score how well the views agree, for searches whose `y` holds labels.

    Pass it as ``scoring=view_agreement``.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator with ``views`` set, or a Pipeline that ends in one.
    X : array-like of shape (n_samples, n_features)
        The views, side by side.
    y : ignored
        Present so that a search can pass its labels.

    Returns
    -------
    float
        ``estimator.score(X)``.
    """
    return estimator.score(X)


def match_score(estimator: Any, X: Any, y: Any = None) -> float:
    """Return the probability that a row's true match in another view is nearer than a non-match.

    Pass it as ``scoring=match_score``. Unlike ``score``, it can compare models with different
    ``n_components``: a shared component raises it, and a noise component lowers it. Distances are
    Euclidean, between the embeddings of ``transform_views``. Each row is compared with up to 128
    non-matching rows, which are drawn with a fixed seed.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator of this package, a search over one, or a Pipeline that ends in one.
    X : array-like of shape (n_samples, n_features)
        The columns that ``fit`` saw in ``X``.
    y : array-like, default=None
        The second view if ``views=None``, or the outcome of a classifier or a regressor, which
        then serves as the second view. It is otherwise ignored, so it may hold labels.

    Returns
    -------
    float
        0.5 is chance and 1 is best. It is the mean over the pairs of views that share a component,
        each scored on the components that both take part in and the rows that have both views. It
        is 0.5 if there is no such pair.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import GradKCCA
    >>> from sklearn_pnmcca.metrics import match_score
    >>> X = np.random.default_rng(0).standard_normal((200, 3))
    >>> round(match_score(GradKCCA(kernel="linear").fit(X, X[:, 0]), X, X[:, 0]), 2)
    1.0
    """
    from ._selection.matching import match_ranks  # numba is slow to import

    model, X = unwrap(estimator, X)
    fitted, ranks = fitted_model(model), []
    if hasattr(model, "transform_views"):
        embeddings = model.transform_views(X, y, fill_value=np.nan)
    else:
        embeddings = fitted.embed_readjusted(fitted.load_for_testing(X, y))
    for (i, j), (first, second, _) in paired_rows(embeddings, 2).items():
        if not (both := fitted.takes_part[i] & fitted.takes_part[j]).any():
            continue
        first, second = first[:, both], second[:, both]
        # Sorting first makes the comparisons the same for any order of the rows.
        order = np.random.default_rng(0).permutation(np.lexsort([second[:, 0], first[:, 0]]))
        ranks.append(match_ranks(first[order].T.copy(), second[order].T.copy()).mean())
    return 1 - float(np.mean(ranks or 0.5))


def clustering_accuracy(labels: ArrayLike, clusters: ArrayLike) -> float:
    """Return the accuracy of a clustering under the best one-to-one matching with the labels.

    Parameters
    ----------
    labels, clusters : array-like of shape (n_samples,)
        Each row's true class, and its cluster.

    Returns
    -------
    float
        The share of rows whose cluster is matched with their class.

    Examples
    --------
    >>> from sklearn_pnmcca.metrics import clustering_accuracy
    >>> clustering_accuracy(["a", "a", "b", "b"], [1, 1, 1, 0])
    0.75
    """
    check_consistent_length(labels, clusters)
    counts = contingency_matrix(column_or_1d(labels), column_or_1d(clusters))
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum())


def private_leakage(embedding: ArrayLike, shared: ArrayLike, private: ArrayLike) -> float:
    r"""Measure how much of a view's private part is left in its embedding.

    This is :math:`\|\Omega\|_F` of Lyu and Fu's Theorem 2: the Frobenius norm of the coefficients
    of `private` in the least-squares fit of `embedding` on [1, `shared`, `private`].

    Parameters
    ----------
    embedding : array-like of shape (n_samples, n_components)
        One view's embedding.
    shared : array-like of shape (n_samples, n_shared)
        The true shared part.
    private : array-like of shape (n_samples, n_private)
        That view's true private part.

    Returns
    -------
    float
        The norm, which is 0 when the embedding does not depend on the private part.
    """
    target, *parts = _columns(embedding=embedding, shared=shared, private=private)
    design = np.hstack(parts)
    if len(design) <= design.shape[1]:
        raise ValueError(
            f"The fit needs at least {design.shape[1] + 1} rows, but there are {len(design)}."
        )
    coefficients = np.linalg.lstsq(design - design.mean(axis=0), target - target.mean(axis=0))[0]
    return float(np.linalg.norm(coefficients[parts[0].shape[1] :]))


def nonlinearity_residual(undistorted: ArrayLike, mixed: ArrayLike) -> np.ndarray:
    r"""Measure how far each learned column is from an affine function of the true one.

    A model sees :math:`g(z)`, a distortion of each true column :math:`z`, and learns a function
    :math:`f` to undo it. The result is called the undistorted column.

    Parameters
    ----------
    undistorted : array-like of shape (n_samples, n_features)
        The learned :math:`f(g(z))`.
    mixed : array-like of shape (n_samples, n_features)
        The columns :math:`z` before the distortions.

    Returns
    -------
    ndarray of shape (n_features,)
        :math:`\sqrt{1 - r^2}` per column: 0 means affine, and a constant column gives 1.
    """
    learned, true = map(unit_columns, _columns(undistorted=undistorted, mixed=mixed))
    if learned.shape != true.shape:
        raise ValueError(
            f"undistorted has {learned.shape[1]} columns, but mixed has {true.shape[1]}. "
            "Pass the same columns in both."
        )
    residual = np.linalg.norm(learned - true * (learned * true).sum(axis=0), axis=0)
    return np.where(learned.any(axis=0), residual.clip(max=1), 1.0)
