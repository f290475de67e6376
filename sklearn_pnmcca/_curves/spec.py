"""The parameters of one fit, resolved once against the table's columns."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch

from .._io.schema import Schema
from .._io.views import resolve_counts
from .._math.sharing import Sharing
from .callbacks import usable_callbacks

MAX_ITER, N_PRIVATE = 100, 20
TOLERANCES = {"spline": 1e-3, "relu": 0.02}
SPLINE_ONLY = ("cv", "covariates", "linear_columns", "n_nonzero", "interactions")


@dataclass(frozen=True)
class FitSpec:
    """None stands for "auto", where no comment says otherwise."""

    network: str
    n_views: int
    n_components: int | None
    hidden_size: int | None
    prior: str | None
    smoothing: float | None
    shrinkage: float | None
    is_linear: np.ndarray  # the columns whose curves stay straight
    n_nonzero: list[int] | None  # per view; None if every column may be used
    interactions: bool
    n_private: int | None  # None without the joint embedding
    may_discount: bool  # rows on which the views disagree grossly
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
    sharing: Sharing | None = None  # that of an earlier fit, which a refit keeps

    @property
    def needs_a_count(self) -> bool:
        """Whether held-out rows must tell which components are real, and which views share each."""
        is_open = self.n_components is None or self.n_views > 2 or self.interactions
        return is_open and self.sharing is None

    @property
    def untested_sharing(self) -> Sharing:
        """That of a fit which needs no count."""
        count = self.n_components or 1
        return self.sharing or Sharing(np.ones((2, count), dtype=bool), 0, count)

    @classmethod
    def of(cls, params: dict[str, Any], schema: Schema, X: Any) -> Self:
        for name in SPLINE_ONLY if params["network"] == "relu" else ():
            if params[name] is not None and params[name] is not False:
                raise ValueError(f"network='relu' takes no {name}. Leave it out, or use 'spline'.")
        counts = resolve_counts(params["n_nonzero"], schema.widths, schema.view_names)
        n_private = N_PRIVATE if params["n_private"] == "auto" else params["n_private"]
        is_named = schema.selects(params["linear_columns"], X, "linear_columns")
        resolved: dict[str, Any] = {
            "n_views": len(schema.views),
            "is_linear": is_named | (schema.indicated >= 0),  # two values leave nothing to bend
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
    try:
        device = torch.device(name)
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={name!r} is not available here ({str(error).splitlines()[0]}). "
            "Set device='cpu'."
        ) from error
    return device
