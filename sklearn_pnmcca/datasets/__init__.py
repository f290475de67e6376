"""Data with several views: generated with its ground truth, or downloaded."""

from ._digits import fetch_multiview_digits
from ._synthetic import make_post_nonlinear

__all__ = ["fetch_multiview_digits", "make_post_nonlinear"]
