"""The base classes of the estimators, which turn the arguments of `fit` into a training set."""
