"""This package holds the numerical methods, which work on plain arrays."""
