"""A target given as one row per person, perhaps from a survey."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, slices
from bayestransport.core.errors import BayesTransportError, listing, require_choice
from bayestransport.populations.inputs.replicates import Method, ReplicateDesign, ReplicateTally
from bayestransport.populations.inputs.strata import Lonely, StrataTally, SurveyDesign
from bayestransport.tables.columns import find_column, match_column, numbers
from bayestransport.tables.formulas.expressions import condition
from bayestransport.tables.formulas.syntax import parse_expression
from bayestransport.tables.labels import label_codes
from bayestransport.tables.table import Table

type Booleans = NDArray[np.bool_]
type Design = SurveyDesign | ReplicateDesign

# A table is taken in blocks of at most this many rows and values, which bounds the memory in use.
BLOCK_ROWS = 2**20
BLOCK_VALUES = 2**25

_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True}
_FLAGS |= {"0": False, "0.0": False, "false": False, "no": False}


@dataclass(frozen=True, eq=False)
class RowBlock:
    """Rows of the target with a positive weight. `design` holds the design's columns."""

    frame: pd.DataFrame
    weight: Floats
    variance: Floats
    people: Floats
    design: pd.DataFrame | None = None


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
    design: Design | None = None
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
                people, own = np.ones(len(frame)), frame[list(design)]
                yield RowBlock(frame[list(columns)], weight, weight**2, people, own)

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
    fpc: str | float | None,
    lonely: Lonely,
    replicates: str | Sequence[str] | None,
    method: Method | None,
    scale: float | Sequence[float] | None,
) -> tuple[Rows, list[str], list[str]]:
    """Read the design's columns once. Returns the rows, notes, and things to warn of."""
    require_choice("lonely", lonely, ("center", "certainty"))
    named = {"weights": weights, "strata": strata, "cluster": cluster, "exposure": exposure}
    found = {
        argument: find_column(table.columns, name, argument=argument)
        for argument, name in named.items()
        if name is not None
    }
    rows = _with_subset(Rows(table, found.get("weights"), found.get("exposure")), subset)
    grouping: dict[str, str] = {key: found[key] for key in ("strata", "cluster") if key in found}
    _require_one_design(replicates, (method, scale), fpc)
    survey: StrataTally | ReplicateTally | None = None
    if replicates is not None:
        survey = ReplicateTally(table.columns, rows.weights, replicates, method)
    elif grouping or fpc is not None:
        fpc = find_column(table.columns, fpc, argument="fpc") if isinstance(fpc, str) else fpc
        survey = StrataTally(grouping, fpc)
    tally = _Tally()
    for frame, inside, blank in rows.scan(survey.columns if survey else ()):
        weight = rows.weight(frame, inside)
        tally.add(inside, blank, weight)
        if survey is not None:
            survey.add(frame, weight)
    tally.require_people(found, subset)
    design: Design | None = None
    warnings: list[str] = []
    if isinstance(survey, ReplicateTally):
        design, warnings = survey.design(scale)
    elif survey is not None:
        design, warnings = survey.design(lonely)
    rows = replace(rows, design=design, size=float(tally.people), heaviest=tally.heaviest)
    return rows, tally.notes(rows, subset is not None), [*tally.warnings(), *warnings]


def _require_one_design(replicates: object, options: Sequence[object], fpc: object) -> None:
    if replicates is None and any(option is not None for option in options):
        raise BayesTransportError(
            "replicate_method= and replicate_scale= need replicates=. Name those columns."
        )
    if replicates is not None and fpc is not None:
        raise BayesTransportError(
            "fpc= does not go with replicates=, which carry the whole design. Leave it out, or put "
            "the correction in replicate_scale=."
        )


class _Tally:
    """What one pass over the weights and the subset finds."""

    def __init__(self) -> None:
        self.inside = self.blank = self.people = 0
        self.heaviest = self.total = self.squares = 0.0

    def add(self, inside: Booleans, blank: int, weight: Floats) -> None:
        self.inside += int(inside.sum())
        self.blank += blank
        self.people += int(np.count_nonzero(weight))
        self.heaviest = max(self.heaviest, float(weight.max()))
        self.total += float(weight.sum())
        self.squares += float(weight @ weight)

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
            notes.append(rows.design.description)
        return notes

    def warnings(self) -> list[str]:
        left_out = (
            f"{self.blank:,} rows are left out of the target because subset is blank for them."
        )
        return [left_out] if self.blank else []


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
    behind = label_codes(column)
    if not {label.casefold() for label in behind} <= _FLAGS.keys():
        column = column.map(behind)
    codes, values = pd.factorize(column)
    flags = [_FLAGS.get(str(value).strip().casefold()) for value in values]
    if None in flags:
        raise BayesTransportError(
            f"{argument} must hold True/False, 1/0 or yes/no, not {listing(values.tolist())}. "
            "For anything else give a condition, such as \"region == 'north'\"."
        )
    return np.array([*flags, False], dtype=bool)[codes], int((codes < 0).sum())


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
