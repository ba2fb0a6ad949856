"""A target given as a table of cells, with a count or a share for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, slices
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.populations.inputs.rows import RowBlock, amounts
from bayestransport.tables.columns import find_column
from bayestransport.tables.table import Table

# Where shares are known, blanks are filled as if this many people stood behind them.
CENSUS = 1e9

_BLOCK_CELLS = 150_000
_TOTAL_LABELS = {"total", "totals", "all", "overall", "sum", "grand total"}


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells with shares that sum to 1. `size` is None where those are known exactly."""

    frame: pd.DataFrame
    shares: Floats
    size: float | None
    pseudo_count: float = 0.0

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.frame.columns)

    def blocks(self, columns: Sequence[str]) -> Iterator[RowBlock]:
        people = self.shares * (self.size or CENSUS)
        weight = people + self.pseudo_count
        variance = np.zeros(len(weight)) if self.size is None else weight
        held, frame = np.flatnonzero(weight > 0), self.frame[list(columns)]
        for part in slices(len(held), _BLOCK_CELLS):
            rows = held[part]
            yield RowBlock(frame.iloc[rows], weight[rows], variance[rows], people[rows])


def check_counts(table: Table, count: str) -> Cells:
    """Cells from a table of counts."""
    frame, counts, argument = _read(table, "count", count)
    fractional = counts[np.abs(counts - np.round(counts)) > 1e-6]
    if len(fractional):
        raise BayesTransportError(
            f"{argument} must hold whole numbers of people, but holds "
            f"{listing(fractional[:3].tolist())}. For shares or weighted totals use "
            "Target.from_shares with the sample's size as n=, or Target.from_rows with weights=."
        )
    size = float(np.round(counts).sum())
    return Cells(frame, np.round(counts) / size, size, 1 / len(frame))


def check_shares(table: Table, share: str, n: float | None) -> tuple[Cells, list[str]]:
    """Cells from a table of shares or percentages, and notes on how they were read."""
    size = check_size(n)
    frame, shares, argument = _read(table, "share", share)
    notes = []
    total = stated = float(shares.sum())
    if total > 10:
        shares, total = shares / 100, total / 100
        notes.append(f"The shares in {share!r} were read as percentages.")
    if abs(total - 1) > _rounding(shares):
        raise BayesTransportError(
            f"{argument} sums to {stated:.6g}, which is further from 1 (or 100) than rounding "
            "explains. List every cell once; for numbers of people use Target.from_counts."
        )
    if abs(total - 1) > 1e-6:
        notes.append(f"The shares sum to {stated:.6g}, as rounded shares may, and were rescaled.")
    return Cells(frame, shares / total, size, 0.0 if size is None else 1 / len(frame)), notes


def check_size(n: object) -> float | None:
    """The number of people behind published figures."""
    if n is None:
        return None
    if isinstance(n, int | float | np.number) and not isinstance(n, bool):
        size = float(n)
        if 1 <= size < np.inf:
            return size
    raise BayesTransportError(
        f"n={n!r} must be the number of people behind the figures, at least 1. "
        "Leave it out if they are known exactly."
    )


def _rounding(shares: Floats) -> float:
    """How far from 1 rounding could take the sum, at the precision that the shares are shown to."""
    for decimals in range(2, 9):
        if np.allclose(shares, np.round(shares, decimals), rtol=1e-6, atol=1e-12):
            worst, likely = len(shares) / 2, 3.5 * np.sqrt(len(shares) / 12)
            return float(min(min(worst, likely) * 10.0**-decimals, 0.05)) + 1e-6
    return 1e-6


def _read(table: Table, argument: str, name: str) -> tuple[pd.DataFrame, Floats, str]:
    column = find_column(table.columns, name, argument=argument)
    argument = f"{argument}={name!r}"
    frame = table.read()
    values = amounts(frame[column], argument)
    frame = frame.drop(columns=column)
    if not values.any():
        raise BayesTransportError(
            f"{argument} has no value above zero, so the target holds nobody. Check the column."
        )
    repeated = frame.duplicated() if len(frame.columns) else pd.Series(frame.index > 0)
    if repeated.any():
        raise BayesTransportError(
            f"data lists the cell {frame.iloc[int(repeated.argmax())].to_dict()} more than once. "
            "Give each cell one row, or keep the column that tells the rows apart."
        )
    largest = frame.iloc[int(values.argmax())].to_dict()
    is_sum = len(values) > 2 and abs(2 * values.max() / values.sum() - 1) < 0.02
    if is_sum and any(str(label).strip().casefold() in _TOTAL_LABELS for label in largest.values()):
        raise BayesTransportError(
            f"The row {largest} of data is the total of the others, not a cell. Remove it."
        )
    return frame, values, argument
