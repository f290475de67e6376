"""This package fits monotone cubic splines to the columns, with a second-order solver."""
