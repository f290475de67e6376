"""This package holds the PostNonlinearCCA estimator, the steps of its fit, and its model."""
