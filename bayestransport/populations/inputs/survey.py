"""Survey designs, and the Rao-Wu bootstrap that turns them into random weights."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers

# Larger designs are combined at random into this many strata of two units and of three. That moves
# a share's SD by under 2%, and keeps the cost of a draw apart from the size of the survey.
MOST_UNITS = 4096
PAIRS = 2048
TRIPLES = 1024
SINGLES = 1024
_TINY = 1e-9


@dataclass(frozen=True, eq=False)
class Replication:
    """Resampling units, numbered stratum by stratum.

    Attributes
    ----------
    sizes
        Each stratum's number of units.
    unsampled
        1 less each stratum's sampling fraction, by which its variance is multiplied.
    shares
        The share of the target's weight in each stratum that has one unit.
    """

    sizes: Integers
    unsampled: Floats | float
    shares: Floats | float

    @property
    def units(self) -> int:
        return int(self.sizes.sum())

    def multipliers(self, rng: np.random.Generator, size: int) -> Floats:
        """Draws by units, with mean 1: m - 1 picks of a stratum's m units, times m / (m - 1)."""
        starts = np.cumsum(self.sizes) - self.sizes
        picks = self.sizes - 1
        uniform = rng.random((size, int(picks.sum())))
        chosen = (uniform * np.repeat(self.sizes, picks)).astype(np.int64)
        chosen += np.repeat(starts, picks) + self.units * np.arange(size)[:, None]
        counts = np.bincount(chosen.ravel(), minlength=size * self.units)
        multipliers = counts.reshape(size, self.units).astype(np.float64)
        multipliers *= np.repeat(self.sizes / np.maximum(picks, 1), self.sizes)
        unsampled = np.broadcast_to(self.unsampled, self.sizes.shape)
        if (unsampled < 1).any():
            multipliers = 1 + (multipliers - 1) * np.repeat(np.sqrt(unsampled), self.sizes)
        multipliers[:, starts[picks == 0]] = 1
        alone = (picks == 0) & (unsampled > 0)
        shares = np.broadcast_to(self.shares, self.sizes.shape)[alone]
        multipliers[:, starts[alone]] = _centred(rng, size, shares, unsampled[alone])
        return multipliers


def _centred(rng: np.random.Generator, size: int, shares: Floats, unsampled: Floats) -> Floats:
    """Multipliers that measure units alone in their strata against the overall mean.

    One after another, a unit's share W becomes a beta variable with mean W and SD W(1 - W). That is
    the linearized variance, and each step keeps the mean of every normalised share. A multiplier
    with mean 1 would not: it would move the estimate away from a heavy unit.
    """
    multipliers, total = np.empty((size, len(shares))), np.ones(size)
    for unit, share in enumerate(np.maximum(shares, _TINY)):
        before = np.minimum(share / total, 1 - _TINY)
        concentration = 1 / (before * (1 - before) * unsampled[unit]) - 1
        own, rest = rng.standard_gamma(concentration * [before, 1 - before])
        multipliers[:, unit] = own / before * (1 - before) / rest
        total += share * (multipliers[:, unit] - 1)
    return multipliers


def plan_replication(
    sizes: Integers, unsampled: Floats, shares: Floats
) -> tuple[Replication, NDArray[np.int16]]:
    """The resampling units for strata with `sizes` clusters, and the unit of each cluster.

    Clusters are taken as numbered stratum by stratum.
    """
    if sizes.sum() <= MOST_UNITS:
        replication = Replication(sizes, unsampled, np.where(sizes == 1, shares, 0))
        return replication, np.arange(sizes.sum(), dtype=np.int16)
    return _combine(sizes, unsampled, shares)


def _combine(
    sizes: Integers, unsampled: Floats, shares: Floats
) -> tuple[Replication, NDArray[np.int16]]:
    """Split each stratum at random into pairs and at most one triple, and deal those into groups.

    Every such split gives an unbiased variance, and so does pooling sets of one size and one
    sampling fraction.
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
    first, parts = 0, []
    for members, most in ((1, SINGLES), (2, PAIRS), (3, TRIPLES)):
        sets = rng.permutation(shuffled[set_size == members].reshape(-1, members))
        stratum = np.searchsorted(starts, sets[:, 0], "right") - 1
        order = np.argsort(unsampled[stratum], kind="stable")
        sets, stratum, count = sets[order], stratum[order], min(most, len(sets))
        group = np.arange(len(sets)) * count // max(len(sets), 1)
        unit[sets] = first + group[:, None] * members + np.arange(members)
        first += count * members
        pooled = np.bincount(group, unsampled[stratum]) / np.bincount(group)
        lonely = np.bincount(group, shares[stratum]) if members == 1 else np.zeros(count)
        parts.append((np.full(count, members), pooled, lonely))
    return Replication(*map(np.concatenate, zip(*parts, strict=True))), unit
