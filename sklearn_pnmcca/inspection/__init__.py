"""This package tests, bootstraps and tabulates the components of a model."""

from ._bootstrap import bootstrap_components
from ._significance import component_significance
from ._tables import column_contributions, column_residuals, components_table, loadings_table

__all__ = [
    "bootstrap_components",
    "column_contributions",
    "column_residuals",
    "component_significance",
    "components_table",
    "loadings_table",
]
