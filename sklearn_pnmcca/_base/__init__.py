"""This package holds the base estimators, which turn the arguments of `fit` into a training set."""
