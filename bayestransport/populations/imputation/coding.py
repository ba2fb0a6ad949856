"""Conformed frames as plain numbers, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import BayesTransportError
from bayestransport.populations.imputation.basis import MOST_LEVELS


@dataclass(frozen=True, eq=False)
class Coding:
    """The columns' names, and each factor's levels."""

    names: tuple[str, ...]
    levels: dict[str, pd.Index]

    @classmethod
    def of(cls, frame: pd.DataFrame, names: Sequence[str]) -> Self:
        levels = {n: frame[n].cat.categories for n in names if frame[n].dtype == "category"}
        return cls(tuple(names), levels)

    @property
    def is_factor(self) -> list[bool]:
        return [name in self.levels for name in self.names]

    def encode(self, frame: pd.DataFrame) -> Floats:
        """Numbers as they are, levels as codes, and blanks or absent columns as NaN."""
        values = np.full((len(frame), len(self.names)), np.nan)
        for index, name in enumerate(self.names):
            if name in frame and name in self.levels:
                column = frame[name].astype("category")
                codes = self._all_levels(name, frame).get_indexer(column.cat.categories)
                values[:, index] = np.append(codes, np.nan)[column.cat.codes]
            elif name in frame:
                values[:, index] = frame[name].to_numpy(dtype=float, na_value=np.nan)
        return values

    def decode(self, values: Floats, names: Sequence[str], like: pd.DataFrame) -> dict[str, Any]:
        """Some complete columns of `values`, which were encoded from rows `like` these."""
        columns: dict[str, Any] = {name: values[:, self.names.index(name)] for name in names}
        for name in columns.keys() & self.levels.keys():
            codes = columns[name].astype(np.int64)
            columns[name] = pd.Categorical.from_codes(codes, self._all_levels(name, like))
        return columns

    def labels(self, column: int, values: Floats) -> NDArray[Any]:
        """One column's values as the frame has them."""
        levels = self.levels.get(self.names[column])
        return values if levels is None else levels.to_numpy(dtype=object)[values.astype(np.int64)]

    def _all_levels(self, name: str, frame: pd.DataFrame) -> pd.Index:
        """The known levels, then any others that the frame has."""
        known = self.levels[name]
        if name not in frame or frame[name].dtype != "category":
            return known
        others = frame[name].cat.categories.difference(known, sort=False)
        return known.append(others) if len(others) else known

    def require_fillable(self, values: Floats, names: Sequence[str]) -> None:
        for name in names:
            column = values[:, self.names.index(name)]
            count = len(pd.unique(column[~np.isnan(column)]))
            if count == 0:
                raise BayesTransportError(
                    f"Column {name!r} is blank in every row, so there is nothing to fill it from. "
                    "Supply its values, or leave the column out."
                )
            if name in self.levels and count > MOST_LEVELS:
                raise BayesTransportError(
                    f"Column {name!r} has {count:,} levels, and at most {MOST_LEVELS} can be "
                    "filled in. Merge levels, or supply its values."
                )


def repeated(copies: Integers) -> tuple[Integers, Integers, Floats]:
    """For each copy: its row, its place among that row's copies, and its even part of the row."""
    rows = np.repeat(np.arange(len(copies)), copies)
    return rows, np.arange(len(rows)) - (np.cumsum(copies) - copies)[rows], 1 / copies[rows]
