"""A target given as one row per person, perhaps from a survey."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers, slices
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.populations.inputs.survey import Replication, plan_replication
from bayestransport.populations.patterns import Patterns, row_keys, sparse_totals
from bayestransport.tables.columns import find_column, match_column, numbers
from bayestransport.tables.formulas.expressions import condition
from bayestransport.tables.formulas.syntax import parse_expression
from bayestransport.tables.table import Table

type Booleans = NDArray[np.bool_]

# A table is taken in blocks of at most this many rows and values, which bounds the memory in use.
BLOCK_ROWS = 2**20
BLOCK_VALUES = 2**25

_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True}
_FLAGS |= {"0": False, "0.0": False, "false": False, "no": False}


@dataclass(frozen=True, eq=False)
class RowBlock:
    """Rows of the target with a positive weight. `group` numbers their cluster or stratum."""

    frame: pd.DataFrame
    weight: Floats
    variance: Floats
    people: Floats
    group: Integers | None = None


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """Strata and clusters. Without clusters every row is its own.

    `labels` lists the clusters, or the strata where there are none. `unit` maps the clusters,
    numbered stratum by stratum, to the units of `replication`.
    """

    columns: tuple[str, ...]
    labels: pd.MultiIndex
    sizes: Integers
    clustered: bool
    replication: Replication
    unit: NDArray[np.int16]

    def groups(self, frame: pd.DataFrame) -> Integers:
        return np.asarray(self.labels.get_indexer(_labels(frame, self.columns)), dtype=np.int64)

    def patterns(self, block: RowBlock, frame: pd.DataFrame, used: Integers) -> Patterns:
        """The block with its weights by unit. `used` counts each stratum's earlier rows."""
        assert block.group is not None
        slot = block.group
        if not self.clustered:
            # Number each stratum's rows by their contents, so that their order plays no part.
            order = np.lexsort((block.weight, row_keys(frame), block.group))
            counts = np.bincount(block.group, minlength=len(self.sizes))
            offsets = np.cumsum(self.sizes) - self.sizes + used - (np.cumsum(counts) - counts)
            slot = np.empty_like(order)
            slot[order] = np.arange(len(order)) + offsets[block.group[order]]
            used += counts
        rows = len(frame)
        units = sparse_totals(
            block.weight, np.arange(rows), self.unit[slot], rows, self.replication.units
        )
        return Patterns(frame, block.weight, block.variance, block.people, units)


@dataclass(frozen=True, eq=False)
class Rows:
    """A checked table of people. It is read again, in blocks, whenever it is used."""

    table: Table
    weights: str | None = None
    exposure: str | None = None
    flag: str | None = None
    condition: str | None = None
    tested: tuple[str, ...] = ()
    mask: Booleans | None = None
    design: SurveyDesign | None = None
    size: float | None = None
    heaviest: float = 1.0

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.table.columns)

    def blocks(self, columns: Sequence[str]) -> Iterator[RowBlock]:
        design = self.design.columns if self.design else ()
        for frame, inside, _ in self.scan([*columns, *design]):
            weight = self.weight(frame, inside) / self.heaviest
            held = weight > 0
            if not held.all():
                frame, weight = frame[held], weight[held]
            if len(frame):
                group = self.design.groups(frame) if self.design else None
                yield RowBlock(frame[list(columns)], weight, weight**2, np.ones(len(frame)), group)

    def scan(self, columns: Sequence[str]) -> Iterator[tuple[pd.DataFrame, Booleans, int]]:
        """Blocks of all rows, which of them are in the subset, and how many leave that blank."""
        wanted = [*columns, *filter(None, (self.weights, self.exposure, self.flag))]
        start = 0
        for frame in _gathered(self.table, list(dict.fromkeys([*wanted, *self.tested]))):
            inside, blank = np.ones(len(frame), dtype=bool), 0
            if self.mask is not None:
                inside = self.mask[start : start + len(frame)]
            elif self.flag is not None:
                inside, blank = _flags(frame[self.flag], f"subset={self.flag!r}")
            elif self.condition is not None:
                inside, outside = (
                    condition(text, frame, argument="subset", check_labels=False)
                    for text in (self.condition, f"not ({self.condition})")
                )
                blank = int((~inside & ~outside).sum())
            start += len(frame)
            yield frame, inside, blank

    def weight(self, frame: pd.DataFrame, inside: Booleans) -> Floats:
        """Weight times exposure, and zero outside the subset."""
        weight = inside.astype(np.float64)
        for argument, name in (("weights", self.weights), ("exposure", self.exposure)):
            if name is not None:
                counted = weight > 0
                column = frame[name] if counted.all() else frame[name][counted]
                weight[counted] *= amounts(column, f"{argument}={name!r}")
        return weight


