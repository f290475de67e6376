"""This module generates post-nonlinear mixtures with a known shared part."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils import Bunch, check_random_state, check_scalar

Distortion = Callable[[np.ndarray], np.ndarray]

# These are the distortions in Table I of Lyu and Fu.
PAPER_DISTORTIONS: tuple[Distortion, ...] = (
    lambda z: 3 * expit(z) + 0.1 * z,
    lambda z: 5 * expit(z) + 0.2 * z,
    lambda z: 0.2 * np.exp(z),
    lambda z: -4 * expit(z) - 0.3 * z,
    lambda z: -3 * expit(z) - 0.2 * z,
    lambda z: 5 * np.tanh(z) + 0.2 * z,
    lambda z: 2 * np.tanh(z) + 0.1 * z,
    lambda z: 0.1 * z**3 + z,
    lambda z: -5 * np.tanh(z) - 0.4 * z,
    lambda z: -6 * np.tanh(z) - 0.3 * z,
)
# The views take turns to draw their private parts from these two normal distributions.
PRIVATE_MEAN_AND_DEVIATION = ((-0.5, 1.0), (0.8, 1.5))


def make_post_nonlinear(
    n_samples: int = 1000,
    *,
    n_views: int | None = None,
    n_features: int | Sequence[int] = 5,
    n_shared: int = 2,
    n_private: int | Sequence[int] | None = None,
    shared: str = "polynomial",
    mixing: str | Sequence[np.ndarray] = "random",
    distortions: str | Sequence[Distortion] = "paper",
    noise: float = 0.0,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Generate views ``x = g(A [s; c] + noise)``; by default, the task of Lyu and Fu.

    The latent variables ``s`` are shared by all views, and ``c`` are private to one. The matrix
    ``A`` mixes them, and ``g`` distorts each column. For test rows with the same mixing, generate
    more rows and split them.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    n_views : int, default=None
        The number of views: the length of `n_features` if that is a list, and else 2.
    n_features : int or list of int, default=5
        The width of each view.
    n_shared : int, default=2
        The dimension of the shared part ``s``.
    n_private : int or list of int, default=None
        The dimension of each view's private part ``c``; by default, its width less `n_shared`.
        The views take turns to draw it from N(-0.5, 1) and N(0.8, 1.5²).
    shared : {"polynomial", "uniform", "normal"}, default="polynomial"
        ``s = (t, t², ...)`` with ``t`` uniform on (-1, 1), or independent dimensions.
    mixing : {"random", "reference"} or list of ndarray, default="random"
        Each view's ``A``, of shape (width, n_shared + n_private): standard normal, the fixed
        pair that this package's benchmarks use (default sizes only), or your own.
    distortions : {"paper", "linear"} or list of callable, default="paper"
        The functions ``g``, assigned to the columns in turn and repeated as needed: the ten of
        Lyu and Fu, the identity, or your own.
    noise : float, default=0.0
        The standard deviation of normal noise added before the distortions.
    random_state : int, RandomState instance or None, default=None
        The seed.

    Returns
    -------
    Bunch
        ``data`` (the views side by side), ``views`` (their widths), ``shared``, ``private`` and
        ``mixing`` (lists, per view), and ``mixed`` (``data`` before the distortions).

    Examples
    --------
    >>> from sklearn_pnmcca.datasets import make_post_nonlinear
    >>> task = make_post_nonlinear(100, n_features=[5, 6, 7], random_state=0)
    >>> task.data.shape, task.views, task.shared.shape
    ((100, 18), [5, 6, 7], (100, 2))
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    check_scalar(n_shared, "n_shared", Integral, min_val=1)
    check_scalar(noise, "noise", Real, min_val=0)
    if n_views is None:
        n_views = np.size(n_features) if np.ndim(n_features) else 2
    check_scalar(n_views, "n_views", Integral, min_val=2)
    widths = _per_view(n_features, n_views, "n_features", lowest=1)
    if n_private is None:
        n_private = [max(width - n_shared, 0) for width in widths]
    private_sizes = _per_view(n_private, n_views, "n_private", lowest=0)

    rng = check_random_state(random_state)
    shapes = [(width, n_shared + size) for width, size in zip(widths, private_sizes, strict=True)]
    matrices = _mixing_matrices(mixing, shapes, rng)
    shared_part = _shared_part(shared, n_samples, n_shared, rng)
    private = [
        rng.normal(mean, deviation, (n_samples, size))
        for size, (mean, deviation) in zip(private_sizes, cycle(PRIVATE_MEAN_AND_DEVIATION))
    ]
    mixed = np.hstack(
        [np.hstack([shared_part, own]) @ A.T for own, A in zip(private, matrices, strict=True)]
    )
    if noise:
        mixed += rng.normal(0, noise, mixed.shape)
    functions = islice(cycle(_distortions(distortions)), mixed.shape[1])
    data = np.column_stack([g(z) for g, z in zip(functions, mixed.T, strict=True)])
    return Bunch(
        data=data, views=widths, shared=shared_part, private=private, mixing=matrices, mixed=mixed
    )


def _per_view(value: Any, n_views: int, name: str, lowest: int) -> list[int]:
    """Check an integer parameter that is given once or per view, and return one value per view."""
    values = list(value) if np.ndim(value) else [value] * n_views
    if len(values) != n_views:
        raise ValueError(f"{name} has {len(values)} entries, but there are {n_views} views.")
    return [int(check_scalar(each, name, Integral, min_val=lowest)) for each in values]


def _mixing_matrices(
    mixing: str | Sequence[np.ndarray], shapes: list[tuple[int, int]], rng: np.random.RandomState
) -> list[np.ndarray]:
    """Return each view's matrix A as `mixing` asks, and check that they have these `shapes`."""
    if not isinstance(mixing, str):
        matrices = [np.array(matrix, dtype=float) for matrix in mixing]
    elif mixing == "random":
        matrices = [rng.standard_normal(shape) for shape in shapes]
    elif mixing == "reference":
        first, second = np.random.RandomState(7).standard_normal((2, 5, 5))
        matrices = [first * np.array([1, 2, 1, 2, 1])[:, None], second]
    else:
        raise ValueError(f"mixing must be 'random', 'reference' or matrices; got {mixing!r}.")
    if (given := [matrix.shape for matrix in matrices]) != shapes:
        raise ValueError(f"The mixing matrices have shapes {given}, but the sizes need {shapes}.")
    return matrices


def _shared_part(kind: str, n_samples: int, size: int, rng: np.random.RandomState) -> np.ndarray:
    """Draw the latent variables that all views share, with shape (n_samples, size)."""
    if kind == "polynomial":
        return rng.uniform(-1, 1, (n_samples, 1)) ** np.arange(1, size + 1)
    if kind == "uniform":
        return rng.uniform(-1, 1, (n_samples, size))
    if kind == "normal":
        return rng.standard_normal((n_samples, size))
    raise ValueError(f"shared must be 'polynomial', 'uniform' or 'normal'; got {kind!r}.")


def _distortions(distortions: str | Sequence[Distortion]) -> Sequence[Distortion]:
    """Return the functions that the `distortions` parameter names or lists."""
    if not isinstance(distortions, str) and len(distortions):
        return distortions
    if distortions == "paper":
        return PAPER_DISTORTIONS
    if distortions == "linear":
        return [np.positive]
    raise ValueError(f"distortions must be 'paper', 'linear' or functions; got {distortions!r}.")
