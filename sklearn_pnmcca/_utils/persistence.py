"""This module converts a fitted model to and from the plain state in which it is saved."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, TypeVar, dataclass_transform

FORMAT_VERSION = 4  # the version of the saved format; `_migrations` upgrades earlier ones

State = dict[str, Any]
T = TypeVar("T")

_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}


@dataclass_transform(eq_default=False)
def saved(tag: str) -> Callable[[type[T]], type[T]]:
    """Return a decorator that makes a dataclass and registers it as part of a fitted model.

    The tag and the fields are the saved format, so the class itself may be renamed or moved.
    """

    def register(cls: type[T]) -> type[T]:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return dataclass(eq=False)(cls)

    return register


def to_state(value: Any) -> Any:
    """Convert `saved` dataclasses, also within lists and each other, to dicts of tag and fields.

    A saved model then holds only arrays and plain containers, and names no class but its estimator.
    """
    if type(value) is list:
        return list(map(to_state, value))
    if not is_dataclass(value):
        return value
    parts = {each.name: to_state(getattr(value, each.name)) for each in fields(value)}
    return {"kind": _TAGS[type(value)], **parts}


def from_state(state: Any) -> Any:
    """Rebuild the `saved` dataclasses that `to_state` has converted."""
    if type(state) is list:
        return list(map(from_state, state))
    if type(state) is not dict or "kind" not in state:
        return state
    parts = {name: from_state(each) for name, each in state.items() if name != "kind"}
    return _CLASSES[state["kind"]](**parts)


def with_format_version(state: State) -> State:
    """Return an estimator's state with its model in plain form, and the format version added."""
    model = {"_model": to_state(state["_model"])} if "_model" in state else {}
    return {**state, **model, "_format_version": FORMAT_VERSION}
