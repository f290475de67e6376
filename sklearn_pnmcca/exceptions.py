"""The classes of this package's warnings, by which one kind can be silenced or made an error.

The only other warning that the package gives is scikit-learn's ``ConvergenceWarning``.
"""

__all__ = ["DataWarning", "ExtrapolationWarning", "WeakFitWarning"]


class DataWarning(UserWarning):
    """Some cells, rows or columns were set aside or left out."""


class ExtrapolationWarning(UserWarning):
    """Some new rows are unlike the training rows, so the results for them are less certain."""


class WeakFitWarning(UserWarning):
    """Held-out rows do not support a result, or an option cannot act."""
