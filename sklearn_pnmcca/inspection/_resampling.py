"""This module prepares the user's rows for the permutation test and the bootstrap.

It finds the clusters, splits them into training and held-out rows, and fits a clone of the
estimator. A "cluster" is a set of dependent rows that must stay together: one of the user's groups,
or the copies of one row. In a time series, a "block" is a run of consecutive clusters.
"""

from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline

from .._base.refits import Refits
from .._data.clusters import first_copies_of, merged_by_copies
from .._data.series import ENOUGH_COLUMNS, block_size_of
from .._io.alignment import check_lengths_match
from .._io.containers import as_columns, is_lazy, n_columns
from .._io.frames import in_memory
from .._io.reading import read_numbers
from .._io.rows import read_groups
from .._io.views import resolve_covariates, resolve_views
from .._supervised.base import Supervised
from .._utils.runtime import silenced
from .._utils.wrappers import fitted_model, has_earlier_steps, innermost, is_frozen
from ._access import columns_read, y_is_view

# A fit may have chosen these settings itself, and its refits keep them.
CHOSEN = (
    "n_components",
    "block_size",
    "hidden_size",
    "prior",
    "smoothing",
    "shrinkage",
    "kernel",
    "degree",
    "gamma",
)
ROUNDING_ERROR = 1e-7  # the tolerance within which rows are recognised as a model's training rows
MIN_TEST_CLUSTERS = 4  # fewer have under 20 permutations, so that no p-value can reach 0.05
ROWS_READ = 20_000  # the most rows that are read at once to detect a time series


def check_rows(
    estimator: Any, X: Any, y: Any, groups: Any, sample_weight: Any, block_size: int | str
) -> list[Any]:
    """Return X, y, the groups and the row weights in a form from which rows can be taken.

    Their lengths are compared here, because taking rows would hide a mismatch.
    """
    if groups is not None and block_size not in ("auto", 1):
        raise ValueError("Give groups (for repeated measures) or block_size (for time), not both.")
    names = ["X", "y", "groups", "sample_weight"]
    X, y, groups, sample_weight = in_memory(X=X, y=y, groups=groups, sample_weight=sample_weight)
    if not has_earlier_steps(estimator) or is_lazy(X) or issparse(X):
        X = _with_known_rows(as_columns(X, "X"))
    elif isinstance(X, list | tuple):  # only the first step says what X may be, such as texts
        table = _as_table(X)
        X = np.fromiter(X, object) if table is None or np.ndim(X) == 1 else table
    if y is not None:
        is_view = y_is_view(innermost(estimator)) or issparse(y)
        y = _with_known_rows(as_columns(y, "y", allow_1d=True)) if is_view else np.asarray(y)
    tables = [X, y, *(a if a is None else np.asarray(a) for a in (groups, sample_weight))]
    given = {name: table for name, table in zip(names, tables, strict=True) if table is not None}
    check_lengths_match(list(given.values()), list(given))
    return tables


def _as_table(X: Any) -> Any:
    """Return X as columns, or None if it is not a table, as with images or lists of words."""
    try:
        return as_columns(X, "X", allow_1d=True)
    except (TypeError, ValueError):
        return None


def _with_known_rows(table: Any) -> Any:
    """Return the table with a known number of rows, which a lazy one may lack."""
    if not is_lazy(table):
        return table
    from .._io.lazy import with_known_rows

    return with_known_rows(table)


def are_training_rows(
    model: Any, X: Any, y: Any, weights: Any, tolerance: float = ROUNDING_ERROR
) -> bool:
    """Say whether these are the rows on which the model was fitted.

    A model does not store its rows. A CCA is therefore compared by its training correlations, and a
    classifier or regressor by the marginal distributions of its columns. There, the number of rows
    must match, and so must the distributions of at least half of the columns, within `tolerance`
    times a column's range.
    """
    try:
        with silenced():
            if not isinstance(model, Supervised):
                found = model.correlations(X, y, sample_weight=weights)
                return np.allclose(found, model.correlations_, rtol=0, atol=tolerance)
            if X.shape[0] < model.n_samples_used_:
                return False
            fresh, is_read = clone(model).set_params(cv=None), columns_read(model)
            schema = fitted_model(model).reader.schema
            if (narrow := schema.narrowed_to(X)) is not schema:
                fresh.set_params(views=narrow.views, covariates=narrow.covariates, n_nonzero=None)
                is_read = is_read[is_read]
            summary = Refits(fresh, X, y, weights, None).data.summary
    except ValueError:  # rows that the model refuses cannot be its training rows
        return False
    known = fitted_model(model).reader.cleaning.detector.table
    if summary.n_rows_used != model.n_samples_used_ or len(summary.marginals) != len(is_read):
        return False
    if (found := summary.normal_scores.take(is_read)).values.shape != known.values.shape:
        return False
    is_same = np.abs(found.values - known.values) <= tolerance * np.ptp(
        known.values, axis=1, keepdims=True
    )
    return (is_same & np.isclose(found.scores, known.scores)).all(axis=1).mean() >= 1 / 2


