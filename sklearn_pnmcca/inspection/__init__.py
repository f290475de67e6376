"""Questions about a fitted model."""

from ._significance import component_significance

__all__ = ["component_significance"]
