"""Results as data frames, with the row labels of the input."""

from collections.abc import Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .alignment import row_labels
from .containers import is_instance, is_lazy_frame
from .reading import read_numbers


def labelled(values: Any, names: Sequence[str], like: Any, as_frame: bool) -> Any:
    """The values as they are; or a frame in memory, in Polars if `like` is and else in pandas."""
    if not as_frame:
        return values
    if is_instance(like, "polars", "DataFrame", "Series"):
        return nw.from_numpy(np.asarray(values), list(names), backend="polars").to_native()
    import pandas as pd

    index = row_labels(like)
    if is_lazy_frame(like):
        from .lazy import indexes, shuffles

        index = None if shuffles(like) else indexes([like])[0]
    return pd.DataFrame(np.asarray(values), index=index, columns=list(names))


def restore_columns(
    values: Any, columns: Iterable[int], names: Sequence[str], like: Any, as_frame: bool
) -> Any:
    """`labelled`, with these columns as they are in `like`, as far as the result can hold them."""
    if as_frame and is_instance(like, "pandas", "DataFrame"):
        frame = labelled(values, names, like, as_frame)
        for column in columns:
            frame.isetitem(column, like.iloc[:, column].array.copy())
        return frame
    for column in columns:
        values[:, column] = next(read_numbers(like, [column]), np.nan)
    return labelled(values, names, like, as_frame)
