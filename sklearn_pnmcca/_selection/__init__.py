"""Comparing models, and counting components, on held-out rows."""
