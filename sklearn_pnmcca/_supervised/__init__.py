"""This package holds the classifier and the regressor, which predict an outcome from the views."""
