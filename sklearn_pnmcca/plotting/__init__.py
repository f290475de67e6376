"""These Displays draw results in scikit-learn's style.

Matplotlib is imported only when one is drawn.
"""

from ._distortion import DistortionDisplay
from ._embedding import EmbeddingDisplay
from ._loadings import LoadingsDisplay
from ._residuals import ResidualDisplay
from ._scores import ScoresDisplay
from ._signature import SignatureDisplay
from ._significance import SignificanceDisplay
from ._variance import VarianceDisplay

__all__ = [
    "DistortionDisplay",
    "EmbeddingDisplay",
    "LoadingsDisplay",
    "ResidualDisplay",
    "ScoresDisplay",
    "SignatureDisplay",
    "SignificanceDisplay",
    "VarianceDisplay",
]