def chosen_settings(model: Any) -> dict[str, Any]:
    """Return the parameters with which a refit reuses the settings that this fit chose.

    For a classifier or a regressor, that is only the block size.
    """
    if isinstance(model, Supervised):
        return {"block_size": model.block_size_}
    chosen = {
        name: each for name in CHOSEN if (each := getattr(model, f"{name}_", None)) is not None
    }
    if hasattr(model, "undistort") and not model.interaction_share_.any():
        chosen["interactions"] = False
    # Once the spline's settings are fixed, folds are only needed to down-weight rows.
    if getattr(model, "network", None) == "spline":
        chosen["cv"] = None if model.n_samples_discounted_ else []
    return chosen


def fit_clone(
    estimator: Any,
    X: Any,
    y: Any,
    groups: Any,
    weights: Any,
    block_size: int | str,
    rng: np.random.Generator,
    verbose: int,
    chosen: dict[str, Any] | None = None,
) -> Any:
    """Return a fitted clone of the estimator, with the settings in `chosen` fixed.

    The clone gets a seed from `rng` if it has none. `block_size` applies only if the estimator's
    own is "auto", and `chosen` overrides both.
    """
    fresh = clone(estimator)
    model, seed = innermost(fresh), int(rng.integers(2**31 - 1))
    settings = model.get_params()
    model.set_params(
        block_size=block_size if settings["block_size"] == "auto" else settings["block_size"],
        verbose=verbose or settings["verbose"],
    )
    model.set_params(**chosen or {})
    if settings.get("random_state", 0) is None:
        model.set_params(random_state=seed)
    given = {"groups": groups, "sample_weight": weights}
    if not (given := {name: each for name, each in given.items() if each is not None}):
        return fresh.fit(X, y)
    # Only metadata routing passes groups and weights through any nesting of searches and Pipelines.
    with config_context(enable_metadata_routing=True):
        for step in fresh, *fresh.get_params().values():
            _set_routing_requests(step, given)
        model.set_fit_request(**dict.fromkeys(given, True))
        return fresh.fit(X, y, **given)


def _set_routing_requests(step: Any, names: Collection[str]) -> None:
    """Set a step's metadata requests so that routing `names` past it raises no error.

    A step declines whatever it has not been told to take, and Pipelines and scorers take weights.
    """
    if isinstance(step, Pipeline) and hasattr(step, "set_score_request"):
        step.set_score_request(sample_weight=True)  # scikit-learn 1.6 needs this request too
    if getattr(step, "scoring", None) and "sample_weight" in names:
        step.scoring = _weighted_scorers(step.scoring)
    if hasattr(step, "set_fit_request") and isinstance(step, BaseEstimator):
        requests = getattr(getattr(step.get_metadata_routing(), "fit", None), "requests", {})
        step.set_fit_request(**{name: False for name in names if requests.get(name, 0) is None})


def _weighted_scorers(scoring: Any) -> Any:
    """Return a search's scorers set to take the weights, as they do without routing."""
    if isinstance(scoring, dict | list | tuple | set):
        named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
        return {name: _weighted_scorers(each) for name, each in named.items()}
    scorer = get_scorer(scoring)
    return (
        scorer.set_score_request(sample_weight=True)
        if hasattr(scorer, "set_score_request")
        else scorer
    )


class Clusters(NamedTuple):
    """Hold the cluster number of each row that has a positive weight.

    `rows` are the positions of those rows. Without groups, `numbers` rise with time.
    """

    rows: np.ndarray
    numbers: np.ndarray  # from 0 up, and shared within a group and among copies
    block_size: int  # how many consecutive numbers form a block; 1 outside a series


def find_clusters(
    estimator: Any, X: Any, y: Any, groups: Any, weights: np.ndarray | None, block_size: int | str
) -> Clusters:
    """Find the clusters as `fit` does, but in the columns before any Pipeline transforms them.

    With `groups` there are no blocks. Otherwise the block size is `block_size`, or the estimator's
    if that is "auto". If both are "auto", it is estimated from the autocorrelation.
    """
    rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
    views = _views(estimator, X, y)
    columns = (each[rows] for table, own in views for each in read_numbers(table, own, True))
    original = first_copies_of(chain([0 * rows], columns))
    if (given := read_groups(groups, X.shape[0])) is not None:
        return Clusters(rows, merged_by_copies(given[rows], original), 1)
    first, numbers = np.unique(original, return_inverse=True)
    size = innermost(estimator).block_size if block_size == "auto" else block_size
    if size == "auto":
        outcome = y if isinstance(innermost(estimator), Supervised) else None
        size = _block_size(views, outcome, rows[first])
    return Clusters(rows, numbers, int(size))


