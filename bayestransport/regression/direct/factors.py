"""The factorization at each chain's setting, kept from step to step."""

import numpy as np

from bayestransport.core.arrays import Floats, Integers, slices
from bayestransport.regression.direct.approximation import Approximation
from bayestransport.regression.direct.elimination import Solution

# Numbers in the factors that are kept, and in one stack of them.
_MOST_KEPT, _STACK = 2**25, 2**22


def most_kept(approximation: Approximation) -> int:
    """The most rows whose factors fit in memory. Those of any more are found anew each time."""
    return int(_MOST_KEPT // approximation.arrow.footprint)


class Factors:
    """Turns rows of standard normal scores into coefficients. `each` setting serves so many."""

    def __init__(self, approximation: Approximation, settings: Floats, each: int = 1) -> None:
        self.approximation, self.settings, self.each = approximation, settings.copy(), each
        self.height = max(1, _STACK // approximation.arrow.footprint)
        self.stacks = list(slices(len(settings), self.height))
        are_kept = settings.size and each * len(settings) <= most_kept(approximation)
        self.kept = list(map(self._solved, self.stacks)) if are_kept else []

    def _solved(self, stack: slice) -> Solution:
        return self.approximation.solve(self.settings[stack])

    def __call__(self, scores: Floats) -> Floats:
        if not self.settings.size:
            return self.approximation.mean(scores.T)
        columns = scores.reshape(len(self.settings), self.each, -1).mT
        solutions = zip(self.kept or map(self._solved, self.stacks), self.stacks, strict=True)
        found = np.concatenate([own.at(columns[stack]).mT for own, stack in solutions])
        return found.reshape(scores.shape)

    def adopt(self, other: "Factors", rows: Integers) -> None:
        """Give some rows the settings that they have in the `other`. Here no rows share one."""
        self.settings[rows] = other.settings[rows // other.each]
        for row in rows if self.kept else ():
            (stack, place), (source, at) = (
                divmod(k, self.height) for k in (row, row // other.each)
            )
            for own, new in zip(self.kept[stack].arrays, other.kept[source].arrays, strict=True):
                own[place] = new[at]
