"""This module defines what both networks share: the choice of settings, and the torch module.

The two networks are the spline and the ReLU network. Each fits one curve f per column, and f(x) is
called the undistorted column.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._data.covariates import Terms, with_basis
from .._io.rows import Rows
from .._math.sharing import Sharing
from .._selection.held_out import HeldOut
from .curves import Fold
from .reweighting import Reweighting


@contextmanager
def on_cpu_by_default() -> Iterator[None]:
    """Make the CPU torch's default device within the context.

    This is done only if `torch.set_default_device` has set another device, because having any
    default slows every torch call.
    """
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        yield


@dataclass(kw_only=True)
class Choice:
    """Hold the settings, components and row weights that are chosen before the final training.

    If they were cross-validated, it also holds the scores, held-out embeddings and folds.
    """

    sharing: Sharing  # the components, and the views that take part in each
    ridge: float  # the ridge penalty on the views' linear maps B
    reweighting: Reweighting
    reported: dict[str, Any]  # the chosen settings, under the names of the estimator's parameters
    cv_results: dict[str, Any] | None = None
    held_out: HeldOut | None = None
    folds: Sequence[Fold] = ()


class PostNonlinearModule(nn.Module):
    """This torch module applies a function to each column, and then a linear map to each view.

    It maps complete rows to the views' embeddings, of shape (n_views, n_rows, n_components). A row
    has the used columns in view order, and then any covariates. A categorical covariate is given as
    the number of its level.
    """

    effects: Tensor  # the coefficients of the undistorted columns on the covariates' design matrix
    offsets: Tensor  # the constants that are subtracted from the embeddings
    takes_part: Tensor  # (n_views, 1, n_components)

    def __init__(
        self, curves: nn.Module, widths: Sequence[int], weights: Tensor, terms: Terms
    ) -> None:
        """Build the module from a layer that applies the curves, and the views' linear maps.

        `widths` gives each view's number of columns, `weights` stacks the maps as
        (n_columns, n_components), and `terms` describes the covariates.
        """
        super().__init__()
        self.curves, self.widths, self.terms = curves, list(widths), terms
        self.weights = nn.Parameter(weights)
        self.interactions = nn.ModuleDict()  # by view
        self.register_buffer("effects", weights.new_zeros(0, len(weights)), persistent=False)
        self.register_buffer("offsets", weights.new_zeros(1, 1, 1), persistent=False)
        self.register_buffer("takes_part", weights.new_ones(len(widths), 1, 1), persistent=False)

    def split(self, X: Tensor) -> tuple[Tensor, Rows]:
        """Return the undistorted columns of X, and rows with its covariates' design matrix."""
        if X.shape[1] != len(self.weights) + len(self.terms):
            raise ValueError(
                f"The module takes the views' {len(self.weights)} columns and then "
                f"{len(self.terms)} covariate(s), but X has {X.shape[1]} columns."
            )
        cells, known = X.tensor_split([len(self.weights)], dim=1)
        rows = Rows.of(np.empty((len(X), 0)))
        if self.terms:
            rows = rows._replace(covariates=known.detach().cpu().double().numpy())
        return self.curves(cells), with_basis(self.terms, rows)

    def project(self, undistorted: Tensor) -> Tensor:
        """Return the views' embeddings of the undistorted columns, without any interactions."""
        views = zip(undistorted.split(self.widths, 1), self.weights.split(self.widths), strict=True)
        return torch.stack([columns @ weights for columns, weights in views]) - self.offsets

    def forward(self, X: Tensor) -> Tensor:
        """Return the views' embeddings of X, with any interactions, less covariate effects."""
        undistorted, rows = self.split(X)
        if len(self.effects) and self.terms:
            effect = rows.basis @ self.effects.cpu().numpy()
            undistorted = undistorted - undistorted.new_tensor(effect)
        embeddings, views = list(self.project(undistorted)), undistorted.split(self.widths, 1)
        for name, layer in self.interactions.items():
            embeddings[int(name)] = embeddings[int(name)] + layer(views[int(name)], rows)
        return torch.stack(embeddings)
