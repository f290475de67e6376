"""This module finds this package's estimator inside a wrapper, such as a Pipeline or a search."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted


def fitted_model(estimator: Any) -> Any:
    """Return what an estimator of this package has learnt, for metrics, inspection and plots."""
    return estimator._model


def layers(estimator: Any, is_fitted: bool = False) -> list[Any]:
    """Return the wrappers from the outside in, followed by the estimator of this package.

    With `is_fitted`, each wrapper gives the estimator that it has fitted. Otherwise it gives the
    one that it would fit.
    """
    if is_fitted and hasattr(estimator, "fit"):
        check_is_fitted(estimator)
    if hasattr(type(estimator), "_specify"):
        return [estimator]
    if isinstance(estimator, Pipeline):
        return [estimator, *layers(estimator[-1], is_fitted)]
    if isinstance(estimator, FrozenEstimator):
        return [estimator, *layers(estimator.estimator, True)]
    if getattr(estimator, "refit", True) is False:
        raise ValueError(
            f"A {type(estimator).__name__} with refit=False keeps no model. Set refit=True."
        )
    for name in ("best_estimator_", "estimator_") if is_fitted else ("estimator",):
        if hasattr(estimator, name) and not hasattr(estimator, "estimators_"):
            return [estimator, *layers(getattr(estimator, name), is_fitted)]
    raise TypeError(
        f"Expected PostNonlinearCCA, GradKCCA or another estimator of this package, but got "
        f"{type(estimator).__name__}. Pass one of them, a wrapper that holds one, such as a "
        "search, or a Pipeline that ends in one, such as pipeline[:-1]."
    )


def innermost(estimator: Any) -> Any:
    """Return the estimator of this package that a fit of `estimator` would use."""
    return layers(estimator)[-1]


def is_frozen(estimator: Any) -> bool:
    """Return whether a `FrozenEstimator` wraps the estimator of this package, at any depth."""
    return any(isinstance(each, FrozenEstimator) for each in layers(estimator))


def has_earlier_steps(estimator: Any) -> bool:
    """Return whether a Pipeline transforms X before it reaches the estimator of this package."""
    return any(isinstance(each, Pipeline) and len(each) > 1 for each in layers(estimator))


def unwrap(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Return the fitted estimator of this package, and X after any earlier Pipeline steps."""
    *wrappers, model = layers(estimator, is_fitted=True)
    for each in wrappers:
        if X is not None and isinstance(each, Pipeline) and len(each) > 1:
            X = each[:-1].transform(X)
    return model, X