def _views(estimator: Any, X: Any, y: Any) -> list[tuple[Any, list[int]]]:
    """Return each view's table and columns. If a Pipeline has earlier steps, X is one view."""
    X = np.zeros((X.shape[0], 1)) if (table := _as_table(X)) is None else table
    model, views = innermost(estimator), [list(range(n_columns(X)))]
    if model.views is not None and not has_earlier_steps(estimator):
        if is_frozen(estimator):  # X may have only the columns that the model selected
            views = fitted_model(model).reader.schema.narrowed_to(X).views
        else:
            views = resolve_views(model.views, X, resolve_covariates(model.covariates, X), least=1)
    found = [(X, own) for own in views]
    if y_is_view(model) and y is not None:
        found.append(_with_all_columns(y))
    return found


def _with_all_columns(y: Any) -> tuple[Any, list[int]]:
    """Return y and the indices of all its columns, in the form that `_views` gives a view."""
    return y, list(range(n_columns(as_columns(y, "y", allow_1d=True))))


def _block_size(views: list[tuple[Any, list[int]]], y: Any, rows: np.ndarray) -> int:
    """Return the block length that the rows' autocorrelation calls for, or 1 if there is none.

    Of more than `ROWS_READ` rows, the first show the quick changes and evenly spaced ones show the
    slow changes. The longer of the two lengths is returned. Wide views are thinned to evenly spaced
    columns. `y` is the outcome of a classifier or a regressor, or else None.
    """
    step, tables = -(-len(rows) // ROWS_READ), []
    places = np.r_[rows[:ROWS_READ], rows[::step]]
    outcome = [] if y is None else [_with_all_columns(y)]
    for table, own in views + outcome:
        columns = read_numbers(table, own[:: -(-len(own) * len(views) // ENOUGH_COLUMNS)], True)
        tables.append(np.column_stack([each[places] for each in columns] or [0 * places]))

    def size(part: slice) -> int:
        parts = [each[part] for each in tables]
        return block_size_of(parts[: len(views)], *parts[len(views) :])

    slow = size(slice(ROWS_READ, None)) if step > 1 else 1
    return max(size(slice(min(len(rows), ROWS_READ))), slow * step if slow > 1 else 1)


class Part(NamedTuple):
    """Hold one split: its training rows, its held-out rows, and the held-out clusters' sizes.

    In a time series, each held-out block counts as one cluster.
    """

    train: np.ndarray
    test: np.ndarray  # ordered so that each cluster's rows are consecutive
    cluster_sizes: np.ndarray


def hold_out(clusters: Clusters, test_size: float, rng: np.random.Generator) -> Iterator[Part]:
    """Yield splits that hold out different clusters in turn, without end.

    A time series has only two splits, one from each end. They leave a gap of one block beside the
    training rows, and skip the first quarter of each held-out block. A `test_size` of 1 holds out
    all the clusters or blocks.
    """
    rows, numbers, size = clusters
    n_numbers = numbers.max() + 1
    n_held_out = round(test_size * n_numbers) // size
    if size > 1:
        _check_clusters(n_held_out, f"block(s) of {size}", "Lower block_size")
        for times in numbers, n_numbers - 1 - numbers:
            place, within = np.divmod(times - (n_numbers - n_held_out * size), size)
            # Blocks that touch are not independent, which shuffling them would assume.
            yield _part(rows, place < -1, np.where(within >= size // 4, place, -1), test_size)
        return
    _check_clusters(n_held_out, "row(s)" if n_numbers == len(rows) else "group(s)", "Pass more")
    while True:
        order = rng.permutation(n_numbers) if test_size < 1 else np.arange(n_numbers)
        for turn in range(int(1 / test_size)):
            place = (order[numbers] - turn * n_held_out) % n_numbers
            yield _part(
                rows, place >= n_held_out, np.where(place < n_held_out, place, -1), test_size
            )


def _part(rows: np.ndarray, in_train: np.ndarray, place: np.ndarray, test_size: float) -> Part:
    """Build a split. `place` numbers the held-out clusters, and is negative in any other row."""
    if test_size < 1 and not in_train.any():
        raise ValueError(f"test_size={test_size} leaves no row to fit on. Lower it.")
    held = np.flatnonzero(place >= 0)
    held = held[np.argsort(place[held], stable=True)]
    return Part(rows[in_train], rows[held], np.bincount(place[held]))


def _check_clusters(count: int, clusters: str, remedy: str) -> None:
    """Raise a ValueError if too few clusters are held out for a permutation test."""
    if count < MIN_TEST_CLUSTERS:
        raise ValueError(
            f"The held-out part has {count} {clusters}, but shuffling needs at least "
            f"{MIN_TEST_CLUSTERS}. {remedy}, or raise test_size."
        )
