"""Fitting a curve per column, by either network."""
