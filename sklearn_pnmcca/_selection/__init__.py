"""This package compares models, and counts components, on held-out rows."""
