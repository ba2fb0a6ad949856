"""People, or groups of identical people, with everything that a likelihood needs."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers
from bayestransport.tables.labels import Label


@dataclass(frozen=True, eq=False)
class Participants:
    """Parallel arrays, one entry per row.

    `arm`, `study` and `cluster` are positions in the labels.
    """

    covariates: pd.DataFrame
    row: Integers  # its number in the user's table, from 1
    arm: Integers
    study: Integers
    cluster: Integers
    outcome: Floats
    count: Floats
    exposure: Floats
    event: Floats
    se: Floats  # of a published figure
    record: Integers  # which of its source's published arms it is; -1 for people's own rows
    arms: tuple[Label, ...]
    studies: tuple[Label, ...]
    clusters: tuple[Label, ...] = ()
    spread: Floats | None = None  # each one's residual SD over their arm's, where it varies
    extra: dict[str, Floats] = field(default_factory=dict)  # by role, what else the outcome reads

    def __len__(self) -> int:
        return len(self.arm)

    @property
    def weight(self) -> Floats:
        """Each person's sampling weight. Once sources are pooled, `count` is multiplied by it."""
        return np.nan_to_num(self.extra.get("weights", np.ones(len(self))), nan=1.0)

    @property
    def sampled(self) -> Floats:
        """The people in each pooled row, whatever their weights."""
        return self.count / self.weight

    def take(self, rows: Integers | NDArray[np.bool_]) -> Self:
        """The chosen rows, under the same labels."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        arrays: dict[str, Any] = {
            k: v[rows] for k, v in values.items() if isinstance(v, np.ndarray)
        }
        arrays["extra"] = {role: column[rows] for role, column in self.extra.items()}
        return replace(self, covariates=self.covariates.iloc[rows].reset_index(drop=True), **arrays)


def distinct(*columns: Any) -> tuple[Integers, Integers]:
    """Group equal rows in sorted order: each row's group, and one row of each group."""
    group = np.zeros(len(columns[0]), dtype=np.int64)
    size = 1
    for column in columns:
        if size == len(group):
            break
        codes, count = _ranks(column)
        group, size = (codes, count) if size == 1 else _ranks(group * count + codes)
    first = np.empty(size if len(group) else 0, dtype=np.int64)
    first[group] = np.arange(len(group))
    return group, first


def _ranks(column: Any) -> tuple[Integers, int]:
    """Each value's position among the distinct ones in order, and their number."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "ib" and len(column):
        least = int(column.min())
        if int(column.max()) - least <= 4 * len(column):  # then counting is quicker
            offsets = column.astype(np.int64) - least
            positions = np.cumsum(np.bincount(offsets) > 0) - 1
            return positions[offsets], int(positions[-1]) + 1
    codes, values = pd.factorize(column, sort=True)
    return codes, len(values)
