"""This module handles the user's skorch callbacks.

It finds out which of them can act and whether they need validation rows, and prepares them to be
saved.
"""

import copy
import gc
from collections.abc import Sequence
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from skorch.callbacks import InputShapeSetter, ParamMapper
from skorch.callbacks.scoring import ScoringBase
from torch import Tensor

from .._utils.runtime import warn
from ..exceptions import WeakFitWarning


def usable_callbacks(given: Sequence[Any]) -> list[Any]:
    """Return the callbacks as instances, with any names that they were given.

    A callback that cannot act on either network is left out, with a warning.
    """
    usable = []
    for entry in given:
        name, callback = _split(entry)
        callback = callback() if isinstance(callback, type) else callback
        if isinstance(callback, InputShapeSetter):
            warn_cannot_act(callback, "the module takes its shape from the table")
        elif isinstance(callback, ScoringBase) and _needs_targets(callback.scoring):
            warn_cannot_act(callback, "there is no target. Give it a function of (net, X, y)")
        else:
            usable.append(callback if name is None else (name, callback))
    return usable


def warn_cannot_act(callback: Any, reason: str) -> None:
    """Warn that a callback will have no effect on the fit, and give the reason."""
    warn(f"The callback {type(callback).__name__} cannot act: {reason}.", WeakFitWarning)


def needs_validation_rows(callbacks: Sequence[Any]) -> bool:
    """Say whether a callback scores held-out rows or monitors their loss, as EarlyStopping does."""
    return any(
        str(getattr(callback, "monitor", "")).startswith("valid_loss")
        or (isinstance(callback, ScoringBase) and not callback.on_train)
        for _, callback in map(_split, callbacks)
    )


def without_tensors(entries: Sequence[Any]) -> Sequence[Any]:
    """Return copies of the callbacks, without any optimiser or tensors that a fit left in them."""
    return type(entries)(map(_without_tensors, entries))  # type: ignore[call-arg]


def _without_tensors(entry: Any) -> Any:
    """Return a copy of one callback entry that can be saved. A class is returned as it is."""
    name, callback = _split(entry)
    if isinstance(callback, type):
        return entry
    bare = copy.copy(callback)
    for attribute, value in vars(callback).items():
        if attribute.endswith("_") and _holds_tensors(value):  # the others are its arguments
            setattr(bare, attribute, None)
    if isinstance(callback, ParamMapper):  # once used it refers to itself, which skops cannot save
        if bare.schedule == callback._default_schedule:
            bare.schedule = None
        if isinstance(bare.at, partial) and bare.at.func == callback._epoch_at:
            bare.at = bare.at.keywords["epoch"]
    return bare if name is None else (name, bare)


def _holds_tensors(root: Any) -> bool:
    """Say whether a tensor can be reached from this object through its references."""
    seen, pending = set(), [root]
    while pending:
        value = pending.pop()
        if isinstance(value, Tensor):
            return True
        # Classes, functions and modules are saved by name.
        if id(value) not in seen and not isinstance(value, type | FunctionType | ModuleType):
            seen.add(id(value))
            pending += gc.get_referents(value)
    return False


def _split(entry: Any) -> tuple[str | None, Any]:
    """Return an entry's name, or None, and its callback.

    An entry in skorch's list is either a callback, or a pair of a name and a callback.
    """
    return (entry[0], entry[1]) if isinstance(entry, tuple | list) else (None, entry)


def _needs_targets(scoring: Any) -> bool:
    """Say whether `scoring` is a scorer's name or a scikit-learn metric, which need a target."""
    return not callable(scoring) or str(scoring.__module__).startswith("sklearn.metrics")