def check_rows(
    table: Table,
    *,
    weights: str | None,
    strata: str | None,
    cluster: str | None,
    subset: Any,
    exposure: str | None,
) -> tuple[Rows, list[str], list[str]]:
    """Read the design's columns once. Returns the rows, notes, and things to warn of."""
    named = {"weights": weights, "strata": strata, "cluster": cluster, "exposure": exposure}
    found = {
        argument: find_column(table.columns, name, argument=argument)
        for argument, name in named.items()
        if name is not None
    }
    rows = _with_subset(Rows(table, found.get("weights"), found.get("exposure")), subset)
    grouping: dict[str, str] = {key: found[key] for key in ("strata", "cluster") if key in found}
    if strata is not None and grouping.get("cluster") == grouping["strata"]:
        raise BayesTransportError(
            f"strata and cluster are both {strata!r}. Give cluster= if those groups were sampled, "
            "or strata= if people were sampled within every one of them."
        )
    tally = _Tally(grouping)
    for frame, inside, blank in rows.scan(list(grouping.values())):
        tally.add(frame, inside, blank, rows.weight(frame, inside))
    tally.require_people(found, subset)
    design = tally.design()
    rows = replace(rows, design=design, size=float(tally.people), heaviest=tally.heaviest)
    return rows, tally.notes(rows, subset is not None), tally.warnings(design)


class _Tally:
    """What one pass over the design's columns finds."""

    def __init__(self, grouping: dict[str, str]) -> None:
        self.grouping = grouping
        self.groups: pd.DataFrame | None = None
        self.inside = self.blank = self.people = 0
        self.heaviest = self.total = self.squares = 0.0

    def add(self, frame: pd.DataFrame, inside: Booleans, blank: int, weight: Floats) -> None:
        self.inside += int(inside.sum())
        self.blank += blank
        self.people += int(np.count_nonzero(weight))
        self.heaviest = max(self.heaviest, float(weight.max()))
        self.total += float(weight.sum())
        self.squares += float(weight @ weight)
        if not self.grouping:
            return
        for argument, name in self.grouping.items():
            if blanks := int(frame[name].isna().sum()):
                raise BayesTransportError(
                    f"{argument}={name!r} is blank in {blanks:,} rows. Every row needs one, inside "
                    "the subset or not. Fill them in, or remove rows that were not sampled."
                )
        labels = _labels(frame, tuple(self.grouping.values()))
        counts = pd.DataFrame({"rows": 1, "held": weight > 0}, index=labels)
        counts = pd.concat([self.groups, counts]) if self.groups is not None else counts
        self.groups = counts.groupby(level=list(range(labels.nlevels))).sum()
        self.groups.index = pd.MultiIndex.from_frame(self.groups.index.to_frame())

    def require_people(self, found: dict[str, str], subset: Any) -> None:
        if self.inside == 0:
            shown = f"subset={subset!r}" if isinstance(subset, str) else "subset"
            raise BayesTransportError(f"{shown} holds none of the rows. Widen it, or leave it out.")
        if self.people == 0:
            given = [f"{key}={found[key]!r}" for key in ("weights", "exposure") if key in found]
            raise BayesTransportError(
                f"{' times '.join(given)} is zero in every row of the target, so it holds nobody. "
                "Check that this is the right column."
            )

    def design(self) -> SurveyDesign | None:
        if self.groups is None:
            return None
        clustered = "cluster" in self.grouping
        if not clustered:
            sizes = self.groups["rows"].to_numpy()
        elif "strata" in self.grouping:
            sizes = self.groups.groupby(level=0).size().to_numpy()
        else:
            sizes = np.array([len(self.groups)])
        if clustered and np.count_nonzero(self.groups["held"]) == 1:
            raise BayesTransportError(
                f"cluster={self.grouping['cluster']!r} puts the whole target in one cluster, which "
                "says nothing of how clusters vary. Leave it out to describe that one cluster."
            )
        sizes = sizes.astype(np.int64)
        columns = tuple(self.grouping.values())
        return SurveyDesign(columns, self.groups.index, sizes, clustered, *plan_replication(sizes))

    def notes(self, rows: Rows, subset: bool) -> list[str]:
        notes = []
        if subset:
            notes.append(f"The target is a subset: {self.inside:,} of {rows.table.rows:,} rows.")
        if self.people < self.inside:
            zero = "weight or exposure" if rows.exposure else "weight"
            notes.append(f"{self.inside - self.people:,} rows have zero {zero} and add nothing.")
        if rows.weights and 0 < self.squares < np.inf:
            notes.append(
                f"Rows are weighted by {rows.weights!r}: {self.people:,} rows count as "
                f"{self.total / self.squares * self.total:,.0f} of equal weight."
            )
        if rows.exposure:
            notes.append(f"Shares are shares of the exposure {rows.exposure!r}, not of people.")
        if rows.design:
            sizes = rows.design.sizes
            parts = [f"{sizes.sum():,} clusters"] * rows.design.clustered
            parts += [f"{len(sizes):,} strata"] * ("strata" in self.grouping)
            notes.append(f"Shares vary by the Rao-Wu bootstrap over {' in '.join(parts)}.")
        return notes

    def warnings(self, design: SurveyDesign | None) -> list[str]:
        warnings = []
        if self.blank:
            warnings.append(
                f"{self.blank:,} rows are left out of the target because subset is blank for them."
            )
        if design is not None and (alone := int((design.sizes == 1).sum())):
            unit = "cluster" if design.clustered else "row"
            warnings.append(
                f"{alone:,} of {len(design.sizes):,} strata hold a single {unit}. Each is measured "
                "against the overall mean, which tends to overstate the shares' uncertainty."
            )
        return warnings


