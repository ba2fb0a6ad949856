"""How few people a published figure may be about."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FEWEST_PEOPLE = 10


def is_small(people: Any) -> NDArray[np.bool_]:
    """Whether each count is of somebody, but of too few. Counts made from shares are inexact."""
    people = np.asarray(people)
    return np.asarray((people > 0) & (people < FEWEST_PEOPLE - 1e-6))
