"""This module warns of overfitting and of unrelated views, as held-out rows reveal them."""

from collections.abc import Sequence

import numpy as np

from .._data.checks import is_wide
from .._data.marginals import MIN_COUNT
from .._io.views import capitalised
from .._utils.runtime import warn
from ..exceptions import WeakFitWarning
from .held_out import HeldOut

TEST = "inspection.component_significance"  # the function to which the warnings refer the user
FAR_BELOW = 0.3  # the drop from a training correlation to a held-out one that draws a warning


def warn_of_overfitting(
    training: np.ndarray, held_out: HeldOut | None, shape: tuple[int, int], is_counted: bool = False
) -> None:
    """Warn if the held-out correlations fall far below the `training` ones.

    Both sets of correlations are sorted, and any drop of more than `FAR_BELOW` draws the warning.
    `shape` is the table's (n_rows, n_columns). With fewer than `MIN_COUNT` held-out rows, a table
    with at least as many columns as rows is presumed to overfit. `is_counted` says that the number
    of components was chosen on the held-out rows, which changes the advice.
    """
    subject = "With {1} columns and only {0} rows, training correlations mean nothing".format(
        *shape
    )
    if held_out is None or sum(map(len, held_out.tests)) < MIN_COUNT:
        if is_wide(*shape):
            warn(
                f"{subject} here. Evaluate the fit on held-out rows, as {TEST} does.",
                WeakFitWarning,
            )
        return
    found = np.sort(held_out.correlations())[::-1]
    if (np.sort(training)[::-1] - found).max() > FAR_BELOW:
        conclusion = subject if is_wide(*shape) else "The latter overstate what they share"
        advice = f"Fit fewer components, raise shrinkage, or add rows; {TEST} says which are real."
        if is_counted:
            advice = "Report the held-out figures, which inspection.components_table gives."
        warn(
            f"The views agree far less on held-out rows (correlations {found.round(2)}) than on "
            f"the training rows ({training.round(2)}). {conclusion}. {advice}",
            WeakFitWarning,
        )


def warn_of_unrelated_views(takes_part: np.ndarray, labels: Sequence[str]) -> None:
    """Warn of each view that takes part in no component.

    `takes_part` is a mask, (n_views, n_components), and `labels` names the views.
    """
    for view in np.flatnonzero(~takes_part.any(axis=1)).tolist():
        warn(
            f"{capitalised(labels[view])} shows no agreement with the others on held-out rows in "
            "these components, and so takes no part in them. Its embedding is 0.",
            WeakFitWarning,
        )
