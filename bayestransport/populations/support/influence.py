"""What a part of the target does to the answer: those who are unsupported, or a single row."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import listing
from bayestransport.core.formatting import number
from bayestransport.populations.compression import Probe
from bayestransport.populations.inputs.rows import Rows
from bayestransport.populations.population import Population
from bayestransport.populations.support.regions import Mask
from bayestransport.populations.target import Target
from bayestransport.tables.columns import match_column
from bayestransport.tables.labels import encode

# The least move, in posterior SDs, of which the user is told.
NOTABLE = 1.0
# A part's own answer is this many times less certain than the rest's when it lies about as many
# of the trial's SDs from its centre.
_REMOTE = 10.0
# Among fewer rows than this, any one of them may well move the answer.
_FEWEST_ROWS = 20


@dataclass(frozen=True, eq=False)
class Influence:
    """Each point's arm means, and their differences from the first, under a few posterior draws."""

    population: Population
    values: Floats

    @classmethod
    def of(cls, population: Population, probe: Probe) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):
            means = probe(population.points, slice(0, None, 4))
        means = np.nan_to_num(means, nan=1e100).clip(-1e100, 1e100)
        return cls(population, np.concatenate([means, means[..., 1:] - means[..., :1]], axis=-1))

    def _change(self, part: Mask) -> Floats:
        """What counting the part adds to each answer, by draw, in posterior SDs without it."""
        shares = np.maximum(self.population.shares.mean, 0.0)
        rest = shares * ~part
        if not rest.any():
            return np.zeros(self.values.shape[1:])
        rest /= rest.sum()
        without = np.tensordot(rest, self.values, 1)
        variance = without.var(axis=0) + (1e-7 * np.abs(without).max()) ** 2 + 1e-300
        if size := self.population.size:
            variance += rest @ (self.values.mean(axis=1) - without.mean(axis=0)) ** 2 / size
        whole = np.tensordot(shares / shares.sum(), self.values, 1)
        return np.asarray((whole - without) / np.sqrt(variance)).clip(-1e100, 1e100)

    def movement(self, part: Mask) -> float:
        """The root mean square change in the answer that the part moves most, in posterior SDs."""
        return float(np.sqrt(np.mean(self._change(part) ** 2, axis=0)).max())

    def decides(self, part: Mask) -> bool:
        """Whether the part moves an answer by over two SDs, and by extrapolating far.

        In a large trial any part moves it that far, so the move must also be a guess: twice as
        uncertain as the rest's whole answer, or out of all proportion to the part's share.
        """
        change, share = self._change(part), self.population.shares.mean[part].sum()
        is_guess = change.std(axis=0) > min(2.0, _REMOTE * share)
        return bool((is_guess & (np.mean(change**2, axis=0) > 2**2)).any())

    def deciding_point(self, unsupported: Mask) -> int | None:
        """A point that alone moves an answer: a few unsupported rows, or one supported row."""
        population, shares = self.population, self.population.shares.mean
        if (population.size or 0) < _FEWEST_ROWS:
            return None
        apart = np.mean((self.values - np.tensordot(shares, self.values, 1)) ** 2, axis=1)
        for point in dict.fromkeys((shares[:, None] ** 2 * apart).argmax(axis=0)):
            # The interval already allows for the luck of sampling a supported row.
            sds, most_rows = (NOTABLE, 6) if unsupported[point] else (3.0, 1.5)
            if self.movement(np.arange(len(shares)) == point) > sds:
                drawn = population.shares.draw(np.random.default_rng(0), 200)[:, point]
                # The share of k rows varies by 1/sqrt(k) of itself.
                if most_rows * drawn.var() > (drawn.mean() * (1 - drawn.mean())) ** 2:
                    return int(point)
        return None


def name_rows(target: Target, point: pd.Series) -> str:
    """A point by its values, and by the target's rows if only a few have them."""
    values = ", ".join(
        f"{name} = {number(value) if isinstance(value, float) else value}"
        for name, value in point.items()
    )
    rows = _rows_with(target.source, point) if isinstance(target.source, Rows) else []
    if not 1 <= len(rows) <= 8:
        return values
    return f"{values} ({'row' if len(rows) == 1 else 'rows'} {listing(rows)})"


def _rows_with(source: Rows, point: pd.Series) -> list[int]:
    wanted = {own: v for name, v in point.items() if (own := match_column(source.columns, name))}
    if not wanted:
        return []
    found = []
    for frame, inside, _ in source.scan(list(wanted)):
        is_same = inside.copy()
        for name, value in wanted.items():
            column = frame[name][is_same]
            if isinstance(value, float):
                read = pd.to_numeric(column, errors="coerce").astype(float)
                is_same[is_same] = np.isclose(read, value, rtol=1e-6, atol=0)
            else:
                is_same[is_same] = encode(column, [value]) == 0
        found.append(is_same)
    return [int(row) + 1 for row in np.flatnonzero(np.concatenate(found))]
