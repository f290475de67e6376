"""This package implements GradKCCA, a kernel CCA that needs no kernel matrix.

Each component has one point u per view, and the score of a row x is the kernel k(x, u).
"""
