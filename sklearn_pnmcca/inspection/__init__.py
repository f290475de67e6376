"""Questions about a fitted model."""

from ._loadings import loadings_table
from ._significance import component_significance

__all__ = ["component_significance", "loadings_table"]
