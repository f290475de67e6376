"""The rows that a predictor learns from, and which of them it holds out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._data.marginals import Marginal
from ..._data.normal_scores import NormalScores
from ..._data.splits import Splitter
from ..._data.summary import DataSummary
from ..._io.rows import Rows
from ..network import Fold


class Evidence(NamedTuple):
    rows: Rows
    marginals: Sequence[Marginal]
    table: NormalScores
    folds: Sequence[Fold]
    later_spans: Sequence[Fold]  # of a series, whose errors are those of these; else none
    sides: np.ndarray  # of each row: what one side chooses is judged on the other


def gather_evidence(
    summary: DataSummary, rows: Rows, splitter: Splitter, folds: Sequence[Fold]
) -> Evidence:
    """`folds` are those of `rows` on which the network trained curves, if it did."""
    folds = folds or list(map(Fold, splitter.for_errors(rows)))
    spans = [
        Fold(span, fold.curves)
        for span in splitter.later_spans(rows)
        for fold in folds
        if span.test[0] in fold.split.test
    ]
    sides = splitter.halves(rows)
    return Evidence(rows, summary.marginals, summary.normal_scores, folds, spans, sides)
