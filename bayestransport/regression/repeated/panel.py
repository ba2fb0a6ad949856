"""What a model of every visit is fitted to."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers
from bayestransport.populations.imputation.basis import Block

# Three times as many as for covariates, since much more of the answer may rest on them.
IMPUTATIONS = 60


@dataclass(frozen=True, eq=False)
class Panel:
    """People's outcomes and exposures by visit, with NaN for an outcome that is missing.

    Attributes
    ----------
    position
        The visit whose missing outcomes are wanted.
    jumps
        Who follows the control arm once they have left.
    design
        The covariates' design in an imputation. `blocks` are its terms.
    by_arm
        For each term, whether arms may differ in it.
    """

    outcomes: Floats
    exposures: Floats
    position: int
    arm: Integers
    jumps: NDArray[np.bool_]
    design: Callable[[int], Floats]
    blocks: tuple[Block, ...]
    by_arm: tuple[bool, ...]

    @property
    def last(self) -> Integers:
        """Each person's last visit with an outcome, or -1."""
        visits = np.arange(self.outcomes.shape[1])
        return np.asarray(np.where(np.isnan(self.outcomes), -1, visits).max(axis=1))

    @property
    def wanted(self) -> Integers:
        return np.flatnonzero(np.isnan(self.outcomes[:, self.position]))

    @property
    def followed(self) -> Integers:
        """The arm that each person is like at the wanted visit. A gap is not a departure."""
        return np.where(self.jumps & (self.last < self.position), 0, self.arm)

    @property
    def coding(self) -> Floats:
        """Arms by their mean and their contrasts. One unit of a contrast parts two arms by 1."""
        arms = self.arm.max() + 1
        contrasts = np.linalg.eigh(np.eye(arms) - 1 / arms)[1][:, 1:]
        return np.column_stack([np.ones(arms), contrasts / np.sqrt(2)])
