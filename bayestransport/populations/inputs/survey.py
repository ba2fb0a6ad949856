"""Survey designs, and the Rao-Wu bootstrap that turns them into random weights."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.stored import stored

# Larger designs are combined at random into this many strata of two units and of three. That moves
# a share's SD by under 2%, and keeps the cost of a draw apart from the size of the survey.
MOST_UNITS = 4096
PAIRS = 2048
TRIPLES = 1024
SINGLES = 1024


@stored("replication")
@dataclass(frozen=True, eq=False)
class Replication:
    """Resampling units, numbered stratum by stratum. `sizes` counts each stratum's units."""

    sizes: Integers

    @property
    def units(self) -> int:
        return int(self.sizes.sum())

    def multipliers(self, rng: np.random.Generator, size: int) -> Floats:
        """Draws by units, with mean 1: m - 1 picks of a stratum's m units, times m / (m - 1).

        A unit alone in its stratum gets an exponential multiplier. Once shares are normalised, that
        measures it against the overall mean, which is the usual cautious choice.
        """
        starts = np.cumsum(self.sizes) - self.sizes
        picks = self.sizes - 1
        uniform = rng.random((size, int(picks.sum())))
        chosen = (uniform * np.repeat(self.sizes, picks)).astype(np.int64)
        chosen += np.repeat(starts, picks) + self.units * np.arange(size)[:, None]
        counts = np.bincount(chosen.ravel(), minlength=size * self.units)
        multipliers = counts.reshape(size, self.units).astype(np.float64)
        multipliers *= np.repeat(self.sizes / np.maximum(picks, 1), self.sizes)
        alone = starts[picks == 0]
        multipliers[:, alone] = rng.standard_exponential((size, len(alone)))
        return multipliers


def plan_replication(sizes: Integers) -> tuple[Replication, NDArray[np.int16]]:
    """The resampling units for strata with `sizes` clusters, and the unit of each cluster.

    Clusters are taken as numbered stratum by stratum.
    """
    if sizes.sum() <= MOST_UNITS:
        return Replication(sizes), np.arange(sizes.sum(), dtype=np.int16)
    return _combine(sizes)


def _combine(sizes: Integers) -> tuple[Replication, NDArray[np.int16]]:
    """Split each stratum at random into pairs and at most one triple, and deal those into groups.

    Every such split gives an unbiased variance, and so does pooling sets of one size.
    """
    rng = np.random.default_rng(0)  # The grouping belongs to the design, so no seed changes it.
    starts = np.cumsum(sizes) - sizes
    keys = np.repeat(np.arange(len(sizes), dtype=np.float64), sizes)
    keys += 0.5 * rng.random(len(keys))
    shuffled = np.argsort(keys)
    del keys
    set_size = np.full(len(shuffled), 2, dtype=np.int8)
    set_size[starts[sizes == 1]] = 1
    set_size[starts[(sizes > 1) & (sizes % 2 == 1)][:, None] + np.arange(3)] = 3

    unit = np.empty(len(shuffled), dtype=np.int16)
    combined: list[int] = []
    for members, most in ((1, SINGLES), (2, PAIRS), (3, TRIPLES)):
        sets = shuffled[set_size == members].reshape(-1, members)
        group = rng.permutation(len(sets)) % most
        for member in range(members):
            unit[sets[:, member]] = sum(combined) + group * members + member
        combined += [members] * min(most, len(sets))
    return Replication(np.array(combined, dtype=np.int64)), unit