def amounts(column: pd.Series, argument: str) -> Floats:
    """A column of numbers that may not be blank or negative."""
    values = np.asarray(numbers(column, argument=argument), dtype=np.float64)
    if blanks := int(np.isnan(values).sum()):
        raise BayesTransportError(
            f"{argument} is blank in {blanks:,} rows. Fill them in; a zero leaves a row out."
        )
    bad = values[values < 0]
    if len(bad):
        raise BayesTransportError(
            f"{argument} is negative in {len(bad):,} rows ({listing(bad[:3].tolist())}). "
            "Give values of zero or more."
        )
    return values


def _with_subset(rows: Rows, subset: Any) -> Rows:
    if subset is None:
        return rows
    if isinstance(subset, str):
        if flag := match_column(rows.columns, subset):
            return replace(rows, flag=flag)
        tested = parse_expression(subset, rows.columns, argument="subset").columns
        # A misspelt label can only be told from one that a block lacks by looking at all blocks.
        examples = [_examples(frame) for frame in _gathered(rows.table, list(tested))]
        condition(subset, pd.concat(examples), argument="subset")
        return replace(rows, condition=subset, tested=tested)
    if np.ndim(subset) != 1 or len(subset) != rows.table.rows:
        raise BayesTransportError(
            f"subset has shape {np.shape(subset)}, but the data have {rows.table.rows:,} rows. "
            "Give a column name, a condition such as 'age >= 65', or a boolean for every row."
        )
    mask, blank = _flags(pd.Series(subset), "subset")
    if blank:
        raise BayesTransportError(
            f"subset is blank in {blank:,} rows. Give True or False for each."
        )
    return replace(rows, mask=mask)


def _examples(frame: pd.DataFrame) -> pd.DataFrame:
    """Enough rows to show every label."""
    shown = np.arange(len(frame)) == 0
    for _, column in frame.select_dtypes(exclude="floating").items():
        shown |= ~column.duplicated().to_numpy()
    return frame[shown]


def _flags(column: pd.Series, argument: str) -> tuple[Booleans, int]:
    codes, values = pd.factorize(column)
    flags = [_FLAGS.get(str(value).strip().casefold()) for value in values]
    if None in flags:
        raise BayesTransportError(
            f"{argument} must hold True/False, 1/0 or yes/no, not {listing(values.tolist())}. "
            "For anything else give a condition, such as \"region == 'north'\"."
        )
    return np.array([*flags, False], dtype=bool)[codes], int((codes < 0).sum())


def _labels(frame: pd.DataFrame, columns: tuple[str, ...]) -> pd.MultiIndex:
    parts = [frame[name] for name in columns]
    return pd.MultiIndex.from_arrays(
        [part if pd.api.types.is_numeric_dtype(part) else part.astype(str) for part in parts]
    )


def _gathered(table: Table, columns: list[str]) -> Iterator[pd.DataFrame]:
    """The table's batches, joined into blocks."""
    most = min(BLOCK_ROWS, BLOCK_VALUES // (len(columns) + 1))
    if table.rows > most:
        most //= 4  # Several blocks are in memory at once.
    if not columns:
        for part in slices(table.rows, most):
            yield pd.DataFrame(index=pd.RangeIndex(part.stop - part.start))
        return
    held: list[pd.DataFrame] = []
    for batch in table.batches(columns, most):
        held.append(batch)
        if sum(map(len, held)) >= most:
            yield _emptied(held)
    if sum(map(len, held)):
        yield _emptied(held)


def _emptied(held: list[pd.DataFrame]) -> pd.DataFrame:
    frame = held[0] if len(held) == 1 else pd.concat(held)
    held.clear()
    return frame
