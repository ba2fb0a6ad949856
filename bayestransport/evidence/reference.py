"""What the evidence says about its participants' covariates. It holds no outcomes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.tables.columns import Covariate
from bayestransport.tables.labels import Label


@dataclass(frozen=True, eq=False)
class Reference:
    """The distinct covariate patterns in the evidence, and how many people had each, by arm.

    Attributes
    ----------
    patterns
        One column per covariate: float64 for a number, else a Categorical over its levels.
        No blanks. With no covariates it has one row and no columns.
    counts
        People by pattern and arm. Published summaries give fractions.
    cells
        The columns whose crossed cells have effects of their own.
    modifiers
        The columns on which the effect may depend. The others only shift the baseline.
    published
        Which patterns are points that stand for published summaries, if any are.
    study_level
        The numeric columns that have one value for everyone in each published arm.
    sampled
        With sampling weights: people by pattern and arm. `counts` is then weighted, and adds up to
        the effective size.
    """

    covariates: tuple[Covariate, ...]
    patterns: pd.DataFrame
    counts: NDArray[np.float64]
    arms: tuple[Label, ...]
    cells: tuple[str, ...] = ()
    modifiers: tuple[str, ...] = ()
    published: NDArray[np.bool_] | None = None
    study_level: tuple[str, ...] = ()
    sampled: NDArray[np.float64] | None = None

    @property
    def people(self) -> NDArray[np.float64]:
        """By pattern and arm, whatever their weights."""
        return self.counts if self.sampled is None else self.sampled

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(covariate.name for covariate in self.covariates)
