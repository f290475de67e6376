"""How many of a model's components are real."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch, _safe_indexing
from sklearn.utils._param_validation import HasMethods, Interval, validate_params

from .._data.checks import paired_rows
from .._data.groups import independent_units
from .._io.alignment import check_indexes_match, check_lengths_match
from .._io.containers import as_columns, is_lazy, is_lazy_frame
from .._io.reading import read_numbers
from .._io.row_metadata import read_groups
from .._linalg import paired_correlations
from .._runtime import own_generator, progress_bar
from .._wrappers import groups_argument, innermost, unwrap
from ._permutation import EMBEDDING_LIMIT, permutation_test

MIN_TEST_UNITS = 4  # fewer have under 20 orders, so that no p-value can reach 0.05


@validate_params(
    {
        "estimator": [HasMethods("fit")],
        "n_permutations": [Interval(Integral, 1, None, closed="left")],
        "test_size": [Interval(Real, 0, 1, closed="neither")],
        "groups": [None, "array-like"],
        "block_size": [None, Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=False,
)
def component_significance(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    n_permutations: int = 999,
    test_size: float = 0.5,
    groups: Any = None,
    block_size: int | None = None,
    random_state: int | np.random.RandomState | None = None,
    verbose: int = 0,
) -> Bunch:
    """Test each component for a correlation between the views, on rows that did not fit it.

    A clone of `estimator` is fitted once, on part of the rows. On the rest, each component is
    cleared of the earlier ones, and the views' agreement is compared with that of shuffled views.

    Parameters
    ----------
    estimator : estimator
        :class:`~sklearn_pnmcca.PostNonlinearCCA` or :class:`~sklearn_pnmcca.GradKCCA`, a search
        over one, or a Pipeline that ends in one; it need not be fitted. No step of a Pipeline may
        carry values from one view to another, as an imputer that reads all columns does.
    X : array-like of shape (n_samples, n_features)
        The views side by side, or the first view if ``views=None``.
    y : array-like of shape (n_samples, n_targets) or (n_samples,), default=None
        The second view if ``views=None``; otherwise only passed on to ``fit``.
    n_permutations : int, default=999
        The number of shuffles. The smallest p-value is ``1 / (n_permutations + 1)``.
    test_size : float, default=0.5
        The share of the rows, or of the groups, that is held out.
    groups : array-like of shape (n_samples,), default=None
        For repeated measures, each row's subject. A group is held out, and shuffled, whole, as
        are exact copies of a row. The groups are also handed to the estimator, or to its search.
    block_size : int, default=None
        For rows in time order. The last rows are held out, after a gap of one block, and are
        shuffled in blocks of this many; the first quarter of each is skipped, to keep them apart.
        Choose at least the lag at which the columns' autocorrelation falls under 0.1.
    random_state : int, RandomState instance or None, default=None
        The seed of the split and the shuffles, and of the clone if it has none.
    verbose : int, default=0
        1 shows progress bars for the fit and the shuffles.

    Returns
    -------
    Bunch
        correlations : ndarray of shape (n_components,)
            The held-out correlations, as a mean over pairs of views. As in the test, embeddings
            are capped at 5 standard deviations, so that one outlying row cannot decide.
        pvalues : ndarray of shape (n_components,)
            One-sided. None is below an earlier one, so ``(pvalues <= 0.05).sum()`` counts the
            real components, and overcounts in at most about 5% of tables.
        uncorrected_pvalues : ndarray of shape (n_components,)
            The same before each is raised to the largest so far.
        null_correlations : ndarray of shape (n_permutations, n_components)
            The correlations of the shuffled views.
        estimator : estimator
            The fitted clone, whose components these are.
        train_rows, test_rows : ndarray of int
            The positions of the rows that fitted it, and of those that tested it.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_pnmcca import GradKCCA
    >>> from sklearn_pnmcca.inspection import component_significance
    >>> X, Y = np.random.default_rng(0).standard_normal((2, 400, 4))
    >>> Y[:, 0] += X[:, 0] ** 2
    >>> component_significance(GradKCCA(3), X, Y, random_state=0).pvalues <= 0.05
    array([ True, False, False])
    """
    model = innermost(estimator)
    X, y, groups = _check_rows(X, y, groups)
    if groups is not None and block_size is not None:
        raise ValueError("Give groups (for repeated measures) or block_size (for time), not both.")
    units = np.arange(X.shape[0])
    if block_size is None:
        # The views of a model inside a Pipeline select from another table than X.
        views = None if isinstance(estimator, Pipeline) else model.views
        columns = read_numbers(X, views)
        columns += read_numbers(y) if model.views is None and y is not None else []
        units = independent_units(columns or [units], read_groups(groups, X.shape[0]))
    rng = own_generator(random_state)
    train, test, unit_sizes = _split(units, test_size, block_size, rng)
    fitted = _seeded_clone(estimator, rng, verbose)
    try:
        given = {} if groups is None else {groups_argument(fitted): np.asarray(groups)[train]}
        fitted.fit(*_take(X, y, train), **given)
        X_test, y_test = _take(X, y, test)
        model, X_test = unwrap(fitted, X_test)
        embeddings = list(map(np.asarray, model.transform_views(X_test, y_test, fill_value=np.nan)))
        pairs = paired_rows(embeddings, min_rows=3)
    except ValueError as error:
        error.add_note(
            f"component_significance fits on {len(train)} rows and tests on {len(test)}. "
            "Row counts and row numbers in the message above refer to those parts."
        )
        raise
    capped = (np.clip(pair[:2], -EMBEDDING_LIMIT, EMBEDDING_LIMIT) for pair in pairs)
    correlations = np.mean([paired_correlations(*pair) for pair in capped], axis=0)
    with progress_bar(verbose, "Permutations", n_permutations) as tick:
        pvalues, null = permutation_test(embeddings, unit_sizes, n_permutations, rng, tick)
    return Bunch(
        correlations=correlations,
        pvalues=np.maximum.accumulate(pvalues),
        uncorrected_pvalues=pvalues,
        null_correlations=null,
        estimator=fitted,
        train_rows=train,
        test_rows=test,
    )


def _check_rows(X: Any, y: Any, groups: Any) -> list[Any]:
    """The arguments in a form whose rows can be taken. Taking them would hide a mismatch."""
    given = {"X": X, "y": y, "groups": groups}
    given = {name: data for name, data in given.items() if data is not None}
    for name, data in given.items():
        if is_lazy_frame(data):
            raise TypeError(
                f"{name} is a Dask DataFrame or Series, whose rows cannot be taken by position. "
                "Pass .to_dask_array(lengths=True), or a computed sample."
            )
        if is_lazy(data):
            from .._io.dask_input import with_known_rows

            given[name] = with_known_rows(data)
    check_indexes_match(list(given.values()), list(given))
    given["X"] = as_columns(given["X"], "X")
    arrays = {
        name: each if hasattr(each, "shape") else np.asarray(each) for name, each in given.items()
    }
    check_lengths_match(list(arrays.values()), list(arrays))
    return [arrays.get(name) for name in ("X", "y", "groups")]


def _split(
    units: np.ndarray, test_size: float, block_size: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training rows, the test rows unit by unit, and the sizes of those units."""
    n_rows = len(units)
    if block_size is not None:
        n_blocks = round(test_size * n_rows) // block_size
        _check_units(n_blocks, f"block(s) of {block_size}", "Lower block_size")
        first = n_rows - n_blocks * block_size
        # Blocks that touch are not independent, which shuffling them would assume.
        blocks = np.arange(first, n_rows).reshape(n_blocks, -1)[:, block_size // 4 :]
        test, sizes = blocks.ravel(), np.full(n_blocks, blocks.shape[1])
        train = np.arange(max(first - block_size, 0))
    else:
        order = rng.permutation(units.max() + 1)
        n_held_out = round(test_size * len(order))
        _check_units(n_held_out, "row(s)" if len(order) == n_rows else "group(s)", "Pass more")
        place = order[units]
        train, test = np.flatnonzero(place >= n_held_out), np.flatnonzero(place < n_held_out)
        test, sizes = test[np.argsort(place[test], kind="stable")], np.bincount(place[test])
    if not len(train):
        raise ValueError(f"test_size={test_size} leaves no row to fit on. Lower it.")
    return train, test, sizes


def _check_units(count: int, units: str, remedy: str) -> None:
    if count < MIN_TEST_UNITS:
        raise ValueError(
            f"The held-out part has {count} {units}, but shuffling needs at least "
            f"{MIN_TEST_UNITS}. {remedy}, or raise test_size."
        )


def _seeded_clone(estimator: Any, rng: np.random.Generator, verbose: int) -> Any:
    fresh = clone(estimator)
    model, seed = innermost(fresh), int(rng.integers(2**31 - 1))
    settings = model.get_params()
    model.set_params(
        random_state=seed if settings["random_state"] is None else settings["random_state"],
        verbose=verbose or settings["verbose"],
    )
    return fresh


def _take(X: Any, y: Any, rows: np.ndarray) -> tuple[Any, Any]:
    return _safe_indexing(X, rows), None if y is None else _safe_indexing(y, rows)
