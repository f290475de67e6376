"""This package predicts an outcome, which is numeric or a class, from all the views."""
