"""How few people a published figure may be about."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.errors import BayesTransportError

FEWEST_PEOPLE = 10


def is_small(people: Any) -> NDArray[np.bool_]:
    """Whether each count is of somebody, but of too few. Counts made from shares are inexact."""
    people = np.asarray(people)
    return np.asarray((people > 0) & (people < FEWEST_PEOPLE - 1e-6))


def headcount(people: float) -> str:
    """A number of people as others may read it."""
    return f"fewer than {FEWEST_PEOPLE}" if is_small(people) else f"{people:,.0f}"


class DisclosureError(BayesTransportError):
    """Nothing could be stored that is not some person's record."""

    def __init__(self, cause: str) -> None:
        self.cause = f"{cause}, so a file would hold their records."
        super().__init__(f"{self.cause} Give records=True, and guard the file as you do the data.")
