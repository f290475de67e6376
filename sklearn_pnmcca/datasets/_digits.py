"""This module downloads the three views of the UCI Multiple Features digits used by Lyu and Fu."""

from os import PathLike

import numpy as np
from sklearn.datasets import fetch_openml
from sklearn.utils import Bunch

from .._io.stacking import stack_views

OPENML_IDS = {"fourier": 14, "karhunen_loeve": 16, "zernike": 22}


def fetch_multiview_digits(
    *,
    data_home: str | PathLike | None = None,
    cache: bool = True,
    n_retries: int = 3,
    delay: float = 1.0,
) -> Bunch:
    """Download 2000 handwritten digits, each described in three ways.

    The views are 76 Fourier coefficients, 64 Karhunen-Loève coefficients and 47 Zernike moments
    (Duin, UCI Multiple Features, doi:10.24432/C5HC70, CC BY 4.0). Rows are sorted by class.

    Parameters
    ----------
    data_home : str or path-like, default=None
        The cache folder; scikit-learn's by default.
    cache : bool, default=True
        Whether to keep the downloads.
    n_retries : int, default=3
        How many times to try again after a network error.
    delay : float, default=1.0
        Seconds between tries.

    Returns
    -------
    Bunch
        ``data`` of shape (2000, 187), ``views`` (the widths), ``view_names``, and ``target``
        (the digit, 0 to 9).
    """
    parts = [
        fetch_openml(
            data_id=data_id,
            data_home=data_home,
            cache=cache,
            n_retries=n_retries,
            delay=delay,
            as_frame=False,
            parser="liac-arff",  # the default parser needs pandas
        )
        for data_id in OPENML_IDS.values()
    ]
    if any(not np.array_equal(part.target, parts[0].target) for part in parts):
        raise ValueError(
            "The downloaded views list their classes in different orders, so their rows do not "
            "line up. Clear the cache with sklearn.datasets.clear_data_home and try again."
        )
    data, views = stack_views([part.data for part in parts])
    # OpenML numbers the classes from 1.
    target = np.unique(parts[0].target.astype(int), return_inverse=True)[1]
    return Bunch(data=data, views=views, view_names=list(OPENML_IDS), target=target)
