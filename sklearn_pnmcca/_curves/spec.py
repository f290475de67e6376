"""This module resolves the parameters of one fit, once, against the table's columns."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch

from .._io.schema import Schema
from .._io.views import resolve_n_nonzero
from .._math.sharing import Sharing
from .callbacks import usable_callbacks

MAX_ITER, N_PRIVATE = 100, 20  # the defaults of max_iter and n_private
TOLERANCES = {"spline": 1e-3, "relu": 0.02}  # each network's default tol
SPLINE_ONLY = ("cv", "covariates", "linear_columns", "n_nonzero", "interactions")


@dataclass(frozen=True)
class FitSpec:
    """Hold the estimator's parameters for one fit, checked and with their defaults filled in.

    A field that is None stands for "auto", unless its comment says otherwise.
    """

    network: str
    n_views: int
    n_components: int | None
    hidden_size: int | None  # basis functions per spline, or hidden units per ReLU layer
    prior: str | None
    smoothing: float | None
    shrinkage: float | None
    is_linear: np.ndarray  # the columns whose curves stay straight
    n_nonzero: list[int] | None  # per view, the columns that a component may use; None for all
    interactions: bool
    n_private: int | None  # None without the joint embedding
    may_discount: bool  # whether to downweight rows on which the views disagree grossly
    n_hidden_layers: int
    learning_rate: float
    batch_size: int
    inner_iter: int
    reconstruction_weight: float
    max_iter: int
    tol: float
    callbacks: list[Any]
    device: torch.device
    memory_limit: float
    random_state: Any
    verbose: int
    sharing: Sharing | None = None  # an earlier fit's components and their views, kept in a refit

    @property
    def needs_a_count(self) -> bool:
        """Say whether held-out rows must test which components are real, and for which views.

        They must if `n_components` is "auto", if there are over two views, or if there are
        interactions. A refit that keeps an earlier fit's components never tests them.
        """
        is_open = self.n_components is None or self.n_views > 2 or self.interactions
        return is_open and self.sharing is None

    @property
    def untested_sharing(self) -> Sharing:
        """Return the components and their views for a fit that does not test them.

        They are those of the earlier fit if there is one. Otherwise there are two views, and both
        take part in every component.
        """
        count = self.n_components or 1
        return self.sharing or Sharing(np.ones((2, count), dtype=bool), 0, count)

    @classmethod
    def of(cls, params: dict[str, Any], schema: Schema, X: Any) -> Self:
        """Check the estimator's parameters against the table, and fill in their defaults."""
        for name in SPLINE_ONLY if params["network"] == "relu" else ():
            if params[name] is not None and params[name] is not False:
                raise ValueError(f"network='relu' takes no {name}. Leave it out, or use 'spline'.")
        counts = resolve_n_nonzero(params["n_nonzero"], schema.widths, schema.view_names)
        n_private = N_PRIVATE if params["n_private"] == "auto" else params["n_private"]
        is_named = schema.selects(params["linear_columns"], X, "linear_columns")
        resolved: dict[str, Any] = {
            "n_views": len(schema.views),
            # An indicator column has two values, so any curve of it is equivalent to a line.
            "is_linear": is_named | (schema.indicated >= 0),
            "n_nonzero": None if counts == schema.widths else counts,
            "n_private": n_private if params["embedding"] == "joint" else None,
            "may_discount": params["outliers"] == "auto",
            "max_iter": params["max_iter"] or MAX_ITER,
            "tol": TOLERANCES[params["network"]] if params["tol"] is None else params["tol"],
            "callbacks": usable_callbacks(params["callbacks"] or []),
            "device": _device(params["device"]),
            "sharing": None,
        }
        for name in {each.name for each in fields(cls)} - resolved.keys():
            resolved[name] = None if params[name] == "auto" else params[name]
        return cls(**resolved)


def _device(name: str | torch.device) -> torch.device:
    """Return the named torch device, or raise a ValueError if it cannot compute in float64."""
    try:
        device = torch.device(name)
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={name!r} is not available here ({str(error).splitlines()[0]}). "
            "Set device='cpu'."
        ) from error
    return device
