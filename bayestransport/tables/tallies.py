"""Telling a table of counts from a table with a row for each person."""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd

MOST_CELLS = 20_000


def count_column(frame: pd.DataFrame, used: Collection[str]) -> str | None:
    """An unused column that looks like the sizes of cells which the other columns cross.

    People repeat some combinations of their values and miss others. A table of counts has each
    combination once.
    """
    size = len(frame)
    if not used or not 2 <= size <= MOST_CELLS:
        return None
    amounts = [name for name in frame if name not in used and _could_be_sizes(frame[name])]
    if not amounts:
        return None
    columns, levels = {}, {}
    for name, column in frame.drop(columns=amounts).items():
        columns[name] = comparable(column)
        levels[name] = columns[name].nunique(dropna=False)
        if math.prod(levels.values()) > 1.5 * size:
            return None
    if (keys := pd.DataFrame(columns)).duplicated().any():
        return None
    # A measurement that differs for everyone crosses nothing, unlike single years of age.
    for name in keys.select_dtypes("number"):
        steps = np.diff(np.sort(keys[name].to_numpy(dtype=float, na_value=np.nan)))
        if levels[name] == size and not np.allclose(steps, steps[0]):
            return None
    return str(amounts[0])


def comparable(column: pd.Series) -> pd.Series:
    """A column whose cells can be hashed, whatever objects it held."""
    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)  # Arrow's lists are objects too
    return column.astype(str) if dtype == np.dtype(object) else column


def _could_be_sizes(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf" or column.hasnans or column.min() < 0:
        return False
    values = np.unique(column.to_numpy(dtype=float))
    is_scale = len(values) > 2 and np.ptp(np.diff(values)) == 0  # ids, years, bands of age
    is_crossed = len(values) <= len(column) / 2 and column.value_counts().nunique() == 1
    is_total = values[-1] > len(values) + 1 or abs(column.sum() - 1) < 0.02
    return bool(is_total and not is_scale and not is_crossed)
