"""Our estimator inside a Pipeline or a search."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted


def _is_model(estimator: Any) -> bool:
    return hasattr(type(estimator), "_specify")


def fitted_model(estimator: Any) -> Any:
    """Return what an estimator of this package has learnt, for metrics, inspection and plots."""
    return estimator._model


def innermost(estimator: Any) -> Any:
    """The model that a Pipeline ends in or a search tunes, fitted or not."""
    if _is_model(estimator):
        return estimator
    if isinstance(estimator, Pipeline):
        return innermost(estimator[-1])
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
        if not estimator.refit:
            raise ValueError("A search with refit=False keeps no model. Set refit=True.")
        return innermost(estimator.estimator)
    raise TypeError(
        f"Expected PostNonlinearCCA, GradKCCA or another estimator of this package, but got "
        f"{type(estimator).__name__}. Pass one of them, "
        "a search over one, or a Pipeline that ends in one, such as pipeline[:-1]."
    )


def unwrap(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The fitted model, and X as it reaches that model."""
    innermost(estimator)
    check_is_fitted(estimator)
    if _is_model(estimator):
        return estimator, X
    if not isinstance(estimator, Pipeline):
        return unwrap(estimator.best_estimator_, X)
    if X is not None and len(estimator) > 1:
        X = estimator[:-1].transform(X)
    return unwrap(estimator[-1], X)
