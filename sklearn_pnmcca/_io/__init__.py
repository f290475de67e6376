"""This package reads the user's arrays and data frames as blocks of numeric rows.

It checks shapes, labels and types. It does not decide whether a value is an outlier.
"""
