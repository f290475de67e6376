"""This module converts a fitted PostNonlinearCCA to a torch module."""

import numpy as np
import torch
from torch import Tensor, nn

from .._curves.network import PostNonlinearModule, on_cpu_by_default
from .._curves.relu import fit as relu
from .._curves.spline import fit as spline
from .._curves.spline.curves import SplineCurves
from .._heads.components.projection import Interaction
from .._io.rows import Rows
from .model import Model


@on_cpu_by_default()
def to_module(model: Model) -> PostNonlinearModule:
    """Build a torch module that computes each view's embedding as the fitted model does."""
    projection = model.projection
    network = spline if isinstance(projection.curves, SplineCurves) else relu
    curves, weights = network.to_module(projection.curves), np.hstack(projection.components()).T
    terms = model.reader.cleaning.terms
    module = PostNonlinearModule(curves, projection.widths, torch.tensor(weights), terms)
    module.effects = torch.tensor(projection.curves.effects)
    module.offsets = torch.tensor(projection.view_mean / projection.view_scale)[:, None]
    for view, term in enumerate(projection.interactions):
        if term is not None:
            module.interactions[str(view)] = InteractionLayer(term, projection.view_scale[view])
    return module


class InteractionLayer(nn.Module):
    """Compute in torch the nonlinear term that is added to one view's linear embedding.

    The term is a weighted sum of kernel functions centred on fixed points, the landmarks. It is
    divided by `scale`, which standardises the view's embedding.
    """

    landmarks: Tensor

    def __init__(self, term: Interaction, scale: np.ndarray) -> None:
        super().__init__()
        self.columns, self.gamma = term.columns.tolist(), term.kernel.gamma
        self.effects = term.effects / scale
        self.register_buffer("landmarks", torch.tensor(term.kernel.landmarks))
        self.weights = nn.Parameter(torch.tensor(term.kernel.whitener / scale))

    def forward(self, view: Tensor, rows: Rows) -> Tensor:
        """Return the term for a view's transformed columns, less its mean and covariate effects.

        The kernel is the sum of two Gaussian kernels, with coefficients `gamma` and 4 * `gamma`.
        `rows` supplies only the covariates' design matrix.
        """
        columns, landmarks = view[:, self.columns], self.landmarks
        squares = columns.square().sum(1, keepdim=True) + landmarks.square().sum(1)
        broad = (self.gamma * (2 * columns @ landmarks.T - squares)).exp()
        effect = self.effects[0] if rows.basis is None else rows.basis @ self.effects
        return (broad + broad**4) @ self.weights - view.new_tensor(effect)
