"""The heavy-tailed prior under which a block shrinks when the data ask nothing of it."""

from dataclasses import dataclass

import numpy as np

from bayestransport.core.arrays import Floats, Tensor

# Where sums over a local scale are taken. Below the first it is as good as 0, and past the last
# the block has its full width.
GRID = np.geomspace(3e-4, 5.0, 18)


def relative_sd(local: Tensor, floor: Tensor) -> Tensor:
    """A block's SD over its full width. It rises from `floor` to 1 with the `local` scale."""
    return ((floor**2 + local**2) / (1 + local**2)) ** 0.5


@dataclass(frozen=True)
class Shrinkage:
    """A regularized horseshoe with a floor. The block's local scale is HalfCauchy(`typical`)."""

    typical: float
    floor: float = 0.0

    @property
    def sds(self) -> Floats:
        """The relative SD at each point of `GRID`."""
        return np.asarray(relative_sd(GRID, self.floor))

    @property
    def log_probabilities(self) -> Floats:
        """The log of the prior's mass around each point of `GRID`."""
        below = np.arctan(np.sqrt(GRID[1:] * GRID[:-1]) / self.typical) / (np.pi / 2)
        return np.asarray(np.log(np.diff(below, prepend=0, append=1)))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Relative SDs from the prior, as a column."""
        return np.asarray(relative_sd(self.typical * rng.standard_cauchy((size, 1)), self.floor))

    def log_prior_of_scale(self, standardized: Floats) -> Floats:
        """Its expectation given each row of coefficients, in units of the full width.

        Draws do not keep the local scale, and this stands in for it when the prior is raised to a
        power near 1.
        """
        squares = (standardized**2).sum(axis=1, keepdims=True)
        logs = -squares / (2 * self.sds**2) - standardized.shape[1] * np.log(self.sds)
        logs += self.log_probabilities
        chances = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
        return np.asarray(chances @ -np.log1p((GRID / self.typical) ** 2))
