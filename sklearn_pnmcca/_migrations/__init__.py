"""This package upgrades saved estimators from each earlier format to the next."""

from .._utils import persistence
from .._utils.persistence import State, from_state
from . import format_1, format_2, format_3

UPGRADES = (format_1.upgrade, format_2.upgrade, format_3.upgrade)


def migrate(given: State) -> State:
    """Return a saved estimator's attributes in the current format. Refuse a newer format."""
    state = dict(given)
    version = state.pop("_format_version")
    if version > persistence.FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, but this release of sklearn-pnmcca "
            f"reads formats up to {persistence.FORMAT_VERSION}. Upgrade the package."
        )
    for upgrade in UPGRADES[version - 1 :]:
        upgrade(state)
    return state | ({"_model": from_state(state["_model"])} if "_model" in state else {})
