"""This module defines the package's warnings, so each kind can be silenced or made an error.

The only other warning that the package gives is scikit-learn's ``ConvergenceWarning``.
"""

__all__ = ["DataWarning", "ExtrapolationWarning", "WeakFitWarning"]


class DataWarning(UserWarning):
    """This warning says that some cells, rows or columns were set aside or left out."""


class ExtrapolationWarning(UserWarning):
    """This warning says that some new rows are unlike the training rows.

    The results for those rows are less certain.
    """


class WeakFitWarning(UserWarning):
    """This warning says that held-out rows do not support a result, or an option cannot act."""
