"""The classifier and the regressor: the CCA of all views together with an outcome."""
