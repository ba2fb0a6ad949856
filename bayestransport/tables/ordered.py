"""An outcome whose labels have an order."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.tables.labels import BLANK, UNSEEN, Label, encode, label_key, plain_label

MAX_LEVELS = 50


def checked_levels(levels: Any) -> tuple[Label, ...]:
    """The user's `levels=` as plain labels."""
    is_list = isinstance(levels, Iterable) and not isinstance(levels, str | Set | Mapping)
    labels = [plain_label(level) for level in levels] if is_list else []
    keys = {label_key(label) for label in labels if label is not None}
    if not 2 <= len(keys) == len(labels):
        raise BayesTransportError(
            f"levels={levels!r} must list two or more different labels, lowest first, as in "
            "['alive', 'dead'] or ['worse', 'same', 'better']."
        )
    if len(labels) > MAX_LEVELS:
        raise BayesTransportError(
            f"The outcome has {len(labels):,} levels, past the limit of {MAX_LEVELS}. Merge some, "
            "or give family='beta' with bounds= for a score."
        )
    return tuple(label for label in labels if label is not None)


def level_positions(column: pd.Series, levels: tuple[Label, ...]) -> Floats:
    """Each row's position among the levels, from 0, with NaN for blanks."""
    codes = encode(column, levels)
    if (codes == UNSEEN).any():
        row = int(np.argmax(codes == UNSEEN))
        raise BayesTransportError(
            f"outcome={column.name!r} is {plain_label(column.iloc[row])!r} in row {row + 1}, which "
            f"is not among levels= ({listing(levels)}). Correct it, or add it to the levels, or to "
            "missing_codes= if it means a blank."
        )
    return np.where(codes == BLANK, np.nan, codes)
