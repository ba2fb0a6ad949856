"""A target made ready for one model: covariate points and their random shares."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers


class Shares(Protocol):
    """The distribution of the points' shares."""

    @property
    def mean(self) -> Floats:
        """One share per point, summing to 1."""

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        """`size` draws by points. Each row sums to 1."""


@dataclass(frozen=True, eq=False)
class Population:
    """Few enough points that a sum over them can be taken for every posterior draw.

    Attributes
    ----------
    points
        Every model column with no blanks: float64, or a Categorical whose first categories are the
        trial's levels in order and whose later ones the trial never saw. Then any extra columns.
    segments
        An integer per point: the value that the caller's `segment` function gave its rows.
    size
        The number of people behind the shares, or None where the shares are known exactly.
    notes
        What was done or assumed to make the points, in sentences for the result and the report.
    warnings
        The notes that were also raised as warnings.
    filled
        The model columns that the target lacks, averaged over their trial distribution.
    error
        The estimated error from using fewer points than the target has patterns, as a fraction
        of the posterior SD. Zero where the sum is exact.
    """

    points: pd.DataFrame
    shares: Shares
    segments: Integers
    name: str = "target"
    size: float | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    filled: tuple[str, ...] = ()
    error: float = 0.0
    digest: str = ""
