"""Monotone cubic curves, fitted by a second-order solver."""
