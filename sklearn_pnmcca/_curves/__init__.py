"""This package fits one curve per column, with either the spline or the ReLU network."""
