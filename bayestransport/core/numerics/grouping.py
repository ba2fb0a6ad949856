"""Rows grouped by their values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers


def members(groups: Integers) -> Iterator[tuple[int, Integers]]:
    """Each distinct value, with the positions that hold it."""
    order = np.argsort(groups, kind="stable")
    values, starts = np.unique(groups[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts[1:]), strict=False)


@dataclass(frozen=True, eq=False)
class CellIndex:
    """Numbers the combinations of values that some rows have. Any other gets the number `size`."""

    steps: tuple[tuple[pd.Index, pd.Index], ...]

    @classmethod
    def learn(cls, values: Floats) -> tuple[Self, Integers]:
        cell = np.zeros(len(values), dtype=np.int64)
        steps = []
        for column in values.T:
            codes, levels = pd.factorize(column, use_na_sentinel=False)
            cell, seen = pd.factorize(cell * (len(levels) + 1) + codes)
            steps.append((pd.Index(levels), pd.Index(seen)))
        return cls(tuple(steps)), cell

    @property
    def size(self) -> int:
        return len(self.steps[-1][1]) if self.steps else 1

    def find(self, values: Floats) -> Integers:
        cell = np.zeros(len(values), dtype=np.int64)
        for column, (levels, seen) in zip(values.T, self.steps, strict=True):
            cell = seen.get_indexer(cell * (len(levels) + 1) + levels.get_indexer(column))
        return np.where(cell < 0, self.size, cell)
