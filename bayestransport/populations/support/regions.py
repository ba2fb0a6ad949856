"""Parts of the covariate space that the trial does not cover, and the words for them.

All work on a matrix of rows by covariates, in which a category is its position among the trial's
levels.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, slices
from bayestransport.core.formatting import number
from bayestransport.tables.columns import Covariate

type Mask = NDArray[np.bool_]
type Covariates = tuple[Covariate, ...]

SUPPORTED = 0
UNSEEN_LEVEL = 1
MISSING_IN_ARM = 2
OUT_OF_RANGE = 3
REMOTE = 4

CHUNK_ROWS = 32_768


def as_matrix(frame: pd.DataFrame, covariates: Covariates) -> Floats:
    """A conformed frame as a matrix."""
    values = np.empty((len(frame), len(covariates)), order="F")
    for index, covariate in enumerate(covariates):
        column = frame[covariate.name]
        values[:, index] = column.to_numpy() if covariate.levels is None else column.array.codes
    return values


def cell_keys(values: Floats, columns: tuple[int, ...], sizes: tuple[int, ...]) -> NDArray[np.intp]:
    """Number the crossed cells. A level that the trial never saw takes the position `size`."""
    codes = tuple(values[:, column].astype(np.intp) for column in columns)
    return np.asarray(np.ravel_multi_index(codes, [size + 1 for size in sizes], mode="clip"))


@dataclass(frozen=True, eq=False)
class EmptyCells:
    """The listed cells of some categorical columns or, with `invert`, all the others."""

    reason: int
    why: str
    columns: tuple[int, ...]
    sizes: tuple[int, ...]
    keys: NDArray[np.intp]
    invert: bool = False

    def contains(self, values: Floats) -> Mask:
        return np.isin(cell_keys(values, self.columns, self.sizes), self.keys, invert=self.invert)

    def who(self, frame: pd.DataFrame, covariates: Covariates) -> list[str]:
        names = [covariates[column].name for column in self.columns]
        return [
            " and ".join(f"{name} = {level}" for name, level in zip(names, row, strict=True))
            for row in frame[names].itertuples(index=False)
        ]


@dataclass(frozen=True, eq=False)
class Box:
    """The rows strictly between `bounds` (columns by low and high) in each of `columns`."""

    reason: int
    why: str
    columns: tuple[int, ...]
    bounds: Floats

    def contains(self, values: Floats) -> Mask:
        inside = np.ones(len(values), dtype=bool)
        for column, (low, high) in zip(self.columns, self.bounds, strict=True):
            inside &= (values[:, column] > low) & (values[:, column] < high)
        return inside

    def who(self, frame: pd.DataFrame, covariates: Covariates) -> list[str]:
        parts = []
        for column, (low, high) in zip(self.columns, self.bounds, strict=True):
            name, levels = covariates[column].name, covariates[column].levels
            if levels is not None:
                parts.append(f"{name} = {levels[round((low + high) / 2)]}")
            elif np.isfinite(low) and np.isfinite(high):
                parts.append(f"{name} between {number(low)} and {number(high)}")
            elif np.isfinite(low):
                parts.append(f"{name} above {number(low)}")
            elif np.isfinite(high):
                parts.append(f"{name} below {number(high)}")
        return [" and ".join(parts)] * len(frame)


@dataclass(frozen=True, eq=False)
class ScoreFeatures:
    """Numbers held within `bounds`, and indicators of the `levels` that are not negative."""

    columns: NDArray[np.intp]
    levels: NDArray[np.intp]
    bounds: Floats

    def of(self, values: Floats) -> Floats:
        features = np.empty((len(values), len(self.columns)), order="F")
        for index, (column, level) in enumerate(zip(self.columns, self.levels, strict=True)):
            if level < 0:
                np.clip(values[:, column], *self.bounds[index], out=features[:, index])
            else:
                features[:, index] = values[:, column] == level
        return features

    def along(self, values: Floats, direction: Floats) -> Floats:
        """``of(values) @ direction``, in bounded memory."""
        scores = np.empty(len(values))
        for rows in slices(len(values), CHUNK_ROWS):
            scores[rows] = self.of(values[rows]) @ direction
        return scores


@dataclass(frozen=True, eq=False)
class Beyond:
    """The rows whose features, projected on any of `directions`, fall outside its `bounds`."""

    reason: int
    why: str
    label: str
    features: ScoreFeatures
    directions: Floats
    bounds: Floats

    def contains(self, values: Floats) -> Mask:
        scores = self.directions @ self.features.of(values).T
        outside = (scores < self.bounds[:, :1]) | (scores > self.bounds[:, 1:])
        return np.asarray(outside.any(axis=0))

    def who(self, frame: pd.DataFrame, covariates: Covariates) -> list[str]:
        return [self.label] * len(frame)


type Region = EmptyCells | Box | Beyond
