"""This package holds what every layer may use: saved state, size limits, threads and warnings."""
