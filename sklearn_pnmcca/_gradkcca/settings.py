"""This module validates the parameters that GradKCCA takes per view, and builds views from them.

A view's point is the u in its kernel k(x, u).
"""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints

from .domains import make_domain
from .kernels import make_kernel
from .objective import View

MAX_DEGREE = 20  # higher powers of a standardised row can overflow
PER_VIEW_CONSTRAINTS: dict[str, list] = {
    "kernel": [StrOptions({"linear", "poly", "rbf", "auto"})],
    "degree": [None, Interval(Integral, 1, MAX_DEGREE, closed="both")],
    "coef0": [None, Interval(Real, 0, None, closed="left")],
    "gamma": [None, Interval(Real, 0, None, closed="neither")],
    "shrinkage": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
    "norm": [StrOptions({"l1", "l2"})],
    "radius": [None, Interval(Real, 0, None, closed="neither")],
    "n_nonzero": [None, Interval(Integral, 1, None, closed="left")],
}


class Settings(NamedTuple):
    """Hold one view's kernel, shrinkage, and constraints on its point."""

    kernel: str
    degree: int
    coef0: float
    gamma: float | None
    shrinkage: Any
    norm: str
    radius: float | None
    n_nonzero: int | None

    @property
    def has_automatic_setting(self) -> bool:
        """Return whether the kernel or the shrinkage is left to cross-validation."""
        return "auto" in (self.kernel, self.shrinkage)

    def kernel_arguments(self, width: int) -> dict[str, Any]:
        """Return the arguments of `make_kernel`, as plain values that a fitted model can save.

        `width` is the view's number of columns, and `gamma` defaults to one over it.
        """
        return {
            "kernel": str(self.kernel),
            "degree": 1 if self.kernel == "linear" else int(self.degree),
            "coef0": float(self.coef0),
            "gamma": float(self.gamma or 1 / width),
        }

    def view(self, rows: np.ndarray, weights: np.ndarray | None = None) -> View:
        """Build the `View` of these standardised rows, with this kernel and these constraints."""
        kernel = make_kernel(**self.kernel_arguments(rows.shape[1]))
        domain = make_domain(kernel, rows.shape[1], self.norm, self.radius, self.n_nonzero)
        return View(rows, kernel, domain, weights, float(self.shrinkage))


Pair = tuple[Settings, ...]  # the settings of both views


def kernels_used(pair: Pair, widths: Sequence[int]) -> dict[str, tuple]:
    """Return the estimator parameters that reproduce these kernels and shrinkages.

    Each is a tuple with one value per view.
    """
    views = [
        each.kernel_arguments(width) | {"shrinkage": float(each.shrinkage)}
        for each, width in zip(pair, widths, strict=True)
    ]
    return {name: tuple(view[name] for view in views) for name in views[0]}


def settings_by_view(params: dict[str, Any]) -> Pair:
    """Return each view's settings, from estimator parameters that are one value or a pair."""
    pairs = []
    for name, constraints in PER_VIEW_CONSTRAINTS.items():
        given = params[name]
        if not isinstance(given, list | tuple | np.ndarray):
            pairs.append([given] * 2)
            continue
        if np.asarray(given, dtype=object).shape != (2,):
            raise ValueError(
                f"{name}={given!r} is not a pair. Give one value for both views, or one for "
                "each of the two."
            )
        for value in given:
            validate_parameter_constraints({name: constraints}, {name: value}, "GradKCCA")
        pairs.append(list(given))
    return tuple(_completed(Settings._make(each)) for each in zip(*pairs, strict=True))


def _completed(given: Settings) -> Settings:
    """Fill in the default degree and constant, and any kernel that a parameter implies.

    With `kernel="auto"`, a given `degree` or `coef0` implies "poly", and failing those, a given
    `gamma` implies "rbf".
    """
    kernel = given.kernel
    if kernel == "auto" and (given.degree, given.coef0) != (None, None):
        kernel = "poly"
    elif kernel == "auto" and given.gamma is not None:
        kernel = "rbf"
    coef0 = 1.0 if given.coef0 is None else given.coef0
    return given._replace(kernel=kernel, degree=given.degree or 2, coef0=coef0)
