"""This package holds the regression that predicts both an outcome and a view's columns."""
