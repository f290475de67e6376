"""These functions generate multi-view data with its ground truth, or download real data."""

from ._digits import fetch_multiview_digits
from ._synthetic import make_post_nonlinear

__all__ = ["fetch_multiview_digits", "make_post_nonlinear"]
