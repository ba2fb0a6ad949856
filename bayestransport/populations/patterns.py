"""Rows collapsed to distinct covariate patterns, in an order that the rows' order cannot change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class Patterns:
    """Covariate patterns with what is needed of the rows behind them.

    Attributes
    ----------
    weight
        The rows' total weight.
    variance
        The variance of that total when rows are independent; zero where it is known.
    people
        The number of people.
    units
        In a survey with strata or clusters, the weight by pattern and resampling unit (sparse).
    """

    frame: pd.DataFrame
    weight: Floats
    variance: Floats
    people: Floats
    units: Any = None

    def __len__(self) -> int:
        return len(self.weight)

    def take(self, rows: Integers) -> Self:
        return type(self)(
            self.frame.take(rows).reset_index(drop=True),
            self.weight[rows],
            self.variance[rows],
            self.people[rows],
            None if self.units is None else self.units[rows],
        )

    def split(self, frame: pd.DataFrame, parent: Integers, fraction: Floats) -> Self:
        """The patterns in `frame`, each holding a fraction of the rows of its parent."""
        return type(self)(
            frame,
            self.weight[parent] * fraction,
            self.variance[parent] * fraction,
            self.people[parent] * fraction,
            None if self.units is None else self.units[parent].multiply(fraction[:, None]).tocsr(),
        )

    def collapse(self) -> Self:
        """Merge equal patterns. They come out in a fixed order that looks random."""
        group, keys = pd.factorize(row_keys(self.frame))
        order = np.argsort(keys)
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        group = rank[group]
        example = np.empty_like(order)
        example[group] = np.arange(len(group))
        weight, variance, people = (
            np.bincount(group, values, len(order)).astype(np.float64, copy=False)
            for values in (self.weight, self.variance, self.people)
        )
        units = self.units
        if units is not None:
            cells = units.tocoo()
            units = sparse_totals(
                cells.data, group[cells.row], cells.col, len(keys), units.shape[1]
            )
        frame = self.frame.take(example).reset_index(drop=True)
        return type(self)(frame, weight, variance, people, units)

    def sorted(self) -> Self:
        """In the order of the values, which units of measurement do not change."""
        keys = [_sortable(self.frame[name]) for name in reversed(self.frame.columns)]
        return self.take(np.lexsort(keys)) if keys else self


def sparse_totals(weight: Floats, row: Any, unit: Any, rows: int, units: int) -> Any:
    """Weights summed by row and unit."""
    from scipy import sparse

    return sparse.csr_array((weight, (row, unit)), shape=(rows, units))


def join(parts: Sequence[Patterns]) -> Patterns:
    """One set of patterns after another."""
    if len(parts) == 1:
        return parts[0]
    units = None
    if parts[0].units is not None:
        from scipy import sparse

        units = sparse.vstack([part.units for part in parts], format="csr")
    return Patterns(
        stack([part.frame for part in parts]),
        np.concatenate([part.weight for part in parts]),
        np.concatenate([part.variance for part in parts]),
        np.concatenate([part.people for part in parts]),
        units,
    )


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate frames, keeping categorical columns so and their first categories in place.

    A column that some frames lack is zero in them.
    """
    names = list(dict.fromkeys(name for frame in frames for name in frame.columns))
    frames = [frame.reindex(columns=names, fill_value=0) for frame in frames]
    columns = {}
    for name in names:
        parts = [frame[name] for frame in frames]
        is_factor = all(isinstance(part.dtype, pd.CategoricalDtype) for part in parts)
        if is_factor and any(part.dtype != parts[0].dtype for part in parts):
            levels = list(dict.fromkeys(level for part in parts for level in part.cat.categories))
            parts = [part.cat.set_categories(levels) for part in parts]
        columns[name] = pd.concat(parts, ignore_index=True)
    return pd.DataFrame(columns, index=pd.RangeIndex(sum(map(len, frames))), copy=False)


def row_keys(frame: pd.DataFrame) -> NDArray[np.uint64]:
    """A 64-bit hash of each row's values."""
    keys = np.zeros(len(frame), dtype=np.uint64)
    for name in frame.columns:
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
        keys += _column_keys(frame[name])
    return keys


def _column_keys(column: pd.Series) -> NDArray[np.uint64]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = np.arange(1, len(column.cat.categories) + 2)
        return np.asarray(pd.util.hash_array(codes)[column.cat.codes.to_numpy()])
    if column.dtype == np.float64:
        values = column.to_numpy() + 0.0  # One bit pattern for zero, and one for a blank.
        values[np.isnan(values)] = np.nan
        return np.asarray(pd.util.hash_array(values))
    return np.asarray(pd.util.hash_pandas_object(column, index=False))


def _sortable(column: pd.Series) -> NDArray[Any]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.asarray(column.cat.codes)
    if column.dtype == np.float64:
        return np.asarray(column)
    return np.asarray(pd.factorize(column, sort=True)[0])


def priority_sample(size: Floats, priority: Floats, count: int) -> tuple[Integers, Floats]:
    """The `count` rows of highest priority, and their inclusion probabilities.

    A row's priority is its size over a uniform number (Duffield, Lund and Thorup, 2007).
    """
    if len(size) <= count:
        return np.arange(len(size)), np.ones(len(size))
    order = np.argpartition(-priority, count)
    chosen = np.sort(order[:count])
    return chosen, np.minimum(size[chosen] / priority[order[count]], 1.0)


class Reservoir:
    """A priority sample of at most `most` patterns, from blocks that are seen once."""

    def __init__(self, most: int, rng: np.random.Generator) -> None:
        self._most, self._rng = most, rng
        self._held: list[Patterns] = []
        self._size = self._priority = np.empty(0)

    def add(self, block: Patterns, size: Floats) -> None:
        priority = size / (1 - self._rng.random(len(block)))
        # One more than is wanted, because the first left out sets the others' chances.
        rows, _ = priority_sample(size, priority, self._most + 1)
        pool = join([*self._held, block.take(rows)])
        size, priority = np.r_[self._size, size[rows]], np.r_[self._priority, priority[rows]]
        rows, _ = priority_sample(size, priority, self._most + 1)
        self._held, self._size, self._priority = [pool.take(rows)], size[rows], priority[rows]

    def sample(self, count: int) -> tuple[Patterns, Floats]:
        """`count` of the patterns, or all if there are no more, with inclusion probabilities."""
        rows, inclusion = priority_sample(self._size, self._priority, count)
        return self._held[0].take(rows), inclusion
