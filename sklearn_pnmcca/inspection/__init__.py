"""Questions about a fitted model."""

from ._bootstrap import bootstrap_components
from ._loadings import loadings_table
from ._residuals import column_residuals
from ._significance import component_significance

__all__ = ["bootstrap_components", "column_residuals", "component_significance", "loadings_table"]
