"""How many of a model's components are real."""

from itertools import combinations
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import Bunch
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions, validate_params

from .._data.covariates import Adjustment
from .._data.pairs import by_pair, mean_over_pairs, pair_correlations, paired_rows
from .._io.containers import take_rows
from .._io.rows import read_weights
from .._selection.rank import EMBEDDING_LIMIT
from .._utils.runtime import own_generator, progress_bar, silenced
from .._utils.wrappers import fitted_model, unwrap
from ..exceptions import WeakFitWarning
from ._permutation import permutation_test
from ._resampling import check_rows, find_units, fit_clone, hold_out


@validate_params(
    {
        "estimator": [HasMethods("fit")],
        "n_permutations": [Interval(Integral, 1, None, closed="left")],
        "test_size": [Interval(Real, 0, 1, closed="neither")],
        "groups": [None, "array-like"],
        "sample_weight": [None, "array-like"],
        "block_size": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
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
    block_size: int | str = "auto",
    sample_weight: Any = None,
    random_state: int | np.random.RandomState | None = None,
    verbose: int = 0,
) -> Bunch:
    """Test each component for a correlation between the views, on rows that did not fit it.

    A clone of `estimator` is fitted once, on part of the rows. On the rest, each component is
    cleared of the earlier ones and their bends, and the views' agreement is compared with that of
    shuffled views. The effects of any covariates are estimated afresh there.

    Parameters
    ----------
    estimator : estimator
        An estimator of this package, a search over one, or a Pipeline that ends in one; it need not
        be fitted. A classifier's or a regressor's views are tested against `y`. No step of a
        Pipeline may carry values from one view to another, as an imputer of all columns does.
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
    block_size : int or "auto", default="auto"
        Above 1, the last rows are held out, after a gap of one block, and are shuffled in blocks of
        this many; the first quarter of each is skipped, to keep them apart. ``"auto"`` takes the
        estimator's, which by default is 1 unless neighbouring rows resemble each other.
    sample_weight : array-like of shape (n_samples,), default=None
        Each row's relative weight, in the fit and in the test. A row of weight 0 is absent.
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
            The same before each is raised to the largest so far. It is 1 for a component that is
            mostly a function of the earlier ones.
        pairwise_pvalues : ndarray of shape (n_components, n_views, n_views)
            For each pair of views alone, uncorrected. They are NaN on the diagonal, and for a
            pair that has under three rows.
        null_correlations : ndarray of shape (n_permutations, n_components)
            The correlations of the shuffled views.
        block_size : int
            The one that was used.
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
    X, y, groups, sample_weight = check_rows(estimator, X, y, groups, sample_weight, block_size)
    weights, rng = read_weights(sample_weight, X.shape[0]), own_generator(random_state)
    units = find_units(estimator, X, y, groups, weights, block_size)
    train, test, unit_sizes = hold_out(units, test_size, rng)
    metadata = [None if each is None else each[train] for each in (groups, weights)]
    weights = np.ones(len(test)) if weights is None else weights[test]
    try:
        with silenced(WeakFitWarning):  # the test itself says how weak the fit is
            fitted = fit_clone(
                estimator, *_take(X, y, train), metadata[0], metadata[1], block_size, rng, verbose
            )
        X_test, y_test = _take(X, y, test)
        model, X_test = unwrap(fitted, X_test)
        embeddings, adjustment = _embed(model, X_test, y_test, weights)
        pairs = paired_rows(embeddings, 3, weights)
    except ValueError as error:
        error.add_note(
            f"component_significance fits on {len(train)} rows and tests on {len(test)}. "
            "Row counts and row numbers in the message above refer to those parts."
        )
        raise
    limits = -EMBEDDING_LIMIT, EMBEDDING_LIMIT
    capped = {views: (a.clip(*limits), b.clip(*limits), w) for views, (a, b, w) in pairs.items()}
    correlations = pair_correlations(capped, fitted_model(model).takes_part).values()
    is_sum_of_curves = hasattr(model, "undistort") and not model.interaction_share_.any()
    loadings = model.loadings_ if is_sum_of_curves else None
    with progress_bar(verbose, "Permutations", n_permutations) as tick:
        pvalues, null = permutation_test(
            embeddings, weights, unit_sizes, n_permutations, rng, tick, adjustment, loadings
        )
    of_pair = dict(zip(combinations(range(len(embeddings)), 2), pvalues[1:], strict=True))
    return Bunch(
        correlations=mean_over_pairs(correlations),
        pvalues=np.maximum.accumulate(pvalues[0]),
        uncorrected_pvalues=pvalues[0],
        pairwise_pvalues=by_pair({each: of_pair[each] for each in pairs}, len(embeddings), np.nan),
        null_correlations=null,
        block_size=units.block_size,
        estimator=fitted,
        train_rows=train,
        test_rows=test,
    )


def _embed(
    estimator: Any, X: Any, y: Any, weights: np.ndarray
) -> tuple[list[np.ndarray], Adjustment | None]:
    """Each view's embedding, NaN where it is absent; and how these rows were adjusted."""
    model = fitted_model(estimator)
    if not model.reader.schema.covariates and hasattr(estimator, "transform_views"):
        return list(map(np.asarray, estimator.transform_views(X, y, fill_value=np.nan))), None
    rows = model.load_apart(X, y).with_weights(weights)
    return model.embed_apart(rows), None if rows.basis is None else Adjustment(rows)


def _take(X: Any, y: Any, rows: np.ndarray) -> tuple[Any, Any]:
    return take_rows(X, rows), None if y is None else take_rows(y, rows)
