"""MOFA, through mofapy2."""

import io
from contextlib import redirect_stdout

import numpy as np
from mofapy2.run.entry_point import entry_point
from sklearn.utils import Bunch


def mofa(views, n_factors):
    """Its factors' scores, and the variance that each explains, (n_factors, n_views)."""
    with redirect_stdout(io.StringIO()):
        run = entry_point()
        run.set_data_options(scale_views=True)
        run.set_data_matrix([[view] for view in views], likelihoods=["gaussian"] * len(views))
        run.set_model_options(factors=n_factors)
        run.set_train_options(seed=0, quiet=True)  # which converges in its "fast" mode
        run.build()
        run.run()
    explained = np.transpose(run.model.calculate_variance_explained()[0])
    return Bunch(scores=run.model.nodes["Z"].getExpectation(), explained=explained)
